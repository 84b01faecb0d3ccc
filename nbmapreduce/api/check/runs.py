"""One run of an exercise's job: the conditions that it meets, and what comes of it."""

import dataclasses
import io
import itertools
import random
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, Literal

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.job.job import last_job
from nbmapreduce.core.errors import JobCancelled, JobError
from nbmapreduce.core.options import options
from nbmapreduce.plan import nodes
from nbmapreduce.plan.items import Items
from nbmapreduce.plan.operators import MapStream
from nbmapreduce.records.batch import Batch, Origin, Rows
from nbmapreduce.records.ports import JobServices, Split
from nbmapreduce.runtime.reporting.failures import StepFailed, describe
from nbmapreduce.runtime.watchdog import Overran, calls_limited_to, interrupted_after
from nbmapreduce.views.summary import StageSummary
from nbmapreduce.views.text import plural

RUN_SECONDS = 30.0
CALL_SECONDS = 2.0  # on an exercise's few records, a call this long is an endless loop
DECLARING_SECONDS = 5.0  # for a job's function that only builds a plan
GRACE_SECONDS = 1.0  # for one way of stopping a run to work, before a rougher one is tried

_streams = threading.RLock()  # a run redirects those of the whole process


@dataclasses.dataclass(frozen=True)
class Trial:
    splits: int = 1
    passes: int | None = 0  # of any combiner. None is as outside a check, with the merge trial
    order: Literal["as given", "reversed", "rotated", "shuffled"] = "as given"

    def arrange(self, records: list[Any]) -> list[Any]:
        if self.order == "shuffled":
            return random.Random(self.splits).sample(records, len(records))
        if self.order == "rotated":
            return records[1:] + records[:1]
        return records[::-1] if self.order == "reversed" else records

    def simpler(self) -> list["Trial"]:
        """From the plainest conditions up to these, one difference at a time."""
        passes = 1 if self.passes is None else self.passes
        steps = [Trial(), *(Trial(self.splits, n) for n in (0, min(passes, 1), passes))]
        return [trial for trial in dict.fromkeys(steps) if trial != self]

    def __str__(self) -> str:
        text = f"the records {self.order}, in {plural(self.splits, 'split')}"
        times = "once" if self.passes == 1 else f"{self.passes} times"
        return f"{text}, and any combiner run {times}" if self.passes else text


AS_OUTSIDE = Trial(2, None)


def trials(most_splits: int, reorder: bool) -> list[Trial]:
    """Each group varies one more thing, so the first failure shows which one matters."""
    splits = sorted({2, 3, max(most_splits, 3)})
    chosen = [Trial(), *map(Trial, splits)]
    chosen += [Trial(1, 1), *(Trial(n, 1) for n in splits), Trial(2, 3)]
    if reorder:
        chosen += [Trial(1, 0, "reversed"), Trial(2, 0, "shuffled"), Trial(3, 2, "shuffled")]
    return chosen


class Stopped(Exception):
    """A fault that other records would not explain better."""

    def __init__(self, fault: str, advice: str, evidence: str = "") -> None:
        super().__init__(fault)
        self._fault, self._advice, self._evidence = fault, advice, evidence

    def lines(self, quiet: bool) -> list[str]:
        return [self._fault, "" if quiet else self._evidence, self._advice]


@dataclasses.dataclass
class Run:
    trial: Trial
    records: list[Any]  # before the trial arranged them
    result: Dataset | None = None
    answer: list[Any] = dataclasses.field(default_factory=list)
    error: BaseException | None = None
    printed: str = ""
    plan: list[nodes.Node] = dataclasses.field(default_factory=list)
    stages: list[StageSummary] = dataclasses.field(default_factory=list)
    paired: int = 0  # see `Runner.count_pairings`

    @property
    def groups(self) -> list[nodes.Group]:
        return [node for node in self.plan if isinstance(node, nodes.Group)]


class _Input(Items):
    """A job that reads a variable in place of its parameter would escape every trial."""

    was_read = False
    may_be_read = True

    def splits(self, driver: JobServices) -> Sequence[Split]:
        self.was_read = True
        if not self.may_be_read:
            raise _in_the_notebook()
        return super().splits(driver)


