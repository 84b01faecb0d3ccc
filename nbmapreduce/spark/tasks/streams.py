"""Functions over a partition's batches, which leave the records in whatever form they have."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec
from nbmapreduce.records.batch import FEW, Batch, Column, Pairs, Repeated, Rows, concat
from nbmapreduce.records.coalescing import coalesced
from nbmapreduce.records.grouping import first_rows, group_keys
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.spark.statcounter import StatCounter


def addressed(targets: Sequence[int], index: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    """`(the partition that it goes to, record)`. All of a partition's go to the same one."""
    return (Pairs(Repeated(targets[index], len(batch)), batch) for batch in batches)


def swapped(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        pairs = Pairs.of(batch)
        assert pairs is not None
        yield Pairs(pairs.values, pairs.keys).at(batch.origin)


def with_unique_ids(partitions: int, index: int, batches: Iterator[Batch]) -> Iterator[Batch]:
    start = 0
    for batch in batches:
        ids = np.arange(start, start + len(batch)) * partitions + index
        yield Pairs(batch, Column(pa.array(ids))).at(batch.origin)
        start += len(batch)


def counts_as_seen(batches: Iterator[Batch]) -> Iterator[Batch]:
    """`(record, count)` for each distinct record of the partition, in the order first seen."""
    held: list[Pairs] = []
    for batch in filter(len, coalesced(batches)):
        held.append(_counted(batch, None))
        if sum(map(len, held[1:])) > 4 * len(held[0]) + FEW:  # so that merging takes linear time
            held = [_merged(held)]
    if held:
        yield _merged(held)


def _merged(counts: list[Pairs]) -> Pairs:
    weights = np.concatenate([codec.to_numpy(each.values.array()) for each in counts])
    return _counted(concat([each.keys for each in counts]), weights)


def _counted(records: Batch, weights: np.ndarray | None) -> Pairs:
    groups = group_keys(records)
    order = np.argsort(first_rows(groups.codes, len(groups.keys)))
    counts = np.bincount(groups.codes, weights).astype(np.int64)
    return Pairs(groups.keys.take(order), Column(pa.array(counts[order])))


def statistics(batches: Iterator[Batch]) -> Iterator[Batch]:
    """One StatCounter. Few records are taken one by one, which gives Spark's very digits."""
    stats = StatCounter()
    for batch in batches:
        array = batch.native() if len(batch) >= FEW else None
        if array is not None and array.type in (pa.int64(), pa.float64()) and not array.null_count:
            stats.mergeStats(StatCounter.of_array(codec.to_numpy(array).astype(float)))
        else:
            for value in batch.rows():
                try:
                    stats.merge(value)
                except USER_ERRORS as error:
                    raise StepFailed(error, "stats", value) from None
    yield Rows([stats])
