"""One workbook. Tasks check and convert the cells, and the commit streams them through openpyxl."""

import dataclasses
import datetime
import decimal
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import OutputError, UsageError
from nbmapreduce.formats.tables.convert import columns_of, python_values
from nbmapreduce.formats.tables.inference import missing_as_none, plain_value
from nbmapreduce.formats.workbooks.extent import name_table
from nbmapreduce.formats.write.printing import cell_text, in_full
from nbmapreduce.formats.write.writers import Notes, Opener, Written
from nbmapreduce.records.batch import Batch

MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT, MOST_DIGITS = 1_048_575, 16_384, 32_767, 15  # Excel's own
LAST_MOMENT = datetime.datetime.max.replace(microsecond=999_000)  # later ones round past 9999
ROWS_TO_MEASURE, WIDEST_COLUMN = 100, 50
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPE = re.compile("(?<=_)(?=x[0-9A-Fa-f]{4}_)")  # Excel reads _x0041_ as A
_SHEET_NAME = re.compile(r"(?!')[^\\/?*:[\]\x00-\x1f]{1,31}(?<!')")
_TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}


@dataclasses.dataclass(frozen=True)
class ExcelWriter:
    """A segment has a line of JSON for each batch's columns, and its shape is their names."""

    sheet: str
    columns: tuple[str, ...] = ()  # the header, even if there are no records
    suffix = ".xlsx"

    def __post_init__(self) -> None:
        if not isinstance(self.sheet, str) or not _SHEET_NAME.fullmatch(self.sheet):
            raise UsageError(
                f"sheet is a name of 1 to 31 characters, without \\/?*:[], not {self.sheet!r}."
            )

    def write(self, batches: Iterable[Batch], new_segment: Opener, notes: Notes) -> list[Any]:
        names: dict[str, None] = {}
        with new_segment() as stream:
            for batch in filter(len, batches):
                check_rows(notes.records)
                if not (columns := columns_of(batch)):
                    raise OutputError("A dict with no keys has no columns to write to a workbook.")
                with in_full():
                    cells = {
                        _cell(name): list(map(_cell, missing_as_none(python_values(values))))
                        for name, values in columns.items()
                    }
                stream.write(json.dumps(cells).encode() + b"\n")
                names |= dict.fromkeys(cells)
        return [tuple(names)]

    def common_shape(self, shapes: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(itertools.chain(self.columns, *shapes)))
        if len(names) > MOST_COLUMNS:
            raise OutputError(f"A sheet holds {MOST_COLUMNS:,} columns at most. Use write_csv.")
        return names

    def merge(self, segments: Written, shape: tuple[str, ...], output: IO[bytes]) -> None:
        import openpyxl
        from openpyxl.utils import get_column_letter

        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet(self.sheet)
        sheet.freeze_panes = "A2"
        rows = itertools.chain([shape], _rows(segments, shape))
        first = list(itertools.islice(rows, ROWS_TO_MEASURE))
        for number, cells in enumerate(zip(*first, strict=True), 1):  # a narrow date shows as ####
            width = max(len(str(cell[1] if type(cell) is list else cell)) for cell in cells)
            sheet.column_dimensions[get_column_letter(number)].width = min(width + 3, WIDEST_COLUMN)
        count, has_empty_row = 0, False
        for row in itertools.chain(first, rows):
            sheet.append([_for_openpyxl(cell, sheet) for cell in row])
            count += 1
            has_empty_row = has_empty_row or all(cell in (None, "") for cell in row)
        if has_empty_row and shape:
            name_table(sheet, count, len(shape))
        workbook.save(output)


def check_rows(count: int) -> None:
    if count > MOST_ROWS:
        raise OutputError(
            f"A sheet holds {MOST_ROWS:,} rows under its header, and there are more records. "
            "Use write_csv or write_parquet, or write fewer."
        )


def _cell(value: Any) -> Any:
    """As JSON. A value that Excel would change becomes text."""
    value = plain_value(value) if not isinstance(value, tuple) else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) < 10**MOST_DIGITS:
        return value
    if isinstance(value, float) and not math.isinf(value):
        return None if math.isnan(value) else value
    if isinstance(value, decimal.Decimal) and value.is_finite():
        if decimal.Decimal(f"{float(value):.{MOST_DIGITS}g}") == value:
            return float(value)
    elif _is_in_excels_calendar(value):
        for name, kind in _TIMES.items():
            if isinstance(value, kind):
                return [name, value.isoformat()]
    text = cell_text(value, "A workbook")
    if len(text) > LONGEST_TEXT or _NOT_IN_XML.search(text):
        raise OutputError(
            f"A workbook's cell holds up to {LONGEST_TEXT:,} characters and no control characters, "
            f"so it cannot hold {brief(text)}. Shorten or clean it, or use write_jsonl."
        )
    return text


def _is_in_excels_calendar(value: Any) -> bool:
    is_plain = not getattr(value, "tzinfo", None) and getattr(value, "year", 1900) >= 1900
    if isinstance(value, datetime.time):  # a later one rounds to a date
        return is_plain and value <= LAST_MOMENT.time()
    return is_plain and not (isinstance(value, datetime.datetime) and value > LAST_MOMENT)


def _rows(segments: Written, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    for opener, _ in segments:
        with opener() as stream:
            for columns in map(json.loads, stream):
                yield from itertools.zip_longest(*(columns.get(name, ()) for name in names))


def _for_openpyxl(value: Any, sheet: Any) -> Any:
    kind = type(value)
    if kind is list:
        return _TIMES[value[0]].fromisoformat(value[1])
    if kind is str and "_x" in value and len(runs := _ESCAPE.split(value)) > 1:
        from openpyxl.cell.rich_text import CellRichText

        return CellRichText(runs)
    if kind is str and value.startswith(("=", "#")):  # openpyxl would make a formula or an error
        return _typed(value, "s", sheet)
    if kind is float and float(f"{value:.16g}") != value:  # openpyxl would round the last digit
        return _typed(repr(value), "n", sheet)
    return value


def _typed(text: str, data_type: str, sheet: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet, text)
    cell.data_type = data_type
    return cell
