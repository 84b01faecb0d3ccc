"""Telling cheaply that nothing which some modules hold has changed.

Every step captures its local modules, and nearly always finds them as the last step did.
"""

import builtins
import collections
import functools
import gc
import operator
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from itertools import chain
from typing import Any

from nbmapreduce.closures import classes
from nbmapreduce.closures.changes import Digester
from nbmapreduce.closures.code import facts_of
from nbmapreduce.closures.places import Place, home_of, module_of, place_of
from nbmapreduce.closures.rebuild import native_base
from nbmapreduce.records import pickling

_FIXED = {*classes.SCALARS, str, bytes, object, re.Pattern, types.CodeType, classes.FIELD_GETTER}
_FIXED |= {types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType}
_FIXED |= {type(threading.Lock()), type(threading.RLock()), weakref.ref}  # a copy is a new one
_WRAPPERS = (*classes.DESCRIPTORS, types.MappingProxyType, types.CellType)
_CONTAINERS = (dict, list, set, frozenset, tuple)
# The garbage collector sees all that these hold, except a dict's keys.
_OPEN = {*_CONTAINERS, *_WRAPPERS, collections.defaultdict, functools.partial, types.MethodType}


class _Unknowable(Exception):
    """Only capturing the modules again would show a change."""


class _Hasher(Digester):
    """For libraries' objects. It lists the code in them, which is compared by identity."""

    def __init__(self) -> None:
        super().__init__()
        self.code: list[object] = []

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        named = issubclass(kind, (*pickling.NAMED, *_WRAPPERS, types.ModuleType))
        if value is sys.stdout or value is sys.stderr:  # each process has its own
            return int, (id(value),)
        if value is int or not (named or kind in _FIXED):
            return NotImplemented
        self.code.append(value)
        return int, (id(value),)


class Snapshot:
    """`behind` are the values that cannot be pickled. Libraries' objects in those do not count."""

    def __init__(self, modules: Iterable[str], behind: Iterable[object]) -> None:
        self._open: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._sized: list[Any] = []
        self._closed: list[object] = []
        self._variables: list[tuple[dict[str, Any], str]] = [(sys.modules, n) for n in modules]
        behind = list(behind)
        self._seen = {id(vars(builtins)), *map(id, behind)}
        self._openness: dict[type, bool] = {}
        present = [sys.modules[name] for _, name in self._variables if name in sys.modules]
        try:
            self._walk([value for module in present for value in self._members(vars(module))])
            hasher = _Hasher()
            self._digest, closed = hasher.digest(self._closed), len(self._closed)
            self._walk(hasher.code)
            if len(self._closed) > closed:
                self._digest = _Hasher().digest(self._closed)
            closed = len(self._closed)
            self._seen -= set(map(id, behind))
            self._walk(behind)
            del self._closed[closed:]
        except _Unknowable:
            self._digest = None
        self._seen.clear()
        self._held, self._lengths = list(self._contents()), list(map(len, self._sized))

    def holds(self) -> bool:
        if self._digest is None or list(map(len, self._sized)) != self._lengths:
            return False
        now = list(self._contents())
        same = len(now) == len(self._held) and all(map(operator.is_, now, self._held))
        return same and _Hasher().digest(self._closed) == self._digest

    def _contents(self) -> Iterable[object]:
        variables = (holder.get(name, _Unknowable) for holder, name in self._variables)
        keys = chain.from_iterable(map(dict.keys, self._dicts))
        return chain(gc.get_referents(*self._open), keys, variables)

    def _walk(self, waiting: list[Any]) -> None:
        while waiting:
            value = waiting.pop()
            if type(value) not in _FIXED and id(value) not in self._seen:
                self._seen.add(id(value))
                parts = self._parts(value)
                waiting += () if _FIXED.issuperset(map(type, parts)) else parts

    def _watch(self, value: Any) -> None:
        self._open.append(value)
        if type(value) in _CONTAINERS:
            self._sized.append(value)
        if issubclass(type(value), dict):
            self._dicts.append(value)

    def _members(self, variables: dict[str, Any]) -> list[Any]:
        """Of a module or class, without the data that Python keeps there."""
        self._watch(variables)
        return [
            value
            for name, value in list(variables.items())
            if type(value) is types.FunctionType or not (name[:2] == "__" or name == "_abc_impl")
        ]

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            if value.__name__ == "__main__":
                raise _Unknowable
            imported = sys.modules.get(value.__name__) is value
            by_name = imported and place_of(value.__name__) is not Place.NOTEBOOK
            return [] if by_name else self._members(vars(value))
        if issubclass(kind, pickling.NAMED):
            return [] if place_of(home_of(value)) is Place.INSTALLED else self._parts_of_code(value)
        if kind not in self._openness:
            own = place_of(kind.__module__) is not Place.INSTALLED
            self._openness[kind] = kind in _OPEN or (own and native_base(kind) in {object, *_OPEN})
        if not self._openness[kind]:
            self._closed.append(value)
            return []
        attributes = [vars(value)] if kind.__dictoffset__ else []
        self._watch(value)
        keys = dict.keys(value) if issubclass(kind, dict) else ()
        return [*gc.get_referents(value), *keys, *attributes]

    def _parts_of_code(self, value: Any) -> list[Any]:
        if isinstance(value, type):
            (variables,) = gc.get_referents(vars(value))  # the dict behind the read-only view
            return [*self._members(variables), *value.__bases__, type(value)]
        if not isinstance(value, types.FunctionType):
            return [getattr(value, "__wrapped__", None)]
        parts = [vars(value), value.__defaults__, value.__kwdefaults__, value.__closure__]
        self._watch(value)
        for name in () if module_of(value) else facts_of(value.__code__).globals:
            self._variables.append((value.__globals__, name))
            parts.append(value.__globals__.get(name))
        return parts
