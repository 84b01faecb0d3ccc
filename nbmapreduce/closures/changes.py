"""Noticing that a task has changed a captured variable."""

import functools
import gc
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from types import BuiltinMethodType, CellType, MethodType, ModuleType
from typing import Any

from nbmapreduce.closures.patches import assign
from nbmapreduce.closures.spares import digest
from nbmapreduce.core.sizes import MB
from nbmapreduce.introspect.bytecode import is_stateless

UNCHANGING = (int, float, str, bytes, type(None), ModuleType, type, re.Pattern)
# What the methods of a class are made of. Another thread's task may set equivalent ones.
METHODS = (property, classmethod, staticmethod, functools.cached_property)
CONTAINERS = (dict, list, set, deque, bytearray)
# Hashing over 1 MB of objects, or 64 MB of arrays, may take longer than a task. So such a value is
# compared in full after a process's 1st, 4th, 16th... task of a job, and else by its length.
THOROUGH_TASKS = frozenset(4**power for power in range(16))
SMALL = 64  # the items of a container whose parts `nearby_containers` goes on to
MOST_CONTAINERS = 100


class Snapshot:
    """A value, and what it held when it was last accepted."""

    def __init__(self, value: Any, watched: bool) -> None:
        self.value = value
        self.watched = watched = watched and not isinstance(value, METHODS)
        self.length = _length(value)
        self._digest = digest(value) if watched and not isinstance(value, UNCHANGING) else None
        self.large = self._digest is not None and self._digest.cost > MB

    @functools.cached_property
    def has_handle(self) -> bool:
        if isinstance(self.value, (*UNCHANGING, *METHODS)) or hasattr(type(self.value), "__get__"):
            return bool(self._digest and callable(self.value) and self._digest.has_handle)
        return (self._digest or digest(self.value)).has_handle

    def differs(self, value: Any, thorough: bool) -> bool:
        if not self.watched:
            return False
        if self._digest is None:
            same = type(value) is type(self.value) and value == self.value
            return not (value is self.value or same)
        if value is self.value and is_stateless(value):
            return False
        if _length(value) != self.length:
            return True
        if self.large and value is self.value and not thorough:
            return False
        return digest(value) != self._digest


def _length(value: object) -> int | None:
    return len(value) if isinstance(value, CONTAINERS) else None


class Namespace:
    """What has variables: a notebook's globals, a module, a class, a cell, a function's defaults.

    `read` gives them by name. Messages put `prefix` before a name.
    """

    def __init__(self, owner: Any, prefix: str, read: Callable[[], Mapping[str, Any]]) -> None:
        self.owner, self.prefix, self.read = owner, prefix, read
        self.variables: dict[str, Snapshot] = {}
        self.tried: set[str] = set()  # the variables that a recorded call was seen to change
        self._containers: list[Any] | None = None
        self.ignored: Collection[int] = ()  # the ids of values that are not watched

    @property
    def is_globals(self) -> bool:
        return isinstance(self.owner, dict) and "__builtins__" in self.owner

    @property
    def assignable(self) -> bool:
        """A function's defaults, and what a callable object holds, are not."""
        return self.is_globals or not isinstance(self.owner, dict)

    def assign(self, name: str, value: object) -> None:
        if isinstance(self.owner, dict):
            self.owner[name] = value
        elif isinstance(self.owner, CellType):
            self.owner.cell_contents = value
        else:
            assign(self.owner, {name: value})

    def handles(self) -> list[str]:
        """The variables that held a connection or an open file when they were last accepted."""
        known = self.variables.items()
        return [name for name, each in known if not name.startswith("__") and each.has_handle]

    def accept(self, names: Iterable[str] | None = None) -> None:
        """Take these variables, or all, as they are now for what later ones are compared with."""
        now, self._containers = self.read(), None
        for name in list(now if names is None else names):
            if name in now:
                watched = not name.startswith("__") and id(now[name]) not in self.ignored
                self.variables[name] = Snapshot(now[name], watched)
            else:
                self.variables.pop(name, None)

    def changed(self, thorough: bool = True, among: Collection[str] | None = None) -> list[str]:
        now, known = dict(self.read()), self.variables
        return [
            name
            for name in (known | now if among is None else among)
            if not name.startswith("__")
            if (
                name not in now or known[name].differs(now[name], thorough)
                if name in known
                # An import inside a function may leave a name behind, which is no state.
                else name in now and not is_stateless(now[name])
            )
        ]

    def tallies(self, name: str) -> bool:
        """Whether a number has moved, or a list or set has grown. Neither files answers by key."""
        old, new = self.variables.get(name), self.read().get(name)
        if old is None or type(old.value) is not type(new) or isinstance(new, dict | bool):
            return False
        return isinstance(new, int | float) or _length(new) != old.length

    def containers(self, anew: bool = False) -> list[Any]:
        """The containers nearest to the variables' values, in which a call may change things."""
        if anew or self._containers is None:
            values = [
                value
                for name, value in self.read().items()
                if not name.startswith("__") and id(value) not in self.ignored
            ]
            self._containers = _containers_in(values)
        return self._containers

    def own_container(self) -> list[Any]:
        """The dict or cell that holds the variables themselves."""
        if isinstance(self.owner, type):
            return gc.get_referents(vars(self.owner))  # the dict behind the read-only view
        return [vars(self.owner) if isinstance(self.owner, ModuleType) else self.owner]


def nearby_containers(namespaces: Iterable[Namespace], anew: bool = False) -> list[Any]:
    found = (c for each in namespaces for c in (*each.own_container(), *each.containers(anew)))
    return list({id(container): container for container in found}.values())


def _containers_in(values: list[Any]) -> list[Any]:
    found: dict[int, Any] = {}
    waiting = deque(value for value in values if not isinstance(value, METHODS))
    for _ in range(MOST_CONTAINERS * SMALL):
        if not waiting or len(found) >= MOST_CONTAINERS:
            break
        value = waiting.popleft()
        if isinstance(value, UNCHANGING) or id(value) in found:
            continue
        if isinstance(value, CONTAINERS) or hasattr(type(value), "__array__"):
            found[id(value)] = value
        if isinstance(value, MethodType | BuiltinMethodType):
            waiting.append(value.__self__)
        elif isinstance(value, dict | list | tuple) and len(value) <= SMALL:
            waiting += value.values() if isinstance(value, dict) else value
        elif type(value).__dictoffset__ and id(value) not in found and not is_stateless(value):
            waiting.append(getattr(value, "__dict__", None))  # a TypeVar hides its own
    return list(found.values())


class ShallowSnapshot:
    """A look at captured state that is quick enough to follow single calls.

    It sees lengths and assignments, and misses what happens deeper. `Namespace.changed` does not.
    """

    def __init__(self, namespaces: Collection[Namespace], anew: bool = False) -> None:
        containers = nearby_containers(namespaces, anew)
        self._sized = [container for container in containers if isinstance(container, CONTAINERS)]
        self._open = [
            container
            for container in containers
            if type(container) is CellType
            or (isinstance(container, dict | list) and len(container) <= 200)
        ]
        self._lengths, self._parts = list(map(len, self._sized)), gc.get_referents(*self._open)

    def sees_change(self) -> bool:
        if list(map(len, self._sized)) != self._lengths:
            return True
        try:
            return gc.get_referents(*self._open) != self._parts
        except Exception:  # a part has been replaced, by one that cannot be compared
            return True
