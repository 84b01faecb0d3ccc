"""How a function uses its arguments: the aggregates of a reducer, and the fields that it reads."""

import ast
import builtins
import functools
import operator
from collections.abc import Iterator
from typing import Any

from nbmapreduce.introspect.source import (
    Definition,
    definition,
    is_users,
    own_nodes,
    parameters_of,
    resolve,
    statements_of,
)

_AGGREGATES = ("sum", "len", "min", "max")
# Through these a function can reach its arguments without naming them.
_REFLECTION = frozenset(
    {"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "set_trace"}
)


def reducer_uses(function: Any, kind: str = "pair_mapper") -> frozenset[str] | None:
    """Which of sum, len, min and max a step of this kind reads a group's values through.

    None if it reads them in any other way.
    """
    if kind == "map_values" and (use := _aggregate(function)):
        return frozenset([use])
    node = plain_definition(function)
    if node is None or len(names := parameters_of(node)) != (2 if kind == "pair_mapper" else 1):
        return None
    if names[-1] in _bound_names(node):
        return None
    mentions: list[ast.AST] | None = _mentions(node, names[-1])
    if kind in ("map", "flat_map"):
        mentions = _second_halves(node, names[0])
    elif kind not in ("pair_mapper", "map_values", "flat_map_values"):
        return None
    uses = {_use(function, node, mention) for mention in mentions or ()}
    return None if mentions is None or "" in uses else frozenset(uses)


def _aggregate(called: Any) -> str:
    return next((name for name in _AGGREGATES if called is getattr(builtins, name)), "")


def _second_halves(node: Definition, pair: str) -> list[ast.AST] | None:
    """Each expression that stands for `pair[1]`. None if the pair is also used whole."""
    found: list[ast.AST] = []
    for parent, _ in _uses(node, pair):
        match parent:
            case ast.Subscript(_, ast.Constant(0 | 1 as position), ast.Load()):
                found += [parent] if position else []
            case ast.Assign([ast.Tuple([ast.Name(), ast.Name(name) as target])]):
                if _shares_names(node):
                    return None
                found += [mention for mention in _mentions(node, name) if mention is not target]
            case _:
                return None
    return found


def _use(function: Any, node: Definition, values: ast.AST) -> str:
    """The aggregate that this mention of the values amounts to, if any."""
    match parent := _parents(node)[values]:
        case ast.Call(ast.Name(name), [argument], []) if argument is values:
            if name not in {*_bound_names(node), *parameters_of(node)}:
                called = resolve(function, name)
                return _use(function, node, parent) if called is list else _aggregate(called)
        case ast.For(ast.Name(item), items, [addition], []) if items is values:
            return "sum" if _only_adds_up(node, item, addition) else ""
    return ""


def _only_adds_up(node: Definition, item: str, statement: ast.stmt) -> bool:
    """Whether it is `total += item`, from an int, and nothing else sees an item."""
    match statement:
        case ast.AugAssign(ast.Name(total), ast.Add(), ast.Name(added)):
            pass
        case ast.Assign([ast.Name(total)], ast.BinOp(ast.Name(old), ast.Add(), ast.Name(added))):
            if old != total:
                return False
        case _:
            return False
    stores = [name for name in _mentions(node, total) if isinstance(name.ctx, ast.Store)]  # type: ignore[attr-defined]
    starts = [start for name in stores if (start := _parents(node)[name]) is not statement]
    match starts:
        case [ast.Assign([_], ast.Constant(int()))] if starts[0] in statements_of(node):
            is_own = {item, total}.isdisjoint(parameters_of(node)) and not _shares_names(node)
            return is_own and added == item != total and len(_mentions(node, item)) == 2
    return False


def _shares_names(node: Definition) -> bool:
    return any(isinstance(each, ast.Global | ast.Nonlocal) for each in ast.walk(node))


def fields_read(function: Any) -> frozenset[str] | None:
    """The keys through which alone a function reads its first argument, as `row["key"]`."""
    if type(function) is operator.itemgetter:
        keys = function.__reduce__()[1]
        return frozenset(keys) if all(type(key) is str for key in keys) else None
    node = plain_definition(function)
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
    node = plain_definition(function)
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


def plain_definition(function: Any) -> Definition | None:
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
    for mention in _mentions(node, name):
        yield parents[mention], parents.get(parents[mention])


def _mentions(node: Definition, name: str) -> list[ast.AST]:
    return [part for part in _parents(node) if isinstance(part, ast.Name) and part.id == name]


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
