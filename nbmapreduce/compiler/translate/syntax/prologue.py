"""Rewrites of a function's body that come before its translation, and keep its meaning."""

import ast
import copy
import importlib
import sys
from collections import Counter
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from nbmapreduce.compiler.tree import Block, Const, Unsupported, walk
from nbmapreduce.introspect.source import UNBOUND, Finder, resolve


def _mentions(body: list[ast.stmt], *contexts: type) -> Counter[str]:
    nodes = (node for statement in body for node in ast.walk(statement))
    return Counter(n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) in contexts)


def without_imports(
    function: FunctionType, body: list[ast.stmt]
) -> tuple[FunctionType, list[ast.stmt], set[str]]:
    """The imports with which it begins become its globals. Gives their names too."""
    imported: dict[str, Any] = {}
    while body and (found := _imported(body[0])):
        imported, body = imported | found, body[1:]
    if not imported:
        return function, body, set()
    if imported.keys() & _mentions(body, ast.Store, ast.Del).keys():
        raise Unsupported("assigns to a name that it has imported")
    variables = function.__globals__ | imported
    twin = FunctionType(function.__code__, variables, closure=function.__closure__)
    return twin, body, set(imported)


def without_helpers(
    function: FunctionType, body: list[ast.stmt], find: Finder
) -> tuple[FunctionType, list[ast.stmt], set[str]]:
    """The same for the functions that it defines.

    A variable that one reads must not change afterwards, and is held under the name `kept_for` it.
    """
    code, rest, helpers = function.__code__, list[ast.stmt](), dict[str, FunctionType]()
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for place, statement in enumerate(body):
        match statement:
            case ast.FunctionDef(name, decorator_list=[]) as node:
                stores = 0
            case ast.Assign([ast.Name(name)], ast.Lambda() as node):
                stores = 1
            case _:
                rest.append(statement)
                continue
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        is_rebound = _mentions(body, ast.Store, ast.Del)[name] > stores or name in helpers
        is_fixed = not is_rebound and name not in parameters and not _mentions(rest, ast.Load)[name]
        inner = (each for each in code.co_consts if isinstance(each, CodeType))
        found = next((c for c in inner if (d := find(c)) and ast.dump(d) == ast.dump(node)), None)
        has_defaults = node.args.defaults or any(node.args.kw_defaults)
        outer = [each for each in found.co_freevars if each not in cells] if found else []
        later = _mentions(body[place + 1 :], ast.Store, ast.Del)
        if not found or not is_fixed or has_defaults or any(later[v] or v == name for v in outer):
            rest.append(statement)  # which will be refused
            continue
        closure = tuple(cells.get(each, CellType()) for each in found.co_freevars)
        helpers[name] = FunctionType(found, function.__globals__, closure=closure)
        for each in outer:
            kept = ast.Name(kept_for(helpers[name], each), ast.Store())
            rest.append(ast.Assign([kept], ast.Name(each, ast.Load())))
        cells[name] = CellType(helpers[name])
    if not helpers:
        return function, body, set()
    twin = FunctionType(code, function.__globals__ | helpers, closure=function.__closure__)
    return twin, rest, set(helpers)


def kept_for(helper: FunctionType, variable: str) -> str:
    return f"<{variable} of {id(helper)}>"


def refuse_kept_helpers(helpers: list[FunctionType], translated: Block) -> None:
    """One that reads its function's variables has them only where it is inlined."""
    lacking = [f for f in helpers if any(resolve(f, v) is UNBOUND for v in f.__code__.co_freevars)]
    for node in walk(translated) if lacking else ():
        if isinstance(node, Const) and any(node.value is helper for helper in lacking):
            raise Unsupported(f"uses `{node.value.__name__}` as a value")


def _imported(statement: ast.stmt) -> dict[str, Any] | None:
    found: dict[str, Any] = {}
    match statement:
        case ast.Import(aliases):
            for alias in aliases:
                module, top = _loaded(alias.name), alias.name.partition(".")[0]
                found[alias.asname or top] = module if alias.asname else module and _loaded(top)
        case ast.ImportFrom(str(name), aliases, 0):
            for alias in aliases:
                found[alias.asname or alias.name] = vars(_loaded(name) or object).get(alias.name)
    return None if any(value is None for value in found.values()) else found


