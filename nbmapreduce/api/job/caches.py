"""Which plan nodes are cached, and for how long.

A cache lasts while a Dataset pins it: its own, or one made from it. A later cache that is full
stops pinning the earlier ones, so a loop that caches every round keeps only what it still needs.
"""

import threading
import time
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from nbmapreduce.core.seams.stages import Executor, inputs_first
from nbmapreduce.core.seams.tasks import Report, Skipped
from nbmapreduce.plan.drafts import SealedStage
from nbmapreduce.plan.nodes import Node
from nbmapreduce.settings import process


class CachedPartition(NamedTuple):
    records: int
    size: int
    skipped: list[Skipped]


class Cache:
    """The notebook's account of one cached node. The records themselves are on the workers."""

    def __init__(self, earlier: Iterable["Cache"], strict: Node | None = None) -> None:
        self.earlier = frozenset(earlier)  # the caches that it pins until it is full
        self.strict = strict  # the node of which its own is a copy that skips bad records
        self.sealed: SealedStage | None = None
        # A job on it failed or was cancelled. It goes on only from the same inputs and settings.
        self.interrupted = False
        self.inputs: dict[Node, int] = {}
        self.task_settings: object = None
        self.planned_at = 0  # in ns
        # The tasks known to have finished, where it was last used. A cancelled job may leave more.
        self.outputs: dict[int, CachedPartition] = {}
        self.first_records: list[Any] = []  # for `repr`, which must never wait for a worker
        self.settings: dict[str, process.Snapshot] = {}  # of each stage that it is made by
        self._held = weakref.WeakKeyDictionary[Executor, dict[int, CachedPartition]]()

    def use(self, sealed: SealedStage, executor: Executor) -> None:
        if self.sealed is None:
            self.planned_at = time.time_ns()
            now, known = process.snapshot(), settings()
            lineage = inputs_first(sealed, SealedStage.inputs, lambda each: False)
            self.settings = {each.stage.id: known.get(each.stage.id, now) for each in lineage}
        self.sealed = sealed
        self.outputs = self._held.setdefault(executor, {})

    @property
    def full(self) -> bool:
        return self.sealed is not None and len(self.outputs) == len(self.sealed.stage.tasks)

    @property
    def records(self) -> int:
        return sum(output.records for output in self.outputs.values())

    def holds(self, stage_id: str) -> bool:
        """False once it was emptied, though a job may still be running its former stage."""
        return (sealed := self.sealed) is not None and sealed.stage.id == stage_id

    def task_finished(self, executor: Executor, task: int, report: Report) -> None:
        outputs = self._held.get(executor, {})
        outputs[task] = CachedPartition(report.records_out, report.bytes_out, report.skipped)
        if self.full:
            self.earlier, self.interrupted = frozenset(), False

    def empty(self) -> None:
        """Drop the records. The next action plans them afresh, from the files as they are then."""
        sealed, self.sealed, self.outputs = self.sealed, None, {}
        self.first_records, self.settings, self.interrupted = [], {}, False
        executors = list(self._held)
        self._held.clear()
        for executor in executors:
            if sealed and not getattr(executor, "stopped", False):
                executor.release(sealed.stage)

    def __del__(self) -> None:
        self.empty()


caches: weakref.WeakValueDictionary[Node, Cache] = weakref.WeakValueDictionary()
_claiming = threading.Lock()


def claim(plans: Mapping[Node, SealedStage], executor: Executor) -> dict[str, Cache] | None:
    """The caches by their stages' ids. None if another job has planned one differently since."""
    with _claiming:
        used = [(cache, plan) for node, plan in plans.items() if (cache := caches.get(node))]
        if any(cache.sealed not in (None, plan) for cache, plan in used):
            return None
        for cache, plan in used:
            cache.use(plan, executor)
    return {plan.stage.id: cache for cache, plan in used}


def wanted() -> frozenset[Node]:
    """The nodes on which `cache()` was called."""
    return frozenset(caches)


def planned() -> dict[Node, SealedStage]:
    """Those of them that a job has given a stage, which may not have finished."""
    return {node: cache.sealed for node, cache in list(caches.items()) if cache.sealed}


def settings() -> dict[str, process.Snapshot]:
    """By stage id, the notebook's settings when each cache was planned."""
    return {
        stage: then for cache in list(caches.values()) for stage, then in cache.settings.items()
    }


def is_full(node: Node) -> bool:
    return (cache := caches.get(node)) is not None and cache.full
