"""Joins small batches before they are written."""

from collections.abc import Iterable, Iterator

from nbmapreduce.records.batch import BATCH_BYTES, Batch, Origin, concat


def coalesced(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Small neighbours from one file as one batch, since each frame has a fixed cost."""
    held: list[Batch] = []
    path, size = None, 0

    def flushed() -> Iterator[Batch]:
        if held:
            whole = concat(held)
            held.clear()
            yield whole.at(None if path is None else Origin(path))

    for batch in filter(len, batches):
        memory, source = batch.memory(), batch.origin and batch.origin.path
        if source != path or size + memory > BATCH_BYTES:
            yield from flushed()
            path, size = source, 0
        held.append(batch)
        size += memory
    yield from flushed()
