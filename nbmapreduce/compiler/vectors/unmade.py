"""Instances on their way to a merge, which may never need them as objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.vectors.lazy import Stored
from nbmapreduce.compiler.vectors.nested import Instances, Records
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Rows

OBJECT_BYTES = 64


class Unmade(Batch):
    """`tuples` has the attributes of each instance, in the order of `names`."""

    def __init__(self, maker: type, names: tuple[str, ...], tuples: pa.Array) -> None:
        self.maker, self.names, self.tuples = maker, names, tuples

    @classmethod
    def of(cls, instances: Instances) -> "Unmade | None":
        tuples = Records(list(instances.fields.values()), None, instances.size).arrow()
        if tuples is None or codec.has_nan(tuples):
            return None
        return cls(instances.maker, tuple(instances.fields), tuples)

    def holding(self, tuples: pa.Array) -> "Unmade":
        return Unmade(self.maker, self.names, tuples)

    def vector(self) -> Instances:
        columns = map(Stored, self.tuples.flatten())
        return Instances(self.maker, dict(zip(self.names, columns, strict=True)), len(self))

    def with_others(self, others: Sequence[Batch]) -> Batch | None:
        form = self.maker, self.names, self.tuples.type
        alike = [each for each in others if isinstance(each, Unmade)]
        if len(alike) < len(others) or any(
            (b.maker, b.names, b.tuples.type) != form for b in alike
        ):
            return None
        return self.holding(pa.concat_arrays([each.tuples for each in (self, *alike)]))

    def __len__(self) -> int:
        return len(self.tuples)

    def rows(self) -> list[Any]:
        return self.vector().objects()

    def array(self) -> pa.Array:
        return Rows(self.rows()).array()

    def array_to_store(self, tokens: set[str]) -> pa.Array:
        return Rows(self.rows()).array_to_store(tokens)

    def native(self) -> None:
        return None

    def take(self, indices: np.ndarray) -> Batch:
        return self.holding(self.tuples.take(pa.array(indices)))

    def slice(self, start: int, stop: int) -> Batch:
        return self.holding(self.tuples[start:stop])

    def memory(self) -> int:
        """As objects, which whatever reads it may make."""
        return int(self.tuples.nbytes) + len(self) * (OBJECT_BYTES + 32 * len(self.names))
