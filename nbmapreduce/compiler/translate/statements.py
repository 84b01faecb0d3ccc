"""Translating statements, and with them whole functions."""

import ast
import dataclasses
import inspect
import logging
import re
import warnings
from types import FunctionType
from typing import Literal

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate.appends import as_generator, terms, totals
from nbmapreduce.compiler.translate.builder import Builder, settled
from nbmapreduce.compiler.translate.calls import Calls, Keywords, bind_arguments, is_short
from nbmapreduce.compiler.translate.changes import is_new_dict, unshared
from nbmapreduce.compiler.translate.expressions import Names, refuse
from nbmapreduce.compiler.tree import (
    Assign,
    Block,
    Build,
    Collect,
    Const,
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
)
from nbmapreduce.core.context import increment
from nbmapreduce.introspect.source import is_generator, own_nodes, statements_of

MAX_INLINED = 8
_REPORTERS = (print, increment, warnings.warn, logging.info, logging.warning, logging.error)

# What becomes of a function's result: it is used, looped over, tested, or a mapper's output.
Use = Literal["value", "iterable", "condition", "mapper", "pair_mapper"]


@dataclasses.dataclass
class Context:
    """What surrounds a statement, which decides what its `return` and its effects mean."""

    use: Use | Literal["generator"]
    in_loop: bool = False
    always: bool = True  # every record gets here


