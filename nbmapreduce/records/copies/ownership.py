"""Telling whether anything else holds a part of a record."""

from collections import Counter
from gc import get_referents
from itertools import compress
from sys import getrefcount
from typing import Any, TypeVar

import numpy as np

from nbmapreduce.records.copies.copying import IMMUTABLE, copied

T = TypeVar("T")

_ARRAYS = (np.ndarray, np.void)
_CONTAINERS = frozenset([dict, list, tuple, set, frozenset, Counter])


def _counts(record: Any) -> tuple[int, int]:
    """As `owned` would see them. Versions of Python differ in the references that a call makes."""
    for part in get_referents(record):
        return getrefcount(record), getrefcount(part)
    raise AssertionError


def _counts_when_unshared() -> tuple[int, int]:
    record: list[Any] = [[]]
    return _counts(record)


_RECORD_COUNT, _PART_COUNT = _counts_when_unshared()


def is_only_reference(value: object) -> bool:
    """Whether the caller's one variable is all that holds the value."""
    return getrefcount(value) <= _RECORD_COUNT


def owned(record: T) -> T:
    """The record if the caller's variable is the only way to its mutable parts, else a copy."""
    if getrefcount(record) > _RECORD_COUNT:
        return copied(record)
    if type(record) is dict:  # mostly flat, which is quicker to find without the walk below
        for part in get_referents(record):
            if type(part) not in IMMUTABLE:
                break
        else:
            return record
    waiting: list[Any] = []
    value: Any = record
    while True:
        kind = type(value)
        is_array = kind is not dict and issubclass(kind, _ARRAYS)
        if is_array and (value.base is not None or value.dtype.hasobject):
            return copied(record)  # NumPy does not tell the collector what an array refers to
        for part in get_referents(value):
            if type(part) in IMMUTABLE or part is kind:
                continue
            if getrefcount(part) > _PART_COUNT:
                return copied(record)
            waiting.append(part)
        if not waiting:
            return record
        value = waiting.pop()


def has_no_part_twice(records: list[Any]) -> bool:
    """True only if no mutable part is in the records twice. No Python runs for each record."""
    seen: set[int] = set()
    while not (kinds := set(types := list(map(type, records)))) <= IMMUTABLE:
        kinds.discard(type)  # a Counter refers to its class
        if not kinds - IMMUTABLE <= _CONTAINERS:
            return False
        containers = list(compress(records, map(_CONTAINERS.__contains__, types)))
        expected = len(seen) + len(containers)
        seen.update(map(id, containers))
        if len(seen) < expected:
            return False
        records = get_referents(*containers)
    return True
