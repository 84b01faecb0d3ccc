"""The reduce side of `group_by_key`, `cogroup` and `map_reduce`: each key with its values."""

from collections.abc import Iterator

import numpy as np

from nbmapreduce.plan.operators import ReadGroups
from nbmapreduce.records.batch import (
    Batch,
    Pairs,
    Rows,
)
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import Grouping, stable_order
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.shuffle.read import Ranker, group_sides, keyed_ranges
from nbmapreduce.runtime.shuffle.sort import sort_pairs
from nbmapreduce.runtime.shuffle.summarise import summarised_values
from nbmapreduce.runtime.shuffle.value_lists import spans, value_lists, values_in_span
from nbmapreduce.runtime.spilled_values import SpilledValues
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps import StepRun
from nbmapreduce.runtime.workspace import Workspace


class GroupReader:
    """Gives `(key, values)` in key order. A reducer is the step that comes next in the task."""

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
            else:  # this one key has more values than fit in memory
                batches = iter([_beside(key, [Rows([self._on_disk(side)]) for side in sides])])
            for pairs in batches:
                if head.summary and head.summary.counted:
                    pairs = Pairs(
                        pairs.keys, Rows(list(map(summarised_values, pairs.values.rows())))
                    )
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
            _beside(
                keys.slice(*span),
                [value_lists(*values_in_span(*column, span)) for column in columns],
            )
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
