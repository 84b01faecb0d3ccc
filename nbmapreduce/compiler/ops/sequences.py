"""Lists made from other lists: joined, repeated, searched, and as `itertools` gives them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmapreduce.compiler import python
from nbmapreduce.compiler.ops.containers import (
    dict_get,
    dict_item,
    list_item,
    list_slice,
    sequence,
    zip_lists,
)
from nbmapreduce.compiler.ops.numbers import SAFE, floats
from nbmapreduce.compiler.ops.ordering import sort_by
from nbmapreduce.compiler.ops.table import FORMS, TABLE, Outcome, op
from nbmapreduce.compiler.ops.text.methods import compare
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.convert import as_lists, holds_nan, interleave, merge, typed
from nbmapreduce.compiler.vectors.groups import are_keys, key_codes
from nbmapreduce.compiler.vectors.keyed import Tuples
from nbmapreduce.compiler.vectors.nested import Lists, Records, ranges
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Constant, Indexes, Mask, Numbers, Vector

WIDEST = 8  # items in each tuple that `combinations` or `product` gives


def _turns(lengths: Indexes) -> Indexes:
    """Each item's position in its list."""
    return ranges(np.zeros_like(lengths), lengths)


def _lists(a: Vector) -> Lists | None:
    return as_lists(a)[0] if a.kinds == {list} else None


@op("{} + {}", "list, any", "any, list")
def join_lists(first: Vector, second: Vector) -> Outcome:
    if (a := _lists(first)) is None or (b := _lists(second)) is None:
        return None
    lengths = a.lengths + b.lengths
    starts = np.cumsum(lengths) - lengths
    pieces = [(ranges(starts, a.lengths), a.flat), (ranges(starts + a.lengths, b.lengths), b.flat)]
    return Lists.of(lengths, merge(pieces, int(lengths.sum())))


@op("{} * {}", "list, int")
def repeat(a: Lists, times: Vector) -> Outcome:
    if not typed(a.flat).kinds <= python.IMMUTABLE:
        return None  # `[[]] * 2` holds one list twice
    too_long = np.maximum(a.lengths, 1) * times.numbers().astype(float) > python.MAX_LISTED
    lengths = np.where(too_long, 0, a.lengths * np.maximum(times.numbers(), 0))
    places = _turns(lengths) % np.repeat(a.lengths, lengths) + np.repeat(a.starts, lengths)
    return Lists.of(lengths, a.items.take(places)), too_long


@op("popped({})", "list")
@op("popped({}, {})", "list, int")
def popped(a: Lists, index: Vector | None = None) -> Outcome:
    return list_item(a, index or Constant(-1, a.size))


op("popped({}, {})", "dict, =str")(dict_item)
op("popped({}, {}, {})", "dict, =str, any")(dict_get)


@op("after_pop({})", "list")
@op("after_pop({}, {})", "list, int")
def after_pop(a: Lists, index: Vector | None = None) -> Outcome:
    if index is None:
        return list_slice(a, None, -1), a.lengths == 0
    within = index.numbers() + a.lengths * (index.numbers() < 0)
    is_there = (within >= 0) & (within < a.lengths)
    return without(a, within, is_there), ~is_there


@op("after_pop({}, {})", "dict, =str")
@op("after_pop({}, {}, {})", "dict, =str, any")
def without_field(a: Records, key: str, default: Vector | None = None) -> Outcome:
    fields = dict(zip(a.keys or (), a.fields, strict=True))
    if (fields.pop(key, None) or default) is None:
        return None
    return Records(list(fields.values()), tuple(fields), a.size)


def without(a: Lists, within: Indexes, wanted: Mask) -> Lists:
    """Each list less one item, where that is wanted."""
    kept = np.ones(a.flat.size, bool)
    kept[(a.flat_starts + within)[wanted]] = False
    return Lists.of(a.lengths - wanted, a.flat.take(np.flatnonzero(kept)))


