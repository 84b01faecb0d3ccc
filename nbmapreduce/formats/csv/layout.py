"""Finding the table in a CSV file: the title lines above it, its dialect and its header."""

import codecs
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.csv.dialect import CsvError, Dialect, Quoting
from nbmapreduce.formats.csv.options import DELIMITERS, MISSING, CsvOptions
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import whole
from nbmapreduce.formats.files.streams import is_cuttable, open_text, read_if_small, to_utf8
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.tables.arrays import is_utf8
from nbmapreduce.formats.tables.inference import position_names

SAMPLE_LINES = 60
SAMPLE_BYTES = 64 * KB
LIKELY_TITLES = 5  # the most rows that are suspected of being titles on slight evidence
QUOTE_REMEDY = "Correct it, or pass quotechar=None if quotes in this file are ordinary characters."
_LONG_REMEDY = "Check that the file is CSV, and that its lines end."
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_NAME = re.compile(r"\s*[a-z_][\w.]*\s*")
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")


@dataclasses.dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: tuple[str, ...]  # empty for a file without a table
    body: int  # the offset of the first row
    titles: tuple[str, ...] = ()  # lines that were found above the header
    unnamed: frozenset[str] = frozenset()  # names given to columns that had none
    renamed: tuple[str, ...] = ()  # names given to columns that had another's
    uncounted_lines: int = 0  # lines above the body that end with a bare CR
    # For a single column: a delimiter and a number of title lines that may make a table of it.
    other_reading: tuple[str, int] | None = None


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int
    after_gap: bool  # a blank or empty row stands above it
    used: int  # its cells, up to the last that is filled


class _Reading(NamedTuple):
    """The sample as it looks with one delimiter."""

    dialect: Dialect
    rows: list[_Row]
    start: int  # the header's position

    @property
    def is_even(self) -> bool:
        """Whether most rows have as many cells as the header."""
        header, *body = (len(row.cells) for row in self.rows[self.start :])
        return 2 * body.count(header) >= len(body)

    @property
    def header(self) -> _Row:
        return self.rows[self.start]

    @property
    def splits_quoted_names(self) -> bool:
        return any(map(self.dialect.has_quote, self.header.cells))

    def is_title_of(self, other: "_Reading") -> bool:
        """Whether the header is prose above the other's table, as `Sales, 2024` may be."""
        header, last = (row.cells[1:] for row in (self.header, self.rows[-1]))
        return (
            other.header.first_line > self.header.first_line
            and all(cell.startswith(" ") for cell in header)
            and not any(cell.startswith(" ") for cell in last)
            and _heads_numbers(other.rows[other.start :])
        )

    def holds(self, other: "_Reading") -> bool:
        """Whether the other's header is an ordinary row here, as `1,a;b` is under `id,tags`."""
        return not other.header.after_gap and any(
            row.first_line == other.header.first_line and len(row.cells) == len(self.header.cells)
            for row in self.rows[self.start + 1 :]
        )


def find_layout(file: InputFile, options: CsvOptions) -> CsvLayout:
    skipped = options.skip_rows or 0
    bom, raw = _head(file, options.encoding, skipped)
    utf8 = [to_utf8(line, options.encoding) for line in raw[skipped:]]
    lines = [line.decode(errors="replace") for line in utf8]
    try:
        dialect, rows, start = _best_reading(lines, options)
    except CsvError:  # all that a reader that is not strict refuses is a field over its limit
        raise blocks.too_long(file.path, _LONG_REMEDY) from None
    if not rows:
        return CsvLayout(dialect, (), bom + sum(map(len, raw)))
    top = rows[start]
    if len(top.cells) > 1 and all(cell.startswith(" ") for cell in top.cells[1:]):
        dialect = dataclasses.replace(dialect, spaced=True)
        top = _rows(lines[top.first_line :], dialect, top.first_line)[0]
    above = raw[: skipped + (top.next_line if options.header is True else 0)]
    layout = CsvLayout(
        dialect,
        tuple(
            position_names(len(top.cells)) if isinstance(options.header, bool) else options.header
        ),
        body=bom + sum(map(len, above)),
        titles=tuple(lines[row.first_line].strip() for row in rows[:start]),
        uncounted_lines=0 if any(b"\n" in line for line in raw) else len(above),
    )
    if options.header is not True:
        return layout
    header = b"".join(utf8[top.first_line : top.next_line])
    where = f"{file.path}, line {skipped + top.first_line + 1}"
    if not is_utf8(header) or b"\0" in header:
        raise blocks.undecodable(where, options.encoding)
    if dialect.quoting(header) is not Quoting.SOUND:
        raise InputError(f"{where}: the header has a stray quote. {QUOTE_REMEDY}")
    if len(top.cells) == 1 and options.skip_rows is None and not _is_names(top):
        layout = dataclasses.replace(layout, other_reading=_ragged_table(lines, options))
    return _with_names(layout, tuple(map(str.strip, top.cells)))


