"""What a user's function can ask about, and add to, the task that runs it."""

import dataclasses
import numbers
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from nbmapreduce.core import outside
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.tasks import TaskHost


@dataclasses.dataclass
class TaskContext:
    _partition: int
    attempt: int
    id: str  # unique to this attempt, and safe in a file name
    host: TaskHost = dataclasses.field(repr=False)
    path: str | None = None  # the file being read
    counters: dict[str, int | float] = dataclasses.field(default_factory=dict, repr=False)
    accumulated: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    # Called while waiting on something slow, so that the task reports progress and can be stopped.
    tick: Callable[[], None] = dataclasses.field(default=lambda: None, repr=False)

    @property
    def partition(self) -> int:
        outside.note("partition")
        return self._partition


running_task: ContextVar[TaskContext | None] = ContextVar("running_task", default=None)


def task() -> TaskContext:
    """The running task, with its `partition`, `attempt` and input `path`."""
    context = running_task.get()
    if context is None:
        raise UsageError(
            "mr.task() and mr.increment() work only inside a function that a job is running. "
            "To try the function on a few records, use mr.from_items(records).map(function)."
        )
    return context


def increment(name: str, by: int | float = 1) -> None:
    """Add to a counter. A task counts once, however often it was attempted."""
    if type(by) is not int and type(by) is not float:
        if not isinstance(by, numbers.Real):
            raise UsageError(f"mr.increment adds an int or a float, not {by!r}.")
        by = int(by) if isinstance(by, numbers.Integral) else float(by)
    if not isinstance(name, str):
        raise UsageError(f"A counter's name is text, not {name!r}.")
    counters = task().counters
    counters[name] = counters.get(name, 0) + by
