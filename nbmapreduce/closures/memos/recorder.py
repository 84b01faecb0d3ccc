"""Recording a few of a function's calls in a task, so that `replay.py` can make them again."""

import copyreg
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from types import GeneratorType
from typing import Any

import pyarrow as pa

from nbmapreduce.closures import classes
from nbmapreduce.closures.changes import Namespace, ShallowSnapshot
from nbmapreduce.closures.digests import same
from nbmapreduce.closures.loading.closure import Closure, is_task_class
from nbmapreduce.closures.memos.checkpoint import Checkpoint
from nbmapreduce.closures.modules.places import Place, place_of
from nbmapreduce.closures.rebuild import Fetch, load
from nbmapreduce.closures.scope import Loaded, TaskScope, classes_lock
from nbmapreduce.core.event_loop import settled
from nbmapreduce.introspect.bytecode import is_stateless
from nbmapreduce.records.copies.copying import copied

FIRST_CALLS = 3
CHANGING_CALLS = 4  # that were seen to change something, wherever in the task they came
MOST_CALLS = 12
STREAMED = 100  # the records kept of a partition that a call reads, or of what it yields
# Recording a call takes a few microseconds, so it stops once the records come to this many bytes:
# after some hundred calls, or a few if the function's last task changed nothing. It starts again
# for a batch that comes after a change.
BUDGET, QUIET_BUDGET = 64_000, 2_000
# A change that no recorded call made is looked for in some 25,000 calls of each of a few tasks.
SEARCH_BUDGET, SEARCHED_TASKS = 50 * BUDGET, 4
LEAST_COST = 128
# Where there is state, calls are also sampled at growing distances, and the latest few are kept.
SAMPLES, SAMPLED_CALLS = 6, 10_000
_STREAMS = (GeneratorType, chain, map, filter)


class _Stream(list[Any]):
    """The first records of an iterator."""


class Call:
    def __init__(self, arguments: list[Any], position: int = 0) -> None:
        self.arguments, self.position = arguments, position
        self.answer: Any = None
        self.changes = False

    def again(self, function: Callable[..., Any]) -> Any:
        """What the function answers now. An error's type counts as an answer."""
        arguments = [
            iter(list(map(copied, each))) if type(each) is _Stream else copied(each)
            for each in self.arguments
        ]
        try:
            answer = settled(function(*arguments), copied)
            if type(answer) in _STREAMS:
                return _Stream(map(copied, islice(answer, STREAMED)))
            return copied(answer)
        except (Exception, SystemExit) as error:
            return type(error)

    def agrees(self, answer: Any) -> bool:
        first = self.answer
        cut = any(type(each) is _Stream and len(each) == STREAMED for each in self.arguments)
        if cut and isinstance(first, list) and isinstance(answer, list) and answer:
            first, answer = first[: len(answer)], list(answer)  # from part of its input
        return same(first, answer)


