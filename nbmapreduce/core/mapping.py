"""Part of a file as memory, at no cost in open files however many parts are held."""

import sys
from typing import BinaryIO

from nbmapreduce.core.sizes import MAP_FROM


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
