"""Verbs that bring each key's values together."""

from collections.abc import Callable
from typing import Any, Self

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.recipe import Function, Recipe
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Step


class ByKeyVerbs(Recipe):
    def reduce_by_key(self, function: Function, partitions: int | None = None) -> Self:
        """`(key, its values merged in order)`. `function` must be associative."""
        return self._fold(declare.fold("reduce_by_key", function), partitions)

    def aggregate_by_key(
        self, zero: Any, step: Function, merge: Function, partitions: int | None = None
    ) -> Self:
        """Like `reduce_by_key`, but `step(total, value)` starts from a copy of `zero`, and
        `merge(total, total)` joins the totals of different partitions."""
        return self._fold(declare.aggregation("aggregate_by_key", zero, step, merge), partitions)

    def frequencies(self, partitions: int | None = None) -> Self:
        """`(record, how often it occurs)`."""
        return self._apply(op.Pad("key"))._fold(op.Fold("frequencies", known="count"), partitions)

    def distinct(self, partitions: int | None = None) -> Self:
        """The first of each set of equal records."""
        pairs = self._apply(op.Pad("key"))._fold(op.Fold("distinct", known="none"), partitions)
        return pairs._apply(Step("keys", "keys"))

    def group_by_key(self, partitions: int | None = None) -> Self:
        """`(key, its values in input order)`."""
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group((self._node,), count, "group_by_key"))

    def map_reduce(
        self,
        mapper: Function | None = None,
        reducer: Function | None = None,
        *,
        combiner: Function | None = None,
        partitioner: Callable[[Any, int], int] | None = None,
        key_order: Function | None = None,
        value_order: Function | None = None,
        partitions: int | None = None,
    ) -> Self:
        """The classic job: `mapper` yields pairs, and `reducer(key, values)` yields the result."""
        functions = (mapper, reducer, combiner, partitioner, key_order, value_order)
        count = declare.partition_count(partitions)
        return self._rooted_at(declare.map_reduce(self._node, *functions, count))

    def _fold(self, fold: op.Fold, partitions: int | None) -> Self:
        return self._derive(
            nodes.FoldByKey((self._node,), declare.partition_count(partitions), fold)
        )
