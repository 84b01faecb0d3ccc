"""How many of a worker's slots have a task process: one for a small job, all for a large one."""

import asyncio
import time
from collections.abc import Callable

from nbmapreduce.cluster.worker.slot import Slot

# A process takes longer than this to start, so work that clears sooner is not worth another.
GROW_AFTER = 0.1


class ProcessPool:
    def __init__(self, slots: list[Slot], waiting: Callable[[], int]) -> None:
        """`waiting` counts the attempts that have no slot yet."""
        self._slots, self._waiting = slots, waiting
        self._timer: asyncio.TimerHandle | None = None

    def expect_work(self) -> None:
        """Have one process, which can load its libraries while the job is planned."""
        if not any(slot.process for slot in self._slots):
            self._slots[0].start_process()

    def meet_demand(self) -> None:
        if self._timer:
            if not self._waiting():
                self._timer.cancel()
                self._timer = None
        elif not all(slot.process for slot in self._slots) and self._waiting():
            self.expect_work()
            if not any(slot.starting for slot in self._slots):
                self._timer = asyncio.get_running_loop().call_later(GROW_AFTER, self._grow)

    def _grow(self) -> None:
        self._timer = None
        unserved = self._waiting() - sum(slot.free or slot.starting for slot in self._slots)
        for slot in [slot for slot in self._slots if not slot.process][: max(unserved, 0)]:
            slot.start_process()

    def end_idle(self, seconds: float) -> None:
        for slot in self._slots:
            if slot.free and time.monotonic() - slot.free_since >= seconds:
                slot.end_process()
