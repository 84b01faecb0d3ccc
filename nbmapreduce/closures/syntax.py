"""What the nodes of a syntax tree name, assign and change."""

import ast
from collections.abc import Iterable, Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SKIPPED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.expr_context)
MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop", "popitem"}
MUTATORS |= {"popleft", "remove", "reverse", "setdefault", "sort", "subtract", "update"}
COLLECTORS = {"Counter", "OrderedDict", "count", "defaultdict", "deque", "dict", "list", "set"}


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Nested functions are looked at by themselves."""
    waiting = list(nodes)[::-1]
    while waiting:
        if not isinstance(node := waiting.pop(), _SKIPPED):
            yield node
            waiting += list(ast.iter_child_nodes(node))[::-1]


def nodes_except(nodes: Iterable[ast.AST], dumped: str) -> Iterator[ast.AST]:
    for node in nodes:
        if not isinstance(node, ast.expr) or ast.dump(node) != dumped:
            yield node
            yield from nodes_except(ast.iter_child_nodes(node), dumped)


def last_name(node: ast.AST | None) -> str | None:
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", None)


def names_loaded(nodes: Iterable[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def names_stored(nodes: Iterable[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}


def assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each target, with what is assigned or unpacked to it."""
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            for part in target.elts if isinstance(target, ast.Tuple) else [target]:
                yield part, node.value


def container_of(node: ast.AST) -> ast.AST:
    """The `table` of `table[a][b]` or `table.get(a)`."""
    match node:
        case (
            ast.Subscript(value=inner)
            | ast.Call(func=ast.Attribute(value=inner, attr="get" | "setdefault"))
        ):
            return container_of(inner)
    return node


def written_by(node: ast.AST) -> ast.AST | None:
    """What this node assigns or changes."""
    match node:
        case ast.Name() | ast.Attribute() | ast.Subscript() if not isinstance(node.ctx, ast.Load):
            return container_of(node)
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in MUTATORS:
            return container_of(target)
        case ast.Call(func=ast.Name(id="next"), args=[target, *_]):
            return target
    return None


def is_collector(value: ast.expr) -> bool:
    """An empty container, or a counter."""
    if isinstance(value, ast.Call):
        plain = last_name(value.func) in ("count", "defaultdict") or not value.args
        return last_name(value.func) in COLLECTORS and plain
    return (
        not value.keys
        if isinstance(value, ast.Dict)
        else type(value) is ast.List and not value.elts
    )
