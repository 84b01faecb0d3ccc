"""Runs one job from the notebook: plans it, hands its stages to the executor, and reads results."""

import dataclasses
import functools
import logging
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain, islice
from typing import Any, TypeVar

from msgspec import structs

from nbmapreduce import closures
from nbmapreduce.api.current import current
from nbmapreduce.api.job import caches
from nbmapreduce.api.job import job as jobs
from nbmapreduce.api.job.limits import Tally
from nbmapreduce.core import display
from nbmapreduce.core.brief import PREVIEW_RECORDS
from nbmapreduce.core.errors import JobCancelled, JobError, MapReduceError
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.events import (
    AttemptEnded,
    Event,
    JobEnded,
    JobStarted,
    Notice,
    StageAdded,
)
from nbmapreduce.core.seams.stages import (
    Blob,
    Executor,
    JobSettings,
    Stage,
    TaskFailed,
    inputs_first,
    new_id,
)
from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.core.sizes import MB
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.calls import CallSplit
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.planner import Planner
from nbmapreduce.records.batch import GLIMPSED_ITEMS, Batch
from nbmapreduce.records.long_lists import Gather, as_list, from_frames
from nbmapreduce.records.ports import Split
from nbmapreduce.settings import process

T = TypeVar("T")
READ_ATTEMPTS = 10
LOST_TOO_OFTEN = f"The result was lost {READ_ATTEMPTS} times before it could be read."
EARLY_BYTES = 64 * MB  # no more, since the whole result may yet be refused as too large
EARLY_WAITS = 16


