"""One Parquet file: opening it, and reading its rows in batches of a bounded size."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.signatures import HEAD, refuse_binary
from nbmapreduce.formats.files.splits import SMALL_FILE
from nbmapreduce.formats.files.stored import local_path
from nbmapreduce.formats.files.streams import open_stored
from nbmapreduce.formats.read.parquet_joints import is_joined
from nbmapreduce.formats.tables.convert import repeated_name
from nbmapreduce.formats.tables.pandas_index import index_ranges
from nbmapreduce.formats.tables.times import time_columns
from nbmapreduce.records.coalescing import runs

READ_BYTES = 4 * MB  # of a row group at a time, by its uncompressed size in the file
MOST_DECODED_BYTES = 16 * MB  # of a batch, even if every value is its dictionary's longest
SMALL_GROUP_BYTES = 16 * KB  # batches of a thousand rows are safe without a look at the values
MOST_BATCH_ROWS = 1 << 16
MOST_STEPS = 32  # so many small reads of a row group cost less than a look at its dictionaries


class Columns(NamedTuple):
    """What a schema says, worked out once for all the files that have it."""

    names: tuple[str, ...]
    repeated_name: str | None
    timed: frozenset[str]
    dictionaries: frozenset[str]  # those that hold one, at any depth
    has_nested_dictionary: bool
    index_ranges: dict[str, range]


@functools.lru_cache(16)
def _columns(serialized: bytes) -> Columns:
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    coded = [f for f in schema if "dictionary" in str(f.type)]
    return Columns(
        tuple(schema.names),
        repeated_name(schema.names),
        frozenset(time_columns(schema)),
        frozenset(field.name for field in coded),
        any(field.type.num_fields for field in coded),
        index_ranges(schema),
    )


class ParquetFile:
    """pyarrow's reader, without the work that `pq.ParquetFile` does for each file and each look."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._encoded: dict[tuple[int, ...], pq.ParquetReader] = {}
        self.reader = self._open()
        self.metadata = self.reader.metadata
        self.schema_arrow = self.reader.schema_arrow
        self.columns = _columns(self.schema_arrow.serialize().to_pybytes())

    def with_dictionaries(self, leaves: Sequence[int]) -> pq.ParquetReader:
        """A second reader, which gives these columns as dictionaries."""
        if (key := tuple(leaves)) not in self._encoded:
            self._encoded[key] = self._open(metadata=self.metadata, read_dictionary=leaves)
        return self._encoded[key]

    def _open(self, **options: Any) -> pq.ParquetReader:
        reader = pq.ParquetReader()
        reader.open(
            self._source,
            # In nanoseconds, Spark's INT96 times would wrap around outside the years 1678 to 2262.
            coerce_int96_timestamp_unit="us",
            buffer_size=MB,
            pre_buffer=False,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            **options,
        )
        return reader


def doubtful_times(parquet: ParquetFile, names: list[str]) -> list[str]:
    """Columns of dates that the file's statistics do not show to be within Python's years."""
    timed = parquet.columns.timed.intersection(names)
    doubtful: list[str] = []
    for leaf, path in enumerate(parquet.reader.column_paths if timed else ()):
        column = parquet.metadata.schema.column(leaf)
        is_time = (
            column.logical_type.type in ("DATE", "TIMESTAMP") or column.physical_type == "INT96"
        )
        if path[0] in timed and is_time and path[0] not in doubtful:
            statistics = [group.column(leaf).statistics for group in row_groups(parquet)]
            try:
                if all(
                    s and isinstance(s.min, date) and isinstance(s.max, date) for s in statistics
                ):
                    continue
            except (OverflowError, ValueError):
                pass
            doubtful.append(path[0])
    return doubtful


def row_groups(parquet: ParquetFile) -> list[Any]:
    return list(map(parquet.metadata.row_group, range(parquet.metadata.num_row_groups)))


def first_rows(groups: Sequence[Any]) -> list[int]:
    return [0, *itertools.accumulate(group.num_rows for group in groups)]


