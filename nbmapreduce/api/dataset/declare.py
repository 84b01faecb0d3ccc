"""Turns users' arguments into plan data at the moment of the call, refusing what cannot work."""

import inspect
import operator
from typing import Any

from msgspec import structs

from nbmapreduce import compiler
from nbmapreduce.api.dataset import lint
from nbmapreduce.api.dataset.findings import found
from nbmapreduce.closures import capture, is_task_class
from nbmapreduce.compiler.merges import known_merge, known_step
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.plan import nodes
from nbmapreduce.plan.operators import CombinedReduce, Fold, KeyLines, MapPartitions, Summarise
from nbmapreduce.plan.setup import with_current_setup
from nbmapreduce.plan.steps import KINDS, Calls, Kind, Step
from nbmapreduce.settings.step import Declared, declared, settings_of

_AGGREGATES: dict[str, Any] = {"sum": "add", "min": "min", "max": "max"}


def partition_count(partitions: Any) -> int | None:
    return None if partitions is None else whole_number(partitions, "partitions", 1)


def labelled(verb: str, function: Any) -> str:
    return f"{verb}({lint.name_of(function)})"


def shipped(function: Any, role: str, may_await: bool = False) -> Declared:
    """The function with all that it uses, pickled for tasks. `role` names it in errors."""
    if not callable(function):
        raise UsageError(
            f"{role} needs a function, but got {brief(function)}. Pass the function itself, "
            "without calling it."
        )
    if _is_async(function) and not may_await:
        raise UsageError(
            f"{role} cannot use an `async def` function. Use a plain `def`, or make the calls "
            "first with map, flat_map, filter or map_values."
        )
    return declared(capture(function, role), settings_of(function, role))


def _is_async(function: Any) -> bool:
    owner = function if is_task_class(function) else type(function)
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, getattr(owner, "__call__", None))  # noqa: B004
    )


def calls(function: Any, concurrency: Any, retries: Any, rate: Any) -> Calls | None:
    """None for an ordinary step, which each slot calls for one record after another."""
    retries, is_async = whole_number(retries, "retries", 0), _is_async(function)
    if concurrency is None and rate is None and not retries and not is_async:
        return None
    if rate is not None and (
        isinstance(rate, bool) or not isinstance(rate, int | float) or not rate > 0
    ):
        raise UsageError(
            f"rate is a number of calls a second, above 0, not {brief(rate)}. "
            "For 30 calls a minute, pass 30 / 60."
        )
    concurrency = 1 if concurrency is None else whole_number(concurrency, "concurrency", 1)
    return Calls(new_id(), concurrency, retries, float(rate) if rate else None, is_async)


def step(
    kind: Kind,
    function: Any,
    verb: str = "",
    label: str = "",
    after: nodes.Node | None = None,
    calls: Calls | None = None,
    **flags: Any,
) -> Step:
    """A record-by-record step: the shipped function, and what the compiler makes of it."""
    role = verb or label or kind
    closure = shipped(function, role, may_await=calls is not None)
    if calls:
        reason = f"It makes slow calls, {calls.concurrency:,} at a time in the whole job."
        analysis = compiler.Analysis("fused", reason)
    elif met := _classes_made(after):
        analysis = compiler.analyse(kind, function, met)
    else:
        analysis = found(closure, kind, lambda: compiler.analyse(kind, function))
    if closure.settings.draws and not calls:  # its task calls it through a wrapper
        analysis = type(analysis)("fused", "It draws random numbers.")
    summary = _summary(compiler.reducer_uses(function, kind))
    return Step(
        kind,
        label or labelled(verb or kind, function),
        closure,
        analysis,
        task_class=KINDS[kind].allows_task_class and is_task_class(function),
        aggregate=summary.aggregate if summary and not summary.counted else None,
        calls=calls,
        **flags,
    )


def map_partitions(function: Any) -> MapPartitions:
    from nbmapreduce.compiler.partitions import analyse_partitions

    label, closure = labelled("map_partitions", function), shipped(function, "map_partitions")
    if closure.settings.draws:
        return MapPartitions(label, closure)
    analysis = found(closure, analyse_partitions, lambda: analyse_partitions(function))
    whole = Step("flat_map", label, analysis=analysis)
    return MapPartitions(label, closure, on_list=whole)


def _classes_made(node: nodes.Node | None) -> tuple[type, ...]:
    """By the run of steps that ends at a node. The next step may call their methods."""
    while isinstance(node, nodes.Narrow) and isinstance(last := node.operator, Step):
        if last.analysis:
            return () if last.task_class else tuple(last.analysis.classes)
        node = node.inputs[0]
    return ()


def key_step(verb: str, key: Any, kind: Kind = "key_by") -> Step:
    """A step that calls `key`: a function, a column's name or a list of names."""
    label = f"{verb}({brief(key)})" if is_columns(key) else ""
    return step(kind, key_function(verb, key), verb, label)


def key_function(verb: str, key: Any) -> Any:
    return operator.itemgetter(*column_names(key, verb)) if is_columns(key) else key


