"""A chunk's records."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from nbmapreduce.records.batch import Batch, Column
from nbmapreduce.storage.chunks.arrow_file import from_file
from nbmapreduce.storage.chunks.hash_table import IndexChunk
from nbmapreduce.storage.manifest import Kind

if TYPE_CHECKING:
    from typing_extensions import Buffer


def batches_in(kind: Kind, data: "Buffer", whole: bool = False) -> Iterator[Batch]:
    """Of the usual size, or if `whole` as large as they were stored."""
    if kind == "index":
        return IndexChunk(data).batches()
    stored = (Column(columns.column(0)) for columns in from_file(data))
    return stored if whole else (piece for batch in stored for piece in batch.pieces())
