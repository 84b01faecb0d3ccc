"""Objects that have no columns of their own, written as the lists that a function uses them as.

Each rewrite applies only if every mention of the name is one at which nobody could tell.
"""

import ast
import collections
import copy
import itertools
from collections import Counter
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate.syntax.changes import Callee, call

# These go through their one argument once, and do not ask what it is.
_CONSUMERS = sum, min, max, sorted, list, tuple, set, Counter
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_DEQUE_METHODS = {("append", 1), ("pop", 0), ("popleft", 0), ("appendleft", 1)}


def with_stand_ins(body: list[ast.stmt], parameters: list[str], callee: Callee) -> list[ast.stmt]:
    calls = (node for part in body for node in ast.walk(part) if isinstance(node, ast.Call))
    called = [callee(node.func) for node in calls]
    if not any(each is collections.deque or each is itertools.groupby for each in called):
        return body
    module = ast.Module(copy.deepcopy(body), [])
    rewriter = _Rewriter(module, parameters, callee)
    for node in list(ast.walk(module)):
        match node:
            case ast.Assign([ast.Name() as name], made):
                node.value = rewriter.deque(name, made)
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)) if len(names) == len(values):
                if not any(isinstance(each, ast.Starred) for each in names + values):
                    values[:] = map(rewriter.deque, names, values)
            case ast.For() | ast.comprehension() if isinstance(node.iter, ast.Call):
                if callee(node.iter.func) is itertools.groupby:
                    rewriter.groupby(node, node.iter)
    return module.body


class _Rewriter:
    def __init__(self, module: ast.Module, parameters: list[str], callee: Callee) -> None:
        self._module, self._parameters, self._callee = module, parameters, callee
        nodes = ast.walk(module)
        self._parents: dict[ast.AST, Any] = {
            child: node for node in nodes for child in ast.iter_child_nodes(node)
        }

    def _uses(self, name: ast.Name, scope: ast.AST) -> list[ast.Name]:
        names = (node for node in ast.walk(scope) if isinstance(node, ast.Name))
        return [node for node in names if node.id == name.id and node is not name]

    def _is_consumed(self, use: ast.expr) -> bool:
        """Whether it is gone through there and then."""
        match parent := self._parents[use]:
            case ast.Call(ast.Attribute(ast.Constant(str()), "join"), [_], []):
                return True
            case ast.Call(function, [only]) if only is use:
                return any(self._callee(function) is each for each in _CONSUMERS)
            case ast.comprehension(_, items) if items is use:
                whole = self._parents[parent]
                is_lazy = isinstance(whole, ast.GeneratorExp) and not self._is_consumed(whole)
                return whole.generators[0] is parent and not is_lazy
        return False

    def groupby(self, loop: ast.For | ast.comprehension, made: ast.Call) -> None:
        """A group can be read only once, and only during its turn."""
        keys = [*made.args[1:], *(each.value for each in made.keywords if each.arg == "key")]
        if not made.args or len(keys) > 1 or len(keys) < len(made.keywords):
            return
        match loop.target:
            case ast.Tuple([_, ast.Name() as group]) if isinstance(loop, ast.For):
                uses, turn = self._uses(group, self._module), list[ast.AST](loop.body)
            case ast.Tuple([_, ast.Name() as group]):
                whole = self._parents[loop]
                parts = (
                    part for part in ast.iter_child_nodes(whole) if part not in whole.generators
                )
                uses, turn = self._uses(group, whole), [*parts] * (whole.generators[-1] is loop)
            case _:
                return
        if len(uses) <= 1 and all(self._is_read_once(use, turn) for use in uses):
            loop.iter = call(python.runs, made.args[0], *keys)

    def _is_read_once(self, use: ast.expr, turn: list[ast.AST]) -> bool:
        node: ast.AST = use
        if isinstance(parent := self._parents[use], ast.For) and parent.iter is use:
            node = parent
        elif not self._is_consumed(use):
            return False
        elif isinstance(parent, ast.comprehension):
            node = self._parents[parent]
        while node not in turn:
            node = self._parents[node]
            if isinstance(node, ast.For | ast.While | ast.Lambda | ast.Module | _COMPREHENSIONS):
                return False
        return True

    def deque(self, name: ast.expr, made: ast.expr) -> ast.expr:
        """What the name is assigned instead."""
        is_deque = isinstance(made, ast.Call) and self._callee(made.func) is collections.deque
        if not is_deque or not isinstance(made, ast.Call) or not isinstance(name, ast.Name):
            return made
        uses = self._uses(name, self._module)
        if name.id in self._parameters or not all(map(self._is_like_a_list, uses)):
            return made
        methods = [
            parent for use in uses if isinstance(parent := self._parents[use], ast.Attribute)
        ]
        match made.args, made.keywords:
            case [] | [_], []:
                most = None
            case [], [ast.keyword("maxlen", limit)] if type(most := self._callee(limit)) is int:
                if most < 0 or any(method.attr == "appendleft" for method in methods):
                    return made
            case _:
                return made
        for method in methods:
            called = self._parents[method]
            if method.attr in ("popleft", "appendleft"):
                method.attr = "pop" if method.attr == "popleft" else "insert"
                called.args.insert(0, ast.Constant(0))
            elif method.attr == "append" and most is not None:
                self._follow(self._parents[called], _trimming(name.id, most))
        return call(list, *made.args) if made.args else ast.List([], ast.Load())

    def _is_like_a_list(self, use: ast.Name) -> bool:
        match parent := self._parents[use]:
            case ast.Attribute(_, method):
                called = self._parents[parent]
                if not isinstance(called, ast.Call) or called.func is not parent or called.keywords:
                    return False
                is_statement = isinstance(self._parents[called], ast.Expr)
                return (method, len(called.args)) in _DEQUE_METHODS and (
                    is_statement or "pop" in method
                )
            case ast.Subscript(owner, ast.Constant(int()) | ast.UnaryOp(ast.USub()), ast.Load()):
                return owner is use
            case ast.For(_, items):
                return items is use
            case ast.Call(function, [_], []) if self._callee(function) is len:
                return True
            case ast.Compare(_, [ast.In() | ast.NotIn()], [owner]):
                return owner is use
        return self._is_tested(use) or self._is_consumed(use)

    def _is_tested(self, node: ast.expr) -> bool:
        match parent := self._parents[node]:
            case ast.BoolOp():
                return self._is_tested(parent)
            case ast.If(test) | ast.While(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
                return test is node
        return False

    def _follow(self, statement: ast.stmt, following: ast.stmt) -> None:
        for _, block in ast.iter_fields(self._parents[statement]):
            if isinstance(block, list) and statement in block:
                block.insert(block.index(statement) + 1, following)


def _trimming(name: str, most: int) -> ast.If:
    items = ast.Name(name, ast.Load())
    drop = ast.Expr(ast.Call(ast.Attribute(items, "pop", ast.Load()), [ast.Constant(0)], []))
    return ast.If(ast.Compare(call(len, items), [ast.Gt()], [ast.Constant(most)]), [drop], [])
