"""Makes one step's calls for all tasks, within the job's concurrency and rate."""

import asyncio
import contextvars
import ctypes
import dataclasses
import random
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any

from nbmapreduce.core import event_loop
from nbmapreduce.plan.steps import Calls
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.runtime.reporting.failures import USER_ERRORS

FIRST_PAUSE, LONGEST_PAUSE = 0.2, 60.0  # seconds before a retry; each is twice the last
QUEUED = 2  # times the concurrency, so that a call is at hand whenever another ends
HOLD = 0.5  # seconds, in which a job's tasks hear that it has ended
_jitter = random.Random()


class Abandoned(BaseException):
    """Raised in a thread whose call is no longer wanted."""


@dataclasses.dataclass(eq=False)
class Call:
    """One record's call, and what came of it."""

    function: Callable[[Any], Any]
    argument: Any  # afterwards, as the function left it
    expands: bool  # its answer is an iterable of records, and reading that is part of the call
    surroundings: Callable[[], AbstractContextManager[object]]
    answer: Any = None
    error: BaseException | None = None
    future: Future[None] = dataclasses.field(init=False)
    _thread: int | None = None
    _is_abandoned: bool = False

    def abandon(self) -> None:
        """A thread notices at its next bytecode, so not before a blocking call returns."""
        with _interrupting:
            self._is_abandoned = True
            thread, self._thread = self._thread, None
            if thread:
                error = ctypes.py_object(Abandoned)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)
        self.future.cancel()

    def in_this_thread(self, work: Callable[[], None]) -> None:
        with suppress(Abandoned):
            try:
                with _interrupting:
                    if self._is_abandoned:
                        return
                    self._thread = threading.get_ident()
                work()
            finally:
                with _interrupting:
                    self._thread = None


_interrupting = threading.Lock()


class Pace:
    """Spaces the starts of a job's calls evenly."""

    def __init__(self, rate: float | None) -> None:
        self._gap, self._next, self._lock = 1 / rate if rate else 0.0, 0.0, threading.Lock()

    def wait(self) -> float:
        """Books the next start, and says how many seconds away it is."""
        with self._lock:
            now = time.monotonic()
            start = max(now, self._next)
            self._next = start + self._gap
        return start - now

    def hold(self, seconds: float) -> None:
        with self._lock:
            self._next = max(self._next, time.monotonic() + seconds)


class Caller:
    def __init__(self, calls: Calls, pace: Pace) -> None:
        self._calls, self._pace = calls, pace
        self.room = threading.Semaphore(QUEUED * calls.concurrency)
        self._threads = ThreadPoolExecutor(calls.concurrency, "nbmapreduce call")
        self._turns = asyncio.Semaphore(calls.concurrency)

    def start(self, call: Call, context: contextvars.Context) -> None:
        """Acquire `room` first."""
        if self._calls.is_async:
            call.future = context.run(event_loop.start, self._on_the_loop(call))
        else:
            call.future = self._threads.submit(context.run, self._in_a_thread, call)
        call.future.add_done_callback(lambda _: self.room.release())

    def hold(self) -> None:
        """After one task has failed or been stopped, the others are likely to be stopped too."""
        self._pace.hold(HOLD)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def _on_the_loop(self, call: Call) -> None:
        async with self._turns:
            await self._tries(call, asyncio.sleep, event_loop.awaited)

    def _in_a_thread(self, call: Call) -> None:
        def work() -> None:
            # Nothing that it awaits suspends it, so one step takes it to its end.
            with suppress(StopIteration):
                self._tries(call, _sleep, _settled).send(None)

        call.in_this_thread(work)

    async def _tries(
        self,
        call: Call,
        sleep: Callable[[float], Awaitable[None]],
        settle: Callable[[Any, Callable[[Any], Any]], Awaitable[Any]],
    ) -> None:
        record, retries = call.argument, self._calls.retries
        with call.surroundings():
            for number in range(retries + 1):
                if seconds := self._pace.wait():
                    await sleep(seconds)
                # A try that fails may have changed its record.
                call.argument = copied(record) if number < retries else record
                try:
                    answer = await settle(call.function(call.argument), copied)
                    call.answer, call.error = _fixed(answer, call.expands), None
                    return
                except USER_ERRORS as error:
                    call.error = error
                if number < retries:
                    await sleep(pause_after(call.error, number))
            if retries and call.error:
                call.error.add_note(f"The call was tried {retries + 1} times.")


def _fixed(answer: Any, expands: bool) -> Any:
    """As it is now, whatever other calls go on to do with it."""
    if expands and isinstance(answer, Iterator):
        records = list(map(copied, answer))
        return (record for record in records)
    return copied(answer)


async def _sleep(seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.1))  # so that an abandoned call ends soon


async def _settled(answer: Any, copy: Callable[[Any], Any]) -> Any:
    return event_loop.settled(answer, copy)


def pause_after(error: BaseException | None, earlier_tries: int) -> float:
    """Exponential back-off, and at least what an HTTP error's `Retry-After` asks for."""
    pause = min(FIRST_PAUSE * 2.0 ** min(earlier_tries, 16), LONGEST_PAUSE)
    pause *= _jitter.uniform(0.5, 1)  # or calls that failed together would return together
    with suppress(Exception):
        answer: Any = error if hasattr(error, "headers") else error.response  # type: ignore[union-attr]
        pause = max(pause, min(float(answer.headers["Retry-After"]), LONGEST_PAUSE))
    return pause
