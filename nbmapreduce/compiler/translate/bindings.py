"""Giving values to names: assignment, unpacking, and changes to local containers."""

import ast
import collections
from types import FunctionType, ModuleType
from typing import Any

from nbmapreduce.compiler import python
from nbmapreduce.compiler.translate.builder import Builder
from nbmapreduce.compiler.translate.calls import Calls
from nbmapreduce.compiler.translate.expressions import Names, refuse
from nbmapreduce.compiler.translate.syntax.changes import Edit, Unchangeable, call
from nbmapreduce.compiler.tree import (
    Assign,
    Block,
    Build,
    Change,
    Checked,
    Const,
    DefaultDict,
    Expression,
    Fold,
    Local,
    walk,
)
from nbmapreduce.introspect.source import UNBOUND, resolve

_EMPTY: list[tuple[Any, Any]] = [(int, 0), (float, 0.0), (str, ""), (bool, False), (tuple, ())]


class Bindings(Calls):
    """A name usually gets a new variable for each value. In a loop it has one `register` too."""

    def __init__(self, builder: Builder, function: FunctionType | None, names: Names) -> None:
        super().__init__(builder, function, names)
        self.registers: dict[str, Local] = {}

    def callee(self, node: ast.expr) -> Any:
        """What a captured name, or a module's attribute, stands for."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if self.function and name not in self.names:
                return resolve(self.function, name)
            case ast.Attribute(owner, name) if type(module := self.callee(owner)) is ModuleType:
                return vars(module).get(name, UNBOUND)
        return UNBOUND

    def call(self, node: ast.Call, looped: bool) -> Expression:
        function = self.callee(node.func)
        if function is Unchangeable:
            return self.unchangeable(self.expression(node.args[0]))
        if function is collections.defaultdict and len(node.args) == 1 and not node.keywords:
            return self._defaultdict(node.args[0])
        if not node.args and not node.keywords:
            for kind, value in _EMPTY:
                if function is kind:
                    return Const(value)
        return super().call(node, looped)

    def _defaultdict(self, factory: ast.expr) -> Expression:
        """Its factory is called later, so it may read no local name."""
        outer, self.names = self.names, dict.fromkeys(self.names)
        try:
            if isinstance(factory, ast.Lambda) and not list(ast.iter_child_nodes(factory.args)):
                return DefaultDict(factory, self.expression(factory.body))
            if not callable(function := self.callee(factory)):
                raise refuse(factory, "makes a defaultdict of")
            return DefaultDict(function, self.expression(call(function)))
        finally:
            self.names = outer

    def unchangeable(self, value: Expression) -> Expression:
        """`+=` changes a list in place, so it is only `+` on what cannot change."""
        if isinstance(value, Const) and python.is_immutable(value.value):
            return value
        return self.apply("immutable({})", value)

    def bind(self, target: ast.expr, value: Expression, block: Block) -> None:
        match target:
            case ast.Name(name):
                self._bind_name(name, value, block)
            case ast.Tuple(parts) | ast.List(parts):
                self._unpack(parts, value, block)
            case _:
                raise refuse(target, "changes")

    def _bind_name(self, name: str, value: Expression, block: Block) -> None:
        register = self.registers.get(name)
        if register and self.names.get(name) is register and _reads(value, register):
            block.append(Assign(register, value))  # in the form that flow.py can make a log of
            return
        if isinstance(value, Local) and value in self.registers.values():
            block.append(Assign(copy := self.builder.variable(), value))
            value = copy
        self.names[name] = value = self.builder.hold(value, block)
        if register:
            block.append(Assign(register, value))

    def _unpack(self, parts: list[ast.expr], value: Expression, block: Block) -> None:
        stars = [i for i, part in enumerate(parts) if isinstance(part, ast.Starred)]
        if stars:
            whole = self.builder.hold(self.apply("list({})", value), block)
            length = self.apply("len({})", whole)
            block.append(self.require(self.apply("{} > {}", length, Const(len(parts) - 2))))
        else:
            whole = self.builder.hold(self.apply("unpack({}, {})", value, Const(len(parts))), block)
        for position, part in enumerate(parts):
            if isinstance(part, ast.Starred):
                ends = Const(position), Const(position + 1 - len(parts) or None)
                self.bind(part.value, self.apply("{}[{}:{}]", whole, *ends), block)
            else:
                index = position - len(parts) if stars and position > stars[0] else position
                self.bind(part, self.apply("{}[{}]", whole, Const(index)), block)

    def edit(self, node: Edit, block: Block) -> None:
        start = self.expression(node.target)
        if node.action == "method":
            self.bind(node.target, self.method_statement(start, node.statement), block)
            return
        if node.action == "overwrite":
            new = self.apply("overwritten({}, {})", start, self.expression(node.value))
            self.bind(node.target, new, block)
            return
        if node.action == "replace":
            if node.needs_list:  # only a list can be extended
                self.builder.hold(Change(start, Fold("extend"), Build(list, [])), block)
            self.bind(node.target, self.expression(node.value), block)
            return
        several = node.action in ("extend", "update")
        entry = self.iterable(node.value) if several else self.expression(node.value)
        for level in reversed(node.levels):
            key, default = self.expression(level.key), self.expression(level.default)
            entry = Build(tuple, [key, Const(int(level.missing)), default, entry])
        self.bind(node.target, Change(start, Fold(node.action, len(node.levels)), entry), block)

    def enter_loop(self, assigned: set[str], block: Block) -> None:
        """From here on, these names are read from their registers."""
        self.registers = dict(self.registers)
        for name in sorted(assigned):
            held = self.names.get(name)
            if name not in self.registers:
                self.registers[name] = self.builder.variable()
                if held is not None:
                    block.append(Assign(self.registers[name], _unchecked(held)))
            self.names[name] = _read(self.registers[name], [held])

    def join(self, before: Names, survivors: list[tuple[Names, Block]]) -> None:
        """The names after a branch, from those at the end of each side that gets there."""
        self.names = dict(survivors[0][0] if len(survivors) == 1 else before)
        for name in sorted({name for names, _ in survivors for name in names}):
            held = [names.get(name) for names, _ in survivors]
            if all(value is self.names.get(name) for value in held):
                continue
            if not (joined := self.registers.get(name)):
                joined = self.builder.variable()
                for value, (_, body) in zip(held, survivors, strict=True):
                    if value is not None:
                        body.append(Assign(joined, _unchecked(value)))
            self.names[name] = _read(joined, held)


def _reads(value: Expression, register: Local) -> bool:
    return any(node is register for node in walk(value))


def _unchecked(value: Expression) -> Expression:
    return value.variable if isinstance(value, Checked) else value


def _read(variable: Local, sources: list[Expression | None]) -> Expression:
    is_set = all(value is not None and not isinstance(value, Checked) for value in sources)
    return variable if is_set else Checked(variable)
