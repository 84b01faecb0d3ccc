"""Private copies of records, so that a function may change what it receives.

Only mutable parts are copied. As with `deepcopy`, a part that a record holds twice stays one part.
Whatever cannot be pickled, such as an open file, is passed on as it is.
"""

import copyreg
import datetime
import decimal
import enum
import fractions
import io
import pickle
import re
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from copy import deepcopy
from gc import get_referents
from itertools import chain, compress, islice, repeat
from operator import attrgetter, is_
from typing import Any, TypeVar

import numpy as np

from nbmapreduce.records import pickling
from nbmapreduce.records.instances import from_states, is_named_tuple, is_only_attributes, states_of
from nbmapreduce.records.long_lists import LongList

T = TypeVar("T")
Copier = Callable[[list[Any]], list[Any]]
Twins = dict[int, Any]  # the copy of each part of one record so far, by the part's `identity`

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
_COLLECTIONS = frozenset([tuple, list, set, frozenset])
_SETS = frozenset([set, frozenset])
_FROZEN = frozenset([tuple, frozenset])
_ATOMS = frozenset([str, int, float, bool, bytes, type(None)])  # which refer to nothing
_MANY = 16  # items, from which copying them together pays
_all_immutable = IMMUTABLE.issuperset

# As unique as `id`, but not an audit event, each of which costs a task a call of its hooks.
identity: Callable[[Any], int] = object.__hash__


class _TooDeep(Exception):
    pass


def copied(record: T) -> T:
    """An equal record that shares nothing mutable with this one."""
    if type(record) in IMMUTABLE:
        return record
    try:
        return _copy(record, {}, DEEPEST)  # type: ignore[no-any-return]
    except _TooDeep:
        return _through_pickle(record, {})


def copied_all(records: list[T]) -> list[T]:
    """A copy of each record. The list itself comes back if all are immutable."""
    return copier_for(records)(records)


def copier_for(records: list[Any]) -> Copier:
    """A `copied_all` for any of these records. If they are plain data, no Python runs for each."""
    if all_immutable(records):
        return lambda some: some
    kind: Any = type(records[0])
    if kind in (dict, list, set) and set(map(type, records)) == {kind} and _are_flat(records):
        return lambda some: list(map(kind.copy, some))
    if len(records) >= _MANY and (_are_flat(records) or has_no_part_twice(_distinct(records))):
        return _copy_trees
    return lambda some: list(map(copied, some))


def all_immutable(records: list[Any], built_in: bool = False) -> bool:
    """Whether all are immutable scalars, or tuples and frozensets of such.

    `built_in` leaves out named tuples, whose class may have methods and variables.
    """
    while not _all_immutable(kinds := set(map(type, records))):
        tuples = kinds - IMMUTABLE
        if tuples <= _FROZEN:
            records = _parts_of(records, kinds, tuples)
        elif built_in or not all(map(is_named_tuple, tuples - _FROZEN)):
            return False
        else:  # a named tuple also refers to its class
            records = list(chain.from_iterable(_of_kinds(records, kinds, tuples)))
    return True


def has_no_part_twice(records: list[Any]) -> bool:
    """True only if no mutable part is in the records twice. No Python runs for each record."""
    seen: set[int] = set()
    for _ in range(DEEPEST):
        holders = _holders(kinds := set(map(type, records)))
        if not holders or not all(map(_is_plain, holders)):
            return not holders
        mutable = _of_kinds(records, kinds, holders - _FROZEN)  # a tuple counts by what it holds
        expected = len(seen) + len(mutable)
        seen.update(map(identity, mutable))
        if len(seen) < expected:
            return False
        records = _parts_of(records, kinds, holders)
    return False


def _holders(kinds: set[type]) -> set[type]:
    """Those whose values may be mutable, or have a part that is."""
    return {kind for kind in kinds - IMMUTABLE if not issubclass(kind, KEPT)}


def _parts_of(values: list[Any], kinds: set[type], wanted: set[type]) -> list[Any]:
    return get_referents(*_of_kinds(values, kinds, wanted | (kinds & _ATOMS)))


def _is_plain(kind: type) -> bool:
    is_container = kind in _COLLECTIONS or kind in _DICTS or is_named_tuple(kind)
    return is_container or is_only_attributes(kind)


