"""Tables that a function writes out and only looks into are made once, like captured ones."""

import ast
import copy
from collections import Counter, defaultdict
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate.syntax.changes import Callee

_DICTS = dict, defaultdict, Counter
_VIEWS = "keys", "values", "items"


def with_tables(body: list[ast.stmt], parameters: list[str], callee: Callee) -> list[ast.stmt]:
    """Such tables become constants, and `key in counts.keys()` becomes `key in counts`."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    if not any(isinstance(node, ast.Compare | ast.Dict | ast.List) for node in nodes):
        return body
    stores = Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is not ast.Load)
    values: dict[str, ast.expr] = {}  # of the names that are assigned only once
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) if stores[name] == 1:
                values |= {} if name in parameters else {name: value}
    tables = {name: t for name, value in values.items() if (t := _literal(value, callee))}
    looked_into = {part for node in nodes for part in _looked_into(node, tables)}
    for node in nodes:
        if isinstance(node, ast.Name) and type(node.ctx) is ast.Load and node not in looked_into:
            tables.pop(node.id, None)
    changes: dict[int, Any] = {id(values[name]): ast.Constant(tables[name]) for name in tables}
    for node in nodes:
        match node:
            case ast.Compare(
                _,
                [ast.In() | ast.NotIn()],
                [ast.Call(ast.Attribute(ast.Name() as owner, "keys"), [], []) as keys],
            ) if _is_dict(values.get(owner.id, owner), callee):
                changes[id(keys)] = owner
    return copy.deepcopy(body, changes) if changes else body  # which takes them for its own copies


def _literal(node: ast.expr, callee: Callee) -> Any:
    """A list, set or dict of immutable literals, or None."""
    table: Any
    try:
        match node:
            case ast.Call(function, [items], []) if callee(function) is set:
                table = set(ast.literal_eval(items))
            case ast.List() | ast.Set() | ast.Dict():
                table = ast.literal_eval(node)
            case _:
                return None
    except (ValueError, TypeError):
        return None
    return (
        table
        if python.is_immutable(tuple(table.items() if type(table) is dict else table))
        else None
    )


def _looked_into(node: ast.AST, tables: dict[str, Any]) -> list[ast.expr]:
    """Its operand, if it neither changes that nor shows its identity or a set's order."""
    match node:
        case ast.Compare(_, [ast.In() | ast.NotIn()], [table]):
            return [table]
        case ast.Subscript(table, key, ast.Load()) if not isinstance(key, ast.Slice):
            return [table]
        case ast.Call(ast.Attribute(table, "get" | "index" | "count")):
            return [table]
        case ast.For(_, ast.Name() as table) | ast.comprehension(_, ast.Name() as table):
            return [] if type(tables.get(table.id)) is set else [table]
        case ast.For(_, ast.Call(view)) | ast.comprehension(_, ast.Call(view)):
            return [view.value] if isinstance(view, ast.Attribute) and view.attr in _VIEWS else []
    return []


def _is_dict(node: ast.expr, callee: Callee) -> bool:
    if isinstance(node, ast.Call):
        return any(callee(node.func) is kind for kind in _DICTS)
    return isinstance(node, ast.Dict | ast.DictComp) or (
        isinstance(node, ast.Name) and type(callee(node)) is dict
    )
