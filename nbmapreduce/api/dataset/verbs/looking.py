"""Actions for a first look at unknown data. Each result draws itself, and is plain data too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, overload

from msgspec import structs

from nbmapreduce.api.dataset import actions, declare
from nbmapreduce.api.dataset.hints import Key, T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op

if TYPE_CHECKING:
    from nbmapreduce import Dataset
    from nbmapreduce.views.data import Description, Head, Histogram

MAX_BINS = 10_000


class LookingVerbs(Recipe[T]):
    def head(self, n: int = 10) -> Head[T]:
        """A list of the first `n` records, which shows as a table."""
        from nbmapreduce.views.data import Head

        n = whole_number(n, "n", 0)
        return Head(Driver("head").run(lambda driver: actions.take(driver, self._node, n)))

    def describe(self) -> Description:
        """Each column's type, range, gaps and most common values, from one pass."""
        from nbmapreduce.api.dataset.description import description
        from nbmapreduce.runtime.tables.describe import TableSketch, sketched

        node, whole = self._map_stream("describe", sketched)._node, TableSketch()
        Driver("describe").run(lambda driver: actions.for_each(driver, node, whole.merge))
        return description(whole)

    @overload
    def most_common(self, n: int | None = 10, key: None = None) -> list[tuple[T, int]]: ...
    @overload
    def most_common(self, n: int | None = 10, key: Key[T] = ...) -> list[tuple[Any, int]]: ...
    def most_common(self, n: int | None = 10, key: Key[T] | None = None) -> list[tuple[Any, int]]:
        """`(value, count)` for the `n` most common records, or keys, as `Counter` gives them."""
        from nbmapreduce.runtime.tables.ranking import add_sightings, sightings

        if declare.is_columns(n):
            raise UsageError(f"most_common takes a number first. Use most_common(key={brief(n)}).")
        best = None if n is None else op.Best("top", whole_number(n, "n", 0))
        fold = declare.fold("most_common", add_sightings, of_records=True)
        tallies = (
            self._mapped("most_common", key)
            ._map_stream("", sightings)
            ._fold(structs.replace(fold, label="most_common"), None)
        )
        node = tallies._apply(declare.step("map", itemgetter(1, 0), label="most_common"))._node

        def work(driver: Driver) -> list[Any]:
            if best is None:
                return sorted(actions.collect(driver, node), key=itemgetter(0), reverse=True)
            return actions.best(driver, node, best) if n else []

        return [(value, count) for (count, _), value in Driver("most_common").run(work)]

    def histogram(self, bins: int | Sequence[float] = 20, key: Key[T] | None = None) -> Histogram:
        """How many numbers lie in each of `bins` equal ranges, or between the edges given."""
        import numpy as np

        from nbmapreduce.runtime.tables.histogram import as_floats, binned, extremes
        from nbmapreduce.views.data import Histogram

        def results(step: Any) -> list[Any]:
            node = numbers._map_stream("histogram", step)._node
            return Driver("histogram").run(lambda driver: actions.collect(driver, node))

        given = list(bins) if isinstance(bins, Iterator) else bins
        bins, span = _checked_bins(given), None
        floats = partial(as_floats, list(given) if isinstance(given, Iterable) else [])
        numbers = self._mapped("histogram", key)._map_stream("", floats)
        try:
            if isinstance(bins, int):
                numbers.cache()  # for the second pass, so that the functions before it run once
                ends = results(extremes) or [0.0, 1.0]
                span = min(ends), max(ends)
            try:
                with np.errstate(all="ignore"):
                    edges = np.histogram_bin_edges([], bins, span).tolist()
            except ValueError:
                raise UsageError(
                    f"Floats cannot cut the range {span} into {bins} equal bins. Give the edges "
                    "as bins=, or bring the numbers nearer to 0 with key=."
                ) from None
            *counts, records = np.sum(results(partial(binned, bins, span)), axis=0).tolist()
        finally:
            numbers.uncache()
        return Histogram(edges, counts, records - sum(counts), key if isinstance(key, str) else "")

    def _mapped(self, verb: str, key: Key[T] | None) -> Dataset[Any]:
        return self._dataset if key is None else self._apply(declare.key_step(verb, key, "map"))


def _edge(edge: Any) -> float:
    from nbmapreduce.runtime.tables.values import as_float, is_number

    if not is_number(type(edge)) or (number := as_float(edge)) is None:
        raise ValueError(edge)
    return number


def _checked_bins(bins: Any) -> int | list[float]:
    try:
        if not hasattr(bins, "__iter__"):
            if (count := whole_number(bins, "bins", 1)) <= MAX_BINS:
                return count
        elif not isinstance(bins, str):
            edges = list(map(_edge, bins))
            if 1 < len(edges) <= MAX_BINS + 1 and all(map(float.__lt__, edges, edges[1:])):
                return edges
    except (TypeError, ValueError):
        pass
    column = f" For a column, use histogram(key={bins!r})." if isinstance(bins, str) else ""
    raise UsageError(
        f"bins is a number from 1 to {MAX_BINS:,}, or a list of rising edges that floats can hold, "
        f"not {brief(bins)}.{column}"
    )
