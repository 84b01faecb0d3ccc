"""The lazy half of a Dataset: each method returns a new one, and computes nothing."""

import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, get_args

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.job import caches
from nbmapreduce.closures import is_task_class
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import Batch

Function = Callable[..., Any]


class Transformations:
    _refuse_capture = (
        "A function cannot use a Dataset. Combine the two with join or cogroup, or collect() a "
        "small one into a list or dict first."
    )

    def __init__(self, node: nodes.Node, pins: frozenset[caches.Cache] = frozenset()) -> None:
        self._node = node
        self._pins = pins

    def _derive(self, node: nodes.Node, *others: "Transformations") -> Self:
        return type(self)(node, self._pins.union(*(other._pins for other in others)))

    def _apply(self, operator: op.Operator, keeps: str = "") -> Self:
        """`keeps` is "records" if it only chooses among them, and "keys" if it changes no key."""
        by_path = keeps == "records" and self._node.keyed_by_path
        return self._derive(
            nodes.Apply((self._node,), operator, bool(keeps), keyed_by_path=by_path)
        )

    def _nodes_with(self, verb: str, others: Sequence[Any]) -> tuple[nodes.Node, ...]:
        for other in others:
            if not isinstance(other, Transformations):
                raise UsageError(
                    f"{verb} takes a Dataset, not {brief(other)}. Make one with mr.from_items(...)."
                )
        return (self._node, *(other._node for other in others))

    def map(self, function: Function) -> Self:
        """`function(record)` for each record."""
        return self._apply(declare.step("map", function))

    def flat_map(self, function: Function) -> Self:
        """Each item of `function(record)`, for each record."""
        return self._apply(declare.step("flat_map", function))

    def filter(self, function: Function) -> Self:
        """The records for which `function(record)` is true."""
        return self._apply(declare.step("filter", function), keeps="records")

    def map_values(self, function: Function) -> Self:
        """`(key, function(value))` for each pair."""
        return self._apply(declare.step("map_values", function), keeps="keys")

    def flat_map_values(self, function: Function) -> Self:
        """`(key, item)` for each item of `function(value)`, for each pair."""
        return self._apply(declare.step("flat_map_values", function), keeps="keys")

    def key_by(self, function: Function) -> Self:
        """`(function(record), record)` for each record."""
        return self._apply(declare.step("key_by", function))

    def keys(self) -> Self:
        """The first half of each pair."""
        return self._apply(Step("keys", "keys"))

    def values(self) -> Self:
        """The second half of each pair."""
        return self._apply(Step("values", "values"))

    def map_partitions(self, function: Callable[[Iterator[Any]], Iterable[Any]]) -> Self:
        """What `function` yields, given an iterator over each partition's records."""
        label = declare.labelled("map_partitions", function)
        return self._apply(op.MapPartitions(label, declare.shipped(function, "map_partitions")))

    def map_batches(self, function: Function) -> Self:
        """The rows of `function(batch)`, for each `pyarrow.RecordBatch` of the records."""
        label = declare.labelled("map_batches", function)
        shipped = declare.shipped(function, "map_batches")
        return self._apply(op.MapBatches(label, shipped, is_task_class(function)))

    def map_stream(
        self, label: str, function: Callable[[Iterator[Batch]], Iterator[Batch]]
    ) -> Self:
        """For nbmapreduce's own use: an importable function over each partition's batches."""
        return self._apply(op.MapStream(label, function))

    def pipe(self, command: str | Sequence[str], env: Mapping[str, str] | None = None) -> Self:
        """The lines that `command` prints, fed a partition's records as lines. No shell runs."""
        from nbmapreduce.runtime.commands.pipe import Pipe

        return self.map_stream(f"pipe({brief(command)})", Pipe(command, env))

    def sample(self, fraction: float, seed: int | None = None) -> Self:
        """Each record with probability `fraction`: the same ones each time that it is computed."""
        if not isinstance(fraction, numbers.Real) or not 0 <= fraction <= 1:
            raise UsageError(
                f"fraction is between 0 and 1, not {brief(fraction)}. "
                "For a number of records, use take(n)."
            )
        seed = random.getrandbits(63) if seed is None else whole_number(seed, "seed", -(2**63))
        return self._apply(op.SampleRecords(float(fraction), seed % 2**64), keeps="records")

    def union(self, *others: Self) -> Self:
        """These records, then those of each other dataset."""
        inputs = self._nodes_with("union", others)
        by_path = all(node.keyed_by_path for node in inputs)
        return self._derive(nodes.Union(inputs, keyed_by_path=by_path), *others)

    def with_index(self) -> Self:
        """`(position, record)`, counting from 0."""
        return self._derive(nodes.WithIndex((self._node,)))

    def _fold(self, fold: op.Fold, partitions: int | None) -> Self:
        return self._derive(
            nodes.FoldByKey((self._node,), declare.partition_count(partitions), fold)
        )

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
        return (
            self._apply(op.Pad("key"))._fold(op.Fold("distinct", known="none"), partitions).keys()
        )

    def group_by_key(self, partitions: int | None = None) -> Self:
        """`(key, its values in input order)`."""
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group((self._node,), count, "group_by_key"))

    def cogroup(self, other: Self, *more: Self, partitions: int | None = None) -> Self:
        """`(key, (its values here, its values in the other))` for each key of either."""
        inputs = self._nodes_with("cogroup", (other, *more))
        count = declare.partition_count(partitions)
        return self._derive(nodes.Group(inputs, count, "cogroup"), other, *more)

    def join(self, other: Self, how: op.How = "inner", partitions: int | None = None) -> Self:
        """`(key, (left, right))` for each match, with None for a missing side.

        `how="anti"` gives the pairs whose key is not in `other`.
        """
        if how not in get_args(op.How):
            raise UsageError(
                f"how is one of {', '.join(map(repr, get_args(op.How)))}, not {brief(how)}."
            )
        inputs = self._nodes_with("join", [other])
        return self._derive(nodes.Join(inputs, declare.partition_count(partitions), how), other)

    def _ranked(self, verb: str, key: Function | None) -> Self:
        """`(key(record), record)`, or `(record, None)` if records are their own keys."""
        return self._apply(op.Pad("key") if key is None else declare.step("key_by", key, verb))

    def sort(
        self, key: Function | None = None, reverse: bool = False, partitions: int | None = None
    ) -> Self:
        """The records in the order that `sorted` gives, across all partitions."""
        ranked, count = self._ranked("sort_key", key)._node, declare.partition_count(partitions)
        return self._derive(nodes.Sort((ranked,), count, bool(reverse), keyed=key is not None))

    def repartition(self, partitions: int | None = None) -> Self:
        """The same records in the same order, spread evenly over `partitions`."""
        return self._derive(nodes.Repartition((self._node,), declare.partition_count(partitions)))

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
        return self._derive(declare.map_reduce(self._node, *functions, count))

    def cache(self) -> Self:
        """Keep the records on the workers once they are computed. Returns this dataset."""
        cache = caches.caches.setdefault(self._node, caches.Cache(self._pins))
        self._pins = frozenset([cache])
        return self

    def uncache(self) -> Self:
        """Free the cached records. Returns this dataset."""
        if cache := caches.caches.pop(self._node, None):
            self._pins = cache.earlier
            cache.empty()
        return self

    def skip_bad_records(self, limit: int) -> Self:
        """Leave out up to `limit` records on which an earlier step raises or crashes."""
        allowance = Allowance(new_id(), whole_number(limit, "limit", 0))
        copies = nodes.allow_bad_records(self._node, allowance, caches.is_full)
        lenient = self._derive(copies[self._node])
        for node, copy in copies.items():
            if copy is not node and node in caches.caches:  # it may hold fewer records
                lenient._pins |= {caches.caches.setdefault(copy, caches.Cache(self._pins))}
        return lenient
