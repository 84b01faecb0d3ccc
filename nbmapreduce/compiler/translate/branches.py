"""Translating branches: the sides of an `if`, and the handlers of a `try`.

A handler takes a row only where Python would surely raise the same error at the same point. Any
other row that fails is rejected, and the function itself then runs the handler.
"""

import ast
import copy
import dataclasses
import re
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Literal

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.translate.bindings import Bindings
from nbmapreduce.compiler.translate.expressions import Names
from nbmapreduce.compiler.translate.syntax.changes import Callee, Edit, Edits
from nbmapreduce.compiler.tree import (
    Attempt,
    Block,
    Checked,
    Const,
    Expression,
    If,
    Local,
    Missing,
    Reject,
    Unsupported,
)

Catches = tuple[type[BaseException], ...]

_IN_ORDER = Const, Local, Checked, tree.Apply, tree.Build, tree.All, tree.Value
_STATEMENTS = tree.Assign, If, tree.Emit, tree.Exit, Reject
# These read an iterator to its end, or choose a method, where Python may not yet have done so.
# A `pop` may have been moved ahead too, or stand for `del` or `remove`.
_AHEAD = re.compile(r"list\((?!\{\}\))|listed\(|looped\(|type\(|popped\(|after_pop\(")


# What becomes of a function's result: it is used, looped over, tested, or a mapper's output.
# Or it is dropped for the "receiver" of a method, as the method leaves that.
Use = Literal["value", "iterable", "condition", "mapper", "pair_mapper", "receiver"]


@dataclasses.dataclass
class Context:
    """What surrounds a statement, which decides what its `return` and its effects mean."""

    use: Use | Literal["generator"]
    broke: ast.Name | None = None  # set by `break`, for a loop that has an `else`
    always: bool = True  # every record gets here


# Adds one side of a branch to a block. False if nothing gets past it.
Side = Callable[[Block, Context], bool]


class Branches(Bindings):
    edits: Edits | None = None

    @abstractmethod
    def block(self, nodes: list[ast.stmt], block: Block, context: Context) -> bool: ...

    def branch(
        self, test: Expression, then: Side, otherwise: Side, block: Block, context: Context
    ) -> bool:
        block.append(branch := If(test, [], []))
        before = self.names
        survivors: list[tuple[Names, Block]] = []
        for side, body in (then, branch.then), (otherwise, branch.otherwise):
            self.names = dict(before)
            if side(body, dataclasses.replace(context, always=False)):
                survivors.append((self.names, body))
        context.always = context.always and len(survivors) == 2
        self.join(before, survivors)
        return bool(survivors)

    def tried(
        self,
        body: list[ast.stmt],
        handlers: list[ast.ExceptHandler],
        otherwise: list[ast.stmt],
        block: Block,
        context: Context,
    ) -> bool:
        """Each statement that can be attempted branches to the handlers, or on to the rest."""
        if not body:
            return self.block(otherwise, block, context)
        first, *rest = body
        if (attempt := self._attempt(first, handlers)) is None:
            goes_on = self.block([first], block, context)
            return goes_on and self.tried(rest, handlers, otherwise, block, context)
        number, value = self.builder.attempt(attempt, block)

        def go_on(block: Block, _: Context) -> bool:
            self.names["<tried>"] = value(block)
            statement = _with_value(first, ast.Name("<tried>", ast.Load()))
            goes_on = self.block([statement], block, context)
            self.names.pop("<tried>")
            return goes_on and self.tried(rest, handlers, otherwise, block, context)

        def handle(place: int, block: Block, context: Context) -> bool:
            if place == len(handlers):
                return self._handler(handlers[-1], block, context)
            test = self.apply("{} == {}", number, Const(place))
            sides = partial(self._handler, handlers[place - 1]), partial(handle, place + 1)
            return self.branch(test, *sides, block, context)

        return self.branch(self.builder.truth(number), partial(handle, 1), go_on, block, context)

    def _attempt(self, statement: ast.stmt, handlers: list[ast.ExceptHandler]) -> Attempt | None:
        node = self.edits and _first_value(statement, self.edits)
        caught = [kinds for each in handlers if (kinds := _catches(each, self.callee))]
        if not node or len(caught) < len(handlers):
            return None
        target = getattr(statement, "target", None)  # which is read before the value
        if target and isinstance(self.names.get(target.id), Checked | None):
            return None
        recasts = self.builder.recasts
        try:
            value = self.expression(node)
        except Unsupported:  # it may be one that only a loop or a statement can take
            return None
        match statement:
            case ast.Assign([ast.Tuple(parts)]) if all(type(p) is ast.Name for p in parts):
                value = self.apply("unpack({}, {})", value, Const(len(parts)))
        is_exact = recasts == self.builder.recasts and _fails_as_written(value)
        can_fail = not isinstance(value, Const | Local)
        return Attempt(value, tuple(caught)) if is_exact and can_fail else None

    def _handler(self, handler: ast.ExceptHandler, block: Block, context: Context) -> bool:
        """One that reads its exception, or cannot be translated here, rejects its rows."""
        state = self.names, self.registers
        if not handler.name or self.names.get(handler.name) is None:
            try:
                return self.block(handler.body, block, context)
            except Unsupported:
                self.names, self.registers = state
        block[:] = [Reject()]
        return False


def _catches(handler: ast.ExceptHandler, callee: Callee) -> Catches | None:
    """None unless it plainly names classes of exception."""
    if handler.type is None:
        return (BaseException,)
    nodes = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    kinds = tuple(map(callee, nodes))
    return kinds if all(type(k) is type and issubclass(k, BaseException) for k in kinds) else None


def _first_value(statement: ast.stmt, edits: Edits) -> ast.expr | None:
    """The expression that a statement works out before it can fail in any other way."""
    match statement:
        case ast.Assign([ast.Name("<result>")]):  # of `pop`, which only a list has in this form
            return None
        case ast.Expr(ast.Yield(value)) | ast.Return(value) | ast.Assign([_], value):
            return value
        case ast.Expr(ast.Call() as value) | ast.AugAssign(ast.Name(), _, value):
            return value
        case Edit(action="store"):  # with a default, it stands for several statements
            is_one = all(each.missing in (Missing.ASK, Missing.FIELD) for each in statement.levels)
            return statement.value if is_one else None
        case Edit(action="append", levels=[]) if edits.is_always(statement.target.id, ast.List):
            return statement.value
    return None


def _with_value(statement: ast.stmt, value: ast.expr) -> ast.stmt:
    """The statement with another `_first_value`."""
    match statement:
        case ast.Expr(ast.Yield()):
            return ast.Expr(ast.Yield(value))
        case ast.Expr():
            return ast.Pass()
    twin = Edit.__new__(Edit) if isinstance(statement, Edit) else copy.copy(statement)
    vars(twin).update(vars(statement), value=value)
    return twin


def _fails_as_written(value: Expression) -> bool:
    """Whether its operations run in Python's order, and none that Python might leave out."""
    for node in value, *tree.walk(value):
        if not isinstance(node, _IN_ORDER + _STATEMENTS):
            return False
        if isinstance(node, tree.Apply) and (_AHEAD.match(node.operation) or _is_late(node)):
            return False
    return True


def _is_late(call: tree.Apply) -> bool:
    """Python looks for a method before it works out the arguments."""
    if "{}." not in call.operation or isinstance(call.arguments[0], Const):
        return False
    return not all(isinstance(each, Const | Local) for each in call.arguments[1:])
