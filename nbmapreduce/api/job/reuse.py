"""Reuse without being asked: a finished shuffle serves later actions while a variable needs it.

After a job, the drafts that read its finished shuffles are remembered by their nodes. A later job
plans from such a draft, provided that a fresh plan would give the same one and the same records.
"""

import dataclasses
import functools
import itertools
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from nbmapreduce.api.job import caches
from nbmapreduce.api.job.histories import functions_of, history, is_finished
from nbmapreduce.core.seams.stages import Executor, Stage, inputs_first
from nbmapreduce.core.sizes import MB
from nbmapreduce.plan.context import PlanContext
from nbmapreduce.plan.drafts import Draft, SealedStage
from nbmapreduce.plan.nodes import Node, in_order
from nbmapreduce.records.ports import Split

MOST_BYTES = 4096 * MB  # of scratch space, over all the shuffles that are kept
DISK_SHARE = 4  # and no more than a quarter of what is free

datasets: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # all that live
_serial = itertools.count()
_lock = threading.RLock()


class _Hold:
    """Keeps a stage's output on the workers until this object is collected."""

    def __init__(self, stage: Stage, executor: Executor) -> None:
        self.stage, self.executor = stage, weakref.ref(executor)
        stage.keep = True

    def __del__(self) -> None:
        if (executor := self.executor()) and not getattr(executor, "stopped", False):
            executor.release(self.stage)


_holds: weakref.WeakValueDictionary[str, _Hold] = weakref.WeakValueDictionary()


@dataclasses.dataclass(eq=False)
class Shuffled:
    """A node's draft, which reads stages whose output is kept."""

    draft: Draft
    holds: list[_Hold]
    signature: int  # of its inputs
    settings: object
    has_tallies: bool = False  # some task that it comes from counted or skipped something
    last_use: int = 0


_shuffled: weakref.WeakKeyDictionary[Node, Shuffled] = weakref.WeakKeyDictionary()


def forget_shuffles() -> None:
    """Have the next action on any Dataset do all its work."""
    with _lock:
        _shuffled.clear()


@dataclasses.dataclass
class _Listing:
    splits: Sequence[Split]
    version: int = dataclasses.field(default_factory=_serial.__next__)
    read_until: int | None = None  # when the first job that read these splits ended, in ns

    def holds_for(self, splits: Sequence[Split]) -> bool:
        if splits is self.splits:
            return True
        if list(splits) != list(self.splits):
            return False
        # A copy can bring an old time of modification with it, but not an old time of change.
        until = self.read_until or time.time_ns()
        files = {file.location: file for split in splits for file in split.files}.values()
        try:
            return all(
                os.stat(file.location).st_ctime_ns <= until if file.is_local else file.version
                for file in files
            )
        except OSError:
            return False

    def job_ended(self) -> None:
        self.read_until = self.read_until or time.time_ns()


_listings: weakref.WeakKeyDictionary[Node, _Listing] = weakref.WeakKeyDictionary()


def input_version(
    leaf: Node, splits: Sequence[Split], defer: Callable[[Callable[[], None]], None]
) -> int:
    """A number that stays the same from job to job while the input does."""
    listing = _listings.get(leaf)
    if listing is None or not listing.holds_for(splits):
        listing = _listings[leaf] = _Listing(splits)
    defer(listing.job_ended)
    return listing.version


