"""What a worker and one task process share: a socket for messages, and a page of memory.

The page works when the socket cannot: it is read after a crash, and written while a task runs.
"""

import mmap
import os
import struct

import msgspec
from msgspec import Struct, msgpack

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.framing import LENGTH
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.core.seams.tasks import Suspect


class StoodAside(protocol.Message):
    """The attempt only waits for its calls now, so another of its stage can join it."""

    attempt: int


class Ahead(protocol.Message):
    """To run straight after the attempt before it, if the process gets its ticket."""

    assignment: protocol.Assign


ToTask = protocol.Assign | Ahead | protocol.Drop
# One beat says that the process is ready. `Started` is for an attempt that was sent ahead.
FromTask = protocol.Beat | protocol.Started | protocol.Progressed | protocol.Ended | StoodAside

_SIZE = 16384
_ATTEMPT = struct.Struct("<Q")
_STOP, _SUSPECT = 0, 8  # offsets


class SlotSettings(Struct):
    worker: WorkerSettings
    page: str
    log: str
    outputs: str
    spills: str

    @property
    def tickets(self) -> str:
        return f"{self.page}.tickets"


class SharedPage:
    """The worker writes a request to stop here, and the task process its current record."""

    def __init__(self, path: str) -> None:
        with open(path, "a+b") as file:
            if not os.fstat(file.fileno()).st_size:
                file.write(bytes(_SIZE))  # a hole would be a bus error on a full disk
                file.flush()
            self._page = mmap.mmap(file.fileno(), _SIZE)

    def clear(self) -> None:
        self._page[: _SUSPECT + LENGTH.size] = bytes(_SUSPECT + LENGTH.size)

    def ask_to_stop(self, attempt: int) -> None:
        self._page[_STOP:_SUSPECT] = _ATTEMPT.pack(attempt)

    def asked_to_stop(self, attempt: int) -> bool:
        return self._page[_STOP:_SUSPECT] == _ATTEMPT.pack(attempt)

    def mark(self, suspect: Suspect | None) -> None:
        data = protocol.encode(suspect)
        if len(data) > _SIZE // 2:
            data = msgpack.encode(None)
        entry = LENGTH.pack(len(data)) + data
        self._page[_SUSPECT : _SUSPECT + len(entry)] = entry

    def suspect(self) -> Suspect | None:
        (length,) = LENGTH.unpack_from(self._page, _SUSPECT)
        start = _SUSPECT + LENGTH.size
        try:
            return msgpack.decode(self._page[start : start + length], type=Suspect)
        except msgspec.DecodeError:  # nothing marked, or killed in the middle of marking
            return None
