"""Functions of records that wrap a user's, or that stand where a user's would."""

import copy
import functools
import os
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.urls import is_url

Function = Callable[..., Any]


class Unstarted:
    """The total of a key before its first value. A class is the same object in every copy."""


def combine(create: Function, merge_value: Function, total: Any, value: Any) -> Any:
    return create(value) if total is Unstarted else merge_value(total, value)


def folded(zero: Any, step: Function, records: Iterator[Any]) -> list[Any]:
    return [functools.reduce(step, records, copy.deepcopy(zero))]


def consumed(function: Function, records: Iterator[Any]) -> list[Any]:
    """A generator does its work only when it is read."""
    if isinstance(result := function(records), Iterable):
        deque(result, maxlen=0)
    return []


def glommed(records: Iterator[Any]) -> list[list[Any]]:
    return [list(records)]


def of_key(function: Function, pair: Any) -> Any:
    return function(pair[0])


def has_key(key: Any, pair: Any) -> Any:
    return pair[0] == key


def zipped(group: tuple[int, tuple[Sequence[Any], Sequence[Any]]]) -> Iterable[tuple[Any, Any]]:
    index, (left, right) = group
    if len(left) != len(right):
        raise UsageError(
            "Can only zip RDDs with the same number of elements in each partition, but partition "
            f"{index} has {len(left)} and {len(right)}. Join them on zipWithIndex instead."
        )
    return zip(left, right, strict=True)


def as_line(record: Any) -> str:
    return record.decode("utf-8", "replace") if isinstance(record, bytes) else str(record)


def as_piped_line(record: Any) -> str:
    return str(record).rstrip("\n")


def is_comparable(value: Any) -> Any:
    return value is not None and value == value


def is_between(low: Any, high: Any, value: Any) -> Any:
    return value is not None and low <= value <= high


def even_bucket(low: Any, width: Any, value: Any) -> int:
    return int((value - low) / width)


def uneven_bucket(edges: Sequence[Any], value: Any) -> int:
    return bisect_right(edges, value) - 1


def with_uri(folder: str, decoded: bool, file: tuple[str, bytes]) -> tuple[Any, Any]:
    """A whole file, named as Hadoop names it."""
    path, data = file
    uri = path if is_url(path) else "file:" + os.path.normpath(os.path.join(folder, path))
    return (uri, data) if decoded else (uri.encode(), data)


def fixed_records(length: int, file: tuple[str, bytes]) -> list[bytes]:
    path, data = file
    if len(data) % length:
        raise UsageError(f"{path} ends in a partial record: its size is no multiple of {length}.")
    return [data[start : start + length] for start in range(0, len(data), length)]


def if_chosen(
    chosen: frozenset[int], function: Function, index: int, records: Iterator[Any]
) -> list[tuple[int, list[Any]]]:
    return [(index, list(function(records)))] if index in chosen else []
