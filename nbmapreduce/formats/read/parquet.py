"""Parquet files, read as Arrow and only in the columns that the job uses."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.hive import FolderColumns, folder_columns, repeated
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import EXPANSION, SMALL_FILE, Cutter, Piece, Reader
from nbmapreduce.formats.files.streams import local_path, open_stored
from nbmapreduce.formats.tables.convert import RowOrigin, dict_batch, repeated_name
from nbmapreduce.formats.tables.times import time_columns, without_impossible_times
from nbmapreduce.records.batch import Batch, Origin, concat
from nbmapreduce.records.coalescing import runs
from nbmapreduce.records.ports import JobServices, Reading, needed_fields

READ_BYTES = 4 * MB  # of a row group at a time, by its uncompressed size in the file
MOST_BATCH_ROWS = 1 << 16
# A piece that begins inside a row group decodes the rows before it, so large groups stay whole.
LARGEST_GROUP_TO_CUT = 16 * MB


@dataclasses.dataclass(frozen=True)
class Parquet(Reader):
    columns: tuple[str, ...] | None
    unit: ClassVar[str] = "rows"

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        extras = folder_columns(files)
        pieces = []
        for file in files:
            count = 1 if file.is_streamed else cutter.count(file.size)
            piece = Piece(file, file.size * EXPANSION, detail=extras[file.location])
            pieces += [piece] if count == 1 else self._cut(piece, count)
        return self, pieces

    def _cut(self, piece: Piece, count: int) -> list[Piece]:
        with _open(piece.file) as parquet:
            self._names(parquet, piece)
            groups = _row_groups(parquet)
        starts = _starts(groups)
        rows = starts[-1]
        count = min(count, rows)
        bounds = {0, rows}
        for row in (rows * i // count for i in range(1, count)):
            group = bisect.bisect(starts, row) - 1
            if len(groups) >= count or groups[group].total_byte_size > LARGEST_GROUP_TO_CUT:
                row = min(starts[group : group + 2], key=lambda start: abs(start - row))
            bounds.add(row)
        size = max(piece.size, sum(group.total_byte_size for group in groups))
        return [
            piece._replace(size=size * (stop - start) // rows, start=start, stop=stop)
            for start, stop in itertools.pairwise(sorted(bounds))
        ] or [piece]

    def _names(self, parquet: pq.ParquetFile, piece: Piece) -> list[str]:
        stored = parquet.schema_arrow.names
        if name := repeated_name(stored):
            raise InputError(f"{piece.file.path} has two columns named {name!r}.")
        names = list(dict.fromkeys([*stored, *piece.detail]))
        for name in self.columns or ():
            if name not in names:
                raise InputError(
                    f"{piece.file.path} has no column {name!r}. Its columns are {names}."
                )
        return names if self.columns is None else list(self.columns)

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        batches = (batch for piece in pieces for batch in self._read(piece, reading))
        return map(_joined, runs(batches, _size_if_small, MB))

    def _read(self, piece: Piece, reading: Reading) -> Iterator[Batch]:
        extras: FolderColumns = piece.detail
        with _open(piece.file) as parquet:
            names = self._names(parquet, piece)
            doubtful = _doubtful_times(parquet, names)
            names = needed_fields(names, reading)
            stored = set(parquet.schema_arrow.names)
            stop = parquet.metadata.num_rows if piece.stop is None else piece.stop
            wanted = [name for name in names if name in stored] + doubtful
            counted = 0
            for row, batch in _batches(parquet, wanted, piece.start, stop):
                count = batch.num_rows
                columns = {
                    name: batch.column(name) if name in stored else repeated(*extras[name], count)
                    for name in names
                }
                done = piece.size * (row + count - piece.start) // (stop - piece.start)
                reading.advance(done - counted)
                counted = done
                records = dict_batch(columns, count).at(RowOrigin(piece.file.path, row))
                yield without_impossible_times(records, batch.select(doubtful), reading)
        reading.advance(piece.size - counted)


@dataclasses.dataclass(frozen=True)
class _JoinedOrigin(Origin):
    starts: Sequence[int]
    origins: Sequence[Origin | None]

    def locate(self, row: int) -> str:
        position = bisect.bisect(self.starts, row) - 1
        origin = self.origins[position]
        return origin.locate(row - self.starts[position]) if origin else self.path


def _size_if_small(batch: Batch) -> float:
    """Only small files' batches are worth copying. One with no columns has no size to go by."""
    return memory if 0 < (memory := batch.memory()) < SMALL_FILE else math.inf


def _joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    starts = [0, *itertools.accumulate(map(len, batches[:-1]))]
    origins = [batch.origin for batch in batches]
    return concat(batches).at(_JoinedOrigin(origins[0].path if origins[0] else "", starts, origins))


def _doubtful_times(parquet: pq.ParquetFile, names: list[str]) -> list[str]:
    """Columns of dates that the file's statistics do not show to be within Python's years."""
    timed = set(time_columns(parquet.schema_arrow)) & set(names)
    doubtful = []
    for leaf, path in enumerate(parquet.reader.column_paths if timed else ()):
        if path[0] in timed:
            statistics = [group.column(leaf).statistics for group in _row_groups(parquet)]
            try:
                if all(
                    s and isinstance(s.min, date) and isinstance(s.max, date) for s in statistics
                ):
                    continue
            except (OverflowError, ValueError):
                pass
            doubtful.append(path[0])
    return doubtful


def _row_groups(parquet: pq.ParquetFile) -> list[Any]:
    return list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))


def _starts(groups: Sequence[Any]) -> list[int]:
    return [0, *itertools.accumulate(group.num_rows for group in groups)]


def _batches(
    parquet: pq.ParquetFile, names: list[str], start: int, stop: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Rows `start` to `stop`, with the number of each batch's first row."""
    # By index, since pyarrow would take the name "a.b" to mean a field of "a" as well.
    paths, wanted = parquet.reader.column_paths, set(names)
    leaves = [leaf for leaf, path in enumerate(paths) if path[0] in wanted]
    for row, indices, size in _runs(parquet, start, stop):
        for batch in parquet.reader.iter_batches(size, indices, leaves, use_threads=False):
            first, last = max(start - row, 0), min(stop - row, batch.num_rows)
            if first < last:
                yield row + first, batch.slice(first, last - first)
            row += batch.num_rows
            if row >= stop:
                return


def _runs(parquet: pq.ParquetFile, start: int, stop: int) -> Iterator[tuple[int, list[int], int]]:
    """Row groups to read at once: their first row, their numbers, and the rows for a batch."""
    groups = _row_groups(parquet)
    starts = _starts(groups)
    # Arrow cannot read nested dictionaries across row groups.
    apart = any(f.type.num_fields and "dictionary" in str(f.type) for f in parquet.schema_arrow)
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
                max(min(READ_BYTES * rows // max(size, 1), MOST_BATCH_ROWS), 1),
            )
            run, size = [], 0


@contextmanager
def _open(file: InputFile) -> Iterator[pq.ParquetFile]:
    with open_stored(file) as stream:
        if file.is_local:
            source = pa.OSFile(local_path(file))
        else:
            source = pa.BufferReader(stream.read()) if file.is_streamed else stream
        try:
            # In nanoseconds, Spark's INT96 times would wrap around outside the years 1678 to 2262.
            yield pq.ParquetFile(
                source,
                coerce_int96_timestamp_unit="us",
                buffer_size=MB,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            raise InputError(
                f"{file.path} is damaged or is not Parquet: {str(error).rstrip('.')}. "
                'To leave other files out, use a glob such as "*.parquet".'
            ) from None
        finally:
            source.close()
