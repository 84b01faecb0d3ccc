"""Parsed JSON objects, of which only the fields that the job names are decoded."""

import dataclasses
import operator
from collections.abc import Collection, Mapping
from itertools import compress, repeat
from typing import Any

import numpy as np

from nbmapreduce.compiler.vectors.convert import Piece, merge, other_rows
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Vector, pick
from nbmapreduce.records import json_lines
from nbmapreduce.records.json_lines import MISSING, Projection

MOST_FIELDS = 64
MOST_NESTED = 4  # each subset of them has its own projection

Field = tuple[Vector, Mask | None]  # the values, and the rows that lack one


class JsonFields:
    """A guess at the fields that will be read. A wrong guess costs time and nothing else."""

    def __init__(self, texts: Collection[str] = (), nested: Collection[str] = ()) -> None:
        self._keys = [
            text for text in sorted(texts) if text.isprintable() and not {*text} & {*'"\\'}
        ]
        self._nested = frozenset([key for key in self._keys if key in nested][:MOST_NESTED])
        self.whole = not 0 < len(self._keys) <= MOST_FIELDS  # or the job was seen to need that

    def loads(self, lines: Vector) -> Vector:
        """`json.loads`. Rows that raise come back as FAILED."""
        pieces: list[Piece] = []
        odd = np.arange(lines.size)
        if not self.whole:
            projection = json_lines.projection_of(tuple(self._keys), self._nested)
            objects = None if lines.boxed else projection.decode_regular(lines.arrow())
            objects, bad = (objects, []) if objects else projection.decode(lines.objects())
            documents = Documents(_Decoded(lines, (), projection, objects, self))
            if not bad:
                return documents
            self.whole = 2 * len(bad) > lines.size
            rows, odd = other_rows(lines.size, bad), np.array(bad)
            pieces.append((rows, documents.gather(rows)))
        values, errors = json_lines.decode_lines((lines.take(odd) if pieces else lines).objects())
        parsed = other_rows(len(values), list(errors))
        good = Objects(values).gather(parsed) if errors else Objects(values)
        return merge([*pieces, (odd[parsed], good)], lines.size)


@dataclasses.dataclass
class _Decoded:
    """The objects that `keys` lead to in each line."""

    lines: Vector
    keys: tuple[str, ...]
    projection: Projection
    objects: list[Any]
    wanted: JsonFields
    fields: dict[str, Field] = dataclasses.field(default_factory=dict)

    def field(self, key: str) -> Field:
        if key not in self.fields:
            self.fields[key] = self._column(key)
        return self.fields[key]

    def _column(self, key: str) -> Field:
        column, missing = Objects(self.projection.column(self.objects, key)), None
        if type(MISSING) in column.kinds:
            missing = _are(column.values, MISSING)
        if inner := self.projection.inner.get(key):
            return self._nested(key, inner, column, missing), missing
        if missing is None:
            column.arrow()  # converting all is cheaper than picking some
            return column, None
        if missing.all():
            return Constant(None, column.size), missing
        values = list(compress(column.values, (~missing).tolist()))
        present = Objects(values, column.kinds - {type(MISSING)})
        present.arrow()
        return present.take(np.maximum(np.cumsum(~missing) - 1, 0)), missing

    def _nested(self, key: str, inner: Projection, column: Objects, missing: Mask | None) -> Vector:
        keys = *self.keys, key
        if column.kinds == {inner.shape}:
            return Documents(_Decoded(self.lines, keys, inner, column.values, self.wanted))
        absent = _are(column.values, None) | (False if missing is None else missing)
        rows, others = np.flatnonzero(~absent), np.flatnonzero(absent)
        found = _Decoded(self.lines.take(rows), keys, inner, pick(column.values, rows), self.wanted)
        return merge([(rows, Documents(found)), (others, Constant(None, len(others)))], column.size)


def _are(values: list[Any], value: Any) -> Mask:
    return np.fromiter(map(operator.is_, values, repeat(value)), bool, len(values))


class Documents(Vector):
    """`edits` are the fields that have been assigned since, in that order, after any `removed`."""

    stays_apart = True

    def __init__(
        self,
        decoded: _Decoded,
        rows: Indexes | None = None,
        edits: Mapping[str, Vector] | None = None,
        removed: frozenset[str] = frozenset(),
    ) -> None:
        self._decoded, self._rows, self._edits = decoded, rows, edits or {}
        self.removed = removed
        self.size = decoded.lines.size if rows is None else len(rows)

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([dict])

    def field(self, key: str) -> Field | None:
        """None if the field was not decoded."""
        if key in self._edits:
            return self._edits[key], None
        if key not in self._decoded.projection.slots or key in self.removed:
            return None
        values, missing = self._decoded.field(key)
        if self._rows is None:
            return values, missing
        return values.take(self._rows), None if missing is None else missing[self._rows]

    def updated(self, fields: Mapping[str, Vector]) -> "Documents":
        return Documents(self._decoded, self._rows, {**self._edits, **fields}, self.removed)

    def without(self, key: str) -> "Documents":
        edits = {name: column for name, column in self._edits.items() if name != key}
        return Documents(self._decoded, self._rows, edits, self.removed | {key})

    def blank(self) -> Mask:
        """The rows that have none of the fields that were decoded."""
        objects, nothing = self._decoded.objects, self._decoded.projection.shape()
        found = np.fromiter(map(operator.eq, objects, repeat(nothing)), bool, len(objects))
        return found if self._rows is None else found[self._rows]

    def objects(self) -> list[Any]:
        decoded = self._decoded
        decoded.wanted.whole |= 2 * self.size > decoded.lines.size
        lines = decoded.lines if self._rows is None else decoded.lines.take(self._rows)
        values = json_lines.decode_lines(lines.objects())[0]
        for key in decoded.keys:
            values = [value[key] for value in values]
        for key in self.removed:
            for value in values:
                value.pop(key, None)
        for key, column in self._edits.items():
            for value, item in zip(values, column.objects(), strict=True):
                value[key] = item
        return values

    def gather(self, rows: Indexes) -> Vector:
        edits = {key: column.take(rows) for key, column in self._edits.items()}
        rows = rows if self._rows is None else self._rows[rows]
        return Documents(self._decoded, rows, edits, self.removed)
