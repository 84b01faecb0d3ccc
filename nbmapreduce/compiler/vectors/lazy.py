"""Values as a batch or Python gives them, which are looked into only when an op asks."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.python import NoneType
from nbmapreduce.compiler.vectors.arrays import Arrays
from nbmapreduce.compiler.vectors.keyed import from_lists
from nbmapreduce.compiler.vectors.nested import Lists, Mixed, Records
from nbmapreduce.compiler.vectors.times import Times
from nbmapreduce.compiler.vectors.vector import (
    MAX_TEXT,
    SCALARS,
    Constant,
    Indexes,
    Numbers,
    Texts,
    Vector,
    pick,
)
from nbmapreduce.records import codec
from nbmapreduce.records.codec import to_numpy

_LONG_TEXT = 1024  # characters


class Objects(Vector):
    """Python objects."""

    def __init__(self, values: list[Any], kinds: frozenset[type] | None = None) -> None:
        self.values, self.size, self._kinds = values, len(values), kinds

    @property
    def kinds(self) -> frozenset[type]:
        if self._kinds is None:
            self._kinds = frozenset(codec.types_of(self.values))
        return self._kinds

    @property
    def boxed(self) -> bool:
        return True

    @cached_property
    def encoded(self) -> pa.Array | None:
        """Scalars of one type, and perhaps None, as an array. Or NumPy values of one form."""
        if self.kinds <= codec.STACKED_KINDS:
            return None if (rows := codec.stack(self.values)) is None else codec.numpy_array(rows)
        kinds = self.kinds - {NoneType}
        if len(kinds) != 1 or (kind := next(iter(kinds))) not in SCALARS:
            return None
        if kind is str and self.mean_length * self.size > MAX_TEXT:
            return None  # Python's rows may share their texts
        try:
            array = pa.array(self.values, codec.SCALAR_TYPES[kind])
        except (OverflowError, UnicodeEncodeError, pa.ArrowException):
            return None
        # A NaN stays the object that it is, since containers compare those by identity.
        return (
            None
            if isinstance(array, pa.ChunkedArray) or (kind is float and has_nan(array))
            else array
        )

    @property
    def mean_length(self) -> float:
        """Of a sample of its texts."""
        sample = self.values[:: self.size // 64 + 1]
        return sum(len(text) for text in sample if type(text) is str) / max(len(sample), 1)

    @property
    def is_encoded(self) -> bool:
        return self.__dict__.get("encoded") is not None

    def objects(self) -> list[Any]:
        return self.values

    def arrow(self) -> pa.Array | None:
        return self.encoded

    def gather(self, rows: Indexes) -> Vector:
        # Python's rows share a long text that repeats, and Arrow's would each have a copy.
        if self.is_encoded and (len(rows) <= self.size or self.mean_length < _LONG_TEXT):
            return Stored(self.encoded).gather(rows)
        kinds = self._kinds if self._kinds and len(self._kinds) == 1 else None
        return Objects(pick(self.values, rows), kinds)


class Stored(Vector):
    """Any array in the codec's form, not yet looked into."""

    def __init__(self, array: pa.Array) -> None:
        self.array, self.size = array, len(array)

    @property
    def kinds(self) -> frozenset[type]:
        return self._decoded.kinds

    @property
    def weight(self) -> int:
        return self._opened.weight if self._opened else 1

    @property
    def is_text(self) -> bool:
        return isinstance(self.resolve(), Texts)

    @cached_property
    def _decoded(self) -> Objects:
        return Objects(codec.decode(self.array))

    def objects(self) -> list[Any]:
        return self._decoded.values

    def arrow(self) -> pa.Array:
        return self.array

    def gather(self, rows: Indexes) -> Vector:
        return self.resolve().gather(rows) if self.is_text else Stored(self.array.take(rows))

    def resolve(self) -> Vector:
        return self._opened or self

    @cached_property
    def _opened(self) -> Vector | None:
        array, kind = self.array, self.array.type
        if pa.types.is_dictionary(kind):
            return Stored(array.dictionary_decode()).resolve()
        if array.null_count == self.size:
            return Constant(None, self.size)
        if array.null_count:
            missing = to_numpy(array.is_null())
            parts = [Stored(array.drop_null()), Constant(None, self.size)]
            return Mixed(parts, missing.view(np.int8), np.maximum(np.cumsum(~missing) - 1, 0))
        if pa.types.is_integer(kind) and kind != pa.uint64():
            return Numbers(to_numpy(array).astype(np.int64, copy=False))
        if kind in (pa.float32(), pa.float64()):
            return Numbers(to_numpy(array).astype(np.float64, copy=False))
        if kind == pa.bool_():
            return Numbers(to_numpy(array))
        if kind in (pa.string(), pa.large_string()):
            return Texts(array if kind == pa.string() else array.cast(pa.string()))
        if codec.is_numpy(kind):
            return Arrays(codec.stacked_of(array))
        if container := codec.container_type(kind):
            lists = Stored(array.field(0)).resolve()
            return from_lists(container, lists) if isinstance(lists, Lists) else None
        if codec.is_list(kind):
            offsets = to_numpy(array.offsets).astype(np.int64)
            return Lists.between(offsets - offsets[0], Stored(array.flatten()))
        if codec.is_tuple(kind) or codec.is_dict(kind):
            fields = [Stored(array.field(position)) for position in range(kind.num_fields)]
            keys = None if codec.is_tuple(kind) else tuple(kind.names)
            if keys is None or len(set(keys)) == len(keys):
                return Records(fields, keys, self.size)
        return Times.of(array) if pa.types.is_temporal(kind) else None


def has_nan(array: pa.Array) -> bool:
    return not array.equals(pa.concat_arrays([array]))  # Arrow takes an array to equal itself
