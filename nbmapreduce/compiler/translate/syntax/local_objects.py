"""An instance that a loop updates through its methods, as a variable for each attribute.

If the instance never leaves the function, `tally.add(x)` is the body of `add` with `tally.total`
for `self.total`. Loops then treat the attributes as they do any other totals and containers.
"""

import ast
import copy
import itertools
from types import FunctionType
from typing import Any

from nbmapreduce.compiler import classes
from nbmapreduce.compiler.translate.syntax.changes import Callee
from nbmapreduce.compiler.translate.syntax.places import mentions_of
from nbmapreduce.introspect.source import UNBOUND, Finder, is_users, resolve, statements_of

MOST_CALLS = 32
_REFUSED = ast.FunctionDef | ast.ClassDef | ast.Yield | ast.YieldFrom | ast.NamedExpr
_REFUSED |= ast.Return | ast.Try | ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom


class _Escapes(Exception):
    """The instance is needed as an object."""


def without_local_objects(
    function: FunctionType, body: list[ast.stmt], callee: Callee, find: Finder
) -> tuple[FunctionType, list[ast.stmt], set[str]]:
    """With the globals of the methods among its own. Gives the new local names too."""
    code, made, variables = function.__code__, set[str](), dict[str, Any]()
    for name, kind in [found for each in body if (found := _constructed(each, callee))]:
        if name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            continue
        if _is_updated_in_loop(name, body):
            spreader = _Spreader(name, kind, find, callee)
            try:
                body = spreader.function(copy.deepcopy(body))
            except _Escapes:
                continue
            made, variables = made | spreader.locals, variables | spreader.globals
    if made:
        function = FunctionType(
            code, function.__globals__ | variables, closure=function.__closure__
        )
    return function, body, made


def _constructed(statement: ast.stmt, callee: Callee) -> tuple[str, type] | None:
    match statement:
        case ast.Assign([ast.Name(name)], ast.Call(called)) if classes.is_simple(callee(called)):
            return name, callee(called)
    return None


def _is_updated_in_loop(name: str, body: list[ast.stmt]) -> bool:
    loops = (n for part in body for n in ast.walk(part) if isinstance(n, ast.For | ast.While))
    for node in itertools.chain.from_iterable(map(ast.walk, loops)):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner)))) if owner == name:
                return True
    return False


