"""A column of text as values of its type."""

import contextlib
import functools
import re
from collections.abc import Callable
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from time import tzname as local_zone_names
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.formats.csv.columns import ColumnType
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.spellings import NUMERIC_DATE, tidied, trimmed, with_point
from nbmapreduce.formats.tables.arrays import texts
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records import codec

_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0"], False
)
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?")
_MISFIT = object()


def convert(cells: Values, column: ColumnType, options: CsvOptions) -> tuple[Values, list[int]]:
    """The values, and the rows whose cells do not fit, which only a declared type can have."""
    if isinstance(cells, list):
        if column.plain:
            kind, missing = column.kind, options.missing
            return [None if c in missing else kind(c.replace(",", ".")) for c in cells], []
        cells = texts(cells)
    if column.kind in (int, float):
        cells = _present(cells, column.kind, options)
        pattern = f"^({_number_pattern(column.kind, column.decimal).pattern})$"
        if not column.declared or not pc.match_substring_regex(cells, pattern).false_count:
            with contextlib.suppress(pa.ArrowInvalid):  # such as an int of 25 digits
                return with_point(cells, column.decimal).cast(codec.SCALAR_TYPES[column.kind]), []
    coded = cells.dictionary_encode(null_encoding="encode")
    parse = _parser(column, options)
    written = coded.dictionary
    if column.kind not in (int, float):
        written = _present(written, column.kind, options)
    distinct = [_parsed(parse, cell) for cell in codec.decode(written)]
    misfits = []
    if any(value is _MISFIT for value in distinct):
        flags = pa.array([value is _MISFIT for value in distinct])
        misfits = pc.indices_nonzero(flags.take(coded.indices)).to_pylist()
        distinct = [None if value is _MISFIT else value for value in distinct]
    array = _exact_array(distinct, column.kind)
    if array is None:
        return list(map(distinct.__getitem__, codec.decode(coded.indices))), misfits
    return array.take(coded.indices), misfits


def _present(cells: pa.Array, kind: type, options: CsvOptions) -> pa.Array:
    """Without padding, and with null for each missing one."""
    cells = tidied(cells) if kind in (int, float, Decimal) else trimmed(cells)
    return pc.if_else(pc.is_in(cells, texts(options.missing)), None, cells)


def _parsed(parse: Callable[[str], Any], cell: str | None) -> Any:
    try:
        return None if cell is None else parse(cell)
    except (ValueError, KeyError, ArithmeticError):
        return _MISFIT


def _exact_array(values: list[Any], kind: type) -> pa.Array | None:
    if kind is date:
        return pa.array(values, pa.date32())
    if kind is datetime and not any(value and value.tzinfo for value in values):
        return pa.array(values, pa.timestamp("us"))
    return codec.encode_native(values)


@functools.lru_cache
def _number_pattern(kind: type, decimal: str) -> re.Pattern[str]:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
    if kind is int:
        return re.compile(f"[-+]?{whole}({mark}0*)?")
    finite = f"({whole}({mark}[0-9]*)?|{mark}[0-9]+)([eE][-+]?[0-9]+)?"
    return re.compile(f"[-+]?({finite}|(?i:nan|inf|infinity))")


def _parser(column: ColumnType, options: CsvOptions) -> Callable[[str], Any]:
    if column.kind is bool:
        return lambda cell: _BOOLEANS[cell.lower()]
    if column.kind in (date, datetime):
        return functools.partial(_moment, column, options.date_format)
    return functools.partial(_number, column)


def _number(column: ColumnType, cell: str) -> int | float | Decimal:
    if not _number_pattern(column.kind, column.decimal).fullmatch(cell):
        raise ValueError(cell)
    cell = (
        cell.replace(",", "") if column.decimal == "." else cell.replace(".", "").replace(",", ".")
    )
    number: int | float | Decimal = column.kind(
        cell.partition(".")[0] if column.kind is int else cell
    )
    return number


def _moment(column: ColumnType, date_format: str | None, cell: str) -> date | datetime:
    if date_format:
        moment = datetime.strptime(cell, date_format)
    else:
        try:
            moment = datetime.fromisoformat(cell)
        except ValueError:
            moment = _written_moment(cell, column.dayfirst)
    if column.kind is datetime:
        return moment
    if moment.time() != time():
        raise ValueError("a date would lose the time")
    return moment.date()


def _written_moment(cell: str, dayfirst: bool) -> datetime:
    from dateutil import parser

    # dateutil swaps the day and month of a date that does not fit, so it gets them in ISO's order.
    if match := NUMERIC_DATE.fullmatch(cell):
        day, month = (match[1], match[2]) if dayfirst else (match[2], match[1])
        year = int(match[3]) if len(match[3]) == 4 else datetime.strptime(match[3], "%y").year
        if clock := _CLOCK.fullmatch(match[4] or "0:00"):  # usual, and slow in dateutil
            hour, minute, second = (int(part or 0) for part in clock.group(1, 2, 3))
            if not clock[4] or 1 <= hour <= 12:
                hour = hour % 12 + 12 * (clock[4] == "PM") if clock[4] else hour
                return datetime(year, int(month), int(day), hour, minute, second)
        cell = f"{date(year, int(month), int(day))} {match[4] or ''}"
    elif match := re.match(r"(\d{4})[./-](\d\d?)[./-](\d\d?)(?!\d)", cell):
        cell = f"{date(*map(int, match.groups()))}{cell[match.end() :]}"
    elif not re.search(r"[A-Za-z]{3}", cell) or re.search(r"\d[./-]\d\d?[./-]\d", cell):
        raise ValueError(cell)
    # Parts that the cell leaves out come from the default, and so differ between these.
    one, other = (
        parser.parse(cell, default=datetime(y, m, m), tzinfos=_zone) for y, m in [(4, 1), (8, 3)]
    )
    if one != other:
        raise ValueError(cell)
    moment: datetime = one
    return moment


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    """The zone that a cell names. Left to itself, dateutil drops an unknown one with a warning."""
    from dateutil import tz

    zone: tzinfo | None = None
    if offset is not None:
        zone = tz.tzoffset(name, offset) if offset else tz.UTC
    elif name in local_zone_names:
        zone = tz.tzlocal()
    elif name:
        raise ValueError(name)
    return zone
