"""Noticing that a task has changed a captured value."""

import pickle
import sys
import time
from collections.abc import Callable, Collection
from types import BuiltinMethodType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import pickling

# Instances of other libraries' classes fill caches as they are read, which is no change.
TRANSPARENT_MODULES = {"builtins", "collections", "array", "itertools", "numpy", "types"}
UNCHANGING: tuple[type, ...] = (int, float, str, bytes, type(None), ModuleType, *pickling.NAMED)
# A large value is compared in full after its first task, then for at most this share of the time.
CHECKING_SHARE = 0.05
NEGLIGIBLE = 0.001  # seconds
# `from random import random` is a method of one of these. A copy would give every task one stream.
HIDDEN_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))


def reduce_hidden_generator(value: object) -> Any:
    for module, name in HIDDEN_GENERATORS:
        if value is getattr(sys.modules.get(module), name, NotImplemented):
            import pkgutil

            return pkgutil.resolve_name, (f"{module}:{name}",)
    return None


def is_own_generator(value: object) -> bool:
    module = type(value).__module__
    generator = module == "random" or module.startswith("numpy.random.")
    return generator and not reduce_hidden_generator(value)


class Digester(pickle.Pickler):
    """Hashes a pickle that is never loaded."""

    def __init__(self, leave_out: Collection[int] = ()) -> None:
        hashed = self._hash = xxhash.xxh3_64()
        sizes = self.sizes = list[int]()  # of the pieces written
        self._leave_out = leave_out
        self._notebook_classes = set(pickling.classes.values())

        def write(data: Any) -> None:  # as a method, it would keep the memo alive in a cycle
            piece = data.raw() if isinstance(data, pickle.PickleBuffer) else data
            hashed.update(piece)
            sizes.append(len(piece))

        super().__init__(SimpleNamespace(write=write), pickling.PROTOCOL)

    def digest(self, value: object) -> int | None:
        try:
            self.dump(value)
        except Exception:  # it holds something, such as a lock, whose contents cannot be compared
            return None
        return self._hash.intdigest()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is int or value is tuple or kind in self._notebook_classes:
            return NotImplemented
        if is_own_generator(value):
            return NotImplemented
        if kind is MethodType or (kind is BuiltinMethodType and value.__self__ is not None):
            return tuple, (value.__self__,)
        opaque = callable(value) or kind is ModuleType
        if opaque or kind.__module__ not in TRANSPARENT_MODULES:
            return int, ()
        return NotImplemented


class _PartialDigester(Digester):
    def persistent_id(self, value: Any) -> int | None:
        return 0 if id(value) in self._leave_out else None


def _digest(value: object, leave_out: Collection[int] = ()) -> int | None:
    if isinstance(value, UNCHANGING):
        return None
    return (_PartialDigester(leave_out) if leave_out else Digester()).digest(value)


def warning_about(name: str, value: object, advice: str = "") -> str:
    if is_own_generator(getattr(value, "__self__", value)):
        return (
            f"Each task has its own copy of the generator `{name}`, so all draw the same "
            "numbers. Use the random module's functions, or make a generator in the task, "
            "seeded with mr.task().partition."
        )
    return (
        f"A function changed `{name}`, but each task works on its own copy, so neither "
        "the notebook nor other tasks see the change. To count, use counters: "
        f"mr.increment(name). To get values back, return them as records.{advice}"
    )


def shared_value_changed(name: str) -> UsageError:
    return UsageError(
        f"A function changed `{name}`. Captured values are read-only, and tasks share "
        "those over 1 MB, so the result would depend on which tasks ran together. Change "
        "a copy, made in a task class's __init__. Read a defaultdict with .get(key)."
    )


class Variable:
    """A small captured variable, as it was when the task loaded it."""

    def __init__(self, name: str, read: Callable[[], object], large: Collection[int]) -> None:
        self.name, self._read, self._large = name, read, large
        self._value = read()
        self._digest = _digest(self._value, large)

    def changed(self) -> bool:
        try:
            value = self._read()
        except (KeyError, ValueError):  # deleted
            return True
        return value is not self._value or _digest(value, self._large) != self._digest

    def warning(self) -> str:
        return warning_about(self.name, self._value)


class Pace:
    """Surrounds a comparison, and keeps those to a share of the time."""

    def __init__(self) -> None:
        self._due = self._started = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def __enter__(self) -> None:
        self._started = time.thread_time()

    def __exit__(self, *_: object) -> None:
        spent = time.thread_time() - self._started
        self._due = time.monotonic() + (spent / CHECKING_SHARE if spent > NEGLIGIBLE else 0)


class LargeValue:
    """A value that all of a job's tasks in this process share."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        self._length = self._measure()
        self._digest = _digest(value)
        self._pace = Pace()
        self._changed = False

    def _measure(self) -> int:
        return len(self.value) if isinstance(self.value, dict | list | set) else 0

    def check(self) -> None:
        self._changed |= self._measure() != self._length
        if not self._changed and self._pace.is_due():
            with self._pace:
                self._changed = _digest(self.value) != self._digest
        if self._changed:
            raise shared_value_changed(self.name)
