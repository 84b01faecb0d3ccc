"""Finding the table in a CSV file: the title lines above it, its dialect and its header."""

import codecs
import dataclasses
import functools
import itertools
from collections.abc import Sequence

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.csv.dialect import CsvError, Dialect, Quoting
from nbmapreduce.formats.csv.options import AUTO, CsvOptions
from nbmapreduce.formats.csv.sniffing import (
    SAMPLE_BYTES,
    Reading,
    best_reading,
    may_be_scoped_names,
    ragged_table,
    standard_lines,
)
from nbmapreduce.formats.csv.titles import (
    Row,
    has_row_names,
    heads_numbers,
    is_label,
    is_names,
    is_number,
    sample_rows,
)
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import whole
from nbmapreduce.formats.files.streams import is_cuttable, open_text, read_if_small, to_utf8
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.tables.arrays import is_utf8
from nbmapreduce.formats.tables.inference import distinct_names, position_names

SAMPLE_LINES = 60
MOST_COMMENTS = 10_000  # above the header; a VCF file has thousands
QUOTE_REMEDY = (
    "Correct it, or pass escapechar= if a mark stands before the quotes inside cells, or "
    "quotechar=None if no cell in this file is quoted."
)
_LONG_REMEDY = "Check that the file is CSV, and that its lines end."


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
    comments: tuple[str, ...] = ()  # lines that were taken for comments, above the header
    row_names: bool = False  # the header lacks the first column
    guess_comments: bool = False  # a line that starts with "#" and is no row is left out
    header_line: bytes = b""  # a line that is left out wherever it comes again
    total: bytes = b""  # the last line, if it is left out
    numeric: tuple[int, ...] = ()  # the columns in which the first row has numbers


def find_layout(file: InputFile, options: CsvOptions) -> CsvLayout:
    skipped = options.skip_rows or 0
    bom, raw = _head(file, options, skipped)
    utf8 = [to_utf8(line, options.encoding) for line in raw[skipped:]]
    written = [line.decode(errors="replace") for line in utf8]
    try:
        lines = _without_comments(written, options)
        dialect, rows, start = reading = best_reading(lines, options)
    except CsvError:  # all that a reader that is not strict refuses is a field over its limit
        raise blocks.too_long(file.path, _LONG_REMEDY) from None
    if not rows:
        return CsvLayout(dialect, (), bom + sum(map(len, raw)))
    if may_be_scoped_names(reading, options):
        first = rows[0].first_line
        raise InputError(
            f"{file.path}, line {skipped + first + 1}: {brief(written[first].strip())} may be one "
            'value or several. Pass delimiter="::" to split it, or delimiter="\\t" for one column.'
        )
    top, lines = rows[start], list(standard_lines(lines, dialect))
    if len(top.cells) > 1 and all(cell.startswith(" ") for cell in top.cells[1:]):
        dialect = dataclasses.replace(dialect, spaced=True)
        top = sample_rows(lines[top.first_line :], dialect, top.first_line)[0]
    has_header = options.header is True
    body = [row for row in rows[start + has_header :] if not row.cells[0].startswith("# ")]
    row_names = has_header and has_row_names([top, *body], lines, dialect)
    cells = [""] * row_names + top.cells
    if has_header and body:  # a delimiter may end the header and not the rows
        used = max(top.used + row_names, *(row.used for row in body))
        del cells[max(used, min(len(row.cells) for row in body)) :]
    comments = [number for number in range(top.first_line) if not lines[number]]
    above = raw[: skipped + (top.next_line if has_header else max(comments, default=-1) + 1)]
    names = position_names(len(cells)) if isinstance(options.header, bool) else options.header
    first_row = body[0].cells[: len(names)] if body else []
    layout = CsvLayout(
        dialect,
        tuple(names),
        body=bom + sum(map(len, above)),
        titles=tuple(written[row.first_line].strip() for row in rows[:start]),
        uncounted_lines=0 if any(b"\n" in line for line in raw) else len(above),
        comments=tuple(written[number].strip() for number in comments),
        row_names=row_names,
        guess_comments=options.comment == AUTO,
        numeric=tuple(position for position, cell in enumerate(first_row) if is_number(cell)),
    )
    if not has_header:
        return layout
    where = f"{file.path}, line {skipped + top.first_line + 1}"
    header = b"".join(utf8[top.first_line : top.next_line])
    if not is_utf8(header) or b"\0" in header:
        raise blocks.undecodable(where, options.encoding)
    header = "".join(lines[top.first_line : top.next_line]).encode()
    if dialect.quoting(header) is not Quoting.SOUND:
        raise InputError(f"{where}: the header has a stray quote. {QUOTE_REMEDY}")
    if len(cells) == 1 and options.skip_rows is None and not is_names(top):
        layout = dataclasses.replace(layout, other_reading=ragged_table(lines, options))
    # In one column, or under a header of numbers, a row that equals the header is likely data.
    if top.used > 1 and all(map(is_label, cells)) and not options.keep_rows:
        layout = dataclasses.replace(layout, header_line=header.rstrip(b"\r\n"))
    return _with_names(layout, tuple(map(str.strip, cells)))


