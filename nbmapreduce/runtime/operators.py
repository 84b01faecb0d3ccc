"""Operators that work on a partition's whole stream of batches."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, batched, concat
from nbmapreduce.records.copies.copying import IMMUTABLE
from nbmapreduce.records.copies.ownership import owned
from nbmapreduce.records.grouping import has_plain_values
from nbmapreduce.records.hashing import all_hashable, stable_hash
from nbmapreduce.runtime.one_pass import OnePass
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original, set_up
from nbmapreduce.runtime.shuffle.join import broadcast_join
from nbmapreduce.runtime.shuffle.write import coalesced
from nbmapreduce.runtime.steps.pairs import as_pairs, locate
from nbmapreduce.runtime.totals import best, total
from nbmapreduce.runtime.workspace import Interrupted, Workspace


def apply(workspace: Workspace, operator: op.Operator, batches: Iterator[Batch]) -> Iterator[Batch]:
    match operator:
        case op.MapPartitions():
            return _regrouped(workspace, _map_partitions(workspace, operator, batches))
        case op.MapBatches():
            return _map_batches(workspace, operator, batches)
        case op.MapStream():
            return _regrouped(workspace, operator.function(batches))
        case op.SampleRecords():
            random = np.random.default_rng([operator.seed, operator.first + workspace.index])
            return (
                batch.select(np.flatnonzero(random.random(len(batch)) < operator.fraction))
                for batch in batches
            )
        case op.Pad():
            return (_pad(batch, operator) for batch in batches)
        case op.KeyLines():
            return map(_key_lines, batches)
        case op.SkipBadPairs():
            return (_good_pairs(workspace, operator, batch) for batch in batches)
        case op.Number():
            return _number(
                batches, sum(concat(workspace.read_shared(operator.link)).rows()[: workspace.index])
            )
        case op.BroadcastJoin():
            return broadcast_join(workspace, operator, batches)
        case op.Limit():
            return _limit(batches, operator.count)
        case op.Count():
            return iter([Rows([sum(map(len, _sampled(workspace, batches)))])])
        case op.Total():
            return iter([Rows([total(operator, _sampled(workspace, batches))])])
        case op.Best():
            return iter([Rows(best(workspace, operator, batches))])
        case op.Write(sink=sink):
            records = _sampled(workspace, coalesced(batches))
            return iter([Rows([sink.write(workspace.spec.index, workspace.context.id, records)])])
    raise TypeError(operator)


def _sampled(workspace: Workspace, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The records that an action consumes are the stage's output, as people see it."""
    for batch in batches:
        if not workspace.projected:
            workspace.sample("result", batch)
        workspace.report.records_out += len(batch)
        yield batch