class Driver:
    """`run` gives it its work, and turns whatever goes wrong into the job's one outcome."""

    def __init__(self, name: str, background: bool = False) -> None:
        options, folder = current_options(), working_folder()
        name = options.job_name or name
        self.executor: Executor = current()
        self.job = jobs.Job(lambda: self._stop(JobCancelled("The job was cancelled.")))
        watched = options.progress and "IPython" in sys.modules
        settings = op.TaskSettings(
            closures.PROCESS,
            folder,
            options.compile,
            options.combiner_passes,
            options.check_merges,
            logging.getLogger().level,
            watched,
            process.snapshot(),
        )
        self.settings = JobSettings(new_id(), name, pickle.dumps(settings), options.backups)
        self.tally = Tally()
        self._stages: dict[str, Stage] = {}
        self._announced: dict[str, int] = {}  # how many tasks
        self._caches: dict[str, caches.Cache] = {}
        self._reason: MapReduceError | None = None
        self._told: set[str] | None = None  # what the source that is being split has said before
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._earlier_epochs = 0
        self.session = self.executor.open(self.settings, self._emit)
        self._show = display.watch(self.job.summary, self.job.cancel)
        jobs.latest[:] = [self.job]
        self._emit(JobStarted(self.settings.id, name, time.time(), background))
        if options.timeout is not None:
            error = JobCancelled(
                f"The job was stopped after its timeout of {options.timeout:g} seconds. "
                "Allow more with mr.options(timeout=...)."
            )
            timer = threading.Timer(options.timeout, self._stop, [error])
            timer.daemon = True
            timer.start()
            self.defer(timer.cancel)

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

    def end(self, result: Any = None, error: BaseException | None = None) -> BaseException:
        """Close the job. Returns the error as the user should see it."""
        debug = None
        if isinstance(error, TaskFailed):
            stage = self._stages.get(error.stage)
            if stage is not None and error.failure.kind != "crash":
                debug = functools.partial(_debug, stage, error.task, self.settings)
            error = self._job_error(error)
        elif isinstance(error, Exception):  # stopping a job also takes away what it was reading
            error = self._reason or error
        stopped = isinstance(error, JobCancelled | KeyboardInterrupt)
        try:
            self.session.close(error)
            self._cleanup.close()
        finally:
            for stage_id, cache in self._caches.items():
                # Its files may be the reason, and may be mended before the next action.
                unfinished = error is not None and not stopped and not cache.full
                spoilt = self.tally.skipped_too_many and stage_id in self._announced
                if (unfinished or spoilt) and cache.holds(stage_id):
                    cache.empty()
            self._caches.clear()
            self._stages.clear()
            for text in dict.fromkeys(() if stopped else self.tally.notices()):
                self.notice(text)
            state: Any = "cancelled" if stopped else "succeeded" if error is None else "failed"
            self._emit(JobEnded(time.time(), state, str(error or "")))
            self.job.settle(result, error, debug)
        self.tally.warn()
        return error or JobError()

    def _read_previews(self) -> None:
        for stage_id, cache in self._caches.items():
            if cache.full and cache.holds(stage_id) and stage_id in self._announced:
                stage, tasks = self._stages[stage_id], sorted(cache.outputs)
                batches = (batch for task in tasks for batch in self.read(stage, task, _glimpse))
                records = (r for batch in batches for r in batch.glimpse(PREVIEW_RECORDS))
                with suppress(InputLost):
                    cache.first_records = list(islice(records, PREVIEW_RECORDS))

    def _job_error(self, failed: TaskFailed) -> JobError:
        error = JobError(failed.failure.message)
        if (cause := failed.__cause__) is not None:
            # It ran in this process, so `%debug` can open in the user's function.
            error.__cause__, error.__traceback__ = cause, cause.__traceback__
        elif failed.failure.exception:
            with suppress(Exception):  # the message has its name and text all the same
                error.__cause__ = closures.load_exception(failed.failure.exception)
        return error

    def _stop(self, reason: MapReduceError) -> None:
        self._reason = self._reason or reason
        self.session.close(self._reason)

    def resume(self) -> None:
        """Go on after a failed task, which is the end of a session. What it has made is kept."""
        failed = self.session
        self.defer(failed.close)
        self._earlier_epochs += failed.epoch
        self.settings = dataclasses.replace(self.settings, id=new_id())
        self.session = self.executor.open(self.settings, self._emit)
        self.check()

    @property
    def epoch(self) -> int:
        """As `Session.epoch`, for the whole job."""
        return self._earlier_epochs + self.session.epoch

    def check(self) -> None:
        """Raise if the job was stopped, even though its tasks have finished."""
        if self._reason is not None:
            raise self._reason

    def _emit(self, event: Event) -> None:
        with self._lock:
            if self.job.summary.ended is not None:
                return
            for each in (event, *self.tally.apply(event)):
                self.job.summary.apply(each)
                self._show(each)
            if isinstance(event, AttemptEnded) and event.outcome == "accepted" and event.report:
                if (cache := self._caches.get(event.stage)) and cache.holds(event.stage):
                    cache.task_finished(self.executor, event.task, event.report)
                if self.tally.refusal and self._reason is None:
                    self._reason = self.tally.refusal
                    # Closing may wait for the very thread that brought this event.
                    threading.Thread(target=self._stop, args=[self._reason], daemon=True).start()

    def notice(self, text: str) -> None:
        if self._told is not None:
            if text in self._told:
                return
            self._told.add(text)
        self._emit(Notice(text))

    def splits_of(self, read: nodes.Read) -> Sequence[Split]:
        self._told = read.told
        try:
            return read.source.splits(self)
        finally:
            self._told = None

    def defer(self, cleanup: Callable[[], None]) -> None:
        self._cleanup.callback(cleanup)

    def parallel(
        self, name: str, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> list[Any]:
        splits = [CallSplit(label=name, size=0, function=function, item=item) for item in items]
        stage = Draft.reading(name, op.ReadSplit(None), splits).seal(op.Keep(columnar=False)).stage
        try:
            return as_list(self.gather(stage))
        except TaskFailed as failed:
            error = self._job_error(failed)
            raise (
                error.__cause__ if isinstance(error.__cause__, MapReduceError) else error
            ) from None

    def plan(self, node: nodes.Node) -> Draft:
        claimed = None
        while claimed is None:
            planner = Planner(self.splits_of, caches.planned(), caches.caches)
            with collector_paused():  # there may be a few objects for each of a million files
                draft = planner.draft(node)
            claimed = caches.claim(planner.caches, self.executor)
        with self._lock:
            self._caches |= claimed
            for stage_id, cache in claimed.items():
                if not cache.full:  # the limit is for all its records, whichever job made them
                    for task, output in list(cache.outputs.items()):
                        self.tally.count_skipped(stage_id, task, output.skipped)
        self.install(draft.setup)
        return draft

    def install(self, setup: Sequence[Blob]) -> None:
        """Define the classes of stored records, which this process may never have seen."""
        blobs = {blob.id: blob.data for blob in setup}
        closures.install(tuple(blobs), blobs.__getitem__)

    def request(self, stage: Stage, tasks: Sequence[int]) -> None:
        """Announce what these tasks need, and start on it."""

        def is_stored(earlier: Stage) -> bool:
            return earlier.id in self._caches and self._caches[earlier.id].full

        for each in inputs_first(
            stage, Stage.inputs, lambda s: is_stored(s) or s.id in self._stages
        ):
            count = max(tasks, default=-1) + 1 if each is stage else len(each.tasks)
            self._stages[each.id] = each
            if not is_stored(each) and count > self._announced.get(each.id, 0):
                self._announced[each.id] = count
                self._emit(StageAdded(each.id, each.name, count))
        self.session.request(stage, tasks)

    def wait(self, stage: Stage, tasks: Sequence[int] | None = None) -> None:
        tasks = range(len(stage.tasks)) if tasks is None else tasks
        self.request(stage, tasks)
        self.session.wait(stage, tasks)
        self.check()

    def gather(self, stage: Stage) -> list[Batch]:
        """The output of its tasks, all from one consistent run."""
        return self.consume(stage, list, early_bytes=0)

    def consume(
        self, stage: Stage, use: Callable[[Iterator[Batch]], T], early_bytes: int = EARLY_BYTES
    ) -> T:
        """`use` of that output, given up to `early_bytes` of it while later tasks still run."""
        epochs: set[int] = set()

        def arriving() -> Iterator[Batch]:
            waiting, room = range(len(stage.tasks)), early_bytes
            self.request(stage, waiting)
            while waiting:
                count = max(len(stage.tasks) // EARLY_WAITS, 1) if room > 0 else len(waiting)
                tasks, waiting = waiting[:count], waiting[count:]
                self.wait(stage, tasks)
                epochs.add(self.epoch)
                for batch in chain.from_iterable(self.read(stage, task) for task in tasks):
                    room -= batch.memory() if room > 0 else 0
                    yield batch

        for _ in range(READ_ATTEMPTS):
            epochs.clear()
            with suppress(InputLost):
                result = use(arriving())
                if epochs == {self.epoch}:
                    return result
        raise JobError(LOST_TOO_OFTEN)

    def read(self, stage: Stage, task: int, gather: Gather = as_list) -> Iterator[Batch]:
        return from_frames(self.session.read(stage, task, op.DATA), gather)


def _glimpse(batches: Iterator[Batch]) -> list[Any]:
    return next(batches).glimpse(GLIMPSED_ITEMS)


def _debug(stage: Stage, task: int, failed: JobSettings) -> None:
    from nbmapreduce.executors.inline import Inline, KernelHost

    settings = pickle.loads(failed.task_settings)
    as_written = pickle.dumps(structs.replace(settings, compile=False))
    here_job = JobSettings(new_id(), "debug", as_written)
    executor = current()
    session = executor.open(
        JobSettings(new_id(), "debug", failed.task_settings), lambda event: None
    )
    try:
        for link in stage.links:
            session.wait(link.stage, link.sources(task))
        with Inline(getattr(executor, "store_path", None)) as here:
            host = KernelHost(stage, task, session, here)
            _, error = host.run(here_job, 0)
    finally:
        session.close()
        closures.forget_job(here_job.id)
    if error is not None:
        raise error
