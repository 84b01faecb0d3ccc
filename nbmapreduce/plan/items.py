"""The source behind `from_items`: records that the notebook holds, or a range that it does not."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce import closures
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records.batch import FEW, Batch, Column, Rows
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.long_lists import from_frames
from nbmapreduce.records.ports import JobServices, Reading, Split
from nbmapreduce.records.wire import to_frame

USUAL_PARTITIONS = 8  # keeps a laptop's cores busy, with few enough parts to stay cheap
PARTITION_ITEMS = 4_000_000
MAX_PARTITIONS = 10_000
RANGE_ROWS = 65_536
INLINE_BYTES = 4096  # a frame this small travels with its task, and saves a request


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RangeSplit(Split):
    numbers: range

    def read(self, reading: Reading) -> Iterator[Batch]:
        for start in range(0, len(self.numbers), RANGE_ROWS):
            numbers = self.numbers[start : start + RANGE_ROWS]
            reading.advance(8 * len(numbers))
            fits = max(abs(numbers[0]), abs(numbers[-1])) < 1 << 61
            if reading.columnar and fits and len(numbers) >= FEW:
                yield Column(pa.array(np.arange(len(numbers)) * numbers.step + numbers.start))
            else:
                yield Rows(list(numbers))


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ItemsSplit(Split):
    frames: tuple[bytes | str, ...]  # each itself, or its blob's id

    def read(self, reading: Reading) -> Iterator[Batch]:
        return map(shared, from_frames(self._data(reading)))  # `[row] * 3` is one object

    def _data(self, reading: Reading) -> Iterator[bytes]:
        for frame in self.frames:
            data = frame if isinstance(frame, bytes) else task().host.blob(frame)
            reading.advance(self.size // len(self.frames))
            yield data


class Items:
    keyed_by_path = False

    def __init__(self, items: Iterable[Any], partitions: int | None, unit: int = 1) -> None:
        """Partitions are cut at multiples of `unit` items."""
        records = items if isinstance(items, range | list) else list(items)
        try:
            total = len(records)
        except OverflowError:
            raise UsageError(
                f"{records} has too many items to count. Give it a nearer end."
            ) from None
        needed = min(-(-total // PARTITION_ITEMS), MAX_PARTITIONS)
        count = partitions or max(min(total, USUAL_PARTITIONS), needed, 1)
        self.label = f"from_items({records if isinstance(records, range) else f'{total:,} items'})"
        units = -(-total // unit)
        bounds = (min(units * index // count * unit, total) for index in range(count + 1))
        self.parts = [
            _split(records[start:stop], f"items {start:,} to {stop:,}")
            for start, stop in pairwise(bounds)
        ]

    @property
    def setup(self) -> tuple[Blob, ...]:
        """The definitions of the items' classes."""
        return tuple(dict.fromkeys(blob for part in self.parts for blob in part.setup))

    def splits(self, driver: JobServices) -> Sequence[Split]:
        return self.parts


class KeptResult(Items):
    """The output of a finished stage, frame for frame, with its first records to show."""

    def __init__(self, parts: list[Split], first_records: list[Any], records: int) -> None:
        self.label, self.parts = "result kept in the kernel", parts
        self.first_records, self.records = first_records, records


def _split(records: range | list[Any], label: str) -> Split:
    if isinstance(records, range):
        return _RangeSplit(label=label, size=8 * len(records), numbers=records)
    tokens: set[str] = set()
    frames = [to_frame(piece, tokens) for piece in Rows(records).pieces()]
    return split_of_frames(
        frames, len(records), label, closures.definitions(tokens) if tokens else ()
    )


def split_of_frames(
    frames: list[bytes], records: int, label: str, setup: tuple[Blob, ...]
) -> Split:
    travelling = [Blob.of(frame) if len(frame) > INLINE_BYTES else frame for frame in frames]
    return _ItemsSplit(
        label=label,
        size=sum(map(len, frames)) + 8 * records,
        blobs=tuple(frame for frame in travelling if isinstance(frame, Blob)),
        setup=setup,
        frames=tuple(frame.id if isinstance(frame, Blob) else frame for frame in travelling),
    )
