"""Running a block for all the rows of a batch at once.

A branch runs on the rows that take it, and a loop on those that are still in it. A record for
which anything raises is marked as rejected, and nothing that it emitted or counted is kept.
"""

import dataclasses
from collections import Counter, defaultdict
from functools import partial

import numpy as np

from nbmapreduce.compiler import python, tree
from nbmapreduce.compiler.execute.budget import Budget
from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.execute.folds import Folder
from nbmapreduce.compiler.execute.frames import EMITTED, NO_ROWS, Frame, Outcome, as_logs, in_order
from nbmapreduce.compiler.execute.loops import Loop
from nbmapreduce.compiler.execute.turns import Turns, counting_over, turns_over
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.convert import Piece, interleave, merge, typed
from nbmapreduce.compiler.vectors.failures import failures
from nbmapreduce.compiler.vectors.keyed import Dicts, DictType, Keyed
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.vector import (
    SCALARS,
    Constant,
    Indexes,
    Mask,
    Numbers,
    Vector,
    where,
)

# Most tests and updates go through these, which give values of these kinds as they are.
_UNCHANGED: dict[str, tuple[type, ...]] = {"bool({})": (bool,), "immutable({})": SCALARS}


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
    run = _Run(dispatcher, records.size)
    with np.errstate(all="ignore"):
        sources, output = in_order(run.emitted(body, frame))
    if run.has_lambdas and not _can_be_made(output):
        raise Unsupported("gives a defaultdict that has a lambda")
    rejected = where(run.rejected)
    if len(rejected):
        kept = where(~run.rejected[sources])
        sources, output = sources[kept], output.take(kept)
    counts: Counter[str] = Counter()
    for count, place in run.counted:
        if times := int(np.count_nonzero(~run.rejected[place.records])):
            counts[count.name] += count.by * times
    return Result(output, sources, rejected, counts)


