"""`mr.check`: runs an exercise's job in several ways, so that a lucky answer fails."""

import _thread
import dataclasses
import inspect
import itertools
import numbers
import random
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from nbmapreduce.api.check.differences import Comparer
from nbmapreduce.api.current import current
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.dataset.readers import from_arrow
from nbmapreduce.core.arguments import is_table
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import JobCancelled, MapReduceError, UsageError
from nbmapreduce.core.options import options
from nbmapreduce.plan import nodes
from nbmapreduce.plan.items import Items
from nbmapreduce.plan.operators import MapStream
from nbmapreduce.records.batch import Batch, Origin, Rows
from nbmapreduce.records.ports import JobServices, Split
from nbmapreduce.runtime.reporting.failures import StepFailed, describe
from nbmapreduce.views.text import plural

MOST_SPLITS = 16
ADVICE_WIDTH = 90  # a notebook does not wrap an error's lines
GRACE_SECONDS = 1.0  # for a job to stop by its own timeout, before the kernel is interrupted


class CheckFailed(MapReduceError, AssertionError):
    """A job that gave a wrong answer, raised or ran out of time in `mr.check`."""


@dataclasses.dataclass(frozen=True)
class Passed:
    runs: int

    def __repr__(self) -> str:
        return f"Correct, in all {self.runs} ways that the job was run."


@dataclasses.dataclass(frozen=True)
class _Trial:
    splits: int = 1
    passes: int = 0
    order: Literal["as given", "reversed", "shuffled"] = "as given"

    def arrange(self, records: list[Any]) -> list[Any]:
        if self.order == "shuffled":
            return random.Random(self.splits).sample(records, len(records))
        return records[::-1] if self.order == "reversed" else records

    def __str__(self) -> str:
        text = f"the records {self.order}, in {plural(self.splits, 'split')}"
        times = "once" if self.passes == 1 else f"{self.passes} times"
        return f"{text}, and any combiner run {times}" if self.passes else text

    @property
    def lesson(self) -> str:
        """What a failure here means, given that all earlier trials passed."""
        if self.order != "as given":
            return (
                "It was right with the records as given, so the answer depends on their order. "
                "Sort where order matters, and break ties."
            )
        if self.passes:
            return (
                "It was right without the combiner. A combiner may run any number of times, on "
                "any share of a key's values, its own output included. So it must yield values of "
                "the mapper's kind, and lose nothing: for a mean, pass on (sum, count)."
            )
        if self.splits > 1:
            return (
                "It was right with one split, so the answer depends on how the input is divided. "
                "Each task sees only its own split, and keeps its own variables."
            )
        return ""


class _Input(Items):
    """A job that reads a variable in place of its parameter would escape every trial."""

    was_read = False

    def splits(self, driver: JobServices) -> Sequence[Split]:
        self.was_read = True
        return super().splits(driver)


def _trials(count: int, reorder: bool) -> list[_Trial]:
    """Each group varies one more thing, so the first failure shows which one matters."""
    splits = sorted({2, 3, min(max(count, 3), MOST_SPLITS)})
    trials = [_Trial(), *map(_Trial, splits)]
    trials += [_Trial(1, 1), *(_Trial(n, 1) for n in splits), _Trial(2, 3)]
    if reorder:
        trials += [_Trial(1, 0, "reversed"), _Trial(2, 0, "shuffled"), _Trial(3, 2, "shuffled")]
    return trials


