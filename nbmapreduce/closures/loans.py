"""A class or module is one object per process, so a task borrows it and gives it back."""

import threading
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from nbmapreduce.core.errors import UsageError

_ABSENT = object()
_loans: dict[int, "Loan"] = {}  # by the owner's id


def assign(owner: Any, values: Mapping[str, object], absent: Collection[str] = ()) -> None:
    """Set and delete attributes, without a metaclass's say."""
    kind: Any = type if isinstance(owner, type) else ModuleType
    for name in absent:
        kind.__delattr__(owner, name)
    for name, value in values.items():
        if vars(owner).get(name, _ABSENT) is not value:
            kind.__setattr__(owner, name, value)


class Loan:
    """The attributes that the owner had before the task."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._before = owner, dict(vars(owner))
        self._lent: dict[str, Any] | None = None
        self._rebound: Collection[str] = ()
        _loans.setdefault(id(owner), self)

    def beside_cells(self, rebound: Collection[str]) -> None:
        """From now on, only the module's `rebound` variables are the task's to assign."""
        if threading.current_thread() is not threading.main_thread():
            self._lent, self._rebound = dict(vars(self._owner)), rebound

    def assigned_by_cells(self) -> dict[str, Any]:
        lent, now = self._lent, dict(vars(self._owner))
        if lent is None:
            return {}
        reloaded = now["__spec__"] is not lent["__spec__"]
        return {
            name: value
            for name, value in now.items()
            if reloaded or (value is not lent.get(name, _ABSENT) and name not in self._rebound)
        }

    def check(self) -> None:
        """Fail a background task that may have seen a cell's assignment."""
        for name in sorted(self.assigned_by_cells().keys() & (self._lent or {}).keys())[-1:]:
            raise UsageError(
                f"`{self._owner.__name__}.{name}` was assigned while a task in the notebook's own "
                "process was using the module. Wait for the job first, or run it on a cluster."
            )

    def own(self) -> dict[str, Any]:
        return self._before | self.assigned_by_cells()

    def restore(self) -> None:
        own, now = self.own(), vars(self._owner)
        # Importing a submodule makes it an attribute of its package, for good.
        added = [name for name in now.keys() - own if type(now[name]) is not ModuleType]
        assign(self._owner, own, added)

    def give_back(self) -> None:
        self.restore()
        if _loans.get(id(self._owner)) is self:
            del _loans[id(self._owner)]


def own_attributes(owner: Any) -> dict[str, Any]:
    """The notebook's, though a background task may have borrowed the owner."""
    loan = _loans.get(id(owner))
    in_cell = threading.current_thread() is threading.main_thread()
    return loan.own() if loan and in_cell else dict(vars(owner))
