"""Importing local modules for a task, and giving them the variables that were captured.

A process keeps a module's state, with its memos, until a job brings another version of any module.
"""

import ast
import importlib
import operator
import sys
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple

from nbmapreduce.closures import rebuild
from nbmapreduce.closures.changes import Namespace, Snapshot
from nbmapreduce.closures.classes import attributes_of
from nbmapreduce.closures.modules import importer
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.closures.origins import Origins, keys_in
from nbmapreduce.closures.patches import assign
from nbmapreduce.closures.rebuild import Fetch
from nbmapreduce.closures.scope import JobValues, Loaded, TaskScope, classes_lock, current_scope
from nbmapreduce.core import outside
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.named_paths import Listing, note_named
from nbmapreduce.core.seams.stages import inputs_first

# The way from a module to a value: attributes, and a dict's keys as tuples of one.
Path = tuple[str | tuple[Any], ...]
_ABSENT = object()


class Unpicklable(NamedTuple):
    """A value that cannot be pickled. A worker has the one that its own import makes."""

    kind: str  # its type's name
    problem: str
    replaced: bool  # the notebook has had another there
    # If a function of the module assigns it: all that such functions assign, like a `loaded` flag.
    loaded_with: tuple[str, ...]


class ModuleState(NamedTuple):
    data: bytes = b""  # a pickle of values by label. Empty if the notebook has not imported it
    stateful: bool = False  # some notebook class in it depends on variables
    paths: tuple[Path, ...] = ()
    unpicklable: dict[Path, Unpicklable] = {}
    elsewhere: tuple[Path, ...] = ()  # the values that are another module's
    after: tuple[str, ...] = ()  # the local modules whose variables it refers to
    reloads: int = 0  # each makes another version, with empty memos


def label_of(module: str, path: Path) -> str:
    return module + "".join(f".{s}" if isinstance(s, str) else f"[{s[0]!r}]" for s in path)


class _Version:
    def __init__(self, shipped: ShippedModule) -> None:
        self.shipped, self.state = shipped, ModuleState(**shipped.state)
        self.loaded: Loaded | None = None  # its value is the module
        self.job: weakref.ref[JobValues] | None = None  # of its latest task
        self.origins = Origins()
        self.keys: set[str] = set()  # of its memos, when last looked at
        self.named: Listing | None = None  # what a compiled library may have read for those tasks
        self.reported_to: weakref.ref[JobValues] | None = None

    def is_intact(self, scope: TaskScope) -> bool:
        loaded = self.loaded
        if self.is_new_in(scope.job) and not self._files_hold():
            return False
        if loaded is None:
            return True
        if not (loaded.dirty or loaded.is_due() or self.ran(scope.job)):
            # The last job's last task went without a full comparison of large values.
            held = self.snapshots()
            loaded.dirty = any(each.large and each.differs(each.value, True) for each in held)
        if scope.in_notebook and not self.state.data:  # only tasks have imported it
            return not loaded.dirty and self.shipped.name not in sys.modules
        return not loaded.dirty and sys.modules.get(self.shipped.name) is loaded.value

    def _files_hold(self) -> bool:
        return self.origins.used.holds() and (self.named is None or self.named.holds())

    def texts(self) -> set[str]:
        """The strings in its source and its variables."""
        nodes = ast.walk(ast.parse(self.shipped.source))
        values = [node.value for node in nodes if isinstance(node, ast.Constant)]
        values += [each.value for each in self.snapshots()]
        return {str(value) for value in values if isinstance(value, str | PurePath)}

    def is_new_in(self, job: JobValues) -> bool:
        return self.reported_to is None or self.reported_to() is not job

    def snapshots(self) -> list[Snapshot]:
        """A variable gets a new one when a change to it is accepted."""
        spaces = self.loaded.namespaces.values() if self.loaded else ()
        return [each for space in spaces for each in space.variables.values()]

    def ran(self, job: JobValues) -> bool:
        return self.job is not None and self.job() is job


_versions: dict[str, _Version] = {}
_imports = 0  # how often the modules have been given their state


