"""Translating statements, and with them whole functions."""

import ast
import dataclasses
import inspect
import logging
import math
import warnings
from collections.abc import Collection, Mapping
from functools import partial
from types import FunctionType
from typing import Literal

from nbmapreduce.compiler.translate.arguments import Keywords, bind_arguments, is_short
from nbmapreduce.compiler.translate.branches import Branches, Context, Use
from nbmapreduce.compiler.translate.builder import Builder, settled
from nbmapreduce.compiler.translate.expressions import Names, refuse
from nbmapreduce.compiler.translate.refusals import note_line
from nbmapreduce.compiler.translate.syntax.changes import Edit, Edits, augmented
from nbmapreduce.compiler.translate.syntax.local_objects import without_local_objects
from nbmapreduce.compiler.translate.syntax.ownership import Ownership, handed_on
from nbmapreduce.compiler.translate.syntax.places import with_plain_changes
from nbmapreduce.compiler.translate.syntax.prologue import (
    giving,
    kept_for,
    refuse_kept_helpers,
    simplified,
    without_helpers,
    without_imports,
)
from nbmapreduce.compiler.translate.syntax.stand_ins import with_stand_ins
from nbmapreduce.compiler.translate.syntax.tables import with_tables
from nbmapreduce.compiler.tree import (
    Assign,
    Block,
    Break,
    Collect,
    Const,
    Continue,
    Count,
    Emit,
    Exit,
    Expression,
    For,
    If,
    Own,
    Reject,
    Unsupported,
    Value,
    While,
)
from nbmapreduce.core.accumulation import accumulate
from nbmapreduce.core.context import increment
from nbmapreduce.introspect.source import is_generator, own_nodes, parameters_of, statements_of

MAX_INLINED = 8
_REPORTERS: tuple[object, ...] = (print, increment, accumulate, warnings.warn)
_REPORTERS += (logging.info, logging.warning, logging.error)


