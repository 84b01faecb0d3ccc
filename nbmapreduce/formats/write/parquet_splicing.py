"""Parquet files of one schema as one file: their pages as they are, under a new footer.

So the tasks do the encoding, in parallel. pyarrow can join footers, but cannot move their offsets.
"""

import os
from collections.abc import Iterable
from typing import IO

from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.write import thrift

MAGIC = b"PAR1"
TRAILER = 8  # the footer's length, and MAGIC
# The numbers of fields in parquet.thrift. Our files have no page indexes or Bloom filters.
FILE_ROWS, FILE_GROUPS = 3, 4
GROUP_CHUNKS, GROUP_OFFSET, GROUP_ORDINAL = 1, 5, 7
CHUNK_OFFSET, CHUNK_METADATA = 2, 3
PAGE_OFFSETS = (9, 10, 11)


def splice(files: Iterable[IO[bytes]], output: IO[bytes]) -> None:
    """There must be at least one file."""
    output.write(MAGIC)
    shift, rows = 0, 0
    groups: list[bytes] = []  # encoded, in which they take a tenth of the memory
    for file in files:
        end = file.seek(-TRAILER, os.SEEK_END)
        length = int.from_bytes(file.read(4), "little")
        pages = file.seek(end - length) - len(MAGIC)
        footer = thrift.decode(file.read(length))
        file.seek(len(MAGIC))
        for copied in range(0, pages, MB):
            output.write(file.read(min(MB, pages - copied)))
        _, (_, own) = footer[FILE_GROUPS]
        groups += (thrift.encode(_moved(group, shift)) for group in own)
        shift += pages
        rows += footer[FILE_ROWS][1]
    footer[FILE_ROWS] = thrift.I64, rows
    footer[FILE_GROUPS] = thrift.LIST, (thrift.STRUCT, groups)
    encoded = thrift.encode(footer)
    output.write(encoded + len(encoded).to_bytes(4, "little") + MAGIC)


def _moved(group: thrift.Struct, shift: int) -> thrift.Struct:
    def move(struct: thrift.Struct, *fields: int) -> None:
        for field in struct.keys() & fields:
            kind, offset = struct[field]
            struct[field] = kind, offset and offset + shift  # 0 stands for none

    group.pop(GROUP_ORDINAL, None)  # which only encrypted files need
    move(group, GROUP_OFFSET)
    _, (_, chunks) = group[GROUP_CHUNKS]
    for chunk in chunks:
        move(chunk, CHUNK_OFFSET)
        move(chunk[CHUNK_METADATA][1], *PAGE_OFFSETS)
    return group
