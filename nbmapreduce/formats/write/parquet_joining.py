"""Parquet files of one schema as one file, without decoding a page.

A file is "PAR1", its pages, a footer, the footer's length, and "PAR1". Pages can be copied as they
are, but the footer gives their offsets, which pyarrow cannot change. So this module rewrites it.
A footer is in Thrift's compact protocol, and its fields are numbered in parquet.thrift.
"""

import io
from collections.abc import Iterable
from typing import IO, Any

from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.write.writers import Opener

MAGIC = b"PAR1"
TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12

NUM_ROWS, ROW_GROUPS = (3, I64), (4, LIST)  # of FileMetaData
COLUMNS, GROUP_OFFSET, ORDINAL = (1, LIST), (5, I64), (7, I16)  # of RowGroup
CHUNK_OFFSET, META_DATA = (2, I64), (3, STRUCT)  # of ColumnChunk
PAGE_OFFSETS = (9, I64), (11, I64)  # of ColumnMetaData: the first data page, and the dictionary

Struct = dict[tuple[int, int], Any]  # by each field's number and type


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
            groups += _encoded(STRUCT, group)
            count += 1
        end, rows = end + size, rows + footer[NUM_ROWS]
    footer[NUM_ROWS], footer[ROW_GROUPS] = rows, _list_header(STRUCT, count) + groups
    encoded = _encoded(STRUCT, footer)
    output.write(encoded + len(encoded).to_bytes(4, "little") + MAGIC)


def _footer(stream: IO[bytes]) -> tuple[Struct, int]:
    """A file's footer, and the bytes of its pages."""
    tail = stream.seek(-4 - len(MAGIC), io.SEEK_END)
    length = int.from_bytes(stream.read(4), "little")
    stream.seek(tail - length)
    return _decoded(STRUCT, io.BytesIO(stream.read(length))), tail - length - len(MAGIC)


def _move(group: Struct, distance: int) -> None:
    group.pop(ORDINAL, None)  # which only encryption needs
    offsets = [(group, GROUP_OFFSET)]
    for chunk in group[COLUMNS][1]:
        offsets += [(chunk, CHUNK_OFFSET), *((chunk[META_DATA], page) for page in PAGE_OFFSETS)]
    for struct, field in offsets:
        if struct.get(field):  # 0 stands for none
            struct[field] += distance


def _decoded(kind: int, stream: IO[bytes]) -> Any:
    """A list is its items' type and the items. What is never changed here stays encoded."""
    if kind in (I16, I32, I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == STRUCT:
        struct: Struct = {}
        number = 0
        while header := stream.read(1)[0]:
            step, kind = divmod(header, 16)
            number = number + step if step else _decoded(I16, stream)
            struct[number, kind] = b"" if kind in (TRUE, FALSE) else _decoded(kind, stream)
        return struct
    if kind == LIST:
        count, kind = divmod(stream.read(1)[0], 16)
        count = _read_varint(stream) if count == 15 else count
        return kind, [_decoded(kind, stream) for _ in range(count)]
    if kind == BINARY:
        size = _read_varint(stream)
        return _varint(size) + stream.read(size)
    return stream.read({TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind])


def _encoded(kind: int, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if kind == LIST:
        kind, items = value
        return _list_header(kind, len(items)) + b"".join(_encoded(kind, item) for item in items)
    if kind == STRUCT:
        encoded, last = bytearray(), 0
        for (number, kind), field in value.items():
            step, last = number - last, number
            if 0 < step < 16:
                encoded.append(step * 16 + kind)
            else:
                encoded += bytes([kind]) + _encoded(I16, number)
            encoded += _encoded(kind, field)
        return bytes(encoded) + b"\0"
    return _varint((value << 1) ^ (value >> 63))


def _list_header(kind: int, count: int) -> bytes:
    return bytes([min(count, 15) * 16 + kind]) + (_varint(count) if count >= 15 else b"")


def _read_varint(stream: IO[bytes]) -> int:
    number = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        number |= (byte - 128) << shift
        shift += 7
    return number | byte << shift


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
