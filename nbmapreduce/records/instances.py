"""Many instances of one plain class, taken apart and rebuilt with no Python call for each."""

import copyreg
from collections import deque
from itertools import repeat
from typing import Any

_PICKLE_HOOKS = frozenset(["__reduce_ex__", "__reduce__", "__getstate__", "__setstate__"])
_HOOKS = _PICKLE_HOOKS | {"__new__", "__del__"}


def is_only_attributes(kind: type) -> bool:
    """Whether pickle would rebuild an instance from its `__dict__` alone."""
    for base in kind.__mro__[:-1]:
        members = base.__dict__
        if members.get("__slots__") or not members.keys().isdisjoint(_HOOKS):
            return False
    return bool(kind.__dictoffset__)


def is_named_tuple(kind: type) -> bool:
    """One that has no place for anything but its fields."""
    return issubclass(kind, tuple) and not kind.__dictoffset__ and hasattr(kind, "_make")


def states_of(kind: type, instances: list[Any]) -> list[Any] | None:
    """A dict or a tuple for each, or None if the class has its own way to be pickled."""
    if kind in copyreg.dispatch_table:
        return None
    if is_only_attributes(kind):
        return list(map(vars, instances))
    if is_named_tuple(kind) and all(map(_PICKLE_HOOKS.isdisjoint, map(vars, kind.__mro__[:-1]))):
        return list(map(tuple.__getitem__, instances, repeat(slice(None))))
    return None


def from_states(kind: Any, states: list[Any]) -> list[Any]:
    """Each state becomes its instance's own."""
    if issubclass(kind, tuple):
        return list(map(tuple.__new__, repeat(kind), states))
    instances: list[Any] = list(map(object.__new__, repeat(kind, len(states))))
    deque(map(object.__setattr__, instances, repeat("__dict__"), states), maxlen=0)
    return instances
