"""Dates that Arrow can hold and Python cannot, such as a database's "infinity", are bad records."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.errors import InputError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import Reading

_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_PER_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400_000_000}  # any nanoseconds are in range


def time_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _has_times(field.type)]


def _has_times(kind: pa.DataType) -> bool:
    return any(map(_ticks_per_day, codec.types_within(kind)))


def _ticks_per_day(kind: pa.DataType) -> int | None:
    if pa.types.is_timestamp(kind):
        return _PER_DAY.get(kind.unit)
    return (
        {pa.date32(): 1, pa.date64(): _PER_DAY["ms"]}.get(kind) if pa.types.is_date(kind) else None
    )


def _impossible(array: pa.Array) -> np.ndarray:
    """The rows that have such a date, at any depth."""
    kind = array.type
    if not _has_times(kind) or pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        return np.empty(0, np.int64)
    if pa.types.is_struct(kind):
        return np.concatenate(list(map(_impossible, array.flatten())))
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(kind.field(0)))
    if kind.num_fields:
        ends = np.cumsum(codec.to_numpy(pc.list_value_length(array).fill_null(0)))
        return np.searchsorted(ends, _impossible(array.flatten()), side="right")
    ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    days = codec.to_numpy(ticks.fill_null(0)) // (_ticks_per_day(kind) or 1)
    return np.flatnonzero((days < _FIRST_DAY) | (days > _LAST_DAY))


def without_impossible_times(records: Batch, columns: pa.RecordBatch, reading: Reading) -> Batch:
    """The records, but for rows in which one of `columns` has such a date."""
    bad: dict[int, str] = {}
    for name in time_columns(columns.schema):
        bad |= dict.fromkeys(_impossible(columns.column(name)).tolist(), name)
    for row, name in sorted(bad.items()):
        where = records.origin.locate(row) if records.origin else "The table"
        error = InputError(
            f"{where}: the column {name!r} has a date outside the years 1 to 9999, which are all "
            "that Python has. Leave the column out, or such rows with skip_bad_records."
        )
        reading.bad_record(error, name, where)
    return records.select(np.setdiff1d(np.arange(len(records)), list(bad))) if bad else records
