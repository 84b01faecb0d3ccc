"""Tuples, dicts and lists."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from nbmapreduce.compiler import python
from nbmapreduce.compiler.ops.numbers import EXACT, SAFE, floats, magnitude
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.arrays import as_numbers
from nbmapreduce.compiler.vectors.convert import as_lists, merge, typed
from nbmapreduce.compiler.vectors.lazy import Objects, Stored
from nbmapreduce.compiler.vectors.nested import Lists, Records, ranges
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Numbers, Vector


def _is(value: bool | None, a: Vector) -> Outcome:
    if a.kind is bool and value is not None:
        return Numbers(a.numbers() == value)
    return Constant(False, a.size)


for _value in None, True, False:
    op(f"{{}} is {_value}", "scalar", "tuple", "dict", "list", "documents", "instances", "time")(
        op(f"{{}} is {_value}", "array")(partial(_is, _value))
    )


@op("{}[{}]", "tuple, =int")
def tuple_item(a: Records, index: int) -> Outcome:
    return a.fields[index] if -len(a.fields) <= index < len(a.fields) else None


@op("{}[{}]", "dict, =str")
def dict_item(a: Records, key: str) -> Outcome:
    return a.fields[a.keys.index(key)] if a.keys and key in a.keys else None


@op("{}.get({})", "dict, =str")
@op("{}.get({}, {})", "dict, =str, any")
def dict_get(a: Records, key: str, default: Vector | None = None) -> Outcome:
    return dict_item(a, key) or default or Constant(None, a.size)


@op("updated({}, {})", "dict, dict")
@op("{} | {}", "dict, dict")
def update(old: Records, new: Records) -> Outcome:
    fields = {k: v for a in (old, new) for k, v in zip(a.keys or (), a.fields, strict=True)}
    return Records(list(fields.values()), tuple(fields), old.size)


@op("{} in {}", "=str, dict")
def has_key(key: str, a: Records) -> Outcome:
    return Constant(key in (a.keys or ()), a.size)


@op("{}[{}:{}]", "tuple, =bound, =bound")
def tuple_slice(a: Records, start: int | None, stop: int | None) -> Outcome:
    return Records(a.fields[start:stop], None, a.size)


@op("{} + {}", "tuple, tuple")
def join_tuples(a: Records, b: Records) -> Outcome:
    return Records([*a.fields, *b.fields], None, a.size)


@op("len({})", "tuple", "dict", "list")
def length(a: Records | Lists) -> Outcome:
    return Numbers(a.lengths) if isinstance(a, Lists) else Constant(len(a.fields), a.size)


@op("bool({})", "tuple", "dict", "list")
def is_filled(a: Records | Lists) -> Outcome:
    return Numbers(a.lengths > 0) if isinstance(a, Lists) else Constant(bool(a.fields), a.size)


@op("pair({})", "tuple", "list", "objects")
@op("unpack({}, {})", "tuple, =int", "list, =int", "objects, =int")
def unpack(a: Records | Lists | Objects, count: int = 2) -> Outcome:
    if isinstance(a, Records):
        return a if len(a.fields) == count else None
    if isinstance(a, Lists):
        if (wrong := a.lengths != count).all():
            return None
        fields = [_items(a, a.starts + position, wrong) for position in range(count)]
        return Records(fields, None, a.size), wrong
    if not a.kinds <= {tuple, list} or set(map(len, a.values)) != {count}:
        return None
    columns = [Objects(list(map(itemgetter(position), a.values))) for position in range(count)]
    return Records(columns, None, a.size)


def _items(a: Lists, positions: Indexes, missing: Mask) -> Vector:
    if not a.items.size:
        return Constant(None, a.size)
    return a.items.take(np.where(missing, 0, positions) if missing.any() else positions)


@op("{}[{}]", "list, int")
def list_item(a: Lists, index: Vector) -> Outcome:
    within = index.numbers()
    if within[: 1 if isinstance(index, Constant) else None].min(initial=0) < 0:
        within = within + a.lengths * (within < 0)
        missing = (within < 0) | (within >= a.lengths)
    else:
        missing = within >= a.lengths
    return _items(a, a.starts + within, missing), missing


@op("{}[{}]", "tuple, int")
def varying_tuple_item(a: Records, index: Vector) -> Outcome:
    return list_item(as_lists(a)[0], index)


@op("{}[{}:{}]", "list, =bound, =bound", "list, int, =bound", "list, =bound, int")
@op("{}[{}:{}]", "list, int, int")
def list_slice(a: Lists, start: Vector | int | None, stop: Vector | int | None) -> Lists:
    skipped, kept = slice_bounds(a.lengths, start, stop)
    return Lists(a.starts + skipped, kept, a.items)


def slice_bounds(
    lengths: Indexes, start: Vector | int | None, stop: Vector | int | None
) -> tuple[Any, Indexes]:
    """How many items `[start:stop]` skips, and how many it keeps."""

    def place(bound: Vector | int) -> Any:
        index: Any = bound.numbers() if isinstance(bound, Vector) else np.int64(bound)
        if index.min(initial=0) < 0:
            index = np.maximum(index + lengths * (index < 0), 0)
        return np.minimum(index, lengths)

    first = 0 if start is None else place(start)
    return first, np.maximum((lengths if stop is None else place(stop)) - first, 0)


@op("tuple({})", "list")
def to_tuple(a: Lists) -> Outcome:
    width = int(np.median(a.lengths))
    return unpack(a, width) if 0 < width <= 16 else None


@op("list({})", "tuple", "spans")
def to_list(a: Vector) -> Outcome:
    return as_lists(a)[0]


@op("dict(zip({}, {}))", "=tuple, list", "=list, list")
def name_items(keys: Sequence[Any], a: Lists) -> Outcome:
    if set(map(type, keys)) != {str} or len(set(keys)) < len(keys):
        return None
    short = a.lengths < len(keys)
    fields = [_items(a, a.starts + position, short) for position in range(len(keys))]
    return Records(fields, tuple(keys), a.size), short


@op("looped(range({}))", "int")
@op("looped(range({}, {}))", "int, int")
def count_up(*bounds: Vector) -> Outcome:
    start = bounds[0].numbers() if len(bounds) == 2 else np.zeros(bounds[0].size, np.int64)
    stop = bounds[-1].numbers()
    too_long = np.abs(stop.astype(float) - start) > python.MAX_RANGE
    lengths = np.where(too_long, 0, np.maximum(stop - start, 0))
    return Lists.of(lengths, Numbers(ranges(start, lengths))), too_long


def sequence(a: Vector) -> Lists | None:
    """The items, if every value is a list, a tuple or text."""
    is_sequence = not isinstance(a, Stored) and a.kinds <= {list, tuple, str}
    return as_lists(a)[0] if is_sequence else None


@op("list(zip({}, {}))", "any, any")
@op("list(zip({}, {}, {}))", "any, any, any")
def zip_lists(*arguments: Vector) -> Outcome:
    lists = [found for found in map(sequence, arguments) if found is not None]
    if len(lists) != len(arguments):
        return None
    lengths = np.minimum.reduce([part.lengths for part in lists])
    fields = [part.items.take(ranges(part.starts, lengths)) for part in lists]
    return Lists.of(lengths, Records(fields, None, fields[0].size))


@op("list(zip({}, {}, strict={}))", "any, any, =bool")
def zip_strictly(a: Vector, b: Vector, strict: bool) -> Outcome:
    left, right = sequence(a), sequence(b)
    if left is None or right is None or not isinstance(pairs := zip_lists(left, right), Lists):
        return None
    return pairs, (left.lengths != right.lengths) & strict


@op("list(enumerate({}))", "any")
@op("list(enumerate({}, {}))", "any, =int")
def number_items(values: Vector, start: int = 0) -> Outcome:
    if abs(start) >= SAFE or (a := sequence(values)) is None:
        return None
    numbers = Numbers(ranges(np.full(a.size, start), a.lengths))
    return Lists.of(a.lengths, Records([numbers, a.flat], None, numbers.size))


def reduce_each(function: np.ufunc, a: Lists, values: np.ndarray) -> np.ndarray:
    """One result for each list, and zero for an empty one."""
    result, filled = np.zeros(a.size, values.dtype), a.lengths > 0
    result[filled] = function.reduceat(values, a.flat_starts[filled])
    return result


@op("add_up({}, {})", "list, =number")
def add_up(a: Lists, start: float) -> Outcome:
    items = typed(a.flat)
    if items.kind in (int, bool) and type(start) is int and abs(start) < SAFE:
        sums = reduce_each(np.add, a, items.numbers().astype(np.int64, copy=False))
        return Numbers(sums + start), a.lengths * float(magnitude(items)) >= SAFE
    if items.kind in (int, float) and repr(start) in ("0", "0.0"):
        sums = np.bincount(a.parents, items.numbers(), a.size)  # from left to right
        return Numbers(sums * 1.0), a.lengths == 0 if type(start) is int else None
    return None


@op("statistics.mean({})", "list")
def mean(a: Lists) -> Outcome:
    """Of ints, which is an int where it is whole."""
    if (items := typed(a.flat)).kind is not int:
        return None
    sums, counts = reduce_each(np.add, a, items.numbers()), np.maximum(a.lengths, 1)
    means = with_default(Numbers(sums // counts), sums % counts != 0, Numbers(sums / counts))
    return means, _has_no_exact_mean(a, items)


@op("statistics.fmean({})", "list")
def float_mean(a: Lists) -> Outcome:
    """Of ints, whose sum is exact."""
    if (items := typed(a.flat)).kind is not int:
        return None
    means = Numbers(reduce_each(np.add, a, items.numbers()) / a.lengths)
    return means, _has_no_exact_mean(a, items)


def _has_no_exact_mean(a: Lists, items: Vector) -> Mask:
    return np.asarray((a.lengths == 0) | (reduce_each(np.add, a, np.abs(floats(items))) >= EXACT))


@op("sum({})", "list", "tuple")
def total(values: Vector) -> Outcome:
    a = as_lists(values)[0]
    # From 3.12, `sum` carries the rounding error of floats along.
    return None if sys.version_info >= (3, 12) and typed(a.flat).kind is float else add_up(a, 0)


def _quantify(function: np.ufunc, a: Lists) -> Outcome:
    if (items := typed(a.flat)).kind is not bool:
        return None
    found = reduce_each(function, a, items.numbers())
    return Numbers(found | (a.lengths == 0) if function is np.logical_and else found)


op("any({})", "list")(partial(_quantify, np.logical_or))
op("all({})", "list")(partial(_quantify, np.logical_and))


def first_by(function: np.ufunc, a: Lists, keys: Lists | None = None) -> Outcome:
    flat = as_numbers(typed((keys or a).flat))
    if flat.kind not in (int, float) or not np.array_equal(a.lengths, (keys or a).lengths):
        return None
    best = reduce_each(function, a, flat.numbers())
    if keys is None and typed(a.flat).kind is int:
        return Numbers(best), a.lengths == 0
    candidates = np.where(flat.numbers() == best[a.parents], np.arange(flat.size), flat.size - 1)
    positions = reduce_each(np.minimum, a, candidates) - a.flat_starts
    doubtful = (a.lengths == 0) | np.isnan(best)
    return _items(a, a.starts + positions, doubtful), doubtful


_extreme: Callable[..., Outcome]
for _name, _function in ("min", np.minimum), ("max", np.maximum):
    _extreme = op(_name + "({})", "list")(partial(first_by, _function))
    op(f"first_by({_name}, {{}}, {{}})", "list, list")(_extreme)


def with_default(values: Vector, missing: Mask, default: Vector) -> Vector:
    sides = (np.flatnonzero(~missing), values), (np.flatnonzero(missing), default)
    return merge([(rows, side.take(rows)) for rows, side in sides if len(rows)], values.size)
