"""One operation over many rows: by its op where the guard allows, and else by Python."""

import dataclasses
import re
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from nbmapreduce.compiler import python
from nbmapreduce.compiler.execute.repeats import SAMPLE, can_share, distinct_rows
from nbmapreduce.compiler.ops import TABLE, Op
from nbmapreduce.compiler.ops.table import TYPES
from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.arrays import Arrays
from nbmapreduce.compiler.vectors.captured import made_once
from nbmapreduce.compiler.vectors.convert import holds_nan, merge, other_rows, repeated, typed
from nbmapreduce.compiler.vectors.documents import JsonFields
from nbmapreduce.compiler.vectors.keyed import Keyed
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.letters import Letters
from nbmapreduce.compiler.vectors.nested import Lists, Mixed, Records
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import (
    FAILED,
    MAX_TEXT,
    Constant,
    Mask,
    Numbers,
    Taken,
    Texts,
    Vector,
    is_constant,
    pick,
)
from nbmapreduce.records.batch import Rows

# Nanoseconds gained or lost against the interpreter. They are fixed, not timed, so that every
# attempt at a task makes the same choices and the same batches.
OP_GAIN = 30  # for each value
PYTHON_LOSS = 45
CONVERSION_LOSS = 35
SEARCH_LOSS = 20  # for each key of a dict or a set
COPY_LOSS = 500  # for each container that the function would change in place
RAISE_LOSS = 400
CALL_LOSS = 12_000  # for each operation on a batch
JSON_GAIN = 1_000
NUMPY_GAIN = 300
PATIENCE = 500_000  # a step that has lost this much stays off columns for the task
_HEAVY = 400  # for each value: more than the rest of a step is likely to win back

_TRIAL = 4  # results whose size stands for the rest
# These give objects that already exist.
_SELECTIONS = ("{}[{}]", "{}.get(", "field(", "unpack(", "pair(")
_LOOKUPS = ("{}[{}]", "{}.get(", "{} in {}", "popped(", "after_pop(")
_HOLDERS = (tuple, list, dict)
# Python's time for these hardly grows with the length of a list.
_CONSTANT_TIME: tuple[str, ...] = (*_SELECTIONS, "len(", "bool(", "{}[{}:", "list({})", "returned(")
_CONSTANT_TIME += ("{} + {}", "{} * {}", "{}.join(", "popped(", "after_pop(")  # or by very little
# These call the items' own operators, which may change them, and a row may be worked out twice.
_FOLDS = ("sum(", "add_up(", "math.prod(")
# On Python objects, these are quicker than converting them for an op.
_QUICK = ("bool({})", "{} is None", "immutable({})", "str.__str__({})")
_NUMBERS = frozenset({int, float, bool})
_READY = (Numbers, Constant, Texts, Spans, Letters, Records)
_READY_KINDS = _NUMBERS | {str, tuple, dict, python.NoneType}
_FITTING: dict[tuple[object, ...], list[Op]] = {}
_FIRST_OPS: dict[tuple[object, ...], Op | None] = {}


