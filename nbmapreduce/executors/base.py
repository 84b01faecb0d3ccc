"""What every executor shares: it is a context manager, and knows whether it has stopped."""

from abc import ABC, abstractmethod
from typing import Self

from nbmapreduce.core.seams.stages import Executor


class BaseExecutor(Executor, ABC):
    """The current executor is the newest that has not stopped, so leaving a block restores one."""

    stopped = False
    in_block = False

    @abstractmethod
    def _shut_down(self) -> None: ...

    def stop(self) -> None:
        """End the jobs, and whatever this object started."""
        if not self.stopped:
            self.stopped = True
            self._shut_down()

    def __enter__(self) -> Self:
        self.in_block = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
