"""What is fixed for a function when it is declared, besides its capture."""

import dataclasses
import functools
import io
import pickle
import random
import re
import sys
import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import xxhash

from nbmapreduce.closures import Closure
from nbmapreduce.core import generators
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.generators import NUMPY, PYTHON
from nbmapreduce.records import pickling
from nbmapreduce.settings.hashing import guarded_hash, hash_seed
from nbmapreduce.settings.reach import SCALARS, reach_of

# Their values describe the process that reads them, so a worker's own are the right ones.
_ABOUT_THE_PROCESS = ("sys", "time", "os", "posixpath", "ntpath", "nbmapreduce")


class StepSettings(NamedTuple):
    seeds: dict[str, int]  # by module
    draws: frozenset[str]  # the modules of random numbers that its own code refers to
    module_values: dict[tuple[str, str], bytes]  # pickled, by installed module and name
    first: int = 0  # its side's first task, where it is applied to a union
    # The files and names of its code that calls `hash`, if that may meet the notebook's hashes.
    hashing: frozenset[tuple[str, str]] = frozenset()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declared(Closure):
    """A captured function, with its settings."""

    settings: StepSettings = dataclasses.field(repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return declared, (Closure(**_fields(self)), self.settings)


def _fields(closure: Closure) -> dict[str, Any]:
    return {field.name: getattr(closure, field.name) for field in dataclasses.fields(Closure)}


def declared(closure: Closure, settings: StepSettings) -> Declared:
    return Declared(**_fields(closure), settings=settings)


def settings_of(function: object, notebook_calls_hash: Callable[[], bool]) -> StepSettings:
    reach = reach_of(function)
    # Text cannot hold what the notebook has hashed, but any number or collection may.
    holds_numbers = any(not isinstance(value, str | None) for value in reach.data)
    hashing = reach.hashing if reach.hashing and holds_numbers and notebook_calls_hash() else ()
    values = {
        (module, name): data or b""
        for module, name in sorted(reach.attributes | reach.assigned)
        if module.partition(".")[0] not in _ABOUT_THE_PROCESS and not name.startswith("__")
        if module in sys.modules
        if (data := _plain(vars(sys.modules[module]).get(name))) or (module, name) in reach.assigned
    }
    callers = frozenset((code.co_filename, code.co_qualname) for code in hashing)
    return StepSettings(_seeds(reach.generators), frozenset(reach.generators), values, 0, callers)


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Called for all but Python's own scalars and containers."""
        if (
            type(value) in (re.Pattern, complex)
            or value is complex
            or value is vars(re)["_compile"]
        ):
            return NotImplemented
        raise pickle.PicklingError


def _plain(value: object) -> bytes | None:
    """Its pickle, if it is made of nothing but scalars, containers and patterns."""
    if type(value) not in SCALARS | {tuple, list, dict, set, frozenset, re.Pattern}:
        return None
    # None stands for something that the module makes later, and NaN is compared by identity.
    if value is None or (type(value) is float and value != value):
        return None
    file = io.BytesIO()
    try:
        _PlainPickler(file, pickling.PROTOCOL).dump(value)
    except (pickle.PicklingError, RecursionError):
        return None
    return file.getvalue()


def module_values(
    steps: Sequence[StepSettings], notebook_seed: int
) -> dict[tuple[str, str], bytes]:
    """For steps that run in one task, and so share its modules."""
    values: dict[tuple[str, str], bytes] = {}
    for step in steps:
        for key, data in step.module_values.items():
            other = values[key] = values.get(key) or data
            if data and data != other and pickle.loads(data) != pickle.loads(other):
                raise UsageError(
                    f"{'.'.join(key)} was changed between the declarations of two steps that run "
                    "together. Declare both again, or copy each value to a variable of your own."
                )
    if notebook_seed != hash_seed() and any(step.hashing for step in steps):
        callers = frozenset(caller for step in steps for caller in step.hashing)
        guard = functools.partial(guarded_hash, callers)
        vars(guard)["__name__"] = "hash"
        values["builtins", "hash"] = pickle.dumps(guard)
    return values


_lock = threading.Lock()
_looks: dict[str, tuple[int, int]] = {}  # by module: its state's digest, and the steps declared


def _seeds(drawn: set[str]) -> dict[str, int]:
    """A function that refers to a generator takes its seed from it, as one draw.

    Any other may still draw, through a library. Its seed follows from the generator's state and
    the number of steps declared in that state, which leaves the notebook's own numbers alone.
    """
    if NUMPY in drawn:
        import_module(NUMPY)
    seeds = {}
    for module in generators.in_use():
        if module in drawn:
            source = import_module(module)
            data = random.randbytes(8) if module == PYTHON else source.bytes(8)
        else:
            state = _digest(module)
            with _lock:
                known, count = _looks.get(module, (None, 0))
                _looks[module] = look = state, count + 1 if known == state else 0
            data = repr(look).encode()
        seeds[module] = xxhash.xxh3_64_intdigest(data)
    return {NUMPY: seeds[PYTHON]} | seeds


def _digest(module: str) -> int:
    if module == PYTHON:
        return hash(generators.hidden(module).getstate()[1])  # of ints, so alike in all processes
    state = generators.hidden(module).get_state(legacy=False)["state"]
    return xxhash.xxh3_64_intdigest(pickle.dumps(state))
