"""One typed stream that tells a job's story. Every view consumes it; none asks the engine.

Executors emit the attempt events and notices; the job's driver emits the rest.
Times are `time.time()` seconds.
"""

from typing import Literal

from msgspec import Struct

from nbmapreduce.core.seams.lineage import LinkSpec
from nbmapreduce.core.seams.tasks import Printed, Progress, Report, Skipped

Locality = Literal["node", "rack", "remote"]
Reason = Literal["first", "retry", "backup", "recompute"]


class JobStarted(Struct, frozen=True, tag=True):
    job: str
    name: str
    time: float
    background: bool = False  # from `submit()`: it outlives the cell
    cluster: str = ""  # its id, if it has a status page


class StageAdded(Struct, frozen=True, tag=True):
    """Comes before the stage's attempts, and again with more `tasks` if `take` needs more."""

    stage: str
    name: str
    tasks: int
    links: tuple[LinkSpec, ...] = ()  # what it reads; a cached source is never announced itself


class AttemptStarted(Struct, frozen=True, tag=True):
    stage: str
    task: int
    attempt: int
    worker: str
    time: float
    reason: Reason = "first"
    locality: Locality | None = None  # None where the task's input is on no worker


class AttemptProgressed(Struct, frozen=True, tag=True):
    stage: str
    task: int
    attempt: int
    progress: Progress


class AttemptEnded(Struct, frozen=True, tag=True):
    """A task's latest "accepted" attempt replaces any earlier one, counters included."""

    stage: str
    task: int
    attempt: int
    time: float
    outcome: Literal["accepted", "failed", "stopped", "lost"]
    report: Report | None = None


class Tally(Struct, frozen=True):
    """What one task adds to its job's counters and skipped records."""

    task: int
    counters: dict[str, int | float]
    skipped: list[Skipped]


class Reused(Struct, frozen=True, tag=True):
    """An earlier job's tasks stand in for this one's, and count as if they had run."""

    stage: str
    what: str  # for people. Empty for a stage further back, which only has tallies to add
    tallies: list[Tally]


class Notice(Struct, frozen=True, tag=True):
    """A sentence for the user: a worker died, title rows were skipped, a policy was stopped."""

    text: str


class MasterRestarted(Struct, frozen=True, tag=True):
    """The master died while the job ran, and another took its place at `time`."""

    time: float


class Output(Struct, frozen=True, tag=True):
    """What the tasks printed, after the job's rate limit. Views show this, not a report's."""

    printed: Printed


class JobEnded(Struct, frozen=True, tag=True):
    time: float
    state: Literal["succeeded", "failed", "cancelled"]
    error: str = ""


Event = (
    JobStarted
    | StageAdded
    | AttemptStarted
    | AttemptProgressed
    | AttemptEnded
    | Reused
    | Notice
    | MasterRestarted
    | Output
    | JobEnded
)
