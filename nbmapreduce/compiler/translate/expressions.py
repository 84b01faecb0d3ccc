"""Translating expressions.

Calls are in calls.py, attributes in objects.py, and statements in statements.py.
"""

import ast
import functools
from abc import ABC, abstractmethod
from types import FunctionType
from typing import Any

from nbmapreduce.compiler.translate.builder import Builder, is_match
from nbmapreduce.compiler.translate.refusals import first_line
from nbmapreduce.compiler.tree import (
    All,
    Apply,
    Block,
    Build,
    Collect,
    Const,
    Emit,
    Expression,
    For,
    If,
    Reject,
    Unsupported,
    Value,
    choose,
    negate,
)
from nbmapreduce.introspect.source import UNBOUND, resolve

OPERATORS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<",
    ast.RShift: ">>", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">",
    ast.GtE: ">=", ast.In: "in", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
    ast.MatMult: "@",
}  # fmt: skip
_IS_SAME: dict[type, bool] = {ast.Is: True, ast.Eq: True, ast.IsNot: False, ast.NotEq: False}
_CONVERSIONS = {ord("s"): "str({})", ord("r"): "repr({})", ord("a"): "ascii({})"}

# What each local name holds. None marks one whose value depends on the way taken to get here.
Names = dict[str, Expression | None]


def refuse(node: ast.AST, verb: str = "uses") -> Unsupported:
    text = first_line(node)
    return Unsupported(f"{verb} `{text if len(text) <= 50 else text[:47] + '...'}`")


def _has_name(node: ast.expr) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


