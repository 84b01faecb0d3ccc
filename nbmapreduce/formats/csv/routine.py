"""Recognising a block that holds nothing new to a scan, without parsing it.

Most blocks of a file are like the first. What the scan has seen so far makes a regular expression
for a row, and RE2 checks a block's quotes, widths and spellings against it in a single pass.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.sizes import KB
from nbmapreduce.formats.csv.dialect import Dialect
from nbmapreduce.formats.csv.findings import Scan
from nbmapreduce.formats.csv.spellings import EXACT_DIGITS
from nbmapreduce.formats.csv.spellings import Spelling as S
from nbmapreduce.formats.tables.arrays import is_utf8, texts
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records import codec

# RE2 compiles the pattern anew for each block, and takes a step for each byte. Past these limits,
# parsing is quicker.
SMALLEST_BLOCK = 64 * KB
_LONGEST_PATTERN = 12_000
_BYTES_A_CELL = 20  # for each covered cell, in a block that must be parsed for other columns
_MOST_LISTED = 120  # cells of one column
_TRIED_CELLS = 200


def _short_fraction(mark: str) -> str:
    """The usual ways to share the digits that a float keeps between the two sides of the mark."""
    shares = (f"(0|[1-9][0-9]{{0,{n - 1}}}){mark}[0-9]{{1,{EXACT_DIGITS - n}}}" for n in (3, 7, 12))
    return f"-?({'|'.join(shares)})"


# For each of the common spellings, those of its cells that are sure to be exact.
_EXACT = {S.POINT: _short_fraction(r"\."), S.COMMA: _short_fraction(","), S.UNMARKED_FLOAT: "-0"}
_EXACT |= {
    each: each.value
    for each in (S.INTEGER, S.POINT_OR_THOUSANDS, S.COMMA_OR_THOUSANDS, S.NOT_FINITE, S.BOOLEAN)
}
_WITH_COMMA = {S.COMMA, S.COMMA_OR_THOUSANDS}


class Routine:
    """Learns from the blocks that a scan parses, and says whether another is like them."""

    def __init__(self, scan: Scan, missing: Sequence[str]) -> None:
        self._scan, self._missing = scan, missing
        self._dialect = dialect = scan.layout.dialect
        self._marks = {dialect.separator, dialect.quote or "\n", "\r", "\n"}
        self._pattern = ""
        self._last = b"", False  # a block is asked about when it is cut, and again when it is added
        self._parsed = 0  # blocks in a row
        self.covered: Collection[str] = ()  # the columns in which a block that fits has no news

    def fits(self, data: bytes) -> bool:
        """Whether it is UTF-8 with a sound record on each line that is not blank."""
        if not self._pattern:
            return False
        if data is not self._last[0]:
            block = codec.text_array(np.array([0, len(data)]), data)
            self._last = data, _all_match(block, self._pattern) and is_utf8(data)
        if self._last[1]:
            self._parsed = 0
        return self._last[1]

    def learn(self, data: bytes, rows: int, columns: Mapping[str, Values]) -> None:
        """From a block that the scan has parsed and taken in. Only `columns` may be covered."""
        names, self._pattern, self._last = self._scan.layout.names, "", (b"", False)
        self._parsed += 1
        if self._parsed.bit_count() > 1:  # where blocks keep failing to fit, try ever fewer
            return
        if len(data) < SMALLEST_BLOCK or self._dialect.spaced or self._marks & set("+-."):
            return
        known = {name: cells for name in columns if (cells := self._known_cells(name)) is not None}
        if 2 * sum(map(len, known.values())) + 40 * len(names) > _LONGEST_PATTERN:
            return
        self.covered = known = {
            name: pattern
            for name, pattern in known.items()
            if _mostly_match(columns[name], pattern)
        }
        is_parsed_too = len(known) < len(columns)
        if known and (not is_parsed_too or len(data) <= _BYTES_A_CELL * rows * len(known)):
            row = (_cell(known.get(name), self._dialect) for name in names)
            self._pattern = rf"(({_literal(self._dialect.separator).join(row)})?\r?\n)*"

    def _known_cells(self, name: str) -> str | None:
        """A pattern for cells that add nothing to the column's findings, if there is one."""
        seen, fractions = self._scan.columns[name].keys(), self._scan.fractions.get(name)
        if fractions and fractions.cells is not None:  # any other cell may be a twin of these
            return self._any_of(fractions.cells) if len(fractions.cells) <= _MOST_LISTED else None
        if not seen <= {*_EXACT, S.MISSING} or (seen & _WITH_COMMA and "," in self._marks):
            return None
        blanks = self._any_of(self._missing if S.MISSING in seen else [""])
        return "|".join([*(_EXACT[each] for each in seen if each in _EXACT), blanks])

    def _any_of(self, cells: Iterable[str]) -> str:
        """Without cells that have to be quoted, which bare would be more or less than one cell."""
        plain = sorted(filter(self._marks.isdisjoint, cells))
        return "|".join(map(_literal, plain)) if plain else r"[^\x00-\xff]"


def _cell(known: str | None, dialect: Dialect) -> str:
    separator, quote = _literal(dialect.separator), _literal(dialect.quote or "")
    bare, inside = rf"[^{separator}{quote}\r\n]*", rf"([^{quote}\r\n]|{quote}{quote})*"
    if known is not None:
        bare = inside = known
    return f"({bare}|{quote}({inside}){quote})" if quote else f"({bare})"


def _literal(text: str) -> str:
    return re.sub(rb"\W", lambda byte: rb"\x%02x" % ord(byte[0]), text.encode()).decode()


def _mostly_match(cells: Values, pattern: str) -> bool:
    """Judged by the first. A column of long floats, say, would keep every block from fitting."""
    first = cells[:_TRIED_CELLS]
    return _all_match(texts(first) if isinstance(first, list) else first, pattern)


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(cells.view(pa.binary()), f"^({pattern})$").false_count