def activate(modules: Mapping[str, ShippedModule], fetch: Fetch, scope: TaskScope) -> int:
    """For the length of the task. The result differs whenever they have been loaded again."""
    global _imports
    scope.take_turn()
    known = _versions.keys() & modules
    outdated = any(_versions[name].shipped != modules[name] for name in known)
    if outdated or not all(_versions[name].is_intact(scope) for name in known):
        _versions.clear()  # all of them, since any may hold names from another
        if not scope.in_notebook:
            importer.forget_imports()
    importer.offer(list(modules.values()), scope.in_notebook)
    for name in modules.keys() - _versions.keys():
        _versions[name] = _Version(modules[name])
    versions = [_versions[name] for name in _in_order(modules)]
    if fresh := any(version.state.data and not version.loaded for version in versions):
        _imports += 1
        # All of them first, since importing one may change another, as it did in the notebook.
        for version in versions:
            with suppress(ImportError):  # a task that needs it will say so
                if version.state.data:
                    importlib.import_module(version.shipped.name)
    for version in versions:
        _apply(version, fresh, fetch, scope)
        _follow_reads(version, scope)
    return _imports


def _follow_reads(version: _Version, scope: TaskScope) -> None:
    """Later jobs get the module's memos, and so depend on what was read to fill them."""
    watch, before = outside.so_far(), version.snapshots()
    version.origins.report()
    version.reported_to = weakref.ref(scope.job)

    def at_end() -> None:
        if version.loaded is None or version.snapshots() != before:  # unwatched, or changed
            keys = keys_in(each.value for each in version.snapshots() if each not in before)
            note_named(keys - version.keys, watch)  # a compiled library may have read them
            version.keys = keys
            version.origins.add(watch)
            if version.named is None and version.loaded:
                version.named = Listing(version.texts())
                version.named.add_leads(watch)
                version.named.drop_outputs(watch.written)

    scope.cleanup.callback(at_end)


def _in_order(modules: Mapping[str, ShippedModule]) -> list[str]:
    """Each after those whose variables it refers to."""

    def earlier(name: str | None) -> list[str]:
        return [n for n in (_versions[name].state.after if name else modules) if n in modules]

    return [name for name in inputs_first(None, earlier, lambda _: False) if name]


def _apply(version: _Version, fresh: bool, fetch: Fetch, scope: TaskScope) -> None:
    shipped = version.shipped
    if scope.in_notebook and not version.state.data and shipped.name not in sys.modules:
        scope.cleanup.callback(_hide, version, scope)
        if version.loaded:
            _show(version.loaded.value)
            scope.resume(version.loaded)
        return
    module = sys.modules.get(shipped.name)
    if module is None or not (version.loaded or version.state.data):
        return
    if not version.ran(scope.job):
        version.job = weakref.ref(scope.job)
        if scope.in_notebook:
            from nbmapreduce.closures.modules.discovery import require_same_code

            require_same_code(shipped)
        if version.loaded:
            version.loaded.tasks = 0
    if version.loaded and not (fresh and version.state.data):
        scope.resume(version.loaded)
    else:
        version.loaded = _load(module, version.state, fetch, scope)
    if scope.in_notebook:
        from nbmapreduce.closures.modules.discovery import rebound_in

        scope.patch(module).beside_cells(rebound_in(shipped))


def _hide(version: _Version, scope: TaskScope) -> None:
    """What only tasks have imported is not the notebook's, so its cells must not find it."""
    if module := sys.modules.get(version.shipped.name):
        if version.loaded is None and scope.checked:
            _watch_late_import(module)
        importer.unload([module.__name__])


def _show(module: ModuleType) -> None:
    sys.modules[module.__name__] = module
    package, _, name = module.__name__.rpartition(".")
    if package in sys.modules:
        setattr(sys.modules[package], name, module)


