"""The reduce side of `group_by_key`, `cogroup` and `map_reduce`: each key with its values."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nbmapreduce.plan.operators import ReadGroups
from nbmapreduce.records import codec
from nbmapreduce.records.batch import (
    BATCH_BYTES,
    Batch,
    Column,
    Pairs,
    Repeated,
    Rows,
    concat,
    concat_pairs,
)
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import Grouping, group_keys, stable_order
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.shuffle.sort import sort_pairs
from nbmapreduce.runtime.shuffle.spill import KeyRanges
from nbmapreduce.runtime.spilled_values import SpilledValues
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps import StepRun
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace

Ranker = Callable[[Batch], Batch]


def input_pairs(workspace: Workspace, link: int, label: str) -> Iterator[Pairs]:
    return (as_pairs(workspace, batch, label, None) for batch in workspace.read(link))


def value_lists(offsets: np.ndarray, values: Batch) -> Batch:
    """A list per group, from values that lie group by group."""
    if isinstance(values, Column):
        return Column(codec.list_array(offsets, values.array()))
    if isinstance(values, Pairs) and (array := values.worthwhile_native()) is not None:
        return Column(codec.list_array(offsets, array))
    rows = values.rows()
    return Rows([rows[start:end] for start, end in pairwise(offsets.tolist())])


def spans(offsets: np.ndarray, memory: int) -> Iterator[tuple[int, int]]:
    """Runs of whole groups, each about a batch in size. `memory` is that of all the values."""
    weights = offsets + np.arange(len(offsets))
    rows = max(int(weights[-1]) * BATCH_BYTES // max(memory + 16 * len(offsets), 1), 1)
    cuts = np.searchsorted(weights, np.arange(0, weights[-1], rows))
    return pairwise(dict.fromkeys([*cuts.tolist(), len(offsets) - 1]))


def _span(offsets: np.ndarray, order: np.ndarray, values: Batch, span: tuple[int, int]) -> Any:
    start, stop = offsets[span[0]], offsets[span[1]]
    return offsets[span[0] : span[1] + 1] - start, values.take(order[start:stop])


def grouped_lists(groups: Grouping, values: Batch) -> Iterator[list[list[Any]]]:
    """A list of values per group, a batch of groups at a time."""
    if len(groups.keys) == 1:  # as in `reduce` and `aggregate`
        return iter([[list(values.rows())]])
    offsets = groups.offsets()
    if _all_the_same(values):  # as when counting, so they need no sorting
        value, cuts = values.slice(0, 1).rows(), spans(offsets, 8 * len(values))
        return ([value * size for size in groups.sizes[a:b].tolist()] for a, b in cuts)
    order, cuts = groups.order(), spans(offsets, values.memory())
    return (value_lists(*_span(offsets, order, values, span)).rows() for span in cuts)


def _all_the_same(values: Batch) -> bool:
    if values.is_integers() and len(values):
        return not np.ptp(codec.to_numpy(values.array()))
    return isinstance(values, Repeated)


def group_sides(sides: Sequence[Pairs], rank_keys: Ranker | None = None) -> list[Grouping]:
    """Each side's records under one numbering of the keys, in key order."""
    groups = group_keys(concat([side.keys for side in sides]))
    groups = groups.reordered(Order().argsort(rank_keys(groups.keys) if rank_keys else groups.keys))
    ends = np.cumsum([len(side) for side in sides])
    return [Grouping(codes, groups.keys) for codes in np.split(groups.codes, ends[:-1])]


def sole_key(spools: Sequence[Spool]) -> Batch | None:
    """The key of all these records. None if they have several, which merely sort as equal."""
    keys: Batch = Rows([])
    for spool in spools:
        for pairs in spool:
            keys = group_keys(concat([keys, pairs.keys])).keys
            if len(keys) > 1:
                return None
    return keys


