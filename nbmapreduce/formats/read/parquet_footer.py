"""Telling from their bytes that Parquet files have the same columns, which beats opening each."""

import io
from typing import NamedTuple

from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.streams import open_stored
from nbmapreduce.formats.tables import thrift

SCHEMA, NUM_ROWS, ROW_GROUPS = 2, 3, 4  # fields of FileMetaData, in parquet.thrift
TRAILER = 8  # the footer's length, and "PAR1"


class FooterEnds(NamedTuple):
    """A footer's bytes before and after its row groups: the schema, and the writer's metadata."""

    start: bytes
    end: bytes

    def match(self, footer: bytes) -> bool:
        return footer.startswith(self.start) and footer.endswith(self.end)


def read_footer(file: InputFile) -> bytes:
    """Of a small file. If it is not Parquet, the bytes match no `FooterEnds`."""
    with open_stored(file) as stream:
        data = stream.read()
    length = int.from_bytes(data[-TRAILER:-4], "little")
    return data[-TRAILER - length : -TRAILER]


def footer_ends(footer: bytes) -> FooterEnds | None:
    """None for a footer that has more of Thrift than `thrift` reads."""
    try:
        fields = thrift.decoded(thrift.STRUCT, io.BytesIO(footer))
    except LookupError:
        return None
    # Whether a pandas index is a column depends on the count of rows.
    last = NUM_ROWS if b"pandas" in footer else SCHEMA
    start = {field: value for field, value in fields.items() if field[0] <= last}
    end = {field: value for field, value in fields.items() if field[0] > ROW_GROUPS}
    # Without the mark that ends a struct, and the header that counts from the field before.
    return FooterEnds(
        thrift.encoded(thrift.STRUCT, start)[:-1], thrift.encoded(thrift.STRUCT, end)[1:]
    )
