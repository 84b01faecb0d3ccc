"""The two questions that every executor asks of the graph of stages, answered once.

Towards the input: which tasks must run before these can? Towards the result: a lost task ran
again and its checksum changed, so which tasks were made from the old output?

Each executor has its own record of a stage, so the walks take functions that look into it.
Neither recurses, since a chain of stages may be thousands deep.
"""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

S = TypeVar("S")  # an executor's own record of a stage
Select = Callable[[S, Iterable[int]], Iterable[int]]  # picks some of a stage's given tasks


class LinkSpec(Struct, array_like=True, frozen=True):
    """A `stages.Link` as plain data, which names the stage that is read by its id."""

    source: str
    wide: bool
    first: int
    count: int
    part: int | None = None

    @property
    def readers(self) -> range:
        """The tasks of the reading stage that use this link."""
        return range(self.first, self.first + self.count)

    @property
    def shuffles(self) -> bool:
        """Whether each reader takes its own partition from every task of the source."""
        return self.wide and self.part is None


def walk_needed(
    wanted: Iterable[tuple[S, Iterable[int]]],
    inputs: Callable[[S], Iterable[tuple[LinkSpec, S]]],
    size: Callable[[S], int],
    unfinished: Select[S],
    needed_whole: set[S] | None = None,
) -> Iterator[tuple[S, list[int]]]:
    """The unfinished tasks that stand between now and `wanted`, each once, readers first.

    A stage may come more than once. It comes with no tasks if all that is read of it is finished.
    A caller that keeps `needed_whole` between walks goes over a shuffle's map tasks only once,
    however many reducers it asks for one by one.
    """
    whole = set() if needed_whole is None else needed_whole
    seen: dict[S, set[int]] = defaultdict(set)
    pending = deque(wanted)
    while pending:
        stage, tasks = pending.popleft()
        new = sorted(set(unfinished(stage, tasks)) - seen[stage])
        seen[stage].update(new)
        yield stage, new
        for link, source in inputs(stage) if new else ():
            readers = new[bisect_left(new, link.first) : bisect_left(new, link.readers.stop)]
            if readers and not link.wide:
                pending.append((source, [task - link.first for task in readers]))
            elif readers and source not in whole:
                whole.add(source)
                pending.append((source, range(size(source))))


def stale_tasks(
    stage: S,
    task: int,
    consumers: Callable[[S], Iterable[tuple[LinkSpec, S]]],
    begun: Select[S],
) -> dict[S, set[int]]:
    """All that was made from this task's earlier output, directly or through other tasks.

    `begun` picks the tasks that have run or are running. The walk ends at any other, since
    nothing can have been made from it.
    """
    stale: dict[S, set[int]] = {}
    pending: list[tuple[S, Iterable[int]]] = [(stage, [task])]
    while pending:
        source, changed = pending.pop()
        for link, consumer in consumers(source):
            readers: Sequence[int] = link.readers
            if not link.wide:
                readers = [link.first + each for each in changed if each < link.count]
            if new := set(begun(consumer, readers)).difference(stale.get(consumer, ())):
                stale.setdefault(consumer, set()).update(new)
                pending.append((consumer, new))
    return stale
