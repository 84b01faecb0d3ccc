"""Joins: of two partitions, key by key, or of a stream with a small side that every task holds."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from numbers import Number
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.seams.tasks import Unmatched
from nbmapreduce.plan.operators import BroadcastJoin, How
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, concat, concat_pairs
from nbmapreduce.records.copies.sharing import shared_pairs
from nbmapreduce.records.grouping import Grouping, group_keys
from nbmapreduce.runtime.shuffle.read import group_sides, keyed_ranges
from nbmapreduce.runtime.shuffle.spill import buffered
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace

MISSING = -1
SHUFFLED = -1  # in place of a broadcast's link, to tell the joins of one stage apart
SAMPLED_KEYS = 16


def read_joined(workspace: Workspace, how: How) -> Iterator[Batch]:
    for key, sides in keyed_ranges(workspace, "join", 2):
        left, right = sides
        if key is None:
            lefts, rights = group_sides(sides)
            matched = (lefts.sizes * rights.sizes).any()
            _note_keys(workspace, SHUFFLED, matched, left.keys, right.keys)
            yield from _join_grouped(left, lefts, right, rights, how)
            del lefts, rights
        else:
            keys = [key.slice(0, min(side.records, 1)) for side in sides]
            _note_keys(workspace, SHUFFLED, left.records and right.records, *keys)
            yield from _join_on_disk(left, right, how)
        del left, right
        sides.clear()


def _join_in_memory(left: Pairs, right: Pairs, how: How) -> Iterator[Pairs]:
    lefts, rights = group_sides([left, right])
    return _join_grouped(left, lefts, right, rights, how)


def _join_grouped(
    left: Pairs, lefts: Grouping, right: Pairs, rights: Grouping, how: How
) -> Iterator[Pairs]:
    rows, codes = lefts.order(), np.repeat(np.arange(len(lefts.keys)), lefts.sizes)
    if how in ("right", "outer"):
        # A key that only the right side has takes its place in the order as one missing record.
        alone = np.flatnonzero(lefts.sizes == 0)
        places = np.searchsorted(codes, alone)
        rows, codes = np.insert(rows, places, MISSING), np.insert(codes, places, alone)
    return _matches(left, rows, codes, right, rights, how)


def _matches(
    left: Pairs,
    rows: np.ndarray,
    codes: np.ndarray,
    right: Pairs,
    rights: Grouping,
    how: How,
    swapped: bool = False,
) -> Iterator[Pairs]:
    """Each of the left's `rows`, whose keys are `codes`, with each of its partners in turn.

    If `swapped`, the user's left side is the right one here.
    """
    partners = rights.sizes[codes]
    size = min(left.batch_rows(), right.batch_rows())
    if how == "anti":
        rows = rows[partners == 0]
        yield from (left.take(rows[start : start + size]) for start in range(0, len(rows), size))
        return
    counts = np.maximum(partners, 1) if how in ("left", "outer") else partners
    # A record that is in several rows is copied for each.
    if counts.max(initial=0) > 1:
        left = shared_pairs(left)
    if np.bincount(codes[partners > 0]).max(initial=0) > 1:
        right = shared_pairs(right)
    ends = np.cumsum(counts)
    order, offsets = np.append(rights.order(), MISSING), rights.offsets()
    for start in range(0, int(ends[-1]) if len(ends) else 0, size):
        outputs = np.arange(start, min(start + size, ends[-1]))
        probes = np.searchsorted(ends, outputs, side="right")
        within = outputs - (ends[probes] - counts[probes])
        right_rows = order[np.where(partners[probes] > 0, offsets[codes[probes]] + within, MISSING)]
        sides = (left, rows[probes]), (right, right_rows)
        first, second = sides[::-1] if swapped else sides
        yield _paired(*first, *second)


def _paired(left: Pairs, left_rows: np.ndarray, right: Pairs, right_rows: np.ndarray) -> Pairs:
    """Equal keys can differ, as 1 and 1.0 do: a row has its left record's, if it has one."""
    missing = left_rows == MISSING
    keys = left.keys.take(left_rows[~missing])
    if missing.any():
        places = np.where(missing, len(keys) + np.cumsum(missing), np.cumsum(~missing)) - 1
        keys = concat([keys, right.keys.take(right_rows[missing])]).take(places)
    return Pairs(keys, Pairs(_or_none(left.values, left_rows), _or_none(right.values, right_rows)))


