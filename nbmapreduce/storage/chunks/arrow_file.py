"""A chunk's bytes: an Arrow IPC file."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.chunks.replicas import read_sound
from nbmapreduce.storage.manifest import Manifest

if TYPE_CHECKING:
    from typing_extensions import Buffer

PYTHON = sys.implementation.cache_tag


def to_file(batches: Sequence[pa.RecordBatch]) -> memoryview:
    def write(stream: pa.NativeFile) -> None:
        with pa.ipc.new_file(stream, batches[0].schema) as writer:
            for batch in batches:
                writer.write_batch(batch)

    # Measuring first is free, and saves copying the buffer each time that it would grow.
    measure = pa.MockOutputStream()
    write(measure)
    buffer = pa.allocate_buffer(measure.size())
    write(pa.FixedSizeBufferWriter(buffer))
    return memoryview(buffer).cast("B")


def from_file(data: "Buffer") -> Iterator[pa.RecordBatch]:
    """The batches use the memory of `data` in place."""
    reader = pa.ipc.open_file(pa.py_buffer(data))
    return (reader.get_batch(number) for number in range(reader.num_record_batches))


def definitions_file(setup: Sequence[Blob]) -> memoryview:
    blobs = pa.array([blob.data for blob in setup], pa.large_binary())
    return to_file([pa.record_batch([blobs], names=["definition"])])


def read_definitions(storage: Storage, manifest: Manifest) -> tuple[Blob, ...]:
    """Those that this Python can run. Another version's bytecode could crash it."""
    blobs = [
        Blob.of(data)
        for definitions in manifest.definitions
        if definitions.python == PYTHON
        for batch in from_file(read_sound(storage, definitions.chunk, manifest.tag))
        for data in batch.column(0).to_pylist()
    ]
    return tuple(dict.fromkeys(blobs))


def foreign_definitions(manifest: Manifest) -> str | None:
    """A warning, if some of the tag's classes were saved by another version of Python."""
    for definitions in manifest.definitions:
        if definitions.python != PYTHON:
            return (
                f"The tag {manifest.tag!r} was saved by {definitions.python} together with classes "
                f"or modules from a notebook, and this is {PYTHON}, which cannot run their code. "
                "Plain data loads; for instances of those classes, load the tag with "
                f"{definitions.python} and save them as dicts or tuples."
            )
    return None
