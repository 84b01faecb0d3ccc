"""How a function uses its arguments: known merges, known reducers and the fields that it reads."""

import ast
import builtins
import functools
import operator
from collections.abc import Iterator
from types import FunctionType
from typing import Any, Literal, TypeAlias

from nbmapreduce.introspect.source import (
    Definition,
    definition,
    is_users,
    own_nodes,
    parameters_of,
    resolve,
    statements_of,
)

Merge: TypeAlias = Literal["add", "min", "max"] | tuple["Merge", ...]

_MERGES: list[tuple[Any, Merge]] = [(operator.add, "add"), (min, "min"), (max, "max")]
_AGGREGATES = ("sum", "len", "min", "max")
# Through these a function can reach its arguments without naming them.
_REFLECTION = frozenset(
    {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "set_trace"}
)

Path = tuple[int, ...]  # an argument's position, then the indexes into it


def known_merge(function: Any) -> Merge | None:
    """What a function of two values does, if it is `a + b`, `min`, `max` or a tuple of those.

    A tuple says nothing of the values' own length: the caller checks that it is the same.
    """
    for known, merge in _MERGES:
        if function is known:
            return merge
    node = _plain_definition(function)
    if node is None or len(names := parameters_of(node)) != 2 or not statements_of(node):
        return None
    *assignments, last = statements_of(node)
    paths: dict[str, Path] = {name: (position,) for position, name in enumerate(names)}
    widths: dict[Path, int] = {}
    for statement in assignments:
        match statement:
            case ast.Assign([ast.Tuple(targets)], value) if path := _path(value, paths):
                if widths.setdefault(path[1:], len(targets)) != len(targets):
                    return None
                for position, target in enumerate(targets):
                    if not isinstance(target, ast.Name):
                        return None
                    paths[target.id] = (*path, position)
            case _:
                return None
    if not isinstance(last, ast.Return) or last.value is None:
        return None
    found = _merge(last.value, (), paths, function, widths)
    return None if widths else found


def _merge(
    node: ast.expr,
    field: Path,
    paths: dict[str, Path],
    function: FunctionType,
    unchecked_widths: dict[Path, int],
) -> Merge | None:
    def sides(*operands: ast.expr) -> list[Path | None]:
        return [_path(operand, paths) for operand in operands]

    left, right = (0, *field), (1, *field)
    match node:
        case ast.Tuple(items) if items and unchecked_widths.pop(field, len(items)) == len(items):
            merges = [
                _merge(item, (*field, position), paths, function, unchecked_widths)
                for position, item in enumerate(items)
            ]
            return None if None in merges else tuple(merge for merge in merges if merge)
        case ast.BinOp(a, ast.Add(), b) if sides(a, b) == [left, right]:
            return "add"
        case ast.Call(ast.Name(name), [a, b], []) if sides(a, b) == [left, right]:
            called = None if name in paths else resolve(function, name)
            return next((merge for known, merge in _MERGES if called is known), None)
    return None


def _path(node: ast.expr, paths: dict[str, Path]) -> Path | None:
    match node:
        case ast.Name(name):
            return paths.get(name)
        case ast.Subscript(value, ast.Constant(int(index))) if path := _path(value, paths):
            return (*path, index)
    return None


def reducer_uses(function: Any) -> frozenset[str] | None:
    """Which of sum, len, min and max a `(key, values)` function reads `values` through.

    None if it reads them in any other way.
    """
    node = _plain_definition(function)
    if node is None or len(names := parameters_of(node)) != 2:
        return None
    rebound = _bound_names(node)
    uses = set()
    for parent, _ in _uses(node, names[1]):
        match parent:
            case ast.Call(ast.Name(name), [ast.Name()], []) if name not in {*rebound, *names}:
                called = resolve(function, name)
                use = next((n for n in _AGGREGATES if called is getattr(builtins, n)), None)
                if use is None:
                    return None
                uses.add(use)
            case _:
                return None
    return None if names[1] in rebound else frozenset(uses)


def fields_read(function: Any) -> frozenset[str] | None:
    """The keys through which alone a function reads its first argument, as `row["key"]`."""
    if type(function) is operator.itemgetter:
        keys = function.__reduce__()[1]
        return frozenset(keys) if all(type(key) is str for key in keys) else None
    node = _plain_definition(function)
    if node is None or not (names := parameters_of(node)) or names[0] in _bound_names(node):
        return None
    fields = set()
    for parent, grandparent in _uses(node, names[0]):
        match parent, grandparent:
            case ast.Subscript(_, ast.Constant(str(key)), ast.Load()), _:
                fields.add(key)
            case ast.Attribute(_, "get"), ast.Call(called, [ast.Constant(str(key)), *_]) if (
                called is parent
            ):
                fields.add(key)
            case _:
                return None
    return frozenset(fields)


def gives_pairs(function: Any, generator: bool) -> bool:
    """Whether all that a function yields, or else returns, is written as `key, value`."""
    node = _plain_definition(function)
    if node is None:
        return False
    body = statements_of(node)
    exits = (ast.Yield, ast.YieldFrom) if generator else (ast.Return,)
    found = [part for part in own_nodes(body) if isinstance(part, exits)]
    if not found or not (generator or isinstance(body[-1], ast.Return)):
        return False
    return all(
        not isinstance(part, ast.YieldFrom)
        and isinstance(part.value, ast.Tuple)
        and [isinstance(item, ast.Starred) for item in part.value.elts] == [False, False]
        for part in found
    )


def _plain_definition(function: Any) -> Definition | None:
    node = definition(function.__code__) if is_users(function) else None
    return node if node is not None and _is_plain(node) else None


@functools.lru_cache(maxsize=1024)
def _is_plain(node: Definition) -> bool:
    names = {getattr(part, "id", None) or getattr(part, "attr", None) for part in _parents(node)}
    return not (node.args.vararg or node.args.kwarg or node.args.kwonlyargs or names & _REFLECTION)


@functools.lru_cache(maxsize=1024)
def _parents(node: Definition) -> dict[ast.AST, ast.AST]:
    """Every node below the body's statements, with its parent."""
    parts = [part for statement in statements_of(node) for part in ast.walk(statement)]
    return {child: part for part in parts for child in ast.iter_child_nodes(part)}


def _uses(node: Definition, name: str) -> Iterator[tuple[ast.AST, ast.AST | None]]:
    """The parent and grandparent of each mention of a name."""
    parents = _parents(node)
    for child, parent in parents.items():
        if isinstance(child, ast.Name) and child.id == name:
            yield parent, parents.get(parent)


@functools.lru_cache(maxsize=1024)
def _bound_names(node: Definition) -> set[str]:
    """Every name that the body binds, in any scope."""
    names = set()
    for part in [*statements_of(node), *_parents(node)]:
        match part:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case _:
                names.update(getattr(part, field, None) or "" for field in ("name", "rest"))
    return names
