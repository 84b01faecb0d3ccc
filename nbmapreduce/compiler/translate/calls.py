"""Translating calls: of builtins, of methods, and of the user's helpers, which are inlined."""

import ast
import collections
import functools
import inspect
import itertools
import operator
import re
from abc import abstractmethod
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodDescriptorType
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate import classes
from nbmapreduce.compiler.translate.expressions import Expressions, refuse
from nbmapreduce.compiler.tree import (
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
    negate,
)
from nbmapreduce.introspect.bytecode import positional_defaults
from nbmapreduce.introspect.source import is_users, parameters_of

MAX_UNROLLED = 32

Keywords = dict[str, Expression]

_CONSUMERS = {sum, min, max, any, all, sorted, list, tuple, set, frozenset, dict, enumerate, zip}
_CONSUMERS |= {collections.Counter, itertools.combinations, itertools.pairwise}
_OPERATORS: dict[Any, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{} / {}",
    operator.neg: "-{}",
    operator.not_: "not {}",
}
# How many arguments come before the flags.
_RE_FUNCTIONS: dict[Any, int] = dict.fromkeys(
    [re.search, re.match, re.fullmatch, re.findall, re.finditer, re.split], 2
) | {re.sub: 3, re.compile: 1}


def _among(function: Any, known: Any) -> bool:
    """Never runs a user's `__eq__` or `__hash__`."""
    return type(function) in (type, FunctionType, BuiltinMethodType) and function in known


