"""Parquet files, read as Arrow and only in the columns that the job uses."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.hive import FolderColumns, folder_columns, repeated
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import EXPANSION, SMALL_FILE, Cutter, Piece, Reader, pack
from nbmapreduce.formats.read.parquet_file import (
    ParquetFile,
    batches,
    doubtful_times,
    first_rows,
    open_parquet,
    row_groups,
)
from nbmapreduce.formats.read.table_logs import refuse_logged_tables
from nbmapreduce.formats.tables.convert import RowOrigin, dict_batch
from nbmapreduce.formats.tables.pandas_index import is_row_label, range_array, range_warning
from nbmapreduce.formats.tables.times import without_impossible_times
from nbmapreduce.records.batch import FEW, Batch
from nbmapreduce.records.coalescing import joined, runs
from nbmapreduce.records.ports import JobServices, Reading, needed_fields

# A piece that begins inside a row group decodes the rows before it, so large groups stay whole.
LARGEST_GROUP_TO_CUT = 16 * MB
FEW_FOOTERS = 64  # so many local files' columns are quicker to read here than as a stage
REMEMBERED_INPUTS = 16

ColumnLists = dict[tuple[str, ...], str]  # each distinct one, with the first file that has it
_remembered: dict[object, ColumnLists] = {}


@dataclasses.dataclass(frozen=True)
class Parquet(Reader):
    columns: tuple[str, ...] | None
    lacking: frozenset[str] = frozenset()  # those of `columns` that only some files have
    unit: ClassVar[str] = "rows"

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        refuse_logged_tables(files)
        extras = folder_columns(files)
        whole = [Piece(file, file.size * EXPANSION, detail=extras[file.location]) for file in files]
        reader = self._with_every_column(whole, driver) if len(files) > 1 else self
        pieces = []
        for piece in whole:
            count = 1 if piece.file.is_streamed else cutter.count(piece.file.size)
            pieces += [piece] if count == 1 else self._cut(piece, count)
        return reader, pieces

    def _with_every_column(self, pieces: list[Piece], driver: JobServices) -> "Parquet":
        """A reader that gives None for a column that a file lacks and another has."""
        paths = _find_column_lists(pieces, driver)
        every = dict.fromkeys(itertools.chain(*paths))
        wanted = self._names(list(every), "The input")
        lacking: set[str] = set()
        for names, path in paths.items():
            absent = set(wanted) - set(names)
            if absent and not lacking:
                driver.notice(
                    f"{path} lacks the columns {brief(sorted(absent))}, which are None "
                    "there and in any other file that lacks them."
                )
            lacking |= absent
        return Parquet(tuple(wanted), frozenset(lacking)) if lacking else self

    def _cut(self, piece: Piece, count: int) -> list[Piece]:
        with open_parquet(piece.file) as parquet:
            groups = row_groups(parquet)
        starts = first_rows(groups)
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

    def _names(self, present: Sequence[str], path: str) -> list[str]:
        if self.columns is None:
            return [name for name in present if not is_row_label(name)]
        if absent := set(self.columns) - set(present) - self.lacking:
            raise InputError(
                f"{path} has no column {min(absent)!r}. Its columns are {list(present)}."
            )
        return list(self.columns)

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        each = (batch for piece in pieces for batch in self._read(piece, reading))
        return each if reading.enough else map(joined, runs(each, _size_if_small, MB))

    def _read(self, piece: Piece, reading: Reading) -> Iterator[Batch]:
        extras: FolderColumns = piece.detail
        with open_parquet(piece.file, check_joints=not piece.start) as parquet:
            stored, ranges, present = _columns(parquet, piece)
            for name in parquet.columns.index_ranges:
                if self.columns is None or name in self.columns:
                    task().warnings.append(range_warning(name, name in ranges))
            names = self._names(present, piece.file.path)
            doubtful = doubtful_times(parquet, names)
            names = needed_fields(names, reading)
            stop = parquet.metadata.num_rows if piece.stop is None else piece.stop
            wanted = [name for name in names if name in stored] + doubtful
            counted = 0
            most = reading.enough and max(reading.enough, FEW)
            for row, batch in batches(parquet, wanted, piece.start, stop, most):
                count, columns = batch.num_rows, {}
                for name in names:
                    if name in stored:
                        columns[name] = batch.column(name)
                    elif name in ranges:
                        columns[name] = range_array(ranges[name][row : row + count])
                    else:
                        columns[name] = (
                            repeated(*extras[name], count) if name in extras else pa.nulls(count)
                        )
                done = piece.size * (row + count - piece.start) // (stop - piece.start)
                reading.advance(done - counted)
                counted = done
                records = dict_batch(columns, count).at(RowOrigin(piece.file.path, row))
                if doubtful:
                    records = without_impossible_times(records, batch.select(doubtful), reading)
                yield records
        reading.advance(piece.size - counted)


def _columns(
    parquet: ParquetFile, piece: Piece
) -> tuple[set[str], dict[str, range], tuple[str, ...]]:
    """The stored columns; those of a pandas index; and all names, with those from folders."""
    stored = parquet.columns.names
    if name := parquet.columns.repeated_name:
        raise InputError(f"{piece.file.path} has two columns named {name!r}.")
    # A slice of a table keeps the metadata, which then says nothing of its rows.
    rows = parquet.metadata.num_rows
    ranges = {name: ids for name, ids in parquet.columns.index_ranges.items() if len(ids) == rows}
    return set(stored), ranges, tuple(dict.fromkeys([*stored, *ranges, *piece.detail]))


def _find_column_lists(pieces: list[Piece], driver: JobServices) -> ColumnLists:
    """From every file's footer, and remembered while the files are unchanged."""
    key = tuple((piece.file.identity, piece.file.path, tuple(piece.detail)) for piece in pieces)
    if (found := _remembered.get(key)) is None:
        if len(pieces) <= FEW_FOOTERS and all(piece.file.is_local for piece in pieces):
            groups = [_column_lists(pieces)]
        else:
            groups = driver.parallel("read Parquet columns", _column_lists, pack(pieces, None))
        found = {}
        for names, path in (entry for group in groups for entry in group.items()):
            found.setdefault(names, path)
        if len(_remembered) >= REMEMBERED_INPUTS:
            _remembered.clear()
        _remembered[key] = found
    return found


def _column_lists(pieces: Sequence[Piece]) -> ColumnLists:
    found: ColumnLists = {}
    for piece in pieces:
        with open_parquet(piece.file) as parquet:
            found.setdefault(_columns(parquet, piece)[2], piece.file.path)
    return found


def _size_if_small(batch: Batch) -> float:
    """Only small files' batches are worth copying. One with no columns has no size to go by."""
    return memory if 0 < (memory := batch.memory()) < SMALL_FILE else math.inf
