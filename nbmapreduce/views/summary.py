"""A job's events, folded into what people ask about it, at a constant cost per event."""

import dataclasses
import threading
import time
from collections import Counter
from typing import Literal

from nbmapreduce.core.seams.events import (
    AttemptEnded,
    AttemptProgressed,
    AttemptStarted,
    Event,
    JobEnded,
    JobStarted,
    Locality,
    MasterRestarted,
    Output,
    Reason,
    Reused,
    StageAdded,
)
from nbmapreduce.core.seams.lineage import LinkSpec
from nbmapreduce.core.seams.tasks import SAMPLE_RECORDS, Report, Sample, Skipped

State = Literal["running", "succeeded", "failed", "cancelled"]
Outcome = Literal["running", "accepted", "failed", "stopped", "lost"]


@dataclasses.dataclass(slots=True)
class Attempt:
    """One try at one task, on one worker."""

    stage: str  # the stage's name
    task: int
    attempt: int
    worker: str
    reason: Reason = "first"
    outcome: Outcome = "running"
    locality: Locality | None = None
    started: float = dataclasses.field(default=0.0, repr=False)
    ended: float | None = dataclasses.field(default=None, repr=False)
    fraction: float = dataclasses.field(default=0.0, repr=False)
    records_in: int = dataclasses.field(default=0, repr=False)
    bytes_in: int = dataclasses.field(default=0, repr=False)
    error: str = dataclasses.field(default="", repr=False)
    stage_id: str = dataclasses.field(default="", repr=False)

    @property
    def seconds(self) -> float:
        return max((self.ended or time.time()) - self.started, 0.0)


@dataclasses.dataclass
class StageSummary:
    """A stage's totals, over the latest accepted attempt at each of its tasks."""

    name: str
    tasks: int
    done: int = 0
    records_in: int = 0
    records_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    spilled_bytes: int = 0
    records_before_combine: int = dataclasses.field(default=0, repr=False)
    records_after_combine: int = dataclasses.field(default=0, repr=False)
    part_records: list[int] = dataclasses.field(default_factory=list, repr=False)
    tiers: Counter[str] = dataclasses.field(default_factory=Counter, repr=False)
    localities: Counter[str] = dataclasses.field(default_factory=Counter, repr=False)
    samples: dict[str, list[str]] = dataclasses.field(default_factory=dict, repr=False)
    started: float | None = dataclasses.field(default=None, repr=False)
    ended: float | None = dataclasses.field(default=None, repr=False)
    running: dict[tuple[int, int], Attempt] = dataclasses.field(default_factory=dict, repr=False)
    id: str = dataclasses.field(default="", repr=False)
    links: tuple[LinkSpec, ...] = dataclasses.field(default=(), repr=False)  # what it reads

    def __post_init__(self) -> None:
        self._accepted: dict[int, tuple[Report, Locality | None]] = {}
        self._attempts: list[Attempt] = []
        self._sampled: dict[str, dict[int, list[str]]] = {}

    @property
    def local_share(self) -> float | None:
        """The share of tasks that ran where their input lay. None if it lay on no worker."""
        placed = self.localities.total()
        return self.localities["node"] / placed if placed else None

    @property
    def pairs(self) -> int:
        """How many its functions gave to its shuffle, before any combining. 0 without a shuffle."""
        return sum(self.part_records) - self.records_after_combine + self.records_before_combine

    @property
    def replication_rate(self) -> float | None:
        """The pairs for each record that it read. None if it has not fed a shuffle."""
        return self.pairs / self.records_in if self.part_records and self.records_in else None

    @property
    def seconds(self) -> float:
        if self.started is None:
            return 0.0
        end = time.time() if self.running or self.ended is None else self.ended
        return max(end - self.started, 0.0)

    @property
    def seconds_since_start(self) -> float:
        return max(time.time() - self.started, self.seconds) if self.started else 0.0

    @property
    def fraction(self) -> float:
        """How far the stage has come, counting the progress within its running tasks."""
        within = sum(attempt.fraction for attempt in self.leading_attempts())
        return min((self.done + within) / self.tasks, 1.0) if self.tasks else 1.0

    @property
    def reports(self) -> list[Report]:
        return [report for report, _ in self._accepted.copy().values()]

    def leading_attempts(self) -> list[Attempt]:
        """The furthest running attempt at each unfinished task."""
        by_progress = sorted(self.running.copy().values(), key=lambda attempt: attempt.fraction)
        return list({a.task: a for a in by_progress if a.task not in self._accepted}.values())

    def tasks_slower_than(self, seconds: float) -> set[int]:
        return {attempt.task for attempt in self._attempts[:] if attempt.seconds > seconds}

    def _accept(self, task: int, report: Report, locality: Locality | None) -> None:
        if task in self._accepted:
            self._add(*self._accepted[task], sign=-1)
        self._accepted[task] = report, locality
        self._add(report, locality, sign=1)

    def _add(self, report: Report, locality: Locality | None, sign: int) -> None:
        self.done += sign
        self.records_in += sign * report.records_in
        self.records_out += sign * report.records_out
        self.bytes_in += sign * report.bytes_in
        self.bytes_out += sign * report.bytes_out
        self.spilled_bytes += sign * report.spilled_bytes
        if report.records_before_combine:
            self.records_before_combine += sign * report.records_before_combine
            self.records_after_combine += sign * report.records_out
        self.part_records += [0] * (len(report.part_records) - len(self.part_records))
        for part, count in enumerate(report.part_records):
            self.part_records[part] += sign * count
        for tier, count in report.tiers.items():
            self.tiers[tier] += sign * count
        if locality:
            self.localities[locality] += sign

    def _sample(self, task: int, samples: list[Sample]) -> None:
        # In task order, so that a saved notebook is the same after each run.
        for sample in samples:
            if sample.records:
                by_task = self._sampled.get(sample.kind, {}) | {task: sample.records}
                earliest = self._sampled[sample.kind] = dict(
                    sorted(by_task.items())[:SAMPLE_RECORDS]
                )
                records = [record for records in earliest.values() for record in records]
                self.samples = self.samples | {sample.kind: records[:SAMPLE_RECORDS]}


