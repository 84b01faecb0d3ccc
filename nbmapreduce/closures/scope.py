"""What one task has loaded, and what the tasks of one job share in a process."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from nbmapreduce.closures.changes import LargeValue, Variable
from nbmapreduce.core.stages import new_id

PROCESS = new_id()  # tells a task whether it runs in the process that declared its job
RECENT_JOBS = 2  # a background job and a cell's job may take turns in one process


class JobValues:
    def __init__(self) -> None:
        self.large: dict[str, LargeValue] = {}
        self.classes: set[type] = set()  # kept alive
        self.setup: dict[str, Any] = {}  # opened blobs, by id
        self.lock = threading.RLock()


_jobs: OrderedDict[str, JobValues] = OrderedDict()
_jobs_lock = threading.Lock()
# A class is one object per process, so threads whose tasks give it their own state take turns.
_class_state_lock = threading.RLock()


class TaskScope:
    def __init__(self, job: JobValues, in_notebook: bool, cleanup: ExitStack) -> None:
        self.job, self.in_notebook = job, in_notebook
        self.variables: dict[tuple[int, str], Variable] = {}  # by owner and name
        self.large: dict[str, LargeValue] = {}
        self.checks: list[Callable[[], list[str]]] = []  # more of what `changes` does
        self.cleanup = cleanup
        self._borrowed: set[type] = set()

    def take_turn(self) -> None:
        self.cleanup.enter_context(_class_state_lock)

    def borrow(self, cls: type) -> None:
        """Put the attributes of the notebook's own class back when the task ends."""
        if cls not in self._borrowed:
            self._borrowed.add(cls)
            self.cleanup.callback(_restore, cls, dict(vars(cls)))

    def changes(self) -> list[str]:
        """Warnings about what the task did to captured values. Raises if it changed a large one."""
        warnings = [warning for check in list(self.checks) for warning in check()]
        for value in self.large.values():
            value.check()
        warnings += [each.warning() for each in self.variables.values() if each.changed()]
        return list(dict.fromkeys(warnings))


def _restore(cls: type, attributes: dict[str, object]) -> None:
    for name in vars(cls).keys() - attributes.keys():
        type.__delattr__(cls, name)
    for name, value in attributes.items():
        if name not in vars(cls) or vars(cls)[name] is not value:
            type.__setattr__(cls, name, value)


current_scope: ContextVar[TaskScope | None] = ContextVar("task_scope", default=None)


def in_notebook() -> bool:
    scope = current_scope.get()
    return scope is None or scope.in_notebook


def at_task_end(cleanup: Callable[[], object]) -> None:
    """For a generator's resources: a traceback can keep its `finally` from running."""
    if scope := current_scope.get():
        scope.cleanup.callback(cleanup)


def forget_job(job_id: str) -> None:
    """Let go of what its tasks share in this process. A later task loads it again."""
    with _jobs_lock:
        _jobs.pop(job_id, None)


@contextmanager
def task_scope(job_id: str, in_notebook: bool) -> Iterator[TaskScope]:
    """Surrounds one task. `in_notebook` says that this process declared the job."""
    with _jobs_lock:
        job = _jobs.setdefault(job_id, JobValues())
        _jobs.move_to_end(job_id)
        if len(_jobs) > RECENT_JOBS:
            _jobs.popitem(last=False)
    with ExitStack() as cleanup:
        scope = TaskScope(job, in_notebook, cleanup)
        cleanup.callback(current_scope.reset, current_scope.set(scope))
        yield scope