def check(
    job: Callable[[Dataset], Dataset],
    records: Iterable[Any],
    expected: Iterable[Any],
    *,
    timeout: float = 30,
    tolerance: float = 1e-6,
    ordered: bool = False,
    reorder: bool = True,
) -> Passed:
    """Raise `CheckFailed` unless `job` turns a Dataset of `records` into `expected`.

    It runs with different splits, orders of the input, and numbers of combiner passes.

    records: a list, a small Dataset, or a table, which stands for a dict per row.
    expected: the records in any order; a dict stands for its pairs.
    timeout: seconds for each run.
    tolerance: the relative difference allowed between floats.
    ordered: the result's order counts too.
    reorder: False for a job whose answer rightly depends on the input's order.
    """
    if not callable(job) or inspect.isgeneratorfunction(job):
        given = "mapper or reducer" if callable(job) else type(job).__name__
        raise UsageError(
            f"check needs a function that takes a Dataset and returns one, not a {given}. "
            "Write: lambda records: records.map_reduce(mapper, reducer)"
        )
    if not isinstance(tolerance, numbers.Real) or not tolerance >= 0:
        raise UsageError(f"tolerance is a number from 0 up, not {brief(tolerance)}.")
    if timeout is None:
        raise UsageError("timeout is a positive number of seconds.")
    by_path = isinstance(records, Dataset) and records._node.keyed_by_path
    if isinstance(records, Dataset) and by_path:
        records = records.map_reduce(_with_path)
    with options(progress=False):
        items, wanted = _listed(records, "records"), _listed(expected, "expected")
    current()  # the time limit is not for starting a cluster
    trials = _trials(len(items), reorder)

    def run(trial: _Trial, passes: int | None) -> Any:
        given_input = _Input(trial.arrange(items), trial.splits)
        source = Dataset._from_source(given_input, given_input.setup)
        with options(progress=False, timeout=timeout, combiner_passes=passes):
            got = _attempt(job, _from_files(source) if by_path else source, trial, timeout)
        if items and not given_input.was_read:
            raise _failure(
                "The job never read the Dataset that it was given.",
                "Start from the function's parameter, not from a variable outside it.",
            )
        return got

    for trial in trials:
        if lines := Comparer(tolerance).explain(run(trial, trial.passes), wanted, ordered):
            raise _failure(f"The answer is wrong with {trial}.", *lines, advice=trial.lesson)
    # With no passes forced the combiner goes on trial, as it will outside the check.
    run(_Trial(2, 1), None)
    return Passed(len(trials))


def _failure(*lines: str, advice: str = "") -> CheckFailed:
    lines += (textwrap.fill(advice, ADVICE_WIDTH),)
    return CheckFailed("\n".join(filter(None, lines)))


def _listed(records: Any, name: str) -> list[Any]:
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise UsageError(f"{name} is a list of records. For just one, write [{brief(records)}].")
    if is_table(records):
        return from_arrow(records).collect()  # iterating over a table gives its columns
    return list(records.items() if isinstance(records, Mapping) else records)


def _attempt(job: Callable[[Dataset], Any], source: Dataset, trial: _Trial, timeout: float) -> Any:
    deadline = time.monotonic() + timeout
    try:
        with _interrupted_after(timeout + GRACE_SECONDS):
            result = job(source)
            if isinstance(result, Dataset):
                return result.collect()
    except (JobCancelled, KeyboardInterrupt):
        if time.monotonic() < deadline:
            raise
        raise _failure(
            f"The job did not finish within {timeout:g} seconds, with {trial}.",
            "Look for a loop that never ends.",
        ) from None
    except (Exception, SystemExit) as error:  # an exit would end a grader as if all were well
        known = isinstance(error, MapReduceError)
        message = str(error) if known else describe(StepFailed(error, "the job itself")).message
        raise _failure(f"The job failed with {trial}.", message, advice=trial.lesson) from error
    raise _failure(
        f"The job returned {brief(result)}, but it must return a Dataset.",
        "Add a `return`." if result is None else "Leave out collect() or any other last action.",
    )


@contextmanager
def _interrupted_after(seconds: float) -> Iterator[None]:
    """Ends a loop in this process, which a job's timeout cannot reach."""
    timer = threading.Timer(seconds, _thread.interrupt_main)
    if threading.current_thread() is threading.main_thread():
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _with_path(path: str, line: str) -> Iterator[tuple[str, str]]:
    yield path, line


def _from_files(pairs: Dataset) -> Dataset:
    """Lines that know their files again, for a mapper with two parameters."""
    lines = MapStream("lines", _lines_by_file)
    return pairs._derive(nodes.Narrow((pairs._node,), lines, False, keyed_by_path=True))


def _lines_by_file(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for path, pairs in itertools.groupby(batch.rows(), lambda pair: pair[0]):
            yield Rows([line for _, line in pairs]).at(Origin(path))
