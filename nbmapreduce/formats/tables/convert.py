"""Between records and the tables of pyarrow, pandas, Polars and DuckDB."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from nbmapreduce.core.context import task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.formats.files.splits import Cutter
from nbmapreduce.formats.tables.arrays import single
from nbmapreduce.formats.tables.inference import (
    named_fields,
    position_names,
    to_array,
    union_of_fields,
)
from nbmapreduce.formats.tables.pandas_index import is_row_label
from nbmapreduce.formats.tables.schemas import conform, exported, unify
from nbmapreduce.formats.tables.times import without_impossible_times
from nbmapreduce.records import codec
from nbmapreduce.records.batch import BATCH_BYTES, Batch, Column, Origin, Pairs, Rows
from nbmapreduce.records.ports import JobServices, Reading, Split, needed_fields

Values: TypeAlias = pa.Array | list[Any]  # one column: in Arrow, or as Python values
_PLAIN_TYPES = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}
_MOST_PLAIN_BYTES = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class RowOrigin(Origin):
    first: int

    def locate(self, row: int) -> str:
        return f"{self.path}, row {self.first + row + 1}"


def repeated_name(names: Sequence[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def dict_batch(columns: Mapping[str, Values], count: int) -> Batch:
    """A dict per row, in Arrow if every column is."""
    if not columns:
        return Column(pa.Array.from_buffers(pa.struct([]), count, [None]))
    if any(isinstance(v, list) or name.startswith(codec.RESERVED) for name, v in columns.items()):
        rows = zip(*map(python_values, columns.values()), strict=True)
        return Rows([dict(zip(columns, row, strict=True)) for row in rows])
    arrays = list(map(_ordinary, columns.values()))
    return Column(pa.StructArray.from_arrays(arrays, names=list(columns)))


def python_values(values: Values) -> list[Any]:
    return values if isinstance(values, list) else codec.decode(values)


def _ordinary(array: pa.Array) -> pa.Array:
    """The same values in the layout that the kernels know, in which a slice is also compact."""
    if pa.types.is_dictionary(array.type):
        if array.dictionary.type in (pa.string_view(), pa.binary_view()):  # which have no `take`
            return _ordinary(array.dictionary).take(array.indices)
        return _ordinary(array.dictionary.take(array.indices))
    if array.type not in _PLAIN_TYPES:
        return array
    if array.get_total_buffer_size() > _MOST_PLAIN_BYTES:  # a cast would keep a slice's offsets
        array = pa.concat_arrays([array])
    return array.cast(_PLAIN_TYPES[array.type])


def columns_of(batch: Batch) -> dict[str, Values]:
    """Records by column: a dict's keys, "key" and "value" for pairs, or else just "value"."""
    if isinstance(batch, Pairs):
        return {"key": _values(batch.keys), "value": _values(batch.values)}
    array = batch.native()
    if array is None or codec.is_opaque(array.type):
        return _columns_of_rows(batch.rows())
    if not pa.types.is_struct(array.type):
        return {"value": _exported(array)}
    if array.null_count:
        return _columns_of_rows(batch.rows())
    names = _tuple_names(array.type.num_fields) if codec.is_tuple(array.type) else array.type.names
    return {name: _exported(array.field(i)) for i, name in enumerate(names)}


def _tuple_names(width: int) -> list[str]:
    return ["key", "value"] if width == 2 else position_names(width)


def _values(batch: Batch) -> Values:
    array = batch.native()
    return batch.rows() if array is None else _exported(array)


def _exported(array: pa.Array) -> Values:
    """The array if it means the same to other programs as it does to the codec."""
    return codec.decode(array) if _has_reserved(array.type) else array


def _has_reserved(kind: pa.DataType) -> bool:
    children = map(kind.field, range(kind.num_fields))
    return any(c.name.startswith(codec.RESERVED) or _has_reserved(c.type) for c in children)


def _columns_of_rows(rows: list[Any]) -> dict[str, Values]:
    if set(map(type, rows)) != {dict}:
        rows = list(map(as_fields, rows))
    columns = union_of_fields(rows)
    named = {str(name): values for name, values in columns.items()}
    if len(named) < len(columns):
        raise UsageError(f"Two keys give the column name {repeated_name(list(map(str, columns)))}.")
    return named


