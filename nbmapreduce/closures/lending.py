"""The notebook's own modules, while a task in its process has them.

Cells go on running beside a background job. Through the module they still read and assign the
notebook's values, which are kept here until the task ends.
"""

import threading
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from nbmapreduce.closures.slots import ABSENT, Slot, kept_aside

changing_hands = threading.RLock()  # a capture must not see a module half lent


def _aside(module: ModuleType, name: str) -> dict[Any, Any] | None:
    in_cell = threading.current_thread() is threading.main_thread() and name[:2] != "__"
    return kept_aside.get(module) if in_cell else None


class _Lent(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        if _aside(self, name) is None:
            return ModuleType.__getattribute__(self, name)
        with changing_hands:
            value = kept_aside.get(self, {}).get(((), name, False), ABSENT)
            return ModuleType.__getattribute__(self, name) if value is ABSENT else value

    def __setattr__(self, name: str, value: object) -> None:
        with changing_hands:
            if name == "__spec__":  # it is being reloaded, and the new values must stay
                _give_back(self)
            if (aside := _aside(self, name)) is None:
                ModuleType.__setattr__(self, name, value)
            else:
                aside[(), name, False] = value


def lend(module: ModuleType, values: Mapping[Slot, object]) -> Callable[[], None]:
    """Give it these values, until the result is called."""
    with changing_hands:
        if module in kept_aside:  # to a job that a task runs
            own = {slot: slot.get(module) for slot in values}
            _put(module, values)
            return lambda: _put(module, own)
        kept_aside[module] = {slot.place: slot.get(module) for slot in values}
        _put(module, values)
        if type(module) is ModuleType and threading.current_thread() is not threading.main_thread():
            module.__class__ = _Lent
    return lambda: _give_back(module)


def _put(module: ModuleType, values: Mapping[Slot, object]) -> None:
    for slot, value in values.items():
        slot.put(module, value)


def _give_back(module: ModuleType) -> None:
    with changing_hands:
        own = kept_aside.pop(module, {})
        if type(module) is _Lent:
            ModuleType.__setattr__(module, "__class__", ModuleType)
        for (path, name, in_cell), value in reversed(own.items()):
            Slot(path, name, in_cell=in_cell).put(module, value)
