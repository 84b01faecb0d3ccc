"""Verbs that bring each key's values together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.hints import K, Key, T, V
from nbmapreduce.api.dataset.recipe import Function, Recipe
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Step

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class ByKeyVerbs(Recipe[T]):
    def reduce_by_key(
        self: ByKeyVerbs[tuple[K, V]], function: Callable[[V, V], V], partitions: int | None = None
    ) -> Dataset[tuple[K, V]]:
        """`(key, its values merged in order)`. `function` must be associative."""
        return self._fold(declare.fold("reduce_by_key", function, after=self._node), partitions)

    def aggregate_by_key(
        self: ByKeyVerbs[tuple[K, V]],
        zero: Any,
        step: Callable[[Any, V], Any],
        merge: Callable[[Any, Any], Any],
        partitions: int | None = None,
    ) -> Dataset[tuple[K, Any]]:
        """Like `reduce_by_key`, but `step(total, value)` starts from a copy of `zero`, and
        `merge(total, total)` joins the totals of different partitions."""
        return self._fold(declare.aggregation("aggregate_by_key", zero, step, merge), partitions)

    def frequencies(self, partitions: int | None = None) -> Dataset[tuple[T, int]]:
        """`(record, how often it occurs)`."""
        return self._apply(op.Pad("key"))._fold(
            op.Fold("frequencies", known="count", of_records=True), partitions
        )

    def distinct(self, partitions: int | None = None) -> Dataset[T]:
        """The first of each set of equal records."""
        pairs = self._apply(op.Pad("key"))._fold(
            op.Fold("distinct", known="none", of_records=True), partitions
        )
        return pairs._apply(Step("keys", "keys"))

    def group_by_key(
        self: ByKeyVerbs[tuple[K, V]], partitions: int | None = None
    ) -> Dataset[tuple[K, list[V]]]:
        """`(key, its values in input order)`."""
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group((self._node,), count, "group_by_key"))

    def top_by_key(
        self: ByKeyVerbs[tuple[K, V]],
        n: int,
        key: Key[V] | None = None,
        partitions: int | None = None,
    ) -> Dataset[tuple[K, list[V]]]:
        """`(key, its n largest values)`, largest first. Map tasks drop those that cannot win."""
        from nbmapreduce.runtime.tables.ranking import contenders, winners

        def labelled(function: Function) -> Step:
            return declare.step("map_values", function, label="top_by_key")

        n, rank = whole_number(n, "n", 1), declare.key_function("top_by_key", key)
        if key is not None and not callable(rank):
            raise UsageError(f"key is a function, or names of columns, not {brief(key)}.")
        width = len(declare.column_names(key, "top_by_key")) if declare.is_columns(key) else 1
        with_rank = (lambda value: (value, value)) if key is None else lambda v: (rank(v), v)
        ranked = self._apply(labelled(with_rank))._map_stream("", partial(contenders, n, width))
        return ranked.group_by_key(partitions)._apply(labelled(partial(winners, n)), keeps="keys")

    def partition_by(
        self: ByKeyVerbs[tuple[K, V]],
        partitions: int,
        partitioner: Callable[[K, int], int] | None = None,
    ) -> Dataset[tuple[K, V]]:
        """The same pairs, each in the partition of its key's hash or of `partitioner(key, n)`."""
        count, routing = declare.partition_count(partitions), declare.partitioner_step(partitioner)
        return self._derive(nodes.PartitionByKey((self._node,), count, routing))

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
    ) -> Dataset[Any]:
        """The classic job: `mapper` yields pairs, and `reducer(key, values)` yields the result."""
        functions = (mapper, reducer, combiner, partitioner, key_order, value_order)
        count = declare.partition_count(partitions)
        return self._rooted_at(declare.map_reduce(self._node, *functions, count))

    def mrjob(self, job_class: type, args: Sequence[str] = ()) -> Dataset[tuple[Any, Any]]:
        """The output pairs of an `MRJob` that reads these lines. `args` are its options."""
        if not (isinstance(job_class, type) and hasattr(job_class, "_applied_to")):
            raise UsageError(
                f"mrjob takes a class that extends nbmapreduce.mrjob.MRJob, not {brief(job_class)}."
            )
        return job_class(args)._applied_to(self._dataset)  # type: ignore[no-any-return]

    def _fold(self, fold: op.Fold, partitions: int | None) -> Dataset[Any]:
        return self._derive(
            nodes.FoldByKey((self._node,), declare.partition_count(partitions), fold)
        )
