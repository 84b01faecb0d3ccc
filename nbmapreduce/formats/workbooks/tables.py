"""The table in a sheet's rows. Titles, totals and repeated headers are treated as in CSV."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.asides import MOST_FOOTNOTES, TOTAL
from nbmapreduce.formats.csv.titles import Row, count_titles, is_label
from nbmapreduce.formats.tables.inference import distinct_names

BATCH_CELLS = 20_000
SAMPLE_ROWS = 60
NumberedRow: TypeAlias = tuple[int, Sequence[Any]]
_NUMBERS = (int, float)


def notify(text: str) -> None:
    task().warnings.append(text)


class SheetTable:
    def __init__(self, path: str, finds_titles: bool, keep_rows: bool, records: range) -> None:
        """`records` has the numbers of the rows that are records even if they are empty."""
        self._records = records
        self._path, self._finds_titles, self._keep_rows = path, finds_titles, keep_rows
        self._rows = 0
        self._sums: dict[str, float] = {}
        self._surplus = Counter[str]()  # of a column's numbers over its text
        self._first_text: dict[str, tuple[int, str]] = {}

    def batches(self, rows: Iterator[NumberedRow]) -> Iterator[tuple[list[int], list[Any]]]:
        """Row numbers and records, from the rows that are not empty."""
        if not (first := list(itertools.islice(rows, SAMPLE_ROWS))):
            return
        first = self._from_header(first)
        # Margins, which have neither a name nor values, are no columns.
        used = sorted({at for _, row in first for at in _filled(row)})
        (top, header), *body = self._fitted(iter(first), used)
        names = distinct_names(["" if cell is None else str(cell).strip() for cell in header])
        if not all(map(is_label, names)):
            notify(f"{self._path} has numbers in its header, {brief(names)}. It may be a row.")
        rows = itertools.chain(body, self._fitted(rows, used))
        if self._records:
            rows = self._with_empty_records(rows, top, len(names))
        if not self._keep_rows and len(names) > 1:
            rows = self._without_header(rows, header)
        size = BATCH_CELLS // len(names) + MOST_FOOTNOTES + 1
        some = list(itertools.islice(rows, size))
        while some:
            following = list(itertools.islice(rows, size))
            if len(following) < size:  # a total and its footnotes stay together
                some, following = some + following, []
            if following or self._keep_rows:
                self._tally(names, some)
            else:
                at = _above_footnotes(some)
                self._tally(names, some[:at])
                if self._is_total(names, *some[at]):
                    del some[at]
                self._tally(names, some[at:])
            if some:
                records = [dict(zip(names, row, strict=True)) for _, row in some]
                yield [number for number, _ in some], records
            some = following
        self._point_out_text()

    def _from_header(self, rows: list[NumberedRow]) -> list[NumberedRow]:
        titles = count_titles(_as_text(rows)) if self._finds_titles and len(rows) > 1 else 0
        if titles:
            notify(
                f"{self._path}: row {rows[titles][0]} is taken as the header, and the rows above "
                "it as titles. skip_rows= says otherwise."
            )
        return rows[titles:]

    def _fitted(self, rows: Iterator[NumberedRow], used: list[int]) -> Iterator[NumberedRow]:
        for number, row in rows:
            if not len(row) == len(used) == used[-1] + 1:
                if extra := set(_filled(row)).difference(used):
                    raise InputError(
                        f"{self._path}, row {number}: column {min(extra) + 1} has a value but "
                        "no name. Give it one in the header, or clear the cell."
                    )
                row = tuple(row[at] if at < len(row) else None for at in used)
            yield number, row

    def _with_empty_records(
        self, rows: Iterator[NumberedRow], above: int, width: int
    ) -> Iterator[NumberedRow]:
        def empty(stop: int) -> Iterator[NumberedRow]:
            numbers = range(max(above + 1, self._records.start), min(stop, self._records.stop))
            return zip(numbers, itertools.repeat((None,) * width))

        for number, row in rows:
            yield from empty(number)
            yield number, row
            above = number
        yield from empty(self._records.stop)

    def _without_header(
        self, rows: Iterator[NumberedRow], header: Sequence[Any]
    ) -> Iterator[NumberedRow]:
        repeats = []
        for number, row in rows:
            if row == header:
                repeats.append(number)
            else:
                yield number, row
        if repeats:
            notify(
                f"{self._path}: left out the rows {brief(repeats)}, which repeat the header. "
                "If they are data, pass keep_rows=True."
            )

    def _tally(self, names: list[str], rows: list[NumberedRow]) -> None:
        self._rows += len(rows)
        columns = zip(*(row for _, row in rows), strict=True)
        for name, cells in zip(names, columns, strict=False):
            numbers = [cell for cell in cells if type(cell) in _NUMBERS]
            texts = [at for at, cell in enumerate(cells) if type(cell) is str]
            self._sums[name] = self._sums.get(name, 0) + sum(numbers)
            self._surplus[name] += len(numbers) - len(texts)
            if texts:
                self._first_text.setdefault(name, (rows[texts[0]][0], cells[texts[0]]))

    def _is_total(self, names: list[str], number: int, row: Sequence[Any]) -> bool:
        """Whether it is labelled so, and at least half of its numbers are their columns' sums."""
        labels = [cell for cell in row if isinstance(cell, str) and cell.strip(" -")]
        matches = [
            math.isclose(cell, self._sums.get(name, 0))
            for name, cell in zip(names, row, strict=True)
            if type(cell) in _NUMBERS and cell
        ]
        if len(labels) != 1 or not TOTAL.fullmatch(labels[0]) or not matches:
            return False
        where = f"{self._path}, row {number}"
        if self._rows > 1 and 2 * sum(matches) >= len(matches):
            notify(
                f"{where}: left out the total, {brief(row)}. If it is data, pass keep_rows=True."
            )
            return True
        notify(
            f"{where}: {brief(row)} is read as data, since it is not the sum of several rows "
            "above it. If it is a summary, leave it out with filter."
        )
        return False

    def _point_out_text(self) -> None:
        for name, (number, cell) in self._first_text.items():
            if self._surplus[name] > 0:
                notify(
                    f"{self._path}, row {number}: the column {name!r} is mostly numbers, but "
                    f"{brief(cell)} is text, and stays so. Convert or filter such cells."
                )


def _filled(row: Sequence[Any]) -> list[int]:
    return [at for at, cell in enumerate(row) if cell is not None]


def _above_footnotes(rows: Sequence[NumberedRow]) -> int:
    last = range(len(rows))[::-1][: MOST_FOOTNOTES + 1]
    return next((at for at in last if len(_filled(rows[at][1])) > 1), last[0])


def _as_text(rows: Sequence[NumberedRow]) -> list[Row]:
    """As they would be if the sheet were saved as CSV, without its margins."""
    used = sorted({at for _, row in rows for at in _filled(row)})
    texts, previous = [], rows[0][0] - 1
    for number, row in rows:
        cells = [str(row[at]) if at < len(row) and row[at] is not None else "" for at in used]
        width = used.index(_filled(row)[-1]) + 1
        texts.append(Row(cells, number, number + 1, number > previous + 1, width))
        previous = number
    return texts
