"""The forms in which `map_batches` gives records to a function, and takes them back."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Rows
from nbmapreduce.records.copies.copying import copied


def formatted(batch: Batch, format: str) -> Any:
    if format == "list":
        return list(batch.rows())
    if format == "numpy":
        from nbmapreduce.formats.tables.convert import columns_of

        return {name: _as_numpy(column) for name, column in columns_of(batch).items()}
    if format == "pandas":
        from nbmapreduce.formats.tables.frames import to_frame

        return to_frame([batch])
    return _as_record_batch(batch)


def _as_record_batch(batch: Batch) -> pa.RecordBatch:
    from nbmapreduce.formats.tables.convert import to_table

    if isinstance(batch, Column) and codec.is_dict((array := batch.array()).type):
        flat = not any(pa.types.is_nested(field.type) for field in array.type)
        if flat and array.type.num_fields and not array.null_count:
            return pa.RecordBatch.from_struct_array(array)
    return to_table([batch]).combine_chunks().to_batches()[0]


def _as_numpy(column: pa.Array | list[Any]) -> np.ndarray:
    """Numbers, or rows of equally many, get a numeric type. Anything else stays as objects."""
    if isinstance(column, pa.Array):
        kind = column.type
        is_whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        if pa.types.is_floating(kind) or (is_whole and not column.null_count):
            return np.array(column.to_numpy(zero_copy_only=False))
        column = codec.decode(column)
    if isinstance(column[0], int | float | list | tuple | np.ndarray | np.number):
        with suppress(ValueError):  # rows of different lengths
            if (array := np.array(column)).dtype.kind in "biufc" and not _rounds(array, column):
                return array
    return np.fromiter(column, object, len(column))


def _rounds(array: np.ndarray, column: list[Any]) -> bool:
    """NumPy makes floats of whole numbers beside a float, or beside one too large for int64."""
    if array.dtype.kind not in "fc" or not (large := np.abs(array) >= 2**53).any():
        return False
    return bool((np.array(column, object)[large] != array[large]).any())


def batches_in(result: Any) -> Iterator[Batch]:
    """Copies, since the function may fill its lists and arrays again."""
    for batch in _batches(result):
        yield Column(pa.concat_arrays([batch.array()])) if isinstance(batch, Column) else batch


def _batches(result: Any) -> Iterator[Batch]:
    if isinstance(result, pa.Array | pa.ChunkedArray):
        yield from map(Column, getattr(result, "chunks", [result]))
    elif isinstance(result, pa.RecordBatch) and not result.schema.metadata:  # not from pandas
        yield Column.of_table(result)
    elif isinstance(result, _imported("pandas", "DataFrame")):
        from nbmapreduce.formats.tables.frames import from_frame

        yield from _batches(from_frame(result))
    elif _is_table(result):
        yield from map(Column.of_table, _as_table(result).to_batches())
    elif _is_dict_of_columns(result):
        yield from _rows_of_columns(result)
    elif isinstance(result, list) and not all(map(_is_table, result)):
        yield Rows([each.item() if _is_number(each) else copied(each) for each in result])
    elif isinstance(result, Iterator | list):
        for each in result:
            yield from _batches(each)
    elif isinstance(result, _imported("pandas", "Series")) and not _is_numeric(result.dtype):
        # As a frame's column, in which a gap is None and makes no float of its neighbours.
        yield from map(_only_field, _batches(result.reset_index(drop=True).to_frame("value")))
    elif isinstance(result, _imported("polars", "Series")) and str(result.dtype) != "Object":
        yield from _batches(result.to_arrow())  # which would give an object's address
    elif hasattr(result, "__array__") and (array := _as_ndarray(result)).ndim:
        # `tolist` gives times in nanoseconds as bare numbers.
        in_arrow = _is_numeric(array.dtype) or array.dtype.name.endswith("[ns]")
        yield Column(_as_arrow(array)) if in_arrow else Rows(list(map(copied, array.tolist())))
    elif result is not None:
        raise UsageError(
            f"map_batches got {brief(result)} back. Return or yield a list of records, an array, "
            "a dict of columns, an Arrow table or a DataFrame."
        )


def _imported(module: str, name: str) -> Any:
    """A library's class, for `isinstance`. Nothing is an instance until the library is imported."""
    return getattr(sys.modules.get(module), name, ())


def _only_field(rows: Batch) -> Batch:
    if isinstance(rows, Column):
        return Column(rows.array().field(0))
    return Rows([row["value"] for row in rows.rows()])


def _as_ndarray(values: Any) -> Any:
    is_masked = isinstance(values, _imported("numpy.ma", "MaskedArray"))
    return values if is_masked else np.asarray(values)


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_number(value: Any) -> bool:
    return isinstance(value, np.number | np.bool_) and value.dtype.kind != "m"


def _is_table(result: Any) -> bool:
    return hasattr(result, "__arrow_c_stream__") and len(getattr(result, "shape", (0, 0))) == 2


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


def _rows_of_columns(result: dict[Any, Any]) -> Iterator[Batch]:
    columns = {name: _as_column(column) for name, column in result.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise UsageError(f"map_batches got columns of different lengths back: {brief(lengths)}.")
    if all(isinstance(n, str) and not isinstance(c, list) for n, c in columns.items()):
        yield from map(Column.of_table, pa.table(columns).to_batches())
        return
    from nbmapreduce.formats.tables.arrays import single
    from nbmapreduce.formats.tables.convert import python_values

    rows = zip(*(python_values(single(column)) for column in columns.values()), strict=True)
    yield Rows([dict(zip(columns, row, strict=True)) for row in rows])


def _as_column(column: Any) -> Any:
    """In Arrow if that is exact, or else a list. Arrow's own guess at a type would change Python
    values: a datetime beside a date would lose its time, and dicts gain each other's keys."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if isinstance(column, (_imported("pandas", "Series"), _imported("pandas", "Index"))):
        from nbmapreduce.formats.tables.frames import cells_of

        if not isinstance(column := cells_of(sys.modules["pandas"].Series(column)), list):
            return column
    elif isinstance(column, _imported("polars", "Series")):
        if str(column.dtype) != "Object":
            return column.to_arrow()
    elif hasattr(column, "__arrow_array__"):
        return pa.array(column)
    elif hasattr(column, "__array__"):
        if (array := _as_ndarray(column)).dtype.kind in "biufmM":
            return _as_arrow(array)
        column = array.tolist()
    cells = list(column)
    if any(issubclass(kind, np.generic | np.ndarray | pa.Scalar) for kind in codec.types_of(cells)):
        cells = list(map(_as_python, cells))
    native = codec.encode_native(cells)
    return list(map(copied, cells)) if native is None else native


def _as_python(cell: Any) -> Any:
    if isinstance(cell, pa.Scalar):
        return cell.as_py()
    # `tolist` gives times in nanoseconds as bare numbers.
    is_exact = isinstance(cell, np.generic | np.ndarray) and cell.dtype.kind not in "mM"
    return cell.tolist() if is_exact else cell


def _as_arrow(array: np.ndarray) -> pa.Array:
    """Each further axis makes a level of lists, as in `tolist`."""
    values = pa.array(array.ravel())
    for axis in reversed(range(1, array.ndim)):
        lists = int(np.prod(array.shape[:axis]))
        values = pa.ListArray.from_arrays(np.arange(lists + 1) * array.shape[axis], values)
    return values
