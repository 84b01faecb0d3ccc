"""Verbs that depend on the records' order, or on comparing them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import structs

from nbmapreduce.api.dataset import actions, declare
from nbmapreduce.api.dataset.hints import Key, T, U
from nbmapreduce.api.dataset.recipe import Recipe, only_record
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class OrderingVerbs(Recipe[T]):
    def sort(
        self, key: Key[T] | None = None, reverse: bool = False, partitions: int | None = None
    ) -> Dataset[T]:
        """The records in the order that `sorted` gives, across all partitions."""
        ranked, count = (
            self._ranked("sort_key", key, bool(reverse))._node,
            declare.partition_count(partitions),
        )
        return self._derive(nodes.Sort((ranked,), count, bool(reverse), keyed=key is not None))

    def with_index(self) -> Dataset[tuple[int, T]]:
        """`(position, record)`, counting from 0."""
        return self._derive(nodes.WithIndex((self._node,)))

    def limit(self, n: int) -> Dataset[T]:
        """The first `n` records. No partition is read past its own first `n`."""
        n = whole_number(n, "n", 0)
        numbered = self._apply(op.Limit(n, "limit"), keeps="records").with_index()
        first = numbered._apply(declare.step("filter", lambda pair: pair[0] < n, label="limit"))
        return first._derive(structs.replace(first.values()._node, ends_limit=True))

    def repartition(self, partitions: int | None = None) -> Dataset[T]:
        """The same records in the same order, spread evenly over `partitions`."""
        return self._derive(nodes.Repartition((self._node,), declare.partition_count(partitions)))

    def min(self, key: Key[T] | None = None) -> T:
        """The first of the smallest records."""
        return self._best(op.Best("min"), key, lambda records: only_record(records, "min"))

    def max(self, key: Key[T] | None = None) -> T:
        """The first of the largest records."""
        return self._best(op.Best("max"), key, lambda records: only_record(records, "max"))

    def top(self, n: int, key: Key[T] | None = None) -> list[T]:
        """The `n` largest records, largest first; equal ones stay in input order."""
        best = op.Best("top", whole_number(n, "n", 0))
        return self._best(best, key, list) if n else []

    def bottom(self, n: int, key: Key[T] | None = None) -> list[T]:
        """The `n` smallest records, smallest first; equal ones stay in input order."""
        best = op.Best("bottom", whole_number(n, "n", 0))
        return self._best(best, key, list) if n else []

    def _ranked(self, verb: str, key: Key[T] | None, descending: bool) -> Dataset[Any]:
        """`(key(record), record)`, or `(record, None)` if records are their own keys."""
        ranked = self._apply(op.Pad("key") if key is None else declare.key_step(verb, key))
        if not declare.is_columns(key):
            return ranked
        from nbmapreduce.runtime.tables.ranking import missing_last

        width = len(declare.column_names(key, verb))
        return ranked._map_stream("", partial(missing_last, width, descending), grows=False)

    def _best(self, best: op.Best, key: Key[T] | None, finish: Callable[[list[T]], U]) -> U:
        node = self._ranked(best.label, key, best.label in ("top", "max"))._node

        def work(driver: Driver) -> U:
            pairs = actions.best(driver, node, best)
            return finish([pair[key is not None] for pair in pairs])

        return Driver(best.label).run(work)
