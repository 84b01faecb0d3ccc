"""What a `for` goes over. Items are made only for the turns that are taken."""

from collections.abc import Sequence

import numpy as np

from nbmapreduce.compiler.vectors.convert import as_lists, interleave, typed
from nbmapreduce.compiler.vectors.nested import Lists, Records, ranges
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Vector

_SAFE = 2**61
_FEW_TURNS = 16  # with more, joining the rounds costs what their constants save
_ORDERED = (list, tuple, str, dict, set, frozenset)


class Turns:
    lengths: Indexes
    are_alike = False  # in a given turn every row has the same constant, or the same field

    def one(self, rows: Indexes, turn: int) -> Vector:
        """The items of that turn, which each of the rows has."""
        return self.several(rows, turn, np.ones(len(rows), np.int64))

    def several(self, rows: Indexes, turn: int, counts: Indexes) -> Vector:
        """For each of the rows in turn, so many items from that turn on."""
        raise NotImplementedError


class Items(Turns):
    def __init__(self, lists: Lists) -> None:
        self._lists, self.lengths = lists, lists.lengths

    def one(self, rows: Indexes, turn: int) -> Vector:
        return self._lists.items.take(self._lists.starts[rows] + turn)

    def several(self, rows: Indexes, turn: int, counts: Indexes) -> Vector:
        if not turn and counts.sum() == self.lengths.sum():
            return self._lists.flat
        return self._lists.items.take(ranges(self._lists.starts[rows] + turn, counts))


class Counting(Turns):
    """Ranges. `starts` is one number if all begin alike."""

    def __init__(self, starts: Indexes | int, step: int, lengths: Indexes) -> None:
        self._starts, self._step, self.lengths = starts, step, lengths
        longest = lengths.max(initial=0) if isinstance(starts, int) else _SAFE
        self.are_alike = bool(longest <= _FEW_TURNS and (lengths == longest).all())

    def one(self, rows: Indexes, turn: int) -> Vector:
        if isinstance(self._starts, int):
            return Constant(self._starts + turn * self._step, len(rows))
        return Numbers(self._starts[rows] + turn * self._step)

    def several(self, rows: Indexes, turn: int, counts: Indexes) -> Vector:
        starts = self._starts if isinstance(self._starts, int) else self._starts[rows]
        if self._step == 1:
            return Numbers(ranges(starts + np.full(len(rows), turn), counts))
        steps = ranges(np.full(len(rows), turn), counts) * self._step
        return Numbers(steps + (starts if isinstance(starts, int) else np.repeat(starts, counts)))


class Captured(Turns):
    """The same items for every row."""

    are_alike = True

    def __init__(self, items: Sequence[object], size: int) -> None:
        self._items, self.lengths = items, np.full(size, len(items))

    def one(self, rows: Indexes, turn: int) -> Vector:
        return Constant(self._items[turn], len(rows))

    def several(self, rows: Indexes, turn: int, counts: Indexes) -> Vector:
        some = as_lists(Constant(self._items[turn : turn + int(counts.max())], 1))[0].items
        return some.take(ranges(np.zeros(len(rows), np.int64), counts))


class Fields(Turns):
    """Tuples of one length, whose fields may each have their own type."""

    are_alike = True

    def __init__(self, tuples: Records) -> None:
        self._fields, self.lengths = tuples.fields, np.full(tuples.size, len(tuples.fields))

    def one(self, rows: Indexes, turn: int) -> Vector:
        field = self._fields[turn]
        return field if len(rows) == field.size else field.take(rows)

    def several(self, rows: Indexes, turn: int, counts: Indexes) -> Vector:
        fields = [self.one(rows, turn + later) for later in range(int(counts.max()))]
        return interleave(fields, len(rows)).flat


def turns_over(values: Vector) -> tuple[Turns, Indexes]:
    """With the rows that cannot be looped over."""
    values, none = values if values.kind is str else values.resolve(), np.zeros(0, np.int64)
    if isinstance(values, Records):
        alike = Fields(values) if values.keys is None else Captured(values.keys, values.size)
        return alike, none
    if isinstance(values, Constant) and type(items := values.value) is range:
        bounds = [Constant(end, values.size) for end in (items.start, items.stop, items.step)]
        if counting := counting_over(bounds):
            return counting, none
    if isinstance(values, Constant) and type(items := values.value) in _ORDERED:
        return Captured(items if type(items) in (list, tuple) else list(items), values.size), none
    lists, not_iterable = as_lists(values)
    return Items(lists), not_iterable


def counting_over(bounds: Sequence[Vector]) -> Counting | None:
    """`range(*bounds)`, if they are ints of moderate size and all rows have the same step."""
    bounds, size = list(map(typed, bounds)), bounds[0].size
    if any(bound.kind is not int or not _is_moderate(bound) for bound in bounds):
        return None
    start, stop = (Constant(0, size), bounds[0]) if len(bounds) == 1 else bounds[:2]
    step = bounds[2] if len(bounds) == 3 else Constant(1, size)
    if not isinstance(step, Constant) or not step.value:
        return None
    span = stop.numbers() - start.numbers()
    lengths = np.maximum(span if step.value == 1 else -(-span // step.value), 0)
    starts = start.value if isinstance(start, Constant) else start.numbers()
    return Counting(starts, step.value, lengths)


def _is_moderate(bound: Vector) -> bool:
    numbers = bound.numbers()[: 1 if isinstance(bound, Constant) else None]
    return bool(numbers.min(initial=0) > -_SAFE and numbers.max(initial=0) < _SAFE)
