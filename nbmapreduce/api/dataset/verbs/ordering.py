"""Verbs that depend on the records' order, or on comparing them."""

from typing import Any, Self

from nbmapreduce.api.dataset import actions, declare
from nbmapreduce.api.dataset.recipe import Function, Recipe, only_record
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op


class OrderingVerbs(Recipe):
    def sort(
        self, key: Function | None = None, reverse: bool = False, partitions: int | None = None
    ) -> Self:
        """The records in the order that `sorted` gives, across all partitions."""
        ranked, count = self._ranked("sort_key", key)._node, declare.partition_count(partitions)
        return self._derive(nodes.Sort((ranked,), count, bool(reverse), keyed=key is not None))

    def with_index(self) -> Self:
        """`(position, record)`, counting from 0."""
        return self._derive(nodes.WithIndex((self._node,)))

    def repartition(self, partitions: int | None = None) -> Self:
        """The same records in the same order, spread evenly over `partitions`."""
        return self._derive(nodes.Repartition((self._node,), declare.partition_count(partitions)))

    def min(self, key: Function | None = None) -> Any:
        """The first of the smallest records."""
        return self._best(op.Best("min"), key, lambda records: only_record(records, "min"))

    def max(self, key: Function | None = None) -> Any:
        """The first of the largest records."""
        return self._best(op.Best("max"), key, lambda records: only_record(records, "max"))

    def top(self, n: int, key: Function | None = None) -> list[Any]:
        """The `n` largest records, largest first; equal ones stay in input order."""
        best = op.Best("top", whole_number(n, "n", 0))
        return list(self._best(best, key, list)) if n else []

    def _ranked(self, verb: str, key: Function | None) -> Self:
        """`(key(record), record)`, or `(record, None)` if records are their own keys."""
        return self._apply(op.Pad("key") if key is None else declare.step("key_by", key, verb))

    def _best(self, best: op.Best, key: Function | None, finish: Function) -> Any:
        node = self._ranked(best.label, key)._node

        def work(driver: Driver) -> Any:
            pairs = actions.best(driver, node, best)
            return finish([pair[key is not None] for pair in pairs])

        return Driver(best.label).run(work)