def _loaded(name: str) -> Any:
    """Only a module whose import is known to do nothing else. The others must be there already."""
    quiet = {"collections", "csv", "datetime", "hashlib", "heapq", "io", "itertools", "json"}
    quiet |= {"math", "numpy", "operator", "re", "statistics", "string", "zlib"}
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    if name in quiet or (is_standard and name in sys.modules):
        return importlib.import_module(name)
    return None


def simplified(body: list[ast.stmt], is_iterator: Callable[[ast.expr], bool]) -> list[ast.stmt]:
    """`rows = csv.reader(...)` and then `for row in rows`, its only use, become one statement.

    And no assignment changes more than one item or attribute.
    """
    return _joined(body, _mentions(body, ast.Load, ast.Store, ast.Del), is_iterator)


def _joined(
    body: list[ast.stmt], mentions: Counter[str], is_iterator: Callable[[ast.expr], bool]
) -> list[ast.stmt]:
    result: list[ast.stmt] = []
    for statement in body:
        match result[-1:]:
            case [ast.Assign([ast.Name(name)], value)] if mentions[name] == 2:
                if is_iterator(value) and (both := _put_first(statement, name, value)):
                    statement = both
                    result.pop()
        statement = copy.copy(statement)
        for field in "body", "orelse":
            if inner := getattr(statement, field, None):
                setattr(statement, field, _joined(inner, mentions, is_iterator))
        result += _one_place_each(statement)
    return result


def _one_place_each(statement: ast.stmt) -> list[ast.stmt]:
    """`self.x, self.y = point` as an assignment to new names, and then one to each place."""
    later: list[ast.stmt] = []

    def named(place: ast.expr) -> ast.expr:
        name = f"<place {len(later)}>"
        later.extend(_one_place_each(ast.Assign([place], ast.Name(name, ast.Load()))))
        return ast.Name(name, ast.Store())

    def has_place(targets: list[ast.expr]) -> bool:
        places = [isinstance(each, ast.Attribute | ast.Subscript) for each in targets]
        return any(places) and not any(isinstance(t, ast.Starred | ast.Tuple) for t in targets)

    match statement:
        case ast.AnnAssign(ast.Attribute() as place, _, value) if value:
            return [ast.Assign([place], value)]
        case ast.Assign([ast.Tuple(parts)], value) if has_place(parts):
            statement = ast.Assign([ast.Tuple(list(map(named, parts)), ast.Store())], value)
        case ast.Assign([_, _, *_] as targets, value) if has_place(targets):
            statement = ast.Assign(list(map(named, targets)), value)
    return [statement, *later]


def _put_first(node: Any, name: str, value: ast.expr) -> Any:
    """A copy of the node with the value for the name, if that is sure to be read, and only once."""
    match node:
        case ast.Name(found):
            return value if found == name else None
        case ast.For() | ast.comprehension():
            field = "iter"
        case ast.Assign() | ast.Return() | ast.Expr() | ast.YieldFrom() | ast.Subscript():
            field = "value"
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            field = "generators"
        case ast.Call(args=[_, *_]):
            field = "args"
        case _:
            return None
    old = getattr(node, field)
    if not (new := _put_first(old[0] if isinstance(old, list) else old, name, value)):
        return None
    setattr(twin := copy.copy(node), field, [new, *old[1:]] if isinstance(old, list) else new)
    return twin


def giving(receiver: str, body: list[ast.stmt]) -> list[ast.stmt]:
    """A method's body, returning its receiver in place of whatever it returned."""
    if _mentions(body, ast.Store, ast.Del)[receiver]:
        raise Unsupported(f"assigns to `{receiver}`")

    class Giving(ast.NodeTransformer):
        def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
            unused = ast.Assign(
                [ast.Name("<result>", ast.Store())], node.value or ast.Constant(None)
            )
            return [unused, ast.Return(ast.Name(receiver, ast.Load()))]

    module = ast.Module(copy.deepcopy([*body, ast.Return(None)]), [])
    rewritten: ast.Module = Giving().visit(module)
    return rewritten.body
