"""The dicts that a function may be taken to replace by a copy when it sets an item."""

import ast
import functools

from nbmapreduce.compiler.tree import Apply, Build, Expression
from nbmapreduce.introspect.source import Definition, parameters_of, statements_of


@functools.lru_cache(maxsize=1024)
def unshared(node: Definition, owns_arguments: bool) -> frozenset[str]:
    """The names that are bound once and that give their value to no other before the end.

    One that is not a parameter must also be assigned a new dict.
    """
    body = statements_of(node)
    nodes = [part for statement in body for part in ast.walk(statement)]
    if not any(isinstance(part, ast.Subscript) and type(part.ctx) is ast.Store for part in nodes):
        return frozenset()
    harmless: list[ast.AST] = []
    bound = parameters_of(node)
    for part in nodes:
        match part:
            case ast.Subscript(owner) | ast.Call(ast.Attribute(owner, "get")):
                harmless.append(owner)
            case ast.Compare(_, _, operands):
                harmless += operands
            case ast.Assign([ast.Name(name) as target]):
                harmless.append(target)
                bound.append(name)
            case ast.Return(value) if value:
                harmless += ast.walk(value)
    match body[-1:]:
        case [ast.Expr(ast.Yield()) as last]:
            harmless += ast.walk(last)
    safe = set(harmless)
    given = {part.id for part in nodes if isinstance(part, ast.Name) and part not in safe}
    if not owns_arguments:
        given.update(parameters_of(node))
    return frozenset(name for name in bound if bound.count(name) == 1) - given


def is_new_dict(value: Expression) -> bool:
    if isinstance(value, Apply):
        return value.operation.startswith(("dict(", "updated("))
    return isinstance(value, Build) and value.kind is dict
