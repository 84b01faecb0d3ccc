"""Vectors made of other vectors: tuples, dicts, instances, lists, and values of several forms."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Indexes, Vector, is_constant
from nbmapreduce.records import codec

CONTAINER_WEIGHT = 8  # with its share of the garbage collector's work


class Records(Vector):
    """Tuples, or dicts if there are keys."""

    def __init__(self, fields: Sequence[Vector], keys: tuple[str, ...] | None, size: int) -> None:
        self.fields, self.keys, self.size = fields, keys, size

    @property
    def kind(self) -> type:
        return tuple if self.keys is None else dict

    @property
    def weight(self) -> int:
        return CONTAINER_WEIGHT + sum(field.weight for field in self.fields)

    def objects(self) -> list[Any]:
        columns = [field.objects() for field in self.fields]
        rows = zip(*columns, strict=True) if columns else repeat((), self.size)
        return list(rows if self.keys is None else map(dict, map(zip, repeat(self.keys), rows)))

    def arrow(self) -> pa.Array | None:
        if not self.fields or not all(key.isprintable() for key in self.keys or ()):
            return None
        arrays = []
        for field in self.fields:
            if (array := field.arrow()) is None:
                return None
            arrays.append(array)
        if self.keys is None:
            return codec.tuple_array(arrays)
        return pa.StructArray.from_arrays(arrays, names=list(self.keys))

    def gather(self, rows: Indexes) -> Vector:
        return Records([field.take(rows) for field in self.fields], self.keys, len(rows))


class Instances(Vector):
    """Instances of a simple class that have not been made yet, as their attributes."""

    def __init__(self, maker: type, fields: Mapping[str, Vector], size: int) -> None:
        self.maker, self.fields, self.size = maker, fields, size

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([self.maker])

    @property
    def weight(self) -> int:
        return CONTAINER_WEIGHT + sum(field.weight for field in self.fields.values())

    def objects(self) -> list[Any]:
        columns, makers = [f.objects() for f in self.fields.values()], repeat(self.maker, self.size)
        if issubclass(self.maker, tuple):
            return list(map(tuple.__new__, makers, zip(*columns, strict=True)))
        made: list[Any] = list(map(object.__new__, makers))
        for name, column in zip(self.fields, columns, strict=True):
            deque(map(object.__setattr__, made, repeat(name), column), maxlen=0)
        return made

    def gather(self, rows: Indexes) -> Vector:
        fields = {name: field.take(rows) for name, field in self.fields.items()}
        return Instances(self.maker, fields, len(rows))


class Lists(Vector):
    """Row i is `items[starts[i] : starts[i] + lengths[i]]`."""

    def __init__(
        self, starts: Indexes | None, lengths: Indexes, items: Vector, packed: bool = False
    ) -> None:
        self._starts, self.lengths, self.items, self.size = starts, lengths, items, len(lengths)
        self._packed = packed

    @classmethod
    def of(cls, lengths: Indexes, items: Vector) -> "Lists":
        """Lists whose items lie one after another."""
        return cls(None, lengths, items, packed=True)

    @classmethod
    def between(cls, offsets: Indexes, items: Vector) -> "Lists":
        """The same, from where each list starts and the last one ends."""
        return cls(offsets[:-1], np.diff(offsets), items, packed=True)

    @property
    def starts(self) -> Indexes:
        if self._starts is None:
            self._starts = np.cumsum(self.lengths) - self.lengths
        return self._starts

    @property
    def flat_starts(self) -> Indexes:
        """Where each list starts in `flat`."""
        return self.starts if self._packed else np.cumsum(self.lengths) - self.lengths

    @property
    def kind(self) -> type:
        return list

    @property
    def weight(self) -> int:
        total = int(self.lengths.sum()) * max(self.items.weight, 1)
        return CONTAINER_WEIGHT + total // max(self.size, 1)

    @cached_property
    def parents(self) -> Indexes:
        """The row of each item of `flat`."""
        return np.repeat(np.arange(self.size), self.lengths)

    @cached_property
    def flat(self) -> Vector:
        return self.items if self._packed else self.items.take(ranges(self.starts, self.lengths))

    def objects(self) -> list[Any]:
        items, ends = self.flat.objects(), np.cumsum(self.lengths).tolist()
        return [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def arrow(self) -> pa.Array | None:
        if (items := self.flat.arrow()) is None:
            return None
        return codec.list_array(np.append(0, np.cumsum(self.lengths)), items)

    def over(self, items: Vector) -> "Lists":
        """Lists of the same places in other items."""
        return Lists(self._starts, self.lengths, items, self._packed)

    def gather(self, rows: Indexes) -> "Lists":
        return Lists(self.starts[rows], self.lengths[rows], self.items)


class Mixed(Vector):
    """Values of several forms: row i is row `positions[i]` of `parts[which[i]]`."""

    def __init__(self, parts: Sequence[Vector], which: Indexes, positions: Indexes) -> None:
        self.parts, self.which, self.positions, self.size = parts, which, positions, len(which)

    def pieces(self) -> Iterator[tuple[Indexes, Vector]]:
        for number, part in enumerate(self.parts):
            if len(rows := np.flatnonzero(self.which == number)):
                yield rows, part.take(self.positions[rows])

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset().union(*(piece.kinds for _, piece in self.pieces()))

    def objects(self) -> list[Any]:
        values = np.empty(self.size, object)
        for rows, piece in self.pieces():
            values[rows] = np.fromiter(piece.objects(), object, len(rows))
        return list(values.tolist())

    def arrow(self) -> pa.Array | None:
        present = [(rows, piece) for rows, piece in self.pieces() if not is_constant(piece, None)]
        if len(present) != 1 or (array := present[0][1].arrow()) is None:
            return None
        positions = np.full(self.size, -1)
        positions[present[0][0]] = np.arange(len(array))
        return array.take(pa.array(positions, mask=positions < 0))

    def gather(self, rows: Indexes) -> Vector:
        which, positions = self.which[rows], self.positions[rows]
        if len(rows) and which.min() == which.max():
            return self.parts[int(which[0])].take(positions)
        return Mixed(self.parts, which, positions)


def ranges(starts: Indexes, lengths: Indexes) -> Indexes:
    """`range(start, start + length)` for each row, one after another."""
    ends = np.cumsum(lengths)
    total = int(ends[-1]) if len(ends) else 0
    if total > MAX_ITEMS and total > 2 * lengths.max():
        raise TooLarge
    return np.asarray(np.repeat(starts - ends + lengths, lengths) + np.arange(total))
