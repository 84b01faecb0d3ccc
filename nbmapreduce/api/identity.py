"""Finds where a function compares with a captured value by identity, which a copy does not keep.

That is `is`, and also `==`, `in` and look-ups where they fall back on it: for instances without an
`__eq__`, and for NaN. `runtime/lookalikes.py` then refuses the records that would be misjudged.
"""

import copy
import dis
import functools
import inspect
from collections.abc import Iterator
from contextlib import suppress
from gc import get_referents
from types import CodeType, EllipsisType, FunctionType, MethodType, NoneType, NotImplementedType
from typing import Any, NamedTuple

from nbmapreduce.closures import is_task_class
from nbmapreduce.compiler.source import is_users
from nbmapreduce.records.copying import KEPT

_KEEP_IDENTITY = (NoneType, bool, EllipsisType, NotImplementedType, *KEPT)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_HASHED = (set, frozenset, dict)
_ITERATES = ("GET_ITER", "items", "keys", "values")
_CALLS = ("PRECALL", "KW_NAMES", "CALL", "CALL_KW")
_SEARCHES = ("in", "index", "count", "__contains__")
_UNKNOWN = object()

Found = tuple[str, type, Any]  # the fields of a `lookalikes.Compared`


class _Use(NamedTuple):
    path: tuple[str, ...]  # a variable and its attributes
    by: str  # "is", "==", "in", or the name of the instruction that takes the value


def guarded(function: Any, role: str) -> Any:
    """The function itself, unless it makes such a comparison."""
    found = {(each[1], id(each[2])): each for each in _comparisons(function, {}, set())}
    if not found:
        return function
    from nbmapreduce.runtime.lookalikes import Compared, checked_call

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


def _within(function: FunctionType, bound: dict[str, Any], seen: set[int]) -> Iterator[Found]:
    code, parameters = function.__code__, _parameters(function)
    captured = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
    captured |= (function.__kwdefaults__ or {}) | bound
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            captured[name] = cell.cell_contents
    uses, global_names, compared_variables = _uses(code)
    captured |= {n: function.__globals__[n] for n in global_names if n in function.__globals__}
    # As in `any(node is other for other in vip)`.
    compares_members = any(
        captured.keys().isdisjoint(names) and (by == "is" or not names.isdisjoint(parameters))
        for names, by in compared_variables
    )
    has_helpers = any(map(is_users, captured.values()))
    for (name, *attributes), by in sorted(uses):
        if (value := captured.get(name, _UNKNOWN)) is _UNKNOWN:
            continue
        for attribute in attributes:
            if isinstance(value, (list, tuple, *_HASHED)) and not hasattr(value, "_fields"):
                by = attribute
                break
            owner, value = value, inspect.getattr_static(value, attribute, _UNKNOWN)
            if isinstance(value, FunctionType) and not inspect.ismodule(owner):
                value = MethodType(value, owner)
            name += f".{attribute}"
        if by in _CALLS and isinstance(value, _HASHED):
            by = "in" if has_helpers else "GET_ITER"  # a built-in such as `len` looks nothing up
        yield from _compared(name, value, "in" if compares_members and by in _ITERATES else by)
        yield from _comparisons(value, {}, seen)


def _compared(name: str, value: Any, by: str) -> Iterator[Found]:
    if _is_individual(value) and by in ("is", "==", "in"):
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


@functools.lru_cache(maxsize=1024)
def _uses(code: CodeType) -> tuple[set[_Use], set[str], list[tuple[set[str], str]]]:
    """How variables are used, which are global, and which are compared with one another."""
    uses, global_names, compared = set[_Use](), set[str](), list[tuple[set[str], str]]()
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            more = _uses(nested)
            uses, global_names = uses | more[0], global_names | more[1]
            compared += more[2]
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    operands: dict[int, list[str]] = {}
    for position, step in enumerate(steps):
        if not step.opname.startswith(_LOADS):
            continue
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        global_names.update(names if step.opname == "LOAD_GLOBAL" else ())
        attributes: list[str] = []
        for taker in _takers(steps, position):
            if taker.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                attributes.append(taker.argval)
            elif taker.opname not in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET"):
                by = _operation(taker)
                uses.update(_Use((name, *attributes), by) for name in names)
                if by in ("is", "==") and not attributes:
                    operands.setdefault(taker.offset, []).extend(names)
                    if len(operands[taker.offset]) == 2:
                        compared.append((set(operands[taker.offset]), by))
                break
        else:
            uses.update(_Use((name, *attributes), "") for name in names)
    return uses, global_names, compared


def _takers(steps: list[dis.Instruction], position: int) -> Iterator[dis.Instruction]:
    """The instructions of the ever larger expressions that contain this one."""
    start, end = _span(steps[position])
    for later in range(position + 1, len(steps)):
        first, last = _span(steps[later])
        if first <= start and end <= last and (first, last) != (start, end):
            yield steps[later]
            start, end = first, last


def _span(step: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (number or 0 for number in step.positions or [0] * 4)
    return (line, column), (end_line, end_column)


def _operation(step: dis.Instruction) -> str:
    if step.opname == "COMPARE_OP" and step.argval in ("==", "!="):
        return "=="
    return {"IS_OP": "is", "CONTAINS_OP": "in"}.get(step.opname, step.opname)
