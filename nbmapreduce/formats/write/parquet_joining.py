"""Parquet files of one schema as one file, without decoding a page.

A file is "PAR1", its pages, a footer, the footer's length, and "PAR1". Pages can be copied as they
are, but the footer gives their offsets, which pyarrow cannot change. So this module rewrites it.
A footer is in Thrift's compact protocol, and its fields are numbered in parquet.thrift.
"""

import io
from collections.abc import Iterable
from typing import IO

from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.tables import thrift
from nbmapreduce.formats.tables.thrift import I16, I64, LIST, STRUCT, Struct
from nbmapreduce.formats.write.writers import Opener

MAGIC = b"PAR1"

NUM_ROWS, ROW_GROUPS = (3, I64), (4, LIST)  # of FileMetaData
COLUMNS, GROUP_OFFSET, ORDINAL = (1, LIST), (5, I64), (7, I16)  # of RowGroup
CHUNK_OFFSET, META_DATA = (2, I64), (3, STRUCT)  # of ColumnChunk
PAGE_OFFSETS = (9, I64), (11, I64)  # of ColumnMetaData: the first data page, and the dictionary


def join_files(files: Iterable[Opener], output: IO[bytes]) -> None:
    """There is at least one file, and none has a page index or a Bloom filter."""
    end, rows = output.write(MAGIC), 0
    groups = bytearray()  # encoded at once, since a parsed footer is many times as large
    count = 0
    for opener in files:
        with opener() as stream:
            footer, size = _footer(stream)
            stream.seek(len(MAGIC))
            for start in range(0, size, MB):
                output.write(stream.read(min(MB, size - start)))
        for group in footer[ROW_GROUPS][1]:
            _move(group, end - len(MAGIC))
            groups += thrift.encoded(STRUCT, group)
            count += 1
        end, rows = end + size, rows + footer[NUM_ROWS]
    footer[NUM_ROWS], footer[ROW_GROUPS] = rows, thrift.list_header(STRUCT, count) + groups
    data = thrift.encoded(STRUCT, footer)
    output.write(data + len(data).to_bytes(4, "little") + MAGIC)


def _footer(stream: IO[bytes]) -> tuple[Struct, int]:
    """A file's footer, and the bytes of its pages."""
    tail = stream.seek(-4 - len(MAGIC), io.SEEK_END)
    length = int.from_bytes(stream.read(4), "little")
    stream.seek(tail - length)
    return thrift.decoded(STRUCT, io.BytesIO(stream.read(length))), tail - length - len(MAGIC)


def _move(group: Struct, distance: int) -> None:
    group.pop(ORDINAL, None)  # which only encryption needs
    offsets = [(group, GROUP_OFFSET)]
    for chunk in group[COLUMNS][1]:
        offsets += [(chunk, CHUNK_OFFSET), *((chunk[META_DATA], page) for page in PAGE_OFFSETS)]
    for struct, field in offsets:
        if struct.get(field):  # 0 stands for none
            struct[field] += distance