@dataclasses.dataclass
class Dispatcher:
    """Finds the quickest exact way to do each operation of one step.

    `gain` is the time saved so far, which decides whether the step stays on columns.
    """

    wanted: JsonFields
    gain: int = 0
    rounds: int = 0  # of loops, in the latest batch
    most_items: int = 0  # in the lists of one value, for that batch too
    # Operations, with their patterns, whose guard has sent most of a batch to Python.
    _futile: set[Hashable] = dataclasses.field(default_factory=set)

    def apply(self, operation: str, arguments: Sequence[Vector]) -> Vector:
        """Rows that raise come back as FAILED."""
        size = arguments[0].size
        if size and (result := self._directly(operation, arguments)) is not None:
            return result
        if not size or any(is_constant(argument, FAILED) for argument in arguments):
            return Constant(FAILED, size)
        if (result := self._before_repeating(operation, arguments)) is not None:
            return result
        # Text that is only picked out stays so, in case it is Python that will work on it.
        arguments = [a if a.kind is str else a.resolve() for a in arguments]
        for position, argument in enumerate(arguments):
            if isinstance(argument, Mixed):
                return self._by_part(operation, arguments, position)
        if all(isinstance(argument, Constant) for argument in arguments):
            return self._of_constants(operation, arguments)
        self.gain -= CALL_LOSS
        if operation == "json.loads({})" and arguments[0].kinds == {str}:
            self.gain += JSON_GAIN * size
            return self.wanted.loads(arguments[0])
        return (
            self._by_op(operation, arguments)
            or self._once_each(operation, arguments)
            or self._python(operation, arguments)
        )

    def _directly(self, operation: str, arguments: Sequence[Vector]) -> Vector | None:
        """A short way for operands that are ready for an op. Loops come here in every turn."""
        key: list[object] = [operation]
        ready, size, is_fixed = [], arguments[0].size, True
        for argument in arguments:
            if type(argument) is Taken and argument.base.size >= size:
                is_text = argument.kind is str
                argument = (Spans.of(argument) or argument) if is_text else argument.resolve()
            key += type(argument), argument.kind
            ready.append(argument)
            is_fixed = is_fixed and type(argument) is Constant
        if is_fixed:
            return _of_numbers(operation, ready) if _NUMBERS.issuperset(key[2::2]) else None
        if (entry := _FIRST_OPS.get(form := tuple(key), form)) is form:
            entry = _FIRST_OPS[form] = _first_op(operation, ready)
        if not isinstance(entry, Op) or (self._futile and _site(operation, ready) in self._futile):
            return None
        self.gain += OP_GAIN * size - CALL_LOSS
        if (outcome := entry.run(ready)) is None:
            self.gain -= OP_GAIN * size
            return None
        return self._patch(operation, ready, *outcome)

    def _of_constants(self, operation: str, arguments: Sequence[Vector]) -> Vector:
        once = self._python(operation, [a.take(np.zeros(1, int)) for a in arguments])
        (value,), size = once.objects(), arguments[0].size
        if value is FAILED or python.is_immutable(value) or python.is_fixed(type(value)):
            return Constant(value, size)
        if _is_held(operation, arguments):
            return Constant(value, size)
        return repeated(value, size) or self._python(operation, arguments)

    def _before_repeating(self, operation: str, arguments: Sequence[Vector]) -> Vector | None:
        """What is the same in every turn of a loop is worked out once for the record."""
        varying = [argument for argument in arguments if not isinstance(argument, Constant)]
        taken = [argument for argument in varying if isinstance(argument, Taken)]
        if not taken or len(taken) != len(varying):
            return None
        rows, size = taken[0].rows, taken[0].base.size
        if size >= len(rows) or any(t.rows is not rows or t.base.size != size for t in taken):
            return None
        bases = [a.base if isinstance(a, Taken) else a.take(rows[:size]) for a in arguments]
        if isinstance(taken[0], Letters) and (table := self._for_letters(operation, bases)):
            self.gain += OP_GAIN * len(rows)
            return Letters(table, rows) if isinstance(table, Texts) else table.gather(rows)
        used = np.zeros(size, bool)
        used[rows] = True
        if not used.all():  # an `if` may have kept the others from something endless
            bases = [base.take(np.flatnonzero(used)) for base in bases]
            rows = (np.cumsum(used) - 1).take(rows)
        result = self.apply(operation, bases)
        self.gain += OP_GAIN * len(rows)
        return result.take(rows) if _can_share(result, operation) else None

    def _for_letters(self, operation: str, arguments: list[Vector]) -> Numbers | Texts | None:
        """The result for a whole alphabet, unless some letter fails. Loops ask again and again."""

        def make() -> Numbers | Texts | None:
            before, table = self.gain, typed(self.apply(operation, arguments))
            self.gain = before
            return table if isinstance(table, Numbers | Texts) else None

        given = [a.value if isinstance(a, Constant) else a for a in arguments]
        return made_once(operation, given, make) if operation in TABLE else None

    def raised(self, operation: str, arguments: Sequence[Vector]) -> list[type | None]:
        """For each row, the class of the error that Python gives, if that is sure."""
        if not all(python.is_plain(kind) for a in arguments for kind in a.kinds):
            return [None] * arguments[0].size
        size, arguments = arguments[0].size, [argument.resolve() for argument in arguments]
        if all(isinstance(argument, Constant) for argument in arguments):
            chosen, kinds = np.zeros(1, np.intp), np.zeros(size, np.intp)
        else:
            chosen, kinds = distinct_rows(arguments) or (np.arange(size), np.arange(size))
        self.gain -= len(chosen) * RAISE_LOSS
        with np.errstate(all="raise", under="ignore"):
            errors = python.errors(operation, [a.take(chosen).objects() for a in arguments])
        return pick(errors, kinds)

    def _by_part(self, operation: str, arguments: list[Vector], position: int) -> Vector:
        mixed = arguments[position]
        assert isinstance(mixed, Mixed)
        pieces = []
        for rows, part in mixed.pieces():
            some = [part if other is mixed else other.take(rows) for other in arguments]
            pieces.append((rows, self.apply(operation, some)))
        return merge(pieces, mixed.size)

    def _by_op(self, operation: str, arguments: list[Vector]) -> Vector | None:
        size = arguments[0].size
        if operation == "immutable({})" and all(map(python.is_fixed, arguments[0].kinds)):
            return arguments[0]
        if (
            operation in _QUICK
            and isinstance(arguments[0], Objects)
            and not arguments[0].is_encoded
        ):
            return None
        if self._futile and _site(operation, arguments) in self._futile:
            return None
        for entry in _fitting(operation, arguments):
            fresh = sum(isinstance(a, Objects) and not a.is_encoded for a in arguments)
            self.gain -= CONVERSION_LOSS * size * fresh
            converted = list(map(_converted, entry.signature, arguments))
            if any(isinstance(argument, Mixed) for argument in converted):
                return self.apply(operation, converted)
            pairs = zip(entry.signature, converted, strict=True)
            if any(isinstance(a, Objects) and name not in ("objects", "any") for name, a in pairs):
                continue
            if (outcome := entry.run(converted)) is not None:
                result, doubtful = outcome
                lists = [v for v in (result, arguments[0]) if isinstance(v, Lists)]
                items = 0 if operation.startswith(_CONSTANT_TIME) else _most_items(lists)
                self.gain += OP_GAIN * (size + min(items, 16 * size))
                self.gain -= _searching(operation, arguments)
                self.gain += NUMPY_GAIN * size if isinstance(result, Arrays) else 0
                return self._patch(operation, arguments, result, doubtful)
        return None

    def _patch(
        self, operation: str, arguments: list[Vector], result: Vector, doubtful: Mask | None
    ) -> Vector:
        if doubtful is None or not np.count_nonzero(doubtful):
            return result
        rows, others = np.flatnonzero(doubtful), np.flatnonzero(~doubtful)
        if len(rows) > 2 * len(others):
            if len(rows) > SAMPLE:
                self._futile.add(_site(operation, arguments))
            return self._once_each(operation, arguments) or self._python(operation, arguments)
        redone = self._python(operation, [argument.take(rows) for argument in arguments])
        return merge([(others, result.take(others)), (rows, redone)], result.size)

    def _once_each(self, operation: str, arguments: list[Vector]) -> Vector | None:
        """Where values repeat, as dates and words do, Python sees each of them once."""
        varying = [argument for argument in arguments if not isinstance(argument, Constant)]
        if (operation, "repeats") in self._futile:
            return None
        is_call = python.calls_helper(operation)  # anything else is quicker than converting
        if not is_call and any(isinstance(a, Objects) and not a.is_encoded for a in varying):
            return None
        if (distinct := distinct_rows(varying)) is None:
            return None
        size, (chosen, rows) = arguments[0].size, distinct
        result = self._python(operation, [argument.take(chosen) for argument in arguments])
        if not _can_share(result, operation):
            self._futile.add((operation, "repeats"))
            return None
        self.gain += OP_GAIN * size + PYTHON_LOSS * (size - len(chosen))
        return typed(result).take(rows)

    @np.errstate(all="raise", under="ignore")  # the function itself must give NumPy's warnings
    def _python(self, operation: str, arguments: Sequence[Vector]) -> Vector:
        size = arguments[0].size
        for argument in arguments:
            if not all(map(python.is_plain, argument.kinds)):
                raise Unsupported("computes with objects of other types")
        if operation.startswith(_FOLDS) and not all(
            map(python.is_plain, _item_kinds(arguments[0]))
        ):
            raise Unsupported("adds up objects of other types")
        has_containers = any(not a.kinds <= python.IMMUTABLE for a in arguments)
        if has_containers and not operation.startswith("numpy.") and any(map(holds_nan, arguments)):
            raise Unsupported("compares containers that hold NaN")
        conversion = CONVERSION_LOSS * sum(argument.weight for argument in arguments)
        self.gain -= size * (PYTHON_LOSS + conversion)
        self.gain -= size * COPY_LOSS if operation.startswith(("popped(", "after_pop(")) else 0
        if conversion > _HEAVY and self.gain < -PATIENCE:
            raise Unsupported("would spend its time on making objects")
        values = [a.value if isinstance(a, Constant) else a.objects() for a in arguments]
        varying = tuple(not isinstance(argument, Constant) for argument in arguments)
        if size > _TRIAL:
            some = [v[:_TRIAL] if varies else v for v, varies in zip(values, varying, strict=True)]
            trial = Rows(python.each(operation, some, varying, _TRIAL)[0])
            if not operation.startswith(_SELECTIONS) and trial.memory() * size > MAX_TEXT * _TRIAL:
                raise TooLarge
        results, failed = python.each(operation, values, varying, size)
        return merge([(other_rows(size, failed), Objects(results))], size)


