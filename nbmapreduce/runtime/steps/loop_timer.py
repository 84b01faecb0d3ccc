"""Divides a generated loop's time and records among its steps.

Timing a call costs more than many calls do. So calls are timed for the first few records, and after
that only while it adds a small share to the loop's time, as it always does for slow functions. The
rest is divided as the timed calls suggest.
"""

from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

from nbmapreduce.plan.steps import EXPANDS
from nbmapreduce.runtime.steps.bound import BoundStep

CALL_SECONDS = 3e-7  # about what timing one call costs
OVERHEAD = 0.005  # of the loop's time
FREE_CALLS = 500

Call = Callable[..., Any]


class LoopTimer:
    def __init__(self, steps: Sequence[BoundStep]) -> None:
        self.calls: list[Call] = []  # the loop takes them anew whenever it resumes
        self._steps = steps
        self._keeps_count = [s.step.kind not in (*EXPANDS, "filter") for s in steps]
        self._plain: list[Call] = []
        self._timing = False
        self._started = self._elapsed = 0.0
        self._now = [0.0] * len(steps)  # each step's timed seconds since the loop resumed
        self._usual = [0.0] * len(steps)  # and in all, less its first call, which may import
        self._timed_calls = [0] * len(steps)
        self._timed_items = 0
        self._records = [0] * len(steps)
        self._given = self._made = 0

    def begin(self, records: int) -> None:
        """A run of the loop over this many records."""
        self._plain = self.calls[:] = [step.call for step in self._steps]
        self._given += records

    def resume(self, records: int) -> None:
        """The loop is about to work on at most about this many records."""
        self._steps[0].workspace.stopwatch.switch(self._steps[0].timing)
        if len(self._steps) > 1:
            calls = sum(self._timed_calls) + self._timed_items + records * len(self._steps)
            self._timing = (calls - FREE_CALLS) * CALL_SECONDS <= OVERHEAD * self._elapsed
            self.calls[:] = (
                map(self._timed, range(len(self._steps))) if self._timing else self._plain
            )
            self._started = perf_counter()

    def pause(self, made: int) -> None:
        """The stopwatch counts the whole loop as its first step. Give the others their share."""
        if len(self._steps) == 1:
            return
        elapsed = perf_counter() - self._started
        self._elapsed += elapsed
        self._made += made
        untimed, usual = max(elapsed - sum(self._now), 0), sum(self._usual)
        for number in range(1, len(self._steps)):
            share = self._usual[number] / usual if usual else 1 / len(self._steps)
            seconds = self._now[number] + share * untimed
            records = self._records_of(number)
            timing = self._steps[number].timing
            timing.seconds += seconds
            timing.count("fused", records - self._records[number])
            self._steps[0].timing.seconds -= seconds
            self._records[number] = records
        self._now = [0.0] * len(self._steps)

    def _records_of(self, number: int) -> int:
        """Exact, unless there are filters or flat maps both before a step and from it on."""
        if all(self._keeps_count[:number]):
            return self._given
        if all(self._keeps_count[number:]):
            return self._made
        first, own = (next(filter(None, self._timed_calls[n:]), 0) for n in (0, number))
        return round(self._given * own / first) if first else 0

    def _timed(self, number: int) -> Call:
        call, expands = self._plain[number], self._steps[number].step.kind in EXPANDS

        def timed(*arguments: Any) -> Any:
            started = perf_counter()
            try:
                result = call(*arguments)
            finally:
                self._spend(number, started, usual=self._timed_calls[number] > 0)
                self._timed_calls[number] += 1
            return (
                self._items(number, result) if expands and isinstance(result, Iterator) else result
            )

        return timed

    def _items(self, number: int, items: Iterator[Any]) -> Iterator[Any]:
        """A generator does its work as its items are taken. None of them is held here."""
        box: list[Any] = []
        while self._timing:
            started = perf_counter()
            try:
                box.append(next(items))
            except StopIteration:
                return
            finally:
                self._spend(number, started, usual=self._timed_items > 0)
                self._timed_items += 1
            yield box.pop()
        yield from items

    def _spend(self, number: int, started: float, usual: bool) -> None:
        seconds = perf_counter() - started
        self._now[number] += seconds
        self._usual[number] += seconds * usual
