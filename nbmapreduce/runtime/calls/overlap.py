"""What a stage's tasks share while they wait side by side in one process.

A process has one copy of each class and module, so they also share their functions and captured
values. Those are checked when the last task leaves, since no call may run during a replay.
"""

import contextvars
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from nbmapreduce import closures
from nbmapreduce.closures.scope import JobValues, TaskScope, current_scope
from nbmapreduce.core import outside
from nbmapreduce.plan.steps import MOST_WAITING_TASKS, Calls
from nbmapreduce.runtime.calls.caller import Caller, Pace
from nbmapreduce.runtime.workspace import Workspace

_paces: weakref.WeakKeyDictionary[JobValues, dict[str, Pace]] = weakref.WeakKeyDictionary()
_overlaps: dict[tuple[str, str], "Overlap"] = {}  # by job and stage
_lock = threading.Lock()
_current: contextvars.ContextVar["Overlap"] = contextvars.ContextVar("overlap")


class Overlap:
    def __init__(self) -> None:
        self.turn = threading.Lock()  # only the calls overlap: the tasks work one at a time
        self.tasks = 0
        self._scope: TaskScope | None = None
        self._undo = ExitStack()
        self._context = contextvars.copy_context()  # any thread may be the one to end the scope
        self._callers: dict[str, Caller] = {}
        self._recorders: dict[str, closures.CallRecorder] = {}  # one for each function
        # Of the tasks that have not reported. What their calls read may have gone into a memo.
        self._watches: list[outside.Watch] = []

    @property
    def has_room(self) -> bool:
        return self.tasks < MOST_WAITING_TASKS

    def caller(self, calls: Calls) -> Caller:
        assert self._scope
        with _lock:
            if calls.id not in self._callers:
                pace = _paces.setdefault(self._scope.job, {}).setdefault(calls.id, Pace(calls.rate))
                self._callers[calls.id] = Caller(calls, pace)
                self._undo.callback(self._callers[calls.id].close)
            return self._callers[calls.id]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The other tasks may work meanwhile."""
        self.turn.release()
        try:
            yield
        finally:
            self.turn.acquire()

    def visit(self, workspace: Workspace, open_scope: Callable[[], Any]) -> Iterator[None]:
        """Yields once, for the length of a task."""
        self.tasks += 1
        self._watches.append(outside.so_far())
        succeeded = False
        with ExitStack() as undo:
            undo.callback(_current.reset, _current.set(self))
            try:
                if self._scope is None:
                    self._scope = self._context.run(self._undo.enter_context, open_scope())
                    self._scope.is_shared = True
                undo.callback(current_scope.reset, current_scope.set(self._scope))
                with ExitStack() as cleanup:
                    share: Any = _Share(self._scope, cleanup)
                    cleanup.callback(current_scope.reset, current_scope.set(share))
                    yield
                succeeded = True
            finally:
                self._leave(workspace, succeeded)

    def _leave(self, workspace: Workspace, succeeded: bool) -> None:
        self.tasks -= 1
        own = outside.so_far()
        for watch in self._watches:
            own.absorb(watch)
        if succeeded:
            self._watches.remove(own)
        for recorder in workspace.recorders:
            known = self._recorders.get(recorder.closure.id)
            if known is None or len(recorder.calls) > len(known.calls):
                self._recorders[recorder.closure.id] = recorder
        if self.tasks:
            return
        try:
            if succeeded and self._scope:
                recorders = list(self._recorders.values())
                warnings = closures.check_state(self._scope, recorders, workspace.unobserved)
                workspace.report.warnings += warnings
        finally:
            try:
                self._context.run(self._undo.close)
            finally:
                del _overlaps[workspace.spec.job, workspace.spec.stage]


class _Share:
    """One task's use of the shared scope. Only what it cleans up at its end is its own."""

    def __init__(self, scope: TaskScope, cleanup: ExitStack) -> None:
        self._scope, self.cleanup = scope, cleanup

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scope, name)


def current() -> Overlap:
    return _current.get()


@contextmanager
def joined(workspace: Workspace, open_scope: Callable[[], Any]) -> Iterator[None]:
    """Surrounds one task. `open_scope` gives a context manager for a scope that is ready to use."""
    key = workspace.spec.job, workspace.spec.stage
    while True:
        with _lock:
            overlap = _overlaps.get(key) or _overlaps.setdefault(key, Overlap())
        with overlap.turn:
            if _overlaps.get(key) is overlap:  # otherwise its last task has just left
                yield from overlap.visit(workspace, open_scope)
                return
