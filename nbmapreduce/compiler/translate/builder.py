"""Building the tree: variables, and the rewrites that need no data."""

import itertools
import re
from collections.abc import Callable, Sequence
from itertools import islice
from types import CodeType

from nbmapreduce.compiler import python
from nbmapreduce.compiler.tree import (
    Apply,
    Assign,
    Attempt,
    Block,
    Build,
    Collect,
    Const,
    Emit,
    Expression,
    For,
    Local,
    Unsupported,
    Value,
)
from nbmapreduce.introspect.source import Finder

MAX_NODES = 4000  # unrolling and inlining stop here, so that translating stays quick

LOOKUPS = ("{}[{}]", "{}.get({})", "{}.get({}, {})")
ITEMS = 64  # of a captured container, which are looked at
_SEARCHES = ("{} in {}", "{}.count({})", "{}.index({})")
_FOLDED: tuple[str, ...] = (
    "{}[{}]",
    "len({})",
    "-{}",
    "unpack({}, {})",
    "str.maketrans({}, {}, {})",
)
_FOLDED += ("slice({}, {}, {})",)
_CHECKSUMS = ("zlib.crc32({})", "binascii.crc32({})")
_MATCHES = ("{}.search({})", "{}.match({})", "{}.fullmatch({})")


class Builder:
    """What the translations of one step's function and of its helpers share."""

    def __init__(self, find: Finder) -> None:
        self.find = find
        self.inlining: list[CodeType] = []
        self.inlined: list[str] = []  # the name of each function so far, as often as it is called
        self.texts: set[str] = set()  # every constant that may be a key of a JSON object
        self.nested: set[str] = set()  # those whose value is in turn read by key
        self._held: dict[int, Expression] = {}
        self.classes: list[type] = []  # whose instances the job has made so far
        self.by_row: list[str] = []  # the helpers that are called as written
        self.recasts = 0  # so far: the places where a row's error is not the one that Python gives
        self.has_effects = False
        self.changes = False
        self._numbers = itertools.count(2)
        self._nodes = 0

    def grow(self) -> None:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise Unsupported("is too long")

    def variable(self) -> Local:
        return Local(next(self._numbers))

    def hold(self, value: Expression, block: Block) -> Expression:
        """Evaluate once, to use many times."""
        if isinstance(value, Const | Local):
            return value
        block.append(Assign(target := self.variable(), value))
        self._held[target.number] = value
        return target

    def attempt(
        self, attempt: Attempt, block: Block
    ) -> tuple[Expression, Callable[[Block], Expression]]:
        """The number of the handler, and a way to get the value in a block for the other rows."""
        both = self.hold(attempt, block)

        def value(rest: Block) -> Expression:
            rest.append(Assign(target := self.variable(), Apply("{}[{}]", [both, Const(1)])))
            self._held[target.number] = attempt.value
            return target

        return self.hold(Apply("{}[{}]", [both, Const(0)]), block), value

    def each(self, items: Expression, function: Callable[[Expression], Expression]) -> Expression:
        item = self.variable()
        return Collect([For(item, items, [Emit(function(item))])])

    def apply(self, operation: str, *arguments: Expression) -> Expression:
        constants = [argument.value for argument in arguments if isinstance(argument, Const)]
        for value in constants:
            if not python.is_plain(type(value)):
                raise Unsupported(f"computes with a captured {type(value).__name__}")
            if type(value) is str:
                self.texts.add(value)
        if any(_compares_nan(argument, operation in _SEARCHES) for argument in arguments):
            raise Unsupported("looks for NaN, which only its identity can match")
        if operation in _FOLDED and len(constants) == len(arguments):
            results, _ = python.each(operation, constants, (False,) * len(constants), 1)
            if results:
                return Const(results[0])
        if _key(operation, arguments):
            self._note_nested(arguments[0])
        match arguments:
            case [Apply("set({})", parts)] if operation in ("len({})", "sorted({})"):
                return Apply(operation.format("set({})"), parts)
            case [Apply("{}.split()", [text]), Const(int()) as index] if operation == "{}[{}]":
                return Apply("{}.split()[{}]", [text, index])
            case [
                Apply("{}.encode()", [text]) | Apply("{}.encode({})", [text, Const("utf-8")])
            ] if operation in _CHECKSUMS:
                return Apply(operation.format("{}.encode()"), [text])
            case [Apply("list(zip({}, {}))", [keys, values])] if operation == "dict({})":
                return Apply("dict(zip({}, {}))", [settled(keys), values])
        return Apply(operation, list(arguments))

    def _note_nested(self, owner: Expression) -> None:
        match self._held.get(owner.number) if isinstance(owner, Local) else owner:
            case Apply(operation, arguments) if key := _key(operation, arguments):
                self.nested.add(key)
            case Value([Assign(_, first), *_]):  # as in `row.get("user") or {}`
                self._note_nested(first)

    def truth(self, value: Expression) -> Expression:
        if is_match(value):
            assert isinstance(value, Apply)
            return Apply(f"bool({value.operation})", value.arguments)
        return self.apply("bool({})", value)

    def build(self, kind: type, items: list[Expression]) -> Expression:
        constants = tuple(item.value for item in items if isinstance(item, Const))
        if kind is tuple and len(constants) == len(items) and python.is_immutable(constants):
            return Const(constants)
        return Build(kind, items)


def _key(operation: str, arguments: Sequence[Expression]) -> str | None:
    """The text by which an operation looks something up."""
    match arguments:
        case [_, Const(str(key)), *_] if operation in LOOKUPS:
            return key
    return None


def settled(items: Expression) -> Expression:
    """Of something that is only looped over: a list of constants may as well be a tuple."""
    if isinstance(items, Build) and items.kind is list:
        values = tuple(item.value for item in items.items if isinstance(item, Const))
        if len(values) == len(items.items):
            return Const(values)
    return items


def is_match(value: Expression) -> bool:
    match value:
        case Apply(operation, [Const(re.Pattern()), _]):
            return operation in _MATCHES
    return False


def _compares_nan(argument: Expression, is_sought: bool) -> bool:
    match argument:
        case Const(float() as value):
            return is_sought and value != value
        case Const(tuple() | list() | set() | frozenset() | dict() as members):
            return any(m != m for m in islice(members, ITEMS) if type(m) is float)
        case Build(_, parts):
            return any(_compares_nan(part, is_sought) for part in parts)
    return False
