"""Reading a stage's output in order, while the tasks after the one being read are computed.

How far that reaches depends on the executor and on timing, so it must never decide an outcome:
a failure, or a skipped record, counts only once the reader comes to a task that needs it.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.results import LOST_TOO_OFTEN, READ_ATTEMPTS
from nbmapreduce.core.errors import JobError
from nbmapreduce.core.seams.stages import Stage, TaskFailed, needed_tasks
from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.records.batch import Batch


class Inconsistent(JobError):
    """What is still to be read would not agree with what has been."""


class Lookahead:
    def __init__(self, driver: Driver, stage: Stage) -> None:
        self._driver, self.stage = driver, stage
        self._failed: TaskFailed | None = None  # further on than the reader has come
        self._passed: set[tuple[str, int]] = set()  # what was needed before a `switch`
        self._epoch: int | None = None
        driver.limits.stops_at_skip_limit = False

    def request(self, tasks: range) -> None:
        if self._failed is None:
            self._driver.request(self.stage, tasks)

    def switch(self, stage: Stage, task: int) -> None:
        """After `task` has failed: read it, and the rest, from another version of the stage."""
        self._passed |= self._needed(range(task))
        self.stage, self._failed = stage, None
        self._driver.resume()

    def read(self, task: int) -> Iterator[Batch]:
        """A task's batches. If they are lost midway, the reading resumes where it was."""
        delivered = 0
        for _ in range(READ_ATTEMPTS):
            if self._failed and self._needs(task, self._failed):
                raise self._failed
            try:
                with suppress(InputLost):
                    self._wait(task)
                    for batch in islice(self._driver.read(self.stage, task), delivered, None):
                        delivered += 1
                        yield batch
                    return
            except TaskFailed as failed:
                if self._failed or self._needs(task, failed):
                    raise
                self._failed = failed
                self._driver.resume()
        raise JobError(LOST_TOO_OFTEN)

    def _wait(self, task: int) -> None:
        driver = self._driver
        driver.wait(self.stage, [task])
        if self._epoch not in (None, driver.epoch):
            raise Inconsistent(
                "A worker was lost, and its part came out differently the second time, so the rest "
                "would not agree with the records already read. Use collect(), or save() first."
            )
        self._epoch = driver.epoch
        if driver.limits.skipped_too_many:
            driver.limits.check_skipped(self._passed | self._needed(range(task + 1)))

    def _needed(self, tasks: range) -> set[tuple[str, int]]:
        needed = needed_tasks(self.stage, tasks, lambda stage: ())
        return {(stage.id, task) for stage, task in needed}

    def _needs(self, task: int, failed: TaskFailed) -> bool:
        return (failed.stage, failed.task) in self._needed(range(task, task + 1))
