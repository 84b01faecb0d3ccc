"""The executor seam: a job is a graph of stages whose contents the executor never opens."""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import xxhash
from msgspec import Struct

from nbmapreduce.core.seams.events import Event, StageAdded
from nbmapreduce.core.seams.lineage import LinkSpec, walk_needed
from nbmapreduce.core.seams.tasks import Failure

if TYPE_CHECKING:
    from typing_extensions import Buffer

T = TypeVar("T")


def new_id() -> str:
    return os.urandom(8).hex()  # as `secrets` does, which would load OpenSSL


@dataclasses.dataclass(frozen=True)
class Blob:
    """Bytes named by their content, so that each is sent to a worker once."""

    id: str
    data: bytes = dataclasses.field(repr=False, compare=False)

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(xxhash.xxh3_128_hexdigest(data), data)


class TaskInput(Struct, frozen=True):
    """What sets one task of a stage apart."""

    argument: bytes = b""
    label: str = ""  # for people: "books/a.txt, bytes 0-4096"
    size: int = 0  # bytes of input, where known
    blobs: tuple[Blob, ...] = ()  # needed by this task alone, such as its share of `from_items`
    chunks: tuple[str, ...] = ()  # handles of the stored chunks that it reads, for placement


class Link(Struct, frozen=True, eq=False):
    """Tasks `first` to `first + count - 1` of a stage read the output of `stage`.

    Each reads from all of its tasks if `wide`; otherwise task `first + i` reads from task `i`.
    """

    stage: "Stage"
    wide: bool
    first: int
    count: int
    # On a wide link task `first + i` asks for part `i` only, unless this names one part for all.
    part: int | None = None
    skip: int = 0  # the first of those tasks, which do not use this link after all

    @property
    def spec(self) -> LinkSpec:
        return LinkSpec(self.stage.id, self.wide, self.first, self.count, self.part, self.skip)

    def sources(self, task: int) -> range:
        if not self.first + self.skip <= task < self.first + self.count:
            return range(0)
        if self.wide:
            return range(len(self.stage.tasks))
        return range(task - self.first, task - self.first + 1)


@dataclasses.dataclass(eq=False)
class Stage:
    """Tasks that run one program. Chains may be thousands deep: walk them without recursion.

    An executor remembers a stage as lineage while this object lives. It drops the stage's output
    when the last session that used it closes, unless `keep` is set: then at `Executor.release`,
    or when this object is collected. Nothing changes once a session has been given the stage.
    """

    name: str
    program: Blob
    blobs: tuple[Blob, ...]
    tasks: tuple[TaskInput, ...]  # never empty
    links: tuple[Link, ...] = dataclasses.field(default=(), repr=False)
    keep: bool = False
    paths: tuple[str, ...] = ()  # some local files that the tasks read, for checks up front
    calls_partitioner: bool = False  # a user's partitioner, which may call `hash`
    # If not 0, its tasks make slow calls. They all run in one process, each starting when the last
    # has stood aside, and about this many at most. They get no backups.
    waiting_tasks: int = 0
    id: str = dataclasses.field(default_factory=new_id)

    def inputs(self) -> list["Stage"]:
        return [link.stage for link in self.links]

    def added(self, tasks: int) -> StageAdded:
        """The event that announces this stage's first `tasks` tasks."""
        return StageAdded(self.id, self.name, tasks, tuple(link.spec for link in self.links))


def inputs_first(root: T, inputs: Callable[[T], Sequence[T]], stop: Callable[[T], bool]) -> list[T]:
    """A graph's members, each once and after its inputs, going no further where `stop` says so."""
    ordered: list[T] = []
    seen: set[T] = set()
    stack = [(root, False)]
    while stack:
        member, expanded = stack.pop()
        if expanded:
            ordered.append(member)
        elif member not in seen:
            seen.add(member)
            stack.append((member, True))
            if not stop(member):
                stack.extend((source, False) for source in reversed(inputs(member)))
    return ordered


def needed_by_stage(
    wanted: Mapping[Stage, Iterable[int]], finished: Callable[[Stage], Collection[int]]
) -> dict[Stage, set[int]]:
    """`walk_needed` for those who hold the `Stage` objects themselves, as the master does not."""
    return walk_needed(
        wanted.items(),
        inputs=lambda stage: [(link.spec, link.stage) for link in stage.links],
        size=lambda stage: len(stage.tasks),
        unfinished=lambda stage, tasks: set(tasks).difference(finished(stage)),
    )


def needed_tasks(
    root: Stage, tasks: Iterable[int], finished: Callable[[Stage], Collection[int]]
) -> list[tuple[Stage, int]]:
    """These tasks and all that they need, each after its inputs, leaving out what is finished."""
    stages = inputs_first(root, Stage.inputs, lambda s: len(finished(s)) == len(s.tasks))
    needed = needed_by_stage({root: tasks}, finished)
    return [(stage, task) for stage in stages for task in sorted(needed.get(stage, ()))]


class JobSettings(Struct, frozen=True):
    id: str
    name: str
    task_settings: bytes  # becomes `TaskSpec.settings`
    backups: bool = True


class Session(Protocol):
    """One job on an executor. It holds every output that it made until it is closed."""

    # Rises when finished outputs are discarded because a recomputed input came out differently.
    # Whatever was read under an earlier value must not be mixed with what is read now.
    epoch: int

    def request(self, stage: Stage, tasks: Sequence[int]) -> None:
        """Start on these tasks and whatever they need. Returns at once."""

    def wait(self, stage: Stage, tasks: Sequence[int]) -> None:
        """Request these tasks, and block until all have output and their events are emitted.

        Raises `TaskFailed`, `JobCancelled` or `ClusterError`; KeyboardInterrupt passes through.
        """

    def read(self, stage: Stage, task: int, part: int) -> Iterator["Buffer"]:
        """A finished task's frames. After `InputLost`, `wait` recomputes the task."""

    def close(self, error: BaseException | None = None) -> None:
        """Stop what still runs and free the outputs. Safe from any thread, and more than once.

        `error` is what ended the job, if anything did.
        """


class TaskFailed(Exception):
    """A task failed for good. Its last `AttemptEnded` event has been emitted."""

    def __init__(self, stage: str, task: int, failure: Failure) -> None:
        super().__init__(stage, task, failure)
        self.stage, self.task, self.failure = stage, task, failure


class Executor(Protocol):
    """Somewhere to run jobs. `mr.start`, `mr.connect` and `mr.inline` each return one."""

    cluster_id: str  # empty unless a master serves a status page

    @property
    def slots(self) -> int:
        """How many tasks run at once. It never affects a plan, only how far `take` looks ahead."""

    def open(self, job: JobSettings, emit: Callable[[Event], None]) -> Session:
        """Begin a job. `emit` takes attempt events from any thread, one at a time, quickly."""

    def release(self, stage: Stage) -> None:
        """Drop a kept stage's output, once no session uses it."""

    def shares_folder(self, folder: str) -> bool:
        """Whether every worker sees the notebook's own local `folder`."""

    def storage(self) -> Any:
        """The notebook's access to the store's volumes, as `store` defines it."""

    def stop(self) -> None:
        """End the jobs, and whatever this object started."""
