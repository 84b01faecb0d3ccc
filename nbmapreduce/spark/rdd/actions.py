"""Actions that fetch, fold, count or write the records."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from nbmapreduce.api.dataset import declare
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import OutputError, UsageError
from nbmapreduce.core.options import options
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.spark.inputs import without_short_scheme
from nbmapreduce.spark.rdd.lineage import Function, padded
from nbmapreduce.spark.rdd.narrow import Narrow, partition_step, record_step
from nbmapreduce.spark.refusals import HADOOP, not_offered
from nbmapreduce.spark.tasks import functions, streams

_CODECS = {
    None: None,
    "org.apache.hadoop.io.compress.GzipCodec": "gzip",
    "org.apache.hadoop.io.compress.BZip2Codec": "bz2",
}


class Actions(Narrow):
    def collect(self) -> list[Any]:
        return self.dataset.collect()

    def collectWithJobGroup(
        self, groupId: str, description: str, interruptOnCancel: bool = False
    ) -> list[Any]:
        return self.collect()

    def collectAsMap(self) -> dict[Any, Any]:
        """Of a repeated key, the last value stays."""
        return dict(self.collect())

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[Any]:
        return iter(self.dataset)

    def take(self, num: int) -> list[Any]:
        return self._current().take(num) if num > 0 else []

    def first(self) -> Any:
        for record in self.take(1):
            return record
        raise UsageError("RDD is empty")

    def isEmpty(self) -> bool:
        return not self.take(1)

    def lookup(self, key: Any) -> list[Any]:
        matching = self._then(record_step("filter", "lookup", partial(functions.has_key, key)))
        return matching.values().collect()

    def count(self) -> int:
        return self._current().count()

    def countByValue(self) -> defaultdict[Any, int]:
        """The records are in the order first seen."""
        counts: defaultdict[Any, int] = defaultdict(int)
        with options(job_name="countByValue"):
            partial_counts = self._current()._map_stream("count", streams.counts_as_seen).collect()
        for record, count in partial_counts:
            counts[record] += count
        return counts

    def countByKey(self) -> defaultdict[Any, int]:
        return self.keys().countByValue()

    def top(self, num: int, key: Function | None = None) -> list[Any]:
        return self._current().top(max(num, 0), key)

    def takeOrdered(self, num: int, key: Function | None = None) -> list[Any]:
        return self._current().bottom(whole_number(num, "num", 0), key)

    def max(self, key: Function | None = None) -> Any:
        return self._current().max(key)

    def min(self, key: Function | None = None) -> Any:
        return self._current().min(key)

    def reduce(self, f: Function) -> Any:
        return self._current().reduce(f)

    def treeReduce(self, f: Function, depth: int = 2) -> Any:
        whole_number(depth, "depth", 1)
        return self.reduce(f)

    def reduceByKeyLocally(self, func: Function) -> dict[Any, Any]:
        return self._current().reduce_by_key(func).to_dict()

    def fold(self, zeroValue: Any, op: Function) -> Any:
        return self.aggregate(zeroValue, op, op)

    def aggregate(self, zeroValue: Any, seqOp: Function, combOp: Function) -> Any:
        """As in Spark, the zero goes in once for each partition, and once more."""
        return functools.reduce(combOp, self._folded(zeroValue, seqOp), copied(zeroValue))

    def treeAggregate(
        self, zeroValue: Any, seqOp: Function, combOp: Function, depth: int = 2
    ) -> Any:
        """As in Spark, the zero goes in once for each partition."""
        whole_number(depth, "depth", 1)
        return functools.reduce(combOp, self._folded(zeroValue, seqOp) or [zeroValue])

    def _folded(self, zero: Any, step: Function) -> list[Any]:
        label = declare.labelled("aggregate", step)
        totals = self._each_partition(partition_step(label, partial(functions.folded, zero, step)))
        with options(job_name="aggregate"):
            return totals.collect()

    def foreach(self, f: Function) -> None:
        self.map(f)._for_effects("foreach")

    def foreachPartition(self, f: Function) -> None:
        step = partition_step(
            declare.labelled("foreachPartition", f), partial(functions.consumed, f)
        )
        self._each_partition(step)._for_effects("foreachPartition")

    def _for_effects(self, action: str) -> None:
        with options(job_name=action, backups=False):  # a backup task would repeat the effects
            self.count()

    def saveAsTextFile(
        self, path: str | os.PathLike[str], compressionCodecClass: str | None = None
    ) -> None:
        """A folder with a part for each partition, and each record's `str` as a line."""
        if compressionCodecClass not in _CODECS:
            raise not_offered(f"The codec {compressionCodecClass}, unlike GzipCodec,", HADOOP)
        if os.path.exists(folder := without_short_scheme(os.fspath(path))):
            raise OutputError(f"{folder} already exists. Delete it, or choose another folder.")
        lines = self._then(record_step("map", "str", functions.as_line)).dataset
        padded(lines, self._layout)._write_text_parts(
            folder, compression=_CODECS[compressionCodecClass]
        )
