"""Translating calls that give an iterator, as the list of its items, or that take a function."""

import ast
import csv
import functools
import heapq
import io
import itertools
from collections.abc import Callable
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate.arguments import Keywords, among, is_short, slots
from nbmapreduce.compiler.translate.expressions import refuse
from nbmapreduce.compiler.translate.objects import Objects
from nbmapreduce.compiler.tree import (
    Apply,
    Assign,
    Block,
    Build,
    Collect,
    Const,
    Emit,
    Expression,
    For,
    If,
    Unsupported,
    Value,
    choose,
)
from nbmapreduce.introspect.source import parameters_of

Callback = Callable[..., Expression]

# Each one's operation, with `%s` for its arguments.
_ITERATORS: dict[Any, str] = {
    range: "looped(range(%s))",
    csv.reader: "list(csv.reader(%s))",
    csv.DictReader: "list(csv.DictReader(%s))",
    **{each: f"list({each.__name__}(%s))" for each in (zip, enumerate, reversed)},
    **{
        getattr(itertools, name): f"list(itertools.{name}(%s))"
        for name in ("pairwise", "accumulate", "islice", "zip_longest", "compress")
    },
    **{
        getattr(itertools, name): f"listed(itertools.{name}(%s))"
        for name in ("combinations", "combinations_with_replacement", "permutations", "product")
    },
}
# These read all of their arguments as iterables, and these only their first.
READ_ALL = {zip, itertools.chain, itertools.product, itertools.zip_longest, itertools.compress}
READ_FIRST = (set(_ITERATORS) - {range, reversed}) | {itertools.chain.from_iterable}
_BEST = heapq.nlargest, heapq.nsmallest


