"""A lock for threads that may be stopped by an exception at any moment, as a cancelled task is."""

import queue
from contextlib import ExitStack, suppress

WAKE_UP = 0.2  # seconds; a waiting thread must be able to notice that its task was cancelled


class Turn:
    """A plain lock stays taken for ever if that exception comes just after `acquire` returns."""

    def __init__(self) -> None:
        self._holder: dict[None, object] = {}  # since `setdefault` tests and sets in one step
        self._ended: queue.SimpleQueue[None] = queue.SimpleQueue()

    def take(self, owner: object, cleanup: ExitStack) -> None:
        """Wait for it, unless `owner` has it already. It lasts until `cleanup` closes."""
        if self._holder.get(None) is owner:
            return
        cleanup.callback(self._end, owner)
        while self._holder.setdefault(None, owner) is not owner:
            with suppress(queue.Empty):
                self._ended.get(timeout=WAKE_UP)

    def _end(self, owner: object) -> None:
        if self._holder.get(None) is owner:
            self._holder.clear()
            if self._ended.empty():
                self._ended.put(None)