def _or_none(values: Batch, rows: np.ndarray) -> Batch:
    missing = rows == MISSING
    if not missing.any():
        return values.take(rows)
    if isinstance(values, Column):
        return Column(values.array().take(pa.array(rows, mask=missing)))
    present = iter(values.take(rows[~missing]).rows())
    return Rows([None if absent else next(present) for absent in missing.tolist()])


def _join_on_disk(left: Spool, right: Spool, how: How) -> Iterator[Pairs]:
    """One huge key, in the order that it would have had in memory."""
    nothing = Pairs(Rows([]), Rows([]))
    if how == "anti" and right.records:
        return
    if not left.records:
        for pairs in right if how in ("right", "outer") else ():
            yield from _join_in_memory(nothing, pairs, how)
    elif right.fits:
        held = shared_pairs(concat_pairs(list(right)))
        for pairs in left:
            yield from _join_in_memory(pairs, held, how)
    else:
        for record in (record for pairs in left for record in pairs.pieces(1)):
            assert isinstance(record, Pairs)
            for pairs in right:
                yield from _join_in_memory(shared_pairs(record), pairs, how)


def broadcast_join(
    workspace: Workspace, join: BroadcastJoin, batches: Iterable[Batch]
) -> Iterator[Batch]:
    def small_side() -> Iterator[Pairs]:
        return (
            as_pairs(workspace, batch, "join", None) for batch in workspace.read_shared(join.link)
        )

    inputs = (as_pairs(workspace, batch, "join", None) for batch in batches)
    how: How = "left" if join.how == "right" else join.how
    whole = _held(small_side(), workspace.hold_bytes)
    # The small side's keys are numbered anew for each buffer, so a buffer is several times larger.
    limit = (
        workspace.buffer_bytes if whole is None else min(4 * whole.memory(), workspace.buffer_bytes)
    )
    for large in buffered(inputs, limit):
        small = whole
        if small is None:  # its functions made it much larger than its input
            small = concat_pairs([_partners(pairs, large) for pairs in small_side()])
        groups = group_keys(concat([small.keys, large.keys]))
        held, codes = Grouping(groups.codes[: len(small)], groups.keys), groups.codes[len(small) :]
        rows = np.arange(len(large))
        swapped = join.small == "left"
        keys = (small.keys, large.keys) if swapped else (large.keys, small.keys)
        _note_keys(workspace, join.link, held.sizes[codes].any(), *keys)
        yield from _matches(large, rows, codes, small, held, how, swapped)


def _note_keys(workspace: Workspace, join: int, matched: Any, left: Batch, right: Batch) -> None:
    """While no key has matched, report the kinds of key, which may be the reason."""
    joins = workspace.report.joins
    if matched:
        joins[join] = None
    elif unmatched := joins.setdefault(join, Unmatched({}, {})):
        for kinds, keys in ((unmatched.left, left), (unmatched.right, right)):
            sample = keys.take(np.arange(0, len(keys), len(keys) // SAMPLED_KEYS + 1)).rows()
            for key in sample:
                kinds.setdefault(_kind(key), brief(key))


def _kind(key: Any) -> str:
    """The same for any two keys that could be equal, but for classes with their own `__eq__`."""
    if isinstance(key, tuple):
        return f"({', '.join(map(_kind, key))}{',' * (len(key) == 1)})"
    if isinstance(key, Number | np.bool_):
        return "number"
    plain = next((kind for kind in (str, bytes, datetime) if isinstance(key, kind)), type(key))
    return plain.__name__


def _held(batches: Iterable[Pairs], limit: int) -> Pairs | None:
    held: list[Pairs] = []
    for pairs in batches:
        held.append(pairs)
        limit -= pairs.memory()
        if limit < 0:
            return None
    return shared_pairs(concat_pairs(held))


def _partners(pairs: Pairs, others: Pairs) -> Pairs:
    codes = group_keys(concat([pairs.keys, others.keys])).codes
    return pairs.take(np.flatnonzero(np.isin(codes[: len(pairs)], codes[len(pairs) :])))
