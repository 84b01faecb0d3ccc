"""What one task has loaded, and what a process keeps of that for the job's later tasks."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from nbmapreduce.closures import spares
from nbmapreduce.closures.changes import THOROUGH_TASKS, Namespace
from nbmapreduce.closures.origins import Origins
from nbmapreduce.closures.patches import Patch, assign
from nbmapreduce.core import outside
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.core.turn import Turn

PROCESS = new_id()  # tells a task whether it runs in the process that declared its job
RECENT_JOBS = 2  # a background job and a cell's job may take turns in one process


class Loaded:
    """One copy of a function, of a class's definition or of a module's state."""

    def __init__(self) -> None:
        self.value: Any = None
        self.namespaces: dict[int, Namespace] = {}  # by their owner's id
        self.attached: list[Namespace] = []  # of classes and modules, which any step may reach
        self.patched: list[Any] = []  # the notebook's own, among those classes and modules
        self.large: set[str] = set()  # the ids of its blobs over 1 MB
        self.assigns = False  # some of its code assigns to a variable or attribute that outlasts it
        self.setup: Hashable = None  # the classes and modules that it was loaded among
        self.tasks = 0  # of the latest job
        self.is_quiet = False  # its latest task changed nothing
        self.memos: dict[tuple[Namespace, str], None] = {}  # the variables that its calls changed
        self.origins: Origins | None = None  # of its memos
        self.checkpoints: list[Any] = []  # of its state, before and after its first call
        self.dirty = False  # it is not as it was captured, and no memo explains that
        self.key: Hashable = None  # the same for each copy of one capture
        # Each hears after a task whether its changes, if any, proved harmless.
        self.on_release: list[Callable[[bool], None]] = []

    def is_due(self) -> bool:
        """Whether its large values are compared in full after the latest task."""
        return self.tasks in THOROUGH_TASKS


class JobValues:
    def __init__(self) -> None:
        self.large: dict[str, Any] = {}  # by blob id
        self.classes: set[type] = set()  # kept alive
        self.setup: dict[str, Any] = {}  # opened blobs, by id
        self.kept: dict[Hashable, list[Loaded]] = {}  # copies that no task is using
        self.repeatable: set[str] = set()  # functions that answer the same from a fresh copy
        self.searches: dict[str, int] = {}  # by function, the tasks spent looking for a rare change
        self.running: set[TaskScope] = set()
        self.lock = threading.RLock()

    def give_up(self, blob_id: str) -> bool:
        """Let another job have a large value, unless a task may be using it."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            if not self.running and self.large.pop(blob_id, None) is not None:
                self.kept.clear()
            return not self.running and blob_id not in self.large
        finally:
            self.lock.release()

    def free_large_values(self) -> None:
        """A function and its globals form a cycle, which would hold them until a collection."""
        with self.lock:
            large = set(map(id, self.large.values()))
            copies = [loaded for free in self.kept.values() for loaded in free]
            self.kept.clear()
            self.large.clear()
        for namespace in (each for loaded in copies for each in loaded.namespaces.values()):
            if isinstance(namespace.owner, dict):
                for name in [
                    name for name, value in namespace.read().items() if id(value) in large
                ]:
                    del namespace.owner[name]


_jobs: OrderedDict[str, JobValues] = OrderedDict()
_jobs_lock = threading.Lock()
# Threads whose tasks give a class or module their own state take turns.
_turn = Turn()
_defining = threading.RLock()


