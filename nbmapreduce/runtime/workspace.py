"""What the operators of one attempt share: its functions, inputs, output, tallies and progress."""

import functools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import xxhash

from nbmapreduce.closures import CallRecorder, Closure
from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.context import TaskContext
from nbmapreduce.core.seams.tasks import (
    Progress,
    Report,
    TaskHost,
    TaskSpec,
)
from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.operators import Limit, Pipeline, TaskSettings, closures_in, waiting_tasks
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.long_lists import from_frames, to_frames
from nbmapreduce.runtime.identity.trial import Trial
from nbmapreduce.runtime.identity.watch import Watch, WatchedRecorder
from nbmapreduce.runtime.reporting.bad_records import BadRecords
from nbmapreduce.runtime.reporting.printing import Prints, silenced
from nbmapreduce.runtime.reporting.samples import SampleKind, Samples
from nbmapreduce.runtime.reporting.stopwatch import Stopwatch
from nbmapreduce.runtime.spilled_values import SpilledValues
from nbmapreduce.settings.draws import Draws
from nbmapreduce.settings.step import Declared, check_replaced

PROGRESS_SECONDS = 0.1
BUFFER_BYTES = 48 * MB  # more gains little, and leaves the CPU's caches further behind
READER_NAMES: dict[type, str] = {
    op.ReadFolded: "shuffle: read and merge",
    op.ReadGroups: "shuffle: read and group",
    op.ReadJoined: "shuffle: read and join",
    op.ReadSorted: "shuffle: read and sort",
}

B = TypeVar("B", bound=Batch)


class Interrupted(BaseException):
    """The host cancelled the task. Not an Exception, so that user code does not swallow it."""


