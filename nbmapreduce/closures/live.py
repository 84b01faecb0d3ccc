"""Giving each task its local modules as they were captured, whatever ran in the process before.

The captured values stay in place for as long as no task changes them. Caches outlast a change.
"""

import importlib
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from nbmapreduce.closures import classes, importer, lending, rebuild, stand_ins
from nbmapreduce.closures.changes import shared_value_changed
from nbmapreduce.closures.closure import classes_lock
from nbmapreduce.closures.importer import ShippedModule
from nbmapreduce.closures.rebuild import Fetch
from nbmapreduce.closures.scope import JobValues, TaskScope
from nbmapreduce.closures.slots import ABSENT, Behind, Slot, State, outline
from nbmapreduce.closures.watching import CacheWatch, StateWatch
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.stages import inputs_first

WAKE_UP = 0.2  # seconds; a waiting thread must be able to notice that its task was cancelled


class _Live:
    """One version of a module in this process."""

    def __init__(self, shipped: ShippedModule) -> None:
        self.shipped, self.state = shipped, State(**shipped.state)
        self._written = set(self.state.written)
        self.alone = bool(self._written)  # a task cannot share it with other threads
        self.needs_import = False  # loading the values again would not put everything back
        self._module: ModuleType | None = None
        self._caches = [slot for slot in self.state.slots if slot.use in ("lazy", "memo")]
        self._values: dict[Slot, Any] = {}
        self.stale, self._loads = True, 0
        self._after: dict[str, tuple[_Live, int]] = {}  # with the load that this one refers to
        self._users, self._overlapped = 0, False
        self._job: weakref.ref[JobValues] | None = None  # of the last task since the load

    def is_stale(self, job: JobValues) -> bool:
        if self.stale or sys.modules.get(self.shipped.name) is not self._module:
            return True
        if any(_live[n] is not it or it._loads != loads for n, (it, loads) in self._after.items()):
            return True
        if self._watch.unchecked and not self.last_ran(job):
            self.stale = self._watch.differs()
        return self.stale

    def last_ran(self, job: JobValues) -> bool:
        return self._job is not None and self._job() is job

    def load(self, module: ModuleType, fetch: Fetch, scope: TaskScope) -> None:
        state, name = self.state, self.shipped.name
        if module is not self._module:
            self._module, self._values, self._cache_watch = module, {}, CacheWatch(_caches_of)
            self._stand_ins: dict[Slot, object] = {}
            self._notices: list[str] = []  # for every task
            self._used: set[str] = set()  # notices for the tasks now running
            for slot, behind in () if scope.in_notebook else state.behind.items():
                self._stand_in(module, slot, behind)
        large_before, scope.large, variables_before = scope.large, {}, len(scope.variables)
        with classes_lock(state.stateful):
            loaded = rebuild.load(state.data, fetch, state.stateful)
        # Functions of the notebook have variables too, of which each task gets a fresh copy.
        self._for_one_task = len(scope.variables) > variables_before
        self.alone |= self._for_one_task
        fresh = {s: loaded[s.label(name)] for s in state.slots if s.label(name) in loaded}
        for slot, value in fresh.items():  # the import's own text may be interned
            if type(value) is str and type(present := slot.get(module)) is str and present == value:
                fresh[slot] = present
        fresh[Slot((), rebuild.INDIVIDUALS, "borrowed")] = loaded[rebuild.INDIVIDUALS]
        data = {slot: value for slot, value in fresh.items() if slot not in self._caches}
        self._captured = set(fresh)
        self._values = fresh | {s: self._values[s] for s in self._caches if s in self._values}
        self._values |= self._stand_ins
        imported = [s for s in state.slots if s not in self._values and s not in self._caches]
        # Values that outlast the task are the module's alone, and it watches them itself.
        filled = {id(value) for slot, value in fresh.items() if slot in self._caches}
        large, scope.large = scope.large, large_before
        for blob_id, held in large.items():
            if self._for_one_task and id(held.value) not in filled:
                scope.large[blob_id] = held
            elif blob_id not in large_before:
                scope.job.large.pop(blob_id, None)
        shared = {id(held.value) for held in scope.large.values()}
        imported = [] if scope.in_notebook else imported
        self._watch = StateWatch(module, data, imported, shared, self._written, _caches_of)
        self._after = {n: (_live[n], _live[n]._loads) for n in state.after if n in _live}
        self._loads += 1
        self.stale = self._overlapped = False
        self._job = None

    def _stand_in(self, module: ModuleType, slot: Slot, behind: Behind) -> None:
        label, own = slot.label(module.__name__), slot.get(module)
        notice = stand_ins.warning_of_own(label, behind.problem)
        replaced = type(own).__name__ != behind.kind and not classes.is_constant(own)
        if behind.outline is None or replaced:
            self._stand_ins[slot] = stand_ins.missing(label, behind.problem)
        elif outline(own, _caches_of) == behind.outline:
            return
        elif classes.is_constant(own):  # nothing can stand in for None
            self._notices.append(notice)
        else:
            self._stand_ins[slot] = stand_ins.workers_own(own, lambda: self._used.add(notice))

    def lend(self, scope: TaskScope) -> None:
        """For one task. The notebook's own module gets its values back at the end."""
        module = self._module
        assert module
        if scope.in_notebook:
            scope.cleanup.callback(lending.lend(module, self._values))
        elif self._job is None:
            for slot, value in self._values.items():
                slot.put(module, value)
        spec = module.__spec__
        self._job = weakref.ref(scope.job)
        self._users += 1
        self._overlapped |= self._users > 1
        self._watch.begin()
        checked = False

        def check() -> list[str]:
            nonlocal checked
            checked = True
            return [*self._check(module), *self._notices, *sorted(self._used)]

        def end() -> None:
            if not checked:  # it failed, perhaps halfway through a change
                with suppress(OSError, UsageError):
                    check()
            with _gate:
                self._users -= 1
                if not self._users:
                    self._used.clear()
                if module.__spec__ is not spec:  # a cell has reloaded it meanwhile
                    self._module = None
                    return
                self._values |= {s: s.get(module) for s in self._caches if s in self._values}
                for slot in self._watch.new_variables():
                    if not callable(slot.get(module)):  # code that it generated may be in use
                        slot.put(module, ABSENT)

        scope.checks.append(check)
        scope.cleanup.callback(end)

    def _check(self, module: ModuleType) -> list[str]:
        """An OSError has the task run again, now that this process knows better."""
        change = self._watch.change()
        self.stale |= self._for_one_task or change is not None
        self.needs_import |= bool(change and change.in_imported)
        if spoiled := self._cache_watch.changed({s: s.get(module) for s in self._caches}):
            self._empty(self._caches)
            self._caches, self.alone = [], True
            label = spoiled.label(module.__name__)
            raise OSError(f"`{label}` looked like a cache, but a task changed what it holds.")
        if not (change and change.slots):
            return []
        label = change.slots[0].label(module.__name__)
        self._written.update(slot.name for slot in change.slots)
        self.alone = True
        for each in list(_live.values()):  # what a memo holds may follow from the change
            each._empty([slot for slot in each._caches if slot.use == "memo"])
        if change.late:
            raise shared_value_changed(label)
        if self._overlapped:
            raise OSError(f"`{label}` changed while several tasks shared it.")
        return change.warnings

    def _empty(self, caches: list[Slot]) -> None:
        for slot in caches if self._module else ():
            self._values.pop(slot, None)
            self.stale = True
            self.needs_import |= slot not in self._captured


