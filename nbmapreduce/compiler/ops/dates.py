"""Dates and times: parsing those of a fixed width, and reading their parts."""

import calendar
import datetime
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from nbmapreduce.compiler import python
from nbmapreduce.compiler.ops.numbers import COMPARISONS
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.times import Times
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Numbers, Texts, Vector
from nbmapreduce.records.codec import to_numpy

_EXAMPLES = 8  # rows in which to look for one that Python can parse
_DAY = 86_400
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "H": 2, "M": 2, "S": 2}
_CLOCK = {"H": (24, 3600), "M": (60, 60), "S": (60, 1)}  # how many there are, and their seconds
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?:(:\d\d)(\.\d{1,6})?)?(Z|[+-]\d\d:\d\d)?)?")
# The directives of `strftime` that show nothing finer than a unit.
_UNIT_DIRECTIVES = {"D": "%aAbBdFGjmuUVwWyY", "h": "HIp", "m": "M"}


def _examples(parse: Callable[[str], Any], a: Texts) -> Iterator[tuple[str, Any]]:
    for text in Texts(a.array[:_EXAMPLES]).objects():
        with suppress(ValueError, re.error):
            yield text, parse(text)


class _Layout:
    """Reads the rows that are laid out as an example is, from left to right."""

    def __init__(self, a: Texts, example: bytes) -> None:
        offsets, data = a.bytes
        starts = np.minimum(offsets[:-1], len(data) - len(example))
        self._columns = sliding_window_view(data, len(example))[starts].T.copy()
        self._example, self._place = example, 0
        self.doubtful: Mask = np.diff(offsets) != len(example)
        self.parts: dict[str, Indexes] = {}

    def read(self, form: str) -> bool:
        """Whether the format is one of fixed widths."""
        for directive, literal, following in re.findall(r"(?s)(?:%(.?)|(.))(?=(.?.?))", form):
            rest = self._example[self._place :]
            if literal:
                self._expect(literal.encode())
            elif directive in _DIGITS:
                self.parts[directive] = self._number(_DIGITS[directive])
            elif directive == "b":
                self.parts[directive] = self._month()
            elif directive == "f" and following in ("", "%z", "Z"):
                width = min(len(rest) - len(rest.lstrip(b"0123456789")), 6)
                self.parts[directive] = self._number(width) * 10 ** (6 - width)
            elif directive == "z" and not following:
                self._expect(rest)
            else:
                return False
        return self._place == len(self._example)

    def _next(self, count: int) -> np.ndarray:
        self._place += count
        return np.asarray(self._columns[self._place - count : self._place])

    def _expect(self, text: bytes) -> None:
        for column, byte in zip(self._next(len(text)), text, strict=False):
            self.doubtful |= column != byte

    def _number(self, width: int) -> Indexes:
        number = np.zeros(len(self.doubtful), np.int64)
        for digit in self._next(width) - np.uint8(ord("0")):
            self.doubtful |= digit > 9
            number = 10 * number + digit
        return np.asarray(number)

    def _month(self) -> Indexes:
        names = [name.encode() for name in calendar.month_abbr[1:]]
        letters, month = self._next(3), np.zeros(len(self.doubtful), np.int64)
        if set(map(len, names)) == {3} and len(letters) == 3:
            for number, name in enumerate(names, 1):
                month[(letters == np.frombuffer(name, np.uint8)[:, None]).all(axis=0)] = number
        return month


def _parse(a: Texts, form: str, text: str, example: datetime.date) -> Outcome:
    layout = _Layout(a, text.encode())
    if not layout.read(form):
        return None
    parts, doubtful = layout.parts, layout.doubtful
    if "d" not in parts or len({"Y", "y"} & {*parts}) != 1 or len({"m", "b"} & {*parts}) != 1:
        return None
    year = parts["Y"] if "Y" in parts else parts["y"] + np.where(parts["y"] < 69, 2000, 1900)
    month = parts["m" if "m" in parts else "b"]
    doubtful |= (year < 1) | (month < 1) | (month > 12)
    months = np.where(doubtful, 12 * example.year, 12 * year + month - 1)
    earliest = int(months.min())
    firsts = (np.arange(earliest, months.max() + 2) - 12 * 1970).astype("M8[M]").astype("M8[D]")
    starts = firsts.view(np.int64)
    days = starts[months - earliest] + parts["d"] - 1
    doubtful |= (parts["d"] < 1) | (days >= starts[months - earliest + 1])
    if not isinstance(example, datetime.datetime):
        return Times(np.where(doubtful, 0, days).view("M8[D]")), doubtful
    seconds = days * _DAY
    for name, (count, length) in _CLOCK.items():
        if name in parts:
            doubtful |= parts[name] >= count
            seconds += parts[name] * length
    values = np.where(doubtful, 0, seconds * 10**6 + parts.get("f", 0))
    return Times(values.view("M8[us]"), example.tzinfo), doubtful


@op("datetime.datetime.strptime({}, {})", "str, =str")
def parse_formatted(a: Texts, form: str) -> Outcome:
    if "%d" not in form:
        return None
    for text, example in _examples(lambda text: datetime.datetime.strptime(text, form), a):
        # With an unpadded number, an example would show its time zone in the wrong place.
        alone = _Layout(Texts(pa.array([text], pa.string())), text.encode())
        if alone.read(form) and not alone.doubtful.any():
            return _parse(a, form, text, example)
    return None