def _regrouped(workspace: Workspace, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Records that may come from any file that was read so far, and not only from the latest."""
    for batch in batches:
        with workspace.naming_file(workspace.only_file):
            yield batch


def _pad(batch: Batch, pad: op.Pad) -> Pairs:
    nothing = Column(pa.nulls(len(batch)))
    pairs = Pairs(batch, nothing) if pad.record_is == "key" else Pairs(nothing, batch)
    return pairs.at(batch.origin)


def _key_lines(batch: Batch) -> Batch:
    if (origin := batch.origin) is None or isinstance(batch, Pairs):
        return batch
    return Rows([(origin.path, r) if type(r) is str else r for r in batch.rows()]).at(origin)


def _good_pairs(workspace: Workspace, check: op.SkipBadPairs, batch: Batch) -> Batch:
    pairs = as_pairs(workspace, batch, check.verb, check.allowance)
    keys = pairs.keys
    if isinstance(keys, Column) and has_plain_values(keys.array(), nulls=True):
        return pairs
    rows = keys.rows()
    if all_hashable(rows):
        return pairs
    good = []
    for row, key in enumerate(rows):
        try:
            stable_hash(key)
            good.append(row)
        except UsageError as error:
            record = pairs.slice(row, row + 1).rows()[0]
            workspace.reject(error, check.verb, record, locate(pairs, row), check.allowance)
    return pairs.select(np.array(good, np.int64))


def _number(batches: Iterable[Batch], start: int) -> Iterator[Batch]:
    for batch in batches:
        yield Pairs(Column(pa.array(np.arange(start, start + len(batch)))), batch).at(batch.origin)
        start += len(batch)


def _limit(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        yield batch.part(0, count)
        count -= len(batch)
        if count <= 0:
            return


def _map_partitions(
    workspace: Workspace, operator: op.MapPartitions, batches: Iterable[Batch]
) -> Iterator[Batch]:
    recorder = workspace.recorder(operator.function)
    function = recorder.function
    recorder.function = lambda records: function(OnePass(records))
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
        yield from batched(_fixed(results))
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


def _fixed(records: Iterable[Any]) -> Iterator[Any]:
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


def _map_batches(
    workspace: Workspace, operator: op.MapBatches, batches: Iterable[Batch]
) -> Iterator[Batch]:
    recorder = workspace.recorder(operator.function)
    if operator.task_class:
        recorder.function = set_up(recorder.function, operator.label)
    function = recorder.function
    for batch in coalesced(batches):
        table = _as_record_batch(batch)
        try:
            # To know that a batch is complete, the next was read, perhaps from another file.
            with workspace.naming_file(batch.origin.path if batch.origin else workspace.only_file):
                yield from _from_arrow(recorder.to_call()(table))
        except USER_ERRORS as error:
            where = batch.origin.path if batch.origin else ""
            label = f"{operator.label}, on a batch of {len(batch):,} records"
            raise StepFailed(original(error), label, where=where) from None
    if operator.task_class and hasattr(function, "close"):
        try:
            yield from _regrouped(workspace, _from_arrow(function.close()))
        except USER_ERRORS as error:
            raise StepFailed(original(error), f"{operator.label}.close") from None


def _as_record_batch(batch: Batch) -> pa.RecordBatch:
    from nbmapreduce.formats.tables.convert import to_table

    if isinstance(batch, Column) and codec.is_dict((array := batch.array()).type):
        flat = not any(pa.types.is_nested(field.type) for field in array.type)
        if flat and array.type.num_fields and not array.null_count:
            return pa.RecordBatch.from_struct_array(array)
    return to_table([batch]).combine_chunks().to_batches()[0]


def _from_arrow(result: Any) -> Iterator[Batch]:
    """Copies, since Arrow uses the memory of NumPy arrays, which the function may fill again."""
    for batch in _columns_in(result):
        yield Column(pa.concat_arrays([batch.array()])) if isinstance(batch, Column) else batch


def _columns_in(result: Any) -> Iterator[Batch]:
    if isinstance(result, pa.Array | pa.ChunkedArray):
        yield from map(Column, getattr(result, "chunks", [result]))
    elif isinstance(result, pa.RecordBatch) and not result.schema.metadata:  # not from pandas
        yield Column.of_table(result)
    elif hasattr(result, "__arrow_c_stream__") or _is_dict_of_columns(result):
        yield from map(Column.of_table, _as_table(result).to_batches())
    elif isinstance(result, Iterator | list):
        for each in result:
            yield from _columns_in(each)
    elif result is not None:
        raise UsageError(
            f"map_batches got {brief(result)} back. Return or yield an Arrow table or record "
            "batch, a DataFrame, or a dict of columns. For rows, use pa.Table.from_pylist(rows)."
        )


def _is_dict_of_columns(result: Any) -> bool:
    # Arrow would take the text in a row for a column of characters.
    return isinstance(result, dict) and all(
        isinstance(column, Iterable) and not isinstance(column, str | bytes | dict)
        for column in result.values()
    )


def _as_table(result: Any) -> pa.Table:
    table = pa.table(result)
    # pandas adds a column for an unnamed index, but only to batches that a filter left gaps in.
    return table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
