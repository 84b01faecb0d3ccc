"""The functions that a captured pickle calls as it loads. They need no dill.

Stored class definitions call them, so their names and parameters are part of the store's format.
"""

import abc
import builtins
import enum
import functools
import importlib
import linecache
import marshal
import pickle
import sys
import types
import typing
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from nbmapreduce.closures import classes, spares
from nbmapreduce.closures.changes import Namespace
from nbmapreduce.closures.digests import is_users_cache
from nbmapreduce.closures.modules.places import Place, place_of
from nbmapreduce.closures.scope import Loaded, current_scope, in_notebook
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.mapping import BUFFER_HEADER
from nbmapreduce.introspect.bytecode import assigns, positional_defaults, receive_source
from nbmapreduce.records import pickling

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
INDIVIDUALS = "__nbmapreduce_individuals__"  # in a local module, for others to refer to
Fetch = Callable[[str], bytes]
_EMPTY = types.CellType()


class _Loading:
    def __init__(self, fetch: Fetch, patches: bool) -> None:
        self.fetch = fetch
        self.patches = patches  # the notebook's own classes take the captured state for the task
        self.loaded = Loaded()
        self.functions: list[types.FunctionType] = []

    def watch(self, owner: object, read: Callable[[], Any], prefix: str = "") -> None:
        if id(owner) not in self.loaded.namespaces:
            watched = self.loaded.namespaces[id(owner)] = Namespace(owner, prefix, read)
            if isinstance(owner, type):
                self.loaded.attached.append(watched)


_loading: ContextVar[_Loading] = ContextVar("loading")


def load(
    data: bytes, fetch: Fetch, stateful: bool = False, watch: bool = True, watch_large: bool = True
) -> Loaded:
    """`stateful` says that the pickle's classes depend on variables."""
    scope = current_scope.get()
    loading = _Loading(fetch, patches=stateful and scope is not None)
    loaded, reset = loading.loaded, _loading.set(loading)
    try:
        loaded.value = pickle.loads(data)
    finally:
        _loading.reset(reset)
    if scope and watch and not scope.is_trial:
        _watch_callables(loading)
        large = {id(scope.job.large.get(blob_id)) for blob_id in loaded.large}
        for watched in loaded.namespaces.values():
            watched.ignored = () if watch_large else large
            watched.accept()
        scope.watch(loaded)
    return loaded


def _watch_callables(loading: _Loading) -> None:
    """A call may change values that no variable holds: defaults, and what the callable holds."""
    root, held = loading.loaded.value, {}
    if isinstance(root, functools.partial):
        held = {f"its {type(value).__name__}": value for value in root.args} | root.keywords
        root = root.func
    if is_users_cache(root):
        held[getattr(root, "__name__", "its cache")] = root
    elif callable(root) and not isinstance(root, pickling.NAMED):
        owner = getattr(root, "__self__", root)
        held[f"its {type(owner).__name__}"] = owner
    loading.watch(held, held.copy)
    for function in loading.functions:
        loading.loaded.assigns |= assigns(function.__code__)
        if function.__defaults__ or function.__kwdefaults__:
            defaults = positional_defaults(function) | (function.__kwdefaults__ or {})
            loading.watch(defaults, defaults.copy)
        if "__spec__" not in function.__globals__:  # a module's variables are watched with it
            loading.watch(function.__globals__, function.__globals__.copy)


def large_value(blob_id: str, name: str) -> Any:
    loading, scope = _loading.get(), current_scope.get()
    if scope is None:
        return pickle.loads(memoryview(loading.fetch(blob_id))[1:])
    loading.loaded.large.add(blob_id)
    with scope.job.lock:
        if blob_id not in scope.job.large:
            value = spares.take_over(blob_id, scope.job)
            if value is None:
                value = pickle.loads(data := memoryview(loading.fetch(blob_id))[1:])
                if not scope.in_notebook:  # where a spare would double the user's own value
                    spares.offer(blob_id, scope.job, value, len(data))
            scope.job.large[blob_id] = value
        return scope.job.large[blob_id]


def with_buffers(data: bytes, *blob_ids: str) -> Any:
    """A value whose large arrays lie in blobs of their own, and in place if those are mapped."""
    views = [memoryview(_loading.get().fetch(each))[len(BUFFER_HEADER) :] for each in blob_ids]
    return pickle.loads(data, buffers=[bytearray(v) if v.readonly else v for v in views])


def module(name: str) -> types.ModuleType:
    return importlib.import_module(name)


def variable(module: types.ModuleType, name: str, index: int | None) -> Any:
    return getattr(module, name) if index is None else getattr(module, name)[index]


def empty_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def namespace(name: str | None, package: str | None) -> dict[str, Any]:
    return {"__name__": name, "__package__": package, "__builtins__": builtins}


def cell() -> types.CellType:
    return types.CellType()


def code(python: str, marshalled: bytes, source: str) -> types.CodeType:
    if python != PYTHON:
        raise UsageError(
            f"A function or class that was captured by Python {python} cannot run on Python "
            f"{PYTHON}. Use the same version everywhere. To move stored records between versions, "
            "save them as dicts or tuples, or define their class in a module."
        )
    loaded: types.CodeType = marshal.loads(marshalled)
    if source and not (in_notebook() and linecache.getlines(loaded.co_filename)):
        receive_source(loaded.co_filename, loaded.co_firstlineno, source)
    return loaded


