"""The total sort: sample the keys, choose ranges, send each record to its range, sort each range.

A key is sampled and routed together with its record's position in the input, so that a key which
many records share is spread over several ranges, and the sort is still stable.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.operators import ChooseBounds, ReadSorted, ShuffleByRange
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, concat, concat_pairs
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.reporting.failures import StepFailed
from nbmapreduce.runtime.shuffle.spill import KeyRanges
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace

SAMPLES_PER_TASK = 512
_ORDER = Order(strict=True)


@contextmanager
def _comparing() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        failed = StepFailed(error, "sort, while comparing keys")
        failed.context.append("Give sort a key= whose results can all be compared with each other.")
        raise failed from None


def _positions(task: int, start: int, count: int) -> np.ndarray:
    return np.arange(start, start + count) + (task << 40)


class KeySampler:
    """Every `stride`-th key with its position. The stride doubles as the records go by."""

    def __init__(self, task: int) -> None:
        self._task, self._seen, self._stride = task, 0, 1
        self._keys: list[Batch] = []
        self._positions = np.empty(0, np.int64)

    def add(self, keys: Batch) -> None:
        positions = _positions(self._task, self._seen, len(keys))
        self._seen += len(keys)
        while self._seen > 2 * SAMPLES_PER_TASK * self._stride:
            self._stride *= 2
            kept = np.flatnonzero(self._positions % self._stride == 0)
            self._keys, self._positions = [concat(self._keys).take(kept)], self._positions[kept]
        rows = np.arange(-positions[0] % self._stride, len(keys), self._stride)
        self._keys.append(keys.take(rows))
        self._positions = np.concatenate([self._positions, positions[rows]])

    def samples(self) -> Pairs:
        """`((key, position), records that it stands for)`."""
        weights = Rows([self._stride] * len(self._positions))
        return Pairs(Pairs(concat(self._keys), Column(pa.array(self._positions))), weights)


def _signed(placed: Batch, reverse: bool) -> Pairs:
    # Ranges are chosen in ascending order and then turned round, which must not turn ties round.
    assert isinstance(placed, Pairs)
    positions = codec.to_numpy(placed.values.array()).astype(np.int64)
    return Pairs(placed.keys, Column(pa.array(-positions if reverse else positions)))


def choose_bounds(workspace: Workspace, head: ChooseBounds) -> Iterator[Batch]:
    samples = concat_pairs(
        [as_pairs(workspace, batch, "sort", None) for batch in workspace.read(0)]
    )
    if len(samples):
        placed = _signed(samples.keys, head.reverse)
        with _comparing():
            order = _ORDER.argsort(placed)
        reached = np.cumsum(np.array(samples.values.rows())[order])
        shares = np.arange(1, head.partitions) * reached[-1] / head.partitions
        yield placed.take(order[np.searchsorted(reached, shares)])


class RangeRouter:
    def __init__(self, workspace: Workspace, writer: ShuffleByRange) -> None:
        self._task, self._ending, self._seen = workspace.index, writer, 0
        self._bounds = concat(workspace.read_shared(writer.link))

    def __call__(self, pairs: Pairs) -> np.ndarray:
        positions = Column(pa.array(_positions(self._task, self._seen, len(pairs))))
        self._seen += len(pairs)
        reverse = self._ending.reverse
        with _comparing():
            ranges = _ORDER.search(self._bounds, _signed(Pairs(pairs.keys, positions), reverse))
        return self._ending.partitions - 1 - ranges if reverse else ranges


def sort_pairs(
    workspace: Workspace, batches: Iterable[Pairs], order: Order, reverse: bool = False
) -> Iterator[Pairs]:
    """Stable, by key, within the memory budget."""
    for (side,) in KeyRanges(workspace, order, reverse)([batches]):
        if isinstance(side, Spool):
            yield from side
        else:
            indices, rows = order.argsort(side.keys, reverse), side.batch_rows()
            pieces = (
                side.take(indices[start : start + rows]) for start in range(0, len(side), rows)
            )
            yield from workspace.paced(pieces, len(side))
        del side


def read_sorted(workspace: Workspace, head: ReadSorted) -> Iterator[Batch]:
    inputs = (as_pairs(workspace, batch, "sort", None) for batch in workspace.read(0))
    with _comparing():
        for pairs in sort_pairs(workspace, inputs, _ORDER, head.reverse):
            yield pairs.values if head.keyed else pairs.keys