def as_fields(record: Any) -> Mapping[Any, Any]:
    fields = named_fields(record)
    if fields is not None:
        return fields
    if isinstance(record, tuple):
        return dict(zip(_tuple_names(len(record)), record, strict=True))
    return {"value": record}


def _without_columns(rows: int) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(rows)], names=["value"]).select([])


def batch_table(batch: Batch) -> pa.Table:
    columns = columns_of(batch)
    if not columns:
        return _without_columns(len(batch))
    arrays = [to_array(v, name) if isinstance(v, list) else v for name, v in columns.items()]
    return pa.Table.from_arrays(arrays, names=list(columns))


def to_table(batches: Iterable[Batch]) -> pa.Table:
    """One table with the union of the records' columns."""
    tables = [batch_table(batch) for batch in batches if len(batch)]
    schema = exported(unify([table.schema for table in tables]))
    if not len(schema):
        return _without_columns(sum(table.num_rows for table in tables))
    return pa.concat_tables([conform(table, schema) for table in tables])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableSplit(Split):
    blob_id: str

    def read(self, reading: Reading) -> Iterator[Batch]:
        stream = pa.ipc.open_stream(task().host.blob(self.blob_id))
        names = needed_fields(stream.schema.names, reading)
        for batch in stream:
            reading.advance(batch.nbytes)
            records = dict_batch({name: batch.column(name) for name in names}, batch.num_rows)
            yield without_impossible_times(records, batch, reading)


@dataclasses.dataclass(frozen=True)
class TableSource:
    """A copy of a table, so that later changes to a DataFrame do not reach it."""

    label: str
    parts: tuple[Split, ...] = dataclasses.field(repr=False)
    keyed_by_path: bool = False

    @classmethod
    def of(cls, table: pa.Table, kind: str, partitions: int | None = None) -> "TableSource":
        rows = table.num_rows
        count = partitions or max(min(Cutter(table.nbytes).count(table.nbytes), rows), 1)
        step = max(BATCH_BYTES * rows // max(table.nbytes, 1), 1)
        bounds = itertools.pairwise(rows * i // count for i in range(count + 1))
        parts = tuple(_table_split(table, start, stop, step) for start, stop in bounds)
        return cls(f"from_arrow({kind} of {rows:,} rows)", parts)

    def splits(self, driver: JobServices) -> Sequence[Split]:
        return self.parts


def read_table(data: Any) -> pa.Table:
    if not hasattr(data, "__arrow_c_stream__"):
        raise UsageError(
            "from_arrow takes a table from pyarrow, pandas, Polars or DuckDB, not a "
            f"{type(data).__name__}. For Python objects, use from_items."
        )
    try:
        table = pa.RecordBatchReader.from_stream(data).read_all()
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise UsageError(
            f"from_arrow cannot read this {type(data).__name__} as a table: {error}. "
            "Give each column one type, or pass a list of its rows to from_items."
        ) from None
    if name := repeated_name(table.schema.names):
        raise UsageError(f"The table has two columns named {name!r}. Rename one.")
    # An index that is only in the metadata is not rebuilt: a sort moves the rows and not that.
    return table.drop_columns(list(filter(is_row_label, table.schema.names)))


def _table_split(table: pa.Table, start: int, stop: int, step: int) -> Split:
    def batch(first: int, count: int) -> pa.RecordBatch:
        part = table.slice(first, count)
        arrays = [single(pa.chunked_array(map(_ordinary, c.chunks))) for c in part.columns]
        return pa.RecordBatch.from_arrays(arrays, names=table.schema.names)

    batches = [batch(first, min(step, stop - first)) for first in range(start, stop, step)]
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema if batches else pa.schema([])) as writer:
        for each in batches:
            writer.write_batch(each)
    blob = Blob.of(sink.getvalue().to_pybytes())
    label = f"rows {start}-{stop}"
    return TableSplit(label=label, size=len(blob.data), blobs=(blob,), blob_id=blob.id)
