"""Private copies of records, so that a function may change what it receives.

Only mutable parts are copied. As with `deepcopy`, a part that a record holds twice stays one part.
Whatever cannot be pickled, such as an open file, is passed on as it is.
"""

import datetime
import decimal
import enum
import fractions
import functools
import io
import pickle
import re
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from copy import deepcopy
from gc import get_referents
from itertools import compress, repeat
from operator import is_, itemgetter
from typing import Any, TypeVar

import numpy as np

from nbmapreduce.records import pickling
from nbmapreduce.records.long_lists import LongList

T = TypeVar("T")
Copier = Callable[[list[Any]], list[Any]]
Twins = dict[int, Any]  # the copy of each part of one record so far, by the id of the part

DEEPEST = 16  # a deeper record may be cyclic, and is left to pickle

# The exact types whose values are never copied. A bare `object()` has nothing but its identity.
IMMUTABLE: frozenset[type] = frozenset(
    [str, int, float, bool, bytes, complex, type(None), object, range, re.Match, re.Pattern]
    + [datetime.date, datetime.datetime, datetime.time, datetime.timedelta]
    + [decimal.Decimal, fractions.Fraction]
    + [kind for kind in np.sctypeDict.values() if kind is not np.void]
)
KEPT = (enum.Enum, types.ModuleType, types.BuiltinFunctionType, *pickling.NAMED)
_DICTS = frozenset([dict, Counter, defaultdict, OrderedDict])
_FROZEN = frozenset([tuple, frozenset])
_PICKLE_HOOKS = ("__new__", "__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_HALVES = itemgetter(0), itemgetter(1)
_MANY = 16  # items, from which copying them together pays
_all_immutable = IMMUTABLE.issuperset


class _TooDeep(Exception):
    pass


def copied(record: T) -> T:
    """An equal record that shares nothing mutable with this one."""
    if (kind := type(record)) in IMMUTABLE:
        return record
    if kind is tuple and _all_immutable(map(type, record)):  # type: ignore[call-overload]
        return record
    if kind is dict and _all_immutable(map(type, get_referents(record))):
        return record.copy()  # type: ignore[attr-defined, no-any-return]
    try:
        return _copy(record, {}, DEEPEST)  # type: ignore[no-any-return]
    except _TooDeep:
        return _through_pickle(record, {})


def copied_all(records: list[T]) -> list[T]:
    """A copy of each record. The list itself comes back if all are immutable."""
    return copier_for(records)(records)


def copier_for(records: list[Any]) -> Copier:
    """A `copied_all` for any of these records. If they are flat, no Python runs for each."""
    return _flat_copier(records) or (lambda some: list(map(copied, some)))


def _flat_copier(records: list[Any], instances: bool = True) -> Copier | None:
    """`instances` is false within a record, where an instance is copied on its own."""
    kinds = set(map(type, records))
    if kinds <= IMMUTABLE or (kinds - IMMUTABLE <= _FROZEN and all_immutable(records)):
        return lambda some: some
    kind: Any = kinds.pop()
    if kinds:
        return None
    if kind in (dict, list, set):
        flat = all_immutable(get_referents(*records))
        return (lambda some: list(map(kind.copy, some))) if flat else None
    if kind is tuple and set(map(len, records)) == {2} and tuple not in map(type, records[0]):
        keys, values = (list(map(half, records)) for half in _HALVES)
        if not all_immutable(list(compress(keys, map(is_, keys, values)))):
            return None
        first, second = _flat_copier(keys, False), _flat_copier(values, False)
        return functools.partial(_copy_pairs, first, second) if first and second else None
    if instances and not issubclass(kind, (*KEPT, LongList)) and _is_only_attributes(kind):
        return _copy_instances if all_immutable(get_referents(*map(vars, records))) else None
    return None


def _copy_pairs(first: Copier, second: Copier, pairs: list[Any]) -> list[Any]:
    keys, values = (list(map(half, pairs)) for half in _HALVES)
    return list(zip(first(keys), second(values), strict=True))


def _copy_instances(records: list[Any]) -> list[Any]:
    twins: list[Any] = list(map(object.__new__, map(type, records)))
    attributes = map(dict, map(vars, records))
    deque(map(object.__setattr__, twins, repeat("__dict__"), attributes), maxlen=0)
    return twins


def all_immutable(records: list[Any]) -> bool:
    """Whether all are immutable scalars, or tuples and frozensets of such."""
    while not _all_immutable(kinds := set(map(type, records))):
        if kinds - IMMUTABLE - _FROZEN:
            return False
        frozen = records if len(kinds) == 1 else [r for r in records if type(r) in _FROZEN]
        records = get_referents(*frozen)
    return True


def _copy(value: Any, twins: Twins, depth: int) -> Any:
    if id(value) in twins:
        return twins[id(value)]
    if not depth:
        raise _TooDeep
    depth -= 1
    kind = type(value)
    if kind in _DICTS:
        twin = value.copy()
        if _all_immutable(map(type, value)):
            for key, item in value.items():
                if type(item) not in IMMUTABLE:
                    twin[key] = _copy(item, twins, depth)
        else:
            twin.clear()
            keys = _copy_each(value, twins, depth)
            for key, item in zip(keys, _copy_each(value.values(), twins, depth), strict=True):
                twin[key] = item
    elif kind is tuple or kind is list or kind is set or kind is frozenset:
        if _all_immutable(map(type, value)):
            twin = kind(value)
        else:
            together = kind is list and len(value) >= _MANY and _copy_together(value, twins)
            twin = together or kind(_copy_each(value, twins, depth))
    elif kind is getattr(sys.modules.get("xml.etree.ElementTree"), "Element", None):
        parts = value.tag, value.text, value.tail, value.attrib, *value
        tag, text, tail, attributes, *children = _copy_each(parts, twins, depth)
        twin = kind(tag)  # what `read_xml` gives, for which pickle takes many times as long
        twin.text, twin.tail, twin.attrib = text, tail, attributes
        twin.extend(children)
    elif isinstance(value, KEPT) or _is_immutable_named_tuple(value):
        twin = value
    elif issubclass(kind, LongList):
        twin = deepcopy(value)
    elif kind is memoryview:
        twin = np.array(value).data
    elif kind is np.ndarray and not value.dtype.hasobject:
        twin = value.copy("K")
    elif isinstance(value, tuple) and hasattr(kind, "_make") and not hasattr(value, "__dict__"):
        twin = tuple.__new__(kind, _copy_each(value, twins, depth))
    elif _is_only_attributes(kind):
        twin = twins[id(value)] = object.__new__(kind)
        vars(twin).update(_copy(vars(value), twins, depth))
    else:
        twin = _through_pickle(value, twins)
    twins[id(value)] = twin
    return twin


def _is_immutable_named_tuple(value: Any) -> bool:
    """Such as what `isocalendar` gives, which pickle would make a plain tuple."""
    is_closed = isinstance(value, tuple) and not hasattr(value, "__dict__")
    return is_closed and _all_immutable(map(type, value))


def _copy_each(items: Any, twins: Twins, depth: int) -> list[Any]:
    return [item if type(item) in IMMUTABLE else _copy(item, twins, depth) for item in items]


def _copy_together(items: list[Any], twins: Twins) -> list[Any] | None:
    """None unless the items are flat. No Python runs for each."""
    if type(items[0]) is tuple and not all_immutable(items):
        return None  # pairs may hold one list between them
    if (copier := _flat_copier(items, False)) is None:
        return None
    return list(map(twins.setdefault, map(id, items), copier(items)))


def _is_only_attributes(kind: type) -> bool:
    """Whether pickle would rebuild an instance from its `__dict__` alone."""
    for base in kind.__mro__[:-1]:
        members = vars(base)
        if members.get("__slots__") or not members.keys().isdisjoint(_PICKLE_HOOKS):
            return False
    return bool(kind.__dictoffset__) and not hasattr(kind, "__del__")


def _through_pickle(value: T, twins: Twins) -> T:
    file = io.BytesIO()
    writer = _Writer(file, twins)
    try:
        writer.dump(value)
        file.seek(0)
        reader = _Reader(file, writer.kept)
        twin: T = reader.load()
    except MemoryError:
        raise
    except Exception:
        return value
    # The two memos number the parts alike. Some parts are temporary, and must keep their ids.
    written, read = writer.memo.copy(), reader.memo.copy()
    twins.update({key: read[number] for key, (number, _) in written.items() if number in read})
    twins[id(written)] = written
    return twin


class _Writer(pickle.Pickler):
    """Sets aside the parts that keep their identity, for the reader to put back."""

    def __init__(self, file: io.BytesIO, twins: Twins) -> None:
        super().__init__(file, pickling.PROTOCOL)
        self._twins = twins
        self.kept: list[Any] = []

    def persistent_id(self, part: Any) -> int | None:
        if id(part) in self._twins:
            self.kept.append(self._twins[id(part)])
        elif type(part) is object or isinstance(part, (*KEPT, LongList)):
            self.kept.append(deepcopy(part) if isinstance(part, LongList) else part)
        else:
            return None
        return len(self.kept) - 1

    def reducer_override(self, part: Any) -> Any:
        is_error = isinstance(part, BaseException)
        return pickling.reduce_exception(part) if is_error else NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(file)
        self._kept = kept

    def persistent_load(self, number: int) -> Any:
        return self._kept[number]
