"""The symbols that merge_reader.py runs a function on, beside the operands of plan/merges.py."""

import operator
import sys
from typing import Any

from msgspec import Struct

from nbmapreduce.plan.merges import (
    Constant,
    Display,
    Entry,
    Fields,
    Merge,
    Operand,
    Part,
    Path,
    Types,
    Whole,
)

ITEM, HELD = object(), object()  # in a path: a loop's item or key, and what is held under it


class Unknown(Exception):
    """The function has no such form."""


class Total(Struct, frozen=True):
    """A part of the first argument as it came, or a copy of it."""

    path: Path
    types: Types = None
    copied: bool = False


class Merged(Struct, frozen=True):
    path: Path
    merge: Merge
    operand: Operand


class Edited(Struct, frozen=True):
    """A part of the first argument, with new values in some of its fields."""

    total: Total
    fields: dict[Any, Any]


class Position(Struct, frozen=True):
    """The index in a loop over all the items of the part at `path`."""

    path: Path


def is_part(operand: Operand, path: Path) -> bool:
    """Whether it is the value's own part at `path`, perhaps taken apart into fields."""
    if isinstance(operand, Display) and operand.kind is tuple:
        return all(is_part(item, (*path, key)) for key, item in operand.items.items())
    return operand == Part(path)


def has_field(merge: Merge, path: Path) -> bool:
    for key in path:
        if not isinstance(merge, Fields) or key not in merge.merges:
            return False
        merge = merge.merges[key]
    return True


def narrowed(types: Types, others: Types) -> Types:
    if types is None or others is None:
        return others if types is None else types
    return tuple(kind for kind in types if kind in others)


def is_operand(term: Any) -> bool:
    if isinstance(term, Display):
        return all(map(is_operand, term.items.values()))
    if isinstance(term, Entry):
        return is_operand(term.key) and is_operand(term.value)
    return isinstance(term, Part | Constant)


def as_merge(function: Any) -> Whole | None:
    """For a library's function, such as `operator.add`."""
    known = [
        *((each, Whole("add")) for each in (operator.add, operator.iadd)),
        *((each, Whole("or")) for each in (operator.or_, operator.ior)),
        *((each, Whole("and")) for each in (operator.and_, operator.iand)),
        (min, Whole("min")),
        (max, Whole("max")),
        (set.union, Whole("or", (set,))),
        (set.intersection, Whole("and", (set,))),
    ]
    if numpy := sys.modules.get("numpy"):
        known.append((numpy.add, Whole("add", (numpy.ndarray,))))
    return next((merge for each, merge in known if each is function), None)
