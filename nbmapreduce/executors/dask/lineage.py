"""What the notebook remembers about each stage's tasks, and what follows from that. No I/O."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from nbmapreduce.cluster.retries import Retries
from nbmapreduce.core.seams.stages import Stage
from nbmapreduce.executors.dask.messages import Key, Source


@dataclasses.dataclass(eq=False)
class Held:
    """A Dask task whose future we hold. While we do, Dask makes its output again if it is lost."""

    key: Key
    submitted: int  # the coordinator's clock
    future: Any = None
    running: int | None = None  # the attempt that has started and not ended
    address: str = ""  # of that attempt's worker
    source: Source | None = None  # set once an attempt is accepted
    accepted: int = 0  # the coordinator's clock
    contents: bytes | None = None


@dataclasses.dataclass(eq=False)
class StageState:
    """Lives as long as its Stage, to which it must not refer."""

    id: str
    size: int
    kept: bool
    calls_partitioner: bool
    held: dict[int, Held] = dataclasses.field(default_factory=dict)
    done: set[int] = dataclasses.field(default_factory=set)
    # Outlive the outputs: they tell whether a recomputed task came out as its consumers saw it.
    checksums: dict[int, int] = dataclasses.field(default_factory=dict)
    consumers: set[str] = dataclasses.field(default_factory=set)
    attempts: Counter[int] = dataclasses.field(default_factory=Counter)
    retries: dict[int, Retries] = dataclasses.field(default_factory=dict)
    blobs: set[str] = dataclasses.field(default_factory=set)
    hash_seed: int | None = None

    def source(self, task: int) -> Source:
        source = self.held[task].source
        assert source
        return source


class Lineage:
    def __init__(self) -> None:
        self.states: dict[str, StageState] = {}

    def needed(self, wanted: dict[Stage, set[int]]) -> dict[Stage, set[int]]:
        """The unfinished tasks that stand between now and `wanted`, per stage that is read."""
        needs: dict[Stage, set[int]] = {}
        work: list[tuple[Stage, Iterable[int]]] = list(wanted.items())
        while work:
            stage, tasks = work.pop()
            known = needs.setdefault(stage, set())
            state = self.states.get(stage.id)
            new = set(tasks).difference(known, state.done if state else ())
            known |= new
            for link in stage.links if new else ():
                end = link.first + link.count
                if not link.wide:
                    work.append(
                        (link.stage, [t - link.first for t in new if link.first <= t < end])
                    )
                elif any(link.first <= task < end for task in new):
                    work.append((link.stage, range(len(link.stage.tasks))))
        return needs

    def ready(self, stage: Stage, tasks: set[int]) -> list[int]:
        """Those of `tasks` that Dask does not have yet, and whose every input is finished."""
        ready = tasks.difference(self.states[stage.id].held)
        for link in stage.links:
            source = self.states.get(link.stage.id)
            done = source.done if source else set()
            if len(done) < len(link.stage.tasks):
                ready = {
                    task
                    for task in ready
                    if not link.sources(task) or (not link.wide and task - link.first in done)
                }
        return sorted(ready)

    def downstream(self, state: StageState) -> Iterator[StageState]:
        seen: set[str] = set()
        work = list(state.consumers)
        while work:
            stage_id = work.pop()
            if stage_id not in seen and stage_id in self.states:
                seen.add(stage_id)
                work += self.states[stage_id].consumers
                yield self.states[stage_id]
