"""Any dialect rewritten as standard CSV, line for line, so that the parsers need know only that.

Comments become blank lines, `\\"` becomes `""`, and a long delimiter becomes one byte.
"""

import functools
import io
import re
from collections.abc import Iterable, Iterator

from nbmapreduce.formats.csv.dialect import Dialect, Quoting
from nbmapreduce.formats.read import blocks

Span = tuple[int, int]
_REST_OF_LINE = re.compile(rb"[^\r\n]*")


def standard(data: bytes, dialect: Dialect) -> bytes:
    """`data` begins with a record."""
    if dialect.comment:
        comments = lines_starting(data, dialect.comment.encode())
        data = without(data, outside_quotes(data, comments, dialect))
    return _standard_fields(data, dialect)


def quoting(data: bytes, dialect: Dialect) -> Quoting:
    return dialect.quoting(standard(data, dialect))


def lines_starting(data: bytes, start: bytes) -> Iterator[Span]:
    position = data.find(start)
    while position >= 0:
        line = _REST_OF_LINE.match(data, position)
        assert line
        if not position or data[position - 1] in b"\r\n":
            yield line.span()
        position = data.find(start, line.end() + 1)


def outside_quotes(data: bytes, lines: Iterable[Span], dialect: Dialect) -> Iterator[Span]:
    """Those of the lines that begin a record, given that all such lines are left out."""
    position, opening = 0, b""
    for start, end in lines:
        before = _standard_fields(opening + data[position:start], dialect)
        if dialect.quoting(before) is Quoting.OPEN:
            position, opening = start, (dialect.quote or "").encode()
        else:
            position, opening = end, b""
            yield start, end


def without(data: bytes, lines: Iterable[Span]) -> bytes:
    bounds = [0, *(bound for line in lines for bound in line), len(data)]
    return b"".join(data[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True))


def _standard_fields(data: bytes, dialect: Dialect) -> bytes:
    escaped = dialect.escape and dialect.escape.encode() in data
    if not (escaped or dialect.stray_quotes or dialect.delimiter != dialect.separator):
        return data
    delimiter, separator = dialect.delimiter.encode(), dialect.separator.encode()
    quoted = dialect.quote and dialect.quote.encode() in data
    parts = _special_field(dialect).split(data) if escaped or quoted else [data]
    parts[::2] = [between.replace(delimiter, separator) for between in parts[::2]]
    parts[1::2] = [_standard_field(field, dialect) for field in parts[1::2]]
    return b"".join(parts)


def _standard_field(field: bytes, dialect: Dialect) -> bytes:
    quote = (dialect.quote or "").encode()
    if not dialect.stray_quotes:
        if not dialect.escape or dialect.escape.encode() not in field:
            return field
        if quote and field.startswith(quote):
            return _escaped(dialect).sub(lambda match: match[1].replace(quote, 2 * quote), field)
        field = _escaped(dialect).sub(rb"\1", field)
    return quote + field.replace(quote, 2 * quote) + quote


@functools.lru_cache
def _escaped(dialect: Dialect) -> re.Pattern[bytes]:
    """An escape and what it protects. Before anything else it is data, as in `C:\\new`."""
    marks = (dialect.escape, dialect.quote, dialect.delimiter if dialect.bare_escapes else None)
    protected = "|".join(re.escape(mark) for mark in marks if mark)
    return re.compile(f"{re.escape(dialect.escape or '')}({protected})".encode())


@functools.lru_cache
def _special_field(dialect: Dialect) -> re.Pattern[bytes]:
    """Matches a field that must be rewritten, or in which the delimiter is text."""
    delimiter, escape = re.escape(dialect.delimiter), re.escape(dialect.escape or "")
    quote = re.escape(dialect.quote or "")
    starts = [delimiter, *([delimiter + " "] if dialect.spaced else [])]
    first = "(?:(?<![^\r\n])" + "".join(f"|(?<={start})" for start in starts) + ")"
    bare = f"(?:(?!{delimiter})[^\r\n{escape}])"
    if dialect.stray_quotes:
        sound = f"(?:(?!{quote}){bare}|{quote}{quote})*+{quote}(?!{bare})"
        return re.compile(f"((?={quote}){first}{quote}(?!{sound}){bare}*)".encode())
    pair = f"|{escape}." * bool(escape)
    field = f"(?={quote}){first}{quote}(?:[^{quote}{escape}]++|{quote}{quote}{pair})*+{quote}?"
    if dialect.bare_escapes:
        field += f"|{first}{bare}*+(?:{escape}[^\r\n]{bare}*+)+"
    return re.compile(f"({field})".encode() if quote else b"((?!))", re.DOTALL)


def finish_record(dialect: Dialect, data: bytes, stream: io.BufferedReader) -> bytes:
    """`data` with the rest of its last record."""
    data = blocks.finish_line(data, stream)
    if not dialect.quote or quoting(data, dialect) is not Quoting.OPEN:
        return data
    quote, parts, length = dialect.quote.encode(), [data], 0
    room = blocks.RECORD_LIMIT - len(data)
    while lines := _within_field(stream, quote, dialect) or stream.readline(blocks.RECORD_LIMIT):
        parts.append(lines)
        length += len(lines)
        if length > room:  # the field's start is slow to find, and matters only near the limit
            rewritten = standard(data, dialect)
            start = dialect.last_opening(rewritten)
            room = blocks.RECORD_LIMIT - (len(rewritten) - start)
            if length > room:
                raise blocks.TooLong(rewritten, start)
        if quote in lines and quoting(quote + lines, dialect) is not Quoting.OPEN:
            break
    return b"".join(parts)


def _within_field(stream: io.BufferedReader, quote: bytes, dialect: Dialect) -> bytes:
    """The next lines, as far as they are buffered and cannot close a quoted field."""
    ahead = stream.peek()
    end = ahead.find(quote)
    if not dialect.escape:
        while end >= 0 and ahead.startswith(quote, end + 1):
            end = ahead.find(quote, end + 2)
    return stream.read(ahead.rfind(b"\n", 0, len(ahead) if end < 0 else end) + 1)
