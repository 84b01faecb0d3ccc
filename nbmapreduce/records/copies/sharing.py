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
        self.originals = originals
        # Chosen at its first use, once for all that is taken from these originals.
        self._copier = copier or functools.cache(lambda: copier_for(originals.rows()))

    def __len__(self) -> int:
        return len(self.originals)

    def rows(self) -> list[object]:
        return self._copier()(self.originals.rows())

    def array(self) -> pa.Array:
        return self.originals.array()

    def native(self) -> pa.Array | None:
        return self.originals.native()

    def take(self, indices: np.ndarray) -> Batch:
        return Shared(self.originals.take(indices), self._copier)

    def slice(self, start: int, stop: int) -> Batch:
        return Shared(self.originals.slice(start, stop), self._copier)

    def memory(self) -> int:
        return self.originals.memory()

    def columnar(self) -> Batch:
        converted = self.originals.columnar()
        return self if converted is self.originals else converted.at(self.origin)


def shared(batch: Batch) -> Batch:
    """The same records, in a form from which no change to one can reach the batch."""
    if isinstance(batch, Pairs):
        return shared_pairs(batch)
    if isinstance(batch, Rows) and not all_immutable(batch.rows()):
        return Shared(batch).at(batch.origin)
    return batch


def originals(batch: Batch) -> Batch:
    """For a reader that changes nothing. The batch itself, if no part of it is shared."""
    if isinstance(batch, Pairs):
        keys, values = originals(batch.keys), originals(batch.values)
        return batch if keys is batch.keys and values is batch.values else Pairs(keys, values)
    return batch.originals if isinstance(batch, Shared) else batch


def shared_pairs(pairs: Pairs) -> Pairs:
    return Pairs(shared(pairs.keys), shared(pairs.values)).at(pairs.origin)
