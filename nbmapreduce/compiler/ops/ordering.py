"""Sorting the items of each list, and so finding and counting its distinct ones."""

from functools import partial

import numpy as np
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.containers import first_by, reduce_each, sequence
from nbmapreduce.compiler.ops.numbers import COMPARISONS, EXACT, magnitude
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.arrays import Arrays, as_numbers
from nbmapreduce.compiler.vectors.convert import append, as_lists, merge, typed
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Taken, Vector, where
from nbmapreduce.records.codec import to_numpy
from nbmapreduce.records.grouping import stable_order

_WIDEST = 2**60


@op("sorted({})", "list", "spans", "tuple")
@op("sorted({}, reverse={})", "list, =bool", "spans, =bool", "tuple, =bool")
def sort_items(values: Vector, reverse: bool = False) -> Outcome:
    a = as_lists(values)[0]
    return sort_by(a, a, reverse)


@op("sorted_by({}, {}, {})", "list, list, =bool")
def sort_by(a: Lists, keys: Lists, reverse: bool) -> Outcome:
    if not np.array_equal(a.lengths, keys.lengths):
        return None
    if (columns := _columns(keys.flat)) is None:
        return None
    is_even = a.lengths.max(initial=0) * a.size <= 2 * a.flat.size
    if is_even and any(column.dtype.kind == "f" for column in columns):
        order = _list_by_list(a, [-column for column in columns] if reverse else columns)
    else:
        ranks = _ranks(columns)
        order = _in_order(a, ranks.max(initial=0) - ranks if reverse else ranks)
    return Lists.of(a.lengths, a.flat.take(order))


def _list_by_list(a: Lists, columns: list[np.ndarray]) -> Indexes:
    """A stable order, with the lists as rows of a table. To rank floats takes one large sort."""
    places = np.arange(a.lengths.max())
    is_padding, starts = places >= a.lengths[:, None], a.flat_starts[:, None]
    tables = [column.take(starts + places, mode="clip") for column in reversed(columns)]
    return np.asarray((starts + np.lexsort([*tables, is_padding]))[~is_padding])


def _in_order(a: Lists, ranks: Indexes) -> Indexes:
    """A stable order of the items by list and rank."""
    width = int(ranks.max(initial=0)) + 1
    if max(width, a.size) > 1 << 16 and width * a.size << len(ranks).bit_length() < 2**63:
        return stable_order(a.parents * width + ranks)
    order = stable_order(ranks)
    return order.take(stable_order(a.parents.take(order)))


def _dense(values: np.ndarray) -> Indexes:
    return np.unique(values, return_inverse=True)[1]


def _columns(keys: Vector) -> list[np.ndarray] | None:
    """For each field, numbers that order as it does: floats, or ints from zero below `_WIDEST`."""
    if isinstance(keys, Taken) and keys.base.size < keys.size and keys.base.is_text:
        ranks = _columns(keys.base)
        return ranks and [ranks[0].take(keys.rows)]
    keys = as_numbers(typed(keys))
    if isinstance(keys, Records) and keys.keys is None and keys.fields:
        fields = list(map(_columns, keys.fields))
        return [column for field in fields for column in field or ()] if all(fields) else None
    if not keys.size or (keys.kind is str and isinstance(keys, Constant)):
        return [np.zeros(keys.size, np.int64)]
    if keys.kind in (int, bool) and magnitude(keys) < _WIDEST // 2:
        return [keys.numbers() - keys.numbers().min().astype(np.int64)]
    if keys.kind is str:
        coded = pc.dictionary_encode(keys.arrow())
        order = to_numpy(pc.rank(coded.dictionary)).astype(np.int64)
        return [order.take(to_numpy(coded.indices))]
    if keys.kind is int:
        return [_dense(keys.numbers())]
    return [keys.numbers()] if keys.kind is float and not np.isnan(keys.numbers()).any() else None


