"""Records that are used more than once, as a join's are, and so are copied for each use."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from nbmapreduce.records.batch import Batch, Pairs, Rows
from nbmapreduce.records.copies.copying import Copier, all_immutable, copier_for


class Shared(Batch):
    """Python objects that something else holds. Like a column, it gives new ones each time.

    Counting the records, choosing among them and converting them to Arrow copy nothing.
    """

    def __init__(self, originals: Batch, copier: Callable[[], Copier] | None = None) -> None:
        self._originals = originals
        # Chosen at its first use, once for all that is taken from these originals.
        self._copier = copier or functools.cache(lambda: copier_for(originals.rows()))

    def __len__(self) -> int:
        return len(self._originals)

    def rows(self) -> list[object]:
        return self._copier()(self._originals.rows())

    def array(self) -> pa.Array:
        return self._originals.array()

    def native(self) -> pa.Array | None:
        return self._originals.native()

    def take(self, indices: np.ndarray) -> Batch:
        return Shared(self._originals.take(indices), self._copier)

    def slice(self, start: int, stop: int) -> Batch:
        return Shared(self._originals.slice(start, stop), self._copier)

    def memory(self) -> int:
        return self._originals.memory()

    def columnar(self) -> Batch:
        converted = self._originals.columnar()
        return self if converted is self._originals else converted.at(self.origin)


def shared(batch: Batch) -> Batch:
    """The same records, in a form from which no change to one can reach the batch."""
    if isinstance(batch, Pairs):
        return shared_pairs(batch)
    if isinstance(batch, Rows) and not all_immutable(batch.rows()):
        return Shared(batch).at(batch.origin)
    return batch


def shared_pairs(pairs: Pairs) -> Pairs:
    return Pairs(shared(pairs.keys), shared(pairs.values)).at(pairs.origin)
