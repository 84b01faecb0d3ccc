"""Part of a file as memory, at no cost in open files however many parts are held."""

import mmap
import sys
from typing import BinaryIO, cast

from nbmapreduce.core.sizes import MAP_FROM

BUFFER_HEADER = b"B".ljust(64)  # starts the blob of a large array's bytes, and keeps them aligned


def read_blob(file: BinaryIO) -> bytes:
    """An array's bytes are mapped, so processes share each page until one of them writes to it."""
    if sys.platform != "win32" and file.read(len(BUFFER_HEADER)) == BUFFER_HEADER:
        return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    file.seek(0)
    return file.read()


def mapped(file: BinaryIO, offset: int, length: int) -> memoryview:
    """It has a mapping of its own, so it leaves memory as soon as it is dropped."""
    if length < MAP_FROM or sys.platform == "win32":  # Windows cannot delete a mapped file
        file.seek(offset)
        return memoryview(file.read(length))
    import pyarrow as pa

    # Python's mmap keeps a descriptor for as long as it lives, and macOS allows a process 256.
    with pa.memory_map(file.name) as mapping:
        mapping.seek(offset)
        return memoryview(mapping.read_buffer(length)).cast("B")
