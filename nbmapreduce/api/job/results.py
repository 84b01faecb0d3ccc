"""Brings a stage's whole output into the notebook, starting again if a worker loses some."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TypeVar

from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.errors import JobError
from nbmapreduce.core.seams.stages import (
    Stage,
)
from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.core.sizes import MB
from nbmapreduce.records.batch import Batch

T = TypeVar("T")
READ_ATTEMPTS = 10
LOST_TOO_OFTEN = f"The result was lost {READ_ATTEMPTS} times before it could be read."
EARLY_BYTES = 64 * MB  # no more, since the whole result may yet be refused as too large
EARLY_WAITS = 16  # early reading takes the tasks in about this many groups


def gather(driver: Driver, stage: Stage) -> list[Batch]:
    """The output of its tasks, all from one consistent run."""
    return consume(driver, stage, list, early_bytes=0)


def consume(
    driver: Driver,
    stage: Stage,
    use: Callable[[Iterator[Batch]], T],
    early_bytes: int = EARLY_BYTES,
) -> T:
    """`use(output)`, which gets up to `early_bytes` while later tasks still run.

    A recomputed task may give other records than before. If one does, `use` is called afresh.
    """
    epochs: set[int] = set()

    def arriving() -> Iterator[Batch]:
        waiting, room = range(len(stage.tasks)), early_bytes
        driver.request(stage, waiting)
        while waiting:
            count = max(len(stage.tasks) // EARLY_WAITS, 1) if room > 0 else len(waiting)
            tasks, waiting = waiting[:count], waiting[count:]
            driver.wait(stage, tasks)
            epochs.add(driver.epoch)
            for batch in chain.from_iterable(driver.read(stage, task) for task in tasks):
                room -= batch.memory() if room > 0 else 0
                yield batch

    for _ in range(READ_ATTEMPTS):
        epochs.clear()
        with suppress(InputLost):
            result = use(arriving())
            if epochs == {driver.epoch}:
                return result
    raise JobError(LOST_TOO_OFTEN)
