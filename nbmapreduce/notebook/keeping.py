"""Keeping the result of an `--inline` magic, whose cache ends with its executor."""

from collections.abc import Iterator

import pyarrow as pa

from nbmapreduce.api.dataset import Dataset, from_items
from nbmapreduce.api.job import unlisted
from nbmapreduce.core.options import options
from nbmapreduce.records.batch import Batch, Column, Rows
from nbmapreduce.records.codec import is_pickled


def kept_in_kernel(cached: Dataset) -> Dataset:
    """The same records in the same partitions. Columns stay columns, and never become objects."""
    with unlisted(), options(progress=False):
        partitions = cached.map_stream("pack", _pack).collect()
        kept = from_items(partitions, len(partitions)).map_stream("unpack", _unpack).cache()
        kept.count()  # so that it shows its records, as any cached result does
    return kept


def _pack(batches: Iterator[Batch]) -> Iterator[Batch]:
    """One record for the whole partition."""
    yield Rows([[_self_contained(batch) for batch in batches]])


def _self_contained(batch: Batch) -> Batch:
    # `from_items` ships the notebook's classes only if it sees their instances.
    array = batch.worthwhile_native()
    return Rows(batch.rows()) if array is None or _has_pickles(array.type) else Column(array)


def _has_pickles(kind: pa.DataType) -> bool:
    return is_pickled(kind) or any(_has_pickles(kind.field(i).type) for i in range(kind.num_fields))


def _unpack(packed: Iterator[Batch]) -> Iterator[Batch]:
    return (batch for each in packed for batches in each.rows() for batch in batches)