def _of_kinds(values: list[Any], kinds: set[type], wanted: set[type]) -> list[Any]:
    if not wanted or wanted == kinds:
        return values if wanted else []
    return list(compress(values, map(wanted.__contains__, map(type, values))))


def _distinct(records: list[Any]) -> list[Any]:
    return list(dict(zip(map(identity, records), records, strict=True)).values())


def _are_flat(records: list[Any]) -> bool:
    """Whether they are plain data, and no record has a mutable part besides itself."""
    holders = _holders(kinds := set(map(type, records)))
    if not all(map(_is_plain, holders)):
        return False
    parts = _parts_of(records, kinds, holders)
    kinds = set(map(type, parts))
    return all_immutable(_of_kinds(parts, kinds, _holders(kinds)))


def _copy_trees(values: list[Any]) -> list[Any]:
    """Plain data in which no record has a part twice, copied a level at a time."""
    kinds = set(map(type, values))
    if kinds <= IMMUTABLE:
        return values
    if len(kinds) > 1:
        types = list(map(type, values))
        alike = {kind: list(compress(values, map(is_, types, repeat(kind)))) for kind in kinds}
        twins = {kind: iter(_copy_trees(some)) for kind, some in alike.items()}
        return list(map(next, map(twins.__getitem__, types)))
    kind: Any = kinds.pop()
    if issubclass(kind, KEPT) or all_immutable(values):
        return values
    if kind in _COLLECTIONS:
        parts = list(chain.from_iterable(values))
        if all_immutable(parts):
            return list(map(kind, values))
        remaining = iter(_copy_trees(parts))
        return list(map(kind, map(islice, repeat(remaining), map(len, values))))
    if kind in (dict, Counter, defaultdict) and all_immutable(list(chain.from_iterable(values))):
        return _copy_dicts(kind, values)
    if (states := states_of(kind, values)) is not None:
        return from_states(kind, _copy_trees(states))
    return list(map(copied, values))


def _copy_dicts(kind: Any, dicts: list[Any]) -> list[Any]:
    """Their keys are immutable."""
    parts = list(chain.from_iterable(map(dict.values, dicts)))
    contents: Iterator[Any] = iter(dicts)
    if not all_immutable(parts):
        contents = map(zip, dicts, repeat(iter(_copy_trees(parts))))
    if kind is defaultdict:
        return list(map(defaultdict, map(attrgetter("default_factory"), dicts), contents))
    return list(map(dict if kind is dict else _counter, contents))


def _counter(counts: Any) -> Any:
    """Counter's own methods are written in Python."""
    twin = dict.__new__(Counter)
    dict.update(twin, counts)
    return twin


