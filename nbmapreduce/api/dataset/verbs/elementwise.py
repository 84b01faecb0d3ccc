"""Verbs that work on each record or partition alone, and so need no shuffle."""

import numbers
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.recipe import Function, Recipe
from nbmapreduce.api.job import caches
from nbmapreduce.closures import is_task_class
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.plan import operators as op
from nbmapreduce.plan import rewrites
from nbmapreduce.plan.steps import Allowance, Step


class ElementwiseVerbs(Recipe):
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

    def pipe(self, command: str | Sequence[str], env: Mapping[str, str] | None = None) -> Self:
        """The lines that `command` prints, fed a partition's records as lines. No shell runs."""
        from nbmapreduce.runtime.commands.pipe import Pipe

        return self._map_stream(f"pipe({brief(command)})", Pipe(command, env))

    def sample(self, fraction: float, seed: int | None = None) -> Self:
        """Each record with probability `fraction`: the same ones each time that it is computed."""
        if not isinstance(fraction, numbers.Real) or not 0 <= fraction <= 1:
            raise UsageError(
                f"fraction is between 0 and 1, not {brief(fraction)}. "
                "For a number of records, use take(n)."
            )
        seed = random.getrandbits(63) if seed is None else whole_number(seed, "seed", -(2**63))
        return self._apply(op.SampleRecords(float(fraction), seed % 2**64), keeps="records")

    def skip_bad_records(self, limit: int) -> Self:
        """Leave out up to `limit` records on which an earlier step raises or crashes."""
        allowance = Allowance(new_id(), whole_number(limit, "limit", 0))
        copies = rewrites.allow_bad_records(self._node, allowance, caches.is_full)
        lenient = self._rooted_at(copies[self._node])
        for node, copy in copies.items():
            if copy is not node and node in caches.caches:  # it may hold fewer records
                lenient._pins |= {caches.caches.setdefault(copy, caches.Cache(self._pins))}
        return lenient
