"""Pickling a notebook's class by value: first the empty class, then each of its attributes."""

import abc
import enum
from collections.abc import Callable
from typing import Any

from nbmapreduce.closures import classes, rebuild
from nbmapreduce.closures.capturing.writer import Writer
from nbmapreduce.records import pickling

ENUM_INTERNALS = {"_value_", "_name_", "__objclass__", "_sort_order_", "_inverted_"}


def save_class(writer: Writer, cls: type) -> None:
    token = None if cls is writer.options.private else classes.token_of(cls)
    if token and not (writer.options.in_record and cls in classes.made_in_task):
        writer.result.classes[token] = cls
        if writer.options.in_record:
            writer.save_reduce(pickling.class_of, (token,), obj=cls)
            return
    with writer.without_packing():
        writer.open_classes.append(cls)
        writer.save_reduce(*_empty_class(cls, token), obj=cls)
        if writer.first_time(cls):  # its base's methods may have led here already
            _fill_class(writer, cls)
        writer.open_classes.pop()
    writer.assign_postponed()


def _empty_class(cls: type, token: str | None) -> tuple[Callable[..., type], tuple[Any, ...]]:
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


def _fill_class(writer: Writer, cls: type) -> None:
    attributes = classes.attributes_of(cls)
    writer.call(rebuild.keep_attributes, cls, tuple(attributes))
    for name, value in attributes.items():
        writer.result.stateful |= classes.is_state(name, value)
        writer.assign(f"{cls.__name__}.{name}", rebuild.set_attribute, cls, name, value)
    if isinstance(cls, enum.EnumType):
        member: enum.Enum
        for member in cls.__members__.values():
            for name, value in vars(member).items():
                if name not in ENUM_INTERNALS:
                    label = f"{cls.__name__}.{member.name}.{name}"
                    writer.assign(label, rebuild.set_member_attribute, member, name, value)
    if isinstance(cls, abc.ABCMeta):
        registered = [reference() for reference in abc._get_dump(cls)[0]]  # type: ignore[attr-defined]
        for subclass in sorted(filter(None, registered), key=repr):
            writer.call(rebuild.register_virtual, cls, subclass)


def save_type_variable(writer: Writer, value: Any) -> None:
    """A `TypeVar`, `NewType` or the like, which a generic class or an annotation may hold."""
    kind = type(value).__name__
    args, options = ((value.__supertype__,) if kind == "NewType" else ()), {}
    if kind == "TypeAliasType":  # its value may refer to the alias itself, and nothing runs it
        args, options = (object,), {"type_params": value.__type_params__}
    writer.save_reduce(rebuild.type_variable, (kind, value.__name__, args, options), obj=value)
