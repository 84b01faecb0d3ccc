"""`map_partitions`: a user's function is given an iterator over all of a task's records."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import Batch, batched
from nbmapreduce.records.copies.copying import IMMUTABLE
from nbmapreduce.records.copies.ownership import owned
from nbmapreduce.runtime.one_pass import OnePass
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original
from nbmapreduce.runtime.workspace import Interrupted, Workspace


def map_partitions(
    workspace: Workspace, operator: op.MapPartitions, batches: Iterable[Batch]
) -> Iterator[Batch]:
    recorder = workspace.recorder(operator.function)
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
