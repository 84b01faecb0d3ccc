"""Data as people look at it: the results of `head`, `describe` and `histogram`."""

import dataclasses
import shutil
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any, TypeVar

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.tables.convert import as_fields
from nbmapreduce.views.html import Table, View, render
from nbmapreduce.views.text import plural, shorten, text_table

SHOWN_ROWS = 200
SHOWN_COLUMNS = 50
TABLE_WIDTH = 240  # in characters, shared between the columns
CELL_WIDTH = 40
BAR_WIDTH = 40
_BLOCKS = " ▁▂▃▄▅▆▇█"

T = TypeVar("T")


def _shown(value: Any, width: int = CELL_WIDTH) -> str:
    """Text has quotes, so that "7" differs from 7 and "None" from None."""
    plain = isinstance(value, Decimal | timedelta) or hasattr(type(value), "isoformat")
    if type(value) is str:
        return shorten(repr(value[:width]), width)
    return shorten(str(value) if plain else brief(value), width)


def _printable(name: Any) -> str:
    return shorten(name, CELL_WIDTH) if type(name) is str and name.isprintable() else _shown(name)


def _rounded(value: Any, digits: int = 6) -> str:
    if value is None:
        return ""
    if type(value) is not float:
        return _shown(value, 26)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"


class Head(View, list[T]):
    """A list of records that shows as a table, with the columns of `to_pandas`."""

    def text(self) -> str:
        table = self._table()
        return "\n".join(filter(None, [_wrapped(table.columns, table.rows), table.note]))

    def html(self) -> str:
        return render("head.html", table=self._table())

    def _table(self) -> Table:
        rows = [as_fields(record) for record in self[:SHOWN_ROWS]]
        every = list(dict.fromkeys(name for row in rows for name in row))
        names = every[:SHOWN_COLUMNS]
        width = max(TABLE_WIDTH // max(len(names), 2), CELL_WIDTH)
        cells = [[_cell(row[n], width) if n in row else "" for n in names] for row in rows]
        note = {0: "No records", 1: "The first record"}.get(
            len(self), f"The first {len(self):,} records"
        )
        if len(rows) < len(self):
            note += f", of which {len(rows)} are shown"
        if len(names) < len(every):
            note += f"; {len(names)} of {len(every):,} columns"
        return Table(list(map(_printable, names)), cells, note=note)


def _cell(value: Any, width: int) -> object:
    """Numbers stay numbers, which a table aligns to the right."""
    small = type(value) is float or (type(value) is int and value.bit_length() <= 64)
    return value if small else _shown(value, width)


def _wrapped(columns: Sequence[str], rows: Sequence[Sequence[object]], repeated: int = 0) -> str:
    """A table in as many blocks as the terminal needs, each with the first `repeated` columns."""
    room, cells = shutil.get_terminal_size((120, 24)).columns, [columns, *rows]
    widths = [max(len(str(row[i])) for row in cells) + 2 for i in range(len(columns))]
    blocks: list[list[int]] = []
    for column in range(repeated, len(columns)):
        if not blocks or sum(widths[i] for i in blocks[-1]) + widths[column] - 2 > room:
            blocks.append(list(range(repeated)))
        blocks[-1].append(column)
    tables = ([[row[i] for i in block] for row in cells] for block in blocks)
    return "\n\n".join(text_table(list(map(str, table[0])), table[1:]) for table in tables)


@dataclasses.dataclass(frozen=True, repr=False)
class Histogram(View):
    """Bin `i` counts from `edges[i]` up to `edges[i + 1]`, which only the last bin includes."""

    edges: list[float]
    counts: list[int]
    left_out: int = 0  # None, NaN, and numbers outside the edges
    name: str = ""

    @property
    def note(self) -> str:
        left_out = f", and {self.left_out:,} missing or out of range" if self.left_out else ""
        return f"{plural(sum(self.counts), 'value')} in {plural(len(self.counts), 'bin')}{left_out}"

    @property
    def labels(self) -> list[str]:
        """The edges, with as few digits as tell them apart."""
        for digits in range(4, 18):
            labels = [_rounded(edge, digits) for edge in self.edges]
            if len(set(labels)) == len(set(self.edges)):
                break
        return labels

    @property
    def bars(self) -> list[tuple[str, int]]:
        spans = (f"{low} to {high}" for low, high in pairwise(self.labels))
        return list(zip(spans, self.counts, strict=True))

    def text(self) -> str:
        most = max(*self.counts, 1)
        rows = [[span, f"{n:,}", "█" * -(-BAR_WIDTH * n // most)] for span, n in self.bars]
        return f"{text_table([self.name or 'value', 'count', ''], rows)}\n{self.note}"

    def html(self) -> str:
        return render("histogram.html", histogram=self)


@dataclasses.dataclass(frozen=True)
class ColumnSummary:
    """None stands for a figure that such values do not have, as text has no mean."""

    type: str  # "int", or for a mixture "str | int", the most common first
    count: int  # of the values that are not missing
    missing: int  # None, NaN, or no such key in the row
    distinct: int | None
    min: Any
    max: Any
    mean: float | None
    median: float | None
    common: list[tuple[Any, int]]
    estimated: frozenset[str]  # the names of the figures that are not exact
    shape: list[int] = dataclasses.field(repr=False)  # a histogram from min to max, if any

    def figure(self, name: str) -> str:
        value = getattr(self, name)
        counted = name in ("count", "missing", "distinct") and value is not None
        return "~" * (name in self.estimated) + (f"{value:,}" if counted else _rounded(value))

    @property
    def bars(self) -> list[tuple[str, int]]:
        if self.shape:
            return [("", count) for count in self.shape]
        return [(_shown(value), count) for value, count in self.common]

    @property
    def commonest(self) -> list[str]:
        mark = "≥" * ("common" in self.estimated)
        return [f"{_shown(v, 20)} ({mark}{n:,})" for v, n in self.common[:3] if n > 1]


class Description(View, Mapping[str, ColumnSummary]):
    """A summary of each column, by its name."""

    FIGURES = ("count", "missing", "distinct", "min", "median", "mean", "max")

    def __init__(self, records: int, columns: dict[str, ColumnSummary], whole: bool) -> None:
        self.records, self._columns, self._whole = records, columns, whole

    def __getitem__(self, name: str) -> ColumnSummary:
        if name not in self._columns:
            raise NoSuchColumn(f"There is no column {name!r}. There are {brief(list(self))}.")
        return self._columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    @property
    def title(self) -> str:
        first = "" if self._whole else "the first "
        return f"{plural(self.records, 'record')}, {first}{plural(len(self), 'column')}"

    @property
    def note(self) -> str:
        return "~ and ≥ mark estimates." if any(c.estimated for c in self.values()) else ""

    @property
    def rows(self) -> list[tuple[str, ColumnSummary]]:
        return [(_printable(name), column) for name, column in self.items()]

    def text(self) -> str:
        rows = [
            [name, c.type, *map(c.figure, self.FIGURES), _spark(c.bars), ", ".join(c.commonest)]
            for name, c in self.rows
        ]
        table = rows and _wrapped(["column", "type", *self.FIGURES, "shape", "common"], rows, 1)
        return "\n".join(part for part in (self.title, table, self.note) if part)

    def html(self) -> str:
        return render("description.html", description=self)


class NoSuchColumn(UsageError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


def _spark(bars: list[tuple[str, int]]) -> str:
    most = max([1, *(count for _, count in bars)])
    return "".join(_BLOCKS[-(-8 * count // most)] for _, count in bars)
