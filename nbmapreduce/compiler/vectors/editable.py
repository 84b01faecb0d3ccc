"""Lists that a loop changes in place, where a new value for each turn would copy every item.

All other vectors are values, and an `Editable` stands for one too: the lists as they were when it
was made. It refuses to be read once they have changed, so no edit can reach a second holder.
"""

from collections.abc import Sequence

import numpy as np

from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.convert import Piece, merge, typed
from nbmapreduce.compiler.vectors.letters import Letters
from nbmapreduce.compiler.vectors.nested import Lists, Records, ranges
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Constant, Indexes, Numbers, Vector, where

Columns = list[np.ndarray]
SPARE = 4  # places that a full list gains, beside doubling


class Store:
    """List i is `lengths[i]` places of the columns from `starts[i]` on, with `room[i]` in all."""

    def __init__(self) -> None:
        self.starts = self.lengths = self.room = self.changed = np.zeros(0, np.int64)
        self.columns: Columns = []
        self.time = 0  # counts the edits. `changed` has that of each list's latest
        self.inner: Store | None = None  # if the items are lists, which the one column names
        self._form: Vector | None = None  # else some items, which show how to read the columns
        self._used = 0

    def add(self, lists: Lists) -> Indexes | None:
        """The numbers of new lists with these items, if the items fit the columns."""
        starts = self._used + lists.flat_starts
        if lists.flat.size:
            if (columns := self.encode(lists.flat)) is None:
                return None
            start = self._reserve(lists.flat.size)
            self.write(np.s_[start : self._used], columns)
        self.starts = np.append(self.starts, starts)
        self.lengths = np.append(self.lengths, lists.lengths)
        self.room = np.append(self.room, lists.lengths)
        self.changed = np.append(self.changed, np.zeros(lists.size, np.int64))
        return np.arange(len(self.starts) - lists.size, len(self.starts))

    def encode(self, items: Vector) -> Columns | None:
        """None unless they have the form of the items so far."""
        items = _settled(items)
        if isinstance(items, Lists) and self._form is None:
            self.inner = self.inner or Store()
            numbers = self.inner.add(items)
            columns = None if numbers is None else [numbers]
        elif self.inner:
            return None
        elif (columns := _columns(items, self._form or items)) is not None:
            self._form = self._form or items
        if columns and not self.columns:
            self.columns = [np.empty(0, column.dtype) for column in columns]
        return columns

    def read(self, places: Indexes) -> Vector:
        columns = [column.take(places) for column in self.columns]
        if self.inner:
            return Editable(self.inner, columns[0])
        return _items(self._form, columns) if self._form else Constant(None, len(places))

    def write(self, places: Indexes | slice, columns: Columns) -> None:
        for column, new in zip(self.columns, columns, strict=True):
            column[places] = new

    def append(self, numbers: Indexes, columns: Columns) -> None:
        """One item to each of these lists. A full list first moves to the end of the columns."""
        lengths = self.lengths.take(numbers)
        if len(full := where(lengths == self.room.take(numbers))):
            moved, held = numbers.take(full), lengths.take(full)
            self.room[moved] = room = 2 * held + SPARE
            starts = self._reserve(int(room.sum())) + np.cumsum(room) - room
            old = ranges(self.starts.take(moved), held)
            self.write(ranges(starts, held), [column.take(old) for column in self.columns])
            self.starts[moved] = starts
        self.write(self.starts.take(numbers) + lengths, columns)
        self.lengths[numbers] = lengths + 1

    def copy(self, starts: Indexes, lengths: Indexes) -> Lists:
        items = self.read(ranges(starts, lengths))
        return Lists.of(lengths, items.resolve() if isinstance(items, Editable) else items)

    def note_edit(self, numbers: Indexes) -> None:
        self.time += 1
        self.changed[numbers] = self.time

    def _reserve(self, count: int) -> int:
        start, self._used = self._used, self._used + count
        if self._used > 4 * MAX_ITEMS:
            raise TooLarge
        if self._used > len(self.columns[0]):
            more = self._used + start - len(self.columns[0])
            self.columns = [np.append(old, np.empty(more, old.dtype)) for old in self.columns]
        return start