class Translator(Branches):
    over_dicts: Collection[ast.For] = ()  # loops that may go only over a dict
    by_position: Collection[ast.For] = ()  # loops that may enumerate anything but a dict
    handed: Collection[Expression | None] = ()  # arguments that its one call may change

    def inline(
        self, function: FunctionType, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        use: Use = "iterable" if looped else "value"
        kept = {name: kept_for(function, name) for name in function.__code__.co_freevars}
        enclosing = {name: self.names[key] for name, key in kept.items() if key in self.names}
        given = zip(function.__code__.co_varnames, arguments, strict=False)
        owned = {name: math.inf for name, value in given if any(value is v for v in self.handed)}
        return translate_call(self.builder, function, arguments, keywords, use, owned, enclosing)

    def inline_on(
        self, function: FunctionType, arguments: list[Expression], keywords: Keywords, levels: float
    ) -> Expression:
        owned = dict.fromkeys(function.__code__.co_varnames[:1], levels)
        return translate_call(self.builder, function, arguments, keywords, "receiver", owned)

    def call(self, node: ast.Call, looped: bool) -> Expression:
        """`any`, `all` and `next` of a generator expression are loops that return early."""
        function = self.callee(node.func)
        match node.args, node.keywords:
            case [ast.GeneratorExp(test, loops)], [] if function is any or function is all:
                test = test if function is any else ast.UnaryOp(ast.Not(), test)
                found = ast.If(test, [ast.Return(ast.Constant(function is any))], [])
                return Value([*self._nested(found, loops, "value"), Emit(Const(function is all))])
            case [ast.GeneratorExp(first, loops), *rest], [] if function is next and len(rest) < 2:
                block: Block = []
                defaults = [self.builder.hold(self.expression(each), block) for each in rest]
                block += self._nested(ast.Return(first), loops, "value")
                return Value([*block, Emit(defaults[0]) if defaults else Reject()])
        return super().call(node, looped)

    def comprehension(self, element: ast.expr, loops: list[ast.comprehension]) -> Expression:
        return Collect(self._nested(ast.Expr(ast.Yield(element)), loops, "generator"))

    def _nested(
        self,
        statement: ast.stmt,
        loops: list[ast.comprehension],
        use: Literal["value", "generator"],
    ) -> Block:
        for loop in reversed(loops):
            for test in reversed(loop.ifs):
                statement = ast.If(test, [statement], [])
            statement = ast.For(loop.target, loop.iter, [statement], [], lineno=0)
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(statement)):
            raise Unsupported("uses `:=` in a comprehension")
        block: Block = []
        inner = Translator(self.builder, self.function, dict(self.names))
        inner.block([statement], block, Context(use, always=False))
        return block

    def block(self, nodes: list[ast.stmt], block: Block, context: Context) -> bool:
        """Add the statements to the block. False if nothing gets past them."""
        for node in nodes:
            try:
                if not self._statement(node, block, context):
                    return False
            except Unsupported as refusal:
                note_line(refusal, node)
                raise
        return True

    def _statement(self, node: ast.stmt, block: Block, context: Context) -> bool:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if value:
                unpacks = isinstance(target, ast.Tuple | ast.List)
                self.bind(target, (self.iterable if unpacks else self.expression)(value), block)
            case ast.Assign(targets, value):
                block.append(Assign(held := self.builder.variable(), self.expression(value)))
                for target in targets:
                    self.bind(target, held, block)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                if not (self.edits and self.edits.is_always(name, ast.Constant | ast.BinOp)):
                    self.builder.changes = True  # it may be a list that the record holds
                self.bind(target, self.expression(augmented(target, operator, value)), block)
            case Edit():
                self.edit(node, block)
            case ast.Expr(ast.Yield(value)):
                block.append(Emit(self.expression(value or ast.Constant(None))))
            case ast.Expr(ast.YieldFrom(value)):
                item = self.builder.variable()
                block.append(For(item, self.iterable(value), [Emit(item)]))
            case ast.Expr(ast.Call() as call):
                self._effect(call, block, context)
            case ast.Return(value):
                self._return(value or ast.Constant(None), block, context)
                return False
            case ast.Break() | ast.Continue():
                if isinstance(node, ast.Break) and context.broke:
                    self.bind(context.broke, Const(True), block)
                block.append(Break() if isinstance(node, ast.Break) else Continue())
                return False
            case ast.If():
                return self._if(node, block, context)
            case ast.For() | ast.While():
                return self._loop(node, block, context)
            case ast.Assert(test, message):
                self.expression(message or ast.Constant(None))
                block.append(self.require(self.condition(test)))
            case ast.Raise(exception, cause):
                self._check_raise(exception)
                self._check_raise(cause)
                block.append(Reject())
                return False
            case ast.Try(body, handlers, otherwise, []):
                self.builder.recasts += 1
                for handler in handlers:
                    self._check_handler(handler, context)
                return self.tried(body, handlers, otherwise, block, context)
            case _:
                raise refuse(node)
        return True

    def _return(self, node: ast.expr, block: Block, context: Context) -> None:
        if context.use == "generator":
            block.append(Assign(self.builder.variable(), self.expression(node)))
        elif context.use in ("value", "receiver"):
            block.append(Emit(self.expression(node)))
        elif context.use == "condition":
            block.append(Emit(self.condition(node)))
        elif context.use == "iterable":
            block.append(Emit(self.iterable(node)))
        elif context.use == "pair_mapper" and not _is_surely_output(node):
            raise refuse(node, "returns")
        else:
            block.append(Emit(self.apply("returned({})", self.iterable(node))))
        block.append(Exit())

    def _hoist_walrus(self, test: ast.expr, block: Block) -> ast.expr:
        """`if m := f(x):` is `m = f(x)` and then `if m:`."""
        match test:
            case ast.NamedExpr(target, value):
                self.bind(target, self.expression(value), block)
                return ast.Name(target.id)
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, self._hoist_walrus(operand, block))
            case ast.Compare(left, operators, operands):
                return ast.Compare(self._hoist_walrus(left, block), operators, operands)
            case ast.BoolOp(operator, [first, *rest]):
                return ast.BoolOp(operator, [self._hoist_walrus(first, block), *rest])
        return test

    def _if(self, node: ast.If, block: Block, context: Context) -> bool:
        test = self.condition(self._hoist_walrus(node.test, block))
        sides = partial(self.block, node.body), partial(self.block, node.orelse)
        return self.branch(test, *sides, block, context)

    def _loop(self, node: ast.For | ast.While, block: Block, context: Context) -> bool:
        assigned = _assigned(node)
        loop: For | While = While([])
        if isinstance(node, ast.For):
            items = self._items(node, assigned, block)
            if _needs_unrolling(items, node):
                assert isinstance(items, Const)
                for item in items.value:
                    self.bind(node.target, Const(item), block)
                    if not self.block(node.body, block, context):
                        return False
                return self.block(node.orelse, block, context)
            loop = For(self.builder.variable(), items, [])
        inner, outer = dataclasses.replace(context, broke=None), self.registers
        if node.orelse:
            inner.broke = ast.Name(f"<broke {self.builder.variable().number}>", ast.Store())
            self.bind(inner.broke, Const(False), block)
            assigned.add(inner.broke.id)
        self.enter_loop(assigned, block)
        at_start = dict(self.names)
        if isinstance(node, ast.While):
            test = self.condition(self._hoist_walrus(node.test, loop.body))
            loop.body.append(If(test, [], [Break()]))
        else:
            assert isinstance(loop, For)
            self.bind(node.target, loop.target, loop.body)
        self.block(node.body, loop.body, inner)
        block.append(loop)
        self.names, self.registers = at_start, outer
        context.always = context.always and not any(
            isinstance(part, ast.Return) for part in own_nodes([node])
        )
        return not inner.broke or self._if(ast.If(inner.broke, [], node.orelse), block, context)

    def _items(self, node: ast.For, assigned: set[str], block: Block) -> Expression:
        for part in _lazy_parts(node.iter) if getattr(node, "lineno", 0) else ():
            read = {name.id for name in ast.walk(part) if isinstance(name, ast.Name)}
            if any(self.names.get(name) for name in read & assigned):
                raise refuse(part, "changes a variable of")
        leaves = any(isinstance(part, ast.Break | ast.Return) for part in own_nodes(node.body))
        items = settled((self.partly_read if leaves else self.iterable)(node.iter))
        if node in self.over_dicts:
            block.append(self.require(self.apply("isinstance({}, (dict,))", items)))
        if node in self.by_position and isinstance(node.iter, ast.Call):
            whole = self.expression(node.iter.args[0])
            is_dict = self.apply("isinstance({}, {})", whole, Const((dict,)))
            block.append(If(is_dict, [Reject()], []))
        return items

    def _effect(self, call: ast.Call, block: Block, context: Context) -> None:
        """A call whose result is not used. Those that only report something can be put off."""
        try:
            callee = self.expression(call.func)
        except Unsupported:
            raise refuse(call.func, "calls") from None
        if not isinstance(callee, Const) or not any(callee.value is f for f in _REPORTERS):
            block.append(Assign(self.builder.variable(), self.expression(call)))
            return
        arguments = [self.expression(part) for part in call.args]
        keywords = {keyword.arg: self.expression(keyword.value) for keyword in call.keywords}
        self.builder.has_effects = True
        if (
            callee.value is increment
            and len(self.builder.inlining) == 1
            and set(keywords) <= {"by"}
        ):
            match [*arguments, *keywords.values(), Const(1)][:3]:
                case [Const(name), Const(by), *rest] if (type(name), type(by)) == (str, int):
                    if arguments and len(arguments) + len(keywords) == 1 + len(rest):
                        block.append(Count(name, by))
                        return
        if context.always and len(self.builder.inlining) == 1:
            raise refuse(call.func, "always calls")
        block.append(Reject())

    def _check_raise(self, node: ast.expr | None) -> None:
        if isinstance(node, ast.Call):
            for part in [*node.args, *(keyword.value for keyword in node.keywords)]:
                self.expression(part)
            node = node.func
        match self.expression(node or ast.Constant(None)):
            case Const(value) if inspect.isfunction(value):
                raise Unsupported(f"calls `{value.__name__}`")

    def _check_handler(self, handler: ast.ExceptHandler, context: Context) -> None:
        """Ops read captured values, so a handler must be unable to change them."""
        anything = self.builder.variable()
        names: Names = dict.fromkeys(self.names, anything)
        context = dataclasses.replace(context, always=False, broke=None)
        translator = Translator(self.builder, self.function, names)
        translator.block(handler.body, [], context)


