"""Gathering small neighbours, since each batch, frame or file has a fixed cost downstream."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import methodcaller
from typing import TypeVar

from nbmapreduce.records.batch import BATCH_BYTES, Batch, Column, Origin, concat

T = TypeVar("T")


def runs(
    items: Iterable[T],
    size: Callable[[T], float],
    limit: float,
    together: Callable[[T, T], bool] | None = None,
) -> Iterator[list[T]]:
    """The items in order, in lists whose sizes add up to at most `limit`. A larger item is alone.

    `together(previous, item)` may keep an item out of the list that holds the one before it.

    >>> list(runs(["a", "bb", "cc", "ddddd", "e"], len, 4))
    [['a', 'bb'], ['cc'], ['ddddd'], ['e']]
    """
    run: list[T] = []
    total = 0.0
    for item in items:
        more = size(item)
        if run and (total + more > limit or (together and not together(run[-1], item))):
            yield run
            run, total = [], 0
        run.append(item)
        total += more
        if total >= limit:  # a full list does not wait in memory for the next item
            yield run
            run, total = [], 0
    if run:
        yield run


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small neighbours from one file as one batch."""
    for run in runs(filter(len, batches), methodcaller("memory"), BATCH_BYTES, _from_one_file):
        path, whole = _path(run[0]), concat(run)
        run.clear()  # so that the pieces are not in memory beside the whole
        yield whole.at(None if path is None else Origin(path))


def widened(batches: Iterable[Batch], is_enough: Callable[[list[Batch]], bool]) -> Iterator[Batch]:
    """Neighbours from one file as one batch, until they are enough. Rows keep their origins."""
    run: list[Batch] = []
    for batch in batches:
        if run and not _are_alike(run[-1], batch):
            yield joined(run)
        run.append(batch)
        del batch
        if not isinstance(run[-1], Column) or is_enough(run):
            yield joined(run)
    if run:
        yield joined(run)


def _are_alike(one: Batch, other: Batch) -> bool:
    """Whether they can be joined without a conversion."""
    both = isinstance(one, Column) and isinstance(other, Column)
    return both and _from_one_file(one, other) and one.array().type == other.array().type


def joined(run: list[Batch]) -> Batch:
    """One batch whose rows keep their origins. `run` is emptied, to free its memory."""
    whole, origins = concat(run), [batch.origin for batch in run]
    if len(run) > 1 and (path := _path(run[0])) is not None:
        whole.at(_Joined(path, origins, [0, *accumulate(map(len, run[:-1]))]))
    run.clear()
    return whole


@dataclasses.dataclass(frozen=True)
class _Joined(Origin):
    origins: Sequence[Origin | None]
    first_rows: Sequence[int]

    def locate(self, row: int) -> str:
        number = bisect.bisect(self.first_rows, row) - 1
        origin = self.origins[number]
        return origin.locate(row - self.first_rows[number]) if origin else self.path


def _path(batch: Batch) -> str | None:
    return batch.origin.path if batch.origin else None


def _from_one_file(one: Batch, other: Batch) -> bool:
    return _path(one) == _path(other)
