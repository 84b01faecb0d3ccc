"""Who gets an attempt that was sent ahead: the task process, to begin it, or the worker, back.

Each such attempt has a ticket in a pipe that both can read, and so exactly one of them gets it.
The worker can thus take attempts back from a process that is deep in a long task.
"""

import os
import struct
import sys
from collections.abc import Collection
from contextlib import suppress

MOST_AHEAD = 32  # for one slot. Their tickets fit the smallest write that a pipe keeps whole
_TICKET = struct.Struct("<Q")


class Tickets:
    def __init__(self, path: str) -> None:
        self._pipe: int | None = None
        if sys.platform != "win32":
            with suppress(OSError):  # the other side has made it
                os.mkfifo(path)
            with suppress(OSError):  # or the file system has no pipes
                self._pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    @property
    def usable(self) -> bool:
        return self._pipe is not None

    def offer(self, attempts: Collection[int]) -> None:
        assert self._pipe is not None
        os.write(self._pipe, b"".join(map(_TICKET.pack, attempts)))

    def take(self, most: int) -> list[int]:
        """The oldest that are on offer."""
        try:
            data = b"" if self._pipe is None else os.read(self._pipe, most * _TICKET.size)
        except BlockingIOError:
            return []
        return [attempt for (attempt,) in _TICKET.iter_unpack(data)]
