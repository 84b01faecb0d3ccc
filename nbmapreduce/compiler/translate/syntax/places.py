"""Rewrites that make each change to a container a statement of its own, under the owner's name.

Nothing else that compiles changes anything, so they alter at most which of two errors comes first.
A record that raises goes to the function itself unless a handler takes it, so a `try` is left be.
"""

import ast
import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any


def with_plain_changes(body: list[ast.stmt]) -> list[ast.stmt]:
    names = (n for part in body for n in ast.walk(part) if isinstance(n, ast.Name))
    return _block(body, Counter(name.id for name in names))


def _block(body: list[ast.stmt], mentions: Counter[str]) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    pending = list(body)
    while pending:
        if edits := _through_owner(pending, mentions):
            pending[: len(edits) + 1] = edits
        statement = copy.copy(pending.pop(0))
        if isinstance(statement, ast.If | ast.For | ast.While):
            statement.body = _block(statement.body, mentions)
            statement.orelse = _block(statement.orelse, mentions)
        result += _pop_first(statement)
    return result


def _through_owner(statements: list[ast.stmt], mentions: Counter[str]) -> list[ast.stmt]:
    """`entry = d.setdefault(k, [])` or `d[k]`, then only changes to `entry`: those, in `d`."""
    match statements[0]:
        case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name(owner), key) as place):
            operands = [key]
        case ast.Assign(
            [ast.Name(name)],
            ast.Call(ast.Attribute(ast.Name(owner), "setdefault"), [_, _] as operands, []) as place,
        ):
            pass
        case _:
            return []
    edits = statements[1 : mentions[name]]
    if len(edits) != mentions[name] - 1 or isinstance(operands[0], ast.Slice):
        return []
    if any(mentions_of(part, owner) for part in (*operands, *edits)):  # it would see them under way
        return []
    popped = filter(None, (_popped(n) for part in (*operands, *edits) for n in ast.walk(part)))
    if any(mentions_of(part, each) for each in popped for part in operands):  # the key would change
        return []
    roots = list(map(_changed, edits))
    if not all(root and root.id == name for root in roots):
        return []
    return [_replaced(edit, root, place) for edit, root in zip(edits, roots, strict=True)]


def _changed(statement: ast.stmt) -> ast.Name | None:
    match statement:
        case ast.Assign([ast.Subscript(ast.Name() as name)]):
            return name
        case ast.AugAssign(ast.Subscript(ast.Name() as name)):
            return name
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() as name, "append" | "add" | "extend"))):
            return name
    return None


def _pop_first(statement: ast.stmt) -> list[ast.stmt]:
    """`total += stack.pop()` as two statements, if nothing reads `stack` before the `pop`."""
    before: list[ast.expr] = []
    match statement:
        case ast.Assign(_, value) | ast.Expr(value) if _popped(value):
            return [statement]
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "append"), [value], [])):
            pass
        case ast.AugAssign(target, _, value):
            before = [target]
        case (
            ast.Assign(_, value) | ast.Expr(value) | ast.Return(ast.expr() as value) | ast.If(value)
        ):
            pass
        case _:
            return [statement]
    if any(isinstance(part, ast.NamedExpr) for part in ast.walk(value)):
        return [statement]
    for part in _surely_evaluated(value):
        if name := _popped(part):
            mentions = [each for node in (*before, value) for each in mentions_of(node, name)]
            if mentions[0] in ast.walk(part):
                held = f"<popped from {name}, {len(mentions)}>"
                rest = _pop_first(_replaced(statement, part, ast.Name(held, ast.Load())))
                return [ast.Assign([ast.Name(held, ast.Store())], part), *rest]
    return [statement]


def _popped(node: ast.AST) -> str | None:
    match node:
        case ast.Call(ast.Attribute(ast.Name(name), "pop"), arguments, []):
            return name if all(isinstance(a, ast.Constant | ast.Name) for a in arguments) else None
    return None


def _surely_evaluated(node: ast.AST) -> Iterator[Any]:
    yield node
    match node:
        case ast.BoolOp(_, [first, *_]) | ast.IfExp(first):
            yield from _surely_evaluated(first)
        case ast.Compare(left, _, [right, *_]):
            yield from (*_surely_evaluated(left), *_surely_evaluated(right))
        case (
            ast.BinOp()
            | ast.UnaryOp()
            | ast.Call()
            | ast.Attribute()
            | ast.Subscript()
            | ast.Tuple()
            | ast.List()
            | ast.Yield()
        ):
            for child in ast.iter_child_nodes(node):
                yield from _surely_evaluated(child)


def mentions_of(node: ast.AST, name: str) -> list[ast.Name]:
    """From left to right."""
    if isinstance(node, ast.Name):
        return [node] if node.id == name else []
    return [each for child in ast.iter_child_nodes(node) for each in mentions_of(child, name)]


def _replaced(node: ast.stmt, old: Any, new: ast.expr) -> ast.stmt:
    kept = {id(n.value): n.value for n in ast.walk(node) if isinstance(n, ast.Constant)}
    return copy.deepcopy(node, kept | {id(old): new})
