"""Records that are used more than once, as a join's are, and so are copied for each use."""

import numpy as np
import pyarrow as pa

from nbmapreduce.records.batch import Batch, Pairs, Rows
from nbmapreduce.records.copying import all_immutable, copied_all


class Shared(Batch):
    """Python objects that something else holds. Like a column, it gives new ones each time.

    Counting the records, choosing among them and converting them to Arrow copy nothing.
    """

    def __init__(self, originals: Batch) -> None:
        self._originals = originals

    def __len__(self) -> int:
        return len(self._originals)

    def rows(self) -> list[object]:
        return copied_all(self._originals.rows())

    def array(self) -> pa.Array:
        return self._originals.array()

    def native(self) -> pa.Array | None:
        return self._originals.native()

    def take(self, indices: np.ndarray) -> Batch:
        return Shared(self._originals.take(indices))

    def slice(self, start: int, stop: int) -> Batch:
        return Shared(self._originals.slice(start, stop))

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
