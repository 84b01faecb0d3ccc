"""What only a whole job can tell: its limits on prints, skips and size, and its joins' faults."""

import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Container, Iterator
from functools import cache
from itertools import takewhile

from nbmapreduce.core.errors import JobError, MapReduceError, MapReduceWarning
from nbmapreduce.core.seams.events import AttemptEnded, AttemptProgressed, Event, Output
from nbmapreduce.core.seams.tasks import (
    Printed,
    Report,
    Skipped,
    Unmatched,
    named_twice,
    over_limit,
)
from nbmapreduce.core.sizes import MB, format_size
from nbmapreduce.introspect.libraries import PACKAGE_FOLDER

SHOWN_LINES = 1000
SHOWN_CHARACTERS = 200_000  # well under the rate at which Jupyter stops forwarding output
SMALL_RESULT = 4 * MB  # not worth asking the system how much memory is free
RECORD_BYTES = 64  # about what Python adds to a small record


class JobLimits:
    """Adds up the tasks' reports. It sets `refusal` when a total means that the job must stop."""

    def __init__(self) -> None:
        self.refusal: MapReduceError | None = None
        self.skipped_too_many = False
        self.stops_at_skip_limit = True  # unless tasks run ahead, and may never be needed
        self._lines, self._characters = SHOWN_LINES, SHOWN_CHARACTERS
        self._warnings: dict[str, None] = {}
        self._skipped: dict[tuple[str, int], list[Skipped]] = {}
        self._skips: Counter[str] = Counter()
        self._joins: dict[tuple[str, int], Unmatched | None] = {}
        self._renamed: dict[tuple[str, str], str] = {}
        self._result_stage, self._record_bytes = "", 0
        self._room: Callable[[], int] = lambda: 0
        self._result_sizes: dict[int, int] = {}
        self._result_size = 0

    def limit_result(self, stage: str, room: Callable[[], int], as_objects: bool) -> None:
        self._result_stage, self._room = stage, cache(room)
        self._record_bytes = RECORD_BYTES if as_objects else 0

    def apply(self, event: Event) -> list[Output]:
        """Count an event, and return what it adds to the cell's output."""
        if isinstance(event, AttemptProgressed):
            return list(self._shown(event.progress.printed))
        if not isinstance(event, AttemptEnded) or event.report is None:
            return []
        if event.outcome == "accepted":
            self._accept(event.stage, event.task, event.report)
        return list(self._shown(event.report.printed))

    def _shown(self, printed: list[Printed]) -> Iterator[Output]:
        for each in printed:
            lines = each.text.split("\n")[:-1]
            kept = 0
            while kept < min(len(lines), self._lines) and self._characters > 0:
                self._characters -= len(lines[kept])
                kept += 1
            self._lines -= kept
            text = "".join(line + "\n" for line in lines[:kept])
            yield Output(Printed(each.stream, text, each.withheld + len(lines) - kept))

    def _accept(self, stage: str, task: int, report: Report) -> None:
        self._warnings.update(dict.fromkeys(report.warnings))
        self.count_skipped(stage, task, report.skipped)
        for link, keys in report.joins.items():
            known = self._joins.get((stage, link), Unmatched({}, {}))
            self._joins[stage, link] = (
                known and keys and Unmatched(keys.left | known.left, keys.right | known.right)
            )
        for column, name in report.renamed.items():
            if (first := self._renamed.setdefault((stage, column), name)) != name:
                self.refusal = JobError(named_twice(column.partition(" ")[2], first, name))
        if stage == self._result_stage:
            self.count_result(task, report.bytes_out, report.records_out)

    def count_skipped(self, stage: str, task: int, skipped: list[Skipped]) -> None:
        self._skips.subtract(skip.allowance for skip in self._skipped.pop((stage, task), ()))
        if skipped:
            self._skipped[stage, task] = skipped
        if excess := _excess(skipped, self._skips):
            if self.stops_at_skip_limit and not self.skipped_too_many:
                self.refusal = excess
            self.skipped_too_many = True

    def check_skipped(self, tasks: Container[tuple[str, int]]) -> None:
        """Raise if these tasks alone, given by stage and number, have skipped too much."""
        by_task = sorted(self._skipped.copy().items())
        skipped = [skip for task, skips in by_task if task in tasks for skip in skips]
        if excess := _excess(skipped, Counter()):
            raise excess

    def count_result(self, task: int, size: int, records: int) -> None:
        size += self._record_bytes * records
        self._result_size += size - self._result_sizes.get(task, 0)
        self._result_sizes[task] = size
        if (
            self._result_size > SMALL_RESULT
            and self._result_size > self._room()
            and not self.refusal
        ):
            self.refusal = JobError(
                f"The result would take over {format_size(self._result_size)}, and the notebook "
                f"has room for {format_size(self._room())}. Iterate over the dataset, which "
                "streams it; take(n) or sample(fraction) a part; or keep it outside the notebook "
                "with save(tag) or write_parquet(folder)."
            )

    def notices(self) -> Iterator[str]:
        for keys in filter(None, self._joins.values()):
            if keys.left and keys.right and not (keys.left.keys() & keys.right) - {"NoneType"}:
                left, right = (
                    " or ".join(f"{kind}, such as {key}" for kind, key in sorted(side.items())[:3])
                    for side in (keys.left, keys.right)
                )
                yield (
                    f"No key matched in a join. The left keys are of type {left}; the right ones "
                    f"{right}. Convert one side, as with map(lambda p: (str(p[0]), p[1])), or "
                    "read both columns as one type with read_csv(types=...)."
                )

    def warn(self) -> None:
        while self._warnings:
            warnings.warn(self._warnings.popitem()[0], MapReduceWarning, stacklevel=_users_level())


def _users_level() -> int:
    """The caller's `stacklevel` of the nearest frame that is not nbmapreduce's."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    own = takewhile(lambda frame: frame.f_code.co_filename.startswith(PACKAGE_FOLDER), frames)
    return len(list(own)) + 1


def _excess(skipped: list[Skipped], counts: Counter[str]) -> JobError | None:
    """Add them all to `counts`, and give the error for the first that passes its limit."""
    error = None
    for skip in skipped:
        counts[skip.allowance] += 1
        if error is None and counts[skip.allowance] > skip.limit:
            error = JobError(
                f"{skip.error}\nIn {skip.where}, on the record {skip.record}\n"
                + over_limit(skip.limit)
            )
    return error