class _Spreader(ast.NodeTransformer):
    def __init__(self, name: str, kind: type, find: Finder, callee: Callee) -> None:
        self._name, self._kind, self._find, self._callee = name, kind, find, callee
        self.locals: set[str] = set()
        self.globals: dict[str, Any] = {}
        self._calls = 0

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        made = (self._name, self._kind)
        place = next(at for at, each in enumerate(body) if _constructed(each, self._callee) == made)
        if any(mentions_of(each, self._name) for each in body[:place]):
            raise _Escapes
        call = vars(body[place])["value"]
        if mentions_of(call, self._name):
            raise _Escapes
        return [*body[:place], *self._call("__init__", call), *self._block(body[place + 1 :])]

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        module: ast.Module = self.visit(ast.Module(body, []))
        return module.body

    def _is_own(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == self._name

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id == self._name:
            raise _Escapes
        return node

    def visit_arg(self, node: ast.arg) -> ast.arg:
        if node.arg == self._name:
            raise _Escapes
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Call(ast.Attribute(_, method) as called) as call if self._is_own(called):
                return self._call(method, call)
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute) and self._is_own(node.func):
            if node.args or node.keywords:
                raise _Escapes
            return self._value(classes.member(self._kind, node.func.attr))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if not self._is_own(node):
            return self.generic_visit(node)
        member = classes.member(self._kind, node.attr)
        if type(member) is property and isinstance(node.ctx, ast.Load):
            return self._value(member.fget)
        is_plain = member is UNBOUND or classes.is_slot(member)
        if not is_plain or not classes.can_set(self._kind, node.attr) or node.attr[:2] == "__":
            raise _Escapes
        self.locals.add(name := f"{self._name}.{node.attr}")
        return ast.Name(name, node.ctx)

    def _value(self, method: Any) -> Any:
        match self._renamed(method):
            case [], [], ast.expr() as result:
                return self.visit(result)
        raise _Escapes

    def _call(self, method: str, call: ast.Call) -> list[ast.stmt]:
        parameters, body, result = self._renamed(classes.member(self._kind, method))
        is_spread = call.keywords or any(isinstance(each, ast.Starred) for each in call.args)
        if is_spread or len(call.args) != len(parameters) or (result and method == "__init__"):
            raise _Escapes
        pairs = zip(parameters, call.args, strict=True)
        given = [ast.Assign([ast.Name(name, ast.Store())], value) for name, value in pairs]
        if result and getattr(result, "id", None) != self._name:
            body.append(ast.Assign([ast.Name("<result>", ast.Store())], result))
        return self._block([*given, *body]) or [ast.Pass()]

    def _renamed(self, method: Any) -> tuple[list[str], list[ast.stmt], ast.expr | None]:
        """Its parameters after the first, its body, and what that ends by returning."""
        self._calls += 1
        is_method = type(method) is FunctionType and is_users(method)
        if not is_method or self._calls > MOST_CALLS or not (node := self._find(method.__code__)):
            raise _Escapes
        takes = node.args
        if not isinstance(node, ast.FunctionDef) or takes.vararg or takes.kwarg or takes.kwonlyargs:
            raise _Escapes
        if not (parameters := [each.arg for each in takes.posonlyargs + takes.args]):
            raise _Escapes
        whole = copy.deepcopy(statements_of(node))
        body = whole[:-1] if whole and isinstance(whole[-1], ast.Return) else list(whole)
        result = vars(whole[-1])["value"] if len(body) < len(whole) else None
        nodes = [n for part in [*body, *filter(None, [result])] for n in ast.walk(part)]
        prefix = f"{self._name}.{method.__name__}.{self._calls}."
        of_lambdas = _rename_lambda_parameters(nodes, prefix)
        names = [n for n in nodes if isinstance(n, ast.Name) and n.id not in of_lambdas]
        stored = {n.id for n in names if not isinstance(n.ctx, ast.Load)}
        if any(isinstance(n, _REFUSED) for n in nodes) or parameters[0] in stored:
            raise _Escapes
        if not all(_is_set_first(whole, name) for name in stored - set(parameters)):
            raise _Escapes  # it could read what the call before left
        self.locals |= {prefix + name for name in stored | set(parameters)}
        for name in names:
            if name.id not in stored and name.id not in parameters:
                value = self.globals[prefix + name.id] = resolve(method, name.id)
                if value is UNBOUND or value is super or name.id[:2] == "__":
                    raise _Escapes
            name.id = self._name if name.id == parameters[0] else prefix + name.id
        return [prefix + name for name in parameters[1:]], body, result


def _rename_lambda_parameters(nodes: list[ast.AST], prefix: str) -> set[str]:
    """Gives their new names. `nodes` has each lambda before those within it."""
    renamed = set[str]()
    for function in (node for node in reversed(nodes) if isinstance(node, ast.Lambda)):
        for each in ast.iter_child_nodes(function.args):
            if isinstance(each, ast.arg):
                old, each.arg = each.arg, f"{prefix}{len(renamed)}.{each.arg}"
                renamed.add(each.arg)
                for name in ast.walk(function.body):
                    if isinstance(name, ast.Name) and name.id == old:
                        name.id = each.arg
    return renamed


def _is_set_first(block: list[Any], name: str) -> bool:
    """Whether each reading of the name surely follows an assignment within these nodes."""
    match [node for node in block if mentions_of(node, name)]:
        case []:
            return True
        case [ast.Assign([ast.Name() | ast.Tuple() as target], value), *_] if _binds(target, name):
            return _is_set_first([value], name)
        case [ast.For(target, items, _, [])] if _binds(target, name):
            return _is_set_first([items], name)
        case [
            ast.If(head, body, rest) | ast.While(head, body, rest) | ast.For(_, head, body, rest)
        ]:
            return all(_is_set_first(part, name) for part in ([head], body, rest))
        case [ast.ListComp(_, [loop]) | ast.GeneratorExp(_, [loop])] if _binds(loop.target, name):
            return _is_set_first([loop.iter], name)
        case [node] if not isinstance(node, ast.Name):
            return all(_is_set_first([part], name) for part in ast.iter_child_nodes(node))
        case [first, second, *later]:
            return _is_set_first([first], name) and _is_set_first([second, *later], name)
    return False


def _binds(target: ast.expr, name: str) -> bool:
    parts = target.elts if isinstance(target, ast.Tuple) else [target]
    return all(isinstance(part, ast.Name) for part in parts) and bool(mentions_of(target, name))