def _comment_mark(options: CsvOptions) -> str | None:
    """What begins a comment above the header. With `skip_rows`, nothing there is guessed."""
    if options.comment == AUTO:
        return "#" if options.skip_rows is None else None
    return options.comment


def _without_comments(written: Sequence[str], options: CsvOptions) -> Sequence[str]:
    """The lines with "" for each comment. The header itself may begin with the comment's mark."""
    mark, guessed = _comment_mark(options), options.comment == AUTO
    if not mark:
        return written
    leading = itertools.takewhile(lambda line: line.startswith(mark) or line.isspace(), written)
    end = len(list(leading)) if guessed else len(written)
    lines = ["" if n < end and line.startswith(mark) else line for n, line in enumerate(written)]
    if all(lines):
        return written
    reading = best_reading(lines, options)
    if not reading.rows:
        return written if guessed else lines
    # Lines such as `#id,name` and `#rain,2`, just above the table and as wide, belong to it.
    first = number = reading.rows[0].first_line
    while number and (row := _as_row(written[number - 1], reading)):
        number -= 1
        if row.cells[0].startswith((mark + " ", mark * 2)) or not guessed:
            if (
                number + 1 == first
                and options.header is True
                and _is_heading(row, reading, guessed)
            ):
                name = row.cells[0].removeprefix(mark).strip()
                is_marked = not guessed or (name and " " not in name)  # unlike `# of items`
                lines[number] = written[number].removeprefix(mark if is_marked else "").lstrip(" ")
            break
        if options.header is not True or not heads_numbers(reading.rows):
            lines[number] = written[number]
    return lines


def _as_row(line: str, reading: Reading) -> Row | None:
    rows = sample_rows(standard_lines([line], reading.dialect), reading.dialect)
    return rows[0] if rows and len(rows[0].cells) == len(reading.header.cells) else None


def _is_heading(comment: Row, below: Reading, guessed: bool) -> bool:
    """Whether a comment names the columns, as `# x,y` does where NumPy wrote the file."""
    if below.start or heads_numbers(below.rows):
        return False
    if not all(map(is_label, below.header.cells)):
        return True
    is_prose = all(cell.startswith(" ") for cell in comment.cells[1:])
    return guessed and not is_prose and not is_names(below.header)


def _head(file: InputFile, options: CsvOptions, skipped: int) -> tuple[int, list[bytes]]:
    """The length of the BOM, and the first lines, with a full sample below any comments."""
    bom, lines = _sample(file, options.encoding, skipped)
    mark = (_comment_mark(options) or "\n").encode()
    if len(lines) < skipped + SAMPLE_LINES or not lines[skipped + SAMPLE_LINES // 2].startswith(
        mark
    ):
        return bom, lines
    bom, lines = _sample(file, options.encoding, skipped + MOST_COMMENTS)
    comments = itertools.takewhile(lambda line: line.startswith(mark), lines[skipped:])
    return bom, lines[: skipped + len(list(comments)) + SAMPLE_LINES]


def _sample(file: InputFile, encoding: str, skipped: int) -> tuple[int, list[bytes]]:
    small = read_if_small(whole(file)) if is_cuttable(encoding) else None
    data = _first_lines(file, encoding, skipped) if small is None else small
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
    names = tuple(distinct_names(written))
    pairs = list(zip(written, names, strict=True))
    unnamed = frozenset(name for cell, name in pairs if not cell)
    renamed = tuple(name for cell, name in pairs if cell and name != cell)
    return dataclasses.replace(layout, names=names, unnamed=unnamed, renamed=renamed)
