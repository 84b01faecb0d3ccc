"""Lines among the rows that are not data: comments, the header again, and a row of totals."""

import codecs
import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow.compute as pc

from nbmapreduce.formats.csv.dialect import Quoting
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.spellings import tidied, with_point
from nbmapreduce.formats.csv.standard import Span, lines_starting, outside_quotes, standard, without
from nbmapreduce.formats.csv.titles import is_word
from nbmapreduce.formats.tables.arrays import is_utf8, texts
from nbmapreduce.formats.tables.convert import Values

# The label only makes a row worth checking. The sums decide.
_LABEL = r"(?:grand |overall )?(?:totals?|totale|totaal|sum|summe|somme|gesamt|gesamtsumme)"
TOTAL = re.compile(rf"\W*{_LABEL}\b.{{0,20}}", re.IGNORECASE)
MOST_FOOTNOTES = 5  # lines of one cell, such as "Source: ...", that may follow a total
_QUOTED_CELL = re.compile(rb'"[^"]*"')
_LONGEST_TOTAL = 64_000  # bytes at the end of a file in which its last row is looked for
Sums = dict[tuple[str, str], float]  # by column and decimal mark


class Cleaned(NamedTuple):
    data: bytes  # standard CSV, with a blank line in place of each aside
    asides: dict[Span, str]  # each is a "comment", a "header" or a "total"
    before: bytes  # what the spans refer to


def cleaned(data: bytes, layout: CsvLayout) -> Cleaned:
    data, kinds = standard(data, layout.dialect), {}
    if layout.guess_comments:
        lines = lines_starting(data, b"#")
        kinds = {(a, b): "comment" for a, b in lines if _is_comment(data[a:b], layout)}
    copies = [(layout.header_line, "header"), (layout.total, "total")]
    if layout.header_line and codecs.BOM_UTF8[:1] in data:  # as `cat` leaves it
        copies.append((codecs.BOM_UTF8 + layout.header_line, "header"))
    for line, kind in copies:
        if line:
            kinds |= {(a, b): kind for a, b in lines_starting(data, line) if b - a == len(line)}
    left_out = list(outside_quotes(data, sorted(kinds), layout.dialect.standard))
    asides = {line: kinds[line] for line in left_out}
    return Cleaned(without(data, left_out) if left_out else data, asides, data)


def _is_comment(line: bytes, layout: CsvLayout) -> bool:
    """Whether a line that starts with `#` could not be a row, as `#rain,2` could."""
    if layout.dialect.quoting(line) is Quoting.OPEN:
        return False
    first, *others = cells = _cells(line, layout)
    if len(cells) < len(layout.names) or any(cells[len(layout.names) :]):
        return not re.fullmatch(r"#[\w/!?]+", first)  # a hashtag's row may be ragged too
    if not first.startswith(("# ", "##")):
        return False
    is_prose = bool(others) and all(cell.startswith(" ") for cell in others)
    numbers = [cells[position] for position in layout.numeric]
    if numbers:
        return all(not cell or is_word(cell) for cell in numbers) and any(numbers)
    return is_prose and not layout.dialect.spaced


def _cells(line: bytes, layout: CsvLayout) -> list[str]:
    cells: list[str] = next(layout.dialect.reader([line.decode(errors="replace")], strict=False))
    return cells


def total_line(data: bytes, layout: CsvLayout) -> bytes:
    """The last line of a block above any footnotes, if it holds a label such as `Total`."""
    tail, separator = data[-_LONGEST_TOTAL:], layout.dialect.separator.encode()
    start = len(tail)
    for _ in range(MOST_FOOTNOTES + 1):
        end = len(tail[:start].rstrip(b" \r\n" + separator))
        start = max(tail.rfind(b"\n", 0, end), tail.rfind(b"\r", 0, end)) + 1
        if separator in tail[start:end] and not _QUOTED_CELL.fullmatch(tail, start, end):
            break
    line = tail[start:].splitlines()[0] if end else b""
    if not TOTAL.match(line[:200].decode(errors="replace")):
        return b""
    label, *others = [cell for cell in _cells(line, layout) if cell.strip(" -")] or [""]
    has_numbers = others and all(re.search(r"\d", cell) for cell in others)
    if not has_numbers or not is_utf8(line) or not TOTAL.fullmatch(label):
        return b""
    return b"" if layout.dialect.quoting(data[: data.rfind(line)]) is Quoting.OPEN else line


def column_sums(columns: Mapping[str, Values]) -> Sums:
    return {(name, mark): _sum(cells, mark) for name, cells in columns.items() for mark in ".,"}


def _sum(cells: Values, decimal: str) -> float:
    cells = tidied(texts(cells) if isinstance(cells, list) else cells)
    cells = with_point(pc.replace_substring_regex(cells, r"[\p{Sc}% ]", ""), decimal)
    numbers = cells.filter(pc.match_substring_regex(cells, r"^-?\d*\.?\d+([eE][-+]?\d+)?$"))
    return float(pc.sum(numbers.cast("float64")).as_py() or 0)


def adds_up(layout: CsvLayout, sums: Sums) -> bool:
    """Whether at least half of the total's numbers are sums of columns. Others may be means."""
    stated = [cell for cell in _cells(layout.total, layout) if _sum([cell], ".")]
    return bool(stated) and 2 * sum(_is_sum(cell, sums.items()) for cell in stated) >= len(stated)


def _is_sum(cell: str, sums: Iterable[tuple[tuple[str, str], float]]) -> bool:
    for (_, mark), total in sums:
        places = len(re.sub(r"\D", "", cell.partition(mark)[2]))
        rounding = 10.0**-places if places else 0  # each of the cells may have been rounded
        if total and math.isclose(_sum([cell], mark), total, abs_tol=rounding):
            return True
    return False
