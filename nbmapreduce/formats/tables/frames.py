"""pandas DataFrames, in and out. Their cells may be any Python objects, which stay as they are."""

import datetime
import decimal
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.tables.arrays import single
from nbmapreduce.formats.tables.convert import Values, columns_of, python_values, repeated_name
from nbmapreduce.formats.tables.inference import to_array
from nbmapreduce.formats.tables.schemas import conform, unify
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch

_EXACT_IN_ARROW = (datetime.date, decimal.Decimal)  # beside the codec's own types
_EXACT_IN_FLOATS = 2**53


def from_frame(frame: Any) -> pa.Table | list[dict[str, Any]]:
    """A table if Arrow can hold every cell, or else a dict per row. A named index is a column."""
    named = [(str(name), series) for name, series in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            named.append((str(name), frame.index.get_level_values(level).to_series()))
    if name := repeated_name([name for name, _ in named]):
        raise UsageError(f"The table has two columns named {name!r}. Rename one.")
    columns = {name: cells_of(series) for name, series in named}
    if columns and not any(isinstance(values, list) for values in columns.values()):
        return pa.table(columns)
    lists = {name: python_values(single(values)) for name, values in columns.items()}
    return [{name: cells[row] for name, cells in lists.items()} for row in range(len(frame))]


def cells_of(series: Any) -> Values:
    """Whatever pandas takes as missing becomes None."""
    from pandas.api.types import infer_dtype

    cells = None
    if series.dtype == object and infer_dtype(series) != "string":
        cells = _with_none(series)
        kinds = codec.types_of(cells) - {type(None)}
        if len(kinds) != 1 or kinds.pop() not in _EXACT_IN_ARROW:
            native = codec.encode_native(cells)
            return cells if native is None else native
    with suppress(pa.ArrowException, TypeError, ValueError):
        array = pa.array(series, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # such as a period, as a bare number
            return array
    return cells or _with_none(series)


def _with_none(series: Any) -> list[Any]:
    cells: list[Any] = series.tolist()
    for row in series.isna().to_numpy().nonzero()[0].tolist():
        cells[row] = None
    return cells


def to_frame(batches: Iterable[Batch]) -> Any:
    """The union of the records' columns. One that no dtype holds exactly is of objects."""
    import pandas

    parts = [(len(batch), columns_of(batch)) for batch in batches if len(batch)]
    typed, objects = {}, {}
    names = list(dict.fromkeys(name for _, columns in parts for name in columns))
    for name in names:
        pieces = [columns[name] if name in columns else pa.nulls(n) for n, columns in parts]
        if (column := _typed(pieces, name)) is not None:
            typed[name] = column
        else:
            cells = list(chain.from_iterable(map(python_values, pieces)))
            objects[name] = pandas.Series(cells, dtype=object)
    if not typed:
        return pandas.DataFrame(objects, pandas.RangeIndex(sum(count for count, _ in parts)))
    frame = pa.table(typed).to_pandas()
    return pandas.concat([frame, pandas.DataFrame(objects)], axis=1)[names] if objects else frame


def _typed(pieces: Sequence[Values], name: str) -> pa.ChunkedArray | None:
    try:
        arrays = [to_array(p, name) if isinstance(p, list) else p for p in pieces]
        if all(array.type == arrays[0].type for array in arrays):
            column = pa.chunked_array(arrays)
        else:
            tables = [pa.table([array], [name]) for array in arrays]
            schema = unify([table.schema for table in tables])
            column = pa.concat_tables([conform(table, schema) for table in tables]).column(0)
    except UsageError:
        return None
    # In a struct, dicts would gain each other's keys, and tuples and instances would become dicts.
    if any(map(pa.types.is_struct, codec.types_within(column.type))):
        return None
    if getattr(column.type, "tz", None) and len(set(chain.from_iterable(map(_zones, pieces)))) > 1:
        return None  # a dtype has one zone, in which the other times would show another hour
    if pa.types.is_integer(column.type) and column.null_count:  # which pandas makes floats
        extremes = pc.min_max(column).as_py().values()
        if any(abs(extreme or 0) > _EXACT_IN_FLOATS for extreme in extremes):
            return None
    return column


def _zones(times: Values) -> set[str]:
    if isinstance(times, list):
        examples = {str(time.tzinfo): time for time in times if getattr(time, "tzinfo", None)}
        return {pa.scalar(time).type.tz for time in examples.values()}
    return {times.type.tz} if pa.types.is_timestamp(times.type) else set()
