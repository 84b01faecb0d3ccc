"""The job view, running or finished, as widgets, saved notebooks and the status page show it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Container

from nbmapreduce.core.sizes import format_size
from nbmapreduce.views.cluster import status_address
from nbmapreduce.views.html import View, prepare, render
from nbmapreduce.views.profile import Profile
from nbmapreduce.views.summary import JobSummary, StageSummary
from nbmapreduce.views.text import format_count, format_seconds, plural, shorten
from nbmapreduce.views.timeline import Timeline

SHOWN_STAGES = 10
SHOWN_COUNTERS = 20
SHOWN_SHUFFLES = 3
SHOWN_RESTARTS = 5
HISTOGRAM_BARS = 48
SKEW = 2.5  # times the mean of the other partitions
UNEVEN_RECORDS = 100  # below this, an uneven partition is chance
# It is worth a warning only if it costs something: it is this large, or its task this slow.
SKEW_RECORDS = 10_000
SKEW_SECONDS = 1.0
REPEATS = {"retry": "retried", "backup": "backed up", "recompute": "recomputed after a loss"}
SAMPLE_KINDS = ("input", "map output", "groups", "result")
COMBINED_GROUPS = "groups (partly combined)"
# These actions' last sample is of the records that went into their answer.
CONSUMED = {"count": "records counted", "sum": "records summed", "mean": "records averaged"}


@dataclasses.dataclass(frozen=True)
class StageRow:
    """One stage at one moment, counting what its running tasks have read so far."""

    number: int
    stage: StageSummary
    fraction: float
    records: int
    size: int
    live: bool

    @classmethod
    def of(cls, number: int, stage: StageSummary, live: bool) -> "StageRow":
        leading = stage.leading_attempts()
        records = stage.records_in + sum(attempt.records_in for attempt in leading)
        size = stage.bytes_in + sum(attempt.bytes_in for attempt in leading)
        return cls(number, stage, stage.fraction, records, size, live)

    @property
    def complete(self) -> bool:
        return self.stage.done >= self.stage.tasks

    @property
    def rate(self) -> str:
        seconds = self.stage.seconds
        if not (seconds and (self.size or self.records)):
            return ""
        if self.size:
            return f"{format_size(self.size / seconds)}/s"
        return f"{self.records / seconds:,.0f} records/s"

    @property
    def time(self) -> str:
        if self.stage.started is None:
            return "waiting" if self.live else "not run"
        if self.live and not self.complete and self.fraction > 0:
            # With the pauses between tasks, in which a `for` loop works through their records.
            left = self.stage.seconds_since_start * (1 - self.fraction) / self.fraction
            return f"{format_seconds(max(left, 1))} left"
        return format_seconds(self.stage.seconds)


@dataclasses.dataclass(frozen=True)
class Partitions:
    """The sizes of one shuffle's partitions."""

    stage: int
    sizes: list[int]
    slow: Container[int]  # the partitions whose reduce task was slow

    @property
    def largest(self) -> int:
        return max(self.sizes)

    @property
    def uneven(self) -> bool:
        mean_of_others = (sum(self.sizes) - self.largest) / (len(self.sizes) - 1)
        return self.largest >= max(UNEVEN_RECORDS, SKEW * mean_of_others)

    @property
    def skew(self) -> str:
        part = self.sizes.index(self.largest)
        if not (self.uneven and (self.largest >= SKEW_RECORDS or part in self.slow)):
            return ""
        return (
            f"Skew after stage {self.stage}: partition {part} of {len(self.sizes)} holds "
            f"{self.largest / sum(self.sizes):.0%} of the records, so one task does that share of "
            "the work. A combiner or a finer key spreads it."
        )

    @property
    def bars(self) -> list[tuple[str, int]]:
        """Where there are too many to draw, a bar is the largest of several neighbours."""
        step = math.ceil(len(self.sizes) / HISTOGRAM_BARS)
        runs = (self.sizes[start : start + step] for start in range(0, len(self.sizes), step))
        return [(str(i * step + run.index(max(run))), max(run)) for i, run in enumerate(runs)]


def _figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