class Reuse:
    """One job's part in this: what it may take from earlier jobs, and what it leaves."""

    def __init__(
        self, executor: Executor, settings: object, version_of: Callable[[Node], int]
    ) -> None:
        self._executor, self._settings, self._version_of = executor, settings, version_of
        self._taken: list[Shuffled] = []
        self._made: dict[Node, Shuffled] = {}

    def available(self, root: Node, context: PlanContext) -> dict[Node, Draft]:
        """The drafts that the planner may take as they are."""
        ordered = in_order(root, context.is_leaf)
        with _lock:
            candidates = {node: _shuffled[node] for node in ordered if node in _shuffled}
        if not candidates:
            return {}
        signatures, forked = self._signatures(ordered, context), _forked(ordered, context)
        usable = {
            node: known
            for node, known in candidates.items()
            if (known.signature, known.settings) == (signatures[node], self._settings)
            if all(hold.executor() is self._executor for hold in known.holds)
            # A part that other nodes read too would run again for them, and so count twice.
            if not (known.has_tallies and node in forked)
        }
        for known in usable.values():
            known.last_use = next(_serial)
        self._taken += usable.values()
        return {node: known.draft for node, known in usable.items()}

    def finished_stages(self) -> set[str]:
        return {hold.stage.id for known in self._taken for hold in known.holds}

    def keep(self, root: Node, drafts: Mapping[Node, Draft], context: PlanContext) -> None:
        """Have the executor keep what these drafts read, before it first hears of the stages."""
        if not drafts:
            return
        signatures = self._signatures(in_order(root, context.is_leaf), context)
        for node, draft in drafts.items():
            if node in signatures:  # otherwise a cache will stand between it and this job's result
                stages = [sealed.stage for sealed in draft.inputs() if not sealed.is_cache]
                holds = list(map(self._hold, stages))
                self._made[node] = Shuffled(draft, holds, signatures[node], self._settings)

    def _hold(self, stage: Stage) -> _Hold:
        if (hold := _holds.get(stage.id)) is None:
            hold = _holds[stage.id] = _Hold(stage, self._executor)
        return hold

    def _signatures(self, ordered: list[Node], context: PlanContext) -> dict[Node, int]:
        signatures: dict[Node, int] = {}
        for node in ordered:
            if node in context.cached:
                signatures[node] = hash(context.cached[node].stage.id)
            elif node in context.to_cache:
                signatures[node] = next(_serial)  # it must run, to be cached
            elif node in context.splits:
                signatures[node] = self._version_of(node)
            else:
                signatures[node] = hash(tuple(signatures[source] for source in node.inputs))
        return signatures

    def job_ended(self, sound: bool) -> None:
        """Remember what finished, unless the job showed it to be of no use."""
        with _lock:
            for node, made in self._made.items():
                _shuffled.pop(node, None)
                if sound and all(is_finished(hold.stage) for hold in made.holds):
                    verdicts = [_verdict(sealed) for sealed in made.draft.inputs()]
                    if all(repeatable for repeatable, _ in verdicts):
                        made.has_tallies = any(tallies for _, tallies in verdicts)
                        made.last_use = next(_serial)
                        _shuffled[node] = made
            self._taken, self._made = [], {}
            if _shuffled:
                _drop_unneeded()
                _drop_over_bound()


_verdicts: weakref.WeakKeyDictionary[SealedStage, tuple[bool, bool]] = weakref.WeakKeyDictionary()


def _verdict(last: SealedStage) -> tuple[bool, bool]:
    """Whether it would give the same output again, and whether it or its inputs counted things."""
    for sealed in inputs_first(last, SealedStage.inputs, lambda s: s.is_cache or s in _verdicts):
        if sealed.is_cache:  # which keeps its records whatever they came from
            _verdicts[sealed] = True, False
        elif sealed not in _verdicts:
            known, earlier = history(sealed.stage), [_verdicts[each] for each in sealed.inputs()]
            audited = not any(each.settings.unaudited.possible for each in functions_of(sealed))
            _verdicts[sealed] = (
                known.repeatable and audited and all(repeatable for repeatable, _ in earlier),
                bool(known.tallies) or any(tallies for _, tallies in earlier),
            )
    return _verdicts[last]


def _forked(ordered: list[Node], context: PlanContext) -> set[Node]:
    """The nodes that come after one with several readers."""
    inner = [node for node in ordered if not context.is_leaf(node)]
    readers = Counter(source for node in inner for source in node.inputs)
    forked: set[Node] = set()
    for node in inner:
        for source in node.inputs:
            runs = source not in context.cached and (source.inputs or source.allowance)
            if source in forked or (runs and readers[source] > 1):
                forked.add(node)
    return forked


def _drop_unneeded() -> None:
    """Only the nearest shuffle behind each Dataset stays, so a loop keeps one round's."""
    waiting = [dataset._node for each in datasets.valuerefs() if (dataset := each()) is not None]
    reached: set[Node] = set()
    while waiting:
        node = waiting.pop()
        if node not in reached and not caches.is_full(node):
            reached.add(node)
            waiting += () if node in _shuffled else node.inputs
    for node in [node for node in _shuffled if node not in reached]:
        del _shuffled[node]


def _drop_over_bound() -> None:
    """The least recently used go first."""
    size, counted = 0, set[_Hold]()
    for node, known in sorted(_shuffled.items(), key=lambda item: -item[1].last_use):
        more = _size(set(known.holds) - counted)
        if size + more > _bound():
            del _shuffled[node]
        else:
            size += more
            counted.update(known.holds)


def _size(holds: Iterable[_Hold]) -> int:
    return sum(sum(history(hold.stage).sizes.values()) for hold in holds)


@functools.cache
def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _bound() -> int:
    return min(MOST_BYTES, _free_bytes() // DISK_SHARE)
