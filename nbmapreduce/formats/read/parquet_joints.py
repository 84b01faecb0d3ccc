"""Finding Parquet files that were joined end to end, as `cat` does.

A reader goes by the last footer alone, whose offsets then lead into the first file's pages.
"""

import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from nbmapreduce.core.sizes import KB

MAGIC = b"PAR1"
TRAILER = 8  # the footer's length, and MAGIC
JOINT = MAGIC + MAGIC  # one file's last bytes, and the next one's first
SEARCHED = 256 * KB  # at a time. A search of so little costs less than a look at the pages


def is_joined(source: Any, reader: pq.ParquetReader) -> bool:
    size = source.seek(0, os.SEEK_END)
    if size <= SEARCHED and not any(_joints(source, size)):
        return False
    # Earlier files fit in the bytes that the last one's pages leave over, which are few otherwise.
    left_over = size - TRAILER - reader.metadata.serialized_size - _end_of_pages(reader)
    return any(_follows_footer(source, joint) for joint in _joints(source, left_over))


def _end_of_pages(reader: pq.ParquetReader) -> int:
    """By the footer, or 0 if that does not lead to a row."""
    group, leaf = reader.num_row_groups - 1, reader.metadata.num_columns - 1
    if min(group, leaf) < 0:
        return 0
    try:  # first, because damage that a read reports would end the process in `column`
        next(reader.iter_batches(1, [group], [leaf], use_threads=False))
    except (pa.ArrowException, OSError, StopIteration):
        return 0
    chunk = reader.metadata.row_group(group).column(leaf)
    return int(
        (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size
    )


def _joints(source: Any, stop: int) -> Iterator[int]:
    for start in range(0, stop, SEARCHED):
        source.seek(start)
        data, at = source.read(min(SEARCHED, stop - start) + len(JOINT) - 1), -1
        while (at := data.find(JOINT, at + 1)) >= 0:
            yield start + at


def _follows_footer(source: Any, joint: int) -> bool:
    """The same letters may be a value."""
    source.seek(max(joint - 4, 0))
    length = int.from_bytes(source.read(4), "little")
    if (start := joint - 4 - length) < len(MAGIC):
        return False
    source.seek(start)
    try:
        pq.read_metadata(pa.BufferReader(MAGIC + source.read(length + TRAILER)))
    except (pa.ArrowException, OSError):
        return False
    return True
