"""Workbooks: a dict for each row of one sheet, streamed by openpyxl."""

import dataclasses
import importlib.util
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.formats.files.hive import folder_columns
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import EXPANSION, Cutter, Piece, Reader
from nbmapreduce.formats.files.stored import decompressed
from nbmapreduce.formats.files.streams import open_stored
from nbmapreduce.formats.read.documents import CHUNK, NumberedOrigin
from nbmapreduce.formats.read.jsonl import add_folder_columns
from nbmapreduce.formats.workbooks.extent import table_rows
from nbmapreduce.formats.workbooks.tables import NumberedRow, SheetTable, notify
from nbmapreduce.records.batch import Batch, Rows
from nbmapreduce.records.ports import JobServices, Reading

LONGEST_CELL = 64_000  # bytes of XML, for a formula of the 8,192 characters that Excel allows
# A formula's cell that is not text, and whose result is absent or 0.
_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v>(0?)</v>)?</c>'
)


def check_installed() -> None:
    if importlib.util.find_spec("openpyxl") is None:
        raise UsageError('Workbooks need the excel extra: in a clone, pip install ".[excel]".')


@dataclasses.dataclass(frozen=True)
class Excel(Reader):
    sheet: int | str | None
    skip_rows: int | None
    keep_rows: bool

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
        sheet = self._sheet(file, workbook)
        with _parsing(file):
            cell = _uncalculated(workbook, sheet)
        if cell:
            raise InputError(
                f"{file.path}, cell {cell}: the formula was never calculated, so the file lacks "
                "its value. Open the workbook in a spreadsheet, recalculate it and save it."
            )
        table = table_rows(sheet)
        rows = _filled_rows(file, sheet, self.skip_rows or 0)
        finds_titles = self.skip_rows is None and table.start != 1
        return SheetTable(file.path, finds_titles, self.keep_rows, table[1:]).batches(rows)

    def _sheet(self, file: InputFile, workbook: Any) -> Any:
        sheets = workbook.worksheets
        titles = [sheet.title for sheet in sheets]
        if self.sheet is None and len(sheets) > 1:
            notify(f"{file.path}: only the first of the sheets {titles} is read. sheet= chooses.")
        wanted = 0 if self.sheet is None else self.sheet
        for position, sheet in enumerate(sheets):
            if wanted in (position, position - len(sheets), sheet.title):
                sheet.reset_dimensions()  # some programs store too small a size
                return sheet
        raise InputError(f"{file.path} has no sheet {wanted!r}. Its sheets are {titles}.")


def _uncalculated(workbook: Any, sheet: Any) -> str | None:
    """The first cell whose formula has no result, which openpyxl would give as an empty one.

    XlsxWriter stores 0 in its place, and asks the spreadsheet to calculate on loading.
    """
    archive, tail = workbook._archive, b""
    books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
    is_stale = any(b'fullCalcOnLoad="1"' in archive.read(name) for name in books)
    with sheet._get_source() as xml:
        while chunk := xml.read(CHUNK):
            text = tail + chunk
            for cell, zero in _FORMULA.findall(text) if b"</f>" in text else ():
                if is_stale or not zero:
                    return str(cell.decode())
            tail = text[-LONGEST_CELL:]
    return None


def _filled_rows(file: InputFile, sheet: Any, skipped: int) -> Iterator[NumberedRow]:
    rows = enumerate(sheet.iter_rows(min_row=skipped + 1, values_only=True), skipped + 1)
    while True:
        with _parsing(file):
            some = list(itertools.islice(rows, 100))
        if not some:
            return
        yield from (row for row in some if row[1].count(None) < len(row[1]))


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
