"""Matching a call's arguments to parameters, and to the slots of an operation."""

import inspect
from types import BuiltinMethodType, FunctionType
from typing import Any

from nbmapreduce.compiler.tree import Const, Expression, Unsupported
from nbmapreduce.introspect.bytecode import positional_defaults

MAX_UNROLLED = 32

Keywords = dict[str, Expression]


def among(function: Any, known: Any) -> bool:
    """Never runs a user's `__eq__` or `__hash__`."""
    return type(function) in (type, FunctionType, BuiltinMethodType) and function in known


def slots(arguments: list[Expression], keywords: Keywords) -> str:
    return ", ".join(["{}"] * len(arguments) + [f"{name}={{}}" for name in keywords])


def is_short(value: Expression, *kinds: type) -> bool:
    """Whether it is a constant small enough to work with while translating."""
    if not isinstance(value, Const) or type(value.value) not in kinds:
        return False
    if type(value.value) is range:
        return not value.value[MAX_UNROLLED:]
    return type(value.value) is int or len(value.value) <= MAX_UNROLLED


def bind_arguments(
    function: FunctionType, arguments: list[Expression], keywords: Keywords
) -> Keywords:
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise Unsupported(f"goes through `{function.__name__}`, which takes `*` arguments")
    positional = code.co_varnames[: code.co_argcount]
    every = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = positional_defaults(function) | (function.__kwdefaults__ or {})
    bound: Keywords = {name: Const(value) for name, value in defaults.items()}
    bound |= dict(zip(positional, arguments, strict=False)) | keywords
    by_keyword = every[max(len(arguments), code.co_posonlyargcount) :]
    if len(arguments) > len(positional) or set(keywords) - set(by_keyword) or set(every) - {*bound}:
        raise Unsupported(f"gives `{function.__name__}` the wrong arguments")
    return bound
