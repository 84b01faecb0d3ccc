"""The one thread that follows the news from Dask and gives it the tasks whose inputs are ready.

Dask places tasks, and reruns those of a lost worker. This adds what Dask cannot know: which
failures are worth a retry, and that an output which came out differently spoils its consumers.
"""

import dataclasses
import itertools
import pickle
import queue
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from distributed import KilledWorker
from msgspec.structs import replace

from nbmapreduce.cluster.retries import Retries, after_failure
from nbmapreduce.core.errors import ClusterError, JobCancelled
from nbmapreduce.core.seams.events import (
    AttemptEnded,
    AttemptProgressed,
    AttemptStarted,
    Event,
    Notice,
)
from nbmapreduce.core.seams.stages import JobSettings, Stage, TaskFailed, new_id
from nbmapreduce.core.seams.tasks import Failure, Report
from nbmapreduce.executors.dask.checks import DIFFERING_SEEDS, closed_client
from nbmapreduce.executors.dask.lineage import Lineage, StageState, Submitted
from nbmapreduce.executors.dask.messages import PREFIX, Ended, Key, OutputRef, Progressed, Started
from nbmapreduce.executors.dask.submission import Submitter

ABANDONED = ("error", "cancelled")  # the states of a future that Dask will not run again


@dataclasses.dataclass(eq=False)
class JobState:
    """What the coordinator knows of one open job."""

    settings: JobSettings
    emit: Callable[[Event], None]
    folder: str
    epoch: int = 0
    error: Exception | None = None  # why it cannot go on
    wanted: dict[Stage, set[int]] = dataclasses.field(default_factory=dict)  # until finished
    stages: dict[str, Stage] = dataclasses.field(default_factory=dict)  # whose outputs it holds
    tasks: dict[str, set[int]] = dataclasses.field(default_factory=dict)  # that it has waited for
    used: set[str] = dataclasses.field(default_factory=set)  # stages that it saw finished tasks of
    lost_workers: set[str] = dataclasses.field(default_factory=set)  # that it has been told of
    waiters: list[tuple[Stage, set[int], "Future[None]"]] = dataclasses.field(default_factory=list)


