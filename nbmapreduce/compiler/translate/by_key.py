"""Loops in which each turn reads and changes a container at one key only, as with a `seen` set.

Turns with different keys cannot affect each other through it. So it becomes two variables, whether
the key is there and what it holds, which pass only between the turns that have the same key.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from nbmapreduce.compiler.python import calls_helper
from nbmapreduce.compiler.tree import (
    Apply,
    Assign,
    Block,
    Build,
    ByKey,
    Change,
    Checked,
    Const,
    Emit,
    Expression,
    Fold,
    For,
    If,
    Local,
    Log,
    Missing,
    Statement,
    Value,
    While,
    choose,
    walk,
)

STORE = Fold("store", 1)
_WAYS = Missing.ASK, Missing.DEFAULT, Missing.INSTEAD


def split_by_key(body: Block, container: Local, new: Callable[[], Local]) -> Fold | None:
    """Rewrites a loop's body if it can, and gives the fold for the container's log."""
    block, span = _span(body, container)
    nodes = list(walk(block[span]))
    reads = [(node, key) for node in nodes if (key := _key_read(node, container))]
    changes = [found for node in nodes if (found := _key_changed(node, container))]
    keys = [key for _, key in (*reads, *changes)]
    folds = {fold for fold, _ in changes}
    if len(folds) != 1 or nodes.count(container) != len(reads) + 2 * len(changes):
        return None
    fold, key = folds.pop(), keys[0]
    # Only `in` and `get` show that it is not a list, in which two indexes may be one place.
    operations = {node.operation for node, _ in reads if isinstance(node, Apply)}
    if operations <= {"{}[{}]"} or (fold != STORE and operations != {"{} in {}"}):
        return None
    if not all(_same(other, key) for other in keys) or not _is_steady(key, nodes):
        return None
    if any(container in walk(node) for node in nodes if isinstance(node, For | While)):
        return None
    rewriter = _Rewriter(container, new)
    had, was = new(), new()
    turn: Block = [Assign(rewriter.key, given := new()), Assign(rewriter.has, had)]
    turn += [Assign(rewriter.held, was), *rewriter.block(block[span])]
    numbers = given.number, had.number, was.number
    block[span] = [ByKey(key, turn, [], (), container.number, fold.action, numbers)]
    return fold


def _span(block: Block, container: Local) -> tuple[Block, slice]:
    """The fewest statements that have all the mentions of the container."""
    places = [at for at, statement in enumerate(block) if container in walk(statement)]
    if len(places) == 1 and isinstance(branch := block[places[0]], If):
        sides = [side for side in (branch.then, branch.otherwise) if container in walk(side)]
        if len(sides) == 1 and container not in walk([branch.test]):
            return _span(sides[0], container)
    return block, slice(places[0], places[-1] + 1)


def _key_read(node: object, container: Local) -> Expression | None:
    match node:
        case Apply("{} in {}", [key, owner]) if owner == container:
            return key
        case Apply("{}[{}]" | "{}.get({})" | "{}.get({}, {})", [owner, key, *_]):
            return key if owner == container else None
    return None


def _key_changed(node: object, container: Local) -> tuple[Fold, Expression] | None:
    match node:
        case Assign(target, Change(start, fold, entry)) if target == start == container:
            if fold in (Fold("add"), Fold("append")):
                return fold, entry
            match entry:
                case Build(_, [key, Const(missing), _, _]) if fold.depth and missing in _WAYS:
                    # A value that is a container would be copied in each of its turns.
                    inner = fold._replace(depth=fold.depth - 1)
                    return None if inner.is_of_container else (STORE, key)
    return None


def _same(a: Expression, b: Expression) -> bool:
    """`==` would take 1 for 1.0, and could run a user's code."""
    if isinstance(a, Const) and isinstance(b, Const):
        is_literal = type(a.value) is type(b.value) in (int, str)
        return a.value is b.value or (is_literal and a.value == b.value)
    if isinstance(a, Apply) and isinstance(b, Apply) and a.operation == b.operation:
        return all(map(_same, a.arguments, b.arguments))
    if isinstance(a, Build) and isinstance(b, Build) and a.kind is b.kind is tuple:
        return len(a.items) == len(b.items) and all(map(_same, a.items, b.items))
    return isinstance(a, Local | Checked) and a == b


def _is_steady(key: Expression, nodes: list[Expression | Statement]) -> bool:
    """Whether it can be worked out once, ahead of these nodes."""
    assigned = [node.target for node in nodes if isinstance(node, Assign | For)]
    return not any(
        part in assigned or (isinstance(part, Apply) and calls_helper(part.operation))
        for part in walk([key])
    )


class _Rewriter:
    """`container` is then only ever read as it was before the turns."""

    def __init__(self, container: Local, new: Callable[[], Local]) -> None:
        self._container, self._new = container, new
        self.key, self.has, self.held = new(), new(), new()

    def block(self, block: Block) -> Block:
        result: Block = []
        for statement in block:
            if _key_changed(statement, self._container):
                assert isinstance(statement, Assign) and isinstance(statement.value, Change)
                result += self._change(statement.value)
            else:
                result.append(self._within(statement))
        return result

    def _within(self, node: Any) -> Any:
        for name in () if isinstance(node, Const) else node.__struct_fields__:
            if type(part := getattr(node, name)) is not list:
                setattr(node, name, self._read(part) if isinstance(part, Struct) else part)
            elif isinstance(node, If):
                part[:] = self.block(part)
            else:
                part[:] = map(self._read, part)
        return node

    def _read(self, node: Any) -> Any:
        node = self._within(node)
        if not isinstance(node, Apply) or not _key_read(node, self._container):
            return node
        if node.operation == "{} in {}":
            return self.has
        if node.operation == "{}[{}]":
            return choose(self.has, self.held, Apply("{}[{}]", [self._container, self.key]))
        return self._held_or(node.arguments[2] if node.arguments[2:] else Const(None))

    def _held_or(self, default: Expression) -> Expression:
        """As an argument, the default is worked out even if the key is there."""
        found = choose(self.has, self.held, given := self._new())
        return Value([Assign(given, default), Emit(found)])

    def _change(self, change: Change) -> Block:
        number, added = self._container.number, Assign(self.has, Const(True))
        if not change.fold.depth:
            return [added, Log(number, self.key)]
        assert isinstance(change.entry, Build)
        _, missing, default, operand = map(self._read, change.entry.items)
        start, given, action = self._new(), self._new(), Fold(change.fold.action)
        if missing == Const(Missing.ASK) and action != Fold("store"):
            default = choose(
                self.has, self.held, Apply("missing({}, {})", [self._container, self.key])
            )
        old = self.held if missing == Const(Missing.INSTEAD) else choose(self.has, self.held, start)
        new: Expression = given if action == Fold("store") else Change(old, action, given)
        if missing == Const(Missing.INSTEAD):
            new = choose(self.has, new, start)
        entry = Build(tuple, [self.key, Const(int(Missing.ASK)), Const(None), self.held])
        operands = [Assign(start, default), Assign(given, operand)]
        return [*operands, Assign(self.held, new), added, Log(number, entry)]