class JobSummary:
    """One thread at a time applies events; any other may read the summary meanwhile."""

    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.state: State = "running"
        self.error = ""
        self.background = False
        self.awaited = False  # a cell waits for it in `job.result()`
        self.cluster = ""
        self.master_restarts: list[float] = []
        self.started = time.time()
        self.began_work: float | None = None  # when the first attempt was heard of
        self.ended: float | None = None
        self.stages: list[StageSummary] = []
        self.attempts: list[Attempt] = []
        self.reused: list[str] = []  # what earlier jobs had done of its work
        self.withheld_lines = 0
        self._stages: dict[str, StageSummary] = {}
        self._stage_order: dict[str, int] = {}
        # By stage and task, so that totals do not depend on which task finished first.
        self._counters: dict[tuple[int, int], dict[str, int | float]] = {}
        self._skipped: dict[tuple[int, int], list[Skipped]] = {}
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        return max((self.ended or time.time()) - self.started, 0.0)

    @property
    def counters(self) -> dict[str, int | float]:
        totals: dict[str, int | float] = {}
        for _, counters in sorted(self._counters.copy().items()):
            for name, amount in counters.items():
                totals[name] = totals.get(name, 0) + amount
        return totals

    @property
    def skipped(self) -> list[Skipped]:
        return [each for _, skipped in sorted(self._skipped.copy().items()) for each in skipped]

    def apply(self, event: Event) -> None:
        with self._lock:
            match event:
                case AttemptStarted():
                    self._start_attempt(event)
                case AttemptProgressed():
                    self._advance_attempt(event)
                case AttemptEnded():
                    self._end_attempt(event)
                case StageAdded():
                    stage = self._stage(event.stage)
                    stage.name, stage.tasks, stage.links = event.name, event.tasks, event.links
                case Reused():
                    self._reuse(event)
                case JobStarted():
                    self.id, self.name, self.cluster = event.job, event.name, event.cluster
                    self.started, self.background = event.time, event.background
                case MasterRestarted():
                    self.master_restarts.append(event.time)
                case Output():
                    self.withheld_lines += event.printed.withheld
                case JobEnded():
                    self._end_job(event)

    def _stage(self, stage_id: str) -> StageSummary:
        # A cached stage that has to be recomputed was never announced.
        if stage_id not in self._stages:
            self._stage_order.setdefault(stage_id, len(self._stage_order))
            self._stages[stage_id] = StageSummary("recomputed stage", 0, id=stage_id)
            self.stages.append(self._stages[stage_id])
        return self._stages[stage_id]

    def _reuse(self, event: Reused) -> None:
        order = self._stage_order.setdefault(event.stage, len(self._stage_order))
        if event.what:
            self.reused.append(event.what)
        for tally in event.tallies:
            self._counters[order, tally.task] = tally.counters
            self._skipped[order, tally.task] = tally.skipped

    def _start_attempt(self, event: AttemptStarted) -> None:
        if self.ended is not None:
            return
        stage = self._stage(event.stage)
        attempt = Attempt(
            stage.name,
            event.task,
            event.attempt,
            event.worker,
            event.reason,
            locality=event.locality,
            started=event.time,
            stage_id=event.stage,
        )
        if stage.started is None:
            stage.started = event.time
            self.began_work = self.began_work or time.time()
        stage.running[event.task, event.attempt] = attempt
        stage._attempts.append(attempt)
        self.attempts.append(attempt)

    def _advance_attempt(self, event: AttemptProgressed) -> None:
        stage, progress = self._stage(event.stage), event.progress
        stage._sample(event.task, progress.samples)
        if attempt := stage.running.get((event.task, event.attempt)):
            attempt.fraction = min(max(progress.fraction, 0.0), 1.0)
            attempt.records_in, attempt.bytes_in = progress.records_in, progress.bytes_in

    def _end_attempt(self, event: AttemptEnded) -> None:
        stage, report = self._stage(event.stage), event.report or Report()
        attempt = stage.running.pop((event.task, event.attempt), None)
        stage.ended = event.time
        stage._sample(event.task, report.samples)
        if attempt:
            attempt.outcome, attempt.ended = event.outcome, event.time
            attempt.error = report.failure.message if report.failure else ""
        if event.outcome != "accepted":
            return
        if attempt:
            attempt.fraction = 1.0
            attempt.records_in, attempt.bytes_in = report.records_in, report.bytes_in
        stage._accept(event.task, report, attempt.locality if attempt else None)
        stage.tasks = max(stage.tasks, stage.done)
        key = self._stage_order[event.stage], event.task
        if report.counters or key in self._counters:
            self._counters[key] = report.counters
        if report.skipped or key in self._skipped:
            self._skipped[key] = report.skipped

    def _end_job(self, event: JobEnded) -> None:
        self.error, self.ended = event.error, event.time
        for stage in self.stages:
            for attempt in stage.running.values():
                attempt.outcome, attempt.ended = "stopped", event.time
                stage.ended = event.time
            stage.running = {}
        self.state = event.state
