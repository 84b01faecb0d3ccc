"""Where CSV records end, and a block of them as rows of text."""

import csv
import dataclasses
import enum
import functools
import importlib.util
import io
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.read import blocks

SWALLOWED_LIMIT = 1 * MB
_checked = threading.local()  # a block's quotes matter when it is cut, and again when it is parsed


def _own_csv_parser() -> Any:
    """A second instance of the extension module behind `csv.reader`, for our readers alone.

    The limit on a field's size belongs to the module, so raising it in `csv` would change what the
    user's own readers accept.
    """
    spec = importlib.util.find_spec(csv.reader.__module__)
    assert spec and spec.loader
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(blocks.RECORD_LIMIT)
    return parser


_parser = _own_csv_parser()
CsvError: type[Exception] = _parser.Error  # what `Dialect.reader` raises, in place of `csv.Error`


class Quoting(enum.Enum):
    SOUND = enum.auto()
    OPEN = enum.auto()  # the data ends inside a quoted field
    MALFORMED = enum.auto()  # some field goes on after its closing quote


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None
    spaced: bool = False  # a space follows each delimiter, as when people type
    escape: str | None = None  # it stands before a quote inside a quoted field, as Spark writes
    bare_escapes: bool = False  # also in fields without quotes, as MySQL and Hive write
    comment: str | None = None
    stray_quotes: bool = False  # a quote that does not enclose exactly one cell is text

    @property
    def separator(self) -> str:
        """The delimiter once data is standard CSV, which is what the methods here take."""
        return self.delimiter if len(self.delimiter) == 1 else "\x1f"

    @functools.cached_property
    def standard(self) -> "Dialect":
        return Dialect(self.separator, self.quote, self.spaced)

    @functools.cached_property
    def escaped(self) -> "Dialect":
        return dataclasses.replace(self, escape="\\")

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return _parser.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.spaced,
            strict=strict,
        )

    def has_quote(self, text: str) -> bool:
        return self.quote is not None and self.quote in text

    def quoting(self, data: bytes) -> Quoting:
        """The state of data that begins with a record, as a strict `csv.reader` would see it."""
        if not self.quote or self.quote.encode() not in data:
            return Quoting.SOUND
        if getattr(_checked, "sound", None) == (self, data):  # at once, if it is the same object
            return Quoting.SOUND
        if len(data) > 2000 and (state := self._by_parity(data, ord(self.quote))):
            if state is Quoting.SOUND and len(data) < 2 * blocks.BLOCK:
                _checked.sound = self, data
            return state
        state = Quoting.SOUND
        for closing, rest in _quoted_field(self).findall(data):
            if not closing:
                return Quoting.OPEN
            if rest:
                state = Quoting.MALFORMED
        return state

    def _by_parity(self, data: bytes, quote: int) -> Quoting | None:
        """The usual case at NumPy's speed: quotes alternately open and close fields."""
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == quote)
        is_edge = np.zeros(256, bool)
        is_edge[[quote, ord(self.separator), ord("\r"), ord("\n")]] = True
        before = codes.take(quotes[::2] - 1, mode="clip")
        after = codes.take(quotes[1::2] + 1, mode="clip")
        if not (is_edge[before].all() and is_edge[after].all()):
            return None
        return Quoting.OPEN if len(quotes) % 2 else Quoting.SOUND

    def last_opening(self, data: bytes) -> int:
        return max(field.start() for field in _quoted_field(self).finditer(data))

    def is_left_open(self, data: bytes) -> bool:
        """Whether a quote that never closes has swallowed too much to be one bad record."""
        is_open = len(data) > SWALLOWED_LIMIT and self.quoting(data) is Quoting.OPEN
        return is_open and len(data) - self.last_opening(data) > SWALLOWED_LIMIT

    def rows(self, data: bytes) -> Iterator[tuple[int, list[str] | None, str]]:
        """Each record's first line, its cells (None if its quotes are wrong) and its text."""
        lines = io.StringIO(data.decode(errors="surrogateescape"), newline="").readlines()
        reader, ending = self.reader(lines), "\n" if b"\n" in data else "\r"
        number = 0
        while (first := reader.line_num) < len(lines):
            try:
                cells = next(reader)
            except CsvError:
                cells = None
            text = "".join(lines[first : reader.line_num])
            yield number, cells, text
            number += text.count(ending)


@functools.lru_cache
def _quoted_field(dialect: Dialect) -> re.Pattern[bytes]:
    """Matches a quoted field's closing quote, and the rest of the line if the field goes on."""
    quote, edge = re.escape(dialect.quote or ""), re.escape(dialect.separator) + r"\r\n"
    # Beginning with the quote itself lets the search skip ahead quickly.
    opening = f"(?<![^{edge}]) *{quote}" if dialect.spaced else f"{quote}(?<![^{edge}]{quote})"
    inside = f"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*+"
    return re.compile(rf"{opening}{inside}({quote}?)((?:[^{edge}][^\r\n]*)?)".encode())
