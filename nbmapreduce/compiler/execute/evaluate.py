"""Running a block for all the rows of a batch at once.

A branch runs on the rows that take it, and a loop on those that are still in it. A record for
which anything raises is marked as rejected, and nothing that it emitted or counted is kept.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from nbmapreduce.compiler import python, tree
from nbmapreduce.compiler.execute import in_place
from nbmapreduce.compiler.execute.budget import Budget
from nbmapreduce.compiler.execute.by_key import by_key
from nbmapreduce.compiler.execute.dispatch import CALL_LOSS, OP_GAIN, Dispatcher
from nbmapreduce.compiler.execute.folds import Folder
from nbmapreduce.compiler.execute.frames import EMITTED, NO_ROWS, Frame, Outcome, as_logs, in_order
from nbmapreduce.compiler.execute.loops import Loop
from nbmapreduce.compiler.execute.repeats import can_share, distinct_rows
from nbmapreduce.compiler.execute.running import in_one_round, running
from nbmapreduce.compiler.execute.turns import Turns, counting_over, turns_over
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.compiler.vectors.captured import conversions
from nbmapreduce.compiler.vectors.convert import Piece, interleave, merge, typed
from nbmapreduce.compiler.vectors.documents import Documents
from nbmapreduce.compiler.vectors.editable import Editable
from nbmapreduce.compiler.vectors.failures import failures
from nbmapreduce.compiler.vectors.keyed import Dicts, DictType, Keyed
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import (
    SCALARS,
    Constant,
    Indexes,
    Mask,
    Numbers,
    Vector,
    where,
)

Handlers = tuple[tuple[type[BaseException], ...], ...]

# Most tests and updates go through these, which give values of these kinds as they are.
_UNCHANGED: dict[str, tuple[type, ...]] = {"bool({})": (bool,), "immutable({})": SCALARS}
# Given values of these kinds, these only put what exists already in tuples.
_WALKS = ("list(enumerate(", "list(zip({}", "list(reversed(", "list({}.items(", "list({}.values(")
_WALKED = (list, tuple, dict, str, int, range)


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
    run.is_outermost = True
    with np.errstate(all="ignore"), conversions():
        sources, output = in_order(run.emitted(body, frame))
    if run.lambdas and not _can_be_made(output):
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
        self.lambdas: list[DictType] = []  # the types of defaultdict that cannot be made
        self.handlers: Handlers = ()  # of the `Attempt` that this run is for
        self.handled = NO_ROWS  # and the number of each record's
        self.is_outermost = False

    def reject(self, records: Indexes) -> None:
        self.rejected[records] = True
        self.rejections += len(records)
        if self.is_outermost and 2 * self.rejections > len(self.rejected):
            self.budget.check_rejected(self.rejected)

    def fold(self, fold: tree.Fold, start: Vector, entries: Lists, records: Indexes) -> Vector:
        if self.rejections and (rejected := self.rejected[records]).any():
            entries = Lists(entries.starts, entries.lengths * ~rejected, entries.items)
        if type(start) is Editable:
            if edited := in_place.edited(fold, start, entries, self.dispatcher):
                return edited
            start = in_place.as_value(start, self.dispatcher)
        return self._noted(Folder(self.dispatcher, self.reject).fold(fold, start, entries, records))

    def _noted(self, result: Vector) -> Vector:
        if type(result) is Lists:
            self.dispatcher.most_items = max(self.dispatcher.most_items, int(result.lengths.sum()))
        return result

    def value(self, node: tree.Expression, frame: Frame) -> Vector:
        return in_place.as_value(self._held(node, frame), self.dispatcher)

    def _held(self, node: tree.Expression, frame: Frame) -> Vector:
        """The value, which may be `Editable`."""
        # Each turn of a loop comes here many times, and `match` takes several times as long.
        if type(node) is tree.Local:
            return frame.get(node.number)
        if type(node) is tree.Const:
            return Constant(node.value, frame.size)
        if type(node) is tree.Apply:
            values = [self._held(argument, frame) for argument in node.arguments]
            if Editable in map(type, values):
                first, *others = values
                if type(first) is Editable and (
                    found := in_place.apply(node.operation, first, others)
                ):
                    self.dispatcher.gain -= CALL_LOSS  # and Python is as quick for each row
                    return found
                values = [in_place.as_value(value, self.dispatcher) for value in values]
            return self._apply(node.operation, values, frame)
        return self._composite(node, frame)

    def _composite(self, node: tree.Expression, frame: Frame) -> Vector:
        match node:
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
                self.lambdas += [] if kind_.can_be_made else [kind_]
                return Dicts(interleave([], frame.size), kind_)
            case tree.Change(start, fold, entry):
                entries = Lists.of(np.ones(frame.size, np.int64), self.value(entry, frame))
                return self.fold(fold, self._held(start, frame), entries, frame.records)
            case tree.Attempt(value, handlers):
                run, inner = self._apart(frame, None)
                run.handlers, run.handled = handlers, np.zeros(frame.size, np.int64)
                tried = run.value(value, inner)
                if not run.rejections:
                    return Records([Constant(0, frame.size), tried], None, frame.size)
                self.reject(frame.records[run.rejected & (run.handled == 0)])
                return Records([Numbers(run.handled), tried], None, frame.size)
            case tree.Running(action, value, start, owner):
                return running(action, *(frame.get(v.number) for v in (value, start, owner)))
            case tree.All():
                return Numbers(self.test(node, frame))
            case tree.Value() | tree.Collect():

                def result(run: _Run, rows: Frame) -> list[Vector]:
                    gathered = merge if isinstance(node, tree.Value) else as_logs
                    return [gathered(run.emitted(node.body, rows), rows.size)]

                return (self._once_each(node.inputs, frame, result) or result(self, frame))[0]
        raise AssertionError(node)

    def _apart(self, frame: Frame, rows: Indexes | None) -> tuple["_Run", Frame]:
        """A run in which these rows, or all, are the records, so that each can fail on its own."""
        inner = Frame(frame.size if rows is None else len(rows), frame, rows)
        inner.records = np.arange(inner.size)
        run = _Run(self.dispatcher, inner.size)
        run.budget, run.lambdas = self.budget, self.lambdas
        return run, inner

    def _once_each(
        self, inputs: tree.Inputs, frame: Frame, work: Callable[["_Run", Frame], list[Vector]]
    ) -> list[Vector] | None:
        """What `work` gives for each row, if it is enough to do it for a few of them."""
        if not inputs or self.budget.is_thin(frame.size // 4):
            return None
        distinct = distinct_rows([frame.get(number) for number in inputs])
        if distinct is None or 4 * len(distinct.chosen) > 3 * frame.size:
            return None
        before, (run, few) = self.dispatcher.gain, self._apart(frame, distinct.chosen)
        for number in inputs:  # a loop reads text quicker once it lies close together
            if type(texts := few.get(number)) is Spans:
                few.variables[number] = Spans.of(texts.resolve()) or texts
        if not all(map(can_share, results := work(run, few))):
            return None
        saved = max(self.dispatcher.gain - before, 4 * OP_GAIN * few.size)
        self.dispatcher.gain += saved * (frame.size - few.size) // few.size
        if run.rejections:
            self.reject(frame.records[run.rejected[distinct.kinds]])
        return [result.take(distinct.kinds) for result in results]

    def _loop(self, node: tree.For | tree.While, frame: Frame, outcome: Outcome) -> Frame:
        changed = [*node.plan.results, *node.plan.logs]

        def execute(run: _Run, rows: Frame, outcome: Outcome) -> Frame:
            if isinstance(node, tree.While):
                return Loop(run, node, rows, None).execute(outcome)
            turns = run._turns(node.items, rows)
            after = None if node.plan.at_once else in_one_round(run, node, rows, turns, outcome)
            return after or Loop(run, node, rows, turns).execute(outcome)

        def results(run: _Run, rows: Frame) -> list[Vector]:
            execute(run, rows, Outcome())
            return [rows.get(number) for number in changed]

        rejections = self.rejections
        if (found := self._once_each(node.plan.inputs, frame, results)) is None:
            return execute(self, frame, outcome)
        frame.variables.update(zip(changed, found, strict=True))
        if self.rejections == rejections:
            return frame
        return frame.narrow(where(~self.rejected[frame.records]))

    def _apply(self, operation: str, values: list[Vector], frame: Frame) -> Vector:
        if not values:
            raise Unsupported("calls a function without arguments")
        if operation in _UNCHANGED and values[0].kind in _UNCHANGED[operation]:
            return values[0]
        result = self.dispatcher.apply(operation, values)
        if type(result) is Numbers or (failed := failures(self._noted(result))) is None:
            return result
        if self.handlers and len(rows := where(failed & ~self.rejected[frame.records])):
            raised = self.dispatcher.raised(operation, [value.take(rows) for value in values])
            numbers = {kind: _handler_of(kind, self.handlers) for kind in set(raised)}
            self.handled[frame.records[rows]] = list(map(numbers.__getitem__, raised))
        self.reject(frame.records[failed])
        return result

    def _checked(self, values: Vector, frame: Frame) -> Vector:
        if (failed := failures(values)) is not None:
            self.reject(frame.records[failed])
        return values

    def test(self, node: tree.Expression, frame: Frame) -> Mask:
        if not isinstance(node, tree.All):
            return _truths(self.value(node, frame))
        passed = self.test(node.tests[0], frame).copy()
        for test in node.tests[1:]:
            if len(rows := where(passed)) == frame.size:
                passed = self.test(test, frame).copy()
            elif len(rows):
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
                    frame.variables[target.number] = result = self._held(value, frame)
                    is_copy = isinstance(value, tree.Local)  # perhaps of what is not yet assigned
                    may_fail = not is_copy and type(result) is not Numbers
                    if may_fail and (failed := failures(result)) is not None:
                        self.reject(frame.records[failed])
                        frame = frame.narrow(where(~failed))
                case tree.ByKey():
                    frame = by_key(self, statement, frame, outcome)
                case tree.If():
                    frame = self._branch(statement, frame, outcome)
                case tree.Emit(value):
                    outcome.log(EMITTED, frame, self.value(value, frame))
                case tree.Log(variable, entry):
                    outcome.log(variable, frame, self.value(entry, frame))
                case tree.For() | tree.While():
                    frame = self._loop(statement, frame, outcome)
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
        elif isinstance(items, tree.Apply) and items.operation.startswith(_WALKS):
            values = self._walk(items, frame)
        else:
            values = self.value(items, frame)
        turns, not_iterable = turns_over(values)
        if len(not_iterable):
            self.reject(frame.records[not_iterable])
        return turns

    def _walk(self, items: tree.Apply, frame: Frame) -> Vector:
        """One over captured values is the same for every row, and so is made once."""
        values = [self.value(argument, frame) for argument in items.arguments]
        constants = [v.value for v in values if isinstance(v, Constant) and v.kind in _WALKED]
        if len(constants) == len(values):
            made, _ = python.each(items.operation, constants, (False,) * len(values), 1)
            if made:
                return Constant(made[0], frame.size)
        return self._apply(items.operation, values, frame)


def _handler_of(kind: type | None, handlers: Handlers) -> int:
    fitting = (number for number, each in enumerate(handlers, 1) if kind and issubclass(kind, each))
    return next(fitting, 0)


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
    if isinstance(vector, Documents):  # whose fields may be objects already
        return levels == 1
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
