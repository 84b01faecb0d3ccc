"""A step with slow calls, for the length of a task.

Its calls start ahead. The reference interpreter then takes the step as any other, but with a
function that only hands out their answers.
"""

import contextvars
import dataclasses
import functools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from nbmapreduce.closures import at_task_end
from nbmapreduce.core.context import running_task
from nbmapreduce.plan.operators import Limit
from nbmapreduce.plan.steps import KINDS, Step
from nbmapreduce.records.batch import Batch, Rows, is_pair
from nbmapreduce.runtime.calls import overlap
from nbmapreduce.runtime.calls.caller import Call
from nbmapreduce.runtime.steps.bound import BoundStep
from nbmapreduce.runtime.steps.reference import interpret
from nbmapreduce.runtime.workspace import Workspace
from nbmapreduce.settings.draws import drawing_for_call, without_stream
from nbmapreduce.settings.step import Declared

PIECE = 32  # records that are passed on together. Time must not decide that, or attempts differ
AHEAD = 32  # times the concurrency: the answers that may pile up behind one slow call
WAKE_UP = 0.05  # seconds; a waiting task reports progress, and notices that it was stopped


class _Piece(NamedTuple):
    batch: Batch
    calls: list[Call | None]  # None for a record that the step refuses without a call


class SlowStep:
    def __init__(self, workspace: Workspace, step: Step, name: str) -> None:
        assert step.calls and isinstance(step.function, Declared)
        self._workspace, self._step, self._declared = workspace, step, step.function
        self._traits, self._overlap = KINDS[step.kind], overlap.current()
        self._caller = self._overlap.caller(step.calls)
        self._most_pieces = AHEAD * step.calls.concurrency // PIECE + 1
        self._bound = BoundStep(workspace, step, name)
        self._answers = _Answers(without_stream(self._bound.function))
        self._bound.stand_in(self._answers)
        self._pieces: deque[_Piece] = deque()
        self._unfinished: dict[Call, int] = {}  # each with its place among the task's calls
        self._started = 0
        self._has_failed = False
        at_task_end(functools.partial(self._abandon_after, -1))

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return self._workspace.stopwatch.timed(self._bound.timing, lambda: self._through(batches))

    def _through(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        last = self._workspace.pipeline.operators[-1]
        if self._workspace.spec.careful:
            self._answers.make = self._call_and_wait
            for batch in batches:
                yield from interpret([self._bound], batch)
        elif isinstance(last, Limit):
            yield from self._in_waves(batches, last.count)
        else:
            yield from self._ahead(batches)
        yield from self._bound.close()

    def _ahead(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for piece in (piece for batch in batches for piece in batch.pieces(PIECE)):
            self._start(piece)
            while self._pieces and (
                len(self._pieces) > self._most_pieces or self._has_failed or self._is_first_done()
            ):
                yield from self._pass_on()
        while self._unfinished and not self._overlap.has_room:
            self._wait(list(self._unfinished)[-1:])
        if not self._has_failed:
            self._workspace.host.stand_aside()
        while self._pieces:
            yield from self._pass_on()

    def _in_waves(self, batches: Iterable[Batch], size: int) -> Iterator[Batch]:
        """For `take`: as many calls as it wants records, and more only if those were too few."""
        left = size = max(size, 1)
        for batch in batches:
            while len(batch):
                piece, batch = batch.part(0, left), batch.part(min(left, len(batch)), len(batch))
                self._start(piece)
                left -= len(piece)
                if not left or self._has_failed:
                    yield from self._finish_wave()
                    left = size = min(2 * size, PIECE * self._most_pieces)
        yield from self._finish_wave()

    def _finish_wave(self) -> Iterator[Batch]:
        self._wait(list(self._unfinished))
        while self._pieces:
            yield from self._pass_on()

    def _start(self, batch: Batch) -> None:
        piece = _Piece(batch, [])
        self._pieces.append(piece)
        path = batch.origin.path if batch.origin else self._workspace.context.path
        for record in batch.rows():
            if self._traits.takes == "pair" and not is_pair(record):
                piece.calls.append(None)
            elif call := self._call(record[1] if self._traits.takes == "pair" else record, path):
                piece.calls.append(call)
            else:
                return

    def _call(self, argument: Any, path: str | None) -> Call | None:
        """None if an earlier call has failed the task."""
        workspace = self._workspace
        with self._overlap.waiting():
            while not self._caller.room.acquire(timeout=WAKE_UP):
                workspace.tick()
        if self._has_failed:
            self._caller.room.release()
            return None
        partition = workspace.partition_of(self._declared)
        draws = functools.partial(
            drawing_for_call, self._declared.settings, partition, self._started
        )
        call = Call(self._answers.function, argument, self._traits.expands, draws)
        context = contextvars.copy_context()
        context.run(running_task.set, dataclasses.replace(workspace.context, path=path))
        self._unfinished[call] = self._started
        self._started += 1
        self._caller.start(call, context)
        call.future.add_done_callback(functools.partial(self._ended, call))
        return call

    def _ended(self, call: Call, _: Future[None]) -> None:
        """In the call's thread, before that starts another."""
        place = self._unfinished.pop(call)
        if call.error and not self._step.allowance and not self._has_failed:
            self._has_failed = True
            self._abandon_after(place)

    def _abandon_after(self, place: int) -> None:
        if self._unfinished or self._has_failed:
            self._caller.hold()
        for call, its_place in reversed(self._unfinished.copy().items()):
            if its_place > place and hasattr(call, "future"):
                call.abandon()

    def _call_and_wait(self, argument: Any) -> Call:
        call = self._call(argument, self._workspace.context.path)
        assert call
        self._wait([call])
        return call

    def _wait(self, calls: Iterable[Call | None]) -> None:
        for call in calls:
            while call and not call.future.done():
                with self._overlap.waiting():
                    with suppress(Exception):  # the time is up, or the call was abandoned
                        call.future.exception(WAKE_UP)
                    self._workspace.tick()
            if call and call.error and not self._step.allowance:
                return

    def _is_first_done(self) -> bool:
        return all(call is None or call.future.done() for call in self._pieces[0].calls)

    def _pass_on(self) -> Iterator[Batch]:
        batch, calls = self._pieces.popleft()
        self._wait(calls)
        records = batch.rows()[: len(calls)]
        if self._traits.passes_record:  # with any changes that the function made
            records = [call.argument for call in calls if call]
        made = filter(None, calls)
        self._answers.make = lambda _: next(made)
        self._workspace.ran("fused", len(records))
        with self._workspace.naming_file(batch.origin.path if batch.origin else None):
            yield from interpret([self._bound], Rows(records).at(batch.origin))


class _Answers:
    """Stands in for the user's function."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.make: Any = None  # gives the finished call for an argument

    def __call__(self, argument: Any) -> Any:
        call: Call = self.make(argument)
        call.future.result()  # what is no `Exception` comes out here
        if call.error:
            raise call.error
        return call.answer

    def __reduce__(self) -> tuple[Any, ...]:
        """A replay looks inside, for a connection that a task class's instance holds."""
        return _Answers, (self.function,)
