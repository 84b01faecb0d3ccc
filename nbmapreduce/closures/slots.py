"""A local module's state, as it travels. Its code travels as source."""

import functools
import inspect
import types
from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import xxhash

from nbmapreduce.closures.classes import SCALARS
from nbmapreduce.closures.scope import current_scope

ABSENT = object()
OUTLINE_DEPTH = 5
# By a local module's name, what its functions use as caches. None for any other module.
CachesOf = Callable[[str], Collection[str] | None]
Use = Literal["data", "lazy", "memo", "borrowed"]  # borrowed: another module's own
# The notebook's values of the modules that a task has borrowed, by `Slot.place`.
kept_aside: dict[types.ModuleType, dict[tuple[tuple[str, ...], str, bool], Any]] = {}


class Slot(NamedTuple):
    """A variable of a module, or something that one of its classes or functions holds."""

    path: tuple[str, ...]  # the attributes that lead from the module to the holder
    name: str
    use: Use = "data"
    in_cell: bool = False

    @property
    def place(self) -> tuple[tuple[str, ...], str, bool]:
        return self.path, self.name, self.in_cell

    def label(self, module: str) -> str:
        return ".".join([module, *self.path, self.name])

    def holder(self, module: types.ModuleType) -> Any:
        holder: Any = module
        for name in self.path:
            holder = getattr(holder, name)
            holder = holder.__func__ if type(holder) is types.MethodType else holder
        if self.in_cell:
            return holder.__closure__[holder.__code__.co_freevars.index(self.name)]
        return holder

    def get(self, module: types.ModuleType) -> Any:
        if not self.path:
            return module.__dict__.get(self.name, ABSENT)
        holder = self.holder(module)
        if isinstance(holder, types.ModuleType | type):
            return vars(holder).get(self.name, ABSENT)
        return getattr(holder, "cell_contents" if self.in_cell else self.name, ABSENT)

    def get_own(self, module: types.ModuleType) -> Any:
        """The notebook's value, though a task in another thread may have borrowed the module."""
        aside = kept_aside.get(module, {}) if current_scope.get() is None else {}
        return aside[self.place] if self.place in aside else self.get(module)

    def put(self, module: types.ModuleType, value: object) -> None:
        if self.get(module) is not value:
            holder, name = self.holder(module), "cell_contents" if self.in_cell else self.name
            if value is ABSENT:
                delattr(holder, name)
            else:
                setattr(holder, name, value)


class Behind(NamedTuple):
    """A value that cannot be pickled. The one that importing gives may do in its place."""

    outline: str | None  # which that one should have. None if a cell has set the variable
    problem: str
    kind: str = ""  # its type's name


class State(NamedTuple):
    slots: tuple[Slot, ...] = ()
    data: bytes = b""  # a pickle of values by label. Empty if the notebook has not imported it
    stateful: bool = False  # some notebook class in it depends on variables
    behind: dict[Slot, Behind] = {}
    after: tuple[str, ...] = ()  # the local modules whose variables it refers to
    caches: tuple[str, ...] = ()  # the names, of attributes too
    written: tuple[str, ...] = ()  # the other variables that its functions assign or change
    resets: int = 0  # of its caches by the notebook. Each makes another version


def attributes_but_caches(value: Any, caches_of: CachesOf) -> dict[str, Any] | None:
    """Of an instance of a local module's class, or the variables that its closure holds."""
    kind = type(value)
    if kind is types.FunctionType:
        if (caches := caches_of(value.__globals__.get("__name__"))) is None:
            return None
        held = inspect.getclosurevars(value).nonlocals if value.__closure__ else {}
        return {name: item for name, item in held.items() if name not in caches}
    known = [names for base in kind.__mro__ if (names := caches_of(base.__module__)) is not None]
    if not known or issubclass(kind, type):
        return None
    state: Any = object.__getstate__(value) or {}
    return {
        name: item
        for part in (state if type(state) is tuple else [state])
        for name, item in (part or {}).items()
        if not any(name in names for names in known)
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    }


def outline(value: object, caches_of: CachesOf) -> str:
    """A digest of its plain parts and the types of the rest, the same in every process."""

    def describe(value: Any, depth: int) -> object:
        kind = type(value)
        if kind in SCALARS or kind in (str, bytes):
            return value
        parts: list[object] = [kind.__module__, kind.__qualname__]
        if not depth:
            return parts
        if issubclass(kind, dict | set | frozenset):
            items = value.items() if issubclass(kind, dict) else value
            parts.append(sorted(ascii(describe(item, depth - 1)) for item in items))
        elif issubclass(kind, list | tuple):
            parts += [describe(item, depth - 1) for item in value]
        elif kind is types.FunctionType:
            parts += [value.__code__.co_qualname, value.__code__.co_firstlineno]
        elif kind is types.GeneratorType:
            parts += [inspect.getgeneratorstate(value)]
        if attributes := attributes_but_caches(value, caches_of):
            parts.append(describe(attributes, depth))
        return parts

    return xxhash.xxh3_64_hexdigest(ascii(describe(value, OUTLINE_DEPTH)).encode())
