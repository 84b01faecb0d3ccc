"""The one event loop on which a process runs users' `async def` functions.

It has its own thread, since a kernel's loop is busy with the cell. It outlasts every job, so that
a client which a cached loader has made stays usable.
"""

import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import AsyncGeneratorType, CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
ASYNC = (CoroutineType, AsyncGeneratorType)

_loops: list[Any] = []
_starting = threading.Lock()


def start(coroutine: Coroutine[Any, Any, T]) -> "Future[T]":
    """It runs in a copy of the caller's context. Cancelling the future cancels it."""
    import asyncio

    with _starting:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_run, args=_loops, name="event loop", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(coroutine, _loops[0])


def _run(loop: Any) -> None:
    while True:
        with suppress(BaseException):  # asyncio lets a task's SystemExit end the loop
            loop.run_forever()


async def awaited(answer: Any, copy: Callable[[Any], Any]) -> Any:
    """A coroutine's result. For an asynchronous generator, a plain one of what it yielded."""
    if type(answer) is CoroutineType:
        answer = await answer
    if type(answer) is AsyncGeneratorType:
        records = [copy(record) async for record in answer]
        return (record for record in records)
    return answer


def settled(answer: Any, copy: Callable[[Any], Any]) -> Any:
    """The same for a thread, which waits. Any other answer is returned as it is."""
    if type(answer) not in ASYNC:
        return answer
    future = start(awaited(answer, copy))
    try:
        while True:
            # Short waits, since a thread can be interrupted only between them.
            with suppress(TimeoutError):
                future.exception(0.1)
                break
        return future.result()
    finally:
        future.cancel()
