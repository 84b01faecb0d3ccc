"""Workbooks: a dict for each row of one sheet, streamed by openpyxl."""

import dataclasses
import importlib.util
import itertools
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

from nbmapreduce.core.errors import InputError, MapReduceWarning, UsageError
from nbmapreduce.formats.files.hive import folder_columns
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import EXPANSION, Cutter, Piece, Reader
from nbmapreduce.formats.files.stored import decompressed
from nbmapreduce.formats.files.streams import open_stored
from nbmapreduce.formats.read.documents import NumberedOrigin
from nbmapreduce.formats.read.jsonl import add_folder_columns
from nbmapreduce.records.batch import Batch, Rows
from nbmapreduce.records.ports import JobServices, Reading

BATCH_CELLS = 20_000
MOST_TITLE_ROWS = 10
NumberedRow: TypeAlias = tuple[int, Sequence[Any]]


def check_installed() -> None:
    if importlib.util.find_spec("openpyxl") is None:
        raise UsageError('Workbooks need the excel extra: in a clone, pip install ".[excel]".')


@dataclasses.dataclass(frozen=True)
class Excel(Reader):
    sheet: int | str
    skip_rows: int | None

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        extras = folder_columns(files)
        return self, [Piece(f, f.size * EXPANSION, detail=extras[f.location]) for f in files]

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for piece in pieces:
            with _workbook(piece.file) as workbook:
                for numbers, records in self._tables(piece.file, workbook):
                    add_folder_columns(records, piece.detail)
                    yield Rows(records).at(NumberedOrigin.of(piece.file, "row", numbers))
                    reading.advance(0)
            reading.advance(piece.size)

    def _tables(self, file: InputFile, workbook: Any) -> Iterator[tuple[list[int], list[Any]]]:
        rows = _filled_rows(file, self._sheet(file, workbook), self.skip_rows or 0)
        if not (first := list(itertools.islice(rows, 2 * MOST_TITLE_ROWS))):
            return
        titles = _count_titles(first) if self.skip_rows is None else 0
        (number, header), *body = first[titles:]
        if titles:
            warnings.warn(
                f"{file.path}: row {number} is taken as the header, and the rows above it as "
                "titles. skip_rows= says otherwise.",
                MapReduceWarning,
                stacklevel=1,
            )
        # Margins, which have neither a name nor values, are no columns.
        used = {at for _, row in first[titles:] for at in _filled(row)}
        names = _names(header, used)
        rows, width = itertools.chain(body, rows), max(used) + 1
        margins = [at for at in range(width) if at not in used]
        while some := list(itertools.islice(rows, BATCH_CELLS // width + 1)):
            records = []
            for number, row in some:
                if len(row) != width or margins:
                    if extra := set(_filled(row)) - used:
                        raise InputError(
                            f"{file.path}, row {number}: column {min(extra) + 1} has a value but "
                            "no name. Give it one in the header, or clear the cell."
                        )
                    row = [row[at] if at < len(row) else None for at in sorted(used)]
                records.append(dict(zip(names, row, strict=True)))
            yield [number for number, _ in some], records

    def _sheet(self, file: InputFile, workbook: Any) -> Any:
        sheets = workbook.worksheets
        for position, sheet in enumerate(sheets):
            if self.sheet in (position, position - len(sheets), sheet.title):
                sheet.reset_dimensions()  # some programs store too small a size
                return sheet
        titles = [sheet.title for sheet in sheets]
        raise InputError(f"{file.path} has no sheet {self.sheet!r}. Its sheets are {titles}.")


def _filled(row: Sequence[Any]) -> list[int]:
    return [at for at, cell in enumerate(row) if cell is not None]


def _filled_rows(file: InputFile, sheet: Any, skipped: int) -> Iterator[NumberedRow]:
    rows = enumerate(sheet.iter_rows(min_row=skipped + 1, values_only=True), skipped + 1)
    while True:
        with _parsing(file):
            some = list(itertools.islice(rows, 100))
        if not some:
            return
        yield from (row for row in some if row[1].count(None) < len(row[1]))


def _count_titles(rows: Sequence[NumberedRow]) -> int:
    """Rows of one cell, above a wider row of text that begins no further left."""
    for count, (_, row) in enumerate(rows[:MOST_TITLE_ROWS]):
        if len(cells := _filled(row)) > 1:
            is_header = 2 * sum(isinstance(row[at], str) for at in cells) > len(cells)
            # Over two columns, a cell in the second is a name, beside an unnamed index.
            is_name = count == 1 and len(cells) == 2 and _filled(rows[0][1]) == cells[1:]
            return count if is_header and not is_name else 0
    return 0


def _names(header: Sequence[Any], used: set[int]) -> list[str]:
    """As for CSV: a missing name is `column_3`, and a repeated one `name_2`."""
    cells = dict(enumerate(header))
    labels = ["" if cells.get(at) is None else str(cells[at]).strip() for at in sorted(used)]
    taken, repeats, names = set(labels), dict[str, int](), []
    for position, label in enumerate(labels, 1):
        name = stem = label or f"column_{position}"
        if stem in repeats or not label:
            while name in taken:
                repeats[stem] = repeats.get(stem, 1) + 1
                name = f"{stem}_{repeats[stem]}"
        repeats.setdefault(stem, 1)
        taken.add(name)
        names.append(name)
    return names


@contextmanager
def _workbook(file: InputFile) -> Iterator[Any]:
    import openpyxl

    with ExitStack() as stack:
        source: Any = stack.enter_context(open_stored(file))
        if file.is_streamed or file.compression:  # a workbook is a zip, read from its end
            stream, source = source, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(decompressed(file, stream), source)
        with _parsing(file):
            workbook = openpyxl.load_workbook(
                source, read_only=True, data_only=True, keep_links=False
            )
        stack.callback(workbook.close)
        yield workbook


@contextmanager
def _parsing(file: InputFile) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # openpyxl passes on whatever a damaged part raises
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise InputError(
            f"{file.path} is damaged or is not an .xlsx workbook: {error}. If it is .xls or .ods, "
            "or has a password, save it as .xlsx with none. If it is CSV, use read_csv."
        ) from None
