"""Proving that a helper which cannot be inlined has no side effects, from what it refers to.

Such a helper can be called for all of a batch's rows at once, in any order, and once for each
distinct argument. The proof reads bytecode, so it covers recursion and functions without source.
"""

import dis
import functools
import gc
import itertools
import operator
import re
from collections import Counter, defaultdict, deque
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.introspect.bytecode import facts_of, nested
from nbmapreduce.introspect.source import UNBOUND, is_users, resolve

_DEEPEST = 8  # of captured containers within containers
_READERS = python.METHODS | python.VIEWS | {"year", "month", "day", "hour", "minute", "days"}
_CHANGERS = {"append", "extend", "insert", "pop", "remove", "sort", "reverse", "add", "discard"}
_CHANGERS |= {"update", "setdefault", "clear", "popleft", "appendleft"}
_CHANGING_STEPS = {"STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"}
_REFUSED_STEPS = {"STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"}
_REFUSED_STEPS |= {"LOAD_BUILD_CLASS", "MATCH_CLASS"}
# Beside those of python.py. Whatever functions these are given have been proven too.
_HARMLESS: list[Any] = [zip, enumerate, reversed, map, filter, iter, next, isinstance]
_HARMLESS += [functools.reduce, operator.itemgetter, operator.add, operator.mul, defaultdict, deque]
_HARMLESS += [re.search, re.match, re.fullmatch, re.findall, re.finditer, re.split, re.sub]
_HARMLESS += [re.compile, *(each for each in vars(itertools).values() if isinstance(each, type))]


def unwrapped(function: Any) -> Any:
    """The function within `functools.cache`, which only makes it quicker."""
    return function.__wrapped__ if type(function) is functools._lru_cache_wrapper else function


class Proof:
    """A helper is pure if it reaches nothing mutable, or has no means of changing anything."""

    def __init__(self, function: Any) -> None:
        self.changes = False  # so it may change its arguments
        self._reaches_mutable = False
        self._seen: set[int] = set()
        self.holds = self._is_harmless(function) and not (self.changes and self._reaches_mutable)

    def _is_harmless(self, value: Any) -> bool:
        if id(value) in self._seen or python.is_immutable(value):
            return True
        self._seen.add(id(value))
        if is_users(function := unwrapped(value)):
            return self._function(function)
        if isinstance(value, type) and issubclass(value, Exception):
            return value.__module__ == "builtins"
        if type(value) in (type, FunctionType, BuiltinFunctionType):
            name = python.library_name(value)  # NumPy's functions can write to their arguments
            known = value in python.FUNCTIONS or value in _HARMLESS
            return known or bool(name and not name.startswith("numpy"))
        self._reaches_mutable = True
        return _is_data(value)

    def _function(self, function: FunctionType) -> bool:
        code = function.__code__
        steps = [step for part in nested(code) for step in dis.get_instructions(part)]
        if any(_has_effect(step, code) for step in steps):
            return False
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        self.changes |= bool(attributes & _CHANGERS) or any(map(_changes_in_place, steps))
        values = [resolve(function, name) for name in (*facts_of(code).globals, *code.co_freevars)]
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        unexplained = attributes - _READERS - _CHANGERS
        for value in values:
            if type(value) is ModuleType:
                members = {name: vars(value)[name] for name in attributes & vars(value).keys()}
                unexplained -= members.keys()
                values += [member for member in members.values() if type(member) is not ModuleType]
                if any(type(member) is ModuleType for member in members.values()):
                    return False
            elif value is UNBOUND or not self._is_harmless(value):
                return False
        return not unexplained


def _has_effect(step: dis.Instruction, code: CodeType) -> bool:
    is_nonlocal = step.opname in ("STORE_DEREF", "DELETE_DEREF") and step.argval in code.co_freevars
    return is_nonlocal or step.opname in _REFUSED_STEPS


def _changes_in_place(step: dis.Instruction) -> bool:
    is_augmented = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return is_augmented or step.opname in _CHANGING_STEPS


def _is_data(value: Any) -> bool:
    """Whether it is made of plain containers and immutable values only."""
    level = [value]
    for _ in range(_DEEPEST):
        if not set(map(type, level)) <= python.PLAIN:
            return False
        counters = [dict(each) for each in level if type(each) is Counter]
        inner = (each for each in level if type(each) in (tuple, list, dict, set, frozenset))
        if not (level := gc.get_referents(*inner, *counters)):
            return True
    return False
