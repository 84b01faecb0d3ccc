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
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

from nbmapreduce.closures import classes
from nbmapreduce.closures.changes import LargeValue, Variable
from nbmapreduce.closures.code import positional_defaults, receive_source
from nbmapreduce.closures.scope import current_scope, in_notebook
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import pickling

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
INDIVIDUALS = "__nbmapreduce_individuals__"  # in a local module, for others to refer to
Fetch = Callable[[str], bytes]


class _Loading:
    def __init__(self, fetch: Fetch, borrows: bool) -> None:
        self.fetch = fetch
        self.borrows = borrows  # the notebook's own classes take the captured state for the task
        self.variables: dict[tuple[int, str], Callable[[], object]] = {}
        self.functions: list[types.FunctionType] = []

    def watch(self, owner: object, name: str, read: Callable[[], object]) -> None:
        self.variables[id(owner), name] = read

    def watch_value(self, name: str, value: object) -> None:
        if not classes.is_constant(value):
            self.watch(value, name, lambda: value)


_loading: ContextVar[_Loading] = ContextVar("loading")


def load(data: bytes, fetch: Fetch, stateful: bool = False, watch: bool = True) -> Any:
    """`stateful` says that the pickle's classes depend on variables."""
    scope = current_scope.get()
    loading = _Loading(fetch, borrows=stateful and scope is not None)
    reset = _loading.set(loading)
    try:
        loaded = pickle.loads(data)
    finally:
        _loading.reset(reset)
    if scope and watch:
        for name, value in _held_by_callables(loaded, loading.functions):
            loading.watch_value(name, value)
        large = {id(held.value) for held in scope.large.values()}
        for key, read in loading.variables.items():
            scope.variables[key] = Variable(key[1], read, large)
    return loaded


def _held_by_callables(
    root: object, functions: list[types.FunctionType]
) -> Iterator[tuple[str, object]]:
    """The values that a call may change although no variable holds them, with names for them."""
    if isinstance(root, functools.partial):
        yield from ((f"its {type(value).__name__}", value) for value in root.args)
        yield from root.keywords.items()
        root = root.func
    if callable(root):
        owner = root if type(root) in classes.tokens else getattr(root, "__self__", None)
        yield f"its {type(owner).__name__}", owner
    for function in functions:
        if (function.__defaults__ or function.__kwdefaults__) and classes.is_notebook_code(
            function
        ):
            yield from positional_defaults(function).items()
            yield from (function.__kwdefaults__ or {}).items()


def large_value(blob_id: str, name: str) -> Any:
    fetch, scope = _loading.get().fetch, current_scope.get()
    if scope is None:
        return pickle.loads(memoryview(fetch(blob_id))[1:])
    with scope.job.lock:
        if blob_id not in scope.job.large:
            value = pickle.loads(memoryview(fetch(blob_id))[1:])
            scope.job.large[blob_id] = LargeValue(name, value)
    scope.large[blob_id] = scope.job.large[blob_id]
    return scope.large[blob_id].value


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
    return functools.lru_cache(maxsize, typed)(wrapped)


def type_variable(kind: str, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return getattr(typing, kind)(name, *args, **options)


def set_global(variables: dict[str, Any], name: str, value: object) -> None:
    variables[name] = value
    _loading.get().watch(variables, name, lambda: variables[name])


def set_cell(cell: types.CellType, watched: bool, name: str, value: object) -> None:
    cell.cell_contents = value
    if watched:
        _loading.get().watch(cell, name, lambda: cell.cell_contents)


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
    if cls in classes.rebuilt:
        return True
    scope = current_scope.get()
    if scope and _loading.get().borrows:
        scope.borrow(cls)
        return True
    return False


def keep_attributes(cls: type, names: tuple[str, ...]) -> None:
    """Forget the attributes that an earlier task or definition added."""
    if _may_change(cls):
        for name, value in classes.attributes_of(cls).items():
            is_data = not name.startswith("__") and not callable(value)
            if name not in names and (is_data or isinstance(value, types.FunctionType)):
                type.__delattr__(cls, name)


def set_attribute(cls: type, name: str, value: object) -> None:
    if _may_change(cls):
        type.__setattr__(cls, name, value)
        if classes.is_state(name, value):
            _loading.get().watch(cls, f"{cls.__name__}.{name}", lambda: vars(cls)[name])


def set_member_attribute(member: enum.Enum, name: str, value: object) -> None:
    if type(member) in classes.rebuilt:
        vars(member)[name] = value


def register_virtual(cls: abc.ABCMeta, subclass: type) -> None:
    abc.ABCMeta.register(cls, subclass)


def register_implementation(function: Any, cls: type, implementation: object) -> None:
    function.register(cls, implementation)
