"""Code that fills a list or keeps a total, read as the generator that it amounts to."""

import ast
import copy
from typing import Any


def as_generator(body: list[ast.stmt]) -> list[ast.stmt] | None:
    """The body with `out.append(x)` as `yield x`, if `out` is used for nothing else."""
    match body[-1:]:
        case [ast.Return(ast.Name(name))]:
            starts = [statement for statement in body if _starts(statement, name)]
        case _:
            return None
    if len(starts) != 1:
        return None
    before = body[: body.index(starts[0])]
    after: list[ast.stmt] = [
        _Yielding(name).visit(copy.deepcopy(part)) for part in body[len(before) + 1 :]
    ]
    for node in (node for statement in before + after for node in ast.walk(statement)):
        if isinstance(node, ast.Name) and node.id == name:
            return None
        if isinstance(node, ast.Return) and not isinstance(node, _Finished):
            return None
    return before + after


def _starts(statement: ast.stmt, name: str) -> bool:
    match statement:
        case ast.Assign([ast.Name(target)], ast.List([])):
            return target == name
    return False


class _Finished(ast.Return):
    """What was `return out`."""


class _Yielding(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name = name

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Return(ast.Name(self._name)):
                return _Finished(None)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(self._name), "append"), [item], [])):
                return ast.Expr(ast.Yield(item))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(self._name), "extend"), [items], [])):
                return ast.Expr(ast.YieldFrom(items))
        return self.generic_visit(node)


def totals(loop: ast.For) -> list[str]:
    """The names that the loop only adds to, if it neither yields nor reports anything."""
    nodes = list(ast.walk(loop))
    if any(isinstance(node, ast.Expr | ast.Return) for node in nodes):
        return []
    added = [name for node in nodes if (name := _added_to(node))]
    mentioned = [node.id for node in nodes if isinstance(node, ast.Name)]
    return [name for name in sorted(set(added)) if added.count(name) == mentioned.count(name)]


def terms(loop: ast.For, total: str, every_total: list[str]) -> ast.For:
    """The loop with `total += x` as `yield x`, and without the other totals."""
    rewritten: ast.For = _Terms(total, every_total).visit(copy.deepcopy(loop))
    return rewritten


def _added_to(node: ast.AST) -> str | None:
    match node:
        case ast.AugAssign(ast.Name(name), ast.Add()):
            return name
    return None


class _Terms(ast.NodeTransformer):
    def __init__(self, total: str, every_total: list[str]) -> None:
        self._total, self._every_total = total, every_total

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if (name := _added_to(node)) == self._total:
            return ast.Expr(ast.Yield(node.value))
        return ast.Pass() if name in self._every_total else node