def _ranks(columns: list[np.ndarray]) -> Indexes:
    """One column of ints that orders as these do together."""
    combined, *rest = (_dense(each) if each.dtype.kind == "f" else each for each in columns)
    for ranks in rest:
        if (int(combined.max(initial=0)) + 1) * (int(ranks.max(initial=0)) + 1) > _WIDEST:
            combined, ranks = _dense(combined), _dense(ranks)
        combined = combined * (int(ranks.max(initial=0)) + 1) + ranks
    return combined


def _extreme(function: np.ufunc, values: Vector, keys: Lists | None = None) -> Outcome:
    """`min` or `max` of whatever can be sorted. Each field decides among those that tie so far."""
    a = as_lists(values)[0]
    keys = keys or a
    if (columns := _columns(keys.flat)) is None:
        return None
    wins = np.ones(keys.flat.size, bool)
    for column in columns:
        worst = np.inf if column.dtype.kind == "f" else 2 * _WIDEST
        column = np.where(wins, column, worst if function is np.minimum else -worst)
        wins &= column == np.repeat(reduce_each(function, keys, column), keys.lengths)
    return first_by(np.maximum, a, Lists.of(keys.lengths, Numbers(wins.astype(np.int64))))


def _has_numpy(values: Vector) -> bool:
    """NumPy's scalars compare to its own bools."""
    if isinstance(values := values if values.kind is str else typed(values), Records):
        return any(map(_has_numpy, values.fields))
    return isinstance(values, Arrays)


def _compare(symbol: str, a: Records, b: Vector | tuple[object, ...]) -> Outcome:
    both = append([a, b if isinstance(b, Vector) else Constant(b, a.size)])
    if _has_numpy(both) or (columns := _columns(both)) is None:
        return None
    found = np.full(a.size, COMPARISONS[symbol](0, 0))
    for column in reversed(columns):  # the first field that differs decides
        left, right = column[: a.size], column[a.size :]
        found = np.where(left == right, found, COMPARISONS[symbol](left, right))
    return Numbers(found)


for _name, _function in ("min", np.minimum), ("max", np.maximum):
    op(_name + "({})", "list", "tuple", "spans")(partial(_extreme, _function))
    op(f"first_by({_name}, {{}}, {{}})", "list, list")(partial(_extreme, _function))
for _symbol in COMPARISONS:
    op(f"{{}} {_symbol} {{}}", "tuple, tuple", "tuple, =tuple")(partial(_compare, _symbol))


@op("statistics.median({})", "list")
def median(a: Lists) -> Outcome:
    if typed(a.flat).kind not in (int, float) or not a.flat.size:
        return None
    if not isinstance(ordered := sort_items(a), Lists):
        return None
    middles = ordered.starts + a.lengths // 2
    low, high = (
        typed(ordered.items).numbers().take(middles - back, mode="clip") for back in (1, 0)
    )
    odd, even = where(a.lengths % 2 == 1), where(a.lengths % 2 == 0)
    halves = (low[even] + high[even]) / 2
    doubtful = (a.lengths == 0) | ~(np.abs(low * 1.0) + np.abs(high * 1.0) < EXACT)
    return merge([(odd, Numbers(high[odd])), (even, Numbers(halves))], a.size), doubtful


@op("sorted(set({}))", "any")
def sort_distinct(values: Vector) -> Outcome:
    if (a := sequence(values)) is None or (found := _distinct(a)) is None:
        return None
    return Lists.of(np.bincount(a.parents[found], minlength=a.size), a.flat.take(found))


def _distinct(a: Lists) -> Indexes | None:
    """For each list in turn, its values in order: where each comes first."""
    if (columns := _columns(a.flat)) is None:
        return None
    ranks = _ranks(columns)
    ranks = ranks.take(order := _in_order(a, ranks))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (ranks[1:] != ranks[:-1]) | (a.parents[1:] != a.parents[:-1])
    return order.take(where(is_new))
