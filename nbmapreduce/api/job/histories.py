"""What the notebook remembers of finished tasks, for as long as their stages live.

A later job that uses a stage's output without running it needs its counters, and must know what
its functions took from outside.
"""

import dataclasses
import os
import weakref

from nbmapreduce.core.accumulation import deliver
from nbmapreduce.core.outside import stamp
from nbmapreduce.core.seams.events import AttemptEnded, Tally
from nbmapreduce.core.seams.stages import Stage
from nbmapreduce.core.seams.tasks import Outside
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import SealedStage
from nbmapreduce.settings.step import Declared

# What a function may use and still give the same records again, under the same settings.
REPEATABLE = frozenset(["random", "numpy.random", "partition", "hash", "working folder"])


@dataclasses.dataclass
class History:
    sizes: dict[int, int] = dataclasses.field(default_factory=dict)  # of each finished task
    tallies: dict[int, Tally] = dataclasses.field(default_factory=dict)  # where it has any
    # Of failed attempts too, which may leave a memo to the next.
    outside: list[Outside] = dataclasses.field(default_factory=list)
    repeatable: bool = True
    is_cache: bool = False  # whose tasks count only in the job that runs them

    def add(self, event: AttemptEnded) -> None:
        if (report := event.report) is None:
            return
        if used := report.outside:
            self.outside.append(used)
            self.repeatable &= not used.files and REPEATABLE.issuperset(used.uses)
        if event.outcome == "accepted":
            if event.task not in self.sizes:  # a task that runs again has been added already
                deliver(event.stage, event.task, report.accumulated)
            self.tallies.pop(event.task, None)
            if report.counters or report.skipped:
                self.tallies[event.task] = Tally(event.task, report.counters, report.skipped)
            self.sizes[event.task] = report.bytes_out

    def has_stale_files(self) -> bool:
        files = {file for used in self.outside for file in used.files}
        return any(stamp(os.fsdecode(path)) != then for path, then in files)


_histories: weakref.WeakKeyDictionary[Stage, History] = weakref.WeakKeyDictionary()


def history(stage: Stage) -> History:
    return _histories.get(stage) or _histories.setdefault(stage, History())


def is_finished(stage: Stage) -> bool:
    return len(history(stage).sizes) == len(stage.tasks)


def functions_of(sealed: SealedStage) -> list[Declared]:
    branches = sealed.draft.branches
    parts = [sealed.writer, *(part for b in branches for part in (b.head, *b.operators))]
    return [each for each in op.closures_in(parts) if isinstance(each, Declared)]
