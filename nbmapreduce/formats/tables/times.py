"""Dates that Arrow can hold and Python cannot, such as a database's "infinity", are bad records."""

from datetime import date

import numpy as np
import pyarrow as pa

from nbmapreduce.core.errors import InputError
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import Reading

_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_PER_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400_000_000}  # any nanoseconds are in range


def time_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if _ticks_per_day(field.type)]


def _ticks_per_day(kind: pa.DataType) -> int | None:
    if pa.types.is_timestamp(kind):
        return _PER_DAY.get(kind.unit)
    return 1 if pa.types.is_date32(kind) else None


def without_impossible_times(records: Batch, columns: pa.RecordBatch, reading: Reading) -> Batch:
    """The records, but for rows in which one of `columns` has such a date."""
    bad: dict[int, str] = {}
    for name in time_columns(columns.schema):
        column = columns.column(name)
        ticks = column.view(pa.int32() if column.type.bit_width == 32 else pa.int64())
        days = ticks.fill_null(0).to_numpy() // _ticks_per_day(column.type)
        bad |= dict.fromkeys(
            np.flatnonzero((days < _FIRST_DAY) | (days > _LAST_DAY)).tolist(), name
        )
    for row, name in sorted(bad.items()):
        where = records.origin.locate(row) if records.origin else "The table"
        error = InputError(
            f"{where}: the column {name!r} has a date outside the years 1 to 9999, which are all "
            "that Python has. Leave the column out, or such rows with skip_bad_records."
        )
        reading.bad_record(error, name, where)
    return records.select(np.setdiff1d(np.arange(len(records)), list(bad))) if bad else records
