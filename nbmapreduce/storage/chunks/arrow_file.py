"""A chunk's bytes: an Arrow IPC file."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from typing_extensions import Buffer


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
