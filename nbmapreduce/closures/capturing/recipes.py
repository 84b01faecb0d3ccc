"""The arguments from which `rebuild` makes a function, an empty class or a type variable."""

import builtins
import enum
import types
from collections.abc import Callable
from typing import Any

from nbmapreduce.closures import rebuild
from nbmapreduce.closures.lookups import LOOKING_UP
from nbmapreduce.introspect.bytecode import facts_of


def function_attributes(function: types.FunctionType) -> dict[str, object]:
    """Those that differ from what a new function with the same code has."""
    code = function.__code__
    usual = {
        "__name__": code.co_name,
        "__qualname__": code.co_qualname,
        "__module__": function.__globals__.get("__name__"),
    }
    attributes = {name: getattr(function, name) for name in usual}
    attributes = {name: value for name, value in attributes.items() if value != usual[name]}
    for name in ("__doc__", "__defaults__", "__kwdefaults__", "__annotations__"):
        if value := getattr(function, name):
            attributes[name] = value
    return attributes | vars(function)


def empty_class(cls: type, token: str | None) -> tuple[Callable[..., type], tuple[Any, ...]]:
    body = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    body |= {name: vars(cls)[name] for name in ("__slots__", "__orig_bases__") if name in vars(cls)}
    ancestry = (type(cls), *cls.__bases__)
    if not isinstance(cls, enum.EnumType):
        return rebuild.empty_class, (token, cls.__name__, body, *ancestry)
    native = rebuild.native_base(cls)
    members: list[tuple[str, Any, tuple[Any, ...]]] = []
    member: enum.Enum
    for name, member in cls.__members__.items():
        if hasattr(native, "__getnewargs__"):
            args = native.__getnewargs__(member)
        else:
            args = () if native is object else native.__reduce__(member)[1]
        members.append((name, member._value_, args))
    boundary = getattr(cls, "_boundary_", None)
    return rebuild.empty_enum, (token, cls.__name__, body, members, boundary, *ancestry)


def type_variable_parts(value: Any) -> tuple[Any, ...]:
    kind = type(value).__name__
    if kind == "NewType":
        return kind, value.__name__, (value.__supertype__,), {}
    if kind == "TypeAliasType":  # its value may refer to the alias itself, and nothing runs it
        return kind, value.__name__, (object,), {"type_params": value.__type_params__}
    return kind, value.__name__, (), {}


def needs_globals(function: types.FunctionType) -> bool:
    facts, variables = facts_of(function.__code__), function.__globals__
    return bool(facts.rebound) or any(
        name in variables or name in LOOKING_UP or not hasattr(builtins, name)
        for name in facts.globals
    )
