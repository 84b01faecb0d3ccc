"""The Dataset: its actions, which run jobs, on top of its transformations."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, NoReturn, Self

from nbmapreduce.api.dataset import actions, declare
from nbmapreduce.api.dataset.transformations import Function, Transformations
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.job import Job
from nbmapreduce.core.arguments import is_table, whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import JobError, UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.items import Items
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.ports import Sink, Source

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from nbmapreduce.views.plan import PlanOutline
    from nbmapreduce.views.trace import Trace

StrPath = str | os.PathLike[str]


class Dataset(Transformations):
    """A recipe for records, which an action computes on the current cluster."""

    @classmethod
    def from_source(cls, source: Source, setup: tuple[Blob, ...] = ()) -> Self:
        return cls(nodes.Read((), source, keyed_by_path=source.keyed_by_path, setup=setup))

    def collect(self) -> list[Any]:
        """All records, as a list."""
        return Driver("collect").run(lambda driver: actions.collect(driver, self._node))

    def __iter__(self) -> Iterator[Any]:
        """The records, streamed: only a few partitions are computed ahead of the loop."""
        return chain.from_iterable(actions.stream(self._node, self._pins))

    def __getitem__(self, index: object) -> NoReturn:
        # `dict(dataset)` comes here too, since it takes anything with `keys` for a mapping.
        raise UsageError(
            "A Dataset cannot be indexed. For its first records, use take(n); for a list, "
            "collect(); and for a dict of its pairs, dict(dataset.collect())."
        )

    def take(self, n: int) -> list[Any]:
        """The first `n` records, computing no more than it must."""
        n = whole_number(n, "n", 0)
        return Driver("take").run(lambda driver: actions.take(driver, self._node, n))

    def first(self) -> Any:
        """The first record."""
        return _only(self.take(1), "first")

    def count(self) -> int:
        """How many records there are."""
        return Driver("count").run(lambda driver: actions.count(driver, self._node))

    def _folded(self, name: str, fold: op.Fold, finish: Function) -> Any:
        """`finish` gets a list with all records folded into one, or an empty one."""
        node = self._apply(op.Pad("value"))._fold(fold, 1)._node
        return Driver(name).run(
            lambda driver: finish([v for _, v in actions.collect(driver, node)])
        )

    def _total(self, name: str, finish: Function) -> Any:
        def work(driver: Driver) -> Any:
            parts = actions.per_partition(driver, nodes.as_now(self._node), op.Total(name))
            totals = [total for total, _ in parts]
            try:
                return finish(sum(totals), sum(count for _, count in parts))
            except TypeError as error:
                raise JobError(
                    f"TypeError: {error}\nIn {name}, on the totals {brief(totals)}"
                ) from error

        return Driver(name).run(work)

    def sum(self) -> Any:
        """The sum of the records; 0 if there are none."""
        return self._total("sum", lambda total, count: total)

    def mean(self) -> Any:
        """The sum of the records, divided by their number."""
        return self._total("mean", lambda total, count: _only([total][:count], "mean") / count)

    def reduce(self, function: Function) -> Any:
        """All records merged in order by an associative `function`."""
        fold = declare.fold("reduce", function, keyed=False)
        return self._folded("reduce", fold, lambda totals: _only(totals, "reduce"))

    def aggregate(self, zero: Any, step: Function, merge: Function) -> Any:
        """`step(total, record)` from a copy of `zero` per partition; `merge` joins the totals."""
        fold = declare.aggregation("aggregate", zero, step, merge, keyed=False)
        return self._folded("aggregate", fold, lambda totals: totals[0] if totals else copied(zero))

    def _best(self, best: op.Best, key: Function | None, finish: Function) -> Any:
        node = self._ranked(best.label, key)._node

        def work(driver: Driver) -> Any:
            pairs = actions.best(driver, node, best)
            return finish([pair[key is not None] for pair in pairs])

        return Driver(best.label).run(work)

    def min(self, key: Function | None = None) -> Any:
        """The first of the smallest records."""
        return self._best(op.Best("min"), key, lambda records: _only(records, "min"))

    def max(self, key: Function | None = None) -> Any:
        """The first of the largest records."""
        return self._best(op.Best("max"), key, lambda records: _only(records, "max"))

    def top(self, n: int, key: Function | None = None) -> list[Any]:
        """The `n` largest records, largest first; equal ones stay in input order."""
        best = op.Best("top", whole_number(n, "n", 0))
        return list(self._best(best, key, list)) if n else []

    def _table(self, action: str) -> "pyarrow.Table":
        from nbmapreduce.formats.tables.convert import to_table

        return Driver(action).run(lambda driver: to_table(actions.gather(driver, self._node)))

    def to_arrow(self) -> "pyarrow.Table":
        """All records, as a table."""
        return self._table("to_arrow")

    def to_pandas(self) -> "pandas.DataFrame":
        """All records, as a DataFrame."""
        from importlib.util import find_spec

        if find_spec("pandas") is None:
            raise UsageError("to_pandas needs pandas. Run: pip install pandas")
        return self._table("to_pandas").to_pandas()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def write_to(self, sink: Sink) -> Any:
        """For nbmapreduce's own use: run a job into any sink."""
        name = sink.label.partition("(")[0]
        node = nodes.as_now(self._node)
        return Driver(name).run(lambda driver: actions.write(driver, node, sink))

    def _write(self, kind: str, folder: StrPath, overwrite: bool, options: dict[str, Any]) -> Any:
        from nbmapreduce.formats.write.sinks import file_sink

        return self.write_to(file_sink(kind, folder, overwrite, **options))

    def write_text(self, folder: StrPath, overwrite: bool = False, **options: Any) -> Any:
        """Write a line per record, as `part-00000`... and `_SUCCESS`, all or nothing."""
        return self._write("text", folder, overwrite, options)

    def write_csv(self, folder: StrPath, overwrite: bool = False, **options: Any) -> Any:
        """Write a CSV row per record. `spreadsheet=True` makes it safe to open in one."""
        return self._write("csv", folder, overwrite, options)

    def write_jsonl(self, folder: StrPath, overwrite: bool = False, **options: Any) -> Any:
        """Write a line of JSON per record."""
        return self._write("jsonl", folder, overwrite, options)

    def write_parquet(self, folder: StrPath, overwrite: bool = False, **options: Any) -> Any:
        """Write a Parquet row per record."""
        return self._write("parquet", folder, overwrite, options)

    def save(self, tag: str, append: bool = False) -> Any:
        """Store the records as a new version of `tag`, replicated, for `mr.load(tag)`."""
        from nbmapreduce.api.store.tags import save

        return save(self, tag, append)

    def save_index(self, tag: str) -> Any:
        """Store pairs as an index from key to values, for `mr.load_index(tag)`."""
        from nbmapreduce.api.store.tags import save_index

        return save_index(self, tag)

    def submit(self) -> Job:
        """Start filling the cache in the background. The job's `result()` is this dataset."""
        return actions.submit(self.cache()._node, self)

    def explain(self) -> "PlanOutline":
        """The stages, how records move between them, and each step's tier with the reason."""
        from nbmapreduce.api.dataset.outline import explain

        return explain(self._node)

    def describe(self) -> "PlanOutline":
        """What `repr` shows. It computes nothing."""
        from nbmapreduce.api.dataset.outline import describe

        return describe(self._node)

    def trace(self, records: int = 20) -> "Trace":
        """Run the plan on its first few records, to step through every phase."""
        from nbmapreduce.api.dataset.trace import trace

        return trace(self._node, whole_number(records, "records", 1))

    def __repr__(self) -> str:
        return repr(self.describe())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self.describe()._repr_mimebundle_(**options)

    def __reduce__(self) -> Any:
        raise UsageError(self._refuse_capture)


def _only(records: list[Any], action: str) -> Any:
    if not records:
        raise UsageError(
            f"{action}() needs at least one record, and this dataset is empty. "
            "Check its filters and input, or test count() first."
        )
    return records[0]


def from_items(iterable: Iterable[Any], partitions: int | None = None) -> Dataset:
    """A dataset of these items, as they are now. A `range` is not expanded in the notebook."""
    if is_table(iterable):
        raise UsageError("from_items cannot take a table. For its rows, use mr.from_arrow(table).")
    if isinstance(iterable, Dataset) or not isinstance(iterable, Iterable):
        given = "a Dataset" if isinstance(iterable, Dataset) else brief(iterable)
        raise UsageError(f"from_items takes a list or other iterable, not {given}.")
    items = Items(iterable, declare.partition_count(partitions))
    return Dataset.from_source(items, items.setup)