def _ragged_table(lines: Sequence[str], options: CsvOptions) -> tuple[str, int] | None:
    """The delimiter and first line of what may be a table, though too uneven to be taken as one."""
    for mark in () if options.delimiter else DELIMITERS:
        if mark not in (",", options.quotechar):  # with commas, its rows are errors
            rows = _rows(lines, Dialect(mark, options.quotechar))
            wide = [row for row in rows if row.used > 1]
            is_titled = len(wide) > 1 and wide[0] in rows[1 : LIKELY_TITLES + 1]
            if is_titled and all(map(is_label, wide[0].cells)):
                return mark, wide[0].first_line
    return None


def _head(file: InputFile, encoding: str, skipped: int) -> tuple[int, list[bytes]]:
    """The length of the BOM, and the first lines."""
    small = read_if_small(whole(file)) if is_cuttable(encoding) else None
    data = _first_lines(file, encoding, skipped) if small is None else small
    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1")):
        raise InputError(
            f"{file.path} is a workbook, archive or Parquet file, not CSV. "
            "Save it as CSV, or choose the reader for its format."
        )
    text = blocks.without_bom(data, file, encoding)
    bom = len(codecs.BOM_UTF8) if len(text) < len(data) else 0
    return bom, text.splitlines(keepends=True)[: skipped + SAMPLE_LINES]


def _first_lines(file: InputFile, encoding: str, skipped: int) -> bytes:
    chunks: list[bytes] = []
    length = lines = unended = 0
    size = SAMPLE_BYTES
    with open_text(file, encoding) as (stream, _):
        while chunk := stream.read(size):
            chunks.append(chunk)
            length += len(chunk)
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
            unended = len(chunk) - end + (0 if end else unended)
            lines += max(chunk.count(b"\n", 0, end), chunk.count(b"\r", 0, end))
            if unended > blocks.RECORD_LIMIT:
                raise blocks.too_long(f"{file.path}, line {lines + 1}", _LONG_REMEDY)
            if len(chunk) == size and lines > skipped + (SAMPLE_LINES if length < MB else 3):
                length -= unended
                break
            size = min(4 * size, MB)
    return b"".join(chunks)[:length]


@functools.lru_cache(maxsize=16)  # small files that are alike then share one, also when pickled
def _with_names(layout: CsvLayout, written: tuple[str, ...]) -> CsvLayout:
    names: dict[str, None] = {}
    taken, unnamed, renamed = set(written), set(), []
    for cell, default in zip(written, layout.names, strict=True):
        name, number = cell or default, 1
        while name in names or (name != cell and name in taken):
            number += 1
            name = f"{cell or default}_{number}"
        names[name] = None
        if not cell:
            unnamed.add(name)
        elif name != cell:
            renamed.append(name)
    return dataclasses.replace(
        layout, names=tuple(names), unnamed=frozenset(unnamed), renamed=tuple(renamed)
    )


def _rows(lines: Sequence[str], dialect: Dialect, offset: int = 0) -> list[_Row]:
    rows, first, gap = [], 0, False
    reader = dialect.reader(lines, strict=False)
    for cells in reader:
        used = len(cells)
        while used and not cells[used - 1].strip():
            used -= 1
        if used:
            rows.append(_Row(cells, offset + first, offset + reader.line_num, gap, used))
        first, gap = reader.line_num, not used and not dialect.has_quote(lines[first])
    return rows


