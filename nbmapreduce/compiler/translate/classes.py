"""Named tuples and dataclasses whose instances are nothing but their fields."""

import dataclasses
from types import FunctionType, MemberDescriptorType
from typing import Any

from nbmapreduce.compiler import python

# With one of these, making, reading or testing an instance would run the user's code.
_HOOKS = {"__getattribute__", "__post_init__", "__del__"}
_HOOKS |= {"__bool__", "__len__", "__getitem__", "__iter__"}


def constructor(kind: Any) -> FunctionType | None:
    """Its generated `__new__` or `__init__`, whose parameters after the first are its fields."""
    if type(kind) is not type or _HOOKS & set(members := vars(kind)):
        return None
    if kind.__bases__ == (tuple,) and "__init__" not in members:
        made: Any = kind.__new__
        generated = getattr(made, "__globals__", {}).get("__name__", "").startswith("namedtuple_")
        fields = members.get("_fields", ())
    elif kind.__bases__ == (object,) and dataclasses.is_dataclass(kind):
        made, frozen = members.get("__init__"), members["__dataclass_params__"].frozen
        plain = "__new__" not in members and (frozen or "__setattr__" not in members)
        # Each use gets its own copy of an instance, which must compare and hash as the others do.
        equality = members.get("__eq__")
        methods = made, equality, members.get("__hash__") or equality
        generated = plain and all(map(_is_generated, methods))
        fields = tuple(field.name for field in dataclasses.fields(kind))
    else:
        return None
    if not generated or not fields or parameters(made) != fields:
        return None
    stored = all(
        is_slot(members.get(name)) or python.is_immutable(members.get(name)) for name in fields
    )
    return made if stored else None


def _is_generated(method: Any) -> bool:
    return type(method) is FunctionType and method.__code__.co_qualname.startswith("__create_fn__")


def parameters(made: FunctionType) -> tuple[str, ...]:
    return made.__code__.co_varnames[1 : made.__code__.co_argcount]


def is_slot(member: Any) -> bool:
    return type(member) is MemberDescriptorType or type(member).__name__ == "_tuplegetter"