class Coordinator:
    """Other threads call `post` with one of the public methods, which then runs on this thread."""

    def __init__(self, client: Any, storage: bytes) -> None:
        self._client = client
        self._topic = PREFIX + new_id()
        self.lineage = Lineage()
        self.clock = itertools.count(1)
        self._submitter = Submitter(client, self._topic, storage, self.lineage)
        self._jobs: list[JobState] = []
        self._stopped = False
        # A SimpleQueue, because finalizers post too, and may interrupt another `put`.
        self._inbox: queue.SimpleQueue[tuple[Callable[..., None], tuple[Any, ...]]]
        self._inbox = queue.SimpleQueue()
        client.subscribe_topic(self._topic, lambda event: self.post(self._hear, event[1]))
        self.thread = threading.Thread(target=self._serve, name="nbmapreduce dask", daemon=True)
        self.thread.start()

    def post(self, method: Callable[..., None], *arguments: Any) -> None:
        self._inbox.put((method, arguments))

    def _serve(self) -> None:
        while not self._stopped:
            self._turn(*self._inbox.get())

    def _turn(self, method: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        try:
            method(*arguments)
            if self._inbox.empty() or self._stopped:
                for job in self._jobs:
                    self._advance(job)
                self._submitter.drop_unused_blobs()
        except Exception as error:
            # No waiter may be left hanging, whatever went wrong.
            reason = closed_client(self._client) or ClusterError(f"Dask refused the job: {error!r}")
            reason.__cause__ = error
            for job in self._jobs:
                self._fail(job, reason)

    def open(self, job: JobState) -> None:
        self._jobs.append(job)

    def want(
        self, job: JobState, stage: Stage, tasks: set[int], done: "Future[None] | None"
    ) -> None:
        job.wanted.setdefault(stage, set()).update(tasks)
        if done:
            job.waiters.append((stage, tasks, done))
        if job.error:
            self._fail(job, job.error)

    def close(self, job: JobState, closed: threading.Event) -> None:
        try:
            if job in self._jobs:
                self._fail(job, JobCancelled("The job was cancelled."))
                self._jobs.remove(job)
                for stage_id in job.stages:
                    self._tidy(self.lineage.states[stage_id])
                job.stages.clear()
        finally:
            closed.set()

    def release(self, stage_id: str) -> None:
        if state := self.lineage.states.get(stage_id):
            state.kept = False
            self._tidy(state)

    def lose(self, stage_id: str, task: int, looked_at: int) -> None:
        """A reader missed an output. That is old news if Dask has made it again since."""
        state = self.lineage.states.get(stage_id)
        if state and task in state.done and state.held[task].accepted < looked_at:
            self._drop(state, task)
            self._drop_abandoned(state)

    def stop(self) -> None:
        self._stopped = True
        for job in list(self._jobs):
            self.close(job, threading.Event())
        for stage_id in self.lineage.states:
            self.release(stage_id)
        if not closed_client(self._client):
            self._client.unsubscribe_topic(self._topic)

    def _advance(self, job: JobState) -> None:
        if job.error or not job.wanted:
            return
        needs = self.lineage.needed(job.wanted)
        for stage, tasks in needs.items():
            state = self._state(stage)
            job.stages[stage.id] = stage
            job.tasks.setdefault(stage.id, set()).update(tasks)
            if state.done:
                job.used.add(stage.id)
        for stage, tasks in needs.items():
            if ready := self.lineage.ready(stage, tasks):
                self._submitter.submit(
                    job.settings, job.folder, stage, ready, next(self.clock), self._on_done
                )
        job.wanted = {stage: tasks for stage, tasks in job.wanted.items() if needs[stage]}
        for waiter in list(job.waiters):
            stage, tasks, done = waiter
            if tasks <= self.lineage.states[stage.id].done:
                job.waiters.remove(waiter)
                done.set_result(None)

    def _state(self, stage: Stage) -> StageState:
        states = self.lineage.states
        if stage.id not in states:
            size, links = len(stage.tasks), [link.spec for link in stage.links]
            states[stage.id] = StageState(
                stage.id, size, stage.keep, stage.calls_partitioner, links
            )
            weakref.finalize(stage, self.post, self._forget, stage.id).atexit = False
        return states[stage.id]

    def _forget(self, stage_id: str) -> None:
        self.release(stage_id)
        del self.lineage.states[stage_id]

    def _tidy(self, state: StageState) -> None:
        """Drop what no job needs any more. Dask then cancels or frees it."""
        if not any(state.id in job.stages for job in self._jobs):
            for task in state.held.keys() - (state.done if state.kept else set()):
                self._drop(state, task)
            state.retries.clear()
            if not state.held:
                self._submitter.release_blobs(state)

    def _drop(self, state: StageState, task: int) -> None:
        held = state.held.pop(task)
        state.done.discard(task)
        held.future.release()
        self._end_attempt(state, held, "stopped")

    def _drop_abandoned(self, state: StageState) -> None:
        for task in list(state.done):
            if state.held[task].future.status in ABANDONED:
                self._drop(state, task)

    def _fail(self, job: JobState, error: Exception) -> None:
        job.error = job.error or error
        job.wanted.clear()
        while job.waiters:
            job.waiters.pop()[2].set_exception(job.error)

    def _interested(self, state: StageState, task: int) -> list[JobState]:
        return [job for job in self._jobs if not job.error and task in job.tasks.get(state.id, ())]

    def _emit(self, state: StageState, task: int, event: Event) -> None:
        for job in self._interested(state, task):
            job.emit(event)

    def _end_attempt(
        self,
        state: StageState,
        held: Submitted,
        outcome: Literal["accepted", "failed", "stopped", "lost"],
        report: Report | None = None,
    ) -> None:
        attempt, held.running, task = held.running, None, held.key[1]
        if attempt is not None:
            self._emit(
                state, task, AttemptEnded(state.id, task, attempt, time.time(), outcome, report)
            )

    def _find(self, key: Key) -> tuple[StageState, Submitted] | None:
        state = self.lineage.states.get(key[3])
        held = state.held.get(key[1]) if state else None
        return (state, held) if state and held and held.key == key else None

    def _hear(self, message: bytes) -> None:
        news = pickle.loads(message)
        if not (found := self._find(news.key)):
            return
        (state, held), task = found, news.key[1]
        if isinstance(news, Started):
            if held.running is not None:
                self._worker_lost(state, held)
            held.running, held.address = news.attempt, news.address
            state.attempts[task] = news.attempt + 1
            started = AttemptStarted(state.id, task, news.attempt, news.worker, time.time())
            if task in state.checksums:
                started = replace(started, reason="recompute")
            elif news.attempt:
                started = replace(started, reason="retry")
            self._emit(state, task, started)
        elif news.attempt != held.running:
            return  # from a worker that Dask has given up on
        elif isinstance(news, Progressed):
            self._emit(state, task, AttemptProgressed(state.id, task, news.attempt, news.progress))
        elif news.report.failure:
            self._retry(state, held, news.report)
        else:
            self._accept(state, held, news)

    def _worker_lost(self, state: StageState, held: Submitted) -> None:
        for job in self._interested(state, held.key[1]):
            if held.address not in job.lost_workers:
                job.lost_workers.add(held.address)
                job.emit(Notice(f"Dask lost its worker at {held.address}. Its tasks run again."))
        self._end_attempt(state, held, "lost")

    def _accept(self, state: StageState, held: Submitted, ended: Ended) -> None:
        task, checksum = held.key[1], ended.report.checksum
        if state.calls_partitioner:
            if not state.done:
                state.hash_seed = ended.hash_seed
            elif state.hash_seed != ended.hash_seed:  # a worker that joined after the check
                for job in self._interested(state, task):
                    self._fail(job, ClusterError(DIFFERING_SEEDS))
                self._drop(state, task)
                return
        if state.checksums.setdefault(task, checksum) != checksum:
            state.checksums[task] = checksum
            self._invalidate_consumers(state, task)
        held.source = OutputRef(state.id, task, held.key, checksum, ended.holder, ended.parts)
        held.accepted, held.contents = next(self.clock), ended.contents
        state.done.add(task)
        self._end_attempt(state, held, "accepted", ended.report)

    def _invalidate_consumers(self, state: StageState, changed: int) -> None:
        """Discard all that was made from an output whose recomputation came out differently."""
        stale = self.lineage.stale(state, changed)
        finished = {each.id for each, tasks in stale.items() if tasks & each.checksums.keys()}
        for job in self._jobs:
            if finished & job.used:
                job.epoch += 1
        for consumer, tasks in stale.items():
            for task in sorted(tasks):
                consumer.checksums.pop(task, None)
                if task in consumer.held:
                    self._drop(consumer, task)

    def _retry(self, state: StageState, held: Submitted, report: Report) -> None:
        """Forget the failed task. If a job still needs it, `_advance` submits it again."""
        task, failure = held.key[1], report.failure
        assert failure
        self._end_attempt(state, held, "lost" if failure.kind == "lost" else "failed", report)
        self._drop(state, task)
        if failure.lost:
            self.lose(*failure.lost, held.submitted)
        if held.source:
            return  # Dask's own recomputation of an output, which perhaps nothing will read again
        state.retries[task], final = after_failure(state.retries.get(task, Retries()), failure)
        if final:
            for job in self._interested(state, task):
                self._fail(job, TaskFailed(state.id, task, final))

    def _on_done(self, future: Any) -> None:
        if future.status != "finished":
            self.post(self._examine, future.key)

    def _examine(self, key: Key) -> None:
        """Dask gave up on a task: it killed too many workers, or the cluster was restarted."""
        if not (found := self._find(key)) or found[1].future.status not in ABANDONED:
            return
        if closed := closed_client(self._client):
            raise closed
        state, held = found
        error = held.future.exception() if held.future.status == "error" else None
        if isinstance(error, KilledWorker):
            failure = Failure("crash", "Several Dask workers died while they ran this task.")
        elif error:
            failure = Failure("io", f"Dask could not run a task: {type(error).__name__}: {error}")
        else:
            failure = Failure("lost", "Dask cancelled a task.")
        # The cause may lie in an input that Dask failed to make again, of which it tells nobody.
        for source in self.lineage.states.values():
            if state.id in source.consumers:
                self._drop_abandoned(source)
        self._retry(state, held, Report(failure))
