"""Choosing a file's dialect from its first lines."""

import dataclasses
import io
from collections.abc import Sequence
from typing import NamedTuple

from nbmapreduce.core.sizes import KB
from nbmapreduce.formats.csv.dialect import Dialect, Quoting
from nbmapreduce.formats.csv.options import AUTO, DELIMITERS, LONG_DELIMITER, CsvOptions
from nbmapreduce.formats.csv.standard import quoting, standard
from nbmapreduce.formats.csv.titles import (
    Row,
    count_titles,
    heads_numbers,
    is_label,
    is_number,
    sample_rows,
)

SAMPLE_BYTES = 64 * KB
LIKELY_TITLES = 5  # the most rows that are suspected of being titles on slight evidence


class Reading(NamedTuple):
    """The sample as it looks with one delimiter."""

    dialect: Dialect
    rows: list[Row]
    start: int  # the header's position

    @property
    def is_even(self) -> bool:
        """Whether most rows have as many cells as the header."""
        header, *body = (len(row.cells) for row in self.rows[self.start :])
        return 2 * body.count(header) >= len(body)

    @property
    def is_regular(self) -> bool:
        return len({len(row.cells) for row in self.rows}) == 1 and len(self.header.cells) > 1

    @property
    def header(self) -> Row:
        return self.rows[self.start]

    @property
    def splits_quoted_names(self) -> bool:
        return any(map(self.dialect.has_quote, self.header.cells))

    def is_title_of(self, other: "Reading") -> bool:
        """Whether the header is prose above the other's table, as `Sales, 2024` may be."""
        header, last = (row.cells[1:] for row in (self.header, self.rows[-1]))
        return (
            other.header.first_line > self.header.first_line
            and all(cell.startswith(" ") for cell in header)
            and not any(cell.startswith(" ") for cell in last)
            and heads_numbers(other.rows[other.start :])
        )

    def holds(self, other: "Reading") -> bool:
        """Whether the other's header is an ordinary row here, as `1,a;b` is under `id,tags`."""
        return not other.header.after_gap and any(
            row.first_line == other.header.first_line and len(row.cells) == len(self.header.cells)
            for row in self.rows[self.start + 1 :]
        )


def best_reading(lines: Sequence[str], options: CsvOptions) -> Reading:
    def reading(delimiter: str) -> Reading:
        dialect = _dialect(delimiter, text, options)
        rows = sample_rows(standard_lines(lines, dialect), dialect)
        titled = options.skip_rows is None and options.header is True and len(rows) > 1
        return Reading(dialect, rows, count_titles(rows) if titled else 0)

    text = "".join(lines)
    if options.delimiter:
        return reading(options.delimiter)
    present = [mark for mark in DELIMITERS if mark in text and mark != options.quote]
    tables = [r for r in map(reading, present) if r.rows and len(r.header.cells) > 1]
    one_name = not isinstance(options.header, bool) and len(options.header) == 1
    if LONG_DELIMITER in text and not one_name and not any(table.is_regular for table in tables):
        long = reading(LONG_DELIMITER)
        if long.rows and not long.start and len(long.header.cells) > 1 and long.is_even:
            return long
    if not tables:  # one column, in which a comma is more likely a fault than text
        return reading(";" if options.decimal == "," else ",")
    if len(tables) == 1:
        return tables[0]
    tables = [table for table in tables if table.is_even] or tables
    tables = [table for table in tables if not table.splits_quoted_names] or tables
    tables = [table for table in tables if not any(map(table.is_title_of, tables))]
    tables = [table for table in tables if not any(other.holds(table) for other in tables)]
    return tables[0] if len(tables) == 1 else _detected(tables, lines)


def may_be_scoped_names(reading: Reading, options: CsvOptions) -> bool:
    """Whether a detected `::` could as well be inside values, as in `std::vector` or `fe80::1`."""
    is_detected = reading.dialect.delimiter == LONG_DELIMITER and not options.delimiter
    if not is_detected or not isinstance(options.header, bool):
        return False
    width = len(reading.header.cells)
    body = [row.cells for row in reading.rows[options.header :] if len(row.cells) == width]
    has_numbers = any(all(is_number(cells[n]) for cells in body) for n in range(width - 1))
    return not has_numbers and not (options.header and heads_numbers(reading.rows))


def _dialect(delimiter: str, text: str, options: CsvOptions) -> Dialect:
    comment = None if options.comment == AUTO else options.comment
    dialect = Dialect(delimiter, options.quote, comment=comment)
    if options.escapechar not in (None, AUTO):
        return dataclasses.replace(dialect, escape=options.escapechar, bare_escapes=True)
    if options.escapechar and f"\\{options.quote}" in text:
        data, escaped = text.encode(), dataclasses.replace(dialect, escape="\\")
        if quoting(data, dialect) is not Quoting.SOUND and quoting(data, escaped) is Quoting.SOUND:
            return escaped
    return dialect


def standard_lines(lines: Sequence[str], dialect: Dialect) -> Sequence[str]:
    """The lines as standard CSV. One that is empty, even of its ending, stays so."""
    if not dialect.escape and dialect.delimiter == dialect.separator:
        return lines
    text = standard("".join(lines).encode(), dataclasses.replace(dialect, comment=None)).decode()
    rewritten = io.StringIO(text, newline="")
    return [line and rewritten.readline() for line in lines]


def _detected(tables: Sequence[Reading], lines: Sequence[str]) -> Reading:
    """CleverCSV's choice. Given all delimiters, it may choose one that is not in the header."""
    from clevercsv import Detector  # only where there is a choice: it takes 0.2 s to import

    by_delimiter = {table.dialect.delimiter: table for table in tables}
    titles = min(table.header.first_line for table in tables)
    dialect = Detector().detect("".join(lines[titles:])[:SAMPLE_BYTES], list(by_delimiter))
    return by_delimiter.get(dialect.delimiter or "", tables[0]) if dialect else tables[0]


def ragged_table(lines: Sequence[str], options: CsvOptions) -> tuple[str, int] | None:
    """The delimiter and first line of what may be a table, though too uneven to be taken as one."""
    for mark in () if options.delimiter else DELIMITERS:
        if mark not in (",", options.quote):  # with commas, its rows are errors
            rows = sample_rows(lines, Dialect(mark, options.quote))
            wide = [row for row in rows if row.used > 1]
            is_titled = len(wide) > 1 and wide[0] in rows[1 : LIKELY_TITLES + 1]
            if is_titled and all(map(is_label, wide[0].cells)):
                return mark, wide[0].first_line
    return None
