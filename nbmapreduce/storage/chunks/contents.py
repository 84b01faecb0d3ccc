"""A chunk's records, and the definitions that they need."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from nbmapreduce.closures import names_in
from nbmapreduce.closures.capturing.references import references
from nbmapreduce.closures.loading.closure import MODULE_TOKEN
from nbmapreduce.records.batch import Batch, Column
from nbmapreduce.records.pickling import dumps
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


def names_needed(kind: Kind, data: "Buffer", names: Collection[str]) -> set[str]:
    """Which of these `closures.setup_names` the records cannot be loaded without.

    A class's token is unique, but a module's name, such as "config", may be just a word in a
    record. Its source may hold secrets, so it counts only if the records' pickle refers to it.
    """
    found = names_in(data, names)
    doubtful = {name for name in found if name.startswith(MODULE_TOKEN)}
    for batch in batches_in(kind, data) if doubtful else ():
        doubtful -= references(dumps(batch.rows()))
        if not doubtful:
            break
    return found - doubtful
