"""What every executor shares: it is a context manager, and knows whether it has stopped."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Self

from nbmapreduce.core.seams.stages import Executor


class BaseExecutor(Executor, ABC):
    """The current executor is the newest that has not stopped, so leaving a block restores one."""

    cluster_id = ""
    stopped = False
    in_block = False
    retired = False  # replaced: it takes no new job, and stops with the last that runs
    role: object = None  # outside `with` blocks, a new executor replaces those with its role

    @cached_property
    def running_jobs(self) -> list[str]:
        return []

    @abstractmethod
    def _shut_down(self) -> None: ...

    def stop(self) -> None:
        """End the jobs, and whatever this object started."""
        if not self.stopped:
            self.stopped = True
            self._shut_down()

    def retire(self) -> None:
        self.retired = True
        if not self.running_jobs:
            self.stop()

    def end_job(self, name: str) -> None:
        self.running_jobs.remove(name)
        if self.retired and not self.running_jobs:
            self.stop()

    def __enter__(self) -> Self:
        self.in_block = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
