"""Python's stream interface, around a function that reads."""

import io
import os
from collections.abc import Callable, Iterable
from typing import Any

from nbmapreduce.core.sizes import KB


class RawStream(io.RawIOBase):
    """Makes a `read` that may return too much into a raw stream, which closes nothing."""

    def __init__(
        self, read: Callable[[int], bytes], seek: Callable[[int, int], Any] | None = None
    ) -> None:
        self._read, self._seek = read, seek
        self._left = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seek is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._seek is None:
            raise io.UnsupportedOperation("seek")
        if (offset, whence) != (0, os.SEEK_CUR):
            self._position, self._left = self._seek(offset, whence), memoryview(b"")
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._left or memoryview(self._read(len(buffer)))
        count = min(len(buffer), len(data))
        buffer[:count], self._left = data[:count], data[count:]
        self._position += count
        return count


def stream_of(chunks: Iterable[bytes]) -> io.BufferedReader:
    filled = filter(None, chunks)
    return io.BufferedReader(RawStream(lambda size: next(filled, b"")), 64 * KB)
