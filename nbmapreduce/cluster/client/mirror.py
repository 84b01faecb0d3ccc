"""A client's picture of its stages and jobs. Like the master's core, it does no I/O.

It sends the master what the master lacks, and after each welcome works out anew what that is.
"""

import dataclasses
import pickle
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec import msgpack

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.core.seams import events
from nbmapreduce.core.seams.stages import (
    Blob,
    JobSettings,
    Stage,
    TaskFailed,
    TaskInput,
    inputs_first,
)
from nbmapreduce.core.sizes import MB

HELD_FROM = MB
RECENT_CLOSES = 100

Key = tuple[str, int]  # a stage's id, and one of its tasks

_decode_report = msgpack.Decoder(protocol.WireReport | None).decode


@dataclasses.dataclass(eq=False)
class Waiter:
    keys: set[Key]
    wake: Callable[[], None]
    missing: set[Key] = dataclasses.field(default_factory=set)


@dataclasses.dataclass(eq=False)
class JobMirror:
    """What the notebook knows of one running job."""

    settings: JobSettings
    emit: Callable[[events.Event], None]
    epoch: int = 0
    error: BaseException | None = None
    ready: dict[Key, protocol.Ready] = dataclasses.field(default_factory=dict)
    read: dict[Key, int] = dataclasses.field(default_factory=dict)  # and its checksum then
    stages: dict[str, Stage] = dataclasses.field(default_factory=dict)  # keeps lineage alive
    asked: dict[Key, None] = dataclasses.field(default_factory=dict)
    waiters: list[Waiter] = dataclasses.field(default_factory=list)
    attempts: dict[int, bool] = dataclasses.field(default_factory=dict)  # whether each has ended
    master_epoch: int | None = None

    def fail(self, error: BaseException) -> None:
        self.error = self.error or error
        for waiter in self.waiters:
            waiter.wake()


@dataclasses.dataclass(eq=False)
class _Sent:
    """A stage that the master has. It must not keep the stage itself alive."""

    sources: set[str]
    blobs: set[str]
    keep: bool
    consumers: int = 0


