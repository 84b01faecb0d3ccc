"""Which records have the same key: as in a dict, except that all NaNs are one key."""

import dataclasses
import datetime
import enum
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec, short_text
from nbmapreduce.records.batch import (
    FEW,
    Batch,
    Column,
    Pairs,
    Picked,
    PickedTexts,
    Rows,
    TextSpans,
)
from nbmapreduce.records.hashing import compared_columns, compared_fields, equality_of, stable_hash

_ALWAYS_KEYS = {str, int, bytes, bool, type(None), datetime.date, datetime.datetime}
_ANY_NAN = object()
MANY = 8192  # fewer values are not worth a choice of method
MANY_TEXTS = 160_000  # Arrow's table is the quicker one while it fits the CPU's cache
DENSE = 4  # integers that span less than this many times their count are indexed, not hashed
_DIGIT = 16  # bits
_CACHED = 1 << 17  # codes. With more, a pass over all of them waits on memory

Codes = tuple[np.ndarray, int]  # numbers from zero, equal where the keys are, and a bound on them


@dataclasses.dataclass(frozen=True)
class Grouping:
    codes: np.ndarray  # each record's group
    keys: Batch  # each group's key, as first seen

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.keys))

    def offsets(self) -> np.ndarray:
        """Where each group starts in `order()`, and the end."""
        return np.concatenate(([0], np.cumsum(self.sizes)))

    def order(self) -> np.ndarray:
        """The records, group by group, each group in input order."""
        return stable_order(self.codes)

    def reordered(self, order: np.ndarray) -> "Grouping":
        """The same groups, with group `order[i]` as group `i`."""
        return Grouping(self.ranked(order), self.keys.take(order))

    def ranked(self, order: np.ndarray) -> np.ndarray:
        """For each record, the place of its group in `order`."""
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order), dtype=np.int32)
        return ranks.take(self.codes)


