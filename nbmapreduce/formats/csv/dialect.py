"""Where CSV records end, and a block of them as rows of text."""

import csv
import dataclasses
import enum
import functools
import importlib.util
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nbmapreduce.formats.read import blocks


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

    def reader(self, lines: Iterable[str], strict: bool = True) -> Any:
        return _parser.reader(
            lines,
            delimiter=self.delimiter,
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
        if len(data) > 2000 and (state := self._by_parity(data, ord(self.quote))):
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
        is_edge[[quote, ord(self.delimiter), ord("\r"), ord("\n")]] = True
        before = codes.take(quotes[::2] - 1, mode="clip")
        after = codes.take(quotes[1::2] + 1, mode="clip")
        if not (is_edge[before].all() and is_edge[after].all()):
            return None
        return Quoting.OPEN if len(quotes) % 2 else Quoting.SOUND

    def finish_record(self, data: bytes, stream: io.BufferedReader) -> bytes:
        """`data` with the rest of its last record."""
        data = blocks.finish_line(data, stream)
        if not self.quote or self.quoting(data) is not Quoting.OPEN:
            return data
        quote, rest = self.quote.encode(), bytearray()
        start = 0  # of the open field, which is slow to find and matters only near the limit
        while line := stream.readline(blocks.RECORD_LIMIT + 1 - len(rest)):
            rest += line
            if len(data) - start + len(rest) > blocks.RECORD_LIMIT:
                start = max(field.start() for field in _quoted_field(self).finditer(data))
                if len(data) - start + len(rest) > blocks.RECORD_LIMIT:
                    raise blocks.TooLong(data, start)
            if quote in line and self.quoting(quote + line) is not Quoting.OPEN:
                break
        return data + rest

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
    quote, edge = re.escape(dialect.quote or ""), re.escape(dialect.delimiter) + r"\r\n"
    # Beginning with the quote itself lets the search skip ahead quickly.
    opening = f"(?<![^{edge}]) *{quote}" if dialect.spaced else f"{quote}(?<![^{edge}]{quote})"
    inside = f"[^{quote}]*(?:{quote}{quote}[^{quote}]*)*"
    return re.compile(rf"{opening}{inside}({quote}?)((?:[^{edge}][^\r\n]*)?)".encode())