def _needs_unrolling(items: Expression, node: ast.For) -> bool:
    """Keys, patterns and functions must be known while translating. Numbers need not be."""
    if not isinstance(items, Const) or not is_short(items, list, tuple, dict):
        return False
    if any(isinstance(part, ast.Continue | ast.Break) for part in own_nodes([node])):
        return False
    return not _are_numbers(list(items.value))


def _are_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_are_numbers, value))
    return isinstance(value, int | float)


def _lazy_parts(items: ast.expr) -> list[ast.expr]:
    """What may be evaluated turn by turn, and so would see what the loop assigns."""
    if isinstance(items, ast.Call):
        return [part for argument in items.args for part in _lazy_parts(argument)]
    return [items] if isinstance(items, ast.GeneratorExp | ast.Lambda) else []


def _assigned(node: ast.For | ast.While) -> set[str]:
    """The names that a loop binds or changes, but not those of its comprehensions."""
    names = set()
    pending: list[ast.AST] = [node.target if isinstance(node, ast.For) else node.test, *node.body]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Name) and isinstance(getattr(part, "ctx", None), ast.Store):
            names.add(part.id)
        elif not isinstance(part, ast.comprehension):
            pending.extend(ast.iter_child_nodes(part))
    return names


def _is_surely_output(node: ast.expr) -> bool:
    """Whether a reducer's result cannot be the slip `[key, total]`."""
    if isinstance(node, ast.List):
        return len(node.elts) != 2
    return isinstance(node, ast.ListComp | ast.GeneratorExp | ast.Constant)


