"""The code that a function can reach, and what it takes from its capture and from libraries."""

import dis
import functools
import sys
from collections.abc import Collection, Iterable
from itertools import islice, pairwise
from operator import itemgetter
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from nbmapreduce.closures.capturing import bulk
from nbmapreduce.closures.modules.places import Place, place_of
from nbmapreduce.core import generators
from nbmapreduce.introspect.bytecode import facts_of, nested
from nbmapreduce.records.copies.copying import KEPT

ITEMS = 64  # of each container: one that holds functions is small, or holds them throughout
MOST_VALUES = 5000
SCALARS = frozenset([type(None), bool, int, float, complex, str, bytes])


class Reach(NamedTuple):
    # Each attribute that some code names, of an installed module that the same code refers to.
    attributes: set[tuple[str, str]]
    assigned: set[tuple[str, str]]  # the same for the attributes that it may assign
    generators: set[str]  # the modules of random numbers among them
    # By id, the objects that a copy might be compared with, each with its place in its container.
    identities: dict[int, tuple[int, object]]
    searches: list[object]  # the code that may look for one, and the containers that hold a NaN
    values: dict[int, object]  # all that it came across, by id

    def originals(self) -> list[Any]:
        """Each container's first come first, so that a large one crowds out no other."""
        return [value for _, value in sorted(self.identities.values(), key=itemgetter(0))]


def is_individual(value: object) -> bool:
    """Whether it is an instance that only its identity makes equal to anything."""
    return bulk.is_individual(value) and not isinstance(value, KEPT)


def reach_of(function: object) -> Reach:
    """It follows the user's functions, classes and instances, and stops at a library's."""
    reach = Reach(set(), set(), set(), {}, [], {})
    waiting, seen = [function], reach.values
    while waiting and len(seen) < MOST_VALUES:
        value = waiting.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            waiting += (parts := list(_parts(value, reach)))
            for place, part in enumerate(parts):
                if part != part if type(part) is float else is_individual(part):
                    reach.identities.setdefault(id(part), (place, part))
                    if type(part) is float and isinstance(value, Collection):
                        reach.searches.append(value)
    reach.generators.update(
        module for module, _ in reach.attributes if module in (generators.PYTHON, generators.NUMPY)
    )
    return reach


def _parts(value: Any, reach: Reach) -> Iterable[object]:
    kind = type(value)
    if kind in SCALARS:
        return ()
    if names := generators.name_of(value):
        reach.generators.add(names[0])
    elif kind is FunctionType:
        return _function_parts(value, reach)
    elif kind is MethodType:
        return value.__func__, value.__self__
    elif kind in (BuiltinMethodType, MethodWrapperType):  # as `ranks.get`
        return (value.__self__,)
    elif issubclass(kind, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    elif kind in (staticmethod, classmethod, functools._lru_cache_wrapper):
        return (value.__wrapped__,)
    elif kind is property:
        return (value.fget,)
    elif issubclass(kind, type):
        if is_users(value.__module__):
            own = (v for name, v in vars(value).items() if callable(v) or name[:2] != "__")
            return *value.__bases__, *own
    elif not issubclass(kind, ModuleType):
        if issubclass(kind, dict):
            return *islice(dict.keys(value), ITEMS), *islice(dict.values(value), ITEMS)
        if kind in (list, tuple, set, frozenset):
            return islice(value, ITEMS)
        if is_users(kind.__module__):
            return kind, *getattr(value, "__dict__", {}).values()
    return ()


def is_users(module: object) -> bool:
    return place_of(module) is not Place.INSTALLED


def _function_parts(function: FunctionType, reach: Reach) -> Iterable[object]:
    parts = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            parts.append(cell.cell_contents)
            if name in _beside_is(function.__code__):
                _note_marker(parts[-1], reach)
        except ValueError:  # not assigned yet
            continue
    if not is_users(function.__globals__.get("__name__")):
        return parts  # a library's decorator holds the user's function
    facts = facts_of(function.__code__)
    parts += [function.__globals__.get(name) for name in facts.globals]
    for name in function.__globals__.keys() & _beside_is(function.__code__).intersection(
        facts.globals
    ):
        _note_marker(function.__globals__[name], reach)
    if _may_search(function.__code__):
        reach.searches.append(function.__code__)
    imported = [name for name, level, _ in facts.imports if not level]
    modules = [part for part in parts if type(part) is ModuleType]
    modules += [sys.modules[name] for name in imported if name in sys.modules]
    modules += [sys.modules[top] for n in imported if (top := n.partition(".")[0]) in sys.modules]
    reach.generators.update({generators.PYTHON, generators.NUMPY}.intersection(imported))
    return [*parts, *_attributes(modules, function.__code__, reach)]


def _attributes(modules: list[ModuleType], code: CodeType, reach: Reach) -> list[object]:
    """Notes those of installed modules, and returns those of the user's own."""
    parts, seen, names = [], set(), facts_of(code).names
    while modules:
        module = modules.pop()
        if module in seen:
            continue
        seen.add(module)
        if module.__name__ == "numpy" and "random" in names:  # NumPy imports it at its first use
            reach.generators.add(generators.NUMPY)
        if not is_users(module.__name__):
            reach.assigned.update((module.__name__, name) for name in _stored(code))
        for name in names & vars(module).keys():
            if type(value := vars(module)[name]) is ModuleType:
                modules.append(value)
            elif is_users(module.__name__):
                parts.append(value)
            else:
                reach.attributes.add((module.__name__, name))
                parts += [value] if type(value) is float else []  # as `np.nan`
    return parts


def _note_marker(value: object, reach: Reach) -> None:
    """`is` tells any value from its copy."""
    if type(value) not in (object, bool, int, type(None)) and not isinstance(value, KEPT):
        reach.identities[id(value)] = 0, value


@functools.lru_cache(maxsize=2048)
def _beside_is(code: CodeType) -> frozenset[str]:
    """The variables that are the right operand of an `is`."""
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return frozenset(
        load.argval
        for load, test in pairwise(steps)
        if test.opname == "IS_OP" and load.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
    )


@functools.lru_cache(maxsize=2048)
def _may_search(code: CodeType) -> bool:
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    tests = any(step.opname in ("IS_OP", "CONTAINS_OP") for step in steps)
    return tests or not facts_of(code).names.isdisjoint(["count", "index", "remove"])


@functools.lru_cache(maxsize=2048)
def _stored(code: CodeType) -> frozenset[str]:
    """The names of the attributes that it assigns or deletes, of whatever object."""
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname in ("STORE_ATTR", "DELETE_ATTR"))
