"""The classes whose instances are nothing but their attributes, and so can be columns."""

import abc
import dataclasses
import inspect
from types import FunctionType, MemberDescriptorType
from typing import Any

from nbmapreduce.introspect.source import UNBOUND

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # CPython's flags


def member(kind: type, name: str) -> Any:
    """What the class or a base defines under a name, as written. No code runs."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), UNBOUND)


def is_written_in_python(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def is_simple(kind: Any) -> bool:
    """Whether no code of the user's runs when an instance is allocated, read or dropped."""
    if type(kind) not in (type, abc.ABCMeta) or inspect.isabstract(kind) or kind in (object, tuple):
        return False
    if not all(is_written_in_python(base) or base in (object, tuple) for base in kind.__mro__):
        return False
    if member(kind, "__del__") is not UNBOUND:
        return False
    if inspect.isfunction(member(kind, "__getattribute__")):
        return False
    return _is_named_tuple(kind) if issubclass(kind, tuple) else kind.__new__ is object.__new__


def _is_named_tuple(kind: Any) -> bool:
    module = getattr(kind.__new__, "__globals__", {}).get("__name__", "")
    if not module.startswith("namedtuple_") or kind.__init__ is not object.__init__:
        return False
    fields = parameters(kind.__new__)
    return bool(fields) and all(is_slot(member(kind, name)) for name in fields)


def stores(kind: type, name: str) -> bool:
    """Whether an instance keeps this attribute itself, with no property or the like between."""
    found = member(kind, name)
    if hasattr(type(found), "__get__") or hasattr(type(found), "__set__"):
        return type(found) is MemberDescriptorType
    return bool(kind.__dictoffset__) and not name.startswith("__")


def can_set(kind: type, name: str) -> bool:
    is_free = member(kind, "__setattr__") is object.__setattr__ and not issubclass(kind, tuple)
    return is_free and stores(kind, name)


def generated_fields(kind: type) -> "tuple[dataclasses.Field[Any], ...] | None":
    """Those that its `__init__` sets, if `dataclass` wrote that and it does no more."""
    if not is_generated(made := member(kind, "__init__")):
        return None
    owner: Any = next(base for base in kind.__mro__ if "__init__" in vars(base))
    if "__dataclass_fields__" not in vars(owner):
        return None
    fields, code = dataclasses.fields(owner), made.__code__
    taken = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
    allowed = stores if owner.__dataclass_params__.frozen else can_set
    is_exact = set(taken) == {field.name for field in fields if field.init}
    return fields if is_exact and all(allowed(kind, field.name) for field in fields) else None


def is_compared_by_value(kind: type) -> bool:
    """Whether copies of an instance are sure to compare and hash as it does."""
    equality = member(kind, "__eq__")
    methods = equality, member(kind, "__hash__") or equality
    return all(is_generated(m) or getattr(m, "__objclass__", None) is tuple for m in methods)


def is_generated(method: Any) -> bool:
    return type(method) is FunctionType and method.__code__.co_qualname.startswith("__create_fn__")


def parameters(made: FunctionType) -> tuple[str, ...]:
    return made.__code__.co_varnames[1 : made.__code__.co_argcount]


def is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType or type(member).__name__ == "_tuplegetter"
