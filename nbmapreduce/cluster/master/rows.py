"""The live rows of the relations. Fields after the blank line are indexes, rebuilt at a restart."""

from collections import deque
from typing import Any, Literal

from msgspec import Raw, field

from nbmapreduce.cluster.master.relations import Entity, Row
from nbmapreduce.cluster.transport.protocol import InputSpec, OutputLocation, StageSpec
from nbmapreduce.core.seams.events import Locality, Reason
from nbmapreduce.core.seams.lineage import LinkSpec

# Where tasks would rather run: ("node", worker), ("anywhere", None), or the kind of their input
# with a rack that holds it, or with None for any rack.
QueueKey = tuple[Literal["node", "anywhere", "cached", "stored"], str | None]

_INDEXED: Any = None  # `MasterState` fills it in, before anything reads it

# A dict with no values is a set whose order is repeatable, which a seeded simulation needs.


class Client(Entity):
    """A connected notebook."""

    id: str
    embedded: bool = False
    connected: bool = False
    heard: float = 0.0
    load: int = 0  # live attempts
    jobs: dict[str, "JobRow"] = {}
    stages: dict[str, "Stage"] = {}


class JobRow(Row):
    table = "job"
    id: str
    name: str
    client: str
    backups: bool
    start: float
    epoch: int
    state: str = "running"
    finish: float | None = None
    error: str | None = None
    verdict: bytes | None = None  # the encoded `Failed`, for a client that missed it

    settings: bytes = b""  # never stored, since they may hold secrets: the client sends them again
    stages: dict["Stage", bool] = {}  # and whether the client reads it
    wanted: dict["Task", None] = {}  # each is owed a `Ready`
    needs: dict["Task", None] = {}  # unfinished, and on the way to those
    needs_whole: set["Stage"] = set()  # read by a shuffle, and already gone over for this job
    # Ready tasks. An entry that is no longer ready is passed over.
    queues: dict[QueueKey, deque["Task"]] = {}
    ready: int = 0
    load: int = 0
    served: int = 0  # when it last got a slot, in attempts
    last_local: float = 0.0


class Stage(Row):
    table = "stage"
    id: str
    name: str
    client: str
    tasks: int
    keep: bool
    job: str | None = None
    done: int = 0
    live: bool = True  # the client still has it

    spec: StageSpec = _INDEXED
    members: list["Task"] = []
    users: dict[JobRow, None] = {}
    consumers: dict["Stage", list[LinkSpec]] = {}
    waiters: dict["Task", None] = {}
    brief: bool = False  # its latest attempt took no longer than the messages about it
    losses: int = 0  # of workers that had some of its attempts
    pristine: bool = False  # nothing has been computed since all of it was invalidated
    sources: Raw | None = None  # where all of its outputs are, encoded once
    part_bytes: list[int] = []
    # With slow calls: its ready tasks, its live attempts, and the worker that they go to.
    line: deque["Task"] = field(default_factory=deque)
    together: dict["Attempt", None] = {}
    home: str = ""


class Task(Row):
    """One partition's share of a stage. It may take several attempts."""

    table = "task"
    stage: str
    task: int
    label: str
    size: int
    job: str | None = None
    state: str = "idle"
    tracker: str | None = None
    attempts: int = 0
    output: int | None = None  # the accepted attempt, while its file exists
    checksum: int | None = None  # outlives the file, to judge a recomputation
    retries: bytes | None = None

    of: Stage = _INDEXED
    input: InputSpec = _INDEXED
    links: list[tuple[int, LinkSpec, Stage]] = []
    jobs: dict[JobRow, None] = {}  # those that need it; the first is its attempts' `payer`
    live: list["Attempt"] = []
    waiters: dict["Task", None] | None = None
    holders: tuple[str, ...] = ()
    queued_for: JobRow | None = None
    made: int = 0  # the newest attempt id when its output was accepted


class Attempt(Row):
    """One try at one task, on one worker."""

    table = "task_attempt"
    id: int
    job: str
    stage: str
    task: int
    attempt: int
    tracker: str
    reason: Reason
    locality: Locality | None
    state: str = "queued"
    progress: float = 0.0
    start: float | None = None
    finish: float | None = None
    records_in: int = 0
    records_out: int = 0
    bytes_in: int = 0
    bytes_out: int = 0
    error: str | None = None
    report: bytes | None = None

    of: Task = _INDEXED
    payer: JobRow = _INDEXED  # the job whose fair share it counts against
    assigned: float = 0.0


class Tracker(Row):
    """A worker as the master sees it. Hadoop calls it a task tracker, and so do the relations."""

    table = "task_tracker"
    name: str
    host: str
    rack: str
    slots: int
    pid: int
    url: str
    memory: int
    joined: float
    life: str
    folder: str
    embedded: bool
    running: int = 0
    queued: int = 0
    state: str = "alive"  # or "silent", which gets no new work, or "dead"
    slowdown: float = 1.0

    connected: bool = False
    heard: float = 0.0
    depth: int = 2  # attempts per slot that it may have, the running one included
    attempts: dict[int, Attempt] = {}  # in the order that it runs them
    guests: int = 0  # those of them that share another's slot
    outputs: dict[int, Task] = {}
    blobs: set[str] = set()

    @property
    def location(self) -> OutputLocation:
        return OutputLocation(self.url, self.folder)


class Blob(Row):
    table = "_blob"
    id: str
    data: bytes | None
    file: str | None

    stages: int = 0
    trackers: dict[Tracker, None] = {}
