"""What a user's function can ask about, and add to, the task that runs it."""

import dataclasses
import numbers
import threading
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
    stage: str = dataclasses.field(default="", repr=False, kw_only=True)  # its id
    path: str | None = None  # the file being read
    counters: dict[str, int | float] = dataclasses.field(default_factory=dict, repr=False)
    accumulated: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    warnings: list[str] = dataclasses.field(default_factory=list, repr=False)  # for the notebook
    # The names that joins gave to columns, by "join column". A stage's tasks must agree on them.
    renamed: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    # Called while waiting on something slow, so that the task reports progress and can be stopped.
    tick: Callable[[], None] = dataclasses.field(default=lambda: None, repr=False)

    @property
    def partition(self) -> int:
        outside.note("partition")
        return self._partition


running_task: ContextVar[TaskContext | None] = ContextVar("running_task", default=None)
_counting = threading.Lock()


def task() -> TaskContext:
    """The running task, with its `partition`, `attempt` and input `path`."""
    if context := running_task.get():
        return context
    first, *others = _tasks_of_thread()
    if any(other.id != first.id for other in others):
        raise UsageError(
            "Several tasks run in this process, and a thread does not know which it works for. "
            "Call mr.task() in the function that starts the thread, and pass on what you need."
        )
    return first


def _tasks_of_thread() -> list[TaskContext]:
    if tasks := outside.tasks_of_thread():
        return tasks
    raise UsageError(
        "mr.task() and mr.increment() work only inside a function that a job is running. "
        "To try the function on a few records, use mr.from_items(records).map(function)."
    )


def increment(name: str, by: int | float = 1) -> None:
    """Add to a counter. A task counts once, however often it was attempted."""
    if type(by) is not int and type(by) is not float:
        if not isinstance(by, numbers.Real):
            raise UsageError(f"mr.increment adds an int or a float, not {by!r}.")
        by = int(by) if isinstance(by, numbers.Integral) else float(by)
    if not isinstance(name, str):
        raise UsageError(f"A counter's name is text, not {name!r}.")
    counters = (running_task.get() or _tasks_of_thread()[0]).counters
    with _counting:
        counters[name] = counters.get(name, 0) + by
