"""The map side of a shuffle: a task's records are cut into one partition per reduce task.

Reduce task `p` later reads partition `p` of every map task's output. Equal keys always get the
same partition, so they meet there.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import (
    BATCH_BYTES,
    Batch,
    Column,
    Origin,
    Pairs,
    Repeated,
    Rows,
    concat,
)
from nbmapreduce.records.copies.copying import copied_all
from nbmapreduce.records.hashing import all_hashable
from nbmapreduce.runtime.reporting.stopwatch import counted
from nbmapreduce.runtime.reporting.tracing import observed
from nbmapreduce.runtime.shuffle.combine import combined
from nbmapreduce.runtime.shuffle.key_numbers import KeyNumbers
from nbmapreduce.runtime.shuffle.partition import partitioner_for
from nbmapreduce.runtime.shuffle.sort import RangeRouter
from nbmapreduce.runtime.shuffle.spill import buffered, by_number
from nbmapreduce.runtime.steps.pairs import as_pairs, blaming_last_step, good_pairs
from nbmapreduce.runtime.workspace import Workspace


def shuffle_by_key(
    workspace: Workspace, shuffle: op.ShuffleByKey, batches: Iterable[Batch]
) -> None:
    """Combine the pairs, then write each to its key's partition."""
    partition = partitioner_for(workspace, shuffle)
    map_output = _map_output(workspace, shuffle, batches)
    stopwatch = workspace.stopwatch
    part = stopwatch.part(f"combine: {shuffle.label}") if shuffle.combine else stopwatch.current
    buffers = stopwatch.timed(part, lambda: combined(workspace, shuffle, counted(part, map_output)))
    for pairs in observed("combined", buffers):
        pairs = pairs.columnar()
        _scatter(workspace, pairs, partition(pairs))
        del pairs  # or it would be held while the next buffer fills


def shuffle_by_range(
    workspace: Workspace, shuffle: op.ShuffleByRange, batches: Iterable[Batch]
) -> None:
    """For `sort`: partition 0 gets the first range of keys, partition 1 the next, and so on."""
    partition = RangeRouter(workspace, shuffle)
    inputs = (as_pairs(workspace, batch, "sort", None) for batch in batches)
    # Small buffers stay in the CPU's cache, as long as each partition's piece is not tiny.
    limit = min(shuffle.partitions * BATCH_BYTES // 4, workspace.buffer_bytes)
    for pairs in buffered(inputs, limit):
        _scatter(workspace, pairs, partition(pairs))


def shuffle_evenly(
    workspace: Workspace, shuffle: op.ShuffleEvenly, batches: Iterable[Batch]
) -> None:
    """For `repartition`: records keep their order, and each partition gets an equal share."""
    counts = concat(workspace.read_shared(shuffle.link)).rows()
    start, total = sum(counts[: workspace.index]), sum(counts)
    for batch in batches:
        partitions = np.arange(start, start + len(batch)) * shuffle.partitions // total
        _scatter(workspace, batch, partitions, batch.origin)
        start += len(batch)


def _map_output(
    workspace: Workspace, shuffle: op.ShuffleByKey, batches: Iterable[Batch]
) -> Iterator[Pairs]:
    """The records, checked to be pairs, with the first few noted for the job's widget."""
    padded = isinstance(shuffle.combine, op.Fold) and shuffle.combine.known in ("count", "none")
    of_records = isinstance(shuffle.combine, op.Fold) and shuffle.combine.of_records
    merges = isinstance(shuffle.combine, op.Fold | op.Summarise) and not of_records
    numbers = KeyNumbers(workspace.buffer_bytes // 2)
    for batch in filter(len, batches):
        with blaming_last_step(workspace):
            pairs = as_pairs(workspace, batch, shuffle.label, shuffle.allowance)
        if padded or not shuffle.keyed:
            workspace.sample("map output", pairs.keys if padded else pairs.values)
        else:
            workspace.sample("map output", pairs)
        # Keys are hashed in Arrow. Values that only Python will touch may as well stay as they are.
        values = pairs.values if shuffle.combines_in_python else pairs.values.columnar()
        keys = (numbers.picked(pairs.keys) if merges else pairs.keys).columnar()
        if not of_records and _shows_a_bad_key(keys):  # now, while the records' origin is known
            with blaming_last_step(workspace):
                good_pairs(workspace, pairs, shuffle.label, None)
        may_hold_keys = not isinstance(values, Column | Repeated)
        if shuffle.combines_in_python and isinstance(keys, Rows) and may_hold_keys:
            keys = Rows(copied_all(keys.rows()))  # a merge may change a value that holds its key
        yield Pairs(keys, values)


def _shows_a_bad_key(keys: Batch) -> bool:
    """At a glance: the first key, and the types of the others unless a column fixes them."""
    kinds = set(map(type, keys.rows())) if isinstance(keys, Rows) else ()
    return not all_hashable(keys.glimpse(1)) or any(kind.__hash__ is None for kind in kinds)


def _scatter(
    workspace: Workspace, batch: Batch, partitions: np.ndarray, origin: Origin | None = None
) -> None:
    """Write record `i` to partition `partitions[i]` of the task's output."""
    is_small = batch.memory() <= 4 * BATCH_BYTES  # then no piece need be measured
    for part, piece in by_number(batch, partitions):
        workspace.report.part_records[part] += len(piece)
        workspace.report.records_out += len(piece)
        for frame in [piece] if is_small else piece.pieces(4 * piece.batch_rows()):
            workspace.write(part, frame.at(origin))
    workspace.tick()
