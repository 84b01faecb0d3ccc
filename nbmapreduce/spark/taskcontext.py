"""`TaskContext`: Spark's names for `mr.task()`."""

from nbmapreduce.core.context import running_task, task


class TaskContext:
    @classmethod
    def get(cls) -> "TaskContext | None":
        """None outside a task."""
        return cls() if running_task.get() else None

    def partitionId(self) -> int:
        return task().partition

    def attemptNumber(self) -> int:
        return task().attempt
