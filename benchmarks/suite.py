"""What a suite is made of. README.md shows both kinds of benchmark."""

import dataclasses
import sys
import time
from collections.abc import Callable
from pathlib import Path

OURS = "nbmapreduce"
SLOTS = 2


@dataclasses.dataclass(frozen=True)
class Bench:
    """Given to each peer's constructor and to each measure."""

    data: Path  # the reference inputs, read only
    scratch: Path  # an empty folder, shared by one suite's processes and removed afterwards
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


@dataclasses.dataclass(frozen=True)
class Target:
    """`peer` is at least `speedup` times as fast as the fastest of `against` that ran.

    `grace` seconds are taken off the time of `peer` before the verdict.
    """

    speedup: float
    against: tuple[str, ...]
    peer: str = OURS
    grace: float = 0.0


def faster(speedup: float, *against: str, peer: str = OURS, grace: float = 0.0) -> Target:
    """Name the usually fastest rival first: `--quick` runs that one only."""
    return Target(speedup, against, peer, grace)


class Workload:
    """One job, timed on every peer that has a method called `method`, by default `name`.

    A `cold` workload gets a new process for each repeat, and its time includes the constructor.
    """

    def __init__(
        self,
        name: str,
        *targets: Target,
        repeats: int = 2,
        method: str | None = None,
        arguments: tuple[object, ...] = (),
        cold: bool = False,
    ) -> None:
        self.name, self.targets, self.repeats = name, targets, repeats
        self.method, self.arguments, self.cold = method or name, arguments, cold


@dataclasses.dataclass(frozen=True)
class Figure:
    """A measured ratio or amount, with the bound that it should keep, if any."""

    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "x"
    detail: str = ""  # what the value was worked out from, such as "1.2 s against 0.9 s"

    @property
    def met(self) -> bool | None:
        if self.at_most is None and self.at_least is None:
            return None
        too_high = self.at_most is not None and self.value > self.at_most
        too_low = self.at_least is not None and self.value < self.at_least
        return not (too_high or too_low)


def afresh() -> None:
    """Before a timed run, which must not profit from the shuffles that an earlier one finished."""
    if reuse := sys.modules.get("nbmapreduce.api.job.reuse"):
        reuse.forget_shuffles()


def best_of(repeats: int, action: Callable[[], object]) -> float:
    """The shortest wall time of `action`, in seconds."""
    times = []
    for _ in range(repeats):
        afresh()
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)