class JobView(View):
    def __init__(self, summary: JobSummary, note: str = "", expanded: bool = False) -> None:
        """`expanded` is for the status page: nothing is folded, and no cell shows the error."""
        self.summary, self.note = summary, note
        self.title = shorten(summary.name or "Job", 100)
        self.state = summary.state
        self.live = self.state == "running"
        self.expanded = expanded or self.live
        self.error = (
            summary.error if self.state == "failed" and (expanded or summary.background) else ""
        )
        self.page = status_address(summary.cluster)
        self._stages = list(enumerate(summary.stages[:], 1))

    @staticmethod
    def prepare() -> None:
        prepare("job.html", "job_parts.html", "look.html")

    def rows(self) -> list[StageRow]:
        """Of a long job, the stages around the one that is running."""
        started = [number for number, stage in self._stages if stage.started is not None]
        last = min(max(max(started, default=0) + 2, SHOWN_STAGES), len(self._stages))
        shown = self._stages[max(last - SHOWN_STAGES, 0) : last]
        return [StageRow.of(number, stage, self.live) for number, stage in shown]

    @property
    def hidden_stages(self) -> int:
        return max(len(self._stages) - SHOWN_STAGES, 0)

    def samples(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for _, stage in self._stages:
            found = stage.samples | found
        found.pop("result", None)
        last = self._stages[-1][1].samples if self._stages else {}
        if "result" in last and self.state in ("running", "succeeded"):
            found["result"] = last["result"]
        headings = {"result": CONSUMED.get(self.summary.name, "result")}
        if feeder := self._feeder_of_groups():
            if "map output" in feeder.samples:
                found["map output"] = feeder.samples["map output"]
            if feeder.records_before_combine > feeder.records_after_combine:
                headings["groups"] = COMBINED_GROUPS
        return {headings.get(kind, kind): found[kind] for kind in SAMPLE_KINDS if kind in found}

    def _feeder_of_groups(self) -> StageSummary | None:
        """The stage whose output became the groups that are shown."""
        stages = {stage.id: stage for _, stage in self._stages}
        grouper = next((stage for stage in stages.values() if "groups" in stage.samples), None)
        shuffles = [link.source for link in grouper.links if link.shuffles] if grouper else []
        return stages.get(shuffles[-1]) if shuffles else None

    def facts(self) -> list[str]:
        stages = [stage for _, stage in self._stages]
        facts = [f"Reused {what}." for what in self.summary.reused[:SHOWN_STAGES]]
        facts += [
            f"Replication rate of stage {row.number}: {_figure(rate)} "
            f"({plural(row.stage.pairs, 'pair')} from {plural(row.stage.records_in, 'record')})."
            for row in self.rows()
            if (rate := row.stage.replication_rate) is not None
        ]
        before = sum(stage.records_before_combine for stage in stages)
        after = sum(stage.records_after_combine for stage in stages)
        if before > after:
            saved = math.floor(1000 * (1 - after / before)) / 10
            facts.append(
                f"Combining saved {saved:g}% of the shuffle: {before:,} pairs became {after:,}."
            )
        if spilled := sum(stage.spilled_bytes for stage in stages):
            facts.append(f"{format_size(spilled)} spilled to disk.")
        if placed := sum(stage.localities.total() for stage in stages):
            local = sum(stage.localities["node"] for stage in stages)
            facts.append(f"{local:,} of {plural(placed, 'task')} ran where their input lay.")
        reasons: Counter[str] = Counter(attempt.reason for attempt in self.summary.attempts)
        facts += [
            f"{plural(reasons[reason], 'task')} {words}."
            for reason, words in REPEATS.items()
            if reasons[reason]
        ]
        if skipped := len(self.summary.skipped):
            facts.append(f"{plural(skipped, 'bad record')} skipped.")
        return facts

    def restarts(self) -> list[str]:
        return [
            f"The master was lost, and {format_seconds(max(moment - self.summary.started, 0))} "
            "into the job a new one took it up."
            for moment in self.summary.master_restarts[-SHOWN_RESTARTS:]
        ]

    def counters(self) -> list[tuple[str, str]]:
        counters = sorted(self.summary.counters.items())
        shown = [(shorten(name, 60), format_count(n)) for name, n in counters[:SHOWN_COUNTERS]]
        if len(counters) > SHOWN_COUNTERS:
            shown.append(("…", f"{len(counters) - SHOWN_COUNTERS:,} more"))
        return shown

    def shuffles(self) -> list[Partitions]:
        slow = self._slowly_read_partitions()
        shuffles = [
            Partitions(number, stage.part_records[:], slow.get(stage.id, ()))
            for number, stage in self._stages
            if len(stage.part_records) > 1 and any(stage.part_records)
        ]
        return sorted(shuffles, key=lambda shuffle: not shuffle.skew)[:SHOWN_SHUFFLES]

    def _slowly_read_partitions(self) -> dict[str, set[int]]:
        """The partitions whose reduce task was slow, by the id of the stage that wrote them."""
        slow: dict[str, set[int]] = {}
        for _, reader in self._stages:
            for link in reader.links:
                if link.shuffles:
                    tasks = reader.tasks_slower_than(SKEW_SECONDS)
                    parts = (task - link.first for task in tasks if task in link.readers)
                    slow.setdefault(link.source, set()).update(parts)
        return slow

    def profile(self) -> Profile:
        return Profile(self.summary)

    def timeline(self) -> Timeline:
        return Timeline(self.summary)

    @property
    def headline(self) -> str:
        joint = {"running": "for", "succeeded": "in"}.get(self.state, "after")
        return f"{self.title}: {self.state} {joint} {format_seconds(self.summary.seconds)}"

    def text(self) -> str:
        lines = [self.headline + (f" ({self.note})" if self.note else "")]
        for row in self.rows():
            stage = row.stage
            lines.append(
                f"  {row.number}. {stage.name}: {stage.done:,} of {plural(stage.tasks, 'task')}, "
                f"{plural(row.records, 'record')} in, {stage.records_out:,} out"
            )
        lines += [f"  {kind}: {', '.join(records)}" for kind, records in self.samples().items()]
        lines += [f"  {name} = {amount}" for name, amount in self.counters()]
        remarks = self.facts() + self.restarts() + [shuffle.skew for shuffle in self.shuffles()]
        lines += [f"  {remark}" for remark in remarks if remark]
        return "\n".join(lines)

    def html(self) -> str:
        return render("job.html", job=self)
