"""Sends the calls of `random` and `numpy.random` to a generator of the running step's own.

Their functions are methods of one hidden generator per process, which steps, threads and the
notebook would otherwise share. While a task runs, each is replaced by one that forwards the call.
A thread that runs no task still reaches the hidden generator.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from types import BuiltinMethodType, MethodType
from typing import Any, Protocol, cast

from nbmapreduce.core.outside import is_importing_library

PYTHON, NUMPY = "random", "numpy.random"

Name = tuple[str, str]  # a module, and one of its functions


class Route(Protocol):
    def __getitem__(self, name: Name, /) -> Any:
        """The function to call in its place."""


route: ContextVar[Route | None] = ContextVar("route", default=None)


class _Noticing(list[Name]):
    """Passes each draw on, and lists it."""

    def __init__(self) -> None:
        self._outer = route.get()

    def __getitem__(self, name: Any, /) -> Any:
        if not is_importing_library():
            self.append(name)
        return originals(name[0])[name[1]] if self._outer is None else self._outer[name]


@contextmanager
def noticing_draws() -> Iterator[list[Name]]:
    token = route.set(drawn := _Noticing())
    try:
        yield drawn
    finally:
        route.reset(token)


def hidden(module: str) -> Any:
    """The generator whose methods are the module's functions. Pickles name this function."""
    return _owner(module)


@functools.cache  # `originals` asks first, before any function is replaced
def _owner(module: str) -> Any:
    return import_module(module).shuffle.__self__


def in_use() -> list[str]:
    return [PYTHON, NUMPY] if NUMPY in sys.modules else [PYTHON]


@functools.cache
def originals(module: str) -> dict[str, Any]:
    generator, variables = hidden(module), vars(import_module(module))
    # NumPy has a few plain functions besides. With no seed, `default_rng` should repeat too.
    others = ("seed", "sample", "ranf", "default_rng") if module == NUMPY else ()
    return {
        name: value
        for name, value in list(variables.items())
        if name in others or (type(value) in _METHODS and value.__self__ is generator)
    }


_METHODS = (BuiltinMethodType, MethodType)


class _Forwarder(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return forwarder, self.args[0]


def _forward(name: Name, /, *args: Any, **named: Any) -> Any:
    functions = route.get()
    return (originals(name[0])[name[1]] if functions is None else functions[name])(*args, **named)


@functools.cache
def _forwarders(module: str) -> dict[str, Any]:
    return {
        name: functools.update_wrapper(_Forwarder(_forward, (module, name)), function)
        for name, function in originals(module).items()
    }


def forwarder(module: str, name: str) -> Any:
    return _forwarders(module)[name]


def name_of(value: object) -> Name | None:
    """The module and the name, if `value` is a function as from `from random import choice`."""
    if type(value) is _Forwarder:
        return cast(Name, value.args[0])
    name = getattr(value, "__name__", "") if type(value) in _function_types() else ""
    for module in in_use() if name else ():
        if originals(module).get(name) is value:
            return module, name
    return None


def _function_types() -> tuple[type, ...]:
    return (*_METHODS, type(originals(NUMPY)["seed"])) if NUMPY in sys.modules else _METHODS


def reduce_generator(value: object) -> Any:
    """For a pickler. A copy of the hidden generator would give every task the same numbers."""
    if names := name_of(value):
        return forwarder, names
    return next(((hidden, (module,)) for module in in_use() if value is hidden(module)), None)


_intercepted: set[str] = set()


def intercept() -> None:
    for module in in_use():
        if module not in _intercepted:
            _intercepted.add(module)
            _swap(module, originals(module), _forwarders(module))


def release() -> None:
    while _intercepted:
        module = _intercepted.pop()
        _swap(module, _forwarders(module), originals(module))


def _swap(module: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    variables = vars(sys.modules[module])
    variables.update({name: new[name] for name in old if variables.get(name) is old[name]})
