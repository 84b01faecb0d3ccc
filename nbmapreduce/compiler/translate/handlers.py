"""Which parts of a `try` can go to its handlers on columns.

A handler takes a row only where Python would surely raise the same error at the same point. Any
other row that fails is rejected, and the function itself then runs the handler.
"""

import ast
import copy
import re

from nbmapreduce.compiler import tree
from nbmapreduce.compiler.translate.changes import Callee, Edit, Edits
from nbmapreduce.compiler.tree import Missing

Catches = tuple[type[BaseException], ...]

_IN_ORDER = tree.Const, tree.Local, tree.Checked, tree.Apply, tree.Build, tree.All, tree.Value
_STATEMENTS = tree.Assign, tree.If, tree.Emit, tree.Exit, tree.Reject
# These read an iterator to its end, or choose a method, where Python may not yet have done so.
_AHEAD = re.compile(r"list\((?!\{\}\))|listed\(|looped\(|type\(")


def catches(handler: ast.ExceptHandler, callee: Callee) -> Catches | None:
    """None unless it plainly names classes of exception."""
    if handler.type is None:
        return (BaseException,)
    nodes = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    kinds = tuple(map(callee, nodes))
    return kinds if all(type(k) is type and issubclass(k, BaseException) for k in kinds) else None


def first_value(statement: ast.stmt, edits: Edits) -> ast.expr | None:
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


def with_value(statement: ast.stmt, value: ast.expr) -> ast.stmt:
    """The statement with another `first_value`."""
    match statement:
        case ast.Expr(ast.Yield()):
            return ast.Expr(ast.Yield(value))
        case ast.Expr():
            return ast.Pass()
    twin = Edit.__new__(Edit) if isinstance(statement, Edit) else copy.copy(statement)
    vars(twin).update(vars(statement), value=value)
    return twin


def fails_as_written(value: tree.Expression) -> bool:
    """Whether its operations run in Python's order, and none that Python might leave out."""
    for node in value, *tree.walk(value):
        if not isinstance(node, _IN_ORDER + _STATEMENTS):
            return False
        if isinstance(node, tree.Apply) and (_AHEAD.match(node.operation) or _is_late(node)):
            return False
    return True


def _is_late(call: tree.Apply) -> bool:
    """Python looks for a method before it works out the arguments."""
    if "{}." not in call.operation or isinstance(call.arguments[0], tree.Const):
        return False
    return not all(isinstance(each, tree.Const | tree.Local) for each in call.arguments[1:])
