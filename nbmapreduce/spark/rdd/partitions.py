"""Transformations that arrange whole partitions."""

from collections.abc import Sequence
from functools import partial
from typing import Self

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.spark.rdd.lineage import Layout, Lineage, padded, side_by_side
from nbmapreduce.spark.rdd.narrow import indexed_step, record_step
from nbmapreduce.spark.tasks import functions, streams
from nbmapreduce.spark.tasks.hashing import placed

_TO_ADDRESS = partial(placed, int)


class Partitions(Lineage):
    def union(self, other: Self) -> Self:
        return self._united([other])

    def __add__(self, other: Self) -> Self:
        return self.union(other)

    def _united(self, others: Sequence[Self]) -> Self:
        sides = [self, *(self._checked("union", other) for other in others)]
        sides = [side for side in sides if side.getNumPartitions()] or [self]
        if (shared := sides[0].partitioner) and all(side.partitioner == shared for side in sides):
            # Spark unites such RDDs partition by partition, so equal keys stay together.
            count, function = shared
            whole = side_by_side([side.dataset for side in sides])
            dataset = whole.partition_by(max(count, 1), partial(placed, function))
            return self._new(dataset, Layout.of(count, by=function))
        whole = side_by_side([padded(side.dataset, side._layout) for side in sides])
        return self._new(whole, Layout.of(sum(side.getNumPartitions() for side in sides)))

    def repartition(self, numPartitions: int) -> Self:
        """The records keep their order."""
        count = whole_number(numPartitions, "numPartitions", 1)
        return self._new(self.dataset.repartition(count), Layout.of(count))

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> Self:
        """Without `shuffle`, runs of neighbouring partitions become one."""
        if shuffle:
            return self.repartition(numPartitions)
        count, before = whole_number(numPartitions, "numPartitions", 1), self.getNumPartitions()
        if count >= before:
            return self._new(self.dataset, self._layout._replace(partitioner=None))
        targets = [((index + 1) * count - 1) // before for index in range(before)]
        moved = self._addressed("coalesce", targets).partition_by(count, _TO_ADDRESS)
        return self._new(moved.values(), Layout.of(count))

    def zip(self, other: Self) -> Self:
        count = self.getNumPartitions()
        if count != self._checked("zip", other).getNumPartitions():
            raise UsageError(
                "Can only zip with RDD which has the same number of partitions, not "
                f"{count} and {other.getNumPartitions()}."
            )
        left, right = (side._addressed("zip", range(max(count, 1))) for side in (self, other))
        routing = declare.partitioner_step(_TO_ADDRESS)
        met = nodes.Group((left._node, right._node), max(count, 1), "zip", None, routing)
        pairs = record_step("flat_map", "zip", functions.zipped)(left._derive(met, right))
        return self._new(pairs, Layout.of(count))

    def cartesian(self, other: Self) -> Self:
        """Each of this RDD's partitions meets all of the other."""
        count = self.getNumPartitions() * self._checked("cartesian", other).getNumPartitions()
        left, right = (side.dataset._apply(op.Pad("value")) for side in (self, other))
        if not count:
            return self._new(left.join(right, partitions=1).values(), Layout.of(0))
        pairs = nodes.Join((left._node, right._node), None, "inner", right_is_small=True)
        layout = Layout.of(count, count - self._used_partitions())
        return self._new(left._derive(pairs, right).values(), layout)

    def _addressed(self, verb: str, targets: Sequence[int]) -> Dataset:
        return indexed_step(verb, partial(streams.addressed, targets))(self.dataset)
