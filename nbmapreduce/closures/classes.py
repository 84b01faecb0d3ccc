"""A notebook class's token, and the parts from which another process rebuilds it."""

import collections
import enum
import functools
import types
import weakref
from typing import Any

import xxhash

from nbmapreduce.closures.modules.places import home_of, module_of
from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.introspect.bytecode import GENERATED
from nbmapreduce.introspect.fingerprint import ANNOTATE, outline
from nbmapreduce.records import pickling

HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
DESCRIPTORS = (classmethod, staticmethod, property, functools.cached_property)
FIELD_GETTER: type = type(vars(collections.namedtuple("Row", "field"))["field"])
CODE = (*pickling.NAMED, *DESCRIPTORS, types.ModuleType, types.BuiltinFunctionType, FIELD_GETTER)
SCALARS = {type(None), bool, int, float, complex, type(...)}
SHORT = 4096  # longer text and tuples are data rather than constants
# Python makes these itself, with the class or as it is used.
AUTOMATIC = {"__dict__", "__weakref__", "__slots__", "__slotnames__", "__module__", "_abc_impl"}
GENERATED_DATA = {"_fields", "_field_defaults", "_is_protocol", "_is_runtime_protocol"}

tokens: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
rebuilt: weakref.WeakSet[type] = weakref.WeakSet()  # from a definition: not the notebook's own
made_in_task: weakref.WeakSet[type] = weakref.WeakSet()  # so no definition travels ahead of it
_kept: dict[str, type] = {}


def travels_by_value(cls: type) -> bool:
    return bool(cls.__flags__ & HEAP_TYPE) and home_of(cls) is None


def is_constant(value: object) -> bool:
    if type(value) is tuple or type(value) is frozenset:
        return len(value) < SHORT and all(map(is_constant, value))
    if type(value) is str or type(value) is bytes:
        return len(value) < SHORT
    return type(value) in SCALARS


def is_state(name: str, value: object) -> bool:
    """Whether a class attribute is data that its author put there."""
    return not (isinstance(value, CODE) or name.startswith("__") or name in GENERATED_DATA)


def is_notebook_code(function: types.FunctionType) -> bool:
    """As opposed to a library's wrapper, or a method that `dataclass` or `namedtuple` wrote."""
    code = function.__code__
    generated = code.co_filename == GENERATED and (
        code.co_qualname.startswith("__create_fn__") or "_tuple_new" in code.co_names
    )
    return not generated and module_of(function) is None


def implementations(function: Any) -> dict[type, Any]:
    """Of a `functools.singledispatch` function, by class. Any other value has none."""
    is_function = type(function) is types.FunctionType
    if is_function and function.__code__.co_qualname == "singledispatch.<locals>.wrapper":
        return dict(function.registry)
    return {}


def attributes_of(cls: type) -> dict[str, Any]:
    """Those to set once the empty class exists."""
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if name not in AUTOMATIC and not isinstance(value, types.MemberDescriptorType)
    }
    if isinstance(cls, enum.EnumType):
        made_by_enum = {*cls.__members__, "__new__", "__new_member__", "_new_member_"}
        methods = (types.FunctionType, *DESCRIPTORS)
        return {
            name: value
            for name, value in attributes.items()
            if name not in made_by_enum
            and (isinstance(value, methods) or not name[0] == name[-1] == "_" or name[:2] == "__")
        }
    return attributes


def register(cls: type, token: str) -> None:
    tokens[cls] = token
    pickling.classes[token] = cls
    keep(cls)


def keep(cls: type) -> None:
    """A worker holds a class while its job is recent, and the notebook for good."""
    scope = current_scope.get()
    if scope and not scope.in_notebook:
        scope.job.classes.add(cls)
    else:
        _kept[tokens[cls]] = cls


def token_of(cls: type) -> str:
    """The class's name in every process. Records come back as the class that last asked for it.

    It is a digest of the definition, so running the same cell again, in this kernel or another,
    gives a class that cached and stored records are instances of.
    """
    token = tokens.get(cls)
    if current_scope.get() is None:
        token = token or fingerprint(cls, unique="<locals>" in cls.__qualname__)
        register(cls, token)
    elif token is None:
        token = tokens[cls] = fingerprint(cls)
        made_in_task.add(cls)
        if token not in pickling.classes:
            register(cls, token)
    return token


class _Indescribable(Exception):
    """The class holds data, by which it may differ from another with the same code."""


def fingerprint(cls: type, unique: bool = False) -> str:
    try:
        digest = new_id() if unique else xxhash.xxh3_64_hexdigest(ascii(_outline(cls)).encode())
    except (_Indescribable, RecursionError, ValueError):
        digest = new_id()
    return f"{cls.__qualname__}:{digest}"


def _outline(cls: type) -> object:
    ancestors = [
        tokens.get(base) or fingerprint(base) if travels_by_value(base) else base.__qualname__
        for base in (type(cls), *cls.__bases__)
    ]
    attributes = [
        (name, _describe(value, strict=True))
        for name, value in attributes_of(cls).items()
        if name != ANNOTATE
        and (isinstance(value, CODE) or is_state(name, value) or name == "_fields")
    ]
    members: Any = cls.__members__.items() if isinstance(cls, enum.EnumType) else ()
    values = [(name, _describe(member._value_, strict=True)) for name, member in members]
    return cls.__module__, ancestors, attributes, values, vars(cls).get("__slots__")


def _describe(value: Any, strict: bool) -> object:
    if type(value) in SCALARS or type(value) in (str, bytes):
        return value
    if type(value) is tuple:
        return [_describe(item, strict) for item in value]
    if type(value) is frozenset:
        return sorted(ascii(_describe(item, strict)) for item in value)
    if isinstance(value, types.CodeType):
        return outline(value)
    if isinstance(value, types.FunctionType) and home_of(value) is None:
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        held = (value.__defaults__, tuple((value.__kwdefaults__ or {}).items()), cells)
        return _describe(value.__code__, False), _describe(held, is_notebook_code(value))
    if isinstance(value, property):
        return _describe((value.fget, value.fset, value.fdel), strict)
    if isinstance(value, functools.cached_property):
        return _describe(value.func, strict)
    if isinstance(value, classmethod | staticmethod | functools._lru_cache_wrapper):
        return _describe(value.__wrapped__, strict)
    if isinstance(value, CODE):
        return getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if strict:
        raise _Indescribable
    return None
