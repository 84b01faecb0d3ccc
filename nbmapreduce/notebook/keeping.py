"""Keeping the result of an `--inline` magic, whose cache ends with its executor."""

import dataclasses
from collections.abc import Iterator

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.job.job import unlisted
from nbmapreduce.core.options import options
from nbmapreduce.plan.items import Items
from nbmapreduce.records.batch import Batch, Column, Rows
from nbmapreduce.records.codec import has_pickles
from nbmapreduce.records.ports import Reading, Split


def kept_in_kernel(cached: Dataset) -> Dataset:
    """The same records in the same partitions. Columns stay columns, and never become objects."""
    with unlisted(), options(progress=False):
        source = _Kept(cached._map_stream("pack", _pack).collect())
        kept = Dataset._from_source(source, source.setup).cache()
        kept.count()  # so that it shows its records, as any cached result does
    return kept


def _pack(batches: Iterator[Batch]) -> Iterator[Batch]:
    """One record for the whole partition."""
    yield Rows([[_self_contained(batch) for batch in batches]])


def _self_contained(batch: Batch) -> Batch:
    # `Items` ships the notebook's classes only if it sees their instances.
    array = batch.worthwhile_native()
    return Rows(batch.rows()) if array is None or has_pickles(array.type) else Column(array)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _KeptSplit(Split):
    packed: Split

    def read(self, reading: Reading) -> Iterator[Batch]:
        for packed in self.packed.read(reading):
            for batches in packed.rows():
                yield from batches


class _Kept(Items):
    """It unpacks as it reads, so that samples and traces show records, not batches."""

    def __init__(self, partitions: list[list[Batch]]) -> None:
        super().__init__(partitions, len(partitions))
        self.label = "result kept in the kernel"
        self.parts = [
            _KeptSplit(
                label=f"partition {number}",
                size=part.size,
                blobs=part.blobs,
                setup=part.setup,
                packed=dataclasses.replace(part, blobs=(), setup=()),
            )
            for number, part in enumerate(self.parts)
        ]
