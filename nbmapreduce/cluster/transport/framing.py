"""Messages on a stream of bytes: each frame has its length before it."""

import struct
from collections.abc import Iterator

from nbmapreduce.cluster.transport import protocol

LENGTH = struct.Struct("<Q")


def framed(contents: object) -> bytes:
    data = protocol.encode(contents)
    return LENGTH.pack(len(data)) + data


class Arrived(bytearray):
    """What has been read of a stream, and not yet taken."""

    def frames(self) -> Iterator[bytearray]:
        """Takes those that are whole."""
        while len(self) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self)[0]
            if len(self) < end:
                return
            frame = self[LENGTH.size : end]
            del self[:end]
            yield frame
