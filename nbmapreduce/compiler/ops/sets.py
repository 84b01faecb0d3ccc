"""Counting the members of sets, and of their unions and intersections, without making them."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nbmapreduce.compiler import python
from nbmapreduce.compiler.ops.containers import reduce_each, sequence
from nbmapreduce.compiler.ops.lookups import is_member
from nbmapreduce.compiler.ops.sequences import join_lists
from nbmapreduce.compiler.ops.table import FORMS, Outcome, op
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.groups import are_keys, group
from nbmapreduce.compiler.vectors.keyed import Sets
from nbmapreduce.compiler.vectors.letters import ASCII, Letters
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.spans import SHORT, Spans
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Vector, where

_ODD = np.uint64(0x9E3779B97F4A7C15)
_SLOTS = 4  # for each item

# The size of each result, from those of the two sets and of their union.
_SIZES: dict[str, Callable[[Any, Any, Indexes], Any]] = {
    "|": lambda a, b, union: union,
    "&": lambda a, b, union: a + b - union,
    "-": lambda a, b, union: union - b,
    "^": lambda a, b, union: 2 * union - a - b,
}
_METHODS = {"|": "union", "&": "intersection", "-": "difference", "^": "symmetric_difference"}


class Combined(Vector):
    """Such as `a & b`, of `Sets` or of one and a captured set.

    Only Python knows the order of the members, so it makes those sets that are read or that leave.
    """

    def __init__(self, operation: str, symbol: str, a: Vector, b: Vector) -> None:
        self.operation, self.symbol, self.a, self.b, self.size = operation, symbol, a, b, a.size

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([set])

    @property
    def weight(self) -> int:
        return self.a.weight + self.b.weight

    def objects(self) -> list[Any]:
        operands = [self.a.objects(), self.b.objects()]
        return python.each(self.operation, operands, (True, True), self.size)[0]

    def gather(self, rows: Indexes) -> Vector:
        a, b = (each.take(rows).resolve() for each in (self.a, self.b))
        return Combined(self.operation, self.symbol, a, b)


def _combine(operation: str, symbol: str, a: Sets | Any, b: Sets | Any) -> Outcome:
    if not isinstance(a, Sets):
        return Combined(operation, symbol, Constant(a, b.size), b) if type(a) is set else None
    if not isinstance(b, Sets):
        is_set = type(b) in (set, frozenset)
        return Combined(operation, symbol, a, Constant(b, a.size)) if is_set else None
    return Combined(operation, symbol, a, b)


FORMS.update(combined=Combined)
for _symbol, _method in _METHODS.items():
    for _operation in f"{{}} {_symbol} {{}}", f"{{}}.{_method}({{}})":
        op(_operation, "sets, sets", "sets, =container", "=container, sets")(
            partial(_combine, _operation, _symbol)
        )


@op("len({})", "combined")
def count_combined(c: Combined) -> Numbers | None:
    sides: list[Any] = [c.a, c.b]
    if isinstance(c.a, Sets) and isinstance(c.b, Sets):
        return Numbers(_SIZES[c.symbol](*_sizes_and_union(c.a, c.b)))
    a, b = (_count_distinct(s.lists) if isinstance(s, Sets) else len(s.value) for s in sides)
    own, captured = sides if isinstance(c.a, Sets) else sides[::-1]
    common = _count_among(own.lists, captured.value)
    return None if common is None else Numbers(_SIZES[c.symbol](a, b, a + b - common))


@lru_cache(maxsize=1)  # a similarity asks for two results of the same sets, one after the other
def _sizes_and_union(a: Sets, b: Sets) -> tuple[Indexes, ...]:
    both = join_lists(a.lists, b.lists)
    assert isinstance(both, Lists)
    return tuple(map(_count_distinct, (a.lists, b.lists, both)))


@op("bool({})", "combined")
def is_filled(c: Combined) -> Outcome:
    counts = count_combined(c)
    return counts and Numbers(counts.values > 0)


def _count_among(a: Lists, captured: Any) -> Indexes | None:
    """How many distinct items of each list the captured set has."""
    items = Spans.of(a.flat) or typed(a.flat)
    fits = isinstance(items, Spans | Records) or items.kind is int
    if not fits or not isinstance(found := is_member(items, captured), Numbers):
        return None
    lengths = np.bincount(a.parents[found.values], minlength=a.size)
    return _count_distinct(Lists.of(lengths, items.take(where(found.values))))


op("len({})", "sets")(lambda a: Numbers(_count_distinct(a.lists)))


@op("len(set({}))", "list", "spans")
def count_distinct(values: Vector) -> Outcome:
    a = sequence(values)
    return Numbers(_count_distinct(a)) if a is not None and are_keys(a.flat) else None


def _count_distinct(a: Lists) -> Indexes:
    if isinstance(letters := a.flat, Letters) and letters.base is ASCII:
        return _count_letters(a, letters.rows)
    parents, items, counts = a.parents, a.flat, np.zeros(a.size, np.int64)
    if items.size and (hashes := _hashes(items)) is not None:
        crowded = _crowded(a, hashes)
        parents, items = parents.take(crowded), items.take(crowded)
        counts = a.lengths - np.bincount(parents, minlength=a.size)
    return counts + np.bincount(parents[group(parents, items).firsts], minlength=a.size)


def _count_letters(a: Lists, codes: Indexes) -> Indexes:
    """Each list's letters are the bits of two numbers."""
    bits = np.left_shift(np.uint64(1), (codes & 63).astype(np.uint8))
    halves = (reduce_each(np.bitwise_or, a, bits * half) for half in (codes < 64, codes >= 64))
    return np.add(*map(np.bitwise_count, halves), dtype=np.int64)


def _crowded(a: Lists, hashes: np.ndarray) -> Indexes:
    """The items that share a slot in their list's own small table. No other can be a repeat."""
    widths = a.lengths * _SLOTS
    slots = (hashes >> np.uint64(40)).view(np.int64) * np.repeat(widths, a.lengths) >> 24
    slots += np.repeat(np.cumsum(widths) - widths, a.lengths)
    table, numbers = np.empty(_SLOTS * len(slots), np.int32), np.arange(len(slots), dtype=np.int32)
    table[slots] = numbers
    table[slots.take(where(table.take(slots) != numbers))] = -1
    return where(table.take(slots) < 0)


def _hashes(items: Vector) -> np.ndarray | None:
    """Equal for equal texts, or tuples of texts and ints. Letters are quicker grouped at once."""
    if isinstance(items, Letters):
        return None
    if items.kind is str and (texts := Spans.of(items)):
        hashes = texts.heads * _ODD
        if len(rows := where(texts.lengths > SHORT)):
            hashes[rows] = _mixed(hashes.take(rows), texts.source.words[texts.ends.take(rows) - 8])
        return np.asarray(hashes)
    if not isinstance(items := typed(items), Records):
        return _hashes(items) if items.kind is str else None
    hashes = np.zeros(items.size, np.uint64)
    for field in items.fields:
        is_int = field.kind is not str and typed(field).kind is int
        more = typed(field).numbers().astype(np.uint64) if is_int else _hashes(field)
        if more is None:
            return None
        hashes = _mixed(hashes, more)
    return np.asarray(hashes)


def _mixed(hashes: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.asarray((hashes >> np.uint64(29) ^ hashes ^ more) * _ODD)