def is_columns(key: Any) -> bool:
    return isinstance(key, str | list | tuple)


def column_names(columns: Any, verb: str) -> list[str]:
    names = list(columns) if isinstance(columns, list | tuple) else [columns]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{verb} takes a column's name or a list of names, not {brief(columns)}.")
    return names


def partitioner_step(partitioner: Any) -> Step | None:
    if partitioner is None:
        return None
    function = shipped(partitioner, "partitioner")
    lint.check_takes(partitioner, 2, "A partitioner takes two parameters, (key, n)")
    return Step("map", "partitioner", function)


def _in_role(kind: Kind, function: Any, role: str, **flags: Any) -> Step:
    named = lint.name_of(function).lower() not in (role, "<lambda>")
    return step(kind, function, role, "" if named else role, **flags)


def fold(
    verb: str,
    merge: Any,
    keyed: bool = True,
    of_records: bool = False,
    after: nodes.Node | None = None,
) -> Fold:
    label, closure = labelled(verb, merge), shipped(merge, verb)
    known, analysis = found(closure, known_merge, lambda: known_merge(merge)), None
    on_pairs = compiler.OnPairs(merge)
    if met := _classes_made(after):  # even `a + b` may then be the user's own
        analysis = compiler.analyse("map", on_pairs, met)
    elif not known:
        analysis = found(closure, compiler.OnPairs, lambda: compiler.analyse("map", on_pairs))
    compiled = Step("map", label, analysis=analysis) if analysis and analysis.pure else None
    return Fold(label, closure, known, keyed=keyed, of_records=of_records, on_neighbours=compiled)


def aggregation(verb: str, zero: Any, add: Any, merge: Any, keyed: bool = True) -> Fold:
    return structs.replace(
        fold(verb, merge, keyed),
        label=verb,
        zero=capture(zero, "zero"),
        step=shipped(add, verb),
        known_step=known_step(add),
    )


def map_reduce(
    source: nodes.Node,
    mapper: Any,
    reducer: Any,
    combiner: Any,
    partitioner: Any,
    key_order: Any,
    value_order: Any,
    partitions: int | None,
) -> nodes.Node:
    """The classic job as three nodes: apply the mapper, group by key, apply the reducer."""
    controls = {
        "combiner": combiner,
        "partitioner": partitioner,
        "key_order": key_order,
        "value_order": value_order,
    }
    given = [name for name, control in controls.items() if control is not None]
    if reducer is None and given:
        raise UsageError(
            f"A {given[0]} acts on the way to a reducer, and this job has none. Add a reducer, "
            f"or leave the {given[0]} out for a map-only job."
        )
    node = source
    if mapper is not None:
        mapping = _mapper(mapper, source.keyed_by_path, reducer is not None)
        if mapping.kind == "pair_mapper" and nodes.has_lines(source):
            node = with_current_setup(nodes.Narrow((node,), KeyLines()))
        node = with_current_setup(nodes.Narrow((node,), mapping))
    if reducer is None:
        if partitions is None:
            return node
        return with_current_setup(nodes.Repartition((node,), partitions))
    reducing = _on_groups(reducer, "reducer")
    combine: Step | Summarise | None = None
    if combiner is not None:
        combine = _on_groups(combiner, "combiner")
    elif value_order is None:
        combine = _summary(compiler.reducer_uses(reducer))
    routing = partitioner_step(partitioner)
    orders = _order(key_order, "key_order"), _order(value_order, "value_order")
    tried = CombinedReduce(combine, reducing, orders[1]) if isinstance(combine, Step) else None
    grouped = nodes.Group((node,), partitions, "group", combine, routing, *orders, tried=tried)
    return with_current_setup(nodes.Narrow((with_current_setup(grouped),), reducing))


def _mapper(mapper: Any, keyed_by_path: bool, shuffled: bool) -> Step:
    unpacks = lint.required_parameters(mapper) == 2
    rule = "A mapper takes one parameter, the record, or two, a key and a value"
    lint.check_takes(mapper, 2 if unpacks else 1, rule)
    lint.check_gives_records(mapper, "mapper")
    kind: Kind = "mapper" if not unpacks else "path_mapper" if keyed_by_path else "pair_mapper"
    return _in_role(kind, mapper, "mapper", emits_pairs=shuffled)


def _on_groups(function: Any, role: str) -> Step:
    if role == "combiner" and is_task_class(function):
        raise UsageError(
            "A combiner is a function, not a task class, since it may run any number of times. "
            "To keep totals across records, make the mapper a class with a close() that yields."
        )
    lint.check_takes(function, 2, f"A {role} takes two parameters, (key, values)")
    lint.check_gives_records(function, role)
    return _in_role("pair_mapper", function, role, reduces=True)


def _order(function: Any, role: str) -> Step | None:
    return None if function is None else _in_role("map", function, role)


def _summary(uses: frozenset[str] | None) -> Summarise | None:
    aggregates = [_AGGREGATES[use] for use in uses or () if use != "len"]
    if not uses or len(aggregates) > 1:
        return None
    return Summarise(aggregates[0] if aggregates else None, counted="len" in uses)
