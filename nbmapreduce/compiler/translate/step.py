"""One step as a block that emits the step's output for each input record."""

import dataclasses
import math
from collections.abc import Sequence
from types import MethodType
from typing import Any

from msgspec import Struct, structs

from nbmapreduce.closures import is_task_class
from nbmapreduce.compiler import classes
from nbmapreduce.compiler.neighbours import OnPairs
from nbmapreduce.compiler.translate.branches import Use
from nbmapreduce.compiler.translate.builder import Builder
from nbmapreduce.compiler.translate.flow import plan
from nbmapreduce.compiler.translate.statements import Translator, translate_call
from nbmapreduce.compiler.tree import (
    PATH,
    RECORD,
    Apply,
    Block,
    Build,
    Collect,
    Const,
    Emit,
    Exit,
    Expression,
    For,
    If,
    Value,
)
from nbmapreduce.introspect.source import Finder, is_users
from nbmapreduce.plan.steps import KINDS
from nbmapreduce.records.copies.copying import KEPT, all_immutable


@dataclasses.dataclass(frozen=True)
class Translation:
    body: Block
    texts: frozenset[str]  # every constant that may be a key of a JSON object
    nested: frozenset[str]  # those whose value is in turn read by key
    pure: bool  # it neither counts nor prints
    changes: bool  # as written, it may change a record in place
    spreads: bool  # it may give a captured object, or one object in several records
    is_chain: bool  # each operation takes only the last one's result, as in `loads(line.strip())`
    classes: tuple[type, ...]  # that it or the steps before it make
    by_row: tuple[str, ...]  # the helpers that it calls as written


def translate_step(kind: str, function: Any, find: Finder, met: Sequence[type] = ()) -> Translation:
    """`met` are the classes that the steps before it make. Raises Unsupported."""
    builder, traits = Builder(find), KINDS[kind]
    builder.classes += met
    body: Block = []
    is_merge = type(function) is OnPairs
    function = function.merge if is_merge else function
    method, receivers = _as_method(function, builder, traits.allows_task_class)

    def call(use: Use, *arguments: Expression) -> Expression:
        if is_users(method):
            parameters = method.__code__.co_varnames[len(receivers) :][: len(arguments)]
            owned = dict.fromkeys(() if traits.passes_record else parameters, math.inf)
            return translate_call(builder, method, [*receivers, *arguments], {}, use, owned)
        looped = use not in ("value", "condition")
        result = Translator(builder, None, {}).invoke(function, list(arguments), {}, looped)
        if use == "condition":
            return builder.truth(result)
        return builder.apply("returned({})", result) if traits.is_mapper else result

    def emit_each(items: Expression) -> None:
        if isinstance(items, Collect):
            body.extend(items.body)
        else:
            body.append(For(item := builder.variable(), items, [Emit(item)]))

    key: Expression = PATH
    value: Expression = RECORD
    if traits.takes == "pair" or is_merge:
        both = builder.hold(builder.apply("pair({})", RECORD), body)
        key, value = (builder.apply("{}[{}]", both, Const(position)) for position in (0, 1))
    match kind:
        case "map":
            body.append(Emit(call("value", key, value) if is_merge else call("value", RECORD)))
        case "filter":
            body.append(If(call("condition", RECORD), [Emit(RECORD)], []))
        case "key_by":
            body.append(Emit(Build(tuple, [call("value", RECORD), RECORD])))
        case "map_values":
            body.append(Emit(Build(tuple, [key, call("value", value)])))
        case "flat_map_values":
            item, key = builder.variable(), builder.hold(key, body)
            body.append(For(item, call("iterable", value), [Emit(Build(tuple, [key, item]))]))
        case "keys" | "values":
            body.append(Emit(key if kind == "keys" else value))
        case "flat_map":
            emit_each(call("iterable", RECORD))
        case "mapper":
            emit_each(call("mapper", RECORD))
        case _:
            emit_each(call("pair_mapper" if kind == "pair_mapper" else "mapper", key, value))
    is_chain = _is_chain(body)
    plan(body, builder.variable)
    return Translation(
        body,
        frozenset(builder.texts),
        frozenset(builder.nested),
        not builder.has_effects and not builder.by_row,
        builder.changes,
        traits.expands or _has_mutable_constant(body),
        is_chain,
        tuple(builder.classes),
        tuple(dict.fromkeys(builder.by_row)),
    )


def _as_method(
    function: Any, builder: Builder, may_be_task_class: bool
) -> tuple[Any, list[Expression]]:
    """The function that a call comes to, and what it is given before the record."""
    if type(function) is MethodType:
        return function.__func__, [Const(function.__self__)]
    if may_be_task_class and is_task_class(function):
        # Only a task makes the instance, and translates again. Here nothing is known of it.
        builder.classes.append(function)
        builder.has_effects = True
        return classes.member(function, "__call__"), [builder.variable()]
    if is_users(method := classes.member(type(function), "__call__")):
        return method, [Const(function)]
    return function, []


def _is_chain(node: Any) -> bool:
    match node:
        case [Emit(inner)] | [Emit(inner), Exit()] | Value(inner):
            return _is_chain(inner)
        case Apply(_, [first, *others]):
            fixed = all(isinstance(each, Const) and all_immutable([each.value]) for each in others)
            return fixed and _is_chain(first)
    return bool(node == RECORD)


def _has_mutable_constant(node: Any) -> bool:
    if isinstance(node, Const):
        return not (isinstance(node.value, KEPT) or all_immutable([node.value]))
    if isinstance(node, Struct):
        node = structs.astuple(node)
    return isinstance(node, list | tuple) and any(map(_has_mutable_constant, node))