def _copy(value: Any, twins: Twins, depth: int) -> Any:
    kind = type(value)
    if kind is tuple:
        for item in value:
            if type(item) not in IMMUTABLE:
                break
        else:
            return value
    if (number := identity(value)) in twins:
        return twins[number]
    if not depth:
        raise _TooDeep
    depth -= 1
    if kind is tuple and len(value) == 2:
        key, item = value
        twin: Any = (
            key if type(key) in IMMUTABLE else _copy(key, twins, depth),
            item if type(item) in IMMUTABLE else _copy(item, twins, depth),
        )
    elif kind in _DICTS and not (kind is OrderedDict and vars(value)):
        twin = _counter(value) if kind is Counter else value.copy()
        is_wide = len(value) >= _MANY and _all_immutable(map(type, chain(value, value.values())))
        for key, item in () if is_wide else value.items():
            if type(key) not in IMMUTABLE:
                twin.clear()
                keys = _copy_each(value, twins, depth)
                for key, item in zip(keys, _copy_each(value.values(), twins, depth), strict=True):
                    twin[key] = item
                break
            if type(item) not in IMMUTABLE:
                twin[key] = _copy(item, twins, depth)
    elif kind in _COLLECTIONS:
        if _all_immutable(map(type, value)) or (kind in _SETS and all_immutable([*value])):
            twin = kind(value)  # which keeps a set's order better than adding each member
        elif kind is list and len(value) >= _MANY and _are_flat(value):
            twin = list(map(twins.setdefault, map(identity, value), _copy_trees(value)))
        else:
            twin = kind(_copy_each(value, twins, depth))
    elif kind is np.ndarray and not value.dtype.hasobject:
        twin = value.copy("K")
    elif kind is deque:
        twin = deque(_copy_each(value, twins, depth), value.maxlen)
    elif is_only_attributes(kind):
        twin = twins[number] = object.__new__(kind)
        (attributes := twin.__dict__).update(value.__dict__)
        for key, item in attributes.items():
            if type(item) not in IMMUTABLE:
                attributes[key] = _copy(item, twins, depth)
    elif isinstance(value, KEPT) or _is_immutable_named_tuple(value):
        twin = value
    elif issubclass(kind, LongList):
        twin = deepcopy(value)
    elif is_named_tuple(kind):
        twin = tuple.__new__(kind, _copy_each(value, twins, depth))
    elif kind is getattr(sys.modules.get("xml.etree.ElementTree"), "Element", None):
        parts = value.tag, value.text, value.tail, value.attrib, *value
        tag, text, tail, attributes, *children = _copy_each(parts, twins, depth)
        twin = kind(tag)  # what `read_xml` gives, for which pickle takes many times as long
        twin.text, twin.tail, twin.attrib = text, tail, attributes
        twin.extend(children)
    elif kind is memoryview:
        twin = np.array(value).data
    elif _is_rebuilt_from_state(kind):
        twin = _copy_by_state(value, twins, depth)
    else:
        twin = _through_pickle(value, twins)
    return twins.setdefault(number, twin)  # a cycle may have led here again, and finished first


def _is_rebuilt_from_state(kind: Any) -> bool:
    """Whether it has slots, and pickle would make an empty instance and then fill it."""
    usual = kind.__new__ is object.__new__ and kind.__reduce_ex__ is object.__reduce_ex__
    usual = usual and kind.__reduce__ is object.__reduce__ and kind not in copyreg.dispatch_table
    return bool(usual and getattr(kind, "__slots__", None) and not hasattr(kind, "__del__"))


def _copy_by_state(value: Any, twins: Twins, depth: int) -> Any:
    """As `_through_pickle`, in a fraction of the time."""
    try:
        state = value.__reduce_ex__(pickling.PROTOCOL)[2]
        twin = twins[identity(value)] = object.__new__(type(value))
        alive = [state]  # or the identities of its parts might be used again
        twins[identity(alive)] = alive
        state = _copy(state, twins, depth) if type(state) not in IMMUTABLE else state
        if state is not None and hasattr(type(twin), "__setstate__"):
            twin.__setstate__(state)
        elif state is not None:
            attributes, slots = state if type(state) is tuple else (state, {})
            if attributes:
                vars(twin).update(attributes)
            for name, item in slots.items():
                object.__setattr__(twin, name, item)
    except (MemoryError, _TooDeep):
        raise
    except Exception:
        twins.pop(identity(value), None)
        return _through_pickle(value, twins)
    return twin


def _is_immutable_named_tuple(value: Any) -> bool:
    """Such as what `isocalendar` gives, which pickle would make a plain tuple."""
    is_closed = isinstance(value, tuple) and not type(value).__dictoffset__
    return is_closed and _all_immutable(map(type, value))


def _copy_each(items: Any, twins: Twins, depth: int) -> list[Any]:
    return [item if type(item) in IMMUTABLE else _copy(item, twins, depth) for item in items]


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
    # The two memos number the parts alike. Some parts are temporary, and must stay alive.
    written, read = writer.memo.copy(), reader.memo.copy()
    twins.update({identity(part): read[n] for n, part in written.values() if n in read})
    twins[identity(written)] = written
    return twin


class _Writer(pickle.Pickler):
    """Sets aside the parts that keep their identity, for the reader to put back."""

    def __init__(self, file: io.BytesIO, twins: Twins) -> None:
        super().__init__(file, pickling.PROTOCOL)
        self._twins = twins
        self.kept: list[Any] = []

    def persistent_id(self, part: Any) -> int | None:
        if (number := identity(part)) in self._twins:
            self.kept.append(self._twins[number])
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
