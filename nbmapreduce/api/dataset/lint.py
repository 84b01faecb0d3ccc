"""Mistakes that show in a function's signature or source, before it is ever called."""

import ast
import dis
import inspect
from contextlib import suppress
from types import FunctionType
from typing import Any

from nbmapreduce.closures import is_task_class
from nbmapreduce.core.errors import UsageError
from nbmapreduce.introspect.source import definition, own_nodes, statements_of


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _called(function: Any) -> Any:
    """The plain function behind a task class, a bound method or a callable instance."""
    if is_task_class(function):
        return function.__call__
    if inspect.isroutine(function):
        return getattr(function, "__func__", function)
    return type(function).__call__ if callable(function) else function


def _signature(function: Any) -> inspect.Signature | None:
    """As a task will call it. None where Python does not know, as for some built-ins."""
    with suppress(TypeError, ValueError):
        if is_task_class(function):  # binding takes `self` away, unless the method is static
            method = inspect.getattr_static(function, "__call__")
            return inspect.signature(method.__get__(object(), function))
        return inspect.signature(function)
    return None


def required_parameters(function: Any) -> int | None:
    if (signature := _signature(function)) is None:
        return None
    return sum(
        parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        for parameter in signature.parameters.values()
    )


def check_takes(function: Any, count: int, rule: str) -> None:
    """Refuse a function that cannot be called with `count` arguments."""
    if (signature := _signature(function)) is not None:
        try:
            signature.bind(*range(count))
        except TypeError:
            raise UsageError(f"{rule}, but this one takes {signature}.") from None


def check_gives_records(function: Any, role: str) -> None:
    if inspect.isclass(function) and hasattr(function, "close"):
        return
    called = _called(function)
    if inspect.isfunction(called) and _only_falls_off_its_end(called):
        raise UsageError(
            f"The {role}, {name_of(function)}, has no `yield` or "
            "`return`, so it would give no records. Add one, such as `yield key, value`."
        )


def _only_falls_off_its_end(function: FunctionType) -> bool:
    code = function.__code__
    if inspect.isgeneratorfunction(function) or code.co_name == "<lambda>":
        return False
    instructions = list(dis.get_instructions(code))
    gives_none = [
        each.argval is None
        if each.opname == "RETURN_CONST"
        else before.opname == "LOAD_CONST" and before.argval is None and not each.is_jump_target
        for before, each in zip(instructions, instructions[1:], strict=False)
        if each.opname in ("RETURN_CONST", "RETURN_VALUE")
    ]
    if not gives_none or not all(gives_none):
        return False
    source = definition(code)  # a bare `return` leaves no trace in the bytecode
    nodes = own_nodes(statements_of(source)) if source else ()
    return not any(isinstance(node, ast.Return) for node in nodes)
