"""The task seam: what an executor gives to `runtime.task.run_task`, and what it gets back."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, Protocol

from msgspec import Struct

if TYPE_CHECKING:
    from typing_extensions import Buffer

SAMPLE_RECORDS = 5  # of each kind: what a task gathers, and what a job's summary keeps


class Suspect(Struct, frozen=True):
    """The record that a task was working on when its process died."""

    position: str  # the same in every attempt of one task
    record: str  # its repr, cut short
    where: str  # such as "map(<lambda>) at data.txt, line 13"
    skippable: bool  # skip_bad_records covers the step


class TaskSpec(Struct, frozen=True):
    """One attempt at one task."""

    job: str
    stage: str
    index: int
    attempt: int  # from 0, counting retries, backups and recomputations
    program: str  # the id of the blob that holds the stage's code
    argument: bytes  # this task's share of the input, opaque to executors
    settings: bytes  # the job's settings, opaque to executors
    careful: bool = False  # after a crash: go record by record, and call `TaskHost.mark`
    skip: tuple[Suspect, ...] = ()  # records that crashed the process twice


class Sample(Struct, frozen=True):
    """A few records as short reprs, so that showing them never unpickles anything."""

    kind: Literal["input", "map output", "groups", "result"]
    records: list[str]


class Printed(Struct, frozen=True):
    """What a task printed, logged or warned."""

    stream: Literal["stdout", "stderr"]
    text: str
    withheld: int = 0  # lines that the task's own limit left out


class Progress(Struct, frozen=True):
    """Sent at most ten times a second. Samples and prints are those since the last one."""

    fraction: float
    records_in: int = 0
    bytes_in: int = 0
    samples: list[Sample] = []
    printed: list[Printed] = []


class Skipped(Struct, frozen=True):
    """A bad record that was left out."""

    record: str
    error: str
    where: str
    allowance: str  # identifies the skip_bad_records call that covers it
    limit: int
    pickled: bytes | None = None  # the record, where it is small and can travel


def over_limit(limit: int) -> str:
    return (
        f"That is more than the {limit} bad record{'s' * (limit != 1)} that skip_bad_records "
        "allows. Fix the function or the input, or raise the limit."
    )


class Failure(Struct, frozen=True):
    """Why an attempt failed.

    "user" fails the job at once. "io" and "crash" are retried a bounded number of times.
    "lost" means that an input could not be fetched, so it is recomputed.
    """

    kind: Literal["user", "io", "crash", "lost"]
    message: str  # complete, for the user: the exception, source line and record
    exception: bytes | None = None  # for `closures.load_exception`
    suspect: Suspect | None = None
    lost: tuple[str, int] | None = None  # the stage and task whose output is missing


class Unmatched(Struct, frozen=True):
    """Some keys of a join in which a task matched none: a short repr for each kind of key."""

    left: dict[str, str]
    right: dict[str, str]


class Outside(Struct, frozen=True):
    """What a task's functions used from outside the job."""

    files: list[tuple[bytes, str]] = []  # each path that they read, with its stamp
    written: list[bytes] = []
    # The environment variables that they read: True if by name, False in a pass over them all.
    variables: list[tuple[str, bool]] = []
    # "network", "process", "device", "countless files", "partition", "hash", or a module that drew
    uses: list[str] = []
    timed: list[bytes] = []  # the files whose times they could see
    folders: list[bytes] = []  # that a library was given, and may have searched
    leads: list[bytes] = []  # paths in the variables that they read, and libraries' patterns


class Timing(Struct, array_like=True):
    """One part of a task: its reader, a step, its combiner or its writer."""

    name: str
    seconds: float = 0.0
    records: int = 0  # that went into it; 0 for a step, whose `tiers` add up to that
    tiers: dict[str, int] = {}  # records per tier
    reason: str = ""  # why records would go to a step's function, and not to kernels
    line: str = ""  # the one that kept the function from compiling

    def count(self, tier: str, records: int) -> None:
        self.tiers[tier] = self.tiers.get(tier, 0) + records


class Report(Struct, omit_defaults=True):
    """The outcome of one attempt. Only an accepted attempt's counters count."""

    failure: Failure | None = None
    checksum: int = 0  # of the output
    records_in: int = 0
    records_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    records_before_combine: int = 0  # 0 where nothing was combined
    part_records: list[int] = []  # a shuffle's records per partition
    spilled_bytes: int = 0
    tiers: dict[str, int] = {}  # records per tier: "kernels", "fused", "interpreter"
    timings: list[Timing] = []
    counters: dict[str, int | float] = {}
    accumulated: dict[str, bytes] = {}  # pickled totals; see `core/accumulation.py`
    skipped: list[Skipped] = []
    joins: dict[int, Unmatched | None] = {}  # by link; None where some key matched
    renamed: dict[str, str] = {}  # see `TaskContext.renamed`
    warnings: list[str] = []  # shown once per job
    samples: list[Sample] = []  # those not yet sent as Progress
    printed: list[Printed] = []
    outside: Outside | None = None
    receipt: bytes = b""  # a sink's, pickled, where the notebook needs it as soon as the task ends


def named_twice(column: str, one: str, another: str) -> str:
    return (
        f"The other side's {column} would be {one} in some joined rows and {another} in others, "
        "since the rows differ in their keys. Rename it first, or give all rows the same keys."
    )


class InputLost(Exception):
    """Raised by a host or session that cannot reach a finished task's output."""

    def __init__(self, stage: str, task: int) -> None:
        super().__init__(stage, task)
        self.stage, self.task = stage, task


class TaskHost(Protocol):
    """What the place where a task runs provides to it."""

    memory: int  # the slot's budget in bytes
    scratch: str  # an existing folder for spill files, which the task removes itself
    owns_process: bool  # the task is alone in its process, so it may change folder

    def blob(self, blob_id: str) -> bytes:
        """One of the stage's blobs."""

    def read(self, link: int, part: int) -> Iterator["Buffer"]:
        """The frames of `part` from the tasks that `Stage.links[link]` gives this task.

        They come in task order, then in written order. Raises `InputLost`.
        """

    def write(self, part: int, frame: "Buffer") -> None:
        """Add a frame to this task's output."""

    def progress(self, progress: Progress) -> None:
        """Report progress. A host that cannot kill a task cancels it by raising here."""

    def mark(self, suspect: Suspect | None) -> None:
        """Note the current record where it survives a crash of this process."""

    def stand_aside(self) -> None:
        """The task has started its last slow call: its stage's next task may begin beside it."""

    def local_path(self, path: str) -> str:
        """Where this host can read a file that the notebook knows by the absolute `path`."""

    def chunks(self) -> Any:
        """This host's access to the store's volumes, as `store` defines it."""