def keyed_ranges(
    workspace: Workspace, label: str, sides: int, rank_keys: Ranker | None = None
) -> Iterator[tuple[Batch | None, list[Any]]]:
    """Ranges of the inputs: None and `Pairs` in memory, or one huge key and its `Spool`s."""
    ranges = KeyRanges(workspace, sort_keys=rank_keys) if rank_keys else KeyRanges(workspace)
    for held in ranges([input_pairs(workspace, link, label) for link in range(sides)]):
        spools = [side for side in held if isinstance(side, Spool)]
        key = sole_key(spools) if spools else None
        yield key, [concat_pairs(list(s)) for s in spools] if spools and key is None else held


class _Summarised(list[Any]):
    """Partial results standing in for a group's values, of which there were `count`."""

    count: int  # type: ignore[assignment]

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<{self.count:,} values, combined on the way>"


def _summarised(partials: Any) -> list[Any]:
    values = _Summarised(partial for partial, _ in partials)
    values.count = sum(count for _, count in partials)
    return values


class GroupReader:
    def __init__(self, workspace: Workspace, head: ReadGroups) -> None:
        self._workspace, self._head = workspace, head
        self._trial = Trial(workspace, head.tried, map_side=False)
        self._rank_keys: Ranker | None = None
        self._rank_values: Ranker | None = None
        if head.key_order:
            by_key = StepRun(workspace, [head.key_order], "key_order")
            self._rank_keys = lambda keys: Pairs(by_key.whole(shared(keys)), keys)
        if head.value_order:
            by_value = StepRun(workspace, [head.value_order], "value_order")
            self._rank_values = lambda values: by_value.whole(shared(values))

    def __iter__(self) -> Iterator[Batch]:
        workspace, head = self._workspace, self._head
        for key, sides in keyed_ranges(workspace, head.label, head.sides, self._rank_keys):
            if key is None:
                batches = self._in_memory(sides)
            else:
                batches = iter([_beside(key, [Rows([self._on_disk(side)]) for side in sides])])
            for pairs in batches:
                if head.counted:
                    pairs = Pairs(pairs.keys, Rows(list(map(_summarised, pairs.values.rows()))))
                workspace.sample("groups", pairs)
                yield pairs
            sides.clear()

    def _in_memory(self, sides: list[Pairs]) -> Iterator[Pairs]:
        groupings = group_sides(sides, self._rank_keys)
        self._trial.on_groups(groupings[0], sides[0].values)
        keys = groupings[0].keys
        columns = [
            (groups.offsets(), self._order(groups, side.values), side.values)
            for groups, side in zip(groupings, sides, strict=True)
        ]
        together = np.sum([offsets for offsets, _, _ in columns], axis=0)
        batches = (
            _beside(keys.slice(*span), [value_lists(*_span(*column, span)) for column in columns])
            for span in spans(together, sum(side.values.memory() for side in sides))
        )
        return self._workspace.paced(batches, len(keys))

    def _order(self, groups: Grouping, values: Batch) -> np.ndarray:
        if self._rank_values is None:
            return groups.order()
        by_value = Order().argsort(self._rank_values(values))
        return np.asarray(by_value[stable_order(groups.codes[by_value])])

    def _on_disk(self, spool: Spool) -> SpilledValues:
        rank = self._rank_values
        if rank is None:
            return SpilledValues(self._workspace, spool)
        ordered = Spool(self._workspace)
        ranked = (Pairs(rank(pairs.values), pairs.values) for pairs in spool)
        for pairs in sort_pairs(self._workspace, ranked, Order()):
            ordered.append(pairs)
        return SpilledValues(self._workspace, ordered)


def _beside(keys: Batch, sides: list[Batch]) -> Pairs:
    if len(sides) <= 2:
        return Pairs(keys, sides[0] if len(sides) == 1 else Pairs(*sides))
    return Pairs(keys, Rows(list(zip(*(side.rows() for side in sides), strict=True))))
