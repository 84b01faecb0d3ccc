"""Translating calls: of builtins, of libraries, of methods, and of the user's helpers.

A helper is inlined. One that cannot be is called as written for each row, if it is proven pure.
"""

import ast
import collections
import functools
import itertools
import operator
import re
from abc import abstractmethod
from types import BuiltinMethodType, FunctionType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.translate.arguments import (
    Keywords,
    among,
    is_short,
    slots,
)
from nbmapreduce.compiler.translate.expressions import refuse
from nbmapreduce.compiler.translate.iterators import READ_ALL, READ_FIRST, Iterators, displayed
from nbmapreduce.compiler.translate.purity import Proof, unwrapped
from nbmapreduce.compiler.tree import (
    Apply,
    Block,
    Build,
    Const,
    Emit,
    Expression,
    If,
    Reject,
    Unsupported,
    Value,
    negate,
)
from nbmapreduce.introspect.source import UNBOUND, is_users

_READ_FIRST = {sum, any, all, sorted, list, tuple, set, frozenset, dict, collections.Counter}
_READ_FIRST |= READ_FIRST
_STOP_EARLY = {any, all, zip, itertools.islice, itertools.compress}
_OPERATORS: dict[Any, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.truediv: "{} / {}",
    operator.neg: "-{}",
    operator.not_: "not {}",
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
}
_GETTERS = operator.itemgetter, operator.attrgetter
# How many arguments come before the flags.
_RE_FUNCTIONS: dict[Any, int] = dict.fromkeys(
    [re.search, re.match, re.fullmatch, re.findall, re.finditer, re.split], 2
) | {re.sub: 3, re.compile: 1}
# NumPy's other keywords, and a third argument, may name an array to write to.
_NUMPY_KEYWORDS = {"axis", "dtype", "ord", "ddof", "keepdims", "decimals", "return_counts"}
_NUMPY_TERNARY = np.where, np.clip, np.arange


