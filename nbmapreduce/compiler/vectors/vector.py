"""A value for each of many rows, kept in whichever form it came in until another is needed.

Vectors made of other vectors are in nested.py, and those of unknown contents in lazy.py.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.python import NoneType
from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.records import codec

SCALARS = (int, float, bool, str)
MAX_ITEMS = 1 << 20  # turns of a loop, over all the records that are taken at once
MAX_TEXT = 1 << 25  # bytes in one array. Python shares a repeated string, and Arrow copies it

_KINDS: dict[str, type] = {"i": int, "f": float, "b": bool}

Indexes = np.ndarray
Mask = np.ndarray


class Failed:
    """Stands for the result of a row that raised. That row's output is never used."""


class Vector:
    size: int
    stays_apart = False  # joining it to others would lose its form

    @property
    def kind(self) -> type:
        """The type of every value if an op can work on them, else `object`."""
        return object

    @property
    def kinds(self) -> frozenset[type]:
        """At least the types of the values."""
        return frozenset([self.kind])

    @property
    def boxed(self) -> bool:
        """Whether `objects` needs no conversion."""
        return False

    @property
    def weight(self) -> int:
        """About what `objects` costs for each row, where a number or a short text is 1."""
        return 0 if self.boxed else 1

    @property
    def is_text(self) -> bool:
        """Whether it resolves to `Texts`, as far as is known without copying."""
        return False

    def objects(self) -> list[Any]:
        raise NotImplementedError

    def arrow(self) -> pa.Array | None:
        """The codec's form, if that can be had without pickling."""
        return None

    def numbers(self) -> np.ndarray:
        """For the kinds int, float and bool."""
        raise NotImplementedError

    def take(self, rows: Indexes) -> "Vector":
        return Taken(self, rows)

    def gather(self, rows: Indexes) -> "Vector":
        """`take`, carried out."""
        raise NotImplementedError

    def resolve(self) -> "Vector":
        """The same values in the form that shows their structure."""
        return self


class Constant(Vector):
    def __init__(self, value: Any, size: int) -> None:
        self.value, self.size = value, size

    @property
    def kind(self) -> type:
        kind = type(self.value)
        if kind is int:
            return int if -(2**63) <= self.value < 2**63 else object
        return object if kind is str and not self.value.isascii() and self._is_not_utf8 else kind

    @cached_property
    def _is_not_utf8(self) -> bool:
        return bool(self.value.encode(errors="replace").decode() != self.value)

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([type(self.value)])

    @property
    def boxed(self) -> bool:
        return True

    def objects(self) -> list[Any]:
        return [self.value] * self.size

    def arrow(self) -> pa.Array | None:
        if self.kind in (int, float, bool):
            return pa.array(np.full(self.size, self.value))
        if self.kind in (str, tuple, NoneType) and len(self.value or "") * self.size < MAX_TEXT:
            one = codec.encode_native([self.value])
            return None if one is None else one.take(np.zeros(self.size, np.int32))
        return None

    def numbers(self) -> np.ndarray:
        one = np.array(self.value)
        return np.ndarray(self.size, one.dtype, one, 0, (0,))  # `broadcast_to`, without its checks

    def take(self, rows: Indexes) -> Vector:
        return Constant(self.value, len(rows))


class Numbers(Vector):
    """No int is larger in absolute value than `bound`, if that is known."""

    def __init__(self, values: np.ndarray, bound: int | None = None) -> None:
        self.values, self.size, self.bound = values, len(values), bound

    @property
    def kind(self) -> type:
        return _KINDS[self.values.dtype.kind]

    def objects(self) -> list[Any]:
        return list(self.values.tolist())

    def arrow(self) -> pa.Array:
        return pa.array(self.values)

    def numbers(self) -> np.ndarray:
        return self.values

    def gather(self, rows: Indexes) -> Vector:
        return Numbers(self.values.take(rows), self.bound)


