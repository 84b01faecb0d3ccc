"""Verbs that work on each record or partition alone, and so need no shuffle."""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, get_args, overload

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.hints import Columns, K, Key, Later, Mapper, Row, T, U, V
from nbmapreduce.api.dataset.recipe import Function, Recipe
from nbmapreduce.api.job import caches
from nbmapreduce.closures import is_task_class
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.plan import operators as op
from nbmapreduce.plan import rewrites
from nbmapreduce.plan.steps import Allowance, Kind, Step

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class ElementwiseVerbs(Recipe[T]):
    @overload
    def map(
        self,
        function: Mapper[T, Later[U]],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[U]: ...
    @overload
    def map(
        self,
        function: Mapper[T, U],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[U]: ...
    def map(
        self,
        function: Function,
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[Any]:
        """`function(record)` for each record.

        For slow calls, such as to a web API: up to `concurrency` are made at once in the whole
        job, and `rate` a second. One that raises is tried `retries` more times. `function` may be
        an `async def`. With any of these the concurrency is 1 by default, and order is kept.
        """
        return self._each("map", function, concurrency, retries, rate)

    @overload
    def flat_map(
        self,
        function: Mapper[T, Later[Iterable[U]] | AsyncIterable[U]],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[U]: ...
    @overload
    def flat_map(
        self,
        function: Mapper[T, Iterable[U]],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[U]: ...
    def flat_map(
        self,
        function: Function,
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[Any]:
        """Each item of `function(record)`, for each record. The options are those of `map`."""
        return self._each("flat_map", function, concurrency, retries, rate)

    def filter(
        self,
        function: Callable[[T], object],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[T]:
        """The records for which `function(record)` is true. The options are those of `map`."""
        return self._each("filter", function, concurrency, retries, rate, keeps="records")

    @overload
    def map_values(
        self: ElementwiseVerbs[tuple[K, V]],
        function: Callable[[V], Later[U]],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[tuple[K, U]]: ...
    @overload
    def map_values(
        self: ElementwiseVerbs[tuple[K, V]],
        function: Callable[[V], U],
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[tuple[K, U]]: ...
    def map_values(
        self,
        function: Function,
        concurrency: int | None = None,
        retries: int = 0,
        rate: float | None = None,
    ) -> Dataset[Any]:
        """`(key, function(value))` for each pair. The options are those of `map`."""
        return self._each("map_values", function, concurrency, retries, rate, keeps="keys")

    def _each(self, kind: Kind, function: Any, *options: Any, keeps: str = "") -> Dataset[Any]:
        calls = declare.calls(function, *options)
        return self._apply(declare.step(kind, function, after=self._node, calls=calls), keeps)

    def flat_map_values(
        self: ElementwiseVerbs[tuple[K, V]], function: Callable[[V], Iterable[U]]
    ) -> Dataset[tuple[K, U]]:
        """`(key, item)` for each item of `function(value)`, for each pair."""
        return self._apply(
            declare.step("flat_map_values", function, after=self._node), keeps="keys"
        )

    @overload
    def key_by(self, function: Columns) -> Dataset[tuple[Any, T]]: ...
    @overload
    def key_by(self, function: Callable[[T], K]) -> Dataset[tuple[K, T]]: ...
    def key_by(self, function: Key[T]) -> Dataset[tuple[Any, T]]:
        """`(function(record), record)` for each record. Columns' names will do for dict rows."""
        return self._apply(declare.key_step("key_by", function))

    def select(self, *columns: Columns) -> Dataset[Row]:
        """Dict rows with only these columns, in this order. A reader then skips the others."""
        from nbmapreduce.runtime.tables.columns import named

        given = (declare.column_names(each, "select") for each in columns or [()])
        names = list(dict.fromkeys(chain.from_iterable(given)))
        values = self._apply(declare.key_step("select", names, "map"))
        return values._map_stream("", partial(named, names), grows=False)

    def keys(self: ElementwiseVerbs[tuple[K, V]]) -> Dataset[K]:
        """The first half of each pair."""
        return self._apply(Step("keys", "keys"))

    def values(self: ElementwiseVerbs[tuple[K, V]]) -> Dataset[V]:
        """The second half of each pair."""
        return self._apply(Step("values", "values"))

    def map_partitions(self, function: Callable[[Iterator[T]], Iterable[U]]) -> Dataset[U]:
        """What `function` yields, given an iterator over each partition's records."""
        return self._apply(declare.map_partitions(function))

    def map_batches(
        self, function: Function, batch_size: int | None = None, format: op.BatchFormat = "arrow"
    ) -> Dataset[Any]:
        """The records of `function(batch)`, for each batch of up to `batch_size` records.

        A batch is a `pyarrow.RecordBatch`, or by `format` a "list", a dict of "numpy" arrays or a
        "pandas" DataFrame. The function may return any of these, or one array.
        """
        if format not in get_args(op.BatchFormat):
            raise UsageError(
                f'format is "arrow", "list", "numpy" or "pandas", not {brief(format)}.'
            )
        size = None if batch_size is None else whole_number(batch_size, "batch_size", 1)
        label = declare.labelled("map_batches", function)
        shipped = declare.shipped(function, "map_batches")
        return self._apply(op.MapBatches(label, shipped, is_task_class(function), size, format))

    def pipe(
        self, command: str | Sequence[str], env: Mapping[str, str] | None = None
    ) -> Dataset[str]:
        """The lines that `command` prints, fed a partition's records as lines. No shell runs."""
        from nbmapreduce.runtime.commands.pipe import Pipe

        return self._map_stream(f"pipe({brief(command)})", Pipe(command, env))

    def skip_bad_records(self, limit: int) -> Dataset[T]:
        """Leave out up to `limit` records on which an earlier step raises or crashes."""
        allowance = Allowance(new_id(), whole_number(limit, "limit", 0))
        copies = rewrites.allow_bad_records(self._node, allowance, caches.is_full)
        lenient = self._rooted_at(copies[self._node])
        for node, copy in copies.items():
            if copy is not node and node in caches.caches:  # it may hold fewer records
                lenient._pins |= {caches.caches.setdefault(copy, caches.Cache(self._pins, node))}
        return lenient
