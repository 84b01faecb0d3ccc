"""How one partition becomes a CSV or Parquet file."""

import codecs
import dataclasses
import functools
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from numbers import Number
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.errors import OutputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.csv.options import DELIMITERS, check_mark
from nbmapreduce.formats.files.compression import (
    COMPRESSION_SUFFIXES,
    check_compression,
    compressing,
)
from nbmapreduce.formats.tables.arrays import texts
from nbmapreduce.formats.tables.convert import Values, batch_table, columns_of, python_values
from nbmapreduce.formats.tables.inference import missing_as_none
from nbmapreduce.formats.tables.schemas import conform, exported, unify
from nbmapreduce.formats.write.cells import (
    fill,
    holds_any,
    joined,
    lines_of,
    printed,
    starts_with_any,
)
from nbmapreduce.formats.write.parquet_splicing import splice
from nbmapreduce.formats.write.printing import cell_text, in_full
from nbmapreduce.formats.write.writers import Notes, Opener, Written, copy_segment, encoded
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.coalescing import runs
from nbmapreduce.records.codec import SCALAR_TYPES, text_offsets, text_scalar

ROW_GROUP_BYTES = 16 * MB
FEWEST_SAMPLED_ROWS, MOST_SAMPLED_ROWS = 128, 4096
FORMULA_STARTS = "=+-@\t\r"
_LIKE_FORMULA = r"^[=+\-@\t\r]"
_HARMLESS = r"^[+\-]?[\d.,]*(\d[eE][+\-]?\d+)?%?$"  # a number in text, or a lone dash


