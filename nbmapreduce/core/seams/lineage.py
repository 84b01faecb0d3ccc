"""The two questions that every executor asks of the graph of stages, answered once.

Towards the input: which tasks must run before these can? Towards the result: a lost task ran
again and its checksum changed, so which tasks were made from the old output?

Each executor has its own record of a stage, so the walks take functions that look into it.
Neither recurses, since a chain of stages may be thousands deep.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

S = TypeVar("S")  # an executor's own record of a stage
Select = Callable[[S, Iterable[int]], set[int]]  # picks some of these tasks, into a new set


class LinkSpec(Struct, array_like=True, frozen=True):
    """A `stages.Link` as plain data, which names the stage that is read by its id."""

    source: str
    wide: bool
    first: int
    count: int
    part: int | None = None
    skip: int = 0

    @property
    def readers(self) -> range:
        """The tasks of the reading stage that use this link."""
        return range(self.first + self.skip, self.first + self.count)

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
) -> dict[S, set[int]]:
    """The unfinished tasks that stand between now and `wanted`, for each stage that is read.

    A caller that keeps `needed_whole` between walks goes over a shuffle's map tasks only once,
    however many reducers it asks for one by one.
    """
    whole = set() if needed_whole is None else needed_whole
    needed: dict[S, set[int]] = {}
    pending = deque(wanted)
    while pending:
        stage, tasks = pending.popleft()
        new = unfinished(stage, tasks)
        if stage in needed:
            new -= needed[stage]
            needed[stage] |= new
        else:
            needed[stage] = new
        links = list(inputs(stage)) if new else []
        ordered = sorted(new) if links else []
        for link, source in links:
            start = bisect_left(ordered, link.readers.start)
            stop = bisect_left(ordered, link.readers.stop)
            if start == stop:
                continue  # none of these tasks uses this link
            if not link.wide:
                pending.append((source, [task - link.first for task in ordered[start:stop]]))
            elif source not in whole:
                whole.add(source)
                pending.append((source, range(size(source))))
    return needed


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
                readers = [link.first + each for each in changed if link.skip <= each < link.count]
            if new := begun(consumer, readers).difference(stale.get(consumer, ())):
                stale.setdefault(consumer, set()).update(new)
                pending.append((consumer, new))
    return stale
