"""What a running job does for its sources and sinks: the `JobServices` of `records/ports.py`."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.failures import job_error
from nbmapreduce.api.job.results import gather
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.core.seams.stages import (
    TaskFailed,
)
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.calls import CallSplit
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.records.long_lists import as_list
from nbmapreduce.records.ports import Source, Split

# What each living source has told the user, by its `id`: an equal source, read anew, tells again.
_told: dict[int, set[str]] = {}


def splits_of(driver: Driver, source: Source) -> Sequence[Split]:
    return source.splits(services_for(driver, source))


def services_for(driver: Driver, source: Source | None = None) -> "DriverServices":
    """Each of a source's notices is shown once, however many jobs read it."""
    if source is None:
        return DriverServices(driver)
    if id(source) not in _told:
        weakref.finalize(source, _told.pop, id(source), None)
    return DriverServices(driver, _told.setdefault(id(source), set()))


class DriverServices:
    def __init__(self, driver: Driver, told: set[str] | None = None) -> None:
        self.executor = driver.executor
        self._driver, self._told = driver, told

    def notice(self, text: str) -> None:
        if self._told is not None:
            if text in self._told:
                return
            self._told.add(text)
        self._driver.notice(text)

    def defer(self, cleanup: Callable[[], None]) -> None:
        self._driver.defer(cleanup)

    def parallel(
        self, name: str, function: Callable[[Any], Any], items: Sequence[Any]
    ) -> list[Any]:
        splits = [CallSplit(label=name, size=0, function=function, item=item) for item in items]
        stage = Draft.reading(name, op.ReadSplit(None), splits).seal(op.Keep(columnar=False)).stage
        try:
            return as_list(gather(self._driver, stage))
        except TaskFailed as failed:
            error = job_error(failed)
            raise (
                error.__cause__ if isinstance(error.__cause__, MapReduceError) else error
            ) from None