_live: dict[str, _Live] = {}
# A module is one object per process. So a task that replaces or changes one waits for the tasks
# of other threads, and has them wait. Each entry is a task's thread, and whether it runs alone.
_running: dict[object, tuple[threading.Thread, bool]] = {}
_gate = threading.Condition()


def _caches_of(module: str) -> Collection[str] | None:
    return _live[module].state.caches if module in _live else None


def activate(modules: Mapping[str, ShippedModule], fetch: Fetch, scope: TaskScope) -> None:
    """Import the modules and give them their state, for the length of the task."""
    with _gate:
        while not _may_start(modules, scope):
            _gate.wait(WAKE_UP)
        if scope.in_notebook and any(
            _live[n].shipped != modules[n] for n in _live.keys() & modules
        ):
            _live.clear()  # as a worker imports them all again: a cache may follow from any
        for name, shipped in modules.items():
            if name not in _live or _live[name].shipped != shipped:
                _live[name] = _Live(shipped)
            _live[name].shipped = shipped  # the job's own, which its next task compares at once
        lives = [_live[name] for name in _in_order(modules)]
        if any(live.needs_import for live in lives) and not scope.in_notebook:
            importer.forget_imports()
            for live in _live.values():
                live.needs_import = False
        importer.offer(list(modules.values()), scope.in_notebook)
        entry = object()
        scope.cleanup.callback(_leave, entry)
        _running[entry] = threading.current_thread(), True
        _lend(lives, fetch, scope)
        alone = scope.in_notebook or any(live.alone for live in lives)
        _running[entry] = threading.current_thread(), alone


def _may_start(modules: Mapping[str, ShippedModule], scope: TaskScope) -> bool:
    own = threading.current_thread()
    others = [alone for it, alone in _running.values() if it is not own and it.is_alive()]
    if not others:
        return True
    if any(others) or scope.in_notebook or importer.would_replace(modules.values()):
        return False
    for name, shipped in modules.items():
        state, live = State(**shipped.state), _live.get(name)
        if state.written or (live and (live.alone or live.needs_import)):
            return False
        if state.data and (live is None or live.is_stale(scope.job)):
            return False
    return True


def _leave(entry: object) -> None:
    with _gate:
        _running.pop(entry, None)
        _gate.notify_all()


def _in_order(modules: Mapping[str, ShippedModule]) -> list[str]:
    """Each after those whose variables it refers to."""

    def earlier(name: str | None) -> list[str]:
        return [n for n in (_live[name].state.after if name else modules) if n in modules]

    return [name for name in inputs_first(None, earlier, lambda _: False) if name]


def _lend(lives: list[_Live], fetch: Fetch, scope: TaskScope) -> None:
    imported = {}
    # All of them first, since importing one may change another, as it did in the notebook.
    for live in lives:
        if live.state.data:
            for other in () if live.shipped.name in sys.modules else _live.values():
                other.stale = True
            with suppress(ImportError):  # a task that needs it will say so
                imported[live] = importlib.import_module(live.shipped.name)
    scope.cleanup.callback(
        _unloader([live for live in lives if live not in imported], lives, scope)
    )
    for live, module in imported.items():
        if scope.in_notebook and not live.last_ran(scope.job):
            from nbmapreduce.closures.variables import require_same_code

            require_same_code(live.shipped, live.state)
        if live.is_stale(scope.job):
            live.load(module, fetch, scope)
        live.lend(scope)


def _unloader(bare: list[_Live], lives: list[_Live], scope: TaskScope) -> Callable[[], None]:
    """For modules that only tasks import: no state was captured, but importing again gives it."""
    names = [live.shipped.name for live in bare]
    names = [name for name in names if not (scope.in_notebook and name in sys.modules)]

    def unload() -> None:
        # One may also have entered itself in the state of another, which is about to be put back.
        if any(live.state.written if live in bare else live.stale for live in lives):
            importer.unload(names)

    return unload
