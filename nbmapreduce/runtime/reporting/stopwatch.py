"""Where a task's time goes. At each moment it counts towards just one part: a step, say.

The clock is read when a batch passes from one part to the next, and never for a record.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import Generic, TypeVar

from nbmapreduce.core.seams.tasks import Timing
from nbmapreduce.records.batch import Batch

B = TypeVar("B", bound=Batch)


class Stopwatch:
    def __init__(self) -> None:
        self.parts: list[Timing] = []
        self.current = self.part("set-up")
        self._since = perf_counter()
        self._thread = threading.get_ident()

    def part(self, name: str, reason: str = "", line: str = "") -> Timing:
        self.parts.append(Timing(name, reason=reason, line=line))
        return self.parts[-1]

    def switch(self, part: Timing) -> Timing:
        """Time counts towards `part` from now on. Returns the part that it did until now."""
        previous = self.current
        if threading.get_ident() == self._thread:  # another, such as a pipe's, works meanwhile
            now = perf_counter()
            previous.seconds += now - self._since
            self.current, self._since = part, now
        return previous

    def timed(self, part: Timing, start: Callable[[], Iterable[B]]) -> Iterator[B]:
        """The batches of `start()`. Making each counts towards `part`, and using it does not."""
        consumer = self.switch(part)
        try:
            return _Timed(self, part, iter(start()))
        finally:
            self.switch(consumer)

    def stop(self) -> list[Timing]:
        self.switch(self.current)
        return self.parts


class _Timed(Generic[B]):
    """Unlike a generator, it holds on to no batch."""

    def __init__(self, stopwatch: Stopwatch, part: Timing, batches: Iterator[B]) -> None:
        self._switch, self._part, self._batches = stopwatch.switch, part, batches

    def __iter__(self) -> Iterator[B]:
        return self

    def __next__(self) -> B:
        consumer = self._switch(self._part)
        try:
            return next(self._batches)
        finally:
            self._part = self._switch(consumer)  # it may have moved on to a neighbouring step


def counted(part: Timing, batches: Iterable[B]) -> Iterator[B]:
    """The same batches, with their records counted as those of `part`."""

    def count(batch: B) -> B:
        part.records += len(batch)
        return batch

    return map(count, batches)
