"""A small NumPy array, or a NumPy scalar, for each row."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.tree import TooLarge
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Indexes, Numbers, Vector
from nbmapreduce.records import codec

MAX_NUMBERS = 4 * MAX_ITEMS
ARRAY_WEIGHT = 4


class Arrays(Vector):
    """Row i is `values[i]`. The dtype is one of `codec.STACKED_DTYPES`."""

    def __init__(self, values: np.ndarray) -> None:
        self.values, self.size, self.shape = values, len(values), values.shape[1:]

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([np.ndarray if self.shape else self.values.dtype.type])

    @property
    def form(self) -> Hashable:
        return self.values.dtype.kind, self.shape

    @property
    def weight(self) -> int:
        return ARRAY_WEIGHT if self.shape else 1

    def objects(self) -> list[Any]:
        return codec.unstack(self.values)

    def arrow(self) -> pa.Array:
        return codec.numpy_array(self.values)

    def gather(self, rows: Indexes) -> Vector:
        check_size(len(rows), self.shape)
        return Arrays(self.values.take(rows, axis=0))


def check_size(rows: int, shape: tuple[int, ...]) -> None:
    if rows * int(np.prod(shape)) > MAX_NUMBERS:
        raise TooLarge


def as_numbers(vector: Vector) -> Vector:
    """NumPy's scalars as Python's, for where only their order or their value counts."""
    is_scalar = isinstance(vector, Arrays) and not vector.shape
    return Numbers(vector.values) if is_scalar and isinstance(vector, Arrays) else vector
