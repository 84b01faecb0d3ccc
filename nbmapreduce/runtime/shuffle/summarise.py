"""A fast path: combining for a reducer that only takes its values' sum, min, max or len."""

from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.merges import KnownMerge, Whole
from nbmapreduce.plan.operators import Summarise
from nbmapreduce.records.batch import Column, Pairs
from nbmapreduce.records.grouping import group_keys
from nbmapreduce.runtime.shuffle.aggregates import aggregate
from nbmapreduce.runtime.workspace import Workspace


class Summariser:
    def __init__(self, workspace: Workspace, how: Summarise) -> None:
        self._workspace, self._how = workspace, how

    def start(self, pairs: Pairs) -> Pairs:
        merge, values = self._how.aggregate, pairs.values.worthwhile_native()
        # A reducer's own sum of floats has one right answer, which partial sums would round.
        exact = values is not None and (merge != "add" or not pa.types.is_floating(values.type))
        if merge and not exact:
            return self.uncombined(pairs)
        groups = group_keys(pairs.keys)
        partials = (
            aggregate(KnownMerge(Whole(merge, (int, float, bool))), groups, values)
            if merge
            else pa.nulls(len(groups.keys))
        )
        if partials is None:
            return self.uncombined(pairs)
        self._workspace.ran("kernels", len(pairs))
        if self._how.counted:
            return Pairs(groups.keys, Pairs(Column(partials), Column(pa.array(groups.sizes))))
        return Pairs(groups.keys, Column(partials))

    def uncombined(self, pairs: Pairs) -> Pairs:
        if not self._how.counted:
            return pairs
        values = pairs.values if self._how.aggregate else Column(pa.nulls(len(pairs)))
        return Pairs(pairs.keys, Pairs(values, Column(pa.array(np.ones(len(pairs), np.int64)))))


class _SummarisedValues(list[Any]):
    """Partial results standing in for a group's values, of which there were `count`."""

    count: int  # type: ignore[assignment]

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<{self.count:,} values, combined on the way>"


def summarised_values(partials: Any) -> list[Any]:
    values = _SummarisedValues(partial for partial, _ in partials)
    values.count = sum(count for _, count in partials)
    return values
