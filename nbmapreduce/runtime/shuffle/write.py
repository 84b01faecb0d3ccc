"""The end of a task: its records written as they are, or cut into partitions for a shuffle."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import BATCH_BYTES, Batch, Column, Origin, Pairs, Rows, concat
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import group_keys, has_plain_values
from nbmapreduce.records.hashing import hash_keys, portable_hash
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.reporting.tracing import observed
from nbmapreduce.runtime.shuffle.combine import combined
from nbmapreduce.runtime.shuffle.sort import KeySampler, RangeRouter
from nbmapreduce.runtime.shuffle.spill import buffered, by_number
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace


def finish(workspace: Workspace, ending: op.Ending, batches: Iterable[Batch]) -> None:
    if isinstance(ending, op.Keep):
        _keep(workspace, ending, batches)
        return
    workspace.report.part_records = [0] * ending.partitions
    match ending:
        case op.ShuffleByKey():
            route = _by_partitioner(workspace, ending) if ending.partitioner else _by_hash(ending)
            outputs = _map_output(workspace, ending, batches)
            for pairs in observed("combined", combined(workspace, ending, outputs)):
                pairs = pairs.columnar()
                _scatter(workspace, pairs, route(pairs))
                del pairs  # or it would be held while the next buffer fills
        case op.ShuffleByRange():
            route = RangeRouter(workspace, ending)
            inputs = (as_pairs(workspace, batch, "sort", None) for batch in batches)
            # Small buffers stay in the CPU's cache, as long as each partition's piece is not tiny.
            limit = min(ending.partitions * BATCH_BYTES // 4, workspace.buffer_bytes)
            for pairs in buffered(inputs, limit):
                _scatter(workspace, pairs, route(pairs))
        case op.ShuffleEvenly():
            counts = concat(workspace.read_shared(ending.link)).rows()
            start, total = sum(counts[: workspace.index]), sum(counts)
            for batch in batches:
                numbers = np.arange(start, start + len(batch)) * ending.partitions // total
                _scatter(workspace, batch, numbers, batch.origin)
                start += len(batch)


def _keep(workspace: Workspace, ending: op.Keep, batches: Iterable[Batch]) -> None:
    sampler = KeySampler(workspace.index) if ending.notes == "samples" else None
    consumed = any(
        isinstance(o, op.Count | op.Total | op.Write) for o in workspace.pipeline.operators
    )
    head = workspace.pipeline.head
    padded = isinstance(head, op.ReadFolded) and not head.fold.keyed  # as for `reduce`
    for batch in coalesced(batches):
        if ending.result:
            workspace.sample(
                "result", batch.values if padded and isinstance(batch, Pairs) else batch
            )
        if sampler:
            batch = pairs = as_pairs(workspace, batch, "sort", None).columnar()
            sampler.add(pairs.keys)
        workspace.report.records_out += 0 if consumed else len(batch)
        workspace.write(op.DATA, batch.columnar() if ending.columnar else batch)
    if ending.notes:
        workspace.write(
            op.NOTES, sampler.samples() if sampler else Rows([workspace.report.records_out])
        )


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


def _map_output(
    workspace: Workspace, ending: op.ShuffleByKey, batches: Iterable[Batch]
) -> Iterator[Pairs]:
    padded = isinstance(ending.combine, op.Fold) and ending.combine.known in ("count", "none")
    for batch in filter(len, batches):
        pairs = as_pairs(workspace, batch, ending.label, ending.allowance)
        if padded or not ending.keyed:
            workspace.sample("map output", pairs.keys if padded else pairs.values)
        else:
            workspace.sample("map output", pairs)
        # Keys are hashed in Arrow. Values that only Python will touch may as well stay as they are.
        values = pairs.values if ending.combines_in_python else pairs.values.columnar()
        yield Pairs(pairs.keys.columnar(), values)


def _scatter(
    workspace: Workspace, batch: Batch, numbers: np.ndarray, origin: Origin | None = None
) -> None:
    for part, piece in by_number(batch, numbers):
        workspace.report.part_records[part] += len(piece)
        workspace.report.records_out += len(piece)
        for frame in piece.pieces(4 * piece.batch_rows()):
            workspace.write(part, frame.at(origin))
    workspace.tick()


def _by_hash(ending: op.ShuffleByKey) -> Callable[[Pairs], np.ndarray]:
    def partitions(keys: Batch) -> np.ndarray:
        return np.asarray(hash_keys(keys).view(np.int64) % ending.partitions)

    def route(pairs: Pairs) -> np.ndarray:
        alone = ending.partitions == 1 and isinstance(pairs.keys, Column)
        if alone and has_plain_values(pairs.keys.array(), nulls=True):  # hashing refuses bad keys
            return np.zeros(len(pairs), np.int32)
        if isinstance(ending.combine, op.Fold) or pairs.keys.is_integers():
            return partitions(pairs.keys)
        groups = group_keys(pairs.keys)
        return np.asarray(partitions(groups.keys).astype(np.int32)[groups.codes])

    return route


def _by_partitioner(workspace: Workspace, ending: op.ShuffleByKey) -> Callable[[Pairs], np.ndarray]:
    assert ending.partitioner and ending.partitioner.function
    recorder, count = workspace.recorder(ending.partitioner.function), ending.partitions
    partitioner, names = recorder.to_call(), getattr(recorder.loaded.value, "__globals__", {})
    if names is not getattr(sys.modules.get(names.get("__name__", "")), "__dict__", None):
        names.setdefault("hash", portable_hash)  # in the task's own copy of the notebook's names

    def partition(key: Any) -> int:
        try:
            number = partitioner(key, count)
            if not hasattr(number, "__index__") or not 0 <= number < count:
                raise UsageError(
                    f"The partitioner returned {brief(number)}, but it must give a number in "
                    f"range({count}), as from `mr.stable_hash(key) % n`."
                )
            return operator.index(number)
        except USER_ERRORS as error:
            raise StepFailed(error, "partitioner", key) from None

    def route(pairs: Pairs) -> np.ndarray:
        groups = group_keys(pairs.keys)
        by_group = np.array(list(map(partition, shared(groups.keys).rows())), np.int32)
        return np.asarray(by_group.take(groups.codes))

    return route
