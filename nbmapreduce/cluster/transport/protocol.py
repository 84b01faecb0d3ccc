"""The control messages. One frame carries a list of them.

Any of them may be lost with its connection. Each connection therefore starts with a hello and a
welcome, from which both sides work out what the other has missed.
"""

import math
from typing import Any, Literal

from msgspec import Raw, Struct, msgpack, structs

from nbmapreduce.core.seams import tasks
from nbmapreduce.core.seams.events import Locality, Reason
from nbmapreduce.core.seams.lineage import LinkSpec
from nbmapreduce.core.seams.tasks import Failure, Progress, TaskSpec


class Message(Struct, tag=True, array_like=True):
    pass


FAILED_ATTEMPT = ("failed", "lost")  # the states that lists of jobs count as failed attempts


class WireReport(tasks.Report):
    """A report on its way to the notebook, which alone unpickles it."""

    # In place of `counters`, since MessagePack has no integer past 64 bits and no lone surrogate.
    pickled_counters: bytes = b""
    shown_counters: dict[str, int | float] = {}  # for the status page: as near as it can carry
    output: bytes | None = None  # in place of a file: see `Assign.in_report`


class BlobData(Struct, array_like=True):
    id: str
    data: bytes | None = None
    file: str | None = None  # in place of `data`: its name under /blobs/ at the master


class InputSpec(Struct, array_like=True):
    argument: bytes
    label: str
    size: int
    blobs: list[str]
    chunks: list[str]


class StageSpec(Struct, array_like=True):
    """A `Stage` as the master gets it, with ids for its blobs and for the stages that it reads."""

    id: str
    name: str
    program: str
    blobs: list[str]  # the program among them
    tasks: list[InputSpec]
    links: list[LinkSpec]
    keep: bool
    waiting_tasks: int = 0


class OutputLocation(Struct, array_like=True, frozen=True):
    """Where a worker keeps its output: a folder for those who see it, a URL for the rest."""

    url: str
    folder: str


class Sources(Struct, array_like=True):
    """The outputs of tasks `first` onwards of one stage."""

    stage: str
    first: int
    locations: list[OutputLocation]
    outputs: list[tuple[int, int]]  # an index into `locations`, and the attempt that wrote it


# Between any peer and the master


class Beat(Message):
    pass


class Pace(Message):
    """A cluster that has no work rests: its heartbeats come `RESTING_PACE` times more seldom."""

    resting: bool


class Rejected(Message):
    reason: str


class ForService(Message):
    service: str
    payload: bytes


# From a worker


class WorkerHello(Message):
    name: str
    life: str  # tells this process from an earlier one of the same name
    host: str
    rack: str
    slots: int
    memory: int
    pid: int
    location: OutputLocation
    blobs: list[str]
    versions: dict[str, str]
    embedded: bool = False


class Started(Message):
    attempt: int
    time: float


class Progressed(Message):
    attempt: int
    progress: Progress


class Ended(Message):
    attempt: int
    report: WireReport
    seconds: float = math.inf  # in its slot, where known


class Returned(Message):
    """The worker will not run this attempt, or has never heard of it."""

    attempt: int


class BlobMissing(Message):
    blob: str


# To a worker


class WorkerWelcome(Message):
    attempts: list[int]  # whatever else runs is to stop
    outputs: list[int]  # and whatever else is kept is to go
    jobs: list[str]
    beat_seconds: float
    silence_seconds: float


class Assign(Message):
    attempt: int
    spec: TaskSpec
    client: str
    sees_client_files: bool
    needs: list[str]  # blob ids
    blobs: list[BlobData]  # those that the receiver lacks
    inputs: dict[int, Raw]  # encoded `Sources`, by link
    waits: bool = False  # it makes slow calls, and shares a slot with its stage's other attempts
    in_report: int = 0  # an output of up to this many bytes comes with the report


class Revoke(Message):
    """Return this attempt, unless it has started."""

    attempt: int


class Drop(Message):
    """Stop these attempts, and delete what they wrote."""

    attempts: list[int]


class DropBlobs(Message):
    blobs: list[str]


class JobOver(Message):
    """Its copies of the notebook's files can go."""

    job: str


