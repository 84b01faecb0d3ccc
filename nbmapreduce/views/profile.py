"""Where a job's tasks spent their time: in each reader, step, combiner and shuffle."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from nbmapreduce.core.seams.tasks import Timing
from nbmapreduce.views.html import View, render
from nbmapreduce.views.summary import JobSummary, StageSummary
from nbmapreduce.views.text import format_seconds, text_table

SHOWN_ROWS = 15
SLOW_SHARE = 0.1  # of the job's time, from which a step's reason is worth reading
SLOW_SECONDS = 0.05


@dataclasses.dataclass
class ProfileRow:
    name: str
    stage: int  # its number, from 1
    seconds: float = 0.0  # of all tasks together
    records: int = 0  # that went into it; for a reader, that it read
    tiers: Counter[str] = dataclasses.field(default_factory=Counter)  # records per tier
    reason: str = ""  # why its function was called, if it mostly was
    line: str = ""  # the one that kept it from compiling

    @property
    def tier(self) -> str | None:
        """The one that took most of its records. None if it has no function."""
        return self.tiers.most_common(1)[0][0] if self.tiers else None

    def add(self, timing: Timing) -> None:
        self.seconds += max(timing.seconds, 0)
        self.records += timing.records or sum(timing.tiers.values())
        self.tiers += Counter(timing.tiers)
        self.reason, self.line = timing.reason, timing.line


def _rows(number: int, stage: StageSummary) -> Iterator[ProfileRow]:
    rows: dict[str, ProfileRow] = {}
    for report in stage.reports:
        uses: Counter[str] = Counter()
        for timing in report.timings:
            uses[timing.name] += 1
            name = timing.name if uses[timing.name] == 1 else f"{timing.name} #{uses[timing.name]}"
            (rows.get(name) or rows.setdefault(name, ProfileRow(name, number))).add(timing)
    for row in rows.values():
        yield dataclasses.replace(row, reason="", line="") if row.tier == "kernels" else row


class Profile(View, Sequence[ProfileRow]):
    """Rows, slowest first. Each finished task counts once."""

    def __init__(self, summary: JobSummary) -> None:
        stages = enumerate(summary.stages[:], 1)
        rows = (row for number, stage in stages for row in _rows(number, stage))
        self._rows = sorted(rows, key=lambda row: -row.seconds)
        self.seconds = sum(row.seconds for row in self._rows)
        self.shown = self._rows[:SHOWN_ROWS]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]

    def share(self, row: ProfileRow) -> float:
        return row.seconds / self.seconds if self.seconds else 0.0

    def explains(self, row: ProfileRow) -> bool:
        return bool(row.reason) and self.share(row) >= SLOW_SHARE and row.seconds >= SLOW_SECONDS

    @property
    def note(self) -> str:
        if not self:
            return "No task has finished."
        hidden = len(self) - len(self.shown)
        rest = f" {hidden:,} quicker parts are not shown." if hidden else ""
        return f"The finished tasks took {format_seconds(self.seconds)} together.{rest}"

    def text(self) -> str:
        rows = [
            (
                row.stage,
                row.name,
                format_seconds(row.seconds),
                f"{self.share(row):.0%}",
                f"{row.records:,}",
                row.tier or "",
            )
            for row in self.shown
        ]
        table = text_table(("stage", "part", "time", "share", "records", "tier"), rows)
        reasons = [f"{r.name}: {r.reason} {r.line}".strip() for r in filter(self.explains, self)]
        return "\n".join([table, *reasons, self.note] if self else [self.note])

    def html(self) -> str:
        return render("profile.html", profile=self)
