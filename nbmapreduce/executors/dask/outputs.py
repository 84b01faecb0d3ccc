"""A task's output as a Dask value, which Dask holds, moves, spills and frees."""

import contextlib
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, SupportsIndex

from nbmapreduce.core.seams.frames import FrameWriter, LateFile, frames_in, read_frames
from nbmapreduce.core.sizes import KB

if TYPE_CHECKING:
    from typing_extensions import Buffer

SMALL = 256 * KB  # not worth a file


class TaskOutput:
    """Frames as in `core.seams.frames`, in memory or in a file that goes with this object.

    Dask spills a value whole. If it came back whole for each reducer, a shuffle would read its
    data once per reducer, so an unpickled output settles in a file, where parts are read alone.
    """

    folder: ClassVar[str | None] = None  # this worker's local directory

    def __init__(self, checksum: int | None, contents: bytes | str) -> None:
        self.checksum = checksum  # None for a failed attempt
        self.contents = contents  # the bytes, or the path of the file
        if isinstance(contents, str):
            weakref.finalize(self, _remove, contents)

    def frames(self, part: int) -> Iterator[memoryview]:
        if isinstance(self.contents, str):
            yield from read_frames(self.contents, part)
        else:
            yield from frames_in(self.contents, part)

    def __sizeof__(self) -> int:
        return len(self.contents)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        data: Buffer
        if isinstance(self.contents, str):
            with open(self.contents, "rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            data = self.contents
        out_of_band = int(protocol) >= 5
        return _restore, (self.checksum, pickle.PickleBuffer(data) if out_of_band else bytes(data))


def _restore(checksum: int | None, data: "Buffer") -> TaskOutput:
    if TaskOutput.folder is None or memoryview(data).nbytes <= SMALL:
        return TaskOutput(checksum, bytes(data))
    handle, path = tempfile.mkstemp(".frames", dir=TaskOutput.folder)
    output = TaskOutput(checksum, path)
    with open(handle, "wb") as file:
        file.write(data)
    return output


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # Dask removes the whole folder when the worker closes
        os.remove(path)


class OutputWriter:
    """Gathers frames in memory up to `limit` bytes, then in a file in `folder`."""

    def __init__(self, folder: str, limit: int) -> None:
        self._folder = folder
        self._file = LateFile(limit, self._open)
        self._output = TaskOutput(None, b"")
        self.frames = FrameWriter(self._file)

    def _open(self) -> BinaryIO:
        handle, path = tempfile.mkstemp(".frames", dir=self._folder)
        self._output = TaskOutput(None, path)
        return open(handle, "wb")

    def finish(self, checksum: int) -> TaskOutput:
        self.frames.finish()
        if (contents := self._file.finish()) is not None:
            return TaskOutput(checksum, contents)
        self._output.checksum = checksum
        return self._output

    def close(self) -> None:
        self._file.close()
        self._output = TaskOutput(None, b"")