class Slow(Message):
    factor: float


# From a client


class ClientHello(Message):
    client: str
    versions: dict[str, str]
    embedded: bool = False


class AddStage(Message):
    spec: StageSpec
    blobs: list[BlobData]  # those that none of this client's other stages has


class KeepStage(Message):
    stage: str
    keep: bool


class ForgetStage(Message):
    stage: str


class OpenJob(Message):
    job: str
    name: str
    settings: bytes
    backups: bool


class Want(Message):
    """Asks for one `Ready` per task."""

    job: str
    stage: str
    tasks: list[int]


class Unreadable(Message):
    job: str
    stage: str
    task: int
    output: int


class CloseJob(Message):
    job: str
    state: Literal["succeeded", "failed", "cancelled"] = "cancelled"
    error: str | None = None


class Call(Message):
    id: int
    service: str
    payload: bytes


class Query(Struct):
    """The payload of a `Call` to the master itself."""

    op: Literal["pid", "columns", "relation", "slow"]
    name: str = ""
    factor: float = 1.0


class FileAnswer(Message):
    id: int
    size: int = 0
    mtime_ns: int = 0
    file: str | None = None
    errno: int = 0


class Goodbye(Message):
    pass


# To a client


class ClientWelcome(Message):
    stages: dict[str, bool]  # and whether each is kept
    jobs: list[str]
    beat_seconds: float
    silence_seconds: float
    started: float  # when this master did, which tells it from its successor


class Workers(Message):
    slots: dict[str, int]  # of the live ones, by name


class AttemptNews(Message):
    """An attempt's state. It may be told again after a reconnection."""

    job: str
    id: int
    stage: str
    task: int
    attempt: int
    worker: str
    reason: Reason
    locality: Locality | None
    start: float
    finish: float | None
    state: str
    report: Raw  # an encoded `WireReport | None`


class ProgressNews(Message):
    job: str
    stage: str
    task: int
    attempt: int
    progress: Progress


class Ready(Message):
    job: str
    stage: str
    task: int
    output: int
    checksum: int
    location: OutputLocation
    contents: bytes | None = None  # if they came with the report. The worker has them too


class Gone(Message):
    """The outputs at this location are lost."""

    location: OutputLocation


class Epoch(Message):
    """If it differs from the last one, no earlier `Ready` of this job holds."""

    job: str
    epoch: int


class Failed(Message):
    job: str
    message: str
    task: tuple[str, int, Failure] | None = None  # None where the cluster itself is at fault


class Note(Message):
    job: str
    text: str


class Answer(Message):
    id: int
    payload: bytes = b""
    error: tuple[str, str] | None = None  # the name of a class in core.errors, and the text


class FileWanted(Message):
    id: int
    path: bytes
    contents: bool


FromWorker = WorkerHello | Started | Progressed | Ended | Returned | BlobMissing | Beat | ForService
ToWorker = (
    WorkerWelcome
    | Assign
    | Revoke
    | Drop
    | DropBlobs
    | JobOver
    | Slow
    | Beat
    | Pace
    | ForService
    | Rejected
)
FromClient = (
    ClientHello
    | AddStage
    | KeepStage
    | ForgetStage
    | OpenJob
    | Want
    | Unreadable
    | CloseJob
    | Call
    | FileAnswer
    | Goodbye
    | Beat
)
ToClient = (
    ClientWelcome
    | Workers
    | AttemptNews
    | ProgressNews
    | Ready
    | Gone
    | Epoch
    | Failed
    | Note
    | Answer
    | FileWanted
    | Beat
    | Pace
    | Rejected
)


def encode(message: object) -> bytes:
    try:
        return msgpack.encode(message)
    # A file's name, or what a task printed, need not be valid text, nor exactly a `str`.
    except (UnicodeEncodeError, TypeError):
        return msgpack.encode(_printable(message))


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, Struct):
        return type(value)(*map(_printable, structs.astuple(value)))
    if isinstance(value, dict):
        return {_printable(key): _printable(each) for key, each in value.items()}
    return [*map(_printable, value)] if isinstance(value, list | tuple) else value