class Texts(Vector):
    """Strings, none of them missing."""

    def __init__(self, array: pa.Array) -> None:
        self.array, self.size = array, len(array)

    @classmethod
    def of(cls, offsets: np.ndarray, data: Any) -> "Texts":
        return cls(codec.text_array(offsets, data))

    @property
    def kind(self) -> type:
        return str

    @property
    def is_text(self) -> bool:
        return True

    @cached_property
    def bytes(self) -> tuple[np.ndarray, np.ndarray]:
        """The offsets, from zero, and the UTF-8 that they point into."""
        if not self.size:
            return np.zeros(1, np.int32), np.zeros(0, np.uint8)
        bounds, data = codec.text_offsets(self.array), self.array.buffers()[2]
        content = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
        return bounds - bounds[0] if bounds[0] else bounds, content

    @cached_property
    def is_ascii(self) -> bool:
        return bool(self.bytes[1].max(initial=0) < 128)

    @cached_property
    def characters(self) -> tuple[Indexes, Indexes]:
        """The byte at which each character begins, and the character at each byte. And the ends."""
        begins = np.append(self.bytes[1] & 0xC0 != 0x80, True)
        return np.flatnonzero(begins), np.cumsum(begins) - 1

    @cached_property
    def words(self) -> np.ndarray:
        """The eight bytes from each byte on, as one number. Index it: `take` would copy it."""
        padded = np.concatenate([self.bytes[1], np.zeros(8, np.uint8)])
        return np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))

    def objects(self) -> list[Any]:
        return codec.decode(self.array)

    def arrow(self) -> pa.Array:
        return self.array

    def gather(self, rows: Indexes) -> Vector:
        offsets = self.bytes[0]
        if len(rows) > self.size and np.diff(offsets)[rows].sum(dtype=np.int64) > MAX_TEXT:
            raise TooLarge
        return Texts(self.array.take(rows))


class Taken(Vector):
    """Rows of another vector. Nothing is copied until the values are needed."""

    def __init__(self, base: Vector, rows: Indexes) -> None:
        self.base, self.rows, self.size = base, rows, len(rows)
        self.copy: Vector | None = None  # once they have been needed
        self.spans: Any = None  # the same for text that is only looked at

    @property
    def _gathered(self) -> Vector:
        if self.copy is None:
            base = self.base if self.base.is_text else self.base.resolve()
            is_fixed = isinstance(base, Constant)
            self.copy = base.take(self.rows) if is_fixed else base.gather(self.rows).resolve()
        return self.copy

    @property
    def kind(self) -> type:
        return str if self.base.is_text else object

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([str]) if self.kind is str else self._gathered.kinds

    @property
    def boxed(self) -> bool:
        return self.base.boxed

    @property
    def weight(self) -> int:
        return self.base.weight

    def objects(self) -> list[Any]:
        base = self.base if self.base.is_text else self.base.resolve()
        if base.boxed or ((base.is_text or base.kind is str) and self.size > base.size):
            return pick(base.objects(), self.rows)
        return self._gathered.objects()

    def arrow(self) -> pa.Array | None:
        if self.base.boxed and self.size > self.base.size:
            self.base.arrow()
        return self._gathered.arrow()

    def numbers(self) -> np.ndarray:
        return self._gathered.numbers()

    def take(self, rows: Indexes) -> Vector:
        if len(rows) > self.size and type(self.base) is Numbers:  # the fewer are copied first
            return Taken(self._gathered, rows)
        return Taken(self.base, self.rows.take(rows))

    def resolve(self) -> Vector:
        return self._gathered


def where(mask: Mask) -> Indexes:
    """`np.flatnonzero`, without the wrappers that a loop would pay for in every turn."""
    return mask.nonzero()[0]


def is_constant(vector: Vector, value: Any) -> bool:
    return isinstance(vector, Constant) and vector.value is value


FAILED = Failed()


def pick(values: Sequence[Any], rows: Indexes) -> list[Any]:
    return [values[row] for row in rows.tolist()]
