"""Finds where a function compares with a captured value by identity, which a copy does not keep.

That is `is`, and also `==`, `in` and look-ups where they fall back on it: for instances without an
`__eq__`, and for NaN. `runtime/steps/identity_check.py` then refuses the records
that would be misjudged.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from gc import get_referents
from types import EllipsisType, FunctionType, MethodType, NoneType, NotImplementedType
from typing import Any

from nbmapreduce.closures import is_task_class
from nbmapreduce.introspect.source import is_users
from nbmapreduce.introspect.uses import CALLS, COMPARISONS, uses_of
from nbmapreduce.records.copies.copying import KEPT

_KEEP_IDENTITY = (NoneType, bool, EllipsisType, NotImplementedType, *KEPT)
_HASHED = (set, frozenset, dict)
_CONTAINERS = (list, tuple, *_HASHED)
_ITERATES = ("GET_ITER", "items", "keys", "values")
_SEARCHES = ("in", "index", "count", "__contains__")
_UNKNOWN = object()

Found = tuple[str, type, Any]  # the fields of a `identity_check.Compared`


def guarded(function: Any, role: str) -> Any:
    """The function itself, unless it makes such a comparison."""
    found = {(each[1], id(each[2])): each for each in _comparisons(function, {}, set())}
    if not found:
        return function
    from nbmapreduce.runtime.steps.identity_check import Compared, checked_call

    compared = [Compared(*each) for each in found.values()]
    if not is_task_class(function):
        return functools.partial(checked_call, function, compared, role)

    class Checked(function):  # type: ignore[misc]
        def __call__(self, *arguments: Any) -> Any:
            return checked_call(super().__call__, compared, role, *arguments)

    return Checked


def _comparisons(function: Any, bound: dict[str, Any], seen: set[int]) -> Iterator[Found]:
    """Those of the function, and of the user's helpers that it names."""
    if is_users(function):
        if id(function) not in seen:
            seen.add(id(function))
            yield from _within(function, bound, seen)
    elif type(function) is functools.partial:
        positional = zip(_parameters(function.func), function.args, strict=False)
        yield from _comparisons(function.func, dict(positional) | function.keywords, seen)
    elif type(function) is MethodType:
        owner = dict.fromkeys(_parameters(function.__func__)[:1], function.__self__)
        yield from _comparisons(function.__func__, owner, seen)
    elif inspect.isbuiltin(function) or inspect.ismethodwrapper(function):  # as `vip.__contains__`
        yield from _compared(function.__qualname__, function.__self__, function.__name__)
    elif type(function) is functools._lru_cache_wrapper:
        yield from _comparisons(function.__wrapped__, bound, seen)
    elif callable(function):
        kind = function if isinstance(function, type) else type(function)
        if is_users(call := inspect.getattr_static(kind, "__call__", None)):
            yield from _comparisons(MethodType(call, function), {}, seen)


def _parameters(function: Any) -> tuple[str, ...]:
    code = function.__code__ if isinstance(function, FunctionType) else None
    return code.co_varnames[: code.co_argcount] if code else ()


def _captured(function: FunctionType, bound: dict[str, Any]) -> dict[str, Any]:
    code, uses = function.__code__, uses_of(function.__code__)
    defaults = zip(_parameters(function)[::-1], (function.__defaults__ or ())[::-1], strict=False)
    captured = dict(defaults) | (function.__kwdefaults__ or {}) | bound
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            captured[name] = cell.cell_contents
    for name, (module, *attribute) in uses.imports.items():
        with suppress(KeyError):  # only the task imports it
            imported = sys.modules[module]
            captured[name] = vars(imported)[attribute[0]] if attribute else imported
    return captured | {
        n: function.__globals__[n] for n in uses.globals & function.__globals__.keys()
    }


def _between_variables(function: FunctionType, captured: dict[str, Any]) -> set[str]:
    """The comparisons that may be of a record with anything, as in `node is other`."""
    return {
        by
        for by, names in uses_of(function.__code__).comparisons.values()
        if len(names) == 2 and captured.keys().isdisjoint(names)
        if by == "is" or set(names) & set(_parameters(function))
    }


def _within(function: FunctionType, bound: dict[str, Any], seen: set[int]) -> Iterator[Found]:
    uses, captured = uses_of(function.__code__), _captured(function, bound)
    helpers = list(filter(is_users, captured.values()))
    own = _between_variables(function, captured)
    onward = own.union(*(_between_variables(each, _captured(each, {})) for each in helpers))
    for (name, *attributes), by, then in uses.uses:
        if (value := captured.get(name, _UNKNOWN)) is _UNKNOWN:
            continue
        for attribute in attributes:
            if isinstance(value, _CONTAINERS) and not hasattr(value, "_fields"):
                by = attribute
                break
            owner, value = value, inspect.getattr_static(value, attribute, _UNKNOWN)
            if isinstance(value, FunctionType) and not inspect.ismodule(owner):
                value = MethodType(value, owner)
            name += f".{attribute}"
        yield from _comparisons(value, {}, seen)
        later, operands = uses.comparisons.get(then or 0, ("", []))
        passed_on = by in ("", *CALLS)
        if not isinstance(value, _CONTAINERS):
            by = "is" if passed_on and "is" in onward and _is_individual(value) else by
        elif by in _ITERATES:
            by = "in" if own - {"in"} else by
        elif by != later and set(operands) - captured.keys() and not (passed_on and later == "=="):
            by = "in"  # as in `node is nodes[0]` and `node in set(nodes)`
        elif passed_on:  # a built-in such as `len` looks nothing up
            looks_up = "in" in onward or (helpers and isinstance(value, _HASHED))
            by = "in" if looks_up else "GET_ITER"
        yield from _compared(name, value, by)


def _compared(name: str, value: Any, by: str) -> Iterator[Found]:
    if _is_individual(value) and by in COMPARISONS:
        yield name, type(value), None
    elif (by == "is" and not _keeps_identity(value)) or (by == "in" and _is_nan(value)):
        yield name, type(value), value
    elif (isinstance(value, _HASHED) and by not in _ITERATES) or (
        isinstance(value, list | tuple) and by in _SEARCHES
    ):
        members = list(value)
        while members:
            samples = dict(zip(map(type, members), members, strict=True))
            yield from ((name, kind, None) for kind, one in samples.items() if _is_individual(one))
            if float in samples and any(map(_is_nan, members)):
                yield name, float, float("nan")
            tuples = [each for each in members if type(each) is tuple] if tuple in samples else []
            members = get_referents(*tuples)


def _is_nan(value: Any) -> bool:
    return type(value) is float and value != value


def _keeps_identity(value: Any) -> bool:
    return type(value) is object or isinstance(value, _KEEP_IDENTITY)


def _is_individual(value: Any) -> bool:
    """Whether a copy would not equal it."""
    equality: Any = type(value).__eq__
    if equality is object.__eq__ and not _keeps_identity(value):
        with suppress(Exception):  # what cannot be copied is in no record
            return copy.copy(value) is not value
    return False