def translate_call(
    builder: Builder,
    function: FunctionType,
    arguments: list[Expression],
    keywords: Keywords,
    use: Use,
    owned: Mapping[str, float] | None = None,
    enclosing: Mapping[str, Expression | None] | None = None,
) -> Expression:
    """`owned` has the parameters that it may change, and how many levels of each.

    `enclosing` has the variables that it reads from the function that defines it.
    """
    code, name = function.__code__, function.__name__
    outermost = not builder.inlining
    if code in builder.inlining or len(builder.inlining) >= MAX_INLINED:
        raise Unsupported(f"calls `{name}` recursively or too deeply")
    node = None if code.co_flags & inspect.CO_COROUTINE else builder.find(code)
    if node is None:
        raise Unsupported("has no source" if outermost else f"calls `{name}`, which has no source")
    block: Block = []
    bound, generator = bind_arguments(function, arguments, keywords), is_generator(node)
    function, body, imported = without_imports(function, statements_of(node))
    function, body, defined = without_helpers(function, body, builder.find)
    names: Names = {
        each: None for each in code.co_varnames + code.co_cellvars if each not in imported | defined
    }
    outside = Translator(builder, function, names).callee
    function, body, spread = without_local_objects(function, body, outside, builder.find)
    names |= dict.fromkeys(spread) | dict(enclosing or {})
    for parameter, value in bound.items():
        names[parameter] = builder.hold(value, block)
    if generator and use in ("value", "condition", "receiver"):
        raise Unsupported("gives a generator as a value")
    returns = (isinstance(part, ast.Return) and part.value for part in own_nodes(body))
    if use in ("mapper", "pair_mapper") and not generator and not any(returns):
        raise Unsupported("neither yields nor returns")
    translator = Translator(builder, function, names)
    translator.handed = [names[each] for each in handed_on(body, owned or {})]
    builder.inlining.append(code)
    builder.inlined.append(name)
    inlined_before = len(builder.inlined)
    try:
        translator.meet_classes(body, translator.callee)
        parameters = parameters_of(node)
        body = with_stand_ins(body, list(bound), translator.callee)
        body = with_plain_changes(with_tables(body, list(bound), translator.callee))
        body = simplified(body, translator.is_iterator)
        body = giving(code.co_varnames[0], body) if use == "receiver" else body
        translator.edits = Edits(names, translator.callee, parameters, body, translator.may_change)
        body = translator.edits.block(body)
        follow = partial(Ownership, body, owned or {}, translator.callee, translator.may_lend)
        if has_edits := any(isinstance(part, Edit) for part in own_nodes(body)):
            ownership = follow()
            translator.over_dicts = ownership.over_dicts
            translator.by_position = ownership.by_position
            for changed, levels in ownership.changed.items() if use != "receiver" else ():
                block.append(Own(translator.expression(ast.Name(changed)), levels))
                builder.changes = True
        translator.block(
            [*body, ast.Return(None)], block, Context("generator" if generator else use)
        )
        if has_edits and (inlined := builder.inlined[inlined_before:]):
            follow(inlined)  # only now is it known which methods are the user's
    except Unsupported as reason:
        if outermost or len(builder.inlining) > 2:
            raise
        raise Unsupported(f"calls `{name}`, which {reason}") from None
    finally:
        builder.inlining.pop()
        translator.edits = None  # the two refer to each other, and would keep the function alive
    refuse_kept_helpers([function.__globals__[each] for each in defined], block)
    return Collect(block) if generator else Value(block)