class Translator(Calls):
    changeable: frozenset[str] = frozenset()  # names of dicts that nothing else holds

    def inline(
        self, function: FunctionType, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression:
        use: Use = "iterable" if looped else "value"
        return translate_call(self.builder, function, arguments, keywords, use)

    def comprehension(self, element: ast.expr, loops: list[ast.comprehension]) -> Expression:
        statement: ast.stmt = ast.Expr(ast.Yield(element))
        for loop in reversed(loops):
            for test in reversed(loop.ifs):
                statement = ast.If(test, [statement], [])
            statement = ast.For(loop.target, loop.iter, [statement], [], lineno=0)
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(statement)):
            raise Unsupported("uses `:=` in a comprehension")
        block: Block = []
        inner = Translator(self.builder, self.function, dict(self.names))
        assert isinstance(statement, ast.For)
        inner._loop(statement, block, Context("generator", always=False), is_statement=False)
        return Collect(block)

    def block(self, nodes: list[ast.stmt], block: Block, context: Context) -> bool:
        """Add the statements to the block. False if nothing gets past them."""
        return all(self._statement(node, block, context) for node in nodes)

    def _statement(self, node: ast.stmt, block: Block, context: Context) -> bool:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign(targets, value):
                made = self.expression(value)
                if isinstance(targets[0], ast.Name) and not is_new_dict(made):
                    self.changeable -= {targets[0].id}
                held = self.builder.hold(made, block)
                for target in targets:
                    self._bind(target, held, block)
            case ast.AnnAssign(ast.Name() as target, _, value) if value:
                self._bind(target, self.expression(value), block)
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                self.names[name] = self._unchangeable(name, block)
                after = self.expression(ast.BinOp(ast.Name(name), operator, value))
                self._bind(target, after, block)
            case ast.Expr(ast.Yield(value)):
                block.append(Emit(self.expression(value or ast.Constant(None))))
            case ast.Expr(ast.YieldFrom(value)):
                item = self.builder.variable()
                block.append(For(item, self.iterable(value), [Emit(item)]))
            case ast.Expr(ast.Call() as call):
                self._effect(call, block, context)
            case ast.Return(value) if not context.in_loop:
                self._return(value or ast.Constant(None), block, context)
                return False
            case ast.Return():
                raise Unsupported("returns from inside a loop")
            case ast.Continue():
                block.append(Exit())
                return False
            case ast.If():
                return self._if(node, block, context)
            case ast.For(orelse=[]):
                return self._loop(node, block, context, is_statement=True)
            case ast.Assert(test, message):
                self.expression(message or ast.Constant(None))
                block.append(self.require(self.condition(test)))
            case ast.Raise(exception, cause):
                self._check_raise(exception)
                self._check_raise(cause)
                block.append(Reject())
                return False
            case ast.Try(body, handlers, otherwise, []):
                # A record that raises is left to the function itself, so no handler runs here.
                for handler in handlers:
                    self._check_handler(handler, context)
                return self.block(body + otherwise, block, context)
            case _:
                raise refuse(node)
        return True

    def _unchangeable(self, name: str, block: Block) -> Expression:
        """`+=` changes a list in place, so it is only `+` on what cannot change."""
        value = self.expression(ast.Name(name))
        if isinstance(value, Const) and python.is_immutable(value.value):
            return value
        self.builder.changes = True
        return self.builder.hold(self.apply("immutable({})", value), block)

    def _return(self, node: ast.expr, block: Block, context: Context) -> None:
        if context.use == "generator":
            block.append(Assign(self.builder.variable(), self.expression(node)))
        elif context.use == "value":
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

    def _bind(self, target: ast.expr, value: Expression, block: Block) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = self.builder.hold(value, block)
            case ast.Subscript(ast.Name(name) as owner, ast.Constant(str(key))) if (
                name in self.changeable
            ):
                old = self.expression(owner)
                block.append(Own(old))
                self.builder.changes = True
                new = self.updated(old, Build(dict, [value], (key,)))
                self.names[name] = self.builder.hold(new, block)
            case ast.Tuple(parts) | ast.List(parts):
                stars = [i for i, part in enumerate(parts) if isinstance(part, ast.Starred)]
                if stars:
                    whole = self.builder.hold(self.apply("list({})", value), block)
                    length = self.apply("len({})", whole)
                    block.append(self.require(self.apply("{} > {}", length, Const(len(parts) - 2))))
                else:
                    whole = self.apply("unpack({}, {})", value, Const(len(parts)))
                    whole = self.builder.hold(whole, block)
                for position, part in enumerate(parts):
                    if isinstance(part, ast.Starred):
                        ends = Const(position), Const(position + 1 - len(parts) or None)
                        self._bind(part.value, self.apply("{}[{}:{}]", whole, *ends), block)
                    else:
                        index = position - len(parts) if stars and position > stars[0] else position
                        self._bind(part, self.apply("{}[{}]", whole, Const(index)), block)
            case _:
                raise refuse(target, "changes")

    def _hoist_walrus(self, test: ast.expr, block: Block) -> ast.expr:
        """`if m := f(x):` is `m = f(x)` and then `if m:`."""
        match test:
            case ast.NamedExpr(target, value):
                self._bind(target, self.expression(value), block)
                return ast.Name(target.id)
            case ast.UnaryOp(operator, operand):
                return ast.UnaryOp(operator, self._hoist_walrus(operand, block))
            case ast.Compare(left, operators, operands):
                return ast.Compare(self._hoist_walrus(left, block), operators, operands)
            case ast.BoolOp(operator, [first, *rest]):
                return ast.BoolOp(operator, [self._hoist_walrus(first, block), *rest])
        return test

    def _if(self, node: ast.If, block: Block, context: Context) -> bool:
        branch = If(self.condition(self._hoist_walrus(node.test, block)), [], [])
        block.append(branch)
        before = self.names
        survivors: list[tuple[Names, Block]] = []
        for nodes, body in (node.body, branch.then), (node.orelse, branch.otherwise):
            self.names = dict(before)
            if self.block(nodes, body, dataclasses.replace(context, always=False)):
                survivors.append((self.names, body))
        context.always = context.always and len(survivors) == 2
        self.names = dict(before)
        for name in sorted({name for names, _ in survivors for name in names}):
            held = [names.get(name) for names, _ in survivors]
            if any(value is None for value in held):
                self.names[name] = None
            elif any(value is not before.get(name) for value in held):
                self.names[name] = joined = self.builder.variable()
                branch.joined += (joined,)
                for value, (_, body) in zip(held, survivors, strict=True):
                    assert value is not None
                    body.append(Assign(joined, value))
        return bool(survivors)

    def _loop(self, node: ast.For, block: Block, context: Context, is_statement: bool) -> bool:
        items = settled(self.iterable(node.iter))
        for part in _lazy_parts(node.iter) if is_statement else ():
            read = {name.id for name in ast.walk(part) if isinstance(name, ast.Name)}
            if any(self.names.get(name) for name in read & _assigned(node)):
                raise refuse(part, "changes a variable of")
        inside = list(own_nodes([node]))
        jumps = any(isinstance(part, ast.Continue | ast.Break) for part in inside)
        if not jumps and _is_worth_unrolling(items, is_statement):
            assert isinstance(items, Const)
            for item in items.value:
                self._bind(node.target, Const(item), block)
                if not self.block(node.body, block, context):
                    return False
            return True
        if not (names := totals(node)):
            self._turns(node, items, block, context)
            return True
        items = self.builder.hold(items, block)
        for name in names:
            start, added = self._unchangeable(name, block), Collect([])
            self._turns(terms(node, name, names), items, added.body, context)
            self.names[name] = self.builder.hold(self.apply("add_up({}, {})", added, start), block)
        return True

    def _turns(self, node: ast.For, items: Expression, block: Block, context: Context) -> None:
        # All turns of all records run at once, so none may see what another has assigned.
        self.names = self.names | dict.fromkeys(_assigned(node))
        after = dict(self.names)
        loop = For(self.builder.variable(), items, [])
        self._bind(node.target, loop.target, loop.body)
        self.block(node.body, loop.body, dataclasses.replace(context, in_loop=True))
        block.append(loop)
        self.names = after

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
        context = dataclasses.replace(context, always=False, in_loop=False)
        translator = Translator(self.builder, self.function, names)
        translator.changeable = self.changeable
        translator.block(handler.body, [], context)


