"""Reading a piece of a CSV file whose layout and types are known."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv.asides import cleaned
from nbmapreduce.formats.csv.columns import ColumnType
from nbmapreduce.formats.csv.conversion import convert
from nbmapreduce.formats.csv.dialect import Quoting
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.parsing import TEXT, Flaw, checked_rows, parse_block
from nbmapreduce.formats.csv.standard import finish_record, standard
from nbmapreduce.formats.files.hive import FolderColumns, repeated
from nbmapreduce.formats.files.splits import Piece, Reader
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.read.blocks import (
    BlockPosition,
    BlockStart,
    finish_line,
    joined_blocks,
    read_blocks,
)
from nbmapreduce.formats.tables.convert import Values, dict_batch, python_values
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Origin
from nbmapreduce.records.ports import Reading, needed_fields

BLOCKS_AT_ONCE = 6  # which Arrow parses faster than one by one


class CsvDetail(NamedTuple):
    layout: CsvLayout
    anchor: int
    extras: FolderColumns
    has_asides: bool
    record_per_line: bool  # the scan has checked the quotes, so any LF ends a record


@dataclasses.dataclass(frozen=True)
class CsvOrigin(Origin):
    position: BlockStart
    data: bytes = dataclasses.field(repr=False)
    layout: CsvLayout

    @functools.cached_property
    def lines(self) -> Sequence[int]:
        rows = checked_rows(self.data, self.layout, "utf-8")
        return [line for line, row in rows if not isinstance(row, Flaw)]

    def locate(self, row: int) -> str:
        return self.position.where(self.lines[row])


@dataclasses.dataclass(frozen=True)
class CsvReader(Reader):
    options: CsvOptions
    types: Mapping[str, ColumnType]  # every file's columns, in the order of the records' keys

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        shared = attrgetter("detail.layout", "detail.extras", "detail.record_per_line")
        for (layout, extras, by_line), alike in itertools.groupby(pieces, shared):
            if layout.names:
                yield from self._read(alike, layout, extras, by_line, reading)
            else:
                reading.advance(sum(piece.size for piece in alike))

    def _blocks(
        self, pieces: Iterable[Piece], layout: CsvLayout, by_line: bool, reading: Reading
    ) -> Iterator[tuple[bytes, BlockStart]]:
        dialect, encoding = layout.dialect, self.options.encoding
        finish = finish_line if by_line else functools.partial(finish_record, dialect)
        at_once = BLOCKS_AT_ONCE if by_line else 1

        def each() -> Iterator[tuple[bytes, BlockPosition]]:
            for piece in pieces:
                _, anchor, _, has_asides, _ = piece.detail
                found = read_blocks(
                    piece, encoding, reading.advance, finish, anchor, at_once=at_once
                )
                for data, position, _ in found:
                    data = cleaned(data, layout).data if has_asides else standard(data, dialect)
                    yield (
                        data if data.endswith(b"\n") or b"\n" not in data else data + b"\n",
                        position,
                    )

        def may_join(data: bytes) -> bool:  # an open quote would run on into the next file
            return data.endswith(b"\n") and dialect.quoting(data) is Quoting.SOUND

        return joined_blocks(each(), may_join)

    def _read(
        self,
        pieces: Iterable[Piece],
        layout: CsvLayout,
        extras: FolderColumns,
        by_line: bool,
        reading: Reading,
    ) -> Iterator[Batch]:
        names = needed_fields(list(dict.fromkeys([*self.types, *extras])), reading)
        wanted, decimal = self._wanted(layout, set(names))
        for data, position in self._blocks(pieces, layout, by_line, reading):
            count, cells, flaws = parse_block(data, layout, self.options, wanted, decimal, by_line)
            origin = CsvOrigin(position.path, position, data, layout)
            values, misfits = self._convert(cells)
            flaws += [Flaw(origin.lines[row], *misfit) for row, misfit in misfits.items()]
            for flaw in sorted(flaws, key=lambda flaw: flaw.line):
                where = position.where(flaw.line)
                reading.bad_record(flaw.error(where), flaw.text, where)
            if count == len(misfits):
                continue
            columns = {
                n: values[n] if n in values else self._absent(n, extras, count) for n in names
            }
            batch = dict_batch(columns, count).at(origin)
            if misfits:
                batch = batch.select(np.setdiff1d(np.arange(count), list(misfits)))
            shares = max(round(len(data) / blocks.BLOCK), 1) if by_line else 1
            yield from batch.pieces(math.ceil(len(batch) / shares))

    def _wanted(self, layout: CsvLayout, names: set[str]) -> tuple[dict[str, pa.DataType], str]:
        """The columns to parse, each in its type if Arrow can, and the decimal mark for those."""
        # A cell that does not fit its declared type is an error, whether or not the job uses it.
        types = {
            name: column
            for name in layout.names
            if (column := self.types.get(name))
            and (name in names or (column.declared and column.kind is not str))
        }
        decimal = next((c.decimal for c in types.values() if c.plain and c.kind is float), ".")
        return {
            name: codec.SCALAR_TYPES[c.kind]
            if c.plain and (c.kind is int or c.decimal == decimal)
            else TEXT
            for name, c in types.items()
        }, decimal

    def _convert(
        self, cells: Mapping[str, Values]
    ) -> tuple[dict[str, Values], dict[int, tuple[str, Callable[[str], InputError]]]]:
        """The columns, and for each row that has one, a cell that does not fit and its error."""
        values: dict[str, Values] = dict(cells)
        misfits: dict[int, tuple[str, Callable[[str], InputError]]] = {}
        for name, column in cells.items():
            if self.types[name].kind is not str and getattr(column, "type", TEXT) == TEXT:
                values[name], rows = convert(column, self.types[name], self.options)
                for row in rows:
                    cell = python_values(column[row : row + 1])[0]
                    misfits.setdefault(row, (cell, functools.partial(self._misfit, name, cell)))
        return values, misfits

    def _misfit(self, name: str, cell: str, where: str) -> InputError:
        kind = self.types[name].kind
        options = "dayfirst=, date_format=" if kind in (date, datetime) else "decimal="
        return InputError(
            f"{where}: {brief(cell)} in the column {name!r} cannot be read as {kind.__name__}. "
            f"Correct it, change types=, {options} or missing=, or leave bad rows out with "
            "skip_bad_records."
        )

    def _absent(self, name: str, extras: FolderColumns, count: int) -> Values:
        if name in extras:
            return repeated(*extras[name], count)
        return pa.nulls(count, codec.SCALAR_TYPES.get(self.types[name].kind, pa.null()))
