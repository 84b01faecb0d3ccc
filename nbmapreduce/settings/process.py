"""Taking the notebook's settings when a job starts, and giving them to a process for each task."""

import os
import pickle
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from nbmapreduce.core import generators
from nbmapreduce.settings import environment, imports, table

# Pickled values, by their installed module and their name in it. An empty one is only put back.
ModuleValues = Mapping[tuple[str, str], bytes]

_PER_THREAD = [name for name, setting in table.SETTINGS.items() if setting.per_thread]
_PER_PROCESS = [name for name in table.SETTINGS if name not in _PER_THREAD]
_ABSENT = object()


class Snapshot(NamedTuple):
    variables: environment.Changes
    time_zone: str | None
    per_process: dict[str, Any]
    per_thread: dict[str, Any]
    # By stage id. What a cache has lost is computed again as it was computed first.
    earlier: Mapping[str, "Snapshot"] = {}

    def of_stage(self, stage: str) -> "Snapshot":
        if (then := self.earlier.get(stage)) is None:
            return self
        untouched = {name: (first, first) for name, (first, _) in self.variables.items()}
        return then._replace(variables=untouched | then.variables)

    def __repr__(self) -> str:
        return "<the notebook's settings>"  # variables may be secrets


def snapshot() -> Snapshot:
    with _process.lock:
        own = _process.variables  # not None while a background job's task runs in the notebook
        return Snapshot(
            environment.changes(own),
            environment.time_zone(os.environ if own is None else own),
            table.read(_PER_PROCESS),
            table.read(_PER_THREAD),
        )


class _Process:
    """The settings that all threads share. The first task in saves them; the last out restores."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.tasks = 0
        self.job = ""
        self.variables: dict[str, str] | None = None  # its own, while a job's are in force
        self._values: dict[str, Any] = {}
        self._replaced: dict[tuple[str, str], object] = {}
        self._given: dict[tuple[str, str], bytes] = {}

    def enter(self, job: str, wanted: Snapshot, module_values: ModuleValues) -> None:
        if self.variables is None:
            self.variables, self._values = dict(environment.current()), table.read(_PER_PROCESS)
            environment.note_cells(self.variables)
            generators.intercept()
        self.tasks += 1
        # Tasks of one job that overlap must not undo what each other has just set.
        if self.tasks == 1 or job != self.job:
            self.job = ""
            self._restore_modules()
            self._set_variables(self.variables, wanted)
            table.write(self._values | wanted.per_process, table.read(_PER_PROCESS))
            self.job = job
        for key, data in module_values.items() - self._given.items():
            variables = vars(import_module(key[0]))
            self._replaced.setdefault(key, variables.get(key[1], _ABSENT))
            self._given[key] = data
            if data:
                variables[key[1]] = pickle.loads(data)

    def _set_variables(self, own: dict[str, str], wanted: Snapshot) -> None:
        variables = environment.changed(own, wanted.variables)
        if wanted.time_zone and wanted.time_zone != environment.time_zone(variables):
            variables["TZ"] = wanted.time_zone
        environment.replace(variables)

    def leave(self, restore: bool) -> None:
        self.tasks -= 1
        if self.tasks:
            return
        self._restore_modules()
        if restore and self.variables is not None:
            generators.release()
            own, self.variables = self.variables, None
            environment.replace(own)
            environment.note_cells(None)
            table.write(self._values, table.read(_PER_PROCESS))
            imports.stop_waiting()

    def _restore_modules(self) -> None:
        self._given.clear()
        while self._replaced:
            (module, name), value = self._replaced.popitem()
            variables = vars(import_module(module))
            if value is _ABSENT:
                variables.pop(name, None)
            else:
                variables[name] = value


_process = _Process()


def own_environment() -> dict[str, str]:
    """This process's environment, without any job's changes."""
    with _process.lock:
        return dict(os.environ if _process.variables is None else _process.variables)


@contextmanager
def applied(
    job: str, wanted: Snapshot, module_values: ModuleValues, owns_process: bool
) -> Iterator[None]:
    """Surrounds one task. A process that runs nothing but tasks need not get its own back.

    The executor must not let tasks of different jobs overlap in one process.
    """
    try:
        with _process.lock:
            _process.enter(job, wanted, module_values)
        own = table.read(_PER_THREAD)
        try:
            table.write(wanted.per_thread, own)
            yield
        finally:
            if not owns_process:
                table.write(own, table.read(_PER_THREAD))
    finally:
        with _process.lock:
            _process.leave(restore=not owns_process)