class Mirror:
    def __init__(self, watch: Callable[[Stage], None]) -> None:
        """`watch` arranges for `collected` to be called when a stage is."""
        self.outgoing: list[protocol.Message] = []
        self.connected = False
        self.jobs: dict[str, JobMirror] = {}
        self._watch = watch
        self._sent: dict[str, _Sent] = {}
        self._alive: set[str] = set()
        self._released: set[str] = set()
        self._blob_uses: Counter[str] = Counter()
        self._holders: weakref.WeakKeyDictionary[Blob, Stage] = weakref.WeakKeyDictionary()
        self._unheard_closes: dict[str, protocol.CloseJob] = {}  # recent ones
        self._master_started: float | None = None

    # What the notebook does

    def open(self, job: JobMirror) -> None:
        self.jobs[job.settings.id] = job
        settings = job.settings
        self._send(
            protocol.OpenJob(settings.id, settings.name, settings.task_settings, settings.backups)
        )

    def request(self, job: JobMirror, stage: Stage, tasks: Sequence[int]) -> None:
        if job.settings.id in self.jobs and job.error is None:
            job.stages[stage.id] = stage
            self._ask(job, [(stage.id, task) for task in tasks])

    def wait(
        self, job: JobMirror, stage: Stage, tasks: Sequence[int], wake: Callable[[], None]
    ) -> None:
        waiter = Waiter({(stage.id, task) for task in tasks}, wake)
        waiter.missing = {key for key in waiter.keys if key not in job.ready}
        if job.error or not waiter.missing:
            wake()
        else:
            job.waiters.append(waiter)
            self.request(job, stage, tasks)

    def unreadable(self, job: JobMirror, ready: protocol.Ready) -> None:
        key = ready.stage, ready.task
        if job.ready.get(key) is ready:
            self._send(protocol.Unreadable(ready.job, ready.stage, ready.task, ready.output))
            self._withdraw(job, [key])

    def close(self, job: JobMirror, reason: BaseException, ending: protocol.CloseJob) -> None:
        """Whoever still waits for the job gets `reason`."""
        if self.jobs.pop(job.settings.id, None):
            if job.waiters and ending.state == "succeeded":
                ending.state = "cancelled"
            job.fail(reason)
            self._send(ending)
            self._unheard_closes[job.settings.id] = ending
            if len(self._unheard_closes) > RECENT_CLOSES:
                del self._unheard_closes[next(iter(self._unheard_closes))]
            job.stages, job.ready, job.waiters = {}, {}, []

    def release(self, stage: Stage) -> None:
        if stage.id in self._alive:
            self._released.add(stage.id)
        if (sent := self._sent.get(stage.id)) and sent.keep:
            sent.keep = False
            self._send(protocol.KeepStage(stage.id, False))

    def collected(self, stage_id: str) -> None:
        self._alive.discard(stage_id)
        self._released.discard(stage_id)
        pending = [stage_id]
        while pending:  # the collector may report a chain in any order; the master needs one
            stage_id = pending.pop()
            sent = self._sent.get(stage_id)
            if sent and not sent.consumers and stage_id not in self._alive:
                self._unsend(stage_id)
                self._send(protocol.ForgetStage(stage_id))
                pending += sorted(sent.sources)

    # What the master says

    def disconnected(self) -> None:
        self.connected = False
        self.outgoing.clear()

    def hear(self, message: Any) -> None:
        if isinstance(message, protocol.ClientWelcome):
            self._catch_up(message)
        elif isinstance(message, protocol.Gone):
            for each in self.jobs.values():
                lost = [
                    key for key, ready in each.ready.items() if ready.location == message.location
                ]
                self._withdraw(each, lost)
        elif job := self.jobs.get(message.job):
            self._hear_of(job, message)

    def _hear_of(self, job: JobMirror, message: protocol.Message) -> None:
        try:
            if job.error is None:
                self._update(job, message)
        except Exception as error:  # from `emit`, which may so end the job
            job.fail(error)

    def _update(self, job: JobMirror, message: protocol.Message) -> None:
        match message:
            case protocol.ClientWelcome(started=started):
                job.emit(events.MasterRestarted(started))
            case protocol.AttemptNews():
                _emit_attempt(job, message)
            case protocol.Ready():
                _accept(job, message)
            case protocol.ProgressNews(_, stage, task, attempt, progress):
                job.emit(events.AttemptProgressed(stage, task, attempt, progress))
            case protocol.Epoch(_, epoch):
                if job.master_epoch not in (None, epoch):
                    self._withdraw(job, [*job.ready])
                    job.epoch += 1  # last: a reader that sees it must find nothing older
                job.master_epoch = epoch
            case protocol.Note(_, text):
                job.emit(events.Notice(text))
            case protocol.Failed(_, text, task_failure):
                job.fail(TaskFailed(*task_failure) if task_failure else ClusterError(text))

    def _catch_up(self, welcome: protocol.ClientWelcome) -> None:
        self.connected = True
        if self._master_started not in (None, welcome.started):
            for job in [*self.jobs.values()]:
                self._hear_of(job, welcome)
        self._master_started = welcome.started
        for job_id in welcome.jobs:
            if job_id not in self.jobs:
                self._send(self._unheard_closes.get(job_id) or protocol.CloseJob(job_id))
        for stage_id in reversed([*self._sent]):
            if stage_id not in welcome.stages:
                self._unsend(stage_id)
        for stage_id, kept in reversed(welcome.stages.items()):
            if stage_id not in self._sent:
                self._send(protocol.ForgetStage(stage_id))
            elif kept and not self._sent[stage_id].keep:
                self._send(protocol.KeepStage(stage_id, False))
        for stage_id in [*self._sent]:
            if stage_id not in self._alive:
                self.collected(stage_id)
        for job in [*self.jobs.values()]:
            self.open(job)
            asked, job.asked = job.asked, {}
            self._ask(job, asked if job.error is None else ())

    def _send(self, message: protocol.Message) -> None:
        if self.connected:
            self.outgoing.append(message)

    def _ask(self, job: JobMirror, keys: Iterable[Key]) -> None:
        by_stage: dict[str, list[int]] = {}
        for key in keys:
            if key not in job.ready and key not in job.asked:
                job.asked[key] = None
                by_stage.setdefault(key[0], []).append(key[1])
        if self.connected:
            for stage_id, tasks in by_stage.items():
                for stage in inputs_first(job.stages[stage_id], Stage.inputs, self._is_sent):
                    if not self._is_sent(stage):
                        self._send_stage(stage)
                self._send(protocol.Want(job.settings.id, stage_id, tasks))

    def _withdraw(self, job: JobMirror, keys: list[Key]) -> None:
        """These outputs no longer exist. Ask again for those that are still to be read."""
        awaited = set()
        for key in keys:
            del job.ready[key]
        for waiter in job.waiters:
            waiter.missing |= waiter.keys.intersection(keys)
            awaited |= waiter.missing
        self._ask(job, [key for key in keys if key in awaited or key not in job.read])

    def _is_sent(self, stage: Stage) -> bool:
        return stage.id in self._sent

    def _send_stage(self, stage: Stage) -> None:
        common = {blob.id: blob for blob in (stage.program, *stage.blobs)}
        blobs = common | {blob.id: blob for task in stage.tasks for blob in task.blobs}
        keep = stage.keep and stage.id not in self._released
        spec = protocol.StageSpec(
            stage.id,
            stage.name,
            stage.program.id,
            [*common],
            [
                protocol.InputSpec(
                    task.argument,
                    task.label,
                    task.size,
                    [blob.id for blob in task.blobs],
                    [*task.chunks],
                )
                for task in stage.tasks
            ],
            [link.spec for link in stage.links],
            keep,
            stage.waiting_tasks,
        )
        new = [
            protocol.BlobData(b.id, b.data) for b in blobs.values() if b.id not in self._blob_uses
        ]
        self._send(protocol.AddStage(spec, new))
        sent = self._sent[stage.id] = _Sent({link.stage.id for link in stage.links}, {*blobs}, keep)
        self._blob_uses.update(sent.blobs)
        for source in sent.sources:
            self._sent[source].consumers += 1
        if stage.id not in self._alive:
            self._alive.add(stage.id)
            self._watch(stage)
        for blob in stage.blobs:
            if len(blob.data) >= HELD_FROM:
                self._hold(blob)

    def _hold(self, blob: Blob) -> None:
        """Have the cluster keep a blob for as long as the notebook does, for its later jobs.

        The cluster keeps what its stages need, so this adds one, which never runs.
        """
        named = Blob(blob.id, b"")
        holder = self._holders.setdefault(blob, Stage("captured value", named, (), (TaskInput(),)))
        if not self._is_sent(holder):
            self._send_stage(holder)

    def _unsend(self, stage_id: str) -> None:
        sent = self._sent.pop(stage_id)
        for source in sent.sources:
            self._sent[source].consumers -= 1
        for blob_id in sent.blobs:
            self._blob_uses[blob_id] -= 1
            if not self._blob_uses[blob_id]:
                del self._blob_uses[blob_id]


def _accept(job: JobMirror, ready: protocol.Ready) -> None:
    key = ready.stage, ready.task
    if job.read.get(key, ready.checksum) != ready.checksum:
        del job.read[key]
        job.epoch += 1
    job.ready[key] = ready
    job.asked.pop(key, None)
    for waiter in [*job.waiters]:
        waiter.missing.discard(key)
        if not waiter.missing:
            job.waiters.remove(waiter)
            waiter.wake()


def _emit_attempt(job: JobMirror, news: protocol.AttemptNews) -> None:
    name = news.stage, news.task, news.attempt
    if news.id not in job.attempts:
        job.attempts[news.id] = False
        job.emit(events.AttemptStarted(*name, news.worker, news.start, news.reason, news.locality))
    if news.finish is not None and not job.attempts[news.id]:
        job.attempts[news.id] = True
        outcome: Any = news.state
        report = _decode_report(news.report)
        if report and report.pickled_counters:
            report.counters, report.pickled_counters = pickle.loads(report.pickled_counters), b""
        job.emit(events.AttemptEnded(*name, news.finish, outcome, report))