class Workspace:
    def __init__(
        self, spec: TaskSpec, host: TaskHost, pipeline: Pipeline, settings: TaskSettings
    ) -> None:
        self.spec, self.host, self.pipeline, self.settings = spec, host, pipeline, settings
        self.index = spec.index - pipeline.first  # within its side of a union
        attempt_id = f"{spec.job}-{spec.stage}-{spec.index}-{spec.attempt}"
        self.context = TaskContext(
            spec.index, spec.attempt, attempt_id, host, tick=self.tick, stage=spec.stage
        )
        self.tiers: Counter[str] = Counter()
        self.report = Report(
            counters=self.context.counters,
            tiers=self.tiers,
            warnings=self.context.warnings,
            renamed=self.context.renamed,
        )
        self.stopwatch = Stopwatch()
        self.reading = self.stopwatch.part(READER_NAMES.get(type(pipeline.head), "read"))
        self.prints = Prints(self.tick)
        self._samples = Samples(self.report, spec.index, pipeline)
        bad_records = BadRecords(self.report)
        self.reject, self.skip = bad_records.reject, bad_records.skip
        self.draws = Draws()
        self.fraction = 0.0  # of the input, as far as the head has read
        self.only_file: str | None = None  # where all records so far came from, if from one file
        self.passed_fraction = 0.0  # as far as the operators have finished
        self.passed_records = 0  # of those that the head gives
        # The task ends in `take`, which may have enough before it comes to a bad record.
        self.limited = any(isinstance(last, Limit) for last in pipeline.operators[-1:])
        self.waits = waiting_tasks(pipeline.operators) > 0  # for slow calls
        self.has_instances = False  # in records or captures, so identity may matter
        self.projected = False  # the reader was allowed to leave fields out
        # Working on records takes a few times their size: a copy, an order and the result.
        self.hold_bytes = host.memory // 4
        self.buffer_bytes = min(host.memory // 6, BUFFER_BYTES)
        self.recorders: list[CallRecorder] = []
        self._checksum = xxhash.xxh3_64()
        self._thread = threading.get_ident()
        self._due = time.monotonic() + PROGRESS_SECONDS

    def recorder(self, closure: Closure, pure: bool = False) -> CallRecorder:
        """A user's function, with a few of its calls noted in case it changes captured state."""
        scope = current_scope.get()
        assert scope is not None
        recorder: CallRecorder
        if isinstance(closure, Declared) and (self.has_instances or closure.settings.seeks_marker):
            load = functools.partial(closure.load, self.host.blob)
            trial = Trial(load, self.spec.job, closure.settings.role, self.unobserved)
            recorder = WatchedRecorder(scope, closure, self.host.blob, pure)
            recorder.watch = Watch(recorder.function, trial, closure.settings.seeks_marker)
        else:
            recorder = CallRecorder(scope, closure, self.host.blob, pure)
        self.recorders.append(recorder)
        if isinstance(closure, Declared):
            check_replaced(closure.settings)
            recorder.function = self.draws.assign(
                recorder.function, closure.settings, lambda: self.partition_of(closure)
            )
        return recorder

    def load(self, closure: Closure) -> Any:
        """The function or value that the notebook shipped."""
        return self.recorder(closure).to_call()

    def partition_of(self, closure: Closure) -> int:
        """As its step counts partitions, whatever is united with its records later."""
        assert isinstance(closure, Declared)
        pipeline = self.pipeline
        if any(each is closure for each in closures_in([pipeline.head, *pipeline.operators])):
            return closure.settings.first + self.index
        return self.spec.index

    def _frames(self, link: int) -> Iterator[Any]:
        """One partition of the output of each task of an earlier stage, fetched by the host."""
        number, part = self.pipeline.links[link]
        return self.host.read(number, self.index if part < 0 else part)

    def read(self, link: int) -> Iterator[Batch]:
        """One of the task's own inputs, counted as such."""
        for batch in self._batches(map(self._counted, self._frames(link))):
            self.report.records_in += len(batch)
            yield batch

    def read_shared(self, link: int) -> Iterator[Batch]:
        """An input that every task of the stage reads."""
        return self._batches(self._frames(link))

    def _counted(self, frame: Any) -> Any:
        self.report.bytes_in += len(frame)
        self.tick()
        return frame

    def _batches(self, frames: Iterable[Any]) -> Iterator[Batch]:
        return from_frames(frames, lambda batches: SpilledValues.of(self, batches))

    def write(self, part: int, batch: Batch) -> None:
        """Add a batch to one partition of the task's output."""
        for frame in to_frames(batch):
            self._checksum.update(part.to_bytes(4))
            self._checksum.update(frame)
            self.report.bytes_out += len(frame)
            self.host.write(part, frame)

    def paced(self, batches: Iterable[B], total: int) -> Iterator[B]:
        """The batches of a result of `total` records, each counted as progress."""
        share = 1 - self.fraction if not self.report.spilled_bytes else (1 - self.fraction) / 8
        for batch in batches:
            self.fraction += share * len(batch) / total
            yield batch

    def ran(self, tier: str, records: int) -> None:
        """Note on which tier the part that is being timed has just handled some records."""
        self.tiers[tier] += records
        self.stopwatch.current.count(tier, records)

    def wants(self, kind: SampleKind) -> bool:
        return self._samples.wants(kind)

    def sample(self, kind: SampleKind, batch: Batch) -> None:
        """Offer records to the job's widget."""
        if self._samples.take(kind, batch) and self.settings.watched and kind == "input":
            self._due = 0.0  # show them at the next tick, as the first function may be slow

    @contextmanager
    def naming_file(self, path: str | None) -> Iterator[None]:
        """What `mr.task().path` gives for a while, in place of the file being read."""
        being_read, self.context.path = self.context.path, path
        try:
            yield
        finally:
            self.context.path = being_read

    def from_any_file(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """For records that may come from any file read so far, and not only from the latest."""
        for batch in batches:
            with self.naming_file(self.only_file):
                yield batch

    def tick(self) -> None:
        """Report progress if it is due. This is also where a host can cancel the task."""
        if time.monotonic() < self._due or threading.get_ident() != self._thread:
            return
        self._due = time.monotonic() + PROGRESS_SECONDS
        report = self.report
        samples, report.samples = report.samples, []
        share = self._share_worked_on()
        progress = Progress(
            min(self.fraction, 1.0),
            round(share * report.records_in),
            round(share * report.bytes_in),
            samples,
            self.prints.drain(),
        )
        try:
            self.host.progress(progress)
        except Exception as cancel:
            raise Interrupted from cancel

    def _share_worked_on(self) -> float:
        """Of what has been read. A reduce task reads all of its input before it works on any."""
        if isinstance(self.pipeline.head, op.ReadSplit | op.ReadOutput):
            return self.passed_records / max(self.report.records_in, 1)
        return min(self.fraction, 1.0)

    @contextmanager
    def unobserved(self) -> Iterator[None]:
        """For trial calls of a user's function, whose prints and counters must not count."""
        counters, self.context.counters = self.context.counters, {}
        accumulated, self.context.accumulated = self.context.accumulated, {}
        muted, self.prints.muted = self.prints.muted, True
        try:
            with self.draws.aside(), silenced():
                yield
        finally:
            self.context.counters, self.prints.muted = counters, muted
            self.context.accumulated = accumulated

    def detach(self) -> None:
        """Report no more progress, and end the cycles that would keep captured values alive."""
        self.context.tick = self.prints.on_line = lambda: None
        self.recorders.clear()

    def finish(self) -> Report:
        self.report.checksum = self._checksum.intdigest() >> 1  # SQLite's integers are signed
        self.report.printed = self.prints.drain(final=True)
        self.report.tiers = dict(self.tiers)
        self.reading.records = self.report.records_in
        self.report.timings = self.stopwatch.stop()
        return self.report
