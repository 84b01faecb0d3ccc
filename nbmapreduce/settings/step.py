"""What is fixed for a function when it is declared, besides its capture."""

import dataclasses
import functools
import io
import pickle
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

import xxhash

from nbmapreduce.closures import Closure
from nbmapreduce.core import generators
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.generators import NUMPY, PYTHON
from nbmapreduce.records import pickling
from nbmapreduce.settings.reach import SCALARS, is_individual, is_users, reach_of
from nbmapreduce.settings.unaudited import Unaudited, unaudited

# Their values describe the process that reads them, so a worker's own are the right ones.
_ABOUT_THE_PROCESS = ("sys", "time", "os", "posixpath", "ntpath", "nbmapreduce")


class StepSettings(NamedTuple):
    role: str  # names it in errors
    seeds: dict[str, int]  # by module
    draws: frozenset[str]  # the modules of random numbers that its own code refers to
    module_values: dict[tuple[str, str], bytes]  # pickled, by installed module and name
    first: int = 0  # its side's first task, where it is applied to a union
    holds_original: bool = False  # something that a record's copy would not be, such as an instance
    seeks_marker: bool = False  # it may look for a value that few records hold, such as NaN
    unaudited: Unaudited = Unaudited()
    replaced: tuple[tuple[str, str], ...] = ()  # installed modules' functions that are the user's


@dataclasses.dataclass(frozen=True, kw_only=True)
class Declared(Closure):
    """A captured function, with its settings."""

    settings: StepSettings = dataclasses.field(repr=False, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return declared, (Closure(self.id, self.stateful), self.settings)


def declared(closure: Closure, settings: StepSettings) -> Declared:
    return Declared(closure.id, closure.stateful, closure.blobs, closure.setup, settings=settings)


def settings_of(function: object, role: str) -> StepSettings:
    reach = reach_of(function)
    values = {
        (module, name): data or b""
        for module, name in sorted(reach.attributes | reach.assigned)
        if module.partition(".")[0] not in _ABOUT_THE_PROCESS and not name.startswith("__")
        if module in sys.modules
        if (data := _plain(vars(sys.modules[module]).get(name))) or (module, name) in reach.assigned
    }
    seeks_marker = bool(reach.searches) and not all(map(is_individual, reach.originals()))
    seeds, draws = _seeds(reach.generators), frozenset(reach.generators)
    holds_original, unheard = bool(reach.identities), unaudited(reach.values.values())
    replaced = tuple(filter(_is_replaced, sorted(reach.attributes - reach.assigned)))
    return StepSettings(
        role, seeds, draws, values, 0, holds_original, seeks_marker, unheard, replaced
    )


def _is_replaced(attribute: tuple[str, str]) -> bool:
    """Whether an installed module holds a function or a class of the user's there."""
    value = getattr(sys.modules.get(attribute[0]), "__dict__", {}).get(attribute[1])
    if type(value) is functools.partial:  # a library's own is the same in a worker
        return True
    if isinstance(value, type):
        return is_users(value.__module__)
    called = type(value).__call__ if callable(value) and type(value) is not FunctionType else value
    return isinstance(called, FunctionType) and is_users(called.__globals__.get("__name__"))


def check_replaced(step: StepSettings) -> None:
    """In a task, whose own copy of the library would quietly give other answers."""
    for module, name in step.replaced:
        import_module(module)
        if not _is_replaced((module, name)):
            raise UsageError(
                f"{module}.{name} was replaced in the notebook, and a worker has the original. "
                "Call your replacement by its own name, or assign it inside the function."
            )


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


def module_values(steps: Sequence[StepSettings]) -> dict[tuple[str, str], bytes]:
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
    return values


def _seeds(drawn: set[str]) -> dict[str, int]:
    """From the notebook's generators, for every function: any may draw through a library."""
    if NUMPY in drawn:
        import_module(NUMPY)
    seeds = {PYTHON: _python_seed()}
    return seeds | {NUMPY: _numpy_seed() if NUMPY in sys.modules else seeds[PYTHON]}


def _counted(word: int) -> int:
    """A Mersenne Twister never reads the low 31 bits of its first word again.

    So they count the steps declared. Each step gets another seed, the notebook's own numbers stay
    as they are, and seeding the generator starts the count again.
    """
    return word & 0x8000_0000 | (word + 1) & 0x7FFF_FFFF


def _python_seed() -> int:
    generator = generators.hidden(PYTHON)
    version, words, gauss = generator.getstate()
    generator.setstate((version, (_counted(words[0]), *words[1:]), gauss))
    return hash(words) % 2**64  # of ints, so alike in all processes


def _numpy_seed() -> int:
    generator = generators.hidden(NUMPY)
    state = generator.get_state(legacy=False)
    if state["bit_generator"] != "MT19937":
        return int.from_bytes(generator.bytes(8))
    words = state["state"]["key"]
    words[0] = _counted(int(words[0]))
    state["state"]["key"] = words.tolist()  # which NumPy reads several times faster
    generator.set_state(state)
    return xxhash.xxh3_64_intdigest(words.tobytes(), seed=state["state"]["pos"])
