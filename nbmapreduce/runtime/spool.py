"""Records that a task keeps on disk for itself."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import chain
from typing import Any, Protocol

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.tasks import Report, TaskHost
from nbmapreduce.records.batch import Batch, Pairs, Repeated
from nbmapreduce.records.long_lists import LongList, as_list, pack, unpack
from nbmapreduce.runtime.reporting.failures import StepFailed


class SpillingTask(Protocol):
    """The part of a task's workspace that spilling needs."""

    host: TaskHost  # has the scratch folder
    report: Report  # counts the spilled bytes
    hold_bytes: int
    buffer_bytes: int

    def tick(self) -> None: ...


class Spool:
    """Pairs on disk, to be read any number of times. The file goes when this object does."""

    def __init__(self, task: SpillingTask) -> None:
        self._task = task
        self._path = ""
        self._offsets = [0]  # of each frame in the file, and of its end
        self.firsts = [0]  # each frame's first record, and the number of records
        self.memory = 0
        self._long_lists: list[list[LongList]] = []  # those of each frame, which have own files

    @property
    def records(self) -> int:
        return self.firsts[-1]

    @property
    def fits(self) -> bool:
        return self.memory <= self._task.hold_bytes

    def append(self, pairs: Pairs) -> None:
        if not self._path:
            descriptor, self._path = tempfile.mkstemp(prefix="spill-", dir=self._task.host.scratch)
            os.close(descriptor)
            weakref.finalize(self, _remove, self._path)
        with open(self._path, "ab") as file:
            for piece in pairs.pieces():
                frame, lists = pack(piece.at(None))
                length = file.write(frame)
                self._long_lists.append(lists)
                self._offsets.append(self._offsets[-1] + length)
                self.firsts.append(self.records + len(piece))
                self._task.report.spilled_bytes += length
        self.memory += weight(pairs)

    def frame(self, number: int) -> Pairs:
        self._task.tick()
        with open(self._path, "rb") as file:
            file.seek(self._offsets[number])
            frame = file.read(self._offsets[number + 1] - self._offsets[number])
        pairs = unpack(frame, deepcopy(self._long_lists[number]))
        assert isinstance(pairs, Pairs)
        return pairs

    def __iter__(self) -> Iterator[Pairs]:
        return map(self.frame, range(len(self._offsets) - 1))


def _remove(path: str) -> None:
    with suppress(OSError):  # the cluster may have removed its scratch folder already
        os.remove(path)


def weight(pairs: Pairs) -> int:
    return pairs.memory() + 16 * len(pairs)  # each record also takes a code and a place in an order


def exhausted(task: SpillingTask, batches: Iterator[Batch]) -> Iterator[Any]:
    """Read all their records now, and give them later. Those past the budget wait on disk."""
    held: list[Batch] = []
    spool, size = Spool(task), 0
    for batch in batches:
        size += batch.memory()
        if size <= task.buffer_bytes:
            held.append(batch)
            continue
        try:
            spool.append(unkeyed(batch))
        except (OSError, UsageError) as error:  # no fault of the record's, so never skipped
            raise StepFailed(error, "keeping all that one call yields on disk") from None
    return chain(as_list(held), chain.from_iterable(pairs.values.rows() for pairs in spool))


def unkeyed(values: Batch) -> Pairs:
    return Pairs(Repeated(None, len(values)), values)
