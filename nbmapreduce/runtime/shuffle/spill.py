"""Working on more keyed records than fit in memory.

Grouping, folding, joining and sorting all give their results in key order, so one mechanism serves
them all, and spilling changes no result: records go to disk, a sample of their keys cuts them into
ranges, and each range comes back in turn. A key too large for memory gets a range of its own.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nbmapreduce.records.batch import Batch, Pairs, Rows, concat, concat_pairs
from nbmapreduce.records.grouping import stable_order
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.spool import Spool, weight
from nbmapreduce.runtime.workspace import Workspace

SAMPLES_PER_BUDGET = 64
MAX_BOUNDS = 255  # more ranges than this at once would make each write tiny


def buffered(batches: Iterable[Pairs], limit: int) -> Iterator[Pairs]:
    """Neighbouring batches as one, up to about `limit` bytes."""
    held: list[Pairs] = []
    size = 0
    for pairs in batches:
        held.append(pairs)
        size += pairs.memory() + 4 * len(pairs)
        if size >= limit:
            yield _emptied(held)
            size = 0
    if held:
        yield _emptied(held)


def _emptied(held: list[Pairs]) -> Pairs:
    whole = concat_pairs(held)
    held.clear()
    return whole


def by_number(batch: Batch, numbers: np.ndarray) -> Iterator[tuple[int, Any]]:
    """The records that have each number, in order."""
    counts = np.bincount(numbers)
    used = np.flatnonzero(counts).tolist()
    if len(used) == 1:
        yield used[0], batch.slice(0, len(batch))
        return
    order, ends = stable_order(numbers), np.cumsum(counts)
    for number in used:
        yield number, batch.take(order[ends[number] - counts[number] : ends[number]])


@dataclasses.dataclass(frozen=True)
class KeyRanges:
    workspace: Workspace
    order: Order = dataclasses.field(default_factory=Order)
    reverse: bool = False
    sort_keys: Callable[[Batch], Batch] = lambda keys: keys

    def __call__(self, sides: Sequence[Iterable[Pairs]]) -> Iterator[list[Pairs] | list[Spool]]:
        """Each range's records, side by side: in memory, or on disk if all their keys tie."""
        held: list[list[Pairs]] = [[] for _ in sides]
        streams = [iter(side) for side in sides]
        size = 0
        for kept, stream in zip(held, streams, strict=True):
            for pairs in stream:
                kept.append(pairs)
                size += weight(pairs)
                if size > self.workspace.hold_bytes:
                    del pairs
                    rest = [chain(_released(k), s) for k, s in zip(held, streams, strict=True)]
                    yield from self._from_disk([self._spool(side) for side in rest])
                    return
        yield [_emptied(kept) for kept in held]

    def _spool(self, side: Iterable[Pairs]) -> tuple[Spool, list[Batch]]:
        spool, samples = Spool(self.workspace), []
        stride = max(self.workspace.hold_bytes // SAMPLES_PER_BUDGET, 1)
        for pairs in side:
            before = spool.memory
            spool.append(pairs)
            samples.append(_every(pairs.keys, spool.memory // stride - before // stride))
        return spool, samples

    def _from_disk(
        self, spooled: list[tuple[Spool, list[Batch]]]
    ) -> Iterator[list[Pairs] | list[Spool]]:
        keys = self.sort_keys(concat([sample for _, samples in spooled for sample in samples]))
        size = sum(spool.memory for spool, _ in spooled)
        count = min(size * 3 // (2 * self.workspace.hold_bytes) + 1, MAX_BOUNDS)
        picks = np.arange(1, count + 1) * len(keys) // (count + 1)
        bounds = keys.take(self.order.argsort(keys)[picks])
        # Even ranges lie between two bounds. Odd ones equal a bound, so each pass makes progress.
        ranges = [[Spool(self.workspace) for _ in spooled] for _ in range(2 * count + 1)]
        for side in range(len(spooled)):
            for pairs in buffered(spooled.pop(0)[0], self.workspace.buffer_bytes // 2):
                keys = self.sort_keys(pairs.keys)
                below = self.order.search(bounds, keys)
                tied = self.order.search(bounds, keys, after_equal=True) > below
                for number, piece in by_number(pairs, 2 * below + tied):
                    ranges[number][side].append(piece)
        while ranges:
            number = len(ranges) - 1 if self.reverse else 2 * count + 1 - len(ranges)
            spools = ranges.pop(-1 if self.reverse else 0)
            if number % 2 and sum(spool.memory for spool in spools) > self.workspace.hold_bytes:
                yield spools
            elif any(spool.records for spool in spools):
                yield from self(spools)


def _every(keys: Batch, count: int) -> Batch:
    """An even sample. A record larger than the stride appears as often as it deserves."""
    return keys.take(np.arange(count) * len(keys) // count) if count else Rows([])


def _released(batches: list[Pairs]) -> Iterator[Pairs]:
    batches.reverse()
    while batches:
        yield batches.pop()
