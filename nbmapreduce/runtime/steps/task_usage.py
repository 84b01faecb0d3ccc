"""What a user's function could reach, judged by the values that it refers to."""

import builtins
import dis
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from nbmapreduce.introspect.bytecode import facts_of

MOST_VALUES = 500  # past this many, looking costs more than it saves
_DATA = (str, bytes, int, float, bool, type(None), range)
# With these, code can reach what it does not name.
_DYNAMIC = frozenset(
    ["eval", "exec", "globals", "vars", "getattr", "__import__", "breakpoint"]
    + ["sys", "builtins", "importlib", "pkgutil", "runpy", "inspect", "pickle", "logging"]
)


def may_ask_for_task(function: Any) -> bool:
    """False only if it refers to nothing but data, the standard library and such functions."""
    return _reaches_further(function, may_keep=True)


def is_stateless(function: Any) -> bool:
    """True only if it also has no variable or container in which to keep an object."""
    return not _reaches_further(function, may_keep=False)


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
            code = value.__code__
            assigns_cell = code.co_freevars and dis.opmap["STORE_DEREF"] in code.co_code[::2]
            assigns_attribute = dis.opmap["STORE_ATTR"] in code.co_code[::2]
            if not may_keep and (facts.rebound or assigns_cell or assigns_attribute):
                return True
            waiting += (used := [value.__globals__.get(name) for name in facts.globals])
            used += [sys.modules.get(module) for module, _, _ in facts.imports]
            if not may_keep and any(_has_container(each, facts.names) for each in used):
                return True
            waiting += [value.__defaults__, value.__kwdefaults__, vars(value) or None]
            try:
                waiting += [cell.cell_contents for cell in value.__closure__ or ()]
            except ValueError:  # a variable that has no value yet
                return True
        elif kind in (type, BuiltinFunctionType):
            # A class made under `exec` also says that it is from builtins.
            built_in = getattr(builtins, value.__name__, None) is value
            if value.__name__ in _DYNAMIC or not (built_in or _is_standard(value.__module__ or "")):
                return True
        elif kind.__module__ != "re":
            return True
    return False


def _has_container(module: Any, names: frozenset[str]) -> bool:
    """Whether it is a module with a list or the like under one of the names, as `sys.path` is."""
    variables = vars(module) if type(module) is ModuleType else {}
    return any(isinstance(variables.get(name), list | dict | set) for name in names)


def _is_standard(module: str) -> bool:
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names and top not in _DYNAMIC
