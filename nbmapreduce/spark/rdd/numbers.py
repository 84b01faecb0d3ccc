"""Actions on numbers. Those that Spark estimates are exact here."""

import functools
import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Self

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.options import options
from nbmapreduce.spark.rdd.lineage import Lineage
from nbmapreduce.spark.rdd.narrow import record_step
from nbmapreduce.spark.statcounter import StatCounter
from nbmapreduce.spark.tasks import functions, streams

EVEN_WITHIN = 1e-10  # Spark divides by the width of buckets that differ by less than this


class BoundedFloat(float):
    confidence: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> Self:
        bounded = cls(value)
        bounded.confidence, bounded.low, bounded.high = 1.0, float(value), float(value)
        return bounded


class Numbers(Lineage):
    def sum(self) -> Any:
        return self._current().sum()

    def stats(self) -> StatCounter:
        with options(job_name="stats"):
            parts = self._current()._map_stream("stats", streams.statistics).collect()
        return functools.reduce(StatCounter.mergeStats, parts, StatCounter())

    def mean(self) -> Any:
        return self.stats().mean()

    def variance(self) -> Any:
        return self.stats().variance()

    def stdev(self) -> Any:
        return self.stats().stdev()

    def sampleVariance(self) -> Any:
        return self.stats().sampleVariance()

    def sampleStdev(self) -> Any:
        return self.stats().sampleStdev()

    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        return self._current().count()

    def sumApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat.exact(self.sum())

    def meanApprox(self, timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat.exact(self.mean())

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        return self._current().distinct().count()

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        """The edges and the counts. Only the last bucket holds its upper edge."""
        edges: Sequence[Any]
        if isinstance(buckets, int):
            edges, width = self._even_edges(whole_number(buckets, "buckets", 1))
        elif isinstance(buckets, list | tuple):
            edges, width = buckets, _width_if_even(buckets)
        else:
            raise TypeError(f"buckets is a number, or a list of edges, not {brief(buckets)}.")
        within = record_step("filter", "histogram", partial(functions.is_between, *_ends(edges)))
        bucket = partial(functions.uneven_bucket, edges)
        if width is not None:
            bucket = partial(functions.even_bucket, edges[0], width)
        numbered = record_step("map", "histogram", bucket)(within(self._current()))
        counts = [0] * (len(edges) - 1)
        for number, count in numbered.frequencies(1).collect():
            counts[min(number, len(counts) - 1)] += count
        return edges, counts

    def _even_edges(self, count: int) -> tuple[list[Any], Any]:
        values = record_step("filter", "histogram", functions.is_comparable)(self._current())
        low, high = values.min(), values.max()
        if low == high or count == 1:
            return [low, high], None
        if math.isinf(width := (high - low) / count):
            raise UsageError("Can not generate buckets with infinite value. Give their edges.")
        if int(width) * count == high - low:
            width = int(width)
        return [*(low + number * width for number in range(count)), high], width


def _ends(edges: Sequence[Any]) -> tuple[Any, Any]:
    return edges[0], edges[-1]


def _width_if_even(edges: Sequence[Any]) -> Any:
    usable = len(edges) > 1 and all(map(functions.is_comparable, edges))
    if not usable or not all(low < high for low, high in pairwise(edges)):
        raise UsageError(f"buckets needs two or more edges, rising, not {brief(edges)}.")
    try:
        widths = [high - low for low, high in pairwise(edges)]
    except TypeError:  # such as text
        return None
    is_even = max(widths) - min(widths) < EVEN_WITHIN
    return (edges[-1] - edges[0]) / len(widths) if is_even else None
