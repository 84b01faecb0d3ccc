"""Noticing what a task did to a local module's state."""

import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from nbmapreduce.closures.changes import Digester, Pace, warning_about
from nbmapreduce.closures.classes import is_constant
from nbmapreduce.closures.slots import CachesOf, Slot, attributes_but_caches, outline
from nbmapreduce.core.sizes import MB

# A value is compared after every task if it is under 1 MB, and that takes less CPU time than this.
CHEAP = 0.01
FIXED = (type, ModuleType, re.Pattern, PurePath)
SHOWN = 3  # of a module's changed variables
ADVICE = " A cache can stay: write it with functools.cache."


class _ModuleDigester(Digester):
    """Looks into local modules' objects too, and if `deep` into those of libraries."""

    def __init__(self, caches_of: CachesOf, deep: bool = False) -> None:
        super().__init__()
        self._caches_of, self._deep = caches_of, deep
        self.met_library_object = False

    def reducer_override(self, value: Any) -> Any:
        if (attributes := attributes_but_caches(value, self._caches_of)) is not None:
            contents = [k(value) for k in (dict, list, set, tuple) if issubclass(type(value), k)]
            return int, (), (attributes, contents)
        reduction = super().reducer_override(value)
        if reduction is NotImplemented or reduction[0] is not int:
            return reduction
        if issubclass(type(value), type | FunctionType | ModuleType):
            return reduction
        self.met_library_object = True
        return NotImplemented if self._deep else reduction


class Change(NamedTuple):
    slots: list[Slot]  # none where only a library's object changed, which may have filled a cache
    warnings: list[str]
    late: bool  # earlier tasks went unchecked, and may have seen it
    in_imported: bool  # in a value that only importing the module again puts back


class StateWatch:
    """Everything but the caches, as it was when it was loaded."""

    def __init__(
        self,
        module: ModuleType,
        values: Mapping[Slot, object],
        imported: Sequence[Slot],
        watched_elsewhere: Collection[int],
        written: Collection[str],
        caches_of: CachesOf,
    ) -> None:
        self._module, self._values, self._imported = module, values, imported
        self._caches_of = caches_of
        self._lengths = {s: n for s, value in values.items() if (n := _length(value)) is not None}
        self._holders = {(): module} | {
            slot.path: holder for slot in values if isinstance(holder := slot.holder(module), type)
        }
        self._names: dict[tuple[str, ...], set[str]] = {}
        self._digests: dict[Slot, tuple[object, object]] = {}
        self._slow: set[Slot] = set()
        for slot in [*values, *imported]:
            value, started = values.get(slot, self), time.thread_time()
            if not (slot.use == "borrowed" or id(value) in watched_elsewhere or _is_fixed(value)):
                self._digests[slot] = self._digest(slot)
                slow = self._size >= MB or time.thread_time() - started > CHEAP
                if slow and slot.name not in written:
                    self._slow.add(slot)
        self._pace, self.unchecked = Pace(), False

    def _digest(self, slot: Slot) -> tuple[object, object]:
        """Without and with what is inside libraries' objects."""
        if slot not in self._values:
            self._size = 0
            return outline(slot.get(self._module), self._caches_of), None
        value, digester = self._values[slot], _ModuleDigester(self._caches_of)
        own, whole = digester.digest(value), None
        if digester.met_library_object:
            digester = _ModuleDigester(self._caches_of, deep=True)
            whole = digester.digest(value)
        self._size = sum(digester.sizes)
        return own, whole

    def _differing(self, slots: Iterable[Slot]) -> dict[Slot, bool]:
        """For each, whether the difference is outside libraries' objects."""
        digests = ((slot, self._digest(slot), self._digests[slot]) for slot in slots)
        return {slot: new[0] != old[0] for slot, new, old in digests if new != old}

    def begin(self) -> None:
        self._names = {path: set(vars(holder)) for path, holder in self._holders.items()}

    def new_variables(self) -> list[Slot]:
        caches = self._caches_of(self._module.__name__) or ()
        return [
            Slot(path, name)
            for path, holder in self._holders.items()
            if len(vars(holder)) != len(self._names[path])
            for name in sorted(vars(holder).keys() - self._names[path])
            if not (name.startswith("__") or name in caches)
            if not issubclass(type(vars(holder)[name]), ModuleType)
        ]

    def differs(self) -> bool:
        """In what the last tasks were not checked for."""
        self.unchecked = False
        return bool(self._differing(self._slow))

    def change(self) -> Change | None:
        """After a task. Contents that are slow to compare are compared now and again."""
        module, late = self._module, False
        differing = self._differing(slot for slot in self._digests if slot not in self._slow)
        differing |= dict.fromkeys(new := self.new_variables(), True)
        differing |= {s: True for s, value in self._values.items() if s.get(module) is not value}
        differing |= {s: True for s, n in self._lengths.items() if _length(self._values[s]) != n}
        if self._slow and (differing or self._pace.is_due()):
            with self._pace:
                slow = self._differing(self._slow - differing.keys())
            late, self.unchecked = self.unchecked and any(slow.values()), False
            differing |= slow
        else:
            self.unchecked = bool(self._slow)
        if not differing:
            return None
        changed = [slot for slot, is_own in differing.items() if is_own]
        warnings = [
            warning_about(slot.label(module.__name__), self._values.get(slot), ADVICE)
            for slot in changed[:SHOWN]
        ]
        in_imported = bool(new) or not differing.keys().isdisjoint(self._imported)
        return Change(changed, warnings, late, in_imported)


def _is_fixed(value: Any) -> bool:
    if type(value) is FunctionType:
        return not value.__closure__
    return is_constant(value) or issubclass(type(value), FIXED)


def _length(value: Any) -> int | None:
    return len(value) if type(value) in (dict, list, set) else None


class CacheWatch:
    """A cache may be filled, but what it holds must stay as it is."""

    def __init__(self, caches_of: CachesOf) -> None:
        self._caches_of = caches_of
        # Each one's value, its length, what it held, and the digest of that.
        self._seen: dict[Slot, tuple[object, int | None, object, int | None]] = {}
        self._pace = Pace()

    def _digest(self, held: object) -> int | None:
        return _ModuleDigester(self._caches_of).digest(held)

    def changed(self, values: Mapping[Slot, object]) -> Slot | None:
        if not values or not self._pace.is_due():
            return None
        with self._pace:
            for slot, value in values.items():
                earlier, length, held, digest = self._seen.get(slot, (self, None, None, None))
                now = _length(value)
                if earlier is value and now != 0 and self._digest(held) != digest:
                    return slot
                if earlier is not value or now != length or slot.use == "memo":
                    held = None if now == 0 else value
                    if slot.use == "memo":  # which may drop entries, but not change them
                        held = list(dict.values(value)) if isinstance(value, dict) else None
                    self._seen[slot] = value, now, held, self._digest(held)
        return None
