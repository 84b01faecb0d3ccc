"""Running a block for all the rows of a batch at once.

A branch runs on the rows that take it, and a loop's body on one row for each turn. A record for
which anything raises is marked as rejected, and nothing that it emitted or counted is kept.
"""

import dataclasses
from collections import Counter
from functools import cached_property

import numpy as np

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.convert import Piece, as_lists, interleave, merge, typed
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    MAX_ITEMS,
    Constant,
    Indexes,
    Mask,
    Numbers,
    Taken,
    Vector,
    is_constant,
)


class Frame:
    """The variables of some rows. `rows` are their places in the frame that they came from."""

    def __init__(self, size: int, outer: "Frame | None" = None, rows: Indexes | None = None):
        self.size, self._outer, self._rows = size, outer, rows
        self.variables: dict[int, Vector] = {}

    def narrow(self, rows: Indexes) -> "Frame":
        """Rows in order, none twice."""
        return self if len(rows) == self.size else Frame(len(rows), self, rows)

    def get(self, number: int) -> Vector:
        if number not in self.variables:
            assert self._outer is not None and self._rows is not None
            self.variables[number] = self._outer.get(number).take(self._rows)
        return self.variables[number]

    @cached_property
    def records(self) -> Indexes:
        """For each row, the input record that it belongs to."""
        if self._outer is None or self._rows is None:
            return np.arange(self.size)
        return np.asarray(self._outer.records[self._rows])


@dataclasses.dataclass
class Result:
    output: Vector
    sources: Indexes  # for each output, its input record
    rejected: Indexes
    counts: Counter[str]


def evaluate(body: tree.Block, records: Vector, path: str | None, dispatcher: Dispatcher) -> Result:
    """Raises Unsupported."""
    frame = Frame(records.size)
    frame.variables = {tree.RECORD.number: records, tree.PATH.number: Constant(path, records.size)}
    run = _Run(dispatcher, np.zeros(records.size, bool))
    with np.errstate(all="ignore"):
        sources, output = run.collect(body, frame)
    rejected = np.flatnonzero(run.rejected)
    if len(rejected):
        kept = np.flatnonzero(~run.rejected[sources])
        sources, output = sources[kept], output.take(kept)
    counts: Counter[str] = Counter()
    for count, place in run.counted:
        if times := int(np.count_nonzero(~run.rejected[place.records])):
            counts[count.name] += count.by * times
    return Result(output, sources, rejected, counts)


