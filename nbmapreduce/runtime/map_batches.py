"""`map_batches`: a user's function is given Arrow record batches, and gives columns back."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.redaction import without_secrets
from nbmapreduce.plan import operators as op
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column
from nbmapreduce.records.coalescing import coalesced
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original, set_up
from nbmapreduce.runtime.workspace import Workspace


def map_batches(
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
            where = without_secrets(batch.origin.path) if batch.origin else ""
            label = f"{operator.label}, on a batch of {len(batch):,} records"
            raise StepFailed(original(error), label, where=where) from None
    if operator.task_class and hasattr(function, "close"):
        try:
            yield from workspace.from_any_file(_from_arrow(function.close()))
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