def _load(module: ModuleType, state: ModuleState, fetch: Fetch, scope: TaskScope) -> Loaded:
    with classes_lock(state.stateful):
        loaded = rebuild.load(state.data, fetch, state.stateful)
    values, loaded.value = loaded.value, module
    # In the notebook, what cannot be pickled is there already, with all its parts.
    skipped = list(state.unpicklable) if scope.in_notebook else _left_to_loaders(module, state)
    owners = [module, *_classes_in(module, module.__name__)]
    if scope.in_notebook:
        loaded.patched += owners
        for owner in owners:
            scope.patch(owner)
    assign(module, {rebuild.INDIVIDUALS: values[rebuild.INDIVIDUALS]})
    for path in state.paths:
        if not any(path[: len(start)] == start for start in skipped):
            _put(_get(module, path[:-1]), path[-1], values[label_of(module.__name__, path)])
    _attach(loaded, owners, {id(_get(module, path)) for path in state.elsewhere})
    scope.namespaces |= loaded.namespaces
    return loaded


def _left_to_loaders(module: ModuleType, state: ModuleState) -> list[Path]:
    """What this process must load for itself, as the notebook did. Raises if it cannot."""
    skipped: list[Path] = []
    for path, unpicklable in state.unpicklable.items():
        if any(path[: len(start)] == start for start in skipped):
            continue
        own = _get(module, path)
        same_kind = type(own).__name__ == unpicklable.kind
        in_memo = own is _ABSENT and not isinstance(path[-1], str)
        if not same_kind and (unpicklable.loaded_with or in_memo):
            skipped += [path, *((*path[:-1], name) for name in unpicklable.loaded_with)]
        elif unpicklable.replaced or not same_kind:
            raise UsageError(
                f"`{label_of(module.__name__, path)}` is not what importing its module gives, and "
                f"cannot be sent to the workers: {unpicklable.problem} Or have the module make it: "
                "then reload the module, and declare this again."
            )
    return skipped


def _get(holder: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, str):
            holder = getattr(holder, "__dict__", {}).get(step, _ABSENT)
        else:
            holder = holder.get(step[0], _ABSENT) if isinstance(holder, dict) else _ABSENT
    return holder


def _put(holder: Any, step: str | tuple[Any], value: object) -> None:
    if holder is _ABSENT or (type(value) is str and _get(holder, (step,)) == value):
        return  # the import's own text may be interned
    if isinstance(holder, type | ModuleType):
        assign(holder, {str(step): value})
    elif isinstance(step, str):
        vars(holder)[step] = value
    else:
        operator.setitem(holder, step[0], value)


def _classes_in(holder: Any, module: str, prefix: str = "") -> list[type]:
    """Those that the module defines, with the classes inside them."""
    return [
        cls
        for name, value in list(vars(holder).items())
        if isinstance(value, type)
        if (value.__module__, value.__qualname__) == (module, prefix + name)
        for cls in (value, *_classes_in(value, module, f"{prefix}{name}."))
    ]


def _attach(loaded: Loaded, owners: list[Any], ignored: set[int]) -> None:
    module = loaded.value
    for owner in owners:
        if owner is module:
            namespace = Namespace(module, f"{module.__name__}.", lambda: _variables_of(module))
        else:
            prefix = f"{module.__name__}.{owner.__qualname__}."
            namespace = Namespace(owner, prefix, lambda cls=owner: attributes_of(cls))  # type: ignore[misc]
        namespace.ignored = ignored
        namespace.accept()
        loaded.namespaces[id(owner)] = namespace
        loaded.attached.append(namespace)
    loaded.assigns = True  # its source is not looked at


def _variables_of(module: ModuleType) -> dict[str, Any]:
    return {
        name: value
        for name, value in list(vars(module).items())
        if not name.startswith("__") or name == rebuild.INDIVIDUALS
    }


def _watch_late_import(module: ModuleType) -> None:
    """A module that only tasks import has no captured state, but they may still change it."""
    version, scope = _versions.get(module.__name__), current_scope.get()
    if scope and version and not version.state.data:
        version.loaded = Loaded()
        version.loaded.value, version.job = module, weakref.ref(scope.job)
        _attach(version.loaded, [module, *_classes_in(module, module.__name__)], set())
        scope.watch(version.loaded)


importer.after_import.append(_watch_late_import)