class Calls(Expressions):
    @abstractmethod
    def inline(
        self, function: FunctionType, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression: ...

    def call(self, node: ast.Call, looped: bool) -> Expression:
        self.builder.grow()
        named = {keyword.arg: keyword.value for keyword in node.keywords if keyword.arg}
        if len(named) != len(node.keywords):
            raise refuse(node)
        if isinstance(node.func, ast.Attribute):
            owner = self.expression(node.func.value)
            if not isinstance(owner, Const) or python.is_plain(type(owner.value)):
                translate = self.iterable if node.func.attr == "join" else self.expression
                arguments = list(map(translate, node.args))
                return self._method(owner, node.func.attr, arguments, self._each(named), looped)
        callee = self.expression(node.func)
        if not isinstance(callee, Const):
            raise refuse(node.func, "calls")
        function = callee.value
        if (special := self._with_function(function, node.args, named, looped)) is not None:
            return special
        if function is isinstance and len(node.args) == 2 and not named:
            return self._isinstance(*node.args)
        match node.args, classes.constructor(function):
            case [ast.Starred(items)], FunctionType() as made if not named:
                return self._from_items(function, classes.parameters(made), self.iterable(items))
        several = function is zip or function is itertools.combinations
        consumes = _among(function, _CONSUMERS) and (len(node.args) == 1 or several)
        arguments = list(map(self.iterable if consumes else self.expression, node.args))
        return self.invoke(function, arguments, self._each(named), looped)

    def invoke(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        """A call of a known object."""
        if looped and (items := self._iterator(function, arguments, keywords)) is not None:
            return items
        if function is dict and keywords and len(arguments) <= 1:
            given = Build(dict, list(keywords.values()), tuple(keywords))
            return self.updated(self.apply("dict({})", *arguments), given) if arguments else given
        if _among(function, python.FUNCTIONS):
            return self._operation(python.FUNCTIONS[function], [], arguments, keywords)
        if _among(function, _OPERATORS) and not keywords:
            if len(arguments) == _OPERATORS[function].count("{}"):
                return self.apply(_OPERATORS[function], *arguments)
        elif _among(function, _RE_FUNCTIONS):
            return self._regular(function, arguments, keywords, looped)
        elif is_users(function):
            return self.inline(function, arguments, keywords, looped)
        elif name := python.library_name(function):
            return self._operation(name, [], arguments, keywords)
        elif made := classes.constructor(function):
            bound = bind_arguments(made, [Const(None), *arguments], keywords)
            names = classes.parameters(made)
            fields = [bound[name] for name in names]
            if all(python.is_plain(type(f.value)) for f in fields if isinstance(f, Const)):
                return Build(function, fields, names)  # else one stands for a `default_factory`
        elif type(function) is functools.partial:
            fixed: Keywords = {name: Const(value) for name, value in function.keywords.items()}
            arguments = [*map(Const, function.args), *arguments]
            return self.invoke(function.func, arguments, fixed | keywords, looped)
        elif type(function) is operator.itemgetter and len(arguments) == 1 and not keywords:
            block: Block = []
            record = self.builder.hold(arguments[0], block)
            found = [self.apply("{}[{}]", record, Const(key)) for key in function.__reduce__()[1]]
            return Value([*block, Emit(found[0] if len(found) == 1 else Build(tuple, found))])
        elif type(function) is MethodDescriptorType and function.__objclass__ is str and arguments:
            text = self.apply("str.__str__({})", arguments[0])
            return self._method(text, function.__name__, arguments[1:], keywords, looped)
        elif type(function) is BuiltinMethodType and python.is_plain(type(function.__self__)):
            owner = Const(function.__self__)
            return self._method(owner, function.__name__, arguments, keywords, looped)
        raise Unsupported(f"calls `{getattr(function, '__name__', type(function).__name__)}`")

    def _from_items(self, kind: type, names: tuple[str, ...], items: Expression) -> Expression:
        """`Row(*items)`."""
        block: Block = []
        whole = self.builder.hold(self.apply("unpack({}, {})", items, Const(len(names))), block)
        fields = [self.apply("{}[{}]", whole, Const(position)) for position in range(len(names))]
        return Value([*block, Emit(Build(kind, fields, names))])

    def _each(self, named: dict[str, ast.expr]) -> Keywords:
        return {name: self.expression(value) for name, value in named.items()}

    def _operation(
        self, callee: str, owner: list[Expression], arguments: list[Expression], keywords: Keywords
    ) -> Expression:
        slots = ["{}"] * len(arguments) + [f"{name}={{}}" for name in keywords]
        return self.apply(f"{callee}({', '.join(slots)})", *owner, *arguments, *keywords.values())

    def _method(
        self,
        owner: Expression,
        name: str,
        arguments: list[Expression],
        keywords: Keywords,
        looped: bool,
    ) -> Expression:
        if name in python.METHODS:
            if name == "split" and len(arguments) == 1 and list(keywords) == ["maxsplit"]:
                arguments, keywords = [*arguments, keywords["maxsplit"]], {}
            return self._operation("{}." + name, [owner], arguments, keywords)
        if name not in python.VIEWS or not looped or keywords:
            raise Unsupported(f"calls the method `{name}`")
        if is_short(owner, dict) and not arguments and name != "finditer":
            assert isinstance(owner, Const)
            return Const(list(getattr(owner.value, name)()))
        slots = ", ".join(["{}"] * len(arguments))
        return self.apply(f"list({{}}.{name}({slots}))", owner, *arguments)

    def _regular(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        """`re.search(pattern, text)` is `re.compile(pattern).search(text)`."""
        count, name = _RE_FUNCTIONS[function], function.__name__
        extra = [*arguments[count:], *keywords.values()]
        flags_are_next = name not in ("sub", "split") or len(arguments) == count
        if len(arguments) >= count and flags_are_next and set(keywords) <= {"flags"}:
            constants = [part.value for part in [arguments[0], *extra] if isinstance(part, Const)]
            if len(constants) == 1 + len(extra):
                try:
                    pattern = Const(re.compile(*constants))
                except (re.error, TypeError, ValueError, OverflowError):
                    raise Unsupported("has a faulty regular expression") from None
                if function is re.compile:
                    return pattern
                return self._method(pattern, name, arguments[1:count], {}, looped)
        raise Unsupported(f"calls `re.{name}` with a pattern or options that vary")

    def _isinstance(self, value: ast.expr, classes: ast.expr) -> Expression:
        names = []
        for node in classes.elts if isinstance(classes, ast.Tuple) else [classes]:
            kind = self.expression(node)
            if not isinstance(kind, Const) or not _among(kind.value, python.FUNCTIONS):
                raise refuse(node, "tests for")
            names.append(python.FUNCTIONS[kind.value] + ",")
        return self.apply(f"isinstance({{}}, ({' '.join(names)}))", self.expression(value))

    def _iterator(
        self, function: Any, arguments: list[Expression], keywords: Keywords
    ) -> Expression | None:
        match arguments:
            case [items] if function is itertools.pairwise and not keywords:
                return self.builder.neighbours(items)
            case [items, Const(int(2))] if function is itertools.combinations and not keywords:
                return self.builder.couples(items)
        if not _among(function, (range, zip, enumerate, reversed)) or not arguments:
            return None
        if function is enumerate and list(keywords) == ["start"]:
            arguments, keywords = [*arguments, keywords["start"]], {}
        match keywords.get("strict"):
            case Const(False) if function is zip and len(keywords) == 1:
                keywords = {}
        if keywords:
            return None
        if all(is_short(part, list, tuple, str, int, range) for part in arguments):
            try:
                items = function(*(part.value for part in arguments if isinstance(part, Const)))
            except (TypeError, ValueError):
                return None
            return Const(items if function is range else list(items))
        slots = ", ".join(["{}"] * len(arguments))
        operation = f"{function.__name__}({slots})"
        if function is range:
            return self.apply(f"looped({operation})", *arguments)
        return self.apply(f"list({operation})", *arguments)

    def _with_function(
        self, function: Any, nodes: list[ast.expr], named: dict[str, ast.expr], looped: bool
    ) -> Expression | None:
        """The builtins that take a function: map, filter, and those with `key=`."""
        if looped and _among(function, (map, filter)) and len(nodes) == 2 and not named:
            items, callback = self.iterable(nodes[1]), self._callback(nodes[0], function is filter)
            if function is map:
                return self.builder.each(items, callback)
            item = self.builder.variable()
            keep = If(self.builder.truth(callback(item)), [Emit(item)], [])
            return Collect([For(item, items, [keep])])
        allowed = {"key", "reverse"} if function is sorted else {"key"}
        if _among(function, (min, max, sorted)) and len(nodes) == 1 and {"key"} <= set(named):
            if set(named) - allowed:
                return None
            block: Block = []
            items = self.builder.each(self.iterable(nodes[0]), lambda item: item)
            items = self.builder.hold(items, block)
            keys = self.builder.each(items, self._callback(named["key"], True))
            if function is sorted:
                reverse = self.expression(named.get("reverse", ast.Constant(False)))
                return Value([*block, Emit(Apply("sorted_by({}, {}, {})", [items, keys, reverse]))])
            operation = f"first_by({function.__name__}, {{}}, {{}})"
            return Value([*block, Emit(Apply(operation, [items, keys]))])
        return None

    def _callback(self, node: ast.expr, optional: bool) -> Callable[[Expression], Expression]:
        def through_lambda(argument: Expression) -> Expression:
            assert isinstance(node, ast.Lambda)
            outer = self.names
            self.names = outer | {parameters_of(node)[0]: argument}
            body = self.expression(node.body)
            self.names = outer
            return body

        if isinstance(node, ast.Lambda):
            if sum(1 for _ in ast.iter_child_nodes(node.args)) != 1 or not parameters_of(node):
                raise refuse(node)
            return through_lambda
        callee = self.expression(node)
        if not isinstance(callee, Const):
            raise refuse(node, "calls")
        if callee.value is None and optional:
            return lambda argument: argument
        return lambda argument: self.invoke(callee.value, [argument], {}, looped=False)

    def require(self, test: Expression) -> If:
        return If(negate(test), [Reject()], [])


def is_short(value: Expression, *kinds: type) -> bool:
    """Whether it is a constant small enough to work with while translating."""
    if not isinstance(value, Const) or type(value.value) not in kinds:
        return False
    if type(value.value) is range:
        return not value.value[MAX_UNROLLED:]
    return type(value.value) is int or len(value.value) <= MAX_UNROLLED


def bind_arguments(
    function: FunctionType, arguments: list[Expression], keywords: Keywords
) -> Keywords:
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise Unsupported(f"goes through `{function.__name__}`, which takes `*` arguments")
    positional = code.co_varnames[: code.co_argcount]
    every = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    defaults = positional_defaults(function) | (function.__kwdefaults__ or {})
    bound: Keywords = {name: Const(value) for name, value in defaults.items()}
    bound |= dict(zip(positional, arguments, strict=False)) | keywords
    by_keyword = every[max(len(arguments), code.co_posonlyargcount) :]
    if len(arguments) > len(positional) or set(keywords) - set(by_keyword) or set(every) - {*bound}:
        raise Unsupported(f"gives `{function.__name__}` the wrong arguments")
    return bound