class Calls(Iterators):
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
            if self.function and (method := self.inherited(node.func)) is not UNBOUND:
                receiver = ast.Name(self.function.__code__.co_varnames[0])
                arguments = list(map(self.expression, [receiver, *node.args]))
                return self.invoke(method, arguments, self._each(named), looped)
            owner = self.expression(node.func.value)
            if not isinstance(owner, Const) or python.is_plain(type(owner.value)):
                return self._method_call(owner, node.func.attr, node.args, named, looped)
        callee = self.expression(node.func)
        if not isinstance(callee, Const):
            raise refuse(node.func, "calls")
        function = callee.value
        if (special := self.special_form(function, node.args, named, looped)) is not None:
            return special
        match node.args:
            case [value, kinds] if function is isinstance and not named:
                return self._isinstance(value, kinds)
            case [ast.Call() as items] if function is next and self.is_iterator(items):
                return self.apply("{}[{}]", self.partly_read(items), Const(0))
            case [*first, ast.Starred(items)] if not named:
                return self._spread(function, list(map(self.expression, first)), items, looped)
            case [items] if among(function, (min, max)):
                return self.invoke(function, [self.iterable(items)], self._each(named), looped)
        iterables = len(node.args) if among(function, READ_ALL) else among(function, _READ_FIRST)
        read = self.partly_read if among(function, _STOP_EARLY) else self.iterable
        arguments = list(map(read, node.args[:iterables]))
        arguments += map(self.expression, node.args[iterables:])
        return self.invoke(function, arguments, self._each(named), looped)

    def invoke(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        """A call of a known object."""
        if looped and (items := self.iterator(function, arguments, keywords)) is not None:
            return items
        if function is dict and keywords and len(arguments) <= 1:
            given = Build(dict, list(keywords.values()), tuple(keywords))
            return self.updated(self.apply("dict({})", *arguments), given) if arguments else given
        if among(function, (list, dict)) and not arguments and not keywords:
            return Build(function, [])
        if among(function, (set, collections.Counter)) and not arguments and not keywords:
            arguments = [Build(list, [])]
        if among(function, (python.popped, python.after_pop)):
            return self._operation(function.__name__, [], arguments, keywords)
        if function is abs and len(arguments) == 1 and not keywords:
            return self.operate("abs({})", *arguments)
        if among(function, (min, max)) and len(arguments) > 2 and not keywords:
            self.builder.recasts += 1
            pair = functools.partial(self.apply, function.__name__ + "({}, {})")
            return functools.reduce(pair, arguments)
        if among(function, python.FUNCTIONS):
            return self._operation(python.FUNCTIONS[function], [], arguments, keywords)
        if among(function, _OPERATORS) and not keywords:
            if len(arguments) == _OPERATORS[function].count("{}"):
                return self.operate(_OPERATORS[function], *arguments)
        elif among(function, _RE_FUNCTIONS):
            return self._regular(function, arguments, keywords, looped)
        elif is_users(unwrapped(function)):
            return self._helper(function, arguments, keywords, looped)
        elif name := python.library_name(function):
            if name.startswith("numpy."):
                return self._numpy(function, name, arguments, keywords)
            return self._operation(name, [], arguments, keywords)
        elif classes.is_simple(function):
            return self.construct(function, arguments, keywords)
        elif among(function, _GETTERS) and arguments and not keywords:
            if all(is_short(each, int, str) for each in arguments):
                return Const(function(*(k.value for k in arguments if isinstance(k, Const))))
        elif (found := self._callable(function, arguments, keywords, looped)) is not None:
            return found
        raise Unsupported(f"calls `{getattr(function, '__name__', type(function).__name__)}`")

    def _callable(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression | None:
        """An object that stands for a call of something else."""
        kind = type(function)
        if kind is functools.partial:
            fixed: Keywords = {name: Const(value) for name, value in function.keywords.items()}
            arguments = [*map(Const, function.args), *arguments]
            return self.invoke(function.func, arguments, fixed | keywords, looped)
        if kind is MethodType and is_users(function.__func__):
            receiver = Const(function.__self__)
            return self.invoke(function.__func__, [receiver, *arguments], keywords, looped)
        if is_users(method := classes.member(kind, "__call__")):
            return self.invoke(method, [Const(function), *arguments], keywords, looped)
        if kind in _GETTERS and len(arguments) == 1 and not keywords:
            block: Block = []
            record = self.builder.hold(arguments[0], block)
            found = [self._got(kind, record, key) for key in function.__reduce__()[1]]
            return Value([*block, Emit(found[0] if len(found) == 1 else Build(tuple, found))])
        if kind is MethodDescriptorType and function.__objclass__ is str and arguments:
            text = self.apply("str.__str__({})", arguments[0])
            return self._method(text, function.__name__, arguments[1:], keywords, looped)
        if kind is BuiltinMethodType and python.is_plain(type(function.__self__)):
            owner = Const(function.__self__)
            return self._method(owner, function.__name__, arguments, keywords, looped)
        return None

    def _got(self, getter: type, record: Expression, key: Any) -> Expression:
        if getter is operator.itemgetter:
            return self.operate("{}[{}]", record, Const(key))
        for name in key.split("."):
            record = self.attribute(record, ast.Attribute(ast.Name("record"), name))
        return record

    def _helper(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        inner, by_row = unwrapped(function), len(self.builder.by_row)
        if inner.__code__ in self.builder.inlining:  # the outermost call is the one to make
            raise Unsupported(f"calls `{inner.__name__}` recursively")
        try:
            return self.inline(inner, arguments, keywords, looped)
        except Unsupported:
            given = [each.value for each in (*arguments, *keywords.values()) if type(each) is Const]
            is_plain = all(python.is_plain(type(value)) for value in given)
            if not is_plain or not (proof := Proof(function)).holds:
                raise
        self.builder.by_row[by_row:] = [inner.__name__]
        operation = f"{{}}[0]({slots(arguments, keywords)})"
        if proof.changes:
            self.builder.changes = True
            operation = f"unchanging({{}}[0], {slots(arguments, keywords)})"
        operands = [Const((function,)), *arguments, *keywords.values()]
        return Apply(f"listed({operation})" if looped else operation, operands)

    def _numpy(
        self, function: Any, name: str, arguments: list[Expression], keywords: Keywords
    ) -> Expression:
        most = function.nin if isinstance(function, np.ufunc) else 2 + (function in _NUMPY_TERNARY)
        if len(arguments) > most or set(keywords) - _NUMPY_KEYWORDS:
            raise Unsupported(f"calls `{name}` with options that may change an array")
        arguments = [*map(displayed, arguments[:1]), *map(_by_dtype_name, arguments[1:])]
        keywords = {key: _by_dtype_name(value) for key, value in keywords.items()}
        return self._operation(name, [], arguments, keywords)

    def is_iterator(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name | ast.Attribute):
            return isinstance(node, ast.GeneratorExp)
        return among(self.captured(node.func), READ_FIRST | READ_ALL | {map, filter, reversed})

    def _spread(
        self, function: Any, first: list[Expression], node: ast.expr, looped: bool
    ) -> Expression:
        """`function(*items)`. Records that leave a parameter to its default run as written."""
        method = function
        if classes.is_simple(function):
            method = function.__new__ if issubclass(function, tuple) else function.__init__
        if type(method) is not FunctionType:
            raise refuse(node, "spreads")
        count = method.__code__.co_argcount - len(first) - (method is not function)
        block: Block = []
        self.builder.recasts += 1
        whole = self.apply("unpack({}, {})", self.iterable(node), Const(count))
        whole = self.builder.hold(whole, block)
        rest = [self.apply("{}[{}]", whole, Const(position)) for position in range(count)]
        return Value([*block, Emit(self.invoke(function, first + rest, {}, looped))])

    def _each(self, named: dict[str, ast.expr]) -> Keywords:
        return {name: self.expression(value) for name, value in named.items()}

    def _operation(
        self, callee: str, owner: list[Expression], arguments: list[Expression], keywords: Keywords
    ) -> Expression:
        operation = f"{callee}({slots(arguments, keywords)})"
        return self.apply(operation, *owner, *arguments, *keywords.values())

    def _method_call(
        self,
        owner: Expression,
        name: str,
        nodes: list[ast.expr],
        named: dict[str, ast.expr],
        looped: bool,
    ) -> Expression:
        operands = [owner, *map(self.iterable if name == "join" else self.expression, nodes)]
        keywords = self._each(named)

        def built_in(held: list[Expression]) -> Expression:
            return self._method(held[0], name, held[1:], keywords, looped)

        return self.own_method(name, operands, keywords, looped, built_in)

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
            found = self._operation("{}." + name, [owner], arguments, keywords)
            # Bytes have no columns, and a loop over them needs only their numbers.
            is_bytes = looped and name == "encode" and arguments in ([], [Const("utf-8")])
            return self.apply("list({}.encode())", owner) if is_bytes and not keywords else found
        only_reads = len(arguments) <= 1 + (name == "reshape") and set(keywords) <= _NUMPY_KEYWORDS
        if name in python.ARRAY_METHODS and only_reads:
            arguments = list(map(_by_dtype_name, arguments))
            return self._operation("{}." + name, [owner], arguments, keywords)
        if name not in python.VIEWS or not looped or keywords:
            raise Unsupported(f"calls the method `{name}`")
        if is_short(owner, dict) and not arguments and name != "finditer":
            assert isinstance(owner, Const)
            return Const(list(getattr(owner.value, name)()))
        return self.apply(f"list({{}}.{name}({slots(arguments, {})}))", owner, *arguments)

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

    def _isinstance(self, value: ast.expr, wanted: ast.expr) -> Expression:
        kinds = []
        for node in wanted.elts if isinstance(wanted, ast.Tuple) else [wanted]:
            kind = self.expression(node)
            if not isinstance(kind, Const) or type(kind.value) is not type:
                raise refuse(node, "tests for")
            kinds.append(kind.value)
        return Apply("isinstance({}, {})", [self.expression(value), Const(tuple(kinds))])

    def require(self, test: Expression) -> If:
        return If(negate(test), [Reject()], [])


def _by_dtype_name(argument: Expression) -> Expression:
    """An operation is never given a class, which it might call."""
    if isinstance(argument, Const):
        value = argument.value
        is_class = among(value, (bool, int, float, *np.sctypeDict.values()))
        if (is_class or isinstance(value, np.dtype)) and np.dtype(value).kind in "biuf":
            return Const(np.dtype(value).str)
    return argument
