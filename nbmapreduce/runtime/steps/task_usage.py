"""What a user's function could reach, judged by the values that it refers to."""

import builtins
import dis
import functools
import sys
from collections import namedtuple
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any
from weakref import WeakKeyDictionary

from nbmapreduce.closures import CallRecorder
from nbmapreduce.introspect.bytecode import facts_of, nested

MOST_VALUES = 500  # past this many, looking costs more than it saves
_DATA = (str, bytes, int, float, bool, type(None), range)
_METHODS = (FunctionType, classmethod, staticmethod)
# With these, code can reach what it does not name.
_DYNAMIC = frozenset(
    ["eval", "exec", "globals", "vars", "getattr", "__import__", "breakpoint"]
    + ["sys", "builtins", "importlib", "pkgutil", "runpy", "inspect", "pickle", "logging"]
)
# Without `__new__`, which holds the defaults and so is judged as any other method is.
_NAMED_TUPLE = {**vars(namedtuple("Example", "field")), "__new__": None}
_verdicts: WeakKeyDictionary[object, bool] = WeakKeyDictionary()  # by the loaded copy


def may_ask_for_task(function: Any) -> bool:
    """False only if it refers to nothing but data, the standard library and such functions."""
    return _reaches_further(function, may_keep=True)


def is_stateless(function: Any) -> bool:
    """True only if it also has no variable or container in which to keep an object."""
    return not _reaches_further(function, may_keep=False)


def keeps_nothing(recorder: CallRecorder) -> bool:
    """Whether the function is stateless, and so is every class that its records may have."""
    if (verdict := _verdicts.get(recorder.loaded)) is None:
        classes = (each.owner for each in recorder.namespaces() if isinstance(each.owner, type))
        verdict = _verdicts[recorder.loaded] = is_stateless((recorder.function, *classes))
    recorder.is_stateless |= verdict  # its calls will not be recorded
    return verdict


def _reaches_further(function: Any, may_keep: bool) -> bool:
    waiting, seen = [function], set()
    while waiting:
        value = waiting.pop()
        kind = type(value)
        if kind in _DATA or id(value) in seen:
            continue
        seen.add(id(value))
        if len(seen) > MOST_VALUES:
            return True
        if kind in (list, tuple, set, frozenset, dict):
            if len(value) > MOST_VALUES or not (may_keep or kind in (tuple, frozenset)):
                return True
            waiting += [*value, *value.values()] if kind is dict else value
        elif kind is ModuleType:
            if not _is_standard(value.__name__):
                return True
        elif kind is FunctionType:
            facts = facts_of(value.__code__)
            imported = (module for module, _, _ in facts.imports)
            if _DYNAMIC.intersection(facts.globals) or not all(map(_is_standard, imported)):
                return True
            used = [value.__globals__.get(name) for name in facts.globals]
            try:
                used += [cell.cell_contents for cell in value.__closure__ or ()]
            except ValueError:  # a variable that has no value yet
                return True
            waiting += [*used, value.__defaults__, value.__kwdefaults__, vars(value) or None]
            used += [sys.modules.get(module) for module, _, _ in facts.imports]
            if not may_keep and (_may_store(value.__code__) or _name_container(used, facts.names)):
                return True
        elif kind in (type, BuiltinFunctionType):
            # A class made under `exec` also says that it is from builtins.
            built_in = getattr(builtins, value.__name__, None) is value or value is tuple.__new__
            if value.__name__ in _DYNAMIC:
                return True
            if not (built_in or _is_standard(value.__module__ or "")):
                if may_keep or kind is not type:
                    return True
                waiting += _members(value)
        elif kind is staticmethod:
            waiting.append(value.__func__)
        elif kind is classmethod or (kind is MethodType and type(value.__self__) is type):
            code = getattr(value.__func__, "__code__", None)
            if code is None or any(map(_attribute_owners, nested(code))):  # `cls.last = record`
                return True
            waiting += [value.__func__, getattr(value, "__self__", None)]
        elif kind is property:
            waiting += [value.fget, value.fset, value.fdel]
        elif kind.__module__ != "re":
            return True
    return False