def function(code: types.CodeType, scope: Any, *cells: types.CellType) -> types.FunctionType:
    variables = scope if isinstance(scope, dict) else vars(scope)
    made = types.FunctionType(code, variables, None, None, cells)
    _loading.get().functions.append(made)
    return made


def cached_function(wrapped: Any, maxsize: int | None, typed: bool) -> Any:
    scope, behind = current_scope.get(), wrapped
    # A module keeps its caches itself, until it is loaded again.
    is_in_cell = (
        type(wrapped) is types.FunctionType
        and place_of(wrapped.__globals__.get("__name__")) is Place.NOTEBOOK
    )
    if scope and not scope.is_trial and is_in_cell:
        from nbmapreduce.closures.loaders import Loader

        loading = _loading.get(None)  # None for a replay's twin
        behind = Loader(wrapped, maxsize, loading.loaded if loading else Loaded())
    return functools.update_wrapper(functools.lru_cache(maxsize, typed)(behind), wrapped)


def type_variable(kind: str, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return getattr(typing, kind)(name, *args, **options)


def set_global(variables: dict[str, Any], name: str, value: object) -> None:
    variables[name] = value


def set_cell(cell: types.CellType, watched: bool, name: str, value: object) -> None:
    cell.cell_contents = value
    if watched:
        _loading.get().watch(cell, lambda: {name: cell.cell_contents} if cell != _EMPTY else {})


def _known_class(token: str | None, module: str, qualname: str) -> type | None:
    if token is None:
        return None
    known = pickling.classes.get(token)
    if known and not _has_outdated_base(known):
        classes.keep(known)
        return known
    # A new kernel may have run the cell that defines a stored record's class.
    found = getattr(sys.modules.get(module), qualname, None)
    if isinstance(found, type) and classes.fingerprint(found) == token:
        classes.register(found, token)
        return found
    return None


def _has_outdated_base(cls: type) -> bool:
    """Whether it inherits from a local module that has been imported again since."""
    bases = (*cls.__mro__, type(cls)) if cls in classes.rebuilt and not in_notebook() else ()
    return any(base not in classes.tokens and classes.travels_by_value(base) for base in bases)


def _adopt(cls: type, token: str | None) -> type:
    classes.rebuilt.add(cls)
    if token is not None:
        classes.register(cls, token)
    return cls


def native_base(cls: type) -> Any:
    """The nearest ancestor whose `__new__` is not written in Python."""
    return next(
        base
        for base in cls.__mro__
        if isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    )


def empty_class(
    token: str | None, name: str, body: dict[str, Any], metaclass: type, *bases: type
) -> type:
    """The class with this token, made if it is new here. With no token, a private copy."""
    if known := _known_class(token, body["__module__"], body["__qualname__"]):
        return known
    # What a metaclass or the notebook's `__init_subclass__` did is among the captured attributes.
    maker = abc.ABCMeta if issubclass(metaclass, abc.ABCMeta) else native_base(metaclass)
    with ExitStack() as undo:
        for base in {ancestor for parent in bases for ancestor in parent.__mro__}:
            if base in classes.tokens and (hook := vars(base).get("__init_subclass__")):
                type.__delattr__(base, "__init_subclass__")
                undo.callback(type.__setattr__, base, "__init_subclass__", hook)
        return _adopt(maker.__new__(metaclass, name, bases, dict(body)), token)


def empty_enum(
    token: str,
    name: str,
    body: dict[str, Any],
    members: list[tuple[str, Any, tuple[Any, ...]]],
    boundary: Any,
    metaclass: Any,
    *bases: type,
) -> type:
    """Each member is its name, its value and the arguments for the type that it is mixed with."""
    if known := _known_class(token, body["__module__"], body["__qualname__"]):
        return known

    def make_member(cls: type, position: int) -> Any:
        _, value, args = members[position]
        member = native_base(cls).__new__(cls, *args)
        member._value_ = value
        return member

    contents = metaclass.__prepare__(name, bases)
    contents.update({**body, "__new__": make_member, "__init__": lambda *_: None})
    contents.update({member[0]: position for position, member in enumerate(members)})
    cls = enum.EnumType.__new__(metaclass, name, bases, contents, boundary=boundary)
    type.__delattr__(cls, "__init__")
    return _adopt(cls, token)


def _may_change(cls: type) -> bool:
    scope, loading, is_copy = current_scope.get(), _loading.get(), cls in classes.rebuilt
    if scope and loading.patches and (scope.is_trial or not is_copy):
        scope.patch(cls)
        if cls not in loading.loaded.patched:
            loading.loaded.patched.append(cls)
    return is_copy or loading.patches


def keep_attributes(cls: type, names: tuple[str, ...]) -> None:
    """Forget the attributes that an earlier task or definition added."""
    if _may_change(cls):
        _loading.get().watch(cls, lambda: classes.attributes_of(cls), f"{cls.__name__}.")
        for name, value in classes.attributes_of(cls).items():
            is_data = not name.startswith("__") and not callable(value)
            if name not in names and (is_data or isinstance(value, types.FunctionType)):
                type.__delattr__(cls, name)


def set_attribute(cls: type, name: str, value: object) -> None:
    if _may_change(cls):
        type.__setattr__(cls, name, value)


def set_member_attribute(member: enum.Enum, name: str, value: object) -> None:
    if type(member) in classes.rebuilt:
        vars(member)[name] = value


def register_virtual(cls: abc.ABCMeta, subclass: type) -> None:
    abc.ABCMeta.register(cls, subclass)


def register_implementation(function: Any, cls: type, implementation: object) -> None:
    function.register(cls, implementation)
