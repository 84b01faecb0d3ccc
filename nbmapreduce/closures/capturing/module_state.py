"""Capturing a local module's variables: the notebook may have changed any since the import.

All of them go into one pickle, so that what is one object in the notebook is one on a worker.
A value that cannot be pickled is taken apart, and only the parts that cannot stay behind.
"""

import abc
import enum
import functools
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbmapreduce.closures import classes
from nbmapreduce.closures.capturing.large_values import one_copy
from nbmapreduce.closures.capturing.pickler import (
    Variables,
    dump,
)
from nbmapreduce.closures.capturing.refusals import VariableRefused
from nbmapreduce.closures.capturing.seals import Seal, seal
from nbmapreduce.closures.capturing.writer import Pickled, PickleOptions, References
from nbmapreduce.closures.loading.closure import setup_blob
from nbmapreduce.closures.loading.module_loading import ModuleState, Path, Unpicklable, label_of
from nbmapreduce.closures.modules.discovery import compiled, local_modules, modules_used_by
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.closures.modules.places import Place, home_of, place_of
from nbmapreduce.closures.patches import own_attributes
from nbmapreduce.closures.rebuild import INDIVIDUALS
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.introspect.bytecode import assigned_together

_OF_ONE_PROCESS = (threading.Thread, weakref.ref, weakref.finalize, *weakref.ProxyTypes)
_FUNCTIONS = (types.FunctionType, functools._lru_cache_wrapper)
DEEPEST = 4  # how far a value that cannot be pickled is taken apart
MOST_PARTS = 100


class States(NamedTuple):
    blobs: tuple[Blob, ...]
    classes: dict[str, type]  # the notebook's that they hold, by token
    references: References


class _Import:
    """What is known of one import of a module. A reload is another."""

    def __init__(self, spec: object, number: int) -> None:
        self.spec, self.number = spec, number
        self.first_seen: dict[Path, object] = {}  # the values that stay behind


_imports: dict[str, _Import] = {}


def _import_of(module: types.ModuleType) -> _Import:
    last = _imports.get(module.__name__)
    if last is None or last.spec is not module.__spec__:
        last = _imports[module.__name__] = _Import(module.__spec__, last.number + 1 if last else 0)
    return last


class _Earlier(NamedTuple):
    states: States
    names: list[str]  # of all the modules in them
    seal: Seal


_earlier: dict[tuple[str, ...], _Earlier] = {}


def states_of(modules: list[ShippedModule], options: PickleOptions) -> States:
    """The modules with their state, and the other local ones that their values lead to.

    Every step captures them again, so the last pickles serve until something changes.
    """
    key = tuple(module.name for module in modules)
    last = _earlier.pop(key, None)
    if last and last.seal == _seal_of(modules, last.names):
        _earlier[key] = last
        return last.states
    states, done = _capture_all(modules, options)
    # Large values take as long to compare as to pickle, and their pickles must not be kept.
    is_small = not any(pickled.large for pickled in done.values())
    if is_small and (found := _seal_of(modules, list(done))):
        _earlier[key] = _Earlier(states, list(done), found)
    return states


def _seal_of(modules: list[ShippedModule], names: list[str]) -> Seal | None:
    sources = [*modules, *local_modules(names, known=[module.name for module in modules])]
    imported = [sys.modules[name] for name in names if name in sys.modules]
    variables = [dict(_variables(module, module.__name__, ())) for module in imported]
    values = [value for each in variables for value in each.values()]
    specs = [module.__spec__ for module in imported]
    # A function takes along the submodules that it names, once they are imported.
    return seal((list(map(tuple, sources)), variables, len(sys.modules)), [*specs, *values])


def _capture_all(
    modules: list[ShippedModule], options: PickleOptions
) -> tuple[States, dict[str, Pickled]]:
    options = options._replace(fragile=_is_fragile)
    references: dict[int, tuple[str, str, int | None]] = {}  # the first module to hold one owns it
    done: dict[str, Pickled] = {}  # which keeps the objects behind those ids alive
    blobs: list[Blob] = []
    while modules:
        for shipped in modules:
            name, state, pickled = shipped.name, ModuleState(), Pickled()
            if name in sys.modules:
                state, pickled = _capture(shipped, options, references)
                state = state._replace(after=tuple(sorted(pickled.modules & done.keys())))
                inside = {
                    id(it): (name, INDIVIDUALS, n) for n, it in enumerate(pickled.individuals)
                }
                references = inside | _references_to(name) | references
            done[name] = pickled
            blobs.append(one_copy(setup_blob(shipped._replace(state=state._asdict()))))
            blobs += pickled.large.values()
        modules = local_modules({n for each in done.values() for n in each.modules}, known=done)
    found = {token: cls for each in done.values() for token, cls in each.classes.items()}
    return States(tuple(blobs), found, references), done