class Editable(Vector):
    """Row i is the store's list `numbers[i]`, as it was at `time`."""

    def __init__(self, store: Store, numbers: Indexes, time: int | None = None) -> None:
        self.store, self._numbers, self.size = store, numbers, len(numbers)
        self._time = store.time if time is None else time

    @classmethod
    def of(cls, vector: Vector) -> "Editable | None":
        """Lists of their own for the rows, if these hold lists whose items can be columns."""
        if isinstance(vector, Editable) and vector.is_unshared:
            return vector
        if vector.kind is str or not isinstance(lists := vector.resolve(), Lists):
            return None
        numbers = (store := Store()).add(lists)
        return None if numbers is None else cls(store, numbers)

    @property
    def numbers_now(self) -> Indexes:
        store = self.store
        if (
            self._time < store.time
            and store.changed.take(self._numbers).max(initial=0) > self._time
        ):
            raise Unsupported("reads a list as it was before a change")
        self._time = store.time
        return self._numbers

    @property
    def is_unshared(self) -> bool:
        """Rows keep their order, so this is the case unless some were repeated."""
        return bool((self._numbers[1:] > self._numbers[:-1]).all())

    @property
    def lengths(self) -> Indexes:
        return self.store.lengths.take(self.numbers_now)

    @property
    def kinds(self) -> frozenset[type]:
        return frozenset([list])

    def objects(self) -> list[object]:
        return self.resolve().objects()

    def take(self, rows: Indexes) -> "Editable":
        return Editable(self.store, self._numbers.take(rows), self._time)

    def resolve(self) -> Lists:
        return self.store.copy(self.store.starts.take(self.numbers_now), self.lengths)


def rejoined(pieces: Sequence[Piece], size: int) -> Vector:
    """`merge`, which leaves the lists of one store where they are."""
    first = pieces[0][1] if pieces else None
    if not isinstance(first, Editable) or sum(len(rows) for rows, _ in pieces) < size:
        return merge(pieces, size)
    numbers = np.empty(size, np.int64)
    for rows, piece in pieces:
        if not isinstance(piece, Editable) or piece.store is not first.store:
            return merge(pieces, size)
        numbers[rows] = piece.numbers_now
    return Editable(first.store, numbers)


def _settled(items: Vector) -> Vector:
    if items.kind is str or (items := typed(items)).kind is str:
        return items if isinstance(items, Letters | Constant) else Spans.of(items) or items
    if isinstance(items, Records):
        return Records(list(map(_settled, items.fields)), items.keys, items.size)
    return items


def _columns(items: Vector, form: Vector) -> Columns | None:
    if items.kind in (int, float, bool):
        return [items.numbers()] if items.kind is form.kind else None
    if isinstance(items, Letters) and isinstance(form, Letters) and items.base is form.base:
        return [items.rows.astype(np.int32)]
    if isinstance(items, Spans) and isinstance(form, Spans) and items.source is form.source:
        return [items.starts, items.ends]
    if not (isinstance(items, Records) and isinstance(form, Records)):
        return None
    if items.keys or form.keys or not 0 < len(items.fields) == len(form.fields):
        return None
    fields = list(map(_columns, items.fields, form.fields))
    return [column for field in fields for column in field or ()] if all(fields) else None


def _items(form: Vector, columns: Columns) -> Vector:
    """The inverse of `_columns`. It removes those that it has used."""
    if isinstance(form, Records):
        fields = [_items(field, columns) for field in form.fields]
        return Records(fields, None, fields[0].size)
    if isinstance(form, Spans):
        return Spans(form.source, columns.pop(0), columns.pop(0))
    first = columns.pop(0)
    return Letters(form.base, first) if isinstance(form, Letters) else Numbers(first)
