"""Sorting the items of each list, and so finding and counting its distinct ones."""

import numpy as np
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.containers import sequence
from nbmapreduce.compiler.ops.numbers import magnitude
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import as_lists, typed
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Texts, Vector
from nbmapreduce.records.codec import to_numpy


@op("sorted({})", "list", "str")
@op("sorted({}, reverse={})", "list, =bool")
def sort_items(values: Lists | Texts, reverse: bool = False) -> Outcome:
    a = as_lists(values)[0]
    return sort_by(a, a, reverse)


@op("sorted_by({}, {}, {})", "list, list, =bool")
def sort_by(a: Lists, keys: Lists, reverse: bool) -> Outcome:
    if not np.array_equal(a.lengths, keys.lengths):
        return None
    if (ranks := _ranks(typed(keys.flat))) is None:
        return None
    width = int(ranks.max(initial=0)) + 1
    combined = a.parents * width + (width - 1 - ranks if reverse else ranks)
    if (combined[1:] >= combined[:-1]).all():
        return a
    return Lists.of(a.lengths, a.flat.take(np.argsort(combined, kind="stable")))


def _ranks(keys: Vector) -> Indexes | None:
    """Small ints from zero that order as the keys do."""
    if isinstance(keys, Records) and keys.keys is None:
        combined: Indexes | None = np.zeros(keys.size, np.int64)
        for field in keys.fields:
            if combined is None or (ranks := _ranks(typed(field))) is None:
                return None
            combined = _ranks(Numbers(combined * (int(ranks.max(initial=0)) + 1) + ranks))
        return combined
    if keys.kind is int and magnitude(keys) < 2**29:
        return np.asarray(keys.numbers() - keys.numbers().min(initial=0))
    if keys.kind is str and isinstance(keys, Constant):
        return np.zeros(keys.size, np.int64)
    if keys.kind is str:
        coded = pc.dictionary_encode(keys.arrow())
        order = to_numpy(pc.rank(coded.dictionary)).astype(np.int64)
        return np.asarray(order[to_numpy(coded.indices)])
    if keys.kind in (int, float) and not np.isnan(keys.numbers()).any():
        return np.unique(keys.numbers(), return_inverse=True)[1]
    return None


@op("len(set({}))", "list")
def count_distinct(a: Lists) -> Outcome:
    found = _distinct(a)
    return found and Numbers(np.bincount(a.parents[found[0]], minlength=a.size))


@op("sorted(set({}))", "any")
def sort_distinct(values: Vector) -> Outcome:
    if (a := sequence(values)) is None or (found := _distinct(a)) is None:
        return None
    return Lists.of(np.bincount(a.parents[found[0]], minlength=a.size), a.flat.take(found[0]))


def _distinct(a: Lists) -> tuple[Indexes, Indexes] | None:
    """For each list in turn, its values in order: where each comes first, and how often."""
    if (ranks := _ranks(typed(a.flat))) is None:
        return None
    combined = a.parents * (int(ranks.max(initial=0)) + 1) + ranks
    order = np.argsort(combined, kind="stable")
    starts = np.flatnonzero(np.diff(combined[order], prepend=-1))
    return order[starts], np.diff(starts, append=len(order))
