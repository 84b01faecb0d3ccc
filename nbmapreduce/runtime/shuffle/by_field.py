"""Merges that turn out to treat each field on its own, as the `merge` method of a class may."""

from collections.abc import Hashable
from typing import Any

from nbmapreduce.compiler import Analysis, OnPairs
from nbmapreduce.compiler.execute.field_merges import field_merge
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.convert import from_batch
from nbmapreduce.compiler.vectors.unmade import Unmade
from nbmapreduce.plan.merges import KnownMerge
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column
from nbmapreduce.records.grouping import Grouping
from nbmapreduce.runtime.shuffle.aggregates import aggregate


class FieldMerger:
    """One merge, for the length of a task."""

    def __init__(self, analysis: Analysis, merge: Any) -> None:
        self._analysis, self._merge = analysis, merge
        self._known: dict[Hashable, KnownMerge | None] = {}

    def totals(self, groups: Grouping, values: Batch) -> Batch | None:
        unmade = values if isinstance(values, Unmade) else None
        array = unmade.tuples if unmade else values.native()
        if array is None or array.null_count or codec.has_nan(array):
            return None
        values, met = unmade or Column(array), [unmade.maker] if unmade else []
        if (form := (array.type, *met, unmade and unmade.names)) not in self._known:
            try:
                translation = self._analysis.translation("map", OnPairs(self._merge), met)
                found = field_merge(translation.body, from_batch(values))
                self._known[form] = found if translation.pure else None
            except Unsupported:
                self._known[form] = None
        if (known := self._known[form]) is None or (
            merged := aggregate(known, groups, array)
        ) is None:
            return None
        return unmade.holding(merged) if unmade else Column(merged)