def _best_reading(lines: Sequence[str], options: CsvOptions) -> _Reading:
    def reading(delimiter: str) -> _Reading:
        dialect = Dialect(delimiter, options.quotechar)
        rows = _rows(lines, dialect)
        titled = options.skip_rows is None and options.header is True and len(rows) > 1
        return _Reading(dialect, rows, _count_titles(rows) if titled else 0)

    if options.delimiter:
        return reading(options.delimiter)
    text = "".join(lines)
    present = [mark for mark in DELIMITERS if mark in text and mark != options.quotechar]
    tables = [r for r in map(reading, present) if r.rows and len(r.header.cells) > 1]
    if not tables:  # one column, in which a comma is more likely a fault than text
        return reading(";" if options.decimal == "," else ",")
    if len(tables) == 1:
        return tables[0]
    tables = [table for table in tables if table.is_even] or tables
    tables = [table for table in tables if not table.splits_quoted_names] or tables
    tables = [table for table in tables if not any(map(table.is_title_of, tables))]
    tables = [table for table in tables if not any(other.holds(table) for other in tables)]
    return tables[0] if len(tables) == 1 else _detected(tables, lines)


def _detected(tables: Sequence[_Reading], lines: Sequence[str]) -> _Reading:
    """CleverCSV's choice. Given all delimiters, it may choose one that is not in the header."""
    from clevercsv import Detector  # only where there is a choice: it takes 0.2 s to import

    by_delimiter = {table.dialect.delimiter: table for table in tables}
    titles = min(table.header.first_line for table in tables)
    dialect = Detector().detect("".join(lines[titles:])[:SAMPLE_BYTES], list(by_delimiter))
    return by_delimiter.get(dialect.delimiter or "", tables[0]) if dialect else tables[0]


def _count_titles(rows: Sequence[_Row]) -> int:
    """Rows above the header. When in doubt there are none, and a misfit row is then an error."""
    if len({len(row.cells) for row in rows} | {rows[0].used}) == 1 and not rows[1].after_gap:
        return 0  # the usual table, and there may be thousands
    wide = [row for row in rows if row.used > 1]
    count = 0
    if wide:
        used, length = _usual([row.used for row in wide]), _usual([len(row.cells) for row in wide])
        count = next(
            (i for i, row in enumerate(rows) if row.used >= used and len(row.cells) == length), 0
        )
        if count and not _is_header(rows, count):
            count = 0
    # A title that happens to have as many cells as the table, with a blank line below it.
    following = rows[count + 1 : count + 3]
    set_apart = [row.after_gap for row in following] == [True, False]
    is_title = set_apart and not _is_names(rows[count]) and _heads_numbers(rows[count + 1 :])
    return count + is_title


def _is_names(row: _Row) -> bool:
    """Such as `name` or `user_id,score`: spelled as programs name columns, and no title is."""
    return all(map(_NAME.fullmatch, row.cells[: row.used]))


def _usual(sizes: Sequence[int]) -> int:
    return Counter(reversed(sizes)).most_common(1)[0][0]


def _is_header(rows: Sequence[_Row], position: int) -> bool:
    row, above, below = rows[position], rows[:position], rows[position + 1 :]
    if rows[0].used > 1 and rows[0].used == len(rows[0].cells) == len(row.cells):
        return False
    if sum(len(each.cells) > 1 for each in below) < len(below) / 2:
        return False
    if _heads_numbers(rows[position:]):
        return True
    plain_titles = all(each.used == 1 for each in above)
    if row.after_gap:
        return is_label(row.cells[0]) if plain_titles else all(map(is_label, row.cells))
    # "Smith, Jane" under "Name" is a value with a comma, not a header under a title.
    is_prose = len(row.cells) == 2 and row.cells[1].startswith(" ")
    if is_prose or _is_names(above[-1]):
        return False
    return plain_titles and bool(below) and all(map(is_label, row.cells))


def is_label(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) or bool(_YEAR.fullmatch(cell))


def _heads_numbers(rows: Sequence[_Row]) -> bool:
    """Whether the first row is all labels, and one of them is a word above a column of numbers."""
    labels = rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == len(labels)]
    if not all(map(is_label, labels)):
        return False
    for label, *cells in zip(labels, *body, strict=True):
        filled = [cell for cell in cells if cell.strip() not in ("", *MISSING)]
        is_word = label.strip() not in ("", *MISSING) and not _NUMBER.fullmatch(label)
        if is_word and filled and all(map(_NUMBER.fullmatch, filled)):
            return True
    return False