@dataclasses.dataclass(frozen=True)
class CsvWriter:
    """A segment's shape is its column names."""

    compression: str | None = None
    delimiter: str = ","
    spreadsheet: bool | None = False  # None guards only what would run, and adds no BOM
    one_file: bool = False  # segments then have no header, so that they can be joined as they are
    columns: tuple[str, ...] = ()  # the header, even if there are no records

    def __post_init__(self) -> None:
        check_compression(self.compression, COMPRESSION_SUFFIXES)
        check_mark(self.delimiter, "delimiter")

    @property
    def suffix(self) -> str:
        return ".csv" + COMPRESSION_SUFFIXES[self.compression]

    def write(self, batches: Iterable[Batch], new_segment: Opener, notes: Notes) -> list[Any]:
        shapes: list[tuple[str, ...]] = []
        with ExitStack() as segment:
            for batch in filter(len, batches):
                columns = columns_of(batch)
                if not columns and not shapes:
                    raise OutputError("A dict with no keys has no columns to write as CSV.")
                names = self.common_shape([*shapes[-1:], tuple(columns)])
                if [names] != shapes[-1:]:
                    segment.close()
                    stream = segment.enter_context(new_segment())
                    output = segment.enter_context(compressing(stream, self.compression))
                    output.write(b"" if self.one_file else self._header(names))
                    shapes.append(names)
                # With one column, no delimiter in the header tells a reader which one is meant.
                also = DELIMITERS if len(names) == 1 else ""
                absent = pa.nulls(len(batch))
                cells = []
                for name in names:
                    column, guarded = self._guarded(columns.get(name, absent))
                    notes.guarded[name] += guarded
                    cells.append(self._quoted(column, also))
                output.write(self._lines(cells, notes))
        return shapes

    def common_shape(self, shapes: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain(self.columns, *shapes)))

    def is_guarded(self, name: str) -> bool:
        if self.spreadsheet is False or not re.match(_LIKE_FORMULA, name):
            return False
        return bool(self.spreadsheet or not re.fullmatch(_HARMLESS, name, re.ASCII))

    def _header(self, names: Sequence[str]) -> bytes:
        """Without Arrow, whose first conversion would import pandas into the notebook."""
        # Quoted wherever a reader could take a character for the delimiter, or for a comment's.
        special = set(f'"\r\n{self.delimiter}{DELIMITERS}')
        cells = ["'" * self.is_guarded(name) + name for name in names]
        for number, cell in enumerate(cells):
            # After an empty `_SUCCESS`, DuckDB takes the header of a part with no quote for a row.
            if not self.one_file or cell[:1] in "#" or not special.isdisjoint(cell):
                cells[number] = '"' + cell.replace('"', '""') + '"'
        line = self.delimiter.join(cells) + "\n" * bool(names)
        return codecs.BOM_UTF8 * bool(self.spreadsheet) + encoded(line)

    def _lines(self, cells: list[pa.Array], notes: Notes) -> pa.Buffer:
        # Readers pass over blank lines and rows of bare delimiters, so such a row gets quotes.
        if all(column.null_count for column in cells):
            blank = functools.reduce(pc.and_, (column.is_null() for column in cells))
            notes.empty_rows += blank.true_count
            cells = [pc.if_else(blank, text_scalar('""'), cells[0]), *cells[1:]]
        return lines_of([fill(column, "") for column in cells], self.delimiter)

    def _guarded(self, values: Values) -> tuple[pa.Array, int]:
        """A column as text, and how many cells got a ' so that they do not run as formulas."""
        cells = None if isinstance(values, list) else printed(values)
        if cells is None:
            values = list(missing_as_none(python_values(values)))
            with in_full():
                strings = [None if value is None else cell_text(value, "CSV") for value in values]
            try:
                cells = texts(strings)
            except UnicodeEncodeError:
                encoded("\n".join(filter(None, strings)))
                raise
        elif getattr(values, "type", None) not in (pa.string(), pa.large_string()):
            return cells, 0
        if self.spreadsheet is False or not starts_with_any(cells, FORMULA_STARTS):
            return cells, 0
        risky = pc.match_substring_regex(cells, _LIKE_FORMULA)
        if self.spreadsheet is None:
            risky = pc.and_not(risky, pc.match_substring_regex(cells, _HARMLESS))
        if isinstance(values, list):
            risky = pc.and_not(risky, pa.array([isinstance(v, Number) for v in values], pa.bool_()))
        return pc.if_else(risky, joined(["'", cells]), cells), risky.true_count

    def _quoted(self, cells: pa.Array, also: str) -> pa.Array:
        special = f'"\r\n{self.delimiter}{also}'
        offsets = text_offsets(cells)
        # A line that begins with a bare # could be read as a comment.
        if not holds_any(cells, special + "#") and (offsets[1:] != offsets[:-1]).all():
            return cells
        pattern = "".join(f"\\x{ord(character):02x}" for character in special)
        quoted = joined(['"', pc.replace_substring(cells, '"', '""'), '"'])
        return pc.if_else(pc.match_substring_regex(cells, f"^$|^#|[{pattern}]"), quoted, cells)

    def merge(self, segments: Written, shape: tuple[str, ...], output: IO[bytes]) -> None:
        with compressing(output, self.compression) as merged:
            merged.write(self._header(shape))
        for opener, names in segments:
            if self.one_file and names == shape:
                copy_segment(opener, output)
                continue
            order = [names.index(name) if name in names else -1 for name in shape]
            with (
                opener() as stream,
                compressing(stream, self.compression, "rb") as lines,
                compressing(output, self.compression) as merged,
            ):
                for row in islice(self._raw_rows(lines), 0 if self.one_file else 1, None):
                    row.append(b"")
                    merged.write(self.delimiter.encode().join(map(row.__getitem__, order)) + b"\n")

    def _raw_rows(self, lines: Iterable[bytes]) -> Iterator[list[bytes]]:
        """The cells of a file from this writer, with their quotes, so that "" and None differ."""
        delimiter = re.escape(self.delimiter.encode())
        cell = re.compile(b'((?:"[^"]*")+|[^%b\n]*)[%b\n]' % (delimiter, delimiter))
        record: list[bytes] = []
        quotes = 0
        for line in lines:
            record.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0:
                yield cell.findall(b"".join(record))
                record = []