def _parse_iso(kind: type[datetime.date], a: Texts) -> Outcome:
    example = next(_examples(kind.fromisoformat, a), None)
    if example is None or (found := _ISO.fullmatch(example[0])) is None:
        return None
    pieces = zip(found.groups(), (f"{found[1]}%H:%M", ":%S", ".%f", "%z"), strict=True)
    return _parse(a, "%Y-%m-%d" + "".join(form for present, form in pieces if present), *example)


for _kind in datetime.date, datetime.datetime:
    op(f"datetime.{_kind.__name__}.fromisoformat({{}})", "str")(partial(_parse_iso, _kind))


@op("datetime.datetime.fromtimestamp({})", "number")
@op("datetime.datetime.fromtimestamp({}, {})", "number, =zone")
@op("datetime.datetime.fromtimestamp({}, tz={})", "number, =zone")
def from_seconds(a: Vector, zone: datetime.timezone | None = None) -> Outcome:
    doubtful = ~((a.numbers() >= 2 * _DAY) & (a.numbers() < 2**32))
    fractions, whole = np.modf(np.where(doubtful, 2 * _DAY, a.numbers()))
    seconds = whole.astype(np.int64)
    coded = pc.dictionary_encode(pa.array(seconds // _DAY))
    days, codes = to_numpy(coded.dictionary), to_numpy(coded.indices)
    if len(days) > 64 + a.size // 8 or (zone and zone.utcoffset(None).microseconds):
        return None
    # The clocks are left to Python from a day before they change until a day after.
    offsets = np.array([[_offset(day + k, zone) for k in range(-1, 3)] for day in days.tolist()])
    doubtful |= (offsets != offsets[:, :1]).any(axis=1)[codes]
    values = (seconds + offsets[codes, 0]) * 10**6 + np.rint(fractions * 1e6).astype(np.int64)
    return Times(values.view("M8[us]"), zone), doubtful


def _offset(day: int, zone: datetime.timezone | None) -> int:
    """How many seconds the zone, or else this machine, is ahead of UTC as the day begins."""
    clock = datetime.datetime.fromtimestamp(day * _DAY, zone).replace(tzinfo=datetime.UTC)
    return int(clock.timestamp()) - day * _DAY


@op("field({}, {})", "time, =str")
def part(a: Times, name: str) -> Outcome:
    clock = ("hour", "minute", "second") if a.kind is datetime.datetime else ()
    if name not in ("year", "month", "day", *clock):
        return None
    return Numbers(to_numpy(pc.call_function(name, [a.naive()])))


@op("{}.weekday()", "time")
def weekday(a: Times) -> Outcome:
    return Numbers(to_numpy(pc.day_of_week(a.naive())))


@op("{}.date()", "time")
def day_of(a: Times) -> Outcome:
    return Times(a.values.astype("M8[D]")) if a.kind is datetime.datetime else None


def _once_for_each(unit: str, operation: str, a: Times, *constants: Any) -> Outcome:
    """For an operation that sees nothing finer than the unit, Python sees each of those once."""
    coded = pc.dictionary_encode(pa.array(a.values.astype(f"M8[{unit}]").view(np.int64)))
    if 2 * len(coded.dictionary) > a.size:
        return None
    distinct = to_numpy(coded.dictionary).view(f"M8[{unit}]").astype(a.values.dtype)
    arguments = [Times(distinct, a.zone).objects(), *constants]
    varying = (True, *(False for _ in constants))
    results, failed = python.each(operation, arguments, varying, len(distinct))
    return None if failed else typed(Objects(results)).take(to_numpy(coded.indices))


@op("{}.strftime({})", "time, =str")
@op("format({}, {})", "time, =str")
def show(a: Times, form: str) -> Outcome:
    finer = set(re.findall(r"(?s)%(.?)", form))
    for unit, directives in _UNIT_DIRECTIVES.items():
        if form and not (finer := finer - set(directives)):
            return _once_for_each(unit, "{}.strftime({})", a, form)
    return None


def _of_days(operation: str, a: Times) -> Outcome:
    return _once_for_each("D", operation, a) if a.kind is datetime.date else None


for _operation in "{}.isocalendar()", "{}.isoweekday()", "{}.toordinal()":
    op(_operation, "time")(partial(_once_for_each, "D", _operation))
for _operation in "{}.isoformat()", "str({})", "format({})":
    op(_operation, "time")(partial(_of_days, _operation))


def _compare(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Outcome:
    kinds, zones, values = zip(*map(_comparable, (a, b)), strict=True)
    return Numbers(function(*values)) if kinds[0] is kinds[1] and zones == (None, None) else None


def _comparable(a: Times | datetime.date) -> tuple[type, datetime.tzinfo | None, Any]:
    if isinstance(a, Times):
        return a.kind, a.zone, a.values
    zone = getattr(a, "tzinfo", None)
    return type(a), zone, None if zone else np.datetime64(a)


for _symbol, _function in COMPARISONS.items():
    op(f"{{}} {_symbol} {{}}", "time, time", "time, =moment", "=moment, time")(
        partial(_compare, _function)
    )


@op("bool({})", "time")
def is_true(a: Times) -> Outcome:
    return Constant(True, a.size)