def _fitting(operation: str, arguments: Sequence[Vector]) -> list[Op]:
    """The ops that accept the operands. Mostly their classes and kinds decide that."""
    form = operation, *[(type(a), a.kind) for a in arguments]
    if (found := _FITTING.get(form)) is None:
        found = [entry for entry in TABLE.get(operation, ()) if entry.accepts(arguments)]
        if all(a.kind in _READY_KINDS or isinstance(a, Lists | Keyed) for a in arguments):
            _FITTING[form] = found
    return found


def _first_op(operation: str, arguments: Sequence[Vector]) -> Op | None:
    """The op that is tried first, if it takes any vectors of these classes and kinds unchanged."""
    if not all(type(a) in _READY and a.kind in _READY_KINDS for a in arguments):
        return None
    entry = next((each for each in TABLE.get(operation, ()) if each.accepts(arguments)), None)
    pairs = zip(entry.signature if entry else (), arguments, strict=False)
    forms = {Spans: "spans", Letters: "letters"}
    return entry if all(forms.get(type(a), name) == name for name, a in pairs) else None


def _is_held(operation: str, constants: Sequence[Vector]) -> bool:
    """Whether it gives what a captured container holds, which is the same object in every row."""
    is_cut = any(constant.kind is slice for constant in constants)
    return operation.startswith(_SELECTIONS) and constants[0].kind in _HOLDERS and not is_cut