def stable_order(codes: np.ndarray) -> np.ndarray:
    """A stable argsort of non-negative integers.

    NumPy sorts up to 16 bits by radix, so wider codes go a digit at a time.
    """
    bits = int(codes.max(initial=0)).bit_length()
    if bits <= _DIGIT:
        return np.argsort(codes.astype(np.uint8 if bits <= 8 else np.uint16), kind="stable")
    if bits > _DIGIT + (8 if len(codes) > _CACHED else _DIGIT) or len(codes) < FEW:
        return _order_by_comparing(codes, bits)
    if len(codes) > _CACHED:
        return _order_in_parts(codes)
    order = stable_order(codes & (1 << bits // 2) - 1)
    return order.take(stable_order((codes >> bits // 2).astype(np.uint16).take(order)))


def _order_in_parts(codes: np.ndarray) -> np.ndarray:
    """The highest byte cuts the codes into parts, each sorted within the CPU's cache."""
    highs = (codes >> _DIGIT).astype(np.uint8)
    order = np.argsort(highs, kind="stable")
    lows = codes.astype(np.uint16).take(order)
    for start, stop in pairwise([0, *np.cumsum(np.bincount(highs)).tolist()]):
        order[start:stop] = order[start:stop].take(np.argsort(lows[start:stop], kind="stable"))
    return order


def _order_by_comparing(codes: np.ndarray, bits: int) -> np.ndarray:
    """A plain sort is vectorised and a stable one is not, so the position goes in the low bits."""
    position_bits = len(codes).bit_length()
    if bits + position_bits > 63:
        return np.argsort(codes, kind="stable")
    packed = np.left_shift(codes, position_bits, dtype=np.int64)
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= (1 << position_bits) - 1
    return np.asarray(packed)


def group_keys(keys: Batch) -> Grouping:
    """Groups are numbered in an order that depends on the keys alone. Refuses what is no key."""
    if isinstance(keys, TextSpans) and len(keys) >= MANY and _is_mostly_short(keys):
        codes, distinct = _encode_text(keys)
        return Grouping(codes, Column(distinct))
    if isinstance(keys, PickedTexts) and len(keys) >= MANY:
        among = group_keys(Column(keys.texts))
        codes, used = _number_dense(among.codes.take(keys.picks), len(among.keys))
        return Grouping(codes, among.keys.take(used))
    if isinstance(keys, Picked):
        codes, used = _number_dense(keys.picks, len(keys.objects))
        among = group_keys(Rows(keys.objects).take(used))
        return Grouping(among.codes.take(codes), among.keys)
    if isinstance(keys, Pairs) and len(keys) >= MANY and _is_plain(keys):
        codes, groups = compacted(*_codes_of(keys))
        return Grouping(codes, Column(keys.take(first_rows(codes, groups)).array()))
    array = keys.worthwhile_native()
    if array is not None and is_numpy_integers(array):
        codes, distinct = _encode(array.field(0))
        return Grouping(codes, Column(codec.numpy_array(codec.to_numpy(distinct))))
    if array is None or not has_plain_values(array, nulls=True):
        return _group_objects(keys.rows())
    if pa.types.is_null(array.type):
        return Grouping(np.zeros(len(array), np.int32), Rows([None][: len(array)]))
    if codec.is_tuple(array.type) or pa.types.is_floating(array.type):
        codes, groups = compacted(*key_codes(array))
        return Grouping(codes, Column(array.take(pa.array(first_rows(codes, groups)))))
    codes, distinct = _encode(array)
    return Grouping(codes, Column(distinct))


def _is_plain(keys: Batch) -> bool:
    """Whether it is made of columns that `has_plain_values`. No text is copied to find out."""
    if isinstance(keys, Pairs):
        return _is_plain(keys.keys) and _is_plain(keys.values)
    if isinstance(keys, TextSpans | PickedTexts):
        return True
    return isinstance(keys, Column) and has_plain_values(keys.array(), nulls=True)


def _codes_of(keys: Batch) -> Codes:
    if isinstance(keys, Pairs):
        return joined_codes(map(_codes_of, (keys.keys, keys.values)))
    if isinstance(keys, PickedTexts):
        codes, bound = key_codes(keys.texts)
        return codes.take(keys.picks), bound
    if isinstance(keys, TextSpans):
        return (groups := group_keys(keys)).codes, len(groups.keys)
    return key_codes(keys.array())


def is_numpy_integers(array: pa.Array) -> bool:
    kind = array.type
    return codec.is_numpy(kind) and not array.null_count and kind.field(0).type == pa.int64()


def _encode(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Each value's number, and the value with each number."""
    if len(array) >= MANY and not array.null_count:
        if array.type == pa.int64():
            numbers = codec.to_numpy(array)
            lowest, highest = int(numbers.min()), int(numbers.max())
            if highest - lowest < DENSE * len(numbers):
                codes, distinct = _number_dense(numbers - lowest, highest - lowest + 1)
                return codes, pa.array(distinct + lowest)
        elif array.type == pa.string() and len(array) >= MANY_TEXTS:
            offsets = codec.text_offsets(array)
            data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
            if _is_mostly_short(texts := TextSpans(data, offsets[:-1], np.diff(offsets))):
                return _encode_text(texts)
    return _encode_in_arrow(array)


def _encode_in_arrow(array: pa.Array) -> tuple[np.ndarray, pa.Array]:
    encoded = array.dictionary_encode(null_encoding="encode")
    return codec.to_numpy(encoded.indices), encoded.dictionary


def _number_dense(codes: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    present = np.zeros(bound, bool)
    present[codes] = True
    distinct = np.flatnonzero(present)
    numbering = np.empty(len(present), np.int32)
    numbering[distinct] = np.arange(len(distinct), dtype=np.int32)
    return numbering.take(codes), distinct


def compacted(codes: np.ndarray, bound: int) -> Codes:
    """Codes below `bound`, renumbered in order without gaps, and how many there then are."""
    if bound <= DENSE * len(codes) + MANY:
        codes, distinct = _number_dense(codes, bound)
        return codes, len(distinct)
    order, starts = sorted_runs(codes)
    numbers = np.empty(len(codes), np.int32)
    numbers[order] = np.cumsum(starts, dtype=np.int32) - 1
    return numbers, int(np.count_nonzero(starts))


def sorted_runs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stable order of some codes, and in that order, where a new code starts."""
    ordered = codes.take(order := stable_order(codes))
    starts = np.ones(len(codes), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return order, starts


def _is_mostly_short(texts: TextSpans) -> bool:
    sample = texts.sizes[:: len(texts) // 1024 | 1]
    return int(np.count_nonzero(sample > short_text.LONGEST)) < len(sample) // 4


def _encode_text(texts: TextSpans) -> tuple[np.ndarray, pa.Array]:
    codes, rows, others = short_text.number_short(texts.data, texts.starts, texts.sizes)
    other_codes, other_values = _encode_in_arrow(texts.strings(others))
    codes[others] = other_codes + len(rows)
    return codes, pa.concat_arrays([texts.strings(rows), other_values])


def first_rows(codes: np.ndarray, groups: int) -> np.ndarray:
    rows = np.full(groups, len(codes))
    np.minimum.at(rows, codes, np.arange(len(codes)))
    return rows


def has_plain_values(array: pa.Array, nulls: bool) -> bool:
    """Whether Arrow compares the values as Python does, NaN and -0.0 aside."""
    kind = array.type
    if codec.is_tuple(kind):
        return not array.null_count and all(has_plain_values(f, nulls) for f in array.flatten())
    if array.null_count and not nulls:
        return False
    return bool(
        kind in _PLAIN_TYPES
        or pa.types.is_integer(kind)
        or (pa.types.is_timestamp(kind) and kind.tz is None)
    )


_PLAIN_TYPES = (*codec.SCALAR_TYPES.values(), pa.large_string(), pa.date32(), pa.null())


def joined_codes(fields: Iterable[Codes]) -> Codes:
    """Codes for tuples, from those of their fields. They keep the fields' order, if any."""
    remaining = iter(fields)
    codes, bound = next(remaining)
    for more, width in remaining:
        if (bound * width).bit_length() > 62:
            codes, bound = compacted(codes, bound)
        if (bound * width).bit_length() > 62:  # the field is itself a wide tuple
            more, width = compacted(more, width)
        codes = np.multiply(codes, width, dtype=np.int64)
        codes += more
        bound *= width
    return codes, bound


def integer_codes(array: pa.Array) -> Codes | None:
    """Integers that lie close together are their own codes, less the lowest."""
    if not pa.types.is_signed_integer(array.type) or array.null_count or not len(array):
        return None
    numbers = codec.to_numpy(array).astype(np.int64, copy=False)
    lowest, highest = int(numbers.min()), int(numbers.max())
    return (numbers - lowest, highest - lowest + 1) if highest - lowest < 1 << 30 else None


def key_codes(array: pa.Array) -> Codes:
    """For an array that `has_plain_values`."""
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int32), 1
    if codec.is_tuple(array.type):
        return joined_codes(map(key_codes, array.flatten()))
    if found := integer_codes(array) or short_text.tiny_codes(array):
        return found
    if pa.types.is_floating(array.type):
        import pyarrow.compute as pc  # slow to import, and a small job never needs it

        # Arrow compares bit patterns; adding zero turns -0.0 into 0.0.
        nan, zero = pa.scalar(np.nan, array.type), pa.scalar(0.0, array.type)
        array = pc.if_else(pc.is_nan(array), nan, pc.add(array, zero))
    codes, values = _encode(array)
    return codes, len(values)


def _group_objects(keys: list[Any]) -> Grouping:
    # A dataclass hashes and compares in Python, and the tuple of its fields does so in C.
    columns = len(keys) >= FEW and not isinstance(keys[0], tuple) and compared_columns(keys)
    numbers: dict[Any, int] = defaultdict(count().__next__)
    if columns and all(map(are_sound_keys, columns)):
        codes = np.fromiter(
            map(numbers.__getitem__, zip(*columns, strict=True)), np.int32, len(keys)
        )
        return Grouping(codes, Rows(keys).take(first_rows(codes, len(numbers))))
    try:
        codes = np.fromiter(map(numbers.__getitem__, keys), np.int32, len(keys))
    except TypeError:
        for key in keys:
            stable_hash(key)  # names the key and the remedy
        raise
    distinct = list(numbers)
    if are_sound_keys(distinct):
        return Grouping(codes, Rows(distinct))
    merged: dict[Any, int] = {}
    renumber = np.array([merged.setdefault(one_nan(key), len(merged)) for key in distinct])
    return Grouping(renumber[codes], Rows(distinct).take(first_rows(renumber, len(merged))))


def are_sound_keys(keys: list[Any]) -> bool:
    """True only if all are built of the usual hashable types, and none has a NaN."""
    while not (kinds := set(map(type, keys))) <= _ALWAYS_KEYS:
        nested = {kind for kind in kinds - _ALWAYS_KEYS - {float} if not _is_plain_enum(kind)}
        if not all(kind in (tuple, frozenset) or _is_keyed_as_tuple(kind) for kind in nested):
            return False
        if float in kinds and any(math.isnan(key) for key in keys if type(key) is float):
            return False
        keys = keys if nested == kinds else [key for key in keys if type(key) in nested]
        keys = list(chain.from_iterable(keys))
    return True


def _is_plain_enum(kind: Any) -> bool:
    return kind.__eq__ is object.__eq__ and kind.__hash__ is enum.Enum.__hash__


def _is_keyed_as_tuple(kind: Any) -> bool:
    return bool(kind.__eq__ is tuple.__eq__ and kind.__hash__ is tuple.__hash__)


def one_nan(key: Any) -> Any:
    """A stand-in that groups in a dict as the key should: every NaN in it is one object."""
    if type(key) in _ALWAYS_KEYS:
        return key
    if equality_of(key) is tuple.__eq__:
        return tuple(map(one_nan, key))
    if type(key) is frozenset:
        return frozenset(map(one_nan, key))
    if (fields := compared_fields(key)) is not None:
        return (_ANY_NAN, type(key), one_nan(fields))
    if type(key) is not float:
        stable_hash(key)  # refuses instances that are compared by identity
    return _ANY_NAN if is_nan(key) else key


def is_nan(value: Any) -> bool:
    unequal = value != value
    return isinstance(unequal, bool | np.bool_) and bool(unequal)
