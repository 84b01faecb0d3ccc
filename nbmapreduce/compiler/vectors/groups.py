"""Finding, within each row, the items that are one key to a dict."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler import python
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.convert import holds_nan, typed
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.spans import SHORT, Spans
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    SCALARS,
    Constant,
    Indexes,
    Taken,
    Vector,
    where,
)
from nbmapreduce.records.batch import Column, TextSpans
from nbmapreduce.records.codec import to_numpy
from nbmapreduce.records.grouping import group_keys, joined_codes, stable_order

_SLOTS = 4  # for each item. A table of all rows and keys that is no larger beats sorting
_NARROW = 1 << 20  # ints that span less than this are their own codes


class Groups(NamedTuple):
    """Group g is `order[starts[g] : starts[g] + sizes[g]]`. Its items are as they came."""

    order: Indexes
    starts: Indexes
    sizes: Indexes

    @property
    def firsts(self) -> Indexes:
        return np.asarray(self.order[self.starts])

    def by_appearance(self) -> Indexes:
        """The groups in the order of their first items."""
        numbers = np.full(len(self.order), -1)
        numbers[self.firsts] = np.arange(len(self.starts))
        return np.asarray(numbers[numbers >= 0])


def are_keys(items: Vector) -> bool:
    """Whether they are scalars or tuples of scalars, none of them NaN."""
    if items.kind is str:
        return True
    if isinstance(items, Constant) and type(items.value) is tuple:
        return all(are_keys(Constant(field, items.size)) for field in items.value)
    if isinstance(items := typed(items), Records):
        return items.keys is None and all(map(are_keys, items.fields))
    return not items.size or (items.kind in SCALARS and not holds_nan(items, inside=True))


def group(rows: Indexes, keys: Vector) -> Groups:
    """`rows` says whose each key is. Raises Unsupported."""
    if not keys.size:
        return Groups(rows, rows, rows)
    return _by_sorting(rows, *key_codes(keys))


def tally(rows: Indexes, keys: Vector) -> tuple[Indexes, Indexes]:
    """The first item of each group, in the order in which they came, and the group's size."""
    if not keys.size:
        return rows, rows
    codes, width = key_codes(keys)
    if (slots := (int(rows.max()) + 1) * width) > _SLOTS * keys.size:
        groups = _by_sorting(rows, codes, width)
        order = groups.by_appearance()
        return groups.firsts.take(order), groups.sizes.take(order)
    places, numbers = rows * width + codes, np.arange(keys.size, dtype=np.int32)
    table = np.empty(slots, np.int32)
    table[places[::-1]] = numbers[::-1]  # NumPy keeps the last of several for one place
    firsts = where(table.take(places) == numbers)
    return firsts, np.bincount(places).take(places.take(firsts))


def _by_sorting(rows: Indexes, codes: Indexes, width: int) -> Groups:
    # Equal keys stay in the order of their rows, so rows that are in order need no sorting.
    if not (rows[1:] >= rows[:-1]).all():
        codes = joined_codes([(codes, width), (rows, int(rows.max()) + 1)])[0]
    order = stable_order(codes)
    begins, codes = np.ones(len(rows), bool), codes.take(order)
    np.not_equal(codes[1:], codes[:-1], out=begins[1:])
    if rows.any():
        rows = rows.take(order)
        begins[1:] |= rows[1:] != rows[:-1]
    starts = where(begins)
    return Groups(order, starts, np.append(starts[1:], len(rows)) - starts)


def key_codes(keys: Vector) -> tuple[Indexes, int]:
    """Numbers from zero that are equal where the keys are, and a bound on them."""
    if isinstance(keys, Taken) and keys.base.size < keys.size and keys.base.is_text:
        codes, width = key_codes(keys.base)
        return codes[keys.rows], width
    if isinstance(keys, Constant) and python.is_immutable(keys.value) and not holds_nan(keys, True):
        return np.zeros(keys.size, np.int64), 1
    if keys.size and keys.kind is str and (texts := Spans.of(keys)):
        return _text_codes(texts)
    keys = typed(keys)
    if isinstance(keys, Records) and keys.keys is None:
        fields = [key_codes(field) for field in keys.fields]
        return joined_codes(fields) if fields else (np.zeros(keys.size, np.int64), 1)
    if holds_nan(keys, inside=True):
        raise Unsupported("uses NaN as a key")
    if keys.kind in (int, bool):
        numbers = keys.numbers().astype(np.int64, copy=False)
        if (width := int(numbers.max()) - (least := int(numbers.min())) + 1) <= _NARROW:
            return numbers - least, width
    if keys.kind in (int, float, str) and not isinstance(keys, Constant):
        groups = group_keys(Column(keys.arrow()))
        return groups.codes, len(groups.keys)
    return _object_codes(keys)


def _text_codes(texts: Spans) -> tuple[Indexes, int]:
    if texts.lengths.max() <= SHORT:
        coded = pa.array(texts.heads).dictionary_encode()
        return to_numpy(coded.indices), len(coded.dictionary)
    is_bounded = texts.lengths.sum() <= len(texts.data)  # else a copy must check its size
    in_place = TextSpans(texts.data, texts.starts, texts.lengths)
    groups = group_keys(in_place if is_bounded else texts.batch())
    return groups.codes, len(groups.keys)


def _object_codes(keys: Vector) -> tuple[Indexes, int]:
    numbers: dict[object, int] = {}
    values = keys.objects()
    if not all(key is FAILED or python.is_immutable(key) for key in values):
        raise Unsupported("uses objects of other types as keys")
    try:
        return np.array([numbers.setdefault(key, len(numbers)) for key in values]), len(numbers)
    except TypeError:
        raise Unsupported("uses a key that has no hash") from None