@dataclasses.dataclass(frozen=True)
class Runner:
    job: Callable[[Dataset], Any]
    timeout: float | None
    by_path: bool  # the records are `(path, line)`, and stand for lines that know their file
    measured: bool  # so all of its work must be in the Dataset that it returns

    @property
    def call_seconds(self) -> float:
        return self.timeout or CALL_SECONDS

    def run(self, trial: Trial, records: list[Any]) -> Run:
        run, seconds = Run(trial, records), self.timeout or RUN_SECONDS
        given = _Input(trial.arrange(records), trial.splits)
        started = time.monotonic()
        declaring = self.timeout or (DECLARING_SECONDS if self.measured else RUN_SECONDS)
        try:
            with self.conditions(run):
                with interrupted_after(declaring + GRACE_SECONDS):
                    result = run.result = self._declare(given)
                run.plan = nodes.in_order(result._node, lambda node: False)
                with interrupted_after(seconds + 2 * GRACE_SECONDS):
                    run.answer = result.collect()
                run.stages = last_job().stages
        except Stopped:
            raise
        except (JobCancelled, KeyboardInterrupt) as error:
            if time.monotonic() - started < (allowed := seconds if run.plan else declaring):
                raise
            raise _endless(allowed, error) from None
        except (Exception, SystemExit) as error:  # an exit would end a grader as if all were well
            if isinstance(error, Overran) or isinstance(error.__cause__, Overran):
                raise _endless(self.call_seconds, error) from None
            run.error = error
        if records and not given.was_read and not run.error:
            raise Stopped(
                "The job never read the Dataset that it was given.",
                "Start from the function's parameter, not from a variable outside it.",
            )
        return run

    def count_pairings(self, run: Run) -> None:
        """Find how many more records the input's joins with itself give than they take.

        Those are copies, made inside tasks where no shuffle shows them, and their number grows as
        the square of the input's. A join with a fixed table is no more than a `flat_map`.
        """

        def count(node: nodes.Node) -> int:
            assert run.result is not None
            return run.result._rooted_at(node).count()

        with self.conditions(Run(run.trial, run.records)):  # another, to keep what `run` printed
            for node in run.plan:
                if isinstance(node, nodes.Join) and all(map(_comes_from_input, node.inputs)):
                    run.paired += max(count(node) - sum(map(count, node.inputs)), 0)

    @contextmanager
    def conditions(self, run: Run) -> Iterator[None]:
        """The functions run as written, and what they print is kept: most runs are never shown."""
        printed, seconds = io.StringIO(), (self.timeout or RUN_SECONDS) + GRACE_SECONDS
        with (
            _streams,
            redirect_stdout(printed),
            redirect_stderr(printed),
            warnings.catch_warnings(),  # so that each run repeats them
            options(progress=False, compile=False, reuse=False, timeout=seconds),
            options(combiner_passes=run.trial.passes, call_seconds=self.call_seconds),
        ):
            try:
                yield
            finally:
                run.printed = printed.getvalue()

    def _declare(self, given: _Input) -> Dataset:
        source = Dataset._from_source(given, given.setup)
        given.may_be_read = not self.measured
        with calls_limited_to(self.call_seconds):
            result = self.job(_from_files(source) if self.by_path else source)
        given.may_be_read = True
        if not isinstance(result, Dataset):
            kind = "None" if result is None else f"a value of type {type(result).__name__}"
            raise Stopped(
                f"The job returned {kind}, but it must return a Dataset.",
                "Add a `return`." if result is None else "Leave out collect() or any other action.",
            )
        return result


def _comes_from_input(root: nodes.Node) -> bool:
    plan = nodes.in_order(root, lambda node: False)
    return any(isinstance(node, nodes.Read) and isinstance(node.source, _Input) for node in plan)


def error_text(error: BaseException) -> str:
    """With the user's lines, which a task's error has already."""
    if isinstance(error, JobError):
        return str(error)
    return describe(StepFailed(error, "the job itself")).message


def _endless(seconds: float, error: BaseException) -> Stopped:
    where = error_text(error).partition("\n")[2]
    return Stopped(
        f"The job did not finish within {seconds:g} seconds.",
        "Look for a loop that never ends. If the work does take so long, raise `timeout`.",
        where,
    )


def _in_the_notebook() -> Stopped:
    return Stopped(
        "The job brings its input to the notebook, with collect(), a loop or another action.",
        "That works only while the data is small. Return a Dataset that does all of the work.",
    )


def with_path(path: str, line: str) -> Iterator[tuple[str, str]]:
    yield path, line


def _from_files(pairs: Dataset) -> Dataset:
    """Lines that know their files again, for a mapper with two parameters."""
    lines = MapStream("lines", _lines_by_file)
    return pairs._derive(nodes.Narrow((pairs._node,), lines, False, keyed_by_path=True))


def _lines_by_file(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        for path, pairs in itertools.groupby(batch.rows(), lambda pair: pair[0]):
            yield Rows([line for _, line in pairs]).at(Origin(path))