class CallRecorder:
    """Loads one function for a task, and records the calls that are worth making again.

    Replace `function` with what the task really calls, such as a task class's instance.
    A `pure` function is proven to change nothing, so its large values need no watching.
    """

    def __init__(self, scope: TaskScope, closure: Closure, fetch: Fetch, pure: bool) -> None:
        self._scope, self.closure, self._fetch, self._pure = scope, closure, fetch, pure
        self.calls: list[Call] = []
        self.is_stateless = pure  # it can change nothing that it has captured
        self._kinds: set[object] = set()  # of the answers so far
        self._changing = 0
        self._imported = len(sys.modules)
        self._snapshot: ShallowSnapshot | None = None
        self._switch: Any = None
        self.loaded = self.load()
        self.function: Any = self.loaded.value
        self._budget = QUIET_BUDGET if self.loaded.is_quiet else BUDGET
        if 0 < scope.job.searches.get(closure.id, 0) <= SEARCHED_TASKS:
            self._budget = SEARCH_BUDGET
        # A copy's 1st, 2nd, 4th... task, since its memo's entries are computed again for those.
        self.is_sampled = self.loaded.tasks.bit_count() == 1
        self._samples: deque[Call] = deque(maxlen=SAMPLES)
        self._count, self._next_sample = 0, FIRST_CALLS + 1

    def recorded(self) -> list[Call]:
        return sorted({*self.calls, *self._samples}, key=lambda call: call.position)

    def search_on(self, wanted: bool) -> None:
        """Have later tasks record many more calls, because this one missed a change."""
        searches, name = self._scope.job.searches, self.closure.id
        searches[name] = searches.get(name, 0) + 1 if wanted else 0

    def load(self, fresh: bool = False) -> Loaded:
        closure, fetch = self.closure, self._fetch

        def new_copy() -> Loaded:
            return load(fetch(closure.id), fetch, closure.stateful, watch_large=not self._pure)

        with classes_lock(closure.stateful):
            return self._scope.kept((closure.id, self._pure), new_copy, fresh)

    def reach(self) -> list[Loaded]:
        """Its own copy, and those that it may reach through a class or a module."""
        others = [each for each in self._scope.loaded if each.attached and each is not self.loaded]
        return [self.loaded, *others]

    def namespaces(self) -> list[Namespace]:
        return [namespace for each in self.reach() for namespace in self._scope.namespaces_of(each)]

    def has_instance(self) -> bool:
        """Whether the task calls an instance of the loaded class."""
        return is_task_class(self.loaded.value) and self.function is not self.loaded.value

    def _has_state(self) -> bool:
        return any(each.assigns for each in self.reach()) or not all(
            name.startswith("__") or classes.is_constant(value) or is_stateless(value)
            for namespace in self.namespaces()
            for name, value in namespace.read().items()
        )

    def to_call(self) -> Any:
        """What to call for the coming records: mostly the function itself. Ask for each batch."""
        if self.is_stateless or not callable(self.function):
            return self.function
        if self._snapshot is None:
            self.is_stateless = not self._has_state()
            self._snapshot = None if self.is_stateless else self._first_snapshot()
            self._checkpoint(0)
        elif self._budget <= 0 and self._changing < CHANGING_CALLS and self._snapshot.sees_change():
            self._budget = BUDGET if self._changing or self.loaded.memos else SEARCH_BUDGET
            self._snapshot = ShallowSnapshot(self.namespaces(), anew=True)
            self._next_sample = self._count + 1
        if self.is_stateless or (self._is_done() and not self._is_sampling()):
            return self.function
        if self._switch is None:
            self._switch = functools.partial(self._record)
            self._scope.cleanup.callback(self._switch_to, self.function)  # which ends a cycle
        self._switch_to(self._record)
        return self._switch

    def _first_snapshot(self) -> ShallowSnapshot:
        for namespace in (namespaces := self.namespaces()):
            if isinstance(namespace.owner, type):
                # Pickle notes this in a class when it first meets an instance, which would look
                # like a change, and start a search for the call that made it.
                copyreg._slotnames(namespace.owner)  # type: ignore[attr-defined]
        return ShallowSnapshot(namespaces)

    def _checkpoint(self, calls: int) -> None:
        """Before a copy's first call, and after it, when a lazy loader has probably run."""
        checkpoints = self.loaded.checkpoints
        if len(checkpoints) != calls or self.is_stateless:
            return
        checkpoints.append(Checkpoint(self.namespaces(), anew=bool(calls)))
        if calls and any(
            place_of(name) is Place.LOCAL for name in list(sys.modules)[self._imported :]
        ):
            checkpoints[0] = checkpoints[1]  # what an import has done cannot be done again

    def _is_sampling(self) -> bool:
        has_changed = self._changing or self.loaded.memos
        return bool(has_changed) and self.is_sampled and self._count < SAMPLED_CALLS

    def _is_done(self) -> bool:
        return self._budget <= 0 and len(self.calls) >= FIRST_CALLS

    def _switch_to(self, target: Any) -> None:
        """A partial's target can be replaced, so recording stops even in the middle of a batch."""
        self._switch.__setstate__((target, (), {}, None))

    def _record(self, *arguments: Any) -> Any:
        self._count += 1
        if self._budget <= 0 and self._count < self._next_sample and self._is_done():
            if not self._is_sampling():
                self._switch_to(self.function)
            return self.function(*arguments)
        call, given = Call([], self._count), []
        for argument in arguments:
            if type(argument) in _STREAMS:
                call.arguments.append(head := _Stream())
                argument = chain(self._head(argument, head), argument)
            elif type(argument) is pa.RecordBatch:  # large, and no function can change it
                call.arguments.append(self._counted(argument))
            else:
                call.arguments.append(self._copy(argument))
            given.append(argument)
        answer = self.function(*given)
        if type(answer) in _STREAMS:
            return self._yielding(call, answer)
        call.answer = self._copy(answer)
        self._returned(call, answer if type(answer) is bool else type(answer))
        return answer

    def _copy(self, value: object) -> object:
        return copied(self._counted(value))

    def _counted(self, value: object) -> object:
        self._budget -= max(sys.getsizeof(value, 0), LEAST_COST) // 2
        return value

    def _head(self, records: Iterator[Any], head: _Stream) -> Iterator[Any]:
        for record in islice(records, STREAMED):
            head.append(self._copy(record))
            yield record

    def _yielding(self, call: Call, answer: Iterator[Any]) -> Iterator[Any]:
        call.answer = _Stream()
        if not self.calls:  # `take` may never read to its end
            self.calls.append(call)
        yield from self._head(answer, call.answer)
        self._returned(call, (_Stream, bool(call.answer)))
        yield from answer

    def _returned(self, call: Call, kind: object) -> None:
        """Keep the first calls, those that change something, and one for each kind of answer."""
        assert self._snapshot
        self._checkpoint(1)
        if call.position >= self._next_sample:
            self._samples.append(call)
            self._next_sample = call.position * 3 // 2 + 1
            if self._is_done():  # calls have gone unseen, so a change need not be this one's
                return
        if self._changing < CHANGING_CALLS and self._snapshot.sees_change():
            call.changes = True
            self._changing += 1
            self._snapshot = ShallowSnapshot(self.namespaces(), anew=True)
        wanted = len(self.calls) < FIRST_CALLS or kind not in self._kinds
        if call.changes or (wanted and len(self.calls) < MOST_CALLS):
            self.calls += [] if call in self.calls else [call]
            self._kinds.add(kind)
        if self._changing == CHANGING_CALLS:
            self._budget = 0