def _members(cls: type) -> list[Any]:
    """Its bases, methods and variables. `__repr__` gives only text, and dataclass's keeps a set."""
    written = _written_by_namedtuple(cls)
    return [*cls.__bases__] + [
        member
        for name, member in vars(cls).items()
        if name not in ("__repr__", "__annotate_func__", *written)
        and type(member) is not MemberDescriptorType
        if not name.startswith("__") or isinstance(member, _METHODS)
    ]


def _written_by_namedtuple(cls: type) -> list[str]:
    """The names of its fields and of the usual methods, none of which keeps anything."""

    def code_of(member: Any) -> object:
        return getattr(getattr(member, "__func__", member), "__code__", None)

    if code_of(vars(cls).get("_make")) != code_of(_NAMED_TUPLE["_make"]):
        return []
    return ["_field_defaults"] + [
        name
        for name, member in vars(cls).items()
        if type(member) is type(_NAMED_TUPLE["field"])
        or (code_of(member) and code_of(member) == code_of(_NAMED_TUPLE.get(name)))
    ]


@functools.lru_cache(maxsize=1024)
def _may_store(code: CodeType) -> bool:
    """Whether it may assign a variable or an attribute that outlives the call and its record."""
    facts = facts_of(code)
    by_name = "setattr" in facts.globals or "__dict__" in facts.names
    if facts.rebound or by_name or (code.co_freevars and _assigns_outer_variable(code)):
        return True
    return _assigns_beyond_first_argument(code)


def _assigns_outer_variable(code: CodeType) -> bool:
    """As opposed to one of its own, which a comprehension or a lambda inside it reads."""
    return any(
        step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        for part in nested(code)
        if dis.opmap["STORE_DEREF"] in part.co_code[::2]
        for step in dis.get_instructions(part)
    )


def _assigns_beyond_first_argument(code: CodeType) -> bool:
    """Whether it may assign an attribute of anything but its record, or its `self`."""
    first = code.co_varnames[0] if code.co_argcount else ""
    return any(
        part is not code or owner != first
        for part in nested(code)
        for owner in _attribute_owners(part)
    )


def _attribute_owners(code: CodeType) -> list[str | None]:
    """For each assignment to an attribute, the variable whose it is, or None for an expression."""
    owners = []
    if dis.opmap["STORE_ATTR"] in code.co_code[::2]:
        steps = list(dis.get_instructions(code))
        for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
            # `a.n += 1` copies `a` to read the attribute, and swaps it back to store the sum.
            is_plain = step.opname == "STORE_ATTR" and before.opname != "SWAP"
            if is_plain or (
                step.opname == "COPY" and after.opname in ("LOAD_ATTR", "EXTENDED_ARG")
            ):
                owners.append(None if step.is_jump_target else _local_loaded(before))
    return owners


def _local_loaded(step: dis.Instruction) -> str | None:
    """From Python 3.13, one instruction may name two variables. The second ends up on top."""
    if "LOAD_FAST" not in step.opname:
        return None
    return str(step.argval[-1] if isinstance(step.argval, tuple) else step.argval)


def _name_container(values: list[Any], names: frozenset[str]) -> bool:
    """Whether the names lead through modules and classes to a list or the like, as `sys.path`."""
    waiting, seen = list(values), set()
    while waiting:
        owner = waiting.pop()
        if type(owner) in (ModuleType, type) and owner not in seen:
            seen.add(owner)
            found = [vars(owner).get(name) for name in names]
            if any(isinstance(each, list | dict | set) for each in found):
                return True
            waiting += [*found, *owner.__bases__] if type(owner) is type else found
    return False


def _is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names and top not in _DYNAMIC