class Expressions(ABC):
    def __init__(self, builder: Builder, function: FunctionType | None, names: Names) -> None:
        self.builder, self.function, self.names = builder, function, names
        self.apply = builder.apply

    @abstractmethod
    def callee(self, node: ast.expr) -> Any: ...

    @abstractmethod
    def call(self, node: ast.Call, looped: bool) -> Expression: ...

    @abstractmethod
    def comprehension(self, element: ast.expr, loops: list[ast.comprehension]) -> Expression: ...

    @abstractmethod
    def attribute(self, owner: Expression, node: ast.Attribute) -> Expression: ...

    @abstractmethod
    def operate(self, operation: str, *operands: Expression) -> Expression:
        """`apply`, for an operation that the user's classes may define."""

    def iterable(self, node: ast.expr) -> Expression:
        """Something that is looped over at once, so that a list can stand for an iterator."""
        match node:
            case ast.GeneratorExp(element, loops):
                return self.comprehension(element, loops)
            case ast.Call():
                return self.call(node, looped=True)
        return self.expression(node)

    def partly_read(self, node: ast.expr) -> Expression:
        """An `iterable` that Python may leave early. A helper's later calls might never return."""
        before, items = len(self.builder.by_row), self.iterable(node)
        if len(self.builder.by_row) > before and isinstance(node, ast.GeneratorExp | ast.Call):
            raise refuse(node, "may read only the start of")
        return items

    def expression(self, node: ast.expr) -> Expression:
        self.builder.grow()
        match node:
            case ast.Constant(value):
                return Const(value)
            case ast.Name(name) | ast.Attribute(_, name) if name[:2] == "__" != name[-2:]:
                raise refuse(node, "uses the private name")  # a class around it renames it
            case ast.Name(name):
                return self._name(name)
            case ast.Attribute(owner, name):
                return self.attribute(self.expression(owner), node)
            case ast.Call():
                return self.call(node, looped=False)
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                operation = f"{{}} {OPERATORS[type(operator)]} {{}}"
                return self.operate(operation, self.expression(left), self.expression(right))
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.condition(operand))
            case ast.UnaryOp(operator, operand):
                return self.operate(OPERATORS[type(operator)] + "{}", self.expression(operand))
            case ast.BoolOp(operator, operands):
                return self._short_circuit(isinstance(operator, ast.And), operands)
            case ast.Compare(ast.Call(called, [value], []), [operator], [kind]) if (
                type(operator) in _IS_SAME
                and self.callee(called) is type(self.callee(kind)) is type
            ):
                both = [self.expression(value), Const((self.callee(kind),))]
                test = Apply("type({}) in {}", both)
                return test if _IS_SAME[type(operator)] else negate(test)
            case ast.Compare(left, operators, operands):
                return self._compare(self.expression(left), operators, operands)
            case ast.IfExp(test, then, otherwise):
                return choose(self.condition(test), *map(self.expression, (then, otherwise)))
            case ast.Subscript(value, ast.Slice(start, stop, step)):
                bounds = [self.expression(end) if end else Const(None) for end in (start, stop)]
                if step is None:
                    return self.apply("{}[{}:{}]", self.expression(value), *bounds)
                bounds.append(self.expression(step))
                match bounds:
                    case [Const(None), Const(None), Const(int(-1))]:
                        return self.apply("{}[::-1]", self.expression(value))
                return self.apply("{}[{}:{}:{}]", self.expression(value), *bounds)
            case ast.Subscript(value, index):
                return self.operate("{}[{}]", self.expression(value), self.expression(index))
            case ast.Slice(start, stop, step):
                bounds = [self.expression(end or ast.Constant(None)) for end in (start, stop, step)]
                return self.apply("slice({}, {}, {})", *bounds)
            case ast.Tuple(items) if any(isinstance(item, ast.Starred) for item in items):
                return self.apply("tuple({})", self._display(items))
            case ast.Tuple(items):
                return self.builder.build(tuple, list(map(self.expression, items)))
            case ast.List(items):
                return self._display(items)
            case ast.Set(items) if len(items) < 3 or any(map(_has_name, items)):
                # Python makes a longer set of literals ahead, perhaps in another order.
                return self.apply("set({})", self._display(items))
            case ast.Dict(keys, values) if None not in keys:
                return self._dict([self.expression(key) for key in keys if key], values)
            case ast.Dict(keys, values):
                parts = (ast.Dict([k], [v]) if k else v for k, v in zip(keys, values, strict=True))
                empty: Expression = Build(dict, [])
                return functools.reduce(self.updated, map(self.expression, parts), empty)
            case ast.ListComp(element, loops):
                return self.comprehension(element, loops)
            case ast.SetComp(element, loops):
                return self.apply("set({})", self.comprehension(element, loops))
            case ast.DictComp(key, value, loops):
                return self.apply("dict({})", self.comprehension(ast.Tuple([key, value]), loops))
            case ast.JoinedStr(parts):
                pieces = self.builder.build(tuple, list(map(self.expression, parts)))
                return self.apply("{}.join({})", Const(""), pieces)
            case ast.FormattedValue(value, conversion, specification):
                shown = self.expression(value)
                if conversion in _CONVERSIONS:
                    shown = self.apply(_CONVERSIONS[conversion], shown)
                match specification:
                    case None:
                        return self.apply("format({})", shown)
                    case ast.JoinedStr([ast.Constant() as fixed]):
                        specification = fixed
                return self.apply("format({}, {})", shown, self.expression(specification))
        raise refuse(node)

    def condition(self, node: ast.expr) -> Expression:
        """`bool(node)`."""
        match node:
            case ast.BoolOp(ast.And(), operands):
                return All(list(map(self.condition, operands)))
            case ast.BoolOp(ast.Or(), operands):
                return negate(All([negate(self.condition(operand)) for operand in operands]))
        return self.builder.truth(self.expression(node))

    def updated(self, old: Expression, new: Expression) -> Expression:
        return self.apply("updated({}, {})", old, new)

    def _display(self, items: list[ast.expr]) -> Expression:
        """A list that is written out, perhaps with `*items` in it."""
        if not any(isinstance(item, ast.Starred) for item in items):
            return Build(list, list(map(self.expression, items)))
        block: Block = []
        for item in items:
            if isinstance(item, ast.Starred):
                each = self.builder.variable()
                block.append(For(each, self.iterable(item.value), [Emit(each)]))
            else:
                block.append(Emit(self.expression(item)))
        return Collect(block)

    def _name(self, name: str) -> Expression:
        if name in self.names:
            if (held := self.names[name]) is None:
                raise Unsupported(f"carries `{name}` across a loop, or sets it only sometimes")
            return held
        value = resolve(self.function, name) if self.function else UNBOUND
        if value is UNBOUND:
            raise Unsupported(f"uses `{name}`, which is not defined")
        if value is NotImplemented:  # Python goes on to the other operand's method
            return Value([Reject()])
        return Const(value)

    def _short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Expression:
        if len(operands) == 1:
            return self.expression(operands[0])
        block: Block = []
        first = self.builder.hold(self.expression(operands[0]), block)
        stop: Block = [Emit(first)]
        go_on: Block = [Emit(self._short_circuit(is_and, operands[1:]))]
        test = self.builder.truth(first)
        return Value([*block, If(test, go_on, stop) if is_and else If(test, stop, go_on)])

    def _compare(
        self, left: Expression, operators: list[ast.cmpop], operands: list[ast.expr]
    ) -> Expression:
        match operators[0], operands[0]:
            case ast.In() | ast.NotIn(), ast.List(items) | ast.Set(items) if all(
                isinstance(item, ast.Constant) for item in items
            ):
                kind = frozenset if isinstance(operands[0], ast.Set) else tuple
                right: Expression = Const(kind(map(ast.literal_eval, items)))
            case _:
                right = self.expression(operands[0])
        if len(operators) == 1:
            return self._comparison(left, operators[0], right)
        block: Block = []
        right = self.builder.hold(right, block)
        first = self.builder.hold(self._comparison(left, operators[0], right), block)
        rest = self._compare(right, operators[1:], operands[1:])
        return Value([*block, If(self.builder.truth(first), [Emit(rest)], [Emit(first)])])

    def _comparison(self, left: Expression, operator: ast.cmpop, right: Expression) -> Expression:
        match operator, right:
            case ast.NotIn(), _:
                return negate(self._comparison(left, ast.In(), right))
            case ast.IsNot(), _:
                return negate(self._comparison(left, ast.Is(), right))
            case ast.Is(), Const(None) if is_match(left):
                return negate(self.builder.truth(left))
            case ast.Is(), Const(None | bool() as value):
                return self.apply(f"{{}} is {value}", left)
            case ast.Is(), _:
                raise Unsupported("compares objects with `is`")
        return self.apply(f"{{}} {OPERATORS[type(operator)]} {{}}", left, right)

    def _dict(self, keys: list[Expression], nodes: list[ast.expr]) -> Expression:
        values = list(map(self.expression, nodes))
        names = [key.value for key in keys if isinstance(key, Const) and type(key.value) is str]
        if len(set(names)) == len(keys):
            return Build(dict, values, tuple(names))
        items: list[Expression] = [Build(tuple, [*item]) for item in zip(keys, values, strict=True)]
        return self.apply("dict({})", Build(list, items))