def batches(
    parquet: ParquetFile, names: list[str], start: int, stop: int, most: int | None = None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Rows `start` to `stop`, `most` at a time, with the number of each batch's first row."""
    # By index, since pyarrow would take the name "a.b" to mean a field of "a" as well.
    paths, wanted = parquet.reader.column_paths, set(names)
    leaves = [leaf for leaf, path in enumerate(paths) if path[0] in wanted]
    groups = row_groups(parquet)
    starts = first_rows(groups)
    for row, indices, size in _runs(parquet, groups, start, stop):
        for batch in _decoded(parquet, indices, leaves, min(size, most or size), wanted):
            first, last = max(start - row, 0), min(stop - row, batch.num_rows)
            if first < last:
                yield row + first, batch.slice(first, last - first)
            row += batch.num_rows
            if row >= stop:
                return
        if row != starts[indices[-1] + 1]:
            raise pa.ArrowInvalid("a column has fewer rows than the file says")


def _decoded(
    parquet: ParquetFile, groups: list[int], leaves: list[int], size: int, names: set[str]
) -> Iterator[pa.RecordBatch]:
    """Batches of up to `size` rows, read in steps that fit in memory whatever the values are."""
    # A batch with a dictionary grows when that is expanded, so its size says nothing yet.
    gathering = parquet.columns.dictionaries.isdisjoint(names)
    step = min(size, _rows_that_fit(parquet, groups, leaves, MOST_STEPS if gathering else 1))
    steps: Iterator[pa.RecordBatch]
    steps = parquet.reader.iter_batches(step, groups, leaves, use_threads=False)
    if step == size or not gathering:
        return steps

    def weight(batch: pa.RecordBatch) -> int:  # a full batch has `size` rows or READ_BYTES
        return int(max(batch.num_rows * READ_BYTES, batch.get_total_buffer_size() * size))

    gathered = runs(steps, weight, size * READ_BYTES)
    return (pa.concat_batches(run) if len(run) > 1 else run[0] for run in gathered)


def _runs(
    parquet: ParquetFile, groups: list[Any], start: int, stop: int
) -> Iterator[tuple[int, list[int], int]]:
    """Row groups to read at once: their first row, their numbers, and the rows for a batch."""
    starts = first_rows(groups)
    if starts[-1] != parquet.metadata.num_rows:
        raise pa.ArrowInvalid("its two counts of rows differ")
    # Arrow cannot read nested dictionaries across row groups.
    apart = parquet.columns.has_nested_dictionary
    run: list[int] = []
    size = 0
    wanted = [i for i in range(len(groups)) if max(starts[i], start) < min(starts[i + 1], stop)]
    for index in wanted:
        run.append(index)
        size += groups[index].total_byte_size
        if apart or size >= MB or index == wanted[-1] or groups[index + 1].total_byte_size >= MB:
            rows = starts[index + 1] - starts[run[0]]
            yield (
                starts[run[0]],
                run,
                max(min(READ_BYTES * rows // max(size, 1), MOST_BATCH_ROWS, rows), 1),
            )
            run, size = [], 0


def _rows_that_fit(parquet: ParquetFile, groups: list[int], leaves: list[int], steps: int) -> int:
    """A file's sizes say little of memory: a few bytes can repeat a long value a million times."""
    columns = {leaf: parquet.metadata.schema.column(leaf) for leaf in leaves}
    varying = [
        leaf
        for leaf, column in columns.items()
        if column.physical_type == "BYTE_ARRAY" or column.max_repetition_level
    ]
    fixed = sum(max(column.length, 8) for column in columns.values())
    has_lists = any(column.max_repetition_level for column in columns.values())
    widest = 1
    for index in groups:
        group = parquet.metadata.row_group(index)
        width = group.total_byte_size if varying else 0  # no value is longer than its row group
        # A list can hold that value many times in a row, so the footer does not bound its size.
        is_bounded = not has_lists and group.num_rows * width <= steps * MOST_DECODED_BYTES
        if width > SMALL_GROUP_BYTES and not is_bounded:
            width = _widest_row(parquet, index, varying)
        widest = max(widest, fixed + width)
    return max(MOST_DECODED_BYTES // widest, 1)


def _widest_row(parquet: ParquetFile, index: int, leaves: list[int]) -> int:
    """About the bytes of a row of the longest values. A first row brings whole dictionaries."""

    def first_row(encoded: list[int]) -> pa.RecordBatch:
        reader = parquet.with_dictionaries(encoded)
        return next(reader.iter_batches(1, [index], leaves, use_threads=False))

    # `group.column` comes only after a read: damage that the read reports would end the process.
    group = parquet.metadata.row_group(index)
    try:
        first = first_row(leaves)
    except (OSError, pa.ArrowNotImplementedError):  # the delta encodings make no dictionary
        first_row([])
        first = first_row([leaf for leaf in leaves if group.column(leaf).has_dictionary_page])
    longest = itertools.chain.from_iterable(map(_longest_values, first.columns))
    counts = (group.column(leaf).num_values for leaf in leaves)
    return int(sum(map(operator.mul, longest, counts)) // group.num_rows)


def _longest_values(array: pa.Array) -> Iterator[int]:
    """For each leaf, in bytes."""
    if isinstance(array, pa.ExtensionArray):
        yield from _longest_values(array.storage)
    elif pa.types.is_struct(array.type):
        for field in array.flatten():
            yield from _longest_values(field)
    elif array.type.num_fields:
        yield from _longest_values(array.values)
    elif pa.types.is_dictionary(array.type):
        yield pc.max(pc.binary_length(array.dictionary)).as_py() or 0
    else:
        yield array.nbytes // max(len(array), 1)


@contextmanager
def open_parquet(file: InputFile, check_joints: bool = False) -> Iterator[ParquetFile]:
    with open_stored(file) as stream:
        if file.is_streamed or file.size < SMALL_FILE:
            source = pa.BufferReader(stream.read())
        else:
            source = pa.OSFile(local_path(file)) if file.is_local else stream
        try:
            parquet = ParquetFile(source)
            if check_joints and is_joined(source, parquet.reader):
                raise InputError(
                    f"{file.path} is several Parquet files joined end to end, as by cat, and no "
                    "footer covers them all. Read the separate files, by their folder or a glob. "
                    'To make one file of them, write that with write_parquet("all.parquet").'
                )
            yield parquet
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            source.seek(0)
            if not (head := source.read(HEAD)).startswith(b"PAR"):
                refuse_binary(head, file.path, "Parquet")
            raise InputError(
                f"{file.path} is damaged or is not Parquet: {str(error).rstrip('.')}. "
                'To leave other files out, use a glob such as "*.parquet".'
            ) from None
        finally:
            source.close()