class _Run:
    def __init__(self, dispatcher: Dispatcher, records: int) -> None:
        self.dispatcher, self.budget = dispatcher, Budget(dispatcher, records)
        self.rejected, self.rejections = np.zeros(records, bool), 0
        self.counted: list[tuple[tree.Count, Frame]] = []
        self.has_lambdas = False

    def reject(self, records: Indexes) -> None:
        self.rejected[records] = True
        self.rejections += len(records)

    def fold(self, fold: tree.Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        if self.rejections and (rejected := self.rejected[records]).any():
            entries = Lists(entries.starts, entries.lengths * ~rejected, entries.items)
        return Folder(self.dispatcher, self.reject).fold(fold, start, entries, records)

    def value(self, node: tree.Expression, frame: Frame) -> Vector:
        match node:
            case tree.Local():
                return frame.get(node.number)
            case tree.Const():
                return Constant(node.value, frame.size)
            case tree.Apply():
                values = [self.value(argument, frame) for argument in node.arguments]
                return self._apply(node.operation, values, frame)
            case tree.Checked(variable):
                return self._checked(frame.get(variable.number), frame)
            case tree.Build(kind, items, keys):
                fields = [self.value(item, frame) for item in items]
                if kind is list:
                    return interleave(fields, frame.size)
                if kind not in (tuple, dict):
                    return Instances(kind, dict(zip(keys, fields, strict=True)), frame.size)
                return Records(fields, keys if kind is dict else None, frame.size)
            case tree.DefaultDict(factory, default):
                kind_ = DictType(defaultdict, factory, partial(_default, default, self.dispatcher))
                self.has_lambdas |= not kind_.can_be_made
                return Dicts(interleave([], frame.size), kind_)
            case tree.Change(start, fold, entry):
                entries = Lists.of(np.ones(frame.size, np.int64), self.value(entry, frame))
                return self.fold(fold, self.value(start, frame), entries, frame.records)
            case tree.All():
                return Numbers(self.test(node, frame))
            case tree.Value(body):
                return merge(self.emitted(body, frame), frame.size)
            case tree.Collect(body):
                return as_logs(self.emitted(body, frame), frame.size)

    def _apply(self, operation: str, values: list[Vector], frame: Frame) -> Vector:
        if not values:
            raise Unsupported("calls a function without arguments")
        if values[0].kind in _UNCHANGED.get(operation, ()):
            return values[0]
        result = self.dispatcher.apply(operation, values)
        return result if type(result) is Numbers else self._checked(result, frame)

    def _checked(self, values: Vector, frame: Frame) -> Vector:
        if (failed := failures(values)) is not None:
            self.reject(frame.records[failed])
        return values

    def test(self, node: tree.Expression, frame: Frame) -> Mask:
        if not isinstance(node, tree.All):
            return _truths(self.value(node, frame))
        passed = self.test(node.tests[0], frame).copy()
        for test in node.tests[1:]:
            if len(rows := where(passed)):
                passed[rows] = self.test(test, frame.narrow(rows))
        return passed

    def emitted(self, body: tree.Block, frame: Frame) -> list[Piece]:
        inner, outcome = Frame(frame.size, frame), Outcome()
        self.block(body, inner, outcome)
        return outcome.pieces(EMITTED, inner)

    def block(self, body: tree.Block, frame: Frame, outcome: Outcome) -> Frame:
        """Gives the rows that reach its end."""
        for statement in body:
            if not frame.size:
                break
            match statement:
                case tree.Assign(target, value):
                    frame.variables[target.number] = result = self.value(value, frame)
                    is_copy = isinstance(value, tree.Local)  # perhaps of what is not yet assigned
                    if not is_copy and (failed := failures(result)) is not None:
                        self.reject(frame.records[failed])
                        frame = frame.narrow(where(~failed))
                case tree.If():
                    frame = self._branch(statement, frame, outcome)
                case tree.Emit(value):
                    outcome.log(EMITTED, frame, self.value(value, frame))
                case tree.Log(variable, entry):
                    outcome.log(variable, frame, self.value(entry, frame))
                case tree.For(_, items):
                    frame = Loop(self, statement, frame, self._turns(items, frame)).execute(outcome)
                case tree.While():
                    frame = Loop(self, statement, frame, None).execute(outcome)
                case tree.Own(value, levels):
                    if not _is_unmade(self.value(value, frame), levels):
                        raise Unsupported("changes objects in place")
                case tree.Count():
                    self.counted.append((statement, frame))
                case _:
                    self._jump(statement, frame, outcome)
                    frame = frame.narrow(NO_ROWS)
        return frame

    def _jump(self, statement: tree.Statement, frame: Frame, outcome: Outcome) -> None:
        if isinstance(statement, tree.Reject):
            self.reject(frame.records)
        elif isinstance(statement, tree.Exit):
            outcome.exits.append(frame)
        elif isinstance(statement, tree.Break):
            outcome.breaks.append(frame)
        else:
            outcome.continues.append(frame)

    def _branch(self, statement: tree.If, frame: Frame, outcome: Outcome) -> Frame:
        taken = self.test(statement.test, frame)
        count = np.count_nonzero(taken)
        if count in (0, frame.size):
            return self.block(statement.then if count else statement.otherwise, frame, outcome)
        jumps = outcome.jumps, self.rejections
        then = self.block(statement.then, frame.narrow(where(taken)), outcome)
        is_intact = jumps == (outcome.jumps, self.rejections)
        if is_intact and not statement.otherwise and not statement.joined:
            return frame
        otherwise = self.block(statement.otherwise, frame.narrow(where(~taken)), outcome)
        return frame.join([then, otherwise], statement.joined)

    def _turns(self, items: tree.Expression, frame: Frame) -> Turns:
        if isinstance(items, tree.Apply) and items.operation.startswith("looped(range("):
            bounds = [self.value(argument, frame) for argument in items.arguments]
            if counting := counting_over(bounds):
                return counting
            values = self._apply(items.operation, bounds, frame)
        else:
            values = self.value(items, frame)
        turns, not_iterable = turns_over(values)
        if len(not_iterable):
            self.reject(frame.records[not_iterable])
        return turns


def _default(node: tree.Expression, dispatcher: Dispatcher, size: int) -> Vector:
    run = _Run(dispatcher, size)
    values = run.value(node, Frame(size))
    if run.rejections:
        raise Unsupported("has a defaultdict whose factory fails")
    return values


def _parts(vector: Vector) -> list[Vector] | None:
    """The vectors that a resolved one is made of, unless it holds scalars or Python objects."""
    if isinstance(vector, Records | Instances):
        return list(vector.fields.values() if isinstance(vector, Instances) else vector.fields)
    if isinstance(vector, Keyed):
        vector = vector.values if isinstance(vector, Dicts) else vector.lists
    return [vector.flat] if isinstance(vector, Lists) else None


def _is_unmade(vector: Vector, levels: int) -> bool:
    if not levels or not vector.size:
        return True
    if isinstance(vector := vector.resolve(), Mixed):
        return all(_is_unmade(piece, levels) for _, piece in vector.pieces())
    if (parts := _parts(vector)) is None:
        return vector.kinds <= python.IMMUTABLE
    return all(_is_unmade(part, levels - 1) for part in parts)


def _can_be_made(vector: Vector) -> bool:
    if isinstance(vector := vector.resolve(), Mixed):
        return all(_can_be_made(piece) for _, piece in vector.pieces())
    if isinstance(vector, Dicts) and not vector.type.can_be_made:
        return False
    return all(map(_can_be_made, _parts(vector) or ()))


def _truths(vector: Vector) -> Mask:
    """Of bools. A failed row counts as false."""
    if vector.kind is bool or (vector := typed(vector)).kind is bool:
        return vector.numbers()
    truths = np.zeros(vector.size, bool)
    if isinstance(vector, Mixed):
        for rows, piece in vector.pieces():
            truths[rows] = _truths(piece)
    return truths
