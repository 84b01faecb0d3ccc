"""A block of whole CSV records as columns: by Arrow, or by the csv module if anything is amiss."""

import codecs
import contextlib
import functools
import io
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.dialect import CsvError, Quoting
from nbmapreduce.formats.csv.layout import QUOTE_REMEDY, CsvLayout
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.read.blocks import undecodable
from nbmapreduce.formats.tables.arrays import is_utf8, single, texts
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records import codec

TEXT = pa.string()
SMALL_BLOCK = 4000  # bytes; the csv module has read fewer before Arrow has started


class Flaw(NamedTuple):
    line: int
    text: str
    error: Callable[[str], InputError]  # given where the line is


class Parsed(NamedTuple):
    count: int  # type: ignore[assignment]
    columns: dict[str, Values]  # each in the type that was asked for, or else as text
    flaws: list[Flaw]


def parse_block(
    data: bytes,
    layout: CsvLayout,
    options: CsvOptions,
    wanted: Mapping[str, pa.DataType],
    decimal: str = ".",
    known_sound: bool = False,
) -> Parsed:
    """The wanted columns of the rows of standard CSV that are neither padding nor flawed."""
    # Arrow would pass over bad quotes, and drop a BOM in the middle of a file.
    suits_arrow = not layout.dialect.spaced and not data.startswith(codecs.BOM_UTF8)
    small, valid = len(data) < SMALL_BLOCK, is_utf8(data)
    suits_arrow &= valid and not small
    if suits_arrow and (known_sound or layout.dialect.quoting(data) is Quoting.SOUND):
        with contextlib.suppress(pa.ArrowInvalid):
            return _by_arrow(data, layout, options, wanted, decimal)
    rows, flaws = _regular_rows(data, layout) if valid else None, []
    if rows is None:
        rows = []
        for _, row in checked_rows(data, layout, options.encoding):
            if isinstance(row, Flaw):
                flaws.append(row)
            else:
                rows.append(row)
    columns = {
        name: (list if small else texts)([row[position] for row in rows])
        for position, name in enumerate(layout.names)
        if name in wanted
    }
    return Parsed(len(rows), columns, flaws)


def _regular_rows(data: bytes, layout: CsvLayout) -> list[list[str]] | None:
    """The rows, unless some need `checked_rows`, which is several times slower."""
    try:
        rows = list(filter(None, layout.dialect.reader(io.StringIO(data.decode(), newline=""))))
    except CsvError:
        return None
    width, widths = len(layout.names), set(map(len, rows))
    if widths == {width + 1}:  # a delimiter may end each line
        regular = not any(map(list.pop, rows)) and all(map(str.strip, map("".join, rows)))
    else:
        regular = widths <= {width} and all(map(any, rows))
    return rows if regular else None


def _by_arrow(
    data: bytes,
    layout: CsvLayout,
    options: CsvOptions,
    wanted: Mapping[str, pa.DataType],
    decimal: str,
) -> Parsed:
    def read(converting: arrow_csv.ConvertOptions) -> dict[str, pa.Array]:
        # One block, since Arrow can lose the LF of a quoted CRLF at the edge of two.
        reading = arrow_csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=layout.names
        )
        parsing = _parse_options(layout.dialect.separator, layout.dialect.quote)
        table = arrow_csv.read_csv(pa.BufferReader(data), reading, parsing, converting)
        return dict(zip(table.schema.names, map(single, table.columns), strict=True))

    types = tuple(wanted.items()) or ((layout.names[0], TEXT),)
    columns = read(_convert_options(types, options.missing, decimal))
    if len(layout.names) > 1 and _has_empty_row(columns.values()):
        bare_as_null = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(layout.names, pa.binary()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        filled = (column.is_valid() for column in read(bare_as_null).values())
        is_record = functools.reduce(pc.or_, filled)
        columns = {name: column.filter(is_record) for name, column in columns.items()}
    count = len(next(iter(columns.values())))
    return Parsed(count, columns if wanted else {}, [])


@functools.lru_cache
def _parse_options(delimiter: str, quote: str | None) -> arrow_csv.ParseOptions:
    return arrow_csv.ParseOptions(
        delimiter=delimiter, quote_char=quote or False, newlines_in_values=True
    )


@functools.lru_cache
def _convert_options(
    types: tuple[tuple[str, pa.DataType], ...], missing: tuple[str, ...], decimal: str
) -> arrow_csv.ConvertOptions:
    return arrow_csv.ConvertOptions(
        column_types=dict(types),
        include_columns=[name for name, _ in types],
        null_values=missing,
        decimal_point=decimal,
        check_utf8=False,
    )


def _has_empty_row(columns: Collection[pa.Array]) -> bool:
    """Whether all of these columns are empty in some row."""
    if any(not len(c) or (c.type != TEXT and not c.null_count) for c in columns):
        return False
    empty: np.ndarray | np.bool = np.True_
    for column in columns:
        if column.type == TEXT:
            offsets = codec.text_offsets(column)
            empty = empty & (offsets[1:] == offsets[:-1])
        else:
            empty = empty & codec.to_numpy(column.is_null())
        if not empty.any():
            return False
    return True


def checked_rows(
    data: bytes, layout: CsvLayout, encoding: str
) -> Iterator[tuple[int, list[str] | Flaw]]:
    """Each row with its line in the block, but for padding: empty cells, none of them quoted."""
    width, valid = len(layout.names), is_utf8(data)
    for number, cells, text in layout.dialect.rows(data):
        line = number + layout.uncounted_lines
        error: Callable[[str], InputError]
        if not valid and not is_utf8(text.encode(errors="surrogateescape")):
            error = functools.partial(undecodable, encoding=encoding)
        elif cells is None:
            error = stray_quote
        elif len(cells) == width:
            if any(cells) or layout.dialect.has_quote(text):
                yield line, cells
            continue
        elif not "".join(cells).strip():
            continue
        elif len(cells) > width and not any(cells[width:]):  # a delimiter ends the line
            yield line, cells
            continue
        else:
            error = functools.partial(_ragged, len(cells), layout)
        yield line, Flaw(line, text.rstrip("\r\n"), error)


def stray_quote(where: str) -> InputError:
    return InputError(
        f"{where}: a quoted field is not closed, or goes on after its closing quote. {QUOTE_REMEDY}"
    )


def _ragged(count: int, layout: CsvLayout, where: str) -> InputError:
    names = ", ".join(layout.names[:5])[:80] + ", ..." * (len(layout.names) > 5)
    hint = ', or decimal="," if the comma is a decimal mark' * (len(layout.names) == 1)
    if count > len(layout.names):
        hint += ". If the header lacks a name, pass them all as header=, with skip_rows="
    return InputError(
        f"{where}: the row has {count} field{'s' * (count != 1)}, but the table has "
        f"{len(layout.names)} ({names}). Correct the row, or leave bad rows out with "
        f"skip_bad_records. If the columns are wrong, pass delimiter= or skip_rows={hint}."
    )