class Iterators(Objects):
    def iterator(
        self, function: Any, arguments: list[Expression], keywords: Keywords
    ) -> Expression | None:
        """For a result that is looped over at once."""
        if not arguments:
            return None
        if among(function, [itertools.chain]) and not keywords:
            return Collect([self._each_of(items) for items in arguments])
        if among(function, [itertools.chain.from_iterable]) and len(arguments) == 1:
            inner = self.builder.variable()
            return Collect([For(inner, arguments[0], [self._each_of(inner)])])
        if not among(function, _ITERATORS):
            return None
        if function is enumerate and list(keywords) == ["start"]:
            arguments, keywords = [*arguments, keywords["start"]], {}
        match keywords.get("strict"):
            case Const(False) if function is zip and len(keywords) == 1:
                keywords = {}
        is_fixed = all(is_short(part, list, tuple, str, int, range) for part in arguments)
        if function in (range, zip, enumerate, reversed) and is_fixed and not keywords:
            try:
                items = function(*(part.value for part in arguments if isinstance(part, Const)))
            except (TypeError, ValueError):
                return None
            return Const(items if function is range else list(items))
        operation = _ITERATORS[function] % slots(arguments, keywords)
        return self.apply(operation, *arguments, *keywords.values())

    def _each_of(self, items: Expression) -> For:
        return For(item := self.builder.variable(), items, [Emit(item)])

    def special_form(
        self, function: Any, nodes: list[ast.expr], named: dict[str, ast.expr], looped: bool
    ) -> Expression | None:
        """A call whose arguments are not all values: some are functions, or a file in memory."""
        match nodes:
            case [ast.Starred(rows)] if function is zip and looped and not named:
                return self.apply("list(zip(*{}))", self.iterable(rows))
            case [ast.Call(opener, [text], [])] if function is csv.reader and looped:
                if self.captured(opener) is io.StringIO:
                    keywords = {name: self.expression(value) for name, value in named.items()}
                    rest = "".join(f", {name}={{}}" for name in keywords)
                    operation = f"list(csv.reader(io.StringIO({{}}){rest}))"
                    return self.apply(operation, self.expression(text), *keywords.values())
            case [mapped, items] if among(function, (map, filter)) and looped and not named:
                return self._mapped(function, self._callback(mapped, function is filter), items)
            case [mapped, *several] if function is map and several and looped and not named:
                callback, places = self._callback(mapped, False), range(len(several))
                together = self.invoke(zip, list(map(self.partly_read, several)), {}, looped=True)
                return self.builder.each(
                    together,
                    lambda row: callback(*(self.apply("{}[{}]", row, Const(i)) for i in places)),
                )
            case [merge, items, *start] if function is functools.reduce and not named:
                return self._reduced(merge, items, start) if len(start) < 2 else None
            case [items, *key] if function is python.runs:
                block: Block = []
                operands = self._keyed(items, key[0] if key else None, block)
                return Value([*block, Emit(Apply("runs({}, {})", [operands[0], operands[-1]]))])
            case [count, items] if among(function, _BEST) and set(named) <= {"key"}:
                return self._best(function, self.expression(count), items, named.get("key"))
            case [items] if among(function, (min, max, sorted)) and named:
                return self._ordered(function, items, named)
            case [_, _, *_] if among(function, (min, max)) and list(named) == ["key"]:
                return self._ordered(function, ast.List(nodes), named)
        return None

    def captured(self, node: ast.expr) -> Any:
        """The object that a dotted name stands for, if that is known already."""
        try:
            found = self.expression(node) if isinstance(node, ast.Name | ast.Attribute) else None
        except Unsupported:
            return None
        return found.value if isinstance(found, Const) else None

    def _mapped(self, function: Any, callback: Callback, node: ast.expr) -> Expression:
        if function is map:
            return self.builder.each(self.iterable(node), callback)
        item = self.builder.variable()
        keep = If(self.builder.truth(callback(item)), [Emit(item)], [])
        return Collect([For(item, self.iterable(node), [keep])])

    def _reduced(self, merge: ast.expr, node: ast.expr, start: list[ast.expr]) -> Expression:
        block: Block = []
        total, item, items = self.builder.variable(), self.builder.variable(), self.iterable(node)
        if start:
            first = self.expression(start[0])
        else:
            items = self.builder.hold(self.builder.each(items, lambda each: each), block)
            first = self.apply("{}[{}]", items, Const(0))
            items = self.apply("{}[{}:{}]", items, Const(1), Const(None))
        turn: Block = [Assign(total, self._callback(merge, False)(total, item))]
        return Value([*block, Assign(total, first), For(item, items, turn), Emit(total)])

    def _keyed(self, node: ast.expr, key: ast.expr | None, block: Block) -> list[Expression]:
        """The items as a list, and their keys if there is a function for those."""
        items = self.builder.hold(self.builder.each(self.iterable(node), lambda item: item), block)
        return [items, self.builder.each(items, self._callback(key, True))] if key else [items]

    def _best(
        self, function: Any, count: Expression, node: ast.expr, key: ast.expr | None
    ) -> Expression:
        block: Block = []
        name = f"heapq.{function.__name__}"
        operation = f"best_by({name}, {{}}, {{}}, {{}})" if key else f"{name}({{}}, {{}})"
        best = self.apply(operation, count, *self._keyed(node, key, block))
        return Value([*block, Emit(best)])

    def _ordered(
        self, function: Any, node: ast.expr, named: dict[str, ast.expr]
    ) -> Expression | None:
        if set(named) - {"key", "reverse" if function is sorted else "default"}:
            return None
        if function is sorted and "key" not in named:
            return None
        block: Block = []
        operands, name = self._keyed(node, named.get("key"), block), function.__name__
        if function is sorted:
            reverse = self.expression(named.get("reverse", ast.Constant(False)))
            return Value([*block, Emit(Apply("sorted_by({}, {}, {})", [*operands, reverse]))])
        operation = f"first_by({name}, {{}}, {{}})" if "key" in named else f"{name}({{}})"
        found: Expression = Apply(operation, operands)
        if "default" in named:
            default = self.builder.hold(self.expression(named["default"]), block)
            found = choose(self.builder.truth(operands[0]), found, default)
        return Value([*block, Emit(found)])

    def _callback(self, node: ast.expr, optional: bool) -> Callback:
        """A call of the function that a node names or writes out."""

        def with_names(names: list[str], body: ast.expr, *arguments: Expression) -> Expression:
            if len(names) != len(arguments):
                raise refuse(node)
            block: Block = []
            outer = self.names
            held = (self.builder.hold(argument, block) for argument in arguments)
            self.names = outer | dict(zip(names, held, strict=True))
            try:
                result = self.expression(body)
            finally:
                self.names = outer
            return Value([*block, Emit(result)]) if block else result

        def by_name(*arguments: Expression) -> Expression:
            names = [f"<{position}>" for position in range(len(arguments))]
            return with_names(names, ast.Call(node, [ast.Name(n) for n in names], []), *arguments)

        if isinstance(node, ast.Lambda):
            if len(list(ast.iter_child_nodes(node.args))) != len(parameters_of(node)):
                raise refuse(node)
            return lambda *arguments: with_names(parameters_of(node), node.body, *arguments)
        if optional and isinstance(node, ast.Constant) and node.value is None:
            return lambda argument: argument
        return by_name


def displayed(items: Expression) -> Expression:
    """A list that is written out, as a tuple, whose fields stay apart as columns."""
    is_list = isinstance(items, Build) and items.kind is list and items.items
    return Build(tuple, items.items) if is_list and isinstance(items, Build) else items