@dataclasses.dataclass(frozen=True)
class ParquetWriter:
    """A segment's shape is its schema."""

    compression: str | None = "snappy"
    columns: tuple[str, ...] = ()  # in the schema, even if there are no records
    suffix = ".parquet"

    def __post_init__(self) -> None:
        check_compression(self.compression, [None, "snappy", "gzip", "zstd", "lz4", "brotli"])

    def write(self, batches: Iterable[Batch], new_segment: Opener, notes: Notes) -> list[Any]:
        shapes: list[pa.Schema] = []
        with ExitStack() as segment:
            for table in _row_groups(map(batch_table, filter(len, batches))):
                schema = unify([*shapes[-1:], table.schema])
                table = conform(table, exported(schema))
                if [schema] != shapes[-1:]:
                    segment.close()
                    stream = segment.enter_context(new_segment())
                    writer = segment.enter_context(self._writer(stream, table, notes))
                    shapes.append(schema)
                writer.write_table(table)
        return shapes

    def common_shape(self, shapes: Sequence[pa.Schema]) -> pa.Schema:
        return unify(shapes or [pa.schema((name, pa.null()) for name in self.columns)])

    def merge(self, segments: Written, shape: pa.Schema, output: IO[bytes]) -> None:
        splice(self._files(segments, shape), output)

    def _files(self, segments: Written, shape: pa.Schema) -> Iterator[IO[bytes]]:
        """Files of that shape. A segment of another is encoded again, a row group at a time."""
        if not segments:
            yield self._encoded(exported(shape).empty_table())
        for opener, own in segments:
            if own == shape:
                with opener() as stream:
                    yield stream
            else:
                for table in _parquet_tables(opener):
                    yield self._encoded(conform(table, exported(shape)))

    def _encoded(self, table: pa.Table) -> IO[bytes]:
        with self._writer(file := io.BytesIO(), table, Notes()) as writer:
            if table.num_rows:
                writer.write_table(table)
        return file

    def _writer(self, stream: IO[bytes], first: pa.Table, notes: Notes) -> Any:
        import pyarrow.parquet as pq

        # With `partition_by` a task writes many files, and those of about one size share a sample.
        alike = tuple(first.schema.names), first.num_rows.bit_length()
        if alike not in notes.repetitive:
            notes.repetitive[alike] = _repetitive_columns(first)
        try:
            return pq.ParquetWriter(
                stream,
                first.schema,
                compression=self.compression,
                use_dictionary=notes.repetitive[alike],
                write_page_checksum=True,
            )
        except pa.ArrowNotImplementedError as error:
            raise OutputError(
                f"Parquet cannot hold these records: {error}. Use write_jsonl or save."
            ) from None


def _parquet_tables(opener: Opener) -> Iterator[pa.Table]:
    import pyarrow.parquet as pq

    with opener() as stream:
        segment = pq.ParquetFile(stream, pre_buffer=False)
        for group in range(segment.num_row_groups):
            yield segment.read_row_group(group, use_threads=False)


def _repetitive_columns(table: pa.Table) -> list[str] | bool:
    """Those worth a dictionary, or True for all. One of distinct values only costs time."""
    rows = min(table.num_rows // 8, MOST_SAMPLED_ROWS)
    if rows < FEWEST_SAMPLED_ROWS or any(field.type.num_fields for field in table.schema):
        return True
    sample = table.slice(0, rows)
    return [
        name
        for name, column in zip(sample.schema.names, sample.columns, strict=True)
        if column.type not in SCALAR_TYPES.values() or len(column.unique()) < 0.95 * rows
    ]


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Small tables gathered, since each one written becomes a row group."""
    for run in runs(tables, lambda table: table.nbytes + table.num_rows, ROW_GROUP_BYTES):
        schema = unify([table.schema for table in run])
        if not len(schema):
            raise OutputError("A dict with no keys has no columns to write as Parquet.")
        yield pa.concat_tables([conform(table, schema) for table in run])
