"""Parsed JSON objects, of which only the fields that the job names are decoded."""

import dataclasses
import operator
from collections.abc import Mapping
from itertools import repeat
from typing import Any

import numpy as np

from nbmapreduce.compiler.unopened import Objects
from nbmapreduce.compiler.vectors import Indexes, Mask, Vector
from nbmapreduce.records import json_lines


@dataclasses.dataclass
class Wanted:
    """A guess at the fields that will be read. A wrong guess costs time and nothing else."""

    fields: tuple[str, ...]
    whole: bool = False  # the job was seen to need whole objects


class Documents(Vector):
    stays_apart = True

    def __init__(
        self, lines: Vector, columns: Mapping[str, Objects], rows: Indexes | None, wanted: Wanted
    ) -> None:
        self.lines, self.size = lines, lines.size
        self._columns, self._rows, self._wanted = columns, rows, wanted

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([dict])

    def field(self, key: str) -> tuple[Vector, Mask | None] | None:
        """The values and the rows that lack one, or None if the field was not decoded."""
        if (column := self._columns.get(key)) is None:
            return None
        values = column if self._rows is None else column.take(self._rows)
        if type(json_lines.MISSING) not in column.kinds:
            column.arrow()  # converting all is cheaper than picking some
            return values, None
        missing = map(operator.is_, values.objects(), repeat(json_lines.MISSING))
        return values, np.fromiter(missing, bool, self.size)

    def objects(self) -> list[Any]:
        decoded = max((column.size for column in self._columns.values()), default=self.size)
        self._wanted.whole |= 2 * self.size > decoded
        return json_lines.decode_lines(self.lines.objects())[0]

    def gather(self, rows: Indexes) -> Vector:
        within = rows if self._rows is None else self._rows[rows]
        return Documents(self.lines.take(rows), self._columns, within, self._wanted)