class TaskScope:
    def __init__(self, job: JobValues, in_notebook: bool, cleanup: ExitStack) -> None:
        self.job, self.in_notebook, self.cleanup = job, in_notebook, cleanup
        outer = current_scope.get()
        # A scope inside a task of the same job is for trial calls, and must leave no trace.
        self.is_trial = outer is not None and outer.job is job
        self.is_shared = False  # by overlapping tasks, which then use one copy of each function
        self.settings: object = None  # all of the notebook's that a function could read
        self._outer = outer
        self.loaded: list[Loaded] = []
        self.namespaces: dict[int, Namespace] = {}  # a class follows the copy that was loaded last
        self.patches: dict[int, Patch] = {}
        self.setup: Hashable = None
        self.install_again: Callable[[], None] = lambda: None
        self.refusals: list[Exception] = []  # which fail the task even if its function catches them
        self.checked = False  # the task's changes have been looked into
        self._keys: dict[Loaded, Hashable] = {}
        self._users: set[outside.Watch] = set()  # of the tasks that took a copy

    def take_turn(self) -> None:
        if self._outer:
            self._outer.take_turn()
        else:
            _turn.take(self, self.cleanup)

    def patch(self, owner: Any) -> Patch:
        """Put the attributes of a class or module back when the task ends."""
        if id(owner) not in self.patches:
            self.patches[id(owner)] = Patch(owner)
            self.cleanup.callback(self.patches[id(owner)].undo)
        return self.patches[id(owner)]

    def watch(self, loaded: Loaded) -> None:
        loaded.tasks += 1
        self.loaded.append(loaded)
        self.namespaces |= loaded.namespaces

    def resume(self, loaded: Loaded) -> None:
        """Go on with a copy that an earlier task loaded."""
        for owner in loaded.patched:
            self.patch(owner)
        for namespace in loaded.attached:
            values = {name: variable.value for name, variable in namespace.variables.items()}
            added = (
                namespace.read().keys() - values.keys() if isinstance(namespace.owner, type) else ()
            )
            assign(namespace.owner, values, added)
        self.watch(loaded)

    def kept(self, key: Hashable, load: Callable[[], Loaded], fresh: bool = False) -> Loaded:
        """A copy for this task alone. It is an earlier task's, with its memos, if one is free."""
        self._users.add(outside.so_far())
        for each, its_key in self._keys.items() if self.is_shared and not fresh else ():
            if its_key == key:
                return each
        with self.job.lock:
            free = self.job.kept.get(key)
            loaded = free.pop() if free and not fresh else None
        if loaded and loaded.setup == self.setup:
            self.resume(loaded)
            if loaded.origins:
                loaded.origins.report()
        else:
            loaded = load()
            loaded.setup = self.setup
        self._keys[loaded] = loaded.key = key
        return loaded

    def namespaces_of(self, loaded: Loaded) -> list[Namespace]:
        return [
            namespace
            for key, namespace in loaded.namespaces.items()
            if self.namespaces[key] is namespace
        ]

    def discard(self, loaded: Loaded) -> None:
        """Have the next task start afresh."""
        loaded.dirty = True
        with self.job.lock:
            for blob_id in loaded.large & self.job.large.keys():
                del self.job.large[blob_id]
                self.job.kept.clear()  # other copies may share that value

    def end(self) -> None:
        for loaded in () if self.checked else self.loaded:  # it failed, perhaps amid a change
            if not loaded.dirty and any(
                namespace.changed() for namespace in self.namespaces_of(loaded)
            ):
                self.discard(loaded)

    def release(self) -> None:
        has_memos = any(each.memos or each.on_release for each in self._keys)
        with self.job.lock:
            for loaded, key in self._keys.items():
                if has_memos:  # a function may have filled one in its class
                    loaded.origins = loaded.origins or Origins()
                    for watch in self._users:
                        loaded.origins.add(watch)
                for listener in loaded.on_release:
                    listener(self.checked and not loaded.dirty)
                if not loaded.dirty and loaded.large <= self.job.large.keys():
                    self.job.kept.setdefault(key, []).append(loaded)
        self.install_again = lambda: None  # it refers to the task's host


current_scope: ContextVar[TaskScope | None] = ContextVar("task_scope", default=None)


def in_notebook() -> bool:
    scope = current_scope.get()
    return scope is None or scope.in_notebook


def classes_lock(stateful: bool) -> threading.RLock:
    """Keeps other threads from seeing a class half made. A task takes its turn first."""
    if stateful and (scope := current_scope.get()):
        scope.take_turn()
    return _defining


def may_share_state() -> bool:
    """Whether one of the running task's functions could change what another has captured."""
    scope = current_scope.get()
    return scope is not None and any(each.assigns or each.attached for each in scope.loaded)


def at_task_end(cleanup: Callable[[], object]) -> None:
    """For a generator's resources: a traceback can keep its `finally` from running."""
    if scope := current_scope.get():
        scope.cleanup.callback(cleanup)


def forget_job(job_id: str) -> None:
    """Let go of what its tasks share in this process. A later task loads it again."""
    with _jobs_lock:
        if job := _jobs.pop(job_id, None):
            spares.forget(job)


@contextmanager
def task_scope(job_id: str, in_notebook: bool) -> Iterator[TaskScope]:
    """Surrounds one task. `in_notebook` says that this process declared the job."""
    with _jobs_lock:
        if job_id not in _jobs:
            spares.job_began()
        job = _jobs.setdefault(job_id, JobValues())
        _jobs.move_to_end(job_id)
        if len(_jobs) > RECENT_JOBS:
            _, oldest = _jobs.popitem(last=False)
            if oldest.large and not in_notebook:
                oldest.free_large_values()
    with ExitStack() as cleanup:
        scope = TaskScope(job, in_notebook, cleanup)
        with job.lock:
            job.running.add(scope)
        cleanup.callback(job.running.discard, scope)
        cleanup.callback(current_scope.reset, current_scope.set(scope))
        cleanup.callback(scope.release)
        try:
            yield scope
        finally:
            scope.end()
