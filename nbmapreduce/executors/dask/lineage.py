"""What the notebook remembers about each stage's tasks, and what follows from that. No I/O."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from nbmapreduce.cluster.retries import Retries
from nbmapreduce.core.seams.lineage import LinkSpec, stale_tasks
from nbmapreduce.core.seams.stages import Stage, needed_by_stage
from nbmapreduce.executors.dask.messages import Key, OutputRef


@dataclasses.dataclass(eq=False)
class Submitted:
    """A Dask task whose future we hold. While we do, Dask makes its output again if it is lost."""

    key: Key
    submitted: int  # the coordinator's clock
    future: Any = None
    running: int | None = None  # the attempt that has started and not ended
    address: str = ""  # of that attempt's worker
    source: OutputRef | None = None  # set once an attempt is accepted
    accepted: int = 0  # the coordinator's clock
    contents: bytes | None = None


@dataclasses.dataclass(eq=False)
class StageState:
    """Progress on one stage. It goes when the `Stage` is collected, so it must not refer to it."""

    id: str
    size: int
    kept: bool
    calls_partitioner: bool
    links: list[LinkSpec]
    held: dict[int, Submitted] = dataclasses.field(default_factory=dict)
    done: set[int] = dataclasses.field(default_factory=set)
    # Outlive the outputs: they tell whether a recomputed task came out as its consumers saw it.
    checksums: dict[int, int] = dataclasses.field(default_factory=dict)
    consumers: set[str] = dataclasses.field(default_factory=set)
    attempts: Counter[int] = dataclasses.field(default_factory=Counter)
    retries: dict[int, Retries] = dataclasses.field(default_factory=dict)
    blobs: set[str] = dataclasses.field(default_factory=set)
    hash_seed: int | None = None

    def source(self, task: int) -> OutputRef:
        source = self.held[task].source
        assert source
        return source


class Lineage:
    def __init__(self) -> None:
        self.states: dict[str, StageState] = {}

    def needed(self, wanted: dict[Stage, set[int]]) -> dict[Stage, set[int]]:
        """The unfinished tasks that stand between now and `wanted`, per stage that is read."""
        states = self.states
        return needed_by_stage(wanted, lambda s: states[s.id].done if s.id in states else ())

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

    def stale(self, state: StageState, task: int) -> dict[StageState, set[int]]:
        """All that was made from the task's earlier output, or that Dask is making from it."""
        return stale_tasks(state, task, self._consumers, _begun)

    def _consumers(self, state: StageState) -> Iterator[tuple[LinkSpec, StageState]]:
        for consumer in map(self.states.get, state.consumers):
            if consumer and (consumer.checksums or consumer.held):
                yield from ((link, consumer) for link in consumer.links if link.source == state.id)


def _begun(state: StageState, tasks: Iterable[int]) -> set[int]:
    return {task for task in tasks if task in state.checksums or task in state.held}
