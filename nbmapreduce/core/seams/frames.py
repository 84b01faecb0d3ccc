"""A task's output file: frames, each belonging to one part, then an index by part.

The index is read by position, so finding a part costs the same however many there are:

    frames | (offset, length) per frame, by part | first frame of each part, and the total | parts
"""

import io
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, chain, compress
from operator import ne
from typing import TYPE_CHECKING, BinaryIO

from nbmapreduce.core.mapping import mapped

if TYPE_CHECKING:
    from typing_extensions import Buffer

ALIGNMENT = 8  # Arrow reads buffers in place only if they are aligned
SMALL_OUTPUT = 8192  # bytes; less is read at once, index and all
MANY_OUTPUTS = 32  # fewer are quicker to look into than to make a table of


class LateFile:
    """Holds up to `limit` bytes in memory, and opens a file only for more."""

    def __init__(self, limit: int, open_file: Callable[[], BinaryIO]) -> None:
        self._limit, self._open_file = limit, open_file
        self._file: BinaryIO = io.BytesIO()

    def write(self, data: "Buffer") -> int:
        memory = self._file
        if isinstance(memory, io.BytesIO) and memory.tell() + memoryview(data).nbytes > self._limit:
            self._file = self._open_file()
            self._file.write(memory.getvalue())
        return self._file.write(data)

    def finish(self) -> bytes | None:
        """What was written, unless it is in a file."""
        if isinstance(self._file, io.BytesIO):
            return self._file.getvalue()
        self._file.close()
        return None

    def close(self) -> None:
        self._open_file = io.BytesIO  # the other may refer to this object's owner
        with suppress(OSError):  # a full disk must not hide why the task failed
            self._file.close()


class FrameWriter:
    def __init__(self, file: BinaryIO | LateFile) -> None:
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


def _numbers(file: BinaryIO, from_end: int, count: int) -> tuple[int, ...]:
    file.seek(-8 * from_end, 2)
    return struct.unpack(f"<{count}Q", file.read(8 * count))


def extents(file: BinaryIO, part: int) -> list[tuple[int, int]]:
    """The offset and length of each frame of `part`."""
    total, parts = _numbers(file, 2, 2)
    if part >= parts:
        return []
    first, end = _numbers(file, parts + 2 - part, 2)
    flat = _numbers(file, parts + 2 + 2 * (total - first), 2 * (end - first))
    return list(zip(flat[::2], flat[1::2], strict=True))


def filled_parts(path: str) -> bytes:
    with open(path, "rb") as file:
        return filled_parts_in(file)


def filled_parts_in(file: BinaryIO) -> bytes:
    """A byte for each part, which is 1 if it has a frame."""
    (parts,) = _numbers(file, 1, 1)
    firsts = _numbers(file, parts + 2, parts + 1)
    return bytes(map(ne, firsts, firsts[1:]))


class PartTable:
    """Which of a stage's outputs have something in each part.

    The reduce tasks of one process share it, so that none of them opens an output in vain.
    """

    def __init__(self, outputs: int, filled_parts_of: Callable[[int], bytes]) -> None:
        self._outputs = range(outputs)
        rows = list(map(filled_parts_of, self._outputs)) if outputs >= MANY_OUTPUTS else []
        self._width = max(map(len, rows), default=None)
        self._filled = b"".join(row.ljust(self._width or 0, b"\0") for row in rows)

    def outputs_with(self, part: int) -> Sequence[int]:
        if self._width is None:
            return self._outputs
        column = self._filled[part :: self._width] if part < self._width else b""
        return list(compress(self._outputs, column))


def frames_in(output: bytes, part: int) -> Iterator[memoryview]:
    for offset, length in extents(io.BytesIO(output), part):
        yield memoryview(output)[offset : offset + length]


def read_frames(path: str, part: int) -> Iterator[memoryview]:
    with open(path, "rb", buffering=SMALL_OUTPUT) as opened:
        start = opened.read(SMALL_OUTPUT)
        file = io.BytesIO(start) if len(start) < SMALL_OUTPUT else opened
        for offset, length in extents(file, part):
            yield mapped(file, offset, length)
