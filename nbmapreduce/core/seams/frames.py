"""A task's output file: frames, each belonging to one part, then an index by part.

The index is read by position, so finding a part costs the same however many there are:

    frames | (offset, length) per frame, by part | first frame of each part, and the total | parts
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import TYPE_CHECKING, BinaryIO

from nbmapreduce.core.mapping import mapped

if TYPE_CHECKING:
    from typing_extensions import Buffer

ALIGNMENT = 8  # Arrow reads buffers in place only if they are aligned


class FrameWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._extents: dict[int, list[int]] = defaultdict(list)
        self.size = 0

    def write(self, part: int, frame: "Buffer") -> None:
        length = self._file.write(frame)
        self._extents[part] += (self.size, length)
        self.size += length + self._file.write(bytes(-length % ALIGNMENT))

    def finish(self) -> None:
        parts = [self._extents[part] for part in range(max(self._extents, default=-1) + 1)]
        firsts = accumulate((len(extents) // 2 for extents in parts), initial=0)
        numbers = [*chain.from_iterable(parts), *firsts, len(parts)]
        self._file.write(struct.pack(f"<{len(numbers)}Q", *numbers))


def extents(file: BinaryIO, part: int) -> list[tuple[int, int]]:
    """The offset and length of each frame of `part`."""

    def numbers(from_end: int, count: int) -> tuple[int, ...]:
        file.seek(-8 * from_end, 2)
        return struct.unpack(f"<{count}Q", file.read(8 * count))

    total, parts = numbers(2, 2)
    if part >= parts:
        return []
    first, end = numbers(parts + 2 - part, 2)
    flat = numbers(parts + 2 + 2 * (total - first), 2 * (end - first))
    return list(zip(flat[::2], flat[1::2], strict=True))


def read_frames(path: str, part: int) -> Iterator[memoryview]:
    with open(path, "rb") as file:
        for offset, length in extents(file, part):
            yield mapped(file, offset, length)
