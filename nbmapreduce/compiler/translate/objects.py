"""Translating the use of the user's classes: making instances, and their methods and properties.

A value's type is known only when its batch comes. So `x.method()` becomes a test for each class
that the job has made so far and that has such a method, with that method inlined.
"""

import ast
import dataclasses
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.translate.arguments import Keywords, bind_arguments
from nbmapreduce.compiler.translate.expressions import Expressions, refuse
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
)
from nbmapreduce.introspect.bytecode import assigns
from nbmapreduce.introspect.source import UNBOUND, is_users, parameters_of, resolve

_METHODS = FunctionType, classmethod, staticmethod
# The method that an operation calls on its first operand.
_SPECIAL = {
    "{} + {}": "__add__", "{} - {}": "__sub__", "{} * {}": "__mul__", "{} / {}": "__truediv__",
    "{} @ {}": "__matmul__", "-{}": "__neg__", "abs({})": "__abs__", "{}[{}]": "__getitem__",
}  # fmt: skip


class Objects(Expressions):
    @abstractmethod
    def invoke(
        self, function: Any, arguments: list[Expression], keywords: Keywords, looped: bool
    ) -> Expression: ...

    @abstractmethod
    def inline_on(
        self, function: FunctionType, arguments: list[Expression], keywords: Keywords, levels: float
    ) -> Expression:
        """The first argument as the call leaves it, which may change so many levels of it."""

    def meet_classes(self, body: list[ast.stmt], callee: Callable[[ast.expr], Any]) -> None:
        for node in (part for statement in body for part in ast.walk(statement)):
            if isinstance(node, ast.Call) and classes.is_simple(kind := callee(node.func)):
                self.builder.classes += [] if kind in self.builder.classes else [kind]

    def may_change(self, name: str) -> bool:
        """Whether a class so far has such a method, and that or one that it names assigns."""
        for kind in self.defining(name, FunctionType):
            names = [name]
            for method in (classes.member(kind, each) for each in names):
                if type(method) is FunctionType:
                    if assigns(method.__code__):
                        return True
                    names += [each for each in method.__code__.co_names if each not in names]
        return False

    def may_lend(self, name: str) -> bool | None:
        """Whether such a method may give its receiver away. None if no class so far has one."""
        if not (kinds := self.defining(name, FunctionType)):
            return None
        members = [each for kind in kinds for base in kind.__mro__ for each in vars(base).values()]
        for method in (each.fget if type(each) is property else each for each in members):
            if is_users(method) and not classes.is_generated(method):
                if (node := self.builder.find(method.__code__)) is None:
                    return True
                parts, receiver = list(ast.walk(node)), parameters_of(node)[:1]
                owners = [part.value for part in parts if isinstance(part, ast.Attribute)]
                if any([getattr(p, "id", None)] == receiver and p not in owners for p in parts):
                    return True
        return False

    def construct(self, kind: Any, arguments: list[Expression], keywords: Keywords) -> Expression:
        """`kind(...)`, for a simple class."""
        if kind not in self.builder.classes:
            self.builder.classes.append(kind)
        block: Block = []
        arguments = [self.builder.hold(argument, block) for argument in arguments]
        keywords = {name: self.builder.hold(value, block) for name, value in keywords.items()}
        initialise = classes.member(kind, "__init__")
        if issubclass(kind, tuple):
            names = classes.parameters(allocate := classes.member(kind, "__new__").__func__)
            bound = bind_arguments(allocate, [Const(None), *arguments], keywords)
            made: Expression = Build(kind, [bound[name] for name in names], names)
        elif fields := classes.generated_fields(kind):
            made = self._dataclass(kind, fields, [Const(None), *arguments], keywords)
        elif is_users(initialise):
            made = self.inline_on(initialise, [Build(kind, []), *arguments], keywords, math.inf)
        elif initialise is object.__init__ and not arguments and not keywords:
            made = Build(kind, [])
        else:
            raise Unsupported(f"calls `{kind.__name__}`")
        return Value([*block, Emit(made)]) if block else made

    def _dataclass(
        self,
        kind: type,
        fields: "tuple[dataclasses.Field[Any], ...]",
        arguments: list[Expression],
        keywords: Keywords,
    ) -> Expression:
        initialise = classes.member(kind, "__init__")
        bound, values = bind_arguments(initialise, arguments, keywords), Keywords()
        for field in fields:
            given = bound.get(field.name)
            is_given = any(given is each for each in (*arguments, *keywords.values()))
            if field.default_factory is not dataclasses.MISSING and not is_given:
                values[field.name] = self.invoke(field.default_factory, [], {}, looped=False)
            elif given is not None:
                values[field.name] = given
            elif field.default is not dataclasses.MISSING:
                raise Unsupported(f"calls `{kind.__name__}`, which has a field without `init`")
        made = Build(kind, list(values.values()), tuple(values))
        if "__post_init__" not in initialise.__code__.co_names:
            return made
        if not is_users(finish := classes.member(kind, "__post_init__")):
            raise Unsupported(f"calls `{kind.__name__}`")
        return self.inline_on(finish, [made], {}, 1)

    def attribute(self, owner: Expression, node: ast.Attribute) -> Expression:
        name = node.attr
        if isinstance(owner, Const):
            value = captured_attribute(owner.value, name)
            if type(value) is property and not isinstance(owner.value, type):
                return self.invoke(value.fget, [owner], {}, looped=False)
            if value is UNBOUND:
                raise refuse(node, "reads")
            return Const(value)
        if name.startswith("__"):
            raise refuse(node, "reads")
        return self._by_class(
            [owner],
            self.defining(name, property),
            lambda kind, held: self.invoke(classes.member(kind, name).fget, held, {}, False),
            lambda held: Apply("field({}, {})", [*held, Const(name)]),
        )

    def operate(self, operation: str, *operands: Expression) -> Expression:
        name = _SPECIAL.get(operation, "")
        # Within one such method, looking for them all again would multiply the code.
        if not name or any(code.co_name in _SPECIAL.values() for code in self.builder.inlining):
            return self.apply(operation, *operands)

        def call(kind: type, held: list[Expression]) -> Expression:
            return self.invoke(classes.member(kind, name), held, {}, looped=False)

        def otherwise(held: list[Expression]) -> Expression:
            return self.apply(operation, *held)

        # A subclass on the right would have its reflected method called first.
        reflected = self.defining(f"__r{name[2:]}", FunctionType)
        kinds = [
            kind
            for kind in self.defining(name, FunctionType)
            if not any(other is not kind and issubclass(other, kind) for other in reflected)
        ]
        try:
            return self._by_class(list(operands), kinds, call, otherwise)
        except Unsupported:  # the operands may well be numbers
            return otherwise(list(operands))

    def defining(self, name: str, *sorts: type) -> list[type]:
        """The classes so far that have such a member."""
        return [kind for kind in self.builder.classes if type(classes.member(kind, name)) in sorts]

    def own_method(
        self,
        name: str,
        operands: list[Expression],
        keywords: Keywords,
        looped: bool,
        otherwise: Callable[[list[Expression]], Expression],
    ) -> Expression:
        """`operands[0].name(*operands[1:])`, or `otherwise` where that is of no class so far."""

        def call(kind: type, held: list[Expression]) -> Expression:
            member = classes.member(kind, name)
            if type(member) is FunctionType:
                return self.invoke(member, held, keywords, looped)
            return self.invoke(member.__get__(None, kind), held[1:], keywords, looped)

        if not (kinds := self.defining(name, *_METHODS)):
            return otherwise(operands)
        is_builtin = name in python.METHODS | python.ARRAY_METHODS
        return self._by_class(operands, kinds, call, otherwise if is_builtin else None)

    def method_statement(self, receiver: Expression, call: ast.Call) -> Expression:
        """The receiver after a call of a method that may change it."""
        assert isinstance(call.func, ast.Attribute)
        name = call.func.attr
        inherited = self.inherited(call.func)
        if not (kinds := self.defining(name, FunctionType)) and inherited is UNBOUND:
            raise refuse(call.func, "calls")
        if None in (each.arg for each in call.keywords):
            raise refuse(call)
        operands = [receiver, *map(self.expression, call.args)]
        keywords = {str(each.arg): self.expression(each.value) for each in call.keywords}
        if inherited is object.__init__ and len(operands) == 1 and not keywords:
            return receiver

        def changed(method: Any, held: list[Expression]) -> Expression:
            if not is_users(method):
                raise refuse(call.func, "calls")
            return self.inline_on(method, held, keywords, 1)

        if not isinstance(call.func.value, ast.Name):
            return changed(inherited, operands)
        return self._by_class(
            operands, kinds, lambda kind, held: changed(classes.member(kind, name), held), None
        )

    def inherited(self, node: ast.Attribute) -> Any:
        """What `super().name` finds, or UNBOUND if the node is anything else."""
        match node.value:
            case ast.Call(ast.Name(name), [], []) if self.function and name not in self.names:
                owner = resolve(self.function, "__class__")
                if resolve(self.function, name) is super and isinstance(owner, type):
                    family = [kind for kind in self.builder.classes if owner in kind.__mro__]
                    # With several bases, what comes next depends on the instance.
                    if family and all(len(b.__bases__) <= 1 for k in family for b in k.__mro__):
                        return classes.member(owner.__mro__[1], node.attr)
        return UNBOUND

    def _by_class(
        self,
        operands: list[Expression],
        kinds: list[type],
        make: Callable[[type, list[Expression]], Expression],
        otherwise: Callable[[list[Expression]], Expression] | None,
    ) -> Expression:
        if otherwise and (not kinds or isinstance(operands[0], Const)):
            return otherwise(operands)
        block: Block = []
        held = [self.builder.hold(operand, block) for operand in operands]
        rest: Block = [Emit(otherwise(held)) if otherwise else Reject()]
        for kind in kinds:
            test = Apply("type({}) in {}", [held[0], Const((kind,))])
            rest = [If(test, [Emit(make(kind, held))], rest)]
        return Value([*block, *rest])


def captured_attribute(owner: Any, name: str) -> Any:
    """An attribute of a captured object, or its property, or UNBOUND. No user's code runs."""
    kind = owner if isinstance(owner, type) else type(owner)
    if isinstance(owner, ModuleType) or python.is_plain(kind):
        return getattr(owner, name, UNBOUND)
    if kind is owner and not classes.is_written_in_python(kind):
        return getattr(owner, name, UNBOUND)
    if inspect.isfunction(classes.member(type(owner), "__getattribute__")):
        return UNBOUND
    found = inspect.getattr_static(owner, name, UNBOUND)
    if type(found) is property and found is classes.member(kind, name):
        return found
    is_method = type(found) in _METHODS and type(getattr(found, "__func__", found)) is FunctionType
    is_inert = not hasattr(type(found), "__get__") or type(found) is MethodType
    if found is not UNBOUND and (is_method or is_inert or classes.is_slot(found)):
        return getattr(owner, name, UNBOUND)
    return UNBOUND
