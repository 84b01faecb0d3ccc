"""Second thoughts about a file's quotes, from a block that its first lines did not foretell."""

import dataclasses

import numpy as np

from nbmapreduce.formats.csv.asides import cleaned
from nbmapreduce.formats.csv.dialect import Quoting
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.options import AUTO, CsvOptions
from nbmapreduce.formats.csv.parsing import parse_block
from nbmapreduce.formats.csv.titles import is_word
from nbmapreduce.formats.tables.arrays import line_ends


def with_escapes(data: bytes, layout: CsvLayout, options: CsvOptions) -> CsvLayout | None:
    """The layout with backslash escapes, if they leave the block with fewer flaws."""
    dialect = layout.dialect
    if options.escapechar != AUTO or dialect.escape or dialect.stray_quotes or not dialect.quote:
        return None
    if b"\\" not in data or b"\\" + dialect.quote.encode() not in data:
        return None
    escaped = _revised(layout, escape="\\")
    return escaped if _reads_better(data, escaped, layout, options) else None


def with_stray_quotes(
    data: bytes, layout: CsvLayout, options: CsvOptions, merged: bool
) -> CsvLayout | None:
    """The layout in which a quote that does not enclose one cell is text, if the block needs it.

    Only for tabs and long delimiters, which programs write so that they need not quote.
    """
    dialect = layout.dialect
    is_unquoted_kind = dialect.delimiter == "\t" or len(dialect.delimiter) > 1
    if options.quotechar != AUTO or not is_unquoted_kind or dialect.escape or dialect.stray_quotes:
        return None
    strays = _revised(layout, stray_quotes=True)
    if merged:
        return strays if _flaws(data, strays, options) <= _flaws(data, layout, options) else None
    return strays if b'"' in data and _reads_better(data, strays, layout, options) else None


def _revised(layout: CsvLayout, **changes: str | bool) -> CsvLayout:
    dialect = dataclasses.replace(layout.dialect, **changes)  # type: ignore[arg-type]
    return dataclasses.replace(layout, dialect=dialect)


def _reads_better(data: bytes, new: CsvLayout, old: CsvLayout, options: CsvOptions) -> bool:
    flaws = _flaws(data, old, options)
    is_sound = flaws and new.dialect.quoting(cleaned(data, new).data) is Quoting.SOUND
    return bool(is_sound) and _flaws(data, new, options) < flaws


def _flaws(data: bytes, layout: CsvLayout, options: CsvOptions) -> int:
    data = cleaned(data, layout).data
    if layout.dialect.is_left_open(data):
        return data.count(b"\n")
    return len(parse_block(data, layout, options, {}).flaws)


def merged_rows(data: bytes, layout: CsvLayout) -> tuple[int, str] | None:
    """The line and text of a record in standard CSV whose lines would each be a row on their own.

    That is what two stray quotes make of the rows between them.
    """
    dialect, gaps = layout.dialect, len(layout.names) - 1
    if not gaps or not dialect.quote or dialect.quote.encode() not in data:
        return None
    codes, bounds = np.frombuffer(data, np.uint8), np.r_[0, line_ends(data), len(data)]

    def per_line(mark: str) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(codes == ord(mark)), bounds))

    opens = per_line(dialect.quote) % 2 == 1
    if not opens.any() or not (opens & (per_line(dialect.separator) == gaps)).sum() > 1:
        return None
    for number, _, text in dialect.rows(data):
        rows = [line.split(dialect.separator) for line in text.split("\n") if line.strip()]
        if len(rows) > 1 and all(len(row) == gaps + 1 for row in rows):
            numbers = (row[position] for row in rows for position in layout.numeric)
            if not any(is_word(cell.replace(dialect.quote, "")) for cell in numbers):
                return number, text
    return None


def first_stray(data: bytes, layout: CsvLayout, revised: CsvLayout) -> tuple[int, str]:
    """The number and text of the first line that the two layouts read differently."""
    readings = (cleaned(data, each).data.splitlines() for each in (layout, revised))
    pairs = enumerate(zip(*readings, strict=False))
    number = next((number for number, (old, new) in pairs if old != new), 0)
    return number, data.splitlines()[number].decode(errors="replace")