def _is_worth_unrolling(items: Expression, is_statement: bool) -> bool:
    """In a comprehension, only for texts and patterns, which ops want as constants."""
    if not isinstance(items, Const) or not is_short(items, list, tuple, range, str, dict):
        return False
    return is_statement or all(type(item) in (str, re.Pattern) for item in items.value)


def _lazy_parts(items: ast.expr) -> list[ast.expr]:
    """What may be evaluated turn by turn, and so would see what the loop assigns."""
    if isinstance(items, ast.Call):
        return [part for argument in items.args for part in _lazy_parts(argument)]
    return [items] if isinstance(items, ast.GeneratorExp | ast.Lambda) else []


def _assigned(node: ast.For) -> set[str]:
    """The names that a loop binds or sets items of, but not those of its comprehensions."""
    names = set()
    pending: list[ast.AST] = [node.target, *node.body]
    while pending:
        part = pending.pop()
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
            names.add(part.id)
        elif isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            names.add(ast.unparse(part.value))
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
    owns_arguments: bool = False,
) -> Expression:
    """`owns_arguments`: the caller does not use them again."""
    code, name = function.__code__, function.__name__
    outermost = not builder.inlining
    if code in builder.inlining or len(builder.inlining) >= MAX_INLINED:
        raise Unsupported(f"calls `{name}` recursively or too deeply")
    node = None if code.co_flags & inspect.CO_COROUTINE else builder.find(code)
    if node is None:
        raise Unsupported("has no source" if outermost else f"calls `{name}`, which has no source")
    block: Block = []
    names: Names = dict.fromkeys(code.co_varnames + code.co_cellvars)
    for parameter, value in bind_arguments(function, arguments, keywords).items():
        names[parameter] = builder.hold(value, block)
    generator, body = is_generator(node), statements_of(node)
    if generator and use in ("value", "condition"):
        raise Unsupported("gives a generator as a value")
    returns = (isinstance(part, ast.Return) and part.value for part in own_nodes(body))
    if use in ("mapper", "pair_mapper") and not generator and not any(returns):
        raise Unsupported("neither yields nor returns")
    if (
        not generator
        and use not in ("condition", "pair_mapper")
        and (filling := as_generator(body))
    ):
        generator, body = True, filling
    translator = Translator(builder, function, names)
    translator.changeable = unshared(node, owns_arguments)
    builder.inlining.append(code)
    try:
        translator.block(
            [*body, ast.Return(None)], block, Context("generator" if generator else use)
        )
    except Unsupported as reason:
        if outermost or len(builder.inlining) > 2:
            raise
        raise Unsupported(f"calls `{name}`, which {reason}") from None
    finally:
        builder.inlining.pop()
    return Collect(block) if generator else Value(block)
