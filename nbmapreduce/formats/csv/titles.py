"""Which of a file's first rows is the header, and whether it names every column."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from nbmapreduce.formats.csv.dialect import Dialect
from nbmapreduce.formats.csv.options import MISSING

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_NAME = re.compile(r"\s*[a-z_][\w.]*\s*")
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")


class Row(NamedTuple):
    cells: list[str]
    first_line: int
    next_line: int
    after_gap: bool  # a blank or empty row stands above it
    used: int  # its cells, up to the last that is filled


def sample_rows(lines: Sequence[str], dialect: Dialect, offset: int = 0) -> list[Row]:
    rows, first, gap = [], 0, False
    reader = dialect.reader(lines, strict=False)
    for cells in reader:
        used = len(cells)
        while used and not cells[used - 1].strip():
            used -= 1
        if used:
            rows.append(Row(cells, offset + first, offset + reader.line_num, gap, used))
        if lines[first]:  # a comment has been emptied even of its line ending
            gap = not used and not dialect.has_quote(lines[first])
        first = reader.line_num
    return rows


def count_titles(rows: Sequence[Row]) -> int:
    """Rows above the header. When in doubt there are none, and a misfit row is then an error."""
    if len({len(row.cells) for row in rows} | {rows[0].used}) == 1 and not rows[1].after_gap:
        return int(_names_groups(rows))  # the usual table, and there may be thousands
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
    is_title = set_apart and not is_names(rows[count]) and heads_numbers(rows[count + 1 :])
    return count + (is_title or _names_groups(rows[count:]))


def _names_groups(rows: Sequence[Row]) -> bool:
    """Whether the first row spans the names below it, as `2023,,2024,` does with merged cells."""
    if "" not in rows[0].cells[1:] or len(rows) < 3:
        return False
    is_full = all(rows[1].cells) and len(rows[1].cells) == len(rows[0].cells)
    return is_full and heads_numbers(rows[1:])


def is_names(row: Row) -> bool:
    """Such as `name` or `user_id,score`: spelled as programs name columns, and no title is."""
    return all(map(_NAME.fullmatch, row.cells[: row.used]))


def _usual(sizes: Sequence[int]) -> int:
    return Counter(reversed(sizes)).most_common(1)[0][0]


def _is_header(rows: Sequence[Row], position: int) -> bool:
    row, above, below = rows[position], rows[:position], rows[position + 1 :]
    if rows[0].used > 1 and rows[0].used == len(rows[0].cells) == len(row.cells):
        return False
    if sum(len(each.cells) > 1 for each in below) < len(below) / 2:
        return False
    if heads_numbers(rows[position:]):
        return True
    plain_titles = all(each.used == 1 for each in above)
    if row.after_gap:
        return is_label(row.cells[0]) if plain_titles else all(map(is_label, row.cells))
    # "Smith, Jane" under "Name" is a value with a comma, not a header under a title.
    is_prose = len(row.cells) == 2 and row.cells[1].startswith(" ")
    if is_prose or is_names(above[-1]):
        return False
    return plain_titles and bool(below) and all(map(is_label, row.cells))


def is_label(cell: str) -> bool:
    return not _NUMBER.fullmatch(cell) or bool(_YEAR.fullmatch(cell))


def heads_numbers(rows: Sequence[Row]) -> bool:
    """Whether the first row is all labels, and one of them is a word above a column of numbers."""
    labels = rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == len(labels)]
    if not all(map(is_label, labels)):
        return False
    for label, *cells in zip(labels, *body, strict=True):
        filled = [cell for cell in cells if cell.strip() not in ("", *MISSING)]
        if is_word(label) and filled and all(map(_NUMBER.fullmatch, filled)):
            return True
    return False


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return cell.strip() not in ("", *MISSING) and not is_number(cell)


def has_row_names(rows: Sequence[Row], lines: Sequence[str], dialect: Dialect) -> bool:
    """Whether each row begins with a name of its own that has no heading, as R writes them."""
    header, body = rows[0].cells, [row.cells for row in rows[1:]]
    if {len(cells) for cells in body} != {len(header) + 1} or not any(c[-1] for c in body):
        return False
    names = [cells[0] for cells in body]
    if len(set(names)) < len(names) or not all(names) or heads_numbers(rows[1:]):
        return False
    if dialect.quote and all(lines[row.first_line].startswith(dialect.quote) for row in rows):
        return len(header) > 1 or not lines[rows[1].first_line].rstrip().endswith(dialect.quote)
    if len(header) == 1 or any(cell.startswith(" ") for cells in body for cell in cells):
        return False
    if names == [str(number + 1) for number in range(max(len(names), 2))]:
        return True  # R numbers the rows that have no names
    is_split = dialect.delimiter == "," and _may_be_split_number(body)
    return any(map(is_number, body[0])) and not is_split


def _may_be_split_number(body: Sequence[list[str]]) -> bool:
    """Whether some comma in each row could be a decimal mark, as in `pear,1,5`."""
    digits = [
        all(cell.lstrip("-").isdigit() for cell in cells) for cells in zip(*body, strict=True)
    ]
    return any(map(all, itertools.pairwise(digits)))
