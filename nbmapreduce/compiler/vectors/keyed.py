"""Dicts and sets whose keys differ from row to row, kept as lists in the order of insertion."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Vector
from nbmapreduce.records import codec, containers


class Keyed(Vector):
    """Containers that are made from a list for each row."""

    def __init__(self, lists: Lists) -> None:
        self.lists, self.size = lists, lists.size

    @property
    def weight(self) -> int:
        return 2 * self.lists.weight

    @property
    def form(self) -> Hashable:
        """The same for vectors that can be concatenated."""
        kind: type = type(self)
        return kind

    def holding(self, lists: Lists) -> "Keyed":
        """Containers of the same type, with other contents."""
        return type(self)(lists)

    def gather(self, rows: Indexes) -> "Keyed":
        return self.holding(self.lists.gather(rows))


class Sets(Keyed):
    """A list may name a member twice. Adding them in order gives Python's order of iteration."""

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([set])

    def objects(self) -> list[Any]:
        return list(map(set, self.lists.objects()))

    def arrow(self) -> pa.Array | None:
        return _in_arrow(containers.SET, self.lists)


class Tuples(Keyed):
    """Of lengths that differ from row to row, as those of `zip(*pairs)` do."""

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([tuple])

    def objects(self) -> list[Any]:
        return list(map(tuple, self.lists.objects()))


@dataclasses.dataclass(frozen=True)
class DictType:
    maker: type = dict  # or Counter, or defaultdict
    factory: Any = None  # a defaultdict's. For a lambda, which was never made, it is not callable
    # What so many missing keys read as.
    default: Callable[[int], Vector] | None = dataclasses.field(default=None, compare=False)

    @property
    def can_be_made(self) -> bool:
        return self.maker is not defaultdict or callable(self.factory)


DICT = DictType()
COUNTER = DictType(Counter, None, lambda size: Constant(0, size))


class Dicts(Keyed):
    """Each list holds (key, value) tuples, as `Records`, and names no key twice."""

    def __init__(self, lists: Lists, kind: DictType = DICT) -> None:
        super().__init__(lists)
        self.type = kind

    @classmethod
    def of(cls, lengths: Indexes, keys: Vector, values: Vector, kind: DictType = DICT) -> "Dicts":
        return cls(Lists.of(lengths, Records([keys, values], None, keys.size)), kind)

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([self.type.maker])

    @property
    def form(self) -> Hashable:
        return self.type

    def holding(self, lists: Lists) -> "Dicts":
        return Dicts(lists, self.type)

    @property
    def keys(self) -> Lists:
        return self._column(0)

    @property
    def values(self) -> Lists:
        return self._column(1)

    def _column(self, position: int) -> Lists:
        if not self.lists.items.size:
            return Lists.of(np.zeros(self.size, np.int64), Constant(None, 0))
        items = self.lists.items.resolve()
        assert isinstance(items, Records)
        return self.lists.over(items.fields[position])

    def objects(self) -> list[Any]:
        if not self.type.can_be_made:
            raise Unsupported("needs a defaultdict that has a lambda as an object")
        items = zip(self.keys.flat.objects(), self.values.flat.objects(), strict=True)
        kind = containers.ContainerType(self.type.maker, self.type.factory)
        return kind.filled(items, self.lists.lengths.tolist())

    def arrow(self) -> pa.Array | None:
        kind = containers.container_type(self.type.maker, self.type.factory)
        entries = Records([self.keys.flat, self.values.flat], None, int(self.lists.lengths.sum()))
        return kind and _in_arrow(kind, Lists.of(self.lists.lengths, entries))


def _in_arrow(kind: containers.ContainerType, lists: Lists) -> pa.Array | None:
    array = lists.arrow()
    return None if array is None or codec.has_nan(array) else codec.container_array(kind, array)


def from_lists(kind: containers.ContainerType, lists: Lists) -> Keyed | None:
    """The inverse of `arrow`, for the types of container that ops know."""
    if kind == containers.SET:
        return Sets(lists)
    if kind.factory in (int, float):
        zero = kind.factory()
        return Dicts(lists, DictType(defaultdict, kind.factory, lambda size: Constant(zero, size)))
    known = {containers.DICT: DICT, containers.COUNTER: COUNTER}.get(kind)
    return Dicts(lists, known) if known else None