@dataclasses.dataclass
class _Run:
    dispatcher: Dispatcher
    rejected: Mask
    counted: list[tuple[tree.Count, Frame]] = dataclasses.field(default_factory=list)

    def value(self, node: tree.Expression, frame: Frame) -> Vector:
        match node:
            case tree.Const(value):
                return Constant(value, frame.size)
            case tree.Local(number):
                return frame.get(number)
            case tree.Apply(operation, arguments):
                values = [self.value(argument, frame) for argument in arguments]
                if not values:
                    raise Unsupported("calls a function without arguments")
                result = self.dispatcher.apply(operation, values)
                if (failed := _failures(result)) is not None:
                    self.rejected[frame.records[failed]] = True
                return result
            case tree.Build(kind, items, keys):
                fields = [self.value(item, frame) for item in items]
                if kind is list:
                    return interleave(fields, frame.size)
                if kind not in (tuple, dict):
                    return Instances(kind, dict(zip(keys, fields, strict=True)), frame.size)
                return Records(fields, keys if kind is dict else None, frame.size)
            case tree.All():
                return Numbers(self.test(node, frame))
            case tree.Value(body):
                return merge(self.emitted(body, frame), frame.size)
            case tree.Collect(body):
                sources, flat = self.collect(body, frame)
                return Lists.of(np.bincount(sources, minlength=frame.size), flat)

    def test(self, node: tree.Expression, frame: Frame) -> Mask:
        if not isinstance(node, tree.All):
            return _truths(self.value(node, frame))
        passed = self.test(node.tests[0], frame).copy()
        for test in node.tests[1:]:
            if len(rows := np.flatnonzero(passed)):
                passed[rows] = self.test(test, frame.narrow(rows))
        return passed

    def emitted(self, body: tree.Block, frame: Frame) -> list[Piece]:
        pieces: list[Piece] = []
        self.block(body, frame, np.arange(frame.size), pieces)
        return pieces

    def collect(self, body: tree.Block, frame: Frame) -> Piece:
        """All that is emitted, in the order that Python would, and the row that each came from."""
        pieces = self.emitted(body, frame)
        if len(pieces) <= 1:
            return pieces[0] if pieces else (np.zeros(0, np.int64), Constant(None, 0))
        sources = np.concatenate([rows for rows, _ in pieces])
        order = np.argsort(sources, kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        shares = np.split(places, np.cumsum([len(rows) for rows, _ in pieces])[:-1])
        placed = [(share, vector) for share, (_, vector) in zip(shares, pieces, strict=True)]
        return sources[order], merge(placed, len(order))

    def block(
        self, body: tree.Block, frame: Frame, rows: Indexes, pieces: list[Piece]
    ) -> tuple[Frame, Indexes]:
        """Add what is emitted to `pieces`, under `rows`. Gives those that reach the end."""
        for statement in body:
            if not frame.size:
                break
            match statement:
                case tree.Assign(target, value):
                    frame.variables[target.number] = result = self.value(value, frame)
                    if (failed := _failures(result)) is not None:
                        kept = np.flatnonzero(~failed)
                        frame, rows = frame.narrow(kept), rows[kept]
                case tree.Emit(value):
                    pieces.append((rows, self.value(value, frame)))
                case tree.If():
                    frame, rows = self.branch(statement, frame, rows, pieces)
                case tree.For():
                    self.loop(statement, frame, rows, pieces)
                case tree.Own(value):
                    if not _is_unmade_dict(self.value(value, frame)):
                        raise Unsupported("changes objects in place")
                case tree.Count():
                    self.counted.append((statement, frame))
                case tree.Reject() | tree.Exit():
                    if isinstance(statement, tree.Reject):
                        self.rejected[frame.records] = True
                    frame, rows = frame.narrow(rows[:0]), rows[:0]
        return frame, rows

    def branch(
        self, statement: tree.If, frame: Frame, rows: Indexes, pieces: list[Piece]
    ) -> tuple[Frame, Indexes]:
        taken = self.test(statement.test, frame)
        alive = np.zeros(frame.size, bool)
        survivors = []
        for body, mask in (statement.then, taken), (statement.otherwise, ~taken):
            if not body:
                alive |= mask
                continue
            some, inner = np.flatnonzero(mask), list[Piece]()
            end, left = self.block(body, frame.narrow(some), some, inner)
            pieces.extend((rows[places], vector) for places, vector in inner)
            alive[left] = True
            if len(left):
                survivors.append((end, left))
        kept = np.flatnonzero(alive)
        after = frame.narrow(kept)
        for variable in statement.joined if survivors else ():
            places = np.cumsum(alive) - 1
            parts = [(places[left], end.get(variable.number)) for end, left in survivors]
            after.variables[variable.number] = merge(parts, after.size)
        return after, rows if after is frame else rows[kept]

    def loop(self, statement: tree.For, frame: Frame, rows: Indexes, pieces: list[Piece]) -> None:
        lists, not_iterable = as_lists(self.value(statement.items, frame))
        if len(not_iterable):
            self.rejected[frame.records[not_iterable]] = True
        if lists.lengths.sum() > MAX_ITEMS:
            raise TooLarge
        if not lists.flat.size:
            return
        if statement.body == [tree.Emit(statement.target)]:
            pieces.append((np.repeat(rows, lists.lengths), lists.flat))
            return
        turns = Frame(lists.flat.size, frame, lists.parents)
        turns.variables[statement.target.number] = lists.flat
        sources, output = self.collect(statement.body, turns)
        pieces.append((rows[lists.parents[sources]], output))


def _failures(vector: Vector) -> Mask | None:
    if isinstance(vector, Taken):
        failed = _failures(vector.base)
        return None if failed is None else failed[vector.rows]
    if isinstance(vector, Mixed):
        failed = None
        for number, part in enumerate(vector.parts):
            if (inner := _failures(part)) is not None and (here := vector.which == number).any():
                failed = np.zeros(vector.size, bool) if failed is None else failed
                failed[here] = inner[vector.positions[here]]
        return failed
    return np.ones(vector.size, bool) if is_constant(vector, FAILED) else None


def _is_unmade_dict(vector: Vector) -> bool:
    if isinstance(vector := vector.resolve(), Mixed):
        return all(_is_unmade_dict(piece) for _, piece in vector.pieces())
    return isinstance(vector, Records) and vector.kind is dict


def _truths(vector: Vector) -> Mask:
    """Of bools. A failed row counts as false."""
    vector = typed(vector)
    if vector.kind is bool:
        return vector.numbers()
    truths = np.zeros(vector.size, bool)
    if isinstance(vector, Mixed):
        for rows, piece in vector.pieces():
            truths[rows] = _truths(piece)
    return truths
