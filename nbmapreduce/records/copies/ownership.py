"""Telling whether anything else holds a part of a record."""

from gc import get_referents
from sys import getrefcount
from typing import Any, TypeVar
from weakref import getweakrefcount

import numpy as np

from nbmapreduce.records.copies.copying import IMMUTABLE, KEPT, copied

T = TypeVar("T")

_ARRAYS = (np.ndarray, np.void)
_SEQUENCES = frozenset([list, tuple, set, frozenset])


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
        for key, part in record.items():  # type: ignore[attr-defined]
            if type(part) not in IMMUTABLE or type(key) not in IMMUTABLE:
                key = part = None
                break
        else:
            return record
    waiting: list[Any] = []
    value: Any = record
    while True:
        kind = type(value)
        if kind in _SEQUENCES:
            parts = [*value]  # `get_referents` is an audit event, and so costs more
        elif issubclass(kind, _ARRAYS) and (value.base is not None or value.dtype.hasobject):
            return copied(record)  # NumPy does not tell the collector what an array refers to
        elif getweakrefcount(value):  # a memo may hold it weakly
            return copied(record)
        else:
            parts = [] if kind is np.ndarray else get_referents(value)
        for part in parts:
            if type(part) in IMMUTABLE or part is kind:
                continue
            if getrefcount(part) <= _PART_COUNT:
                waiting.append(part)
            elif not _is_constant(part):
                return copied(record)
        if not waiting:
            return record
        value = waiting.pop()


def _is_constant(part: Any) -> bool:
    """Such as a tuple of numbers, or a defaultdict's factory."""
    if type(part) is tuple:
        return IMMUTABLE.issuperset(map(type, part))
    return isinstance(part, KEPT)