def _of_numbers(operation: str, constants: Sequence[Any]) -> Vector | None:
    values = [constant.value for constant in constants]
    results, _ = python.each(operation, values, (False,) * len(values), 1)
    is_number = results and type(results[0]) in _NUMBERS
    return Constant(results[0], constants[0].size) if is_number else None


def _searching(operation: str, arguments: Sequence[Vector]) -> int:
    """Python finds a key at once. An op reads all the keys of each container."""
    if not operation.startswith(_LOOKUPS):
        return 0
    held = [a.lists for a in arguments[:2] if isinstance(a, Keyed)]
    return SEARCH_LOSS * sum(min(int(a.lengths.sum()), a.items.size) for a in held)


def _most_items(lists: list[Lists]) -> int:
    return max((int(each.lengths.sum()) for each in lists), default=0)


def _site(operation: str, arguments: Sequence[Vector]) -> Hashable:
    patterns = [a.value for a in arguments if isinstance(a, Constant) and a.kind is re.Pattern]
    return operation, *patterns


def _converted(name: str, argument: Vector) -> Vector:
    """An argument as an op's signature asks for it."""
    if name in ("spans", "letters") and argument.kind is str:
        return argument
    return argument.resolve() if name in ("objects", "any") else typed(argument)


def _item_kinds(containers: Vector) -> frozenset[type]:
    if isinstance(containers := containers.resolve(), Lists):
        return containers.flat.resolve().kinds - {type(FAILED)}
    filled = (value for value in containers.objects() if type(value) in TYPES["container"])
    return frozenset(map(type, chain.from_iterable(filled)))


def _can_share(result: Vector, operation: str) -> bool:
    return operation.startswith(_SELECTIONS) or can_share(result)