def _capture(
    shipped: ShippedModule, options: PickleOptions, known: References
) -> tuple[ModuleState, Pickled]:
    name, module = shipped.name, sys.modules[shipped.name]
    references = dict(known)
    for origin in modules_used_by(shipped, from_only=True):
        if place_of(origin) is Place.INSTALLED:
            references |= _references_to(origin)
    values = dict(_variables(module, name, ()))
    # These have the name of a definition, but are not what a worker's import gives under it.
    functions = [f for f in map(_function_of, values.values()) if type(f) in _FUNCTIONS]
    copied = {id(f) for f in functions if home_of(f) == name and not _is_plain(f, name)}
    options = options._replace(packed={}, references=references, copied=copied)
    this_import, unpicklable = _import_of(module), dict[Path, Unpicklable]()
    while True:
        paths = {label_of(name, path): path for path in values}
        try:
            pickled = dump(Variables({label: values[at] for label, at in paths.items()}), options)
            break
        except VariableRefused as refused:
            path = paths[refused.label]
            value = values.pop(path)
            parts = _parts(value) if len(path) < DEEPEST else {}
            values |= {(*path, step): part for step, part in parts.items()}
            replaced = this_import.first_seen.setdefault(path, value) is not value
            together = assigned_together(compiled(shipped), path[-1])
            unpicklable[path] = Unpicklable(
                type(value).__name__, refused.problem, replaced, together
            )
    elsewhere = tuple(path for path, value in values.items() if id(value) in references)
    state = ModuleState(pickled.data, pickled.stateful, tuple(values), unpicklable, elsewhere)
    return state._replace(reloads=this_import.number), pickled


def _variables(holder: Any, module: str, path: Path) -> Iterator[tuple[Path, object]]:
    """Of a module or one of its classes: all that running the source may not give again."""
    for name, value in own_attributes(holder).items():
        qualname = ".".join([*map(str, path), name])
        function = _function_of(value)
        if isinstance(value, type) and (home_of(value), value.__qualname__) == (module, qualname):
            if not isinstance(value, enum.EnumType):
                yield from _variables(value, module, (*path, name))
        elif _is_plain(function, module) and function.__code__.co_qualname == qualname:
            continue
        elif _is_variable(holder, name, function):
            yield (*path, name), value


def _function_of(value: Any) -> Any:
    return value.__func__ if type(value) in (classmethod, staticmethod) else value


def _is_plain(value: Any, module: str) -> bool:
    """Whether it is a function that its module's source says all about."""
    if type(value) is not types.FunctionType or value.__globals__.get("__name__") != module:
        return False
    defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
    attributes = vars(value).keys() - {"__isabstractmethod__"}
    holds = attributes or set(value.__code__.co_freevars) - {"__class__"}
    return not holds and all(map(classes.is_constant, defaults))


def _is_variable(holder: Any, name: str, value: Any) -> bool:
    kind = type(value)
    if kind is types.FunctionType and classes.is_notebook_code(value):
        return True
    if name.startswith("__") and name.endswith("__"):
        return False
    if issubclass(kind, types.ModuleType):
        inside = value.__name__ == f"{holder.__name__}.{name}"
        return not inside and place_of(value.__name__) is not Place.NOTEBOOK
    if not isinstance(holder, type):
        return True
    if name in classes.AUTOMATIC | classes.GENERATED_DATA:
        return False
    # What another metaclass keeps in a class is its own business.
    if type(holder) not in (type, abc.ABCMeta):
        return classes.is_constant(value) and name[0] != "_"
    if kind is types.FunctionType:
        return place_of(value.__module__) is Place.LOCAL and "_fields" not in vars(holder)
    return not hasattr(kind, "__get__")


def _parts(value: Any) -> dict[Any, object]:
    """By attribute, or by key in a tuple of one. A library's object is not taken apart."""
    parts: dict[Any, object] = {}
    if isinstance(value, dict):
        parts = {(key,): item for key, item in value.items() if classes.is_constant(key)}
    elif type(value) is types.SimpleNamespace or (
        place_of(type(value).__module__) is not Place.INSTALLED
    ):
        parts = dict(getattr(value, "__dict__", {}))
    return parts if len(parts) <= MOST_PARTS else {}


def _is_fragile(kind: type) -> bool:
    """Whether a copy may fail to load, or be of no use, or clean up after the original."""

    def written(method: str) -> bool:
        return type(getattr(kind, method, None)) is types.FunctionType

    if issubclass(kind, _OF_ONE_PROCESS) or kind.__name__ == "PyCapsule" or written("__del__"):
        return True
    if kind.__module__ == "sys":  # such as `version_info`
        return True
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    if written("__getattr__") and not hasattr(kind, "__setstate__"):
        try:  # loading asks an empty one for this, which a dict with attribute access survives
            return not issubclass(kind, dict) or hasattr(dict.__new__(kind), "__setstate__")
        except Exception:
            return True
    return written("__new__") and not (written("__getnewargs__") or written("__getnewargs_ex__"))


def _references_to(module: str) -> dict[int, tuple[str, str, int | None]]:
    """Its variables that must stay the same objects."""
    return {
        id(value): (module, name, None)
        for name, value in own_attributes(sys.modules[module]).items()
        if not (classes.is_constant(value) or name.startswith("__"))
        if not issubclass(type(value), types.ModuleType | type | types.FunctionType)
    }
