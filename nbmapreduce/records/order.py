"""Sorting batches, and cutting them into ranges."""

import dataclasses
import datetime
import enum
import math
from bisect import bisect_left, bisect_right
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec, short_text
from nbmapreduce.records.batch import FEW, Batch, Column
from nbmapreduce.records.grouping import (
    Codes,
    are_sound_keys,
    group_keys,
    has_plain_values,
    integer_codes,
    is_nan,
    joined_codes,
    sorted_runs,
    stable_order,
)
from nbmapreduce.records.hashing import compared_columns, compared_fields, plain_scalar

_NONE, _NUMBER, _COMPLEX, _NAN, _TEXT, _BYTES, _TUPLE, _LIST, _SET, _TIME, _NAMED, _OTHER = range(
    12
)
_REALS = {kind.__eq__ for kind in (int, float, Decimal, Fraction)}
_RANKS = {str.__eq__: _TEXT, bytes.__eq__: _BYTES, tuple.__eq__: _TUPLE, list.__eq__: _LIST}


def order_key(key: Any) -> tuple[Any, ...]:
    """A sort key for values of any types. It agrees with `<` wherever that is a total order."""
    kind: Any = type(key)
    if kind.__eq__ in _REALS:
        return (_NUMBER, key) if key == key else (_NAN,)
    rank = _RANKS.get(kind.__eq__)
    if rank is not None:
        return (rank, tuple(map(order_key, key)) if rank >= _TUPLE else key)
    if key is None:
        return (_NONE,)
    if isinstance(key, np.generic):
        return order_key(plain_scalar(key))
    if is_nan(key):
        return (_NAN,)
    if isinstance(key, complex):
        return (_COMPLEX, key.real, key.imag) if key.imag else order_key(key.real)
    if isinstance(key, frozenset | set):
        return (_SET, sorted(map(order_key, key)))
    if isinstance(key, datetime.datetime | datetime.time):
        return (_TIME, isinstance(key, datetime.time), key.utcoffset() is None, key)
    if not _has_own_order(kind):
        if (fields := compared_fields(key)) is not None:
            return (_NAMED, kind.__qualname__, order_key(fields))
        if isinstance(key, enum.Enum):
            return (_NAMED, kind.__qualname__, order_key(key.value))
    return (_OTHER, _Lenient(key))


def _has_own_order(kind: Any) -> bool:
    is_generated = getattr(getattr(kind.__lt__, "__code__", None), "co_filename", "") == "<string>"
    return not (is_generated or kind.__lt__ is vars(object)["__lt__"])


def _order_keys(keys: list[Any]) -> list[Any]:
    """Stand-ins that compare with each other as those of `order_key` do, and more quickly."""
    if _are_ordered(keys):
        return keys
    if codec.types_of(keys) == {frozenset} and _are_ordered(list(chain.from_iterable(keys))):
        return list(map(sorted, keys))
    by_fields = isinstance(keys[0], tuple) or not _has_own_order(type(keys[0]))
    if by_fields and (columns := compared_columns(keys)):
        return list(zip(*map(_order_keys, columns), strict=True))
    if codec.types_of(keys) == {tuple} and _are_ordered(list(chain.from_iterable(keys))):
        return keys
    return list(map(order_key, keys))


def _are_ordered(keys: list[Any]) -> bool:
    """Whether they are scalars of one type, for which `<` is a total order."""
    kinds = codec.types_of(keys)
    if kinds == {float}:
        return not any(map(math.isnan, keys))
    if kinds == {datetime.datetime}:
        return all(key.tzinfo is None for key in keys)
    return len(kinds) <= 1 and kinds <= {str, int, bool, bytes, datetime.date}


@dataclasses.dataclass(frozen=True, eq=False)
class _Lenient:
    """Orders by `<` where that works, and by the type's name where it does not."""

    value: Any

    def __lt__(self, other: "_Lenient") -> bool:
        try:
            return bool(self.value < other.value)
        except (TypeError, ValueError):
            return type(self.value).__name__ < type(other.value).__name__

    def __eq__(self, other: Any) -> bool:
        return not (self < other or other < self)


class _Last:
    """NaN's stand-in: Python's own sort leaves a list with NaN in no defined order."""

    def __lt__(self, other: object) -> bool:
        return False

    def __gt__(self, other: object) -> bool:
        return other is not self


_LAST = _Last()


def _nan_last(key: Any) -> Any:
    if type(key).__lt__ in (tuple.__lt__, list.__lt__):
        return (list if isinstance(key, list) else tuple)(map(_nan_last, key))
    return _LAST if is_nan(key) else key


