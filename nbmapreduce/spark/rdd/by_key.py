"""Transformations that shuffle by key, or sort."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Self

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.plan import operators as op
from nbmapreduce.spark.rdd.lineage import Function, Layout
from nbmapreduce.spark.rdd.narrow import Narrow
from nbmapreduce.spark.tasks import functions
from nbmapreduce.spark.tasks.hashing import placed, portable_hash

Shuffle = Callable[..., Dataset]  # takes each input, then `partitions=`


class ByKey(Narrow):
    def partitionBy(
        self, numPartitions: int | None, partitionFunc: Function = portable_hash
    ) -> Self:
        """Each pair goes to partition `partitionFunc(key) % numPartitions`, as in Spark."""
        count = self._shuffle_layout(numPartitions).partitions()
        dataset = self._current().partition_by(max(count, 1), partial(placed, partitionFunc))
        return self._new(dataset, Layout.of(count, by=partitionFunc))

    def reduceByKey(
        self,
        func: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        shuffle = partial(Dataset.reduce_by_key, function=func)
        return self._shuffled(shuffle, numPartitions)._placed(partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: Any,
        seqFunc: Function,
        combFunc: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        shuffle = partial(Dataset.aggregate_by_key, zero=zeroValue, step=seqFunc, merge=combFunc)
        return self._shuffled(shuffle, numPartitions)._placed(partitionFunc)

    def foldByKey(
        self,
        zeroValue: Any,
        func: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def combineByKey(
        self,
        createCombiner: Function,
        mergeValue: Function,
        mergeCombiners: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        step = partial(functions.combine, createCombiner, mergeValue)
        return self.aggregateByKey(
            functions.Unstarted, step, mergeCombiners, numPartitions, partitionFunc
        )

    def groupByKey(
        self, numPartitions: int | None = None, partitionFunc: Function = portable_hash
    ) -> Self:
        """A key's values are a list, in input order."""
        return self._shuffled(Dataset.group_by_key, numPartitions)._placed(partitionFunc)

    def groupBy(
        self, f: Function, numPartitions: int | None = None, partitionFunc: Function = portable_hash
    ) -> Self:
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def distinct(self, numPartitions: int | None = None) -> Self:
        return self._shuffled(Dataset.distinct, numPartitions, keyed=False)

    def cogroup(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._shuffled(Dataset.cogroup, numPartitions, [self._checked("cogroup", other)])

    def groupWith(self, other: Self, *others: Self) -> Self:
        sides = [self._checked("groupWith", each) for each in (other, *others)]
        return self._shuffled(Dataset.cogroup, None, sides)

    def join(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._joined("inner", other, numPartitions)

    def leftOuterJoin(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._joined("left", other, numPartitions)

    def rightOuterJoin(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._joined("right", other, numPartitions)

    def fullOuterJoin(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._joined("outer", other, numPartitions)

    def subtractByKey(self, other: Self, numPartitions: int | None = None) -> Self:
        return self._joined("anti", other, numPartitions)

    def subtract(self, other: Self, numPartitions: int | None = None) -> Self:
        others = self._checked("subtract", other)._as_keys()
        return self._as_keys().subtractByKey(others, numPartitions).keys()

    def intersection(self, other: Self) -> Self:
        def shuffle(left: Dataset, right: Dataset, partitions: int) -> Dataset:
            left, right = (
                side.distinct(partitions)._apply(op.Pad("key")) for side in (left, right)
            )
            return left.join(right, partitions=partitions).keys()

        others = self._checked("intersection", other)._then(lambda dataset: dataset)
        return self._shuffled(shuffle, None, [others], keyed=False)

    def sortByKey(
        self,
        ascending: bool = True,
        numPartitions: int | None = None,
        keyfunc: Function | None = None,
    ) -> Self:
        key = itemgetter(0) if keyfunc is None else partial(functions.of_key, keyfunc)
        return self.sortBy(key, ascending, numPartitions)

    def sortBy(
        self, keyfunc: Function, ascending: bool = True, numPartitions: int | None = None
    ) -> Self:
        """Equal keys stay in input order."""
        shuffle = partial(Dataset.sort, key=keyfunc, reverse=not ascending)
        return self._shuffled(shuffle, numPartitions, keyed=False)

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
        ascending: bool = True,
        keyfunc: Function | None = None,
    ) -> Self:
        ordered = self.sortByKey(ascending, numPartitions, keyfunc)
        return ordered.partitionBy(numPartitions, partitionFunc)  # which keeps the order

    def _as_keys(self) -> Self:
        return self._then(lambda dataset: dataset._apply(op.Pad("key")))

    def _joined(self, how: op.How, other: Self, asked: int | None) -> Self:
        return self._shuffled(partial(Dataset.join, how=how), asked, [self._checked("join", other)])

    def _placed(self, function: Function) -> Self:
        """Without a function of the user's, the keys stay where the Dataset's hash put them."""
        if function is portable_hash:
            return self
        return self.partitionBy(self.getNumPartitions(), function)

    def _shuffled(
        self, shuffle: Shuffle, asked: int | None, others: Sequence[Self] = (), keyed: bool = True
    ) -> Self:
        layout = self._shuffle_layout(asked, others)
        inputs = [side._current() for side in (self, *others)]
        dataset = shuffle(*inputs, partitions=max(layout.partitions() - layout.unused, 1))
        return self._new(dataset, layout if keyed else layout._replace(partitioner=None))

    def _shuffle_layout(self, asked: int | None, others: Sequence[Self] = ()) -> Layout:
        """Spark's number: that asked for, or set for the context, or of the inputs' union."""
        if (asked := self.ctx._reduce_partitions if asked is None else asked) is not None:
            return Layout.of(whole_number(asked, "numPartitions", 1), by=portable_hash)
        count, partitioner = self.getNumPartitions(), self.partitioner
        for other in others:
            if partitioner is None or other.partitioner != partitioner:
                count, partitioner = count + other.getNumPartitions(), None
        used = max(side._used_partitions() for side in (self, *others))
        return Layout.of(count, max(count - used, 0), portable_hash)
