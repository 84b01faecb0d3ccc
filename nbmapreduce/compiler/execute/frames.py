"""The variables of some rows, and what leaves a block that runs on them."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from nbmapreduce.compiler.vectors.convert import Piece, append
from nbmapreduce.compiler.vectors.editable import rejoined
from nbmapreduce.compiler.vectors.nested import Lists
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    Constant,
    Indexes,
    Numbers,
    Taken,
    Vector,
    where,
)
from nbmapreduce.records.grouping import stable_order

_FEW_PIECES = 4
EMITTED = -1  # the log of a block's own output. The others are named by their variables
OWNER = -1  # the variable that says whose turn each row is, for a `ByKey`


class Frame:
    """`rows` are the places of its rows in the outer frame. None stands for all of them."""

    def __init__(self, size: int, outer: "Frame | None" = None, rows: Indexes | None = None):
        self.size, self._outer, self._rows = size, outer, rows
        self.variables: dict[int, Vector] = {}

    def narrow(self, rows: Indexes) -> "Frame":
        """Rows in order, none twice."""
        return self if len(rows) == self.size else Frame(len(rows), self, rows)

    def get(self, number: int) -> Vector:
        """What was never assigned is FAILED."""
        if (found := self.variables.get(number)) is None:
            found = self._outer.get(number) if self._outer else Constant(FAILED, self.size)
            if self._rows is not None:
                found = _taken(found, self._rows)
            self.variables[number] = found
        return found

    def places(self, outer: "Frame") -> Indexes:
        """Those of its rows in a frame that it came from."""
        frame, rows = self, None
        while frame is not outer:
            if frame._rows is not None:
                rows = frame._rows if rows is None else frame._rows.take(rows)
            assert frame._outer is not None
            frame = frame._outer
        return np.arange(self.size) if rows is None else rows

    @cached_property
    def records(self) -> Indexes:
        """For each row, the input record that it belongs to."""
        if self._outer is None:
            return np.arange(self.size)
        return self._outer.records if self._rows is None else self._outer.records[self._rows]

    def join(self, parts: Sequence["Frame"], variables: Iterable[int]) -> "Frame":
        """One frame from some that came from this one and share no row."""
        parts = [part for part in parts if part.size]
        if len(parts) <= 1:
            return parts[0] if parts else self.narrow(NO_ROWS)
        places, after = [part.places(self) for part in parts], self
        if sum(part.size for part in parts) < self.size:
            alive = np.zeros(self.size, bool)
            for rows in places:
                alive[rows] = True
            after, ranks = self.narrow(kept := where(alive)), np.empty(self.size, np.int64)
            ranks[kept] = np.arange(len(kept))
            places = [ranks[rows] for rows in places]
        joined = {
            number: rejoined(
                list(zip(places, (p.get(number) for p in parts), strict=True)), after.size
            )
            for number in variables
        }
        after.variables.update(joined)
        return after


def _taken(vector: Vector, rows: Indexes) -> Vector:
    """To put off copying costs as much as to copy a number or a span, unless rows repeat."""
    if len(rows) > vector.size:
        return vector.take(rows)
    if type(vector) is Taken and vector.base.size >= len(rows):
        if type(vector.copy) is Numbers:
            vector = vector.copy
        elif vector.kind is str and vector.copy is None:
            return Spans.of(vector.take(rows)) or vector.take(rows)
    return vector.gather(rows) if type(vector) in (Numbers, Spans) else vector.take(rows)


NO_ROWS: Indexes = np.zeros(0, np.int64)


@dataclasses.dataclass
class Outcome:
    """What has left a block so far: entries of logs, and rows that jumped."""

    logs: dict[int, list[tuple[Frame, Vector]]] = dataclasses.field(default_factory=dict)
    breaks: list[Frame] = dataclasses.field(default_factory=list)
    continues: list[Frame] = dataclasses.field(default_factory=list)
    exits: list[Frame] = dataclasses.field(default_factory=list)

    @property
    def jumps(self) -> int:
        return len(self.breaks) + len(self.continues) + len(self.exits)

    def log(self, name: int, frame: Frame, entries: Vector) -> None:
        self.logs.setdefault(name, []).append((frame, entries))

    def pieces(self, name: int, outer: Frame) -> list[Piece]:
        return [(frame.places(outer), entries) for frame, entries in self.logs.get(name, ())]


def in_order(pieces: Sequence[Piece]) -> Piece:
    """Pieces that were written one after another, by row and then as Python would write them."""
    if len(pieces) <= 1:
        return pieces[0] if pieces else (NO_ROWS, Constant(None, 0))
    lengths, entries = _by_row(pieces, max(int(rows.max(initial=-1)) for rows, _ in pieces) + 1)
    return np.repeat(np.arange(len(lengths)), lengths), entries


def _by_row(pieces: Sequence[Piece], size: int) -> tuple[Indexes, Vector]:
    """How many entries each row has, and the entries."""
    if len(pieces) == 1:
        return _counts(pieces[0][0], size), pieces[0][1]
    rows = np.concatenate([rows for rows, _ in pieces])
    lengths, entries = np.bincount(rows, minlength=size), append([each for _, each in pieces])
    if isinstance(entries, Constant) or (rows[1:] >= rows[:-1]).all():
        return lengths, entries
    if len(rows) == len(pieces) * size > 0 and (rows.reshape(-1, size) == np.arange(size)).all():
        return lengths, entries.take(np.arange(len(rows)).reshape(-1, size).T.ravel())
    # Each piece is in order, so NumPy's stable sort has only to merge them.
    is_few = len(pieces) <= _FEW_PIECES
    return lengths, entries.take(np.argsort(rows, kind="stable") if is_few else stable_order(rows))


def _counts(rows: Indexes, size: int) -> Indexes:
    """Of rows that are in order. Long runs are quicker found than counted."""
    if len(rows) > 16 * size:
        return np.diff(np.searchsorted(rows, np.arange(size + 1)))
    return np.bincount(rows, minlength=size)


def as_logs(pieces: Sequence[Piece], size: int) -> Lists:
    return Lists.of(*_by_row(pieces or [in_order(pieces)], size))
