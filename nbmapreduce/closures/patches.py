"""Setting a class's or a module's attributes for the length of a task, as `mock.patch` does.

A process has one object for each class and module. Under `mr.inline()` that is the notebook's own,
so the task sets the captured values on it, and puts the notebook's back when it ends.
"""

import threading
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from nbmapreduce.core.errors import UsageError

_ABSENT = object()
_patches: dict[int, "Patch"] = {}  # by the owner's id


def assign(owner: Any, values: Mapping[str, object], absent: Collection[str] = ()) -> None:
    """Set and delete attributes, bypassing any `__setattr__` of a metaclass."""
    kind: Any = type if isinstance(owner, type) else ModuleType
    for name in absent:
        kind.__delattr__(owner, name)
    for name, value in values.items():
        if vars(owner).get(name, _ABSENT) is not value:
            kind.__setattr__(owner, name, value)


class Patch:
    """The attributes that the owner had before the task."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._before = owner, dict(vars(owner))
        self._applied: dict[str, Any] | None = None  # the attributes as the task set them
        self._rebound: Collection[str] = ()
        _patches.setdefault(id(owner), self)

    def beside_cells(self, rebound: Collection[str]) -> None:
        """Cells may run beside a background task. From now on, an assignment to the module is
        taken for a cell's, unless it is to a variable in `rebound`, which its functions assign.
        """
        if threading.current_thread() is not threading.main_thread():
            self._applied, self._rebound = dict(vars(self._owner)), rebound

    def assigned_by_cells(self) -> dict[str, Any]:
        applied, now = self._applied, dict(vars(self._owner))
        if applied is None:
            return {}
        reloaded = now["__spec__"] is not applied["__spec__"]
        return {
            name: value
            for name, value in now.items()
            if reloaded or (value is not applied.get(name, _ABSENT) and name not in self._rebound)
        }

    def check(self) -> None:
        """Fail a background task that may have seen a cell's assignment."""
        for name in sorted(self.assigned_by_cells().keys() & (self._applied or {}).keys())[-1:]:
            raise UsageError(
                f"`{self._owner.__name__}.{name}` was assigned while a task in the notebook's own "
                "process was using the module. Wait for the job first, or run it on a cluster."
            )

    def own(self) -> dict[str, Any]:
        """The attributes as the notebook knows them."""
        return self._before | self.assigned_by_cells()

    def restore(self) -> None:
        own, now = self.own(), vars(self._owner)
        # Importing a submodule makes it an attribute of its package, for good.
        added = [name for name in now.keys() - own if type(now[name]) is not ModuleType]
        assign(self._owner, own, added)

    def undo(self) -> None:
        self.restore()
        if _patches.get(id(self._owner)) is self:
            del _patches[id(self._owner)]


def own_attributes(owner: Any) -> dict[str, Any]:
    """As the notebook knows them, though a background task may have patched the owner."""
    patch = _patches.get(id(owner))
    in_cell = threading.current_thread() is threading.main_thread()
    return patch.own() if patch and in_cell else dict(vars(owner))
