"""The life of one job in the notebook: it asks the executor for tasks, hears events, and ends."""

import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, TypeVar

from msgspec import structs

from nbmapreduce.api.current import begin_job
from nbmapreduce.api.job import caches
from nbmapreduce.api.job import job as jobs
from nbmapreduce.api.job.failures import job_error, rerun_here
from nbmapreduce.api.job.histories import history
from nbmapreduce.api.job.limits import JobLimits
from nbmapreduce.api.job.settings import job_settings
from nbmapreduce.core import display
from nbmapreduce.core.brief import PREVIEW_RECORDS
from nbmapreduce.core.errors import JobCancelled, JobError, MapReduceError, told_briefly
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.end_state import EndState, end_state
from nbmapreduce.core.seams.events import (
    AttemptEnded,
    Event,
    JobEnded,
    JobStarted,
    Notice,
    Reused,
    Tally,
)
from nbmapreduce.core.seams.stages import (
    Executor,
    Stage,
    TaskFailed,
    inputs_first,
    new_id,
)
from nbmapreduce.core.seams.tasks import InputLost, Report
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import GLIMPSED_ITEMS, Batch
from nbmapreduce.records.long_lists import Gather, as_list, from_frames
from nbmapreduce.views.text import plural

T = TypeVar("T")


class Driver:
    """A job starts when its driver is made. `run` does its work, and ends it come what may."""

    def __init__(self, name: str, background: bool = False) -> None:
        working_folder()  # refuses a deleted one, before a cluster is started
        self.job = jobs.Job(lambda: self._stop(JobCancelled("The job was cancelled.")))
        self.settings = job_settings(name)
        self.limits = JobLimits()
        self._stages: dict[str, Stage] = {}  # all that were requested, or that those need
        self._announced: dict[str, int] = {}  # for each stage that runs, how many tasks
        self._caches: dict[str, caches.Cache] = {}  # by their stages' ids
        self._finished: set[str] = set()  # stages whose output an earlier job has left
        self._reused: dict[str, Stage] = {}  # those and their inputs, which run again if lost
        self._listeners: dict[str, Callable[[int, Report], None]] = {}
        self._at_end: list[Callable[[], None]] = []
        self._reason: MapReduceError | None = None  # why the job was stopped
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._earlier_epochs = 0
        executor = begin_job(name)
        self.executor: Executor = executor
        with ExitStack() as unless_begun:
            unless_begun.callback(executor.end_job, name)
            self.session = executor.open(self.settings, self._emit)
            self._show = display.watch(self.job.summary, self.job.cancel)
            self._at_end.append(unless_begun.pop_all().close)
        jobs.latest[:] = [self.job]
        cluster = self.executor.cluster_id
        self._emit(
            JobStarted(self.settings.id, self.settings.name, time.time(), background, cluster)
        )
        if (timeout := current_options().timeout) is not None:
            self._stop_after(timeout)

    def run(self, work: Callable[["Driver"], T]) -> T:
        try:
            result = work(self)
            self.check()
            self._read_previews()
        except BaseException as error:
            raised = self.end(error=error)
        else:
            self.end(result)
            return result
        raise raised from raised.__cause__

    def request(self, stage: Stage, tasks: Sequence[int], only_these: bool = False) -> None:
        """Announce what these tasks need, and start on it. Unless `only_these`, more may follow."""
        self.announce(stage, tasks, only_these)
        self.session.request(stage, tasks)

    def announce(self, stage: Stage, tasks: Sequence[int], only_these: bool = False) -> None:
        """Show these tasks, and the stages that they need, as the job's work."""

        def is_stored(earlier: Stage) -> bool:
            cache = self._caches.get(earlier.id)
            return earlier.id in self._finished or (cache is not None and cache.full)

        for each in inputs_first(
            stage, Stage.inputs, lambda s: is_stored(s) or s.id in self._stages
        ):
            count = max(tasks, default=-1) + 1 if each is stage else len(each.tasks)
            count = len(tasks) if only_these and each is stage else count
            if each.id not in self._stages:
                self._stages[each.id] = each
                self._announce_reuse(each)
            if not is_stored(each) and count > self._announced.get(each.id, 0):
                self._announced[each.id] = count
                self._emit(each.added(count))

    def _announce_reuse(self, stage: Stage) -> None:
        cache, done = self._caches.get(stage.id), len(history(stage).sizes)
        if cache and cache.interrupted and cache.outputs:
            done = len(cache.outputs)
        elif stage.id not in self._finished:
            return

        def is_cache(earlier: Stage) -> bool:
            return earlier is not stage and history(earlier).is_cache

        for each in inputs_first(stage, Stage.inputs, is_cache):
            self._reused[each.id] = each
            if each is not stage and not is_cache(each) and history(each).tallies:
                self.reused(each.id, "", list(history(each).tallies.values()))
        what = f"{plural(done, 'finished task')} of {stage.name}"
        self.reused(stage.id, what, list(history(stage).tallies.values()))

    def reused(self, stage_id: str, what: str, tallies: list[Tally]) -> None:
        """Count earlier tasks as this job's own, and show `what` they were."""
        self._emit(Reused(stage_id, what, tallies))
        with self._lock:
            for tally in tallies:
                self.limits.count_skipped(stage_id, tally.task, tally.skipped)
            self._reason = self._reason or self.limits.refusal

    def on_finished(self, stage: Stage, listener: Callable[[int, Report], None]) -> None:
        """Have each accepted task's report passed on, from any thread."""
        self._listeners[stage.id] = listener

    def use_finished(self, stage_ids: set[str], ended: Callable[[bool], None]) -> None:
        """Take note of stages that need not run. `ended` hears if the job's own are sound."""
        self._finished |= stage_ids
        self._at_end.append(lambda: ended(not self.limits.skipped_too_many))

    def wait(self, stage: Stage, tasks: Sequence[int] | None = None) -> None:
        tasks = range(len(stage.tasks)) if tasks is None else tasks
        self.announce(stage, tasks)
        self.session.wait(stage, tasks)
        self.check()

    def read(self, stage: Stage, task: int, gather: Gather = as_list) -> Iterator[Batch]:
        return from_frames(self.session.read(stage, task, op.DATA), gather)

    def use_caches(self, claimed: dict[str, caches.Cache]) -> None:
        """Take note of the caches that the job reads or fills, given by their stages' ids."""
        with self._lock:
            self._caches |= claimed
            for stage_id, cache in claimed.items():
                if cache.sealed:
                    history(cache.sealed.stage).is_cache = True
                if not cache.full:  # the limit is for all its records, whichever job made them
                    for task, output in list(cache.outputs.items()):
                        self.limits.count_skipped(stage_id, task, output.skipped)

    def notice(self, text: str) -> None:
        """Tell the user something, with the job's result."""
        self._emit(Notice(text))

    def defer(self, cleanup: Callable[[], None], last: bool = False) -> None:
        """Call `cleanup` when the job ends, however it ends. If `last`, after the others."""
        (self._at_end.append if last else self._cleanup.callback)(cleanup)

    def resume(self) -> None:
        """Go on after a failed task, which is the end of a session. What it has made is kept."""
        failed = self.session
        self.defer(failed.close)
        self._earlier_epochs += failed.epoch
        self.settings = structs.replace(self.settings, id=new_id())
        self.session = self.executor.open(self.settings, self._emit)
        self.check()

    @property
    def epoch(self) -> int:
        """`Session.epoch` over all the job's sessions: what was read in another epoch is stale."""
        return self._earlier_epochs + self.session.epoch

    def check(self) -> None:
        """Raise if the job was stopped, even though its tasks have finished."""
        if self._reason is not None:
            raise self._reason

    def _emit(self, event: Event) -> None:
        with self._lock:
            if self.job.summary.ended is not None:
                return
            for each in (event, *self.limits.apply(event)):
                self.job.summary.apply(each)
                self._show(each)
            if not isinstance(event, AttemptEnded):
                return
            if stage := self._stages.get(event.stage) or self._reused.get(event.stage):
                history(stage).add(event)
            if event.outcome == "accepted" and event.report:
                if listener := self._listeners.get(event.stage):
                    listener(event.task, event.report)
                if (cache := self._caches.get(event.stage)) and cache.holds(event.stage):
                    cache.task_finished(self.executor, event.task, event.report)
                if self.limits.refusal and self._reason is None:
                    self._reason = self.limits.refusal
                    # Closing may wait for the very thread that brought this event.
                    threading.Thread(target=self._stop, args=[self._reason], daemon=True).start()

    def _stop(self, reason: MapReduceError) -> None:
        self._reason = self._reason or reason
        self.session.close(self._reason)

    def _stop_after(self, timeout: float) -> None:
        error = JobCancelled(
            f"The job was stopped after its timeout of {timeout:g} seconds. "
            "Allow more with mr.options(timeout=...)."
        )
        timer = threading.Timer(timeout, self._stop, [error])
        timer.daemon = True
        timer.start()
        self.defer(timer.cancel)

    def end(self, result: Any = None, error: BaseException | None = None) -> BaseException:
        """Close the job. Returns the error as the user should see it."""
        outcome = self._outcome(result, error)
        state = end_state(outcome.error)
        try:
            self.session.close(outcome.error)
            self._cleanup.close()
        finally:
            self._release_caches(state)
            while self._at_end:
                self._at_end.pop()()
            self._stages, self._reused, self._listeners = {}, {}, {}
            for text in dict.fromkeys(() if state == "cancelled" else self.limits.notices()):
                self.notice(text)
            self._emit(JobEnded(time.time(), state, str(outcome.error or "")))
            self.job._settle(outcome)
        self.limits.warn()
        return outcome.error or JobError()

    def _outcome(self, result: Any, error: BaseException | None) -> jobs.Outcome:
        debug = None
        if isinstance(error, TaskFailed):
            stage = self._stages.get(error.stage)
            if stage is not None and error.failure.kind != "crash":
                debug = functools.partial(rerun_here, stage, error.task, self.settings)
            error = job_error(error)
        elif isinstance(error, Exception):  # stopping a job also takes away what it was reading
            error = self._reason or error
        elif isinstance(error, KeyboardInterrupt):
            error = told_briefly(error, "The job was cancelled.")
        return jobs.Outcome(result, error, debug)

    def _release_caches(self, state: EndState) -> None:
        for stage_id, cache in self._caches.items():
            if not cache.holds(stage_id):
                continue
            if self.limits.skipped_too_many and stage_id in self._announced:
                cache.empty()
            elif state != "succeeded" and not cache.full:
                cache.interrupted = True
                if not cache.outputs:
                    cache.empty()
        self._caches.clear()

    def _read_previews(self) -> None:
        """Fetch the first records of each cache that this job filled, for its Dataset's repr."""
        for stage_id, cache in self._caches.items():
            if cache.full and cache.holds(stage_id) and stage_id in self._announced:
                stage, tasks = self._stages[stage_id], sorted(cache.outputs)
                batches = (batch for task in tasks for batch in self.read(stage, task, _glimpse))
                records = (r for batch in batches for r in batch.glimpse(PREVIEW_RECORDS))
                with suppress(InputLost):
                    cache.first_records = list(islice(records, PREVIEW_RECORDS))


def _glimpse(batches: Iterator[Batch]) -> list[Any]:
    return next(batches).glimpse(GLIMPSED_ITEMS)
