"""Transformations of each record or partition alone."""

import dataclasses
import warnings
from collections.abc import Mapping
from functools import partial
from operator import itemgetter
from typing import Self

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.closures import is_task_class
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Kind
from nbmapreduce.spark.rdd.lineage import Function, Lineage, Step
from nbmapreduce.spark.tasks import functions, streams


class Narrow(Lineage):
    def map(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._then(lambda dataset: dataset.map(_plain(f)), preservesPartitioning)

    def flatMap(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._then(lambda dataset: dataset.flat_map(_plain(f)), preservesPartitioning)

    def filter(self, f: Function) -> Self:
        return self._then(lambda dataset: dataset.filter(f), keeps_keys=True)

    def mapValues(self, f: Function) -> Self:
        return self._then(lambda dataset: dataset.map_values(f), keeps_keys=True)

    def flatMapValues(self, f: Function) -> Self:
        return self._then(lambda dataset: dataset.flat_map_values(f), keeps_keys=True)

    def keyBy(self, f: Function) -> Self:
        return self._then(lambda dataset: dataset.key_by(f))

    def keys(self) -> Self:
        """As in Spark, a record may have more than two fields."""
        return self._then(record_step("map", "keys", itemgetter(0)))

    def values(self) -> Self:
        return self._then(record_step("map", "values", itemgetter(1)))

    def mapPartitions(self, f: Function, preservesPartitioning: bool = False) -> Self:
        return self._each_partition(lambda d: d.map_partitions(f), preservesPartitioning)

    def mapPartitionsWithIndex(self, f: Function, preservesPartitioning: bool = False) -> Self:
        label = declare.labelled("mapPartitionsWithIndex", f)
        return self._each_partition(partition_step(label, f, indexed=True), preservesPartitioning)

    def mapPartitionsWithSplit(self, f: Function, preservesPartitioning: bool = False) -> Self:
        warnings.warn("Use mapPartitionsWithIndex instead.", FutureWarning, stacklevel=2)
        return self.mapPartitionsWithIndex(f, preservesPartitioning)

    def glom(self) -> Self:
        return self._each_partition(partition_step("glom", functions.glommed))

    def zipWithIndex(self) -> Self:
        return self._then(lambda d: d.with_index()._map_stream("", streams.swapped, grows=False))

    def zipWithUniqueId(self) -> Self:
        numbering = partial(streams.with_unique_ids, self.getNumPartitions())
        return self._then(indexed_step("zipWithUniqueId", numbering))

    def pipe(
        self, command: str, env: Mapping[str, str] | None = None, checkCode: bool = False
    ) -> Self:
        from nbmapreduce.runtime.commands.pipe import Pipe

        pipe = Pipe(command, env)
        pipe._command = dataclasses.replace(pipe._command, must_succeed=checkCode)
        lines = self._then(record_step("map", "str", functions.as_piped_line))
        return lines._each_partition(lambda d: d._map_stream(f"pipe({command!r})", pipe))


def _plain(function: Function) -> Function:
    """Spark makes an instance for each record, where a Dataset would see a task class."""
    return partial(function) if is_task_class(function) else function


def record_step(kind: Kind, label: str, function: Function) -> Step:
    """A step that is shown under the name of Spark's method."""
    return lambda d: d._apply(declare.step(kind, function, label=label, after=d._node))


def partition_step(label: str, function: Function, indexed: bool = False) -> Step:
    return lambda d: d._apply(op.MapPartitions(label, declare.shipped(function, label), indexed))


def indexed_step(label: str, function: Function, keeps: str = "") -> Step:
    """`function(partition's number, batches)` is one of those in `tasks/`."""

    def step(dataset: Dataset) -> Dataset:
        return dataset._apply(op.MapStream(label, function, grows=False, indexed=True), keeps)

    return step
