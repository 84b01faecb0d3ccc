"""Actions that boil all records down to one value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from nbmapreduce.api.dataset import actions, declare
from nbmapreduce.api.dataset.hints import T
from nbmapreduce.api.dataset.recipe import Function, Recipe, only_record
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import JobError
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.setup import current_setup
from nbmapreduce.records.copies.copying import copied


class TotalVerbs(Recipe[T]):
    def count(self) -> int:
        """How many records there are."""
        return Driver("count").run(lambda driver: actions.count(driver, self._node))

    def sum(self) -> T:
        """The sum of the records; 0 if there are none."""
        return cast(T, self._total("sum", lambda total, count: total))

    def mean(self) -> Any:
        """The sum of the records, divided by their number."""
        return self._total(
            "mean", lambda total, count: only_record([total][:count], "mean") / count
        )

    def reduce(self, function: Callable[[T, T], T]) -> T:
        """All records merged in order by an associative `function`."""
        fold = declare.fold("reduce", function, keyed=False)
        return cast(T, self._folded("reduce", fold, lambda totals: only_record(totals, "reduce")))

    def aggregate(
        self, zero: Any, step: Callable[[Any, T], Any], merge: Callable[[Any, Any], Any]
    ) -> Any:
        """`step(total, record)` from a copy of `zero` per partition; `merge` joins the totals."""
        fold = declare.aggregation("aggregate", zero, step, merge, keyed=False)
        return self._folded("aggregate", fold, lambda totals: totals[0] if totals else copied(zero))

    def _folded(self, name: str, fold: op.Fold, finish: Function) -> Any:
        """`finish` gets a list with all records folded into one, or an empty one."""
        pairs = self._apply(op.Pad("value"))  # all under one key, None
        node = pairs._derive(nodes.FoldByKey((pairs._node,), 1, fold))._node
        return Driver(name).run(
            lambda driver: finish([v for _, v in actions.collect(driver, node)])
        )

    def _total(self, name: str, finish: Function) -> Any:
        def work(driver: Driver) -> Any:
            parts = actions.per_partition(
                driver, self._node, op.Total(name), current_setup(self._node)
            )
            totals = [total for total, _ in parts]
            try:
                return finish(sum(totals), sum(count for _, count in parts))
            except TypeError as error:
                raise JobError(
                    f"TypeError: {error}\nIn {name}, on the totals {brief(totals)}"
                ) from error

        return Driver(name).run(work)