@dataclasses.dataclass(frozen=True)
class Order:
    """Ascending order. If `strict`, keys that Python cannot compare raise its TypeError."""

    strict: bool = False

    def comparable(self, keys: list[Any]) -> list[Any]:
        if not self.strict:
            return _order_keys(keys)
        return keys if are_sound_keys(keys) else list(map(_nan_last, keys))

    def argsort(self, keys: Batch, reverse: bool = False) -> np.ndarray:
        """Stable, also in reverse."""
        columns = sort_columns(keys.worthwhile_native())
        if columns is None:
            rows = self.comparable(keys.rows())
            order = sorted(range(len(rows)), key=rows.__getitem__, reverse=reverse)
            return np.array(order, np.int64)
        if len(keys) < FEW:
            return _sort_in_arrow(columns, reverse)
        if len(columns) == 1 and not reverse and columns[0].type == pa.string():
            return _sort_text(columns[0])
        if len(columns) == 1 and integer_codes(columns[0]) is None:
            return _sort_in_arrow(columns, reverse)
        codes, bound = joined_codes(map(_ranks, columns))
        return stable_order(bound - 1 - codes if reverse else codes)

    def search(self, bounds: Batch, keys: Batch, after_equal: bool = False) -> np.ndarray:
        """For each key, how many of the sorted `bounds` are less than it (or equal, too)."""
        array, limits = keys.worthwhile_native(), bounds.native()
        if array is not None and limits is not None and array.type == limits.type:
            columns, limit_columns = sort_columns(array), sort_columns(limits)
            if columns and limit_columns:
                return _search_columns(limit_columns, columns, after_equal)
        rows = self.comparable(bounds.rows() + keys.rows())
        edges = rows[: len(bounds)]
        bisect = bisect_right if after_equal else bisect_left
        return np.array([bisect(edges, row) for row in rows[len(bounds) :]], np.int64)


def sort_columns(array: pa.Array | None) -> list[pa.Array] | None:
    """The columns to compare in turn, if Arrow would order them as Python does."""
    if array is None or not has_plain_values(array, nulls=False):
        return None
    if codec.is_tuple(array.type):
        fields = [sort_columns(field) for field in array.flatten()]
        return None if None in fields else list(chain.from_iterable(filter(None, fields)))
    if pa.types.is_floating(array.type) and np.isnan(codec.to_numpy(array)).any():
        return None
    return [array]


def ranks(array: pa.Array) -> Codes | None:
    """Codes that are in the order of the values, if Arrow would order those as Python does."""
    columns = sort_columns(array)
    return joined_codes(map(_ranks, columns)) if columns else None


def _ranks(column: pa.Array) -> Codes:
    if found := integer_codes(column):
        return found
    groups = group_keys(Column(column))
    distinct = groups.keys.array()
    is_text = distinct.type == pa.string()
    order = _sort_text(distinct) if is_text else _sort_in_arrow([distinct], False)
    return groups.ranked(order), len(order)


def _sort_text(array: pa.Array) -> np.ndarray:
    """By as many leading bits as fit beside a position. Arrow settles the ties among those."""
    bits = 62 - len(array).bit_length()
    heads = (short_text.prefixes(array) >> np.uint64(64 - bits)).view(np.int64)
    order, starts = sorted_runs(heads)
    tied = np.flatnonzero(~(starts & np.append(starts[1:], True)))
    if len(tied) > len(array) * 3 // 4:
        return _sort_in_arrow([array], False)
    if len(tied):
        rows = order[tied]
        runs = pa.array(np.cumsum(starts[tied]))
        order[tied] = rows[_sort_in_arrow([runs, array.take(pa.array(rows))], False)]
    return order


def _sort_in_arrow(columns: list[pa.Array], reverse: bool) -> np.ndarray:
    import pyarrow.compute as pc  # slow to import, and a small job never needs it

    names = [str(position) for position in range(len(columns))]
    direction = "descending" if reverse else "ascending"
    table = pa.RecordBatch.from_arrays(columns, names=names)
    indices = pc.sort_indices(table, sort_keys=[(name, direction) for name in names])
    return np.asarray(codec.to_numpy(indices).view(np.int64))


def _search_columns(bounds: list[pa.Array], keys: list[pa.Array], after_equal: bool) -> np.ndarray:
    """A binary search of all keys at once."""
    import pyarrow.compute as pc

    size = len(bounds[0])
    found = np.zeros(len(keys[0]), np.int32)
    for bit in reversed(range(size.bit_length())):
        probe = found + (1 << bit)
        picks = pa.array(np.minimum(probe, size) - 1)
        below = (pc.less_equal if after_equal else pc.less)(bounds[-1].take(picks), keys[-1])
        for bound, key in zip(bounds[-2::-1], keys[-2::-1], strict=True):
            picked = bound.take(picks)
            below = pc.or_(pc.less(picked, key), pc.and_(pc.equal(picked, key), below))
        found = np.where(codec.to_numpy(below) & (probe <= size), probe, found)
    return found
