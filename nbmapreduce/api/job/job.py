"""A job as its user sees it: counters, stages and attempts, and ways to stop or debug it."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nbmapreduce.core import display
from nbmapreduce.core.errors import JobError, UsageError, told_briefly
from nbmapreduce.records import pickling
from nbmapreduce.views.summary import Attempt, JobSummary, StageSummary, State

if TYPE_CHECKING:
    from nbmapreduce.views.profile import Profile


@dataclasses.dataclass(frozen=True)
class SkippedRecord:
    record: Any  # itself, or its repr if it was too large to travel
    error: str
    where: str


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What an ended job leaves behind."""

    result: Any = None
    error: BaseException | None = None
    debug: Callable[[], None] | None = None  # runs the failed task again, in this process


class Job:
    """One run of an action. `mr.last_job()` is the latest, and `Dataset.submit()` returns one."""

    _refuse_capture = "Take what you need from the job first, such as job.counters."

    def __init__(self, cancel: Callable[[], None]) -> None:
        self.summary = JobSummary()
        self._cancel = cancel
        self._done = threading.Event()
        self._outcome = Outcome()

    @property
    def name(self) -> str:
        return self.summary.name

    @property
    def state(self) -> State:
        """ "running", "succeeded", "failed" or "cancelled"."""
        return self.summary.state

    @property
    def counters(self) -> dict[str, int | float]:
        """The totals of `mr.increment`. Each task counts once."""
        return self.summary.counters

    @property
    def skipped(self) -> list[SkippedRecord]:
        """The records that `skip_bad_records` left out."""
        return [
            SkippedRecord(pickling.loads(s.pickled) if s.pickled else s.record, s.error, s.where)
            for s in self.summary.skipped
        ]

    @property
    def stages(self) -> list[StageSummary]:
        return list(self.summary.stages)

    @property
    def attempts(self) -> list[Attempt]:
        return list(self.summary.attempts)

    def profile(self) -> "Profile":
        """Where the finished tasks spent their time: a row for each reader, step and shuffle."""
        from nbmapreduce.views.profile import Profile

        return Profile(self.summary)

    def done(self) -> bool:
        return self._done.is_set()

    def cancel(self) -> None:
        """Stop the job, if it still runs."""
        self._cancel()

    def result(self, timeout: float | None = None) -> Any:
        """Wait for the job, and return the action's result or raise its error."""
        if not self._wait(timeout):
            raise TimeoutError(f"The job is still running after {timeout} seconds.")
        if self._outcome.error is not None:
            raise self._outcome.error
        return self._outcome.result

    def _wait(self, timeout: float | None) -> bool:
        if threading.current_thread() is not threading.main_thread():  # which no interrupt reaches
            return self._done.wait(timeout)
        try:
            self.summary.awaited = True
            return self._done.wait(timeout)
        except KeyboardInterrupt as interrupt:
            raise told_briefly(interrupt, f"Stopped waiting for {self.name}.") from None
        finally:
            self.summary.awaited = False

    def debug(self) -> None:
        """Run the failed task again in this process, so that `%debug` lands in your function."""
        if self._outcome.debug is None:
            raise UsageError(f"This job has no failed task to debug: it is {self.state}.")
        self._outcome.debug()
        raise JobError(
            "The task did not fail this time, so its failure depends on chance or place."
        )

    def _settle(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._cancel = lambda: None  # or the job would keep its whole plan alive
        self._done.set()

    def _view(self) -> Any:
        from nbmapreduce.views.job import JobView

        return JobView(self.summary)

    def __repr__(self) -> str:
        return str(self._view().text())

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self._view()._repr_mimebundle_(**options)

    def _ipython_display_(self) -> None:
        display.show_job(self.summary, self.cancel)


latest: list[Job] = []


@contextmanager
def unlisted() -> Iterator[None]:
    """For a job that only looks at a plan, and should not become the last job."""
    previous = list(latest)
    try:
        yield
    finally:
        latest[:] = previous


def last_job() -> Job:
    """The job that started most recently."""
    if not latest:
        raise UsageError("No job has run yet. An action, such as count() or collect(), runs one.")
    return latest[0]
