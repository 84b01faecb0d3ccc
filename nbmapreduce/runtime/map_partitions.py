"""`map_partitions`: a user's function is given an iterator over all of a task's records.

If it compiles and they fit in memory, it runs on their columns instead.
"""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain, takewhile
from typing import Any

import numpy as np

from nbmapreduce.closures import CallRecorder
from nbmapreduce.compiler import COLUMNAR, forced_tier
from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import increment
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import BATCH_BYTES, Batch, batched, concat
from nbmapreduce.records.copies.copying import IMMUTABLE
from nbmapreduce.records.copies.ownership import owned
from nbmapreduce.records.copies.sharing import originals
from nbmapreduce.runtime.identity.watch import holds_look_alikes
from nbmapreduce.runtime.one_pass import OnePass
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original
from nbmapreduce.runtime.shuffle.value_lists import value_lists
from nbmapreduce.runtime.steps.tiers import FEWEST_RECORDS
from nbmapreduce.runtime.workspace import Interrupted, Workspace


def map_partitions(
    workspace: Workspace, operator: op.MapPartitions, batches: Iterable[Batch]
) -> Iterator[Batch]:
    recorder = workspace.recorder(operator.function)
    if operator.compiles and _may_read_ahead(workspace, operator):
        left = yield from _on_columns(workspace, operator, recorder.function, iter(batches))
        if left is None:
            return
        batches = left
    yield from _as_written(workspace, operator, recorder, batches)


def _on_columns(
    workspace: Workspace, operator: op.MapPartitions, function: Any, batches: Iterator[Batch]
) -> Generator[Batch, None, Iterator[Batch] | None]:
    """Returns the batches for which the function must be called after all, if there are any."""
    held, rest = _read_ahead(batches, BATCH_BYTES)
    if not _suits_columns(workspace, held, rest):
        return chain(held, rest or ())
    from nbmapreduce.compiler.execute.columnar import VectorBatch, compile_steps
    from nbmapreduce.compiler.partitions import is_record_by_record

    assert operator.on_list
    edited = operator is not workspace.pipeline.operators[-1]
    if not (step := compile_steps([operator.on_list], [function], [edited]).get(0)):
        return chain(held, rest or ())
    translation = operator.on_list.analysis.translation("flat_map", function)
    if rest and not (operator.on_list.analysis.pure and is_record_by_record(translation.body)):
        held, rest = _read_ahead(chain(held, rest), workspace.buffer_bytes)
        if rest:
            return chain(held, rest)
    while held and step.pays:
        records = concat(map(originals, held))
        result = step.attempt(VectorBatch.of(value_lists(np.array([0, len(records)]), records)))
        if not result or len(result.rejected):
            break
        for name, amount in result.counts.items():
            increment(name, amount)
        workspace.tiers[COLUMNAR] += len(records)
        yield from filter(len, VectorBatch(result.output, None, shared=True).batches(columnar=True))
        if not rest:
            return None
        held, rest = _read_ahead(rest, BATCH_BYTES)
    return chain(held, rest or ())


def _suits_columns(workspace: Workspace, held: list[Batch], rest: object) -> bool:
    if not held or (workspace.has_instances and any(map(holds_look_alikes, held[0].glimpse(1)))):
        return False
    if tier := forced_tier():
        return tier == COLUMNAR
    return rest is not None or sum(map(len, held)) >= FEWEST_RECORDS


def _may_read_ahead(workspace: Workspace, operator: op.MapPartitions) -> bool:
    """The function may stop early, so making records that it never asks for must not show."""
    earlier = takewhile(lambda each: each is not operator, workspace.pipeline.operators)
    acting = op.MapPartitions | op.MapBatches | op.MapStream | op.SkipBadPairs
    if workspace.limited or workspace.spec.careful or not workspace.settings.compile:
        return False
    return all(
        each.pure and not each.allowance if isinstance(each, Step) else not isinstance(each, acting)
        for each in earlier
    )


def _read_ahead(batches: Iterator[Batch], limit: int) -> tuple[list[Batch], Iterator[Batch] | None]:
    """The batches that fit, and any that remain. An error waits until the function gets to it."""
    held: list[Batch] = []
    try:
        for batch in filter(len, batches):
            held.append(batch)
            if (limit := limit - batch.memory()) < 0:
                return held, batches
    except Exception as error:
        return held, _raising(error)
    return held, None


def _raising(error: Exception) -> Iterator[Batch]:
    yield from ()
    raise error


def _as_written(
    workspace: Workspace,
    operator: op.MapPartitions,
    recorder: CallRecorder,
    batches: Iterable[Batch],
) -> Iterator[Batch]:
    function = recorder.function
    index = [workspace.partition_of(operator.function)] if operator.indexed else []
    recorder.function = lambda records: function(*index, OnePass(records))
    upstream: list[BaseException] = []
    latest: list[Any] = [[], iter(())]

    def lists() -> Iterator[Iterator[Any]]:
        try:
            for batch in batches:
                rows = batch.rows()
                latest[:] = rows, iter(rows)
                yield latest[1]
        except (Exception, Interrupted) as error:
            upstream.append(error)
            raise

    try:
        results = recorder.to_call()(chain.from_iterable(lists()))
        if not isinstance(results, Iterable):
            raise UsageError(
                f"The function returned {brief(results)}, but it should yield records."
            )
        yield from batched(_snapshots(results))
    except StepFailed:
        if not upstream:
            raise
    except USER_ERRORS as error:
        if not upstream:
            rows, remaining = latest
            read = rows[: len(rows) - remaining.__length_hint__()][-1:] if rows else []
            raise StepFailed(original(error), operator.label, *read) from None
    if upstream:  # even if the function caught it, or its result would be silently short
        raise upstream[0]


def _snapshots(records: Iterable[Any]) -> Iterator[Any]:
    """Each record as it is now, whatever the function goes on to do with it."""
    for record in records:
        if type(record) is tuple:
            for part in record:
                if type(part) not in IMMUTABLE:
                    del part
                    record = owned(record)
                    break
        elif type(record) not in IMMUTABLE:
            record = owned(record)
        yield record