@op("{}[::-1]", "list")
@op("list(reversed({}))", "list", "spans")
@op("{}[{}:{}:{}]", "list, =bound, =bound, =int")
def every_nth(
    values: Vector, start: int | None = None, stop: int | None = None, step: int = -1
) -> Outcome:
    a: Any = as_lists(values)[0]
    if not 0 < abs(step) < MAX_ITEMS or (step < 0 and (start, stop) != (None, None)):
        return None
    a = list_slice(a, start, stop)
    lengths = -(-a.lengths // abs(step))
    firsts = a.starts if step > 0 else a.starts + a.lengths - 1
    return Lists.of(lengths, a.items.take(np.repeat(firsts, lengths) + _turns(lengths) * step))


@op("looped(range({}, {}, {}))", "int, int, int")
def count_by(start: Vector, stop: Vector, step: Vector) -> Outcome:
    lengths = np.maximum(-((start.numbers() - stop.numbers()) // step.numbers()), 0)
    doubtful = (lengths > python.MAX_RANGE) | (step.numbers() == 0)
    doubtful |= sum(np.abs(floats(each)) for each in (start, stop, step)) >= SAFE
    lengths[doubtful] = 0
    firsts, steps = (np.repeat(each.numbers(), lengths) for each in (start, step))
    return Lists.of(lengths, Numbers(firsts + _turns(lengths) * steps)), doubtful


def equal_items(a: Lists, wanted: Vector) -> Mask | None:
    """For each item, whether it equals what its row wants."""
    if not a.flat.size:
        return np.zeros(0, bool)
    items, wanted = (each if each.kind is str else typed(each) for each in (a.flat, wanted))
    if items.kind is not wanted.kind or items.kind not in (int, float, str):
        return None
    if items.kind is not str:
        if holds_nan(items):  # a list finds one by its identity
            return None
        return np.asarray(items.numbers() == np.repeat(wanted.numbers(), a.lengths))
    other = wanted.value if isinstance(wanted, Constant) else Spans.of(wanted.take(a.parents))
    texts = Spans.of(items)
    return None if texts is None or other is None else compare("==", texts, other).values


@op("{}.count({})", "list, any")
def count(a: Lists, wanted: Vector) -> Numbers | None:
    found = equal_items(a, wanted)
    return None if found is None else Numbers(np.bincount(a.parents[found], minlength=a.size))


@op("{} in {}", "any, list")
def contains(wanted: Vector, a: Lists) -> Outcome:
    counts = count(a, wanted)
    return counts and Numbers(counts.values > 0)


@op("{}.index({})", "list, any")
def index(a: Lists, wanted: Vector) -> Outcome:
    if (found := equal_items(a, wanted)) is None:
        return None
    firsts = a.flat_starts
    places = np.append(np.flatnonzero(found), len(found))
    within = places[np.searchsorted(places, firsts)] - firsts
    return Numbers(within), within >= a.lengths


@op("list(itertools.pairwise({}))", "any")
def neighbours(values: Vector) -> Outcome:
    if (a := sequence(values)) is None:
        return None
    lengths = np.maximum(a.lengths - 1, 0)
    places = ranges(a.starts, lengths)
    return _tuples(lengths, [a.items.take(places), a.items.take(places + 1)])


@op("runs({}, {})", "list, list")
def runs(a: Lists, keys: Lists) -> Outcome:
    if not np.array_equal(a.lengths, keys.lengths) or not a.flat.size:
        return None
    flat = keys.flat if keys.flat.kind is str else typed(keys.flat)
    if not are_keys(flat):
        return None
    codes = key_codes(flat)[0]
    begins = np.append(True, (codes[1:] != codes[:-1]) | (a.parents[1:] != a.parents[:-1]))
    firsts = np.flatnonzero(begins)
    groups = Lists.between(np.append(firsts, a.flat.size), a.flat)
    counts = np.bincount(a.parents.take(firsts), minlength=a.size)
    return _tuples(counts, [flat.take(firsts), groups])


@op("list(zip(*{}))", "list")
def transpose(a: Lists) -> Outcome:
    if isinstance(rows := a.flat.resolve(), Records) and rows.keys is None:
        columns = [Tuples(Lists.of(a.lengths, field)) for field in rows.fields]
        return (interleave(columns, a.size), a.lengths == 0) if columns else None
    width = int(a.lengths[0])
    if not 0 < width <= WIDEST or (a.lengths != width).any():
        return None
    return zip_lists(*(a.items.take(a.starts + place).resolve() for place in range(width)))


def _bisect(side: Any, captured: Any, a: Vector) -> Outcome:
    if set(map(type, captured)) != {a.kind} or len(captured) > a.size:
        return None
    cuts = np.array(captured)
    if cuts.dtype != a.numbers().dtype or not (cuts[1:] >= cuts[:-1]).all() or cuts[0] != cuts[0]:
        return None
    return Numbers(np.searchsorted(cuts, a.numbers(), side)), np.isnan(a.numbers())


for _side in "left", "right":
    op(f"bisect.bisect_{_side}({{}}, {{}})", "=list, number", "=tuple, number")(
        functools.partial(_bisect, _side)
    )


@op("list(itertools.accumulate({}))", "list")
def running_totals(a: Lists) -> Outcome:
    items = typed(a.flat)
    if items.kind is not int:
        return None
    totals = np.cumsum(items.numbers())  # may wrap, which the subtraction undoes
    before = np.append(0, totals)[a.flat_starts]
    doubtful = np.bincount(a.parents, np.abs(floats(items)), a.size) >= SAFE
    return Lists.of(a.lengths, Numbers(totals - np.repeat(before, a.lengths))), doubtful


def _tuples(lengths: Indexes, fields: list[Vector]) -> Lists:
    return Lists.of(lengths, Records(fields, None, fields[0].size))


def _as_of_lists(operation: str, a: Tuples, *others: Vector) -> Outcome:
    entries = (entry for entry in TABLE[operation] if entry.accepts([a.lists, *others]))
    return next(filter(None, (entry.run([a.lists, *others]) for entry in entries)), None)


FORMS.update(tuples=Tuples)
for _name in "len", "bool", "list", "sum", "min", "max", "sorted":
    op(_name + "({})", "tuples")(functools.partial(_as_of_lists, _name + "({})"))
op("{}[{}]", "tuples, int")(lambda a, index: list_item(a.lists, index))


@op("listed(itertools.product({}, {}))", "any, any")
@op("listed(itertools.product({}, {}, {}))", "any, any, any")
def product(*arguments: Vector) -> Outcome:
    lists = [found for found in map(sequence, arguments) if found is not None]
    if len(lists) != len(arguments):
        return None
    counts = np.prod([a.lengths.astype(float) for a in lists], axis=0)
    too_long = counts >= python.MAX_LISTED
    lengths = np.where(too_long, 0, counts).astype(np.int64)
    rest, fields = _turns(lengths), list[Vector]()
    for a in reversed(lists):
        turn = rest
        if len(fields) < len(lists) - 1:
            rest, turn = np.divmod(rest, np.repeat(a.lengths, lengths))
        fields.insert(0, a.items.take(np.repeat(a.starts, lengths) + turn))
    return _tuples(lengths, fields), too_long


@op("listed(itertools.product({}, repeat={}))", "any, =int")
def power(values: Vector, width: int) -> Outcome:
    return product(*[values] * width) if 0 < width <= WIDEST else None


_COUNTS: dict[str, Callable[[int, int], int]] = {
    "combinations": math.comb,
    "permutations": math.perm,
    "combinations_with_replacement": lambda length, width: math.comb(length + width - 1, width),
}


@functools.lru_cache(maxsize=256)
def _choices(name: str, length: int, width: int) -> Indexes:
    """The positions that `itertools` picks from any list of this length, a row for each field."""
    picks = itertools.chain.from_iterable(getattr(itertools, name)(range(length), width))
    return np.fromiter(picks, np.min_scalar_type(length)).reshape(-1, width).T


def _choose(name: str, values: Vector, width: int) -> Outcome:
    if not 0 < width <= WIDEST or (a := sequence(values)) is None:
        return None
    frequencies = np.bincount(a.lengths)
    present, counts = np.flatnonzero(frequencies), np.zeros_like(frequencies)
    counts[present] = [min(_COUNTS[name](n, width), python.MAX_LISTED) for n in present.tolist()]
    too_long = counts == python.MAX_LISTED
    counts[too_long] = 0
    if counts @ frequencies > MAX_ITEMS:
        raise TooLarge
    tables = [_choices(name, n if counts[n] else 0, width) for n in present.tolist()]
    lengths = counts[a.lengths]
    places = ranges((np.cumsum(counts) - counts)[a.lengths], lengths)
    starts = np.repeat(a.starts, lengths)
    fields = [a.items.take(starts + picks.take(places)) for picks in np.concatenate(tables, axis=1)]
    return _tuples(lengths, fields), too_long[a.lengths]


def _best(reverse: bool, most: int, a: Lists, keys: Lists | None = None) -> Outcome:
    ordered = sort_by(a, keys or a, reverse)
    return list_slice(ordered, None, max(most, 0)) if isinstance(ordered, Lists) else None


for _name in _COUNTS:
    op(f"listed(itertools.{_name}({{}}, {{}}))", "any, =int")(functools.partial(_choose, _name))
for _name, _reverse in ("heapq.nlargest", True), ("heapq.nsmallest", False):
    op(f"{_name}({{}}, {{}})", "=int, list")(functools.partial(_best, _reverse))
    op(f"best_by({_name}, {{}}, {{}}, {{}})", "=int, list, list")(
        functools.partial(_best, _reverse)
    )
