"""Recognising a local module's caches: the state whose contents change no result.

Other state is put back after each task. So a cache that is missed here only costs time, and the
rules are strict. Variables and attributes are known by their last name alone.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nbmapreduce.closures.syntax import (
    Function,
    assignments,
    container_of,
    is_collector,
    last_name,
    names_loaded,
    names_stored,
    nodes_except,
    own_nodes,
    written_by,
)

RECEIVERS = {"self", "cls"}
EVICTING = {"clear", "pop", "popitem"}
CALLED_A_CACHE = re.compile("cache|memo(?!ry)", re.IGNORECASE)


class Writes(NamedTuple):
    """The names that a module's functions write to."""

    lazy: frozenset[str]  # only to load something once
    memos: frozenset[str]  # only to remember a result under its arguments
    other: frozenset[str]


class _Guard(NamedTuple):
    """A test of whether a variable has a value, or a dict a key."""

    test: ast.AST
    name: str
    key: ast.expr | None
    miss: Sequence[ast.stmt]
    hit: Sequence[ast.stmt]
    after: Sequence[ast.stmt]  # what a hit runs, but not a miss that returns


def writes_in(tree: ast.Module) -> Writes:
    everything = list(ast.walk(tree))
    functions = [_Function(node) for node in everything if isinstance(node, Function)]
    calls, writers = defaultdict[str | None, list[ast.Call]](list), defaultdict[str, set[str]](set)
    for call in everything:
        if isinstance(call, ast.Call):
            calls[last_name(call.func)].append(call)
    for function in functions:
        for name, _, _ in function.all_writes:
            writers[name].add(function.node.name)
    loading: list[ast.stmt] = []  # the statements that run only to load something
    remembering: set[ast.AST] = set()  # the uses of a dict as a memo
    for function in functions:
        for guard in function.guards():
            if guard.name not in writers:
                continue
            if guard.key is not None:
                remembering |= function.memo_uses(guard)
            elif function.loads_once(guard, writers[guard.name], calls[function.node.name]):
                loading += guard.miss
    in_loading = _with_callees(loading, everything, functions)
    lazy, memos, other = set[str](), set[str](), set[str]()
    for function in functions:
        for name, target, node in function.all_writes:
            if node in in_loading:
                lazy.add(name)
            elif target in remembering:
                memos.add(name)
            elif not function.only_resets(name):
                other.add(name)
    for function in (
        functions if memos else ()
    ):  # whatever else looks at a memo can tell what ran before
        uses = [node for node in function.nodes if function.shared(node) in memos]
        seen = {function.shared(node) or "" for node in uses if node not in remembering}
        other |= {name for name in seen if not function.only_resets(name)}
    return Writes(frozenset(lazy - other - memos), frozenset(memos - other), frozenset(other))


def _are_one_constant_call(calls: list[ast.Call]) -> bool:
    return len(set(map(ast.dump, calls))) == 1 and all(
        isinstance(value, ast.Constant) or (isinstance(value, ast.Name) and value.id.isupper())
        for value in [*calls[0].args, *(keyword.value for keyword in calls[0].keywords)]
    )


def _with_callees(
    loading: list[ast.stmt], everything: list[ast.AST], functions: list["_Function"]
) -> set[ast.AST]:
    """The statements' nodes, and those of the functions that nothing else calls."""
    nodes = set(own_nodes(loading))
    for function in functions:
        decorators = {last_name(getattr(d, "func", d)) for d in function.node.decorator_list}
        if decorators & {"cache", "lru_cache", "cached_property"} and not function.parameters:
            nodes.update(function.nodes)
    everywhere = Counter(map(last_name, everything))
    while True:
        inside = Counter(map(last_name, nodes))
        callees = [f for f in functions if 0 < inside[f.node.name] == everywhere[f.node.name]]
        if not (new := {node for callee in callees for node in callee.nodes} - nodes):
            return nodes
        nodes |= new


class _Function:
    def __init__(self, node: Function) -> None:
        self.node = node
        self.nodes = list(own_nodes(node.body))
        arguments = node.args
        positional = [*arguments.posonlyargs, *arguments.args]
        defaults = dict(zip(positional[::-1], arguments.defaults[::-1], strict=False))
        defaults |= {
            a: d for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True) if d
        }
        self._optional = {argument.arg for argument in defaults}
        held = {a.arg for a, d in defaults.items() if is_collector(d)}  # as in `memo={}`
        names = {each.arg for each in ast.walk(arguments) if isinstance(each, ast.arg)}
        self.parameters = names - held - RECEIVERS
        outer = [n.names for n in self.nodes if isinstance(n, ast.Global | ast.Nonlocal)]
        self._locals = (self.parameters | names_stored(self.nodes)).difference(*outer)
        self._assigned: dict[str, list[ast.expr]] = {}
        for each in self.nodes:
            for target, value in assignments(each):
                if isinstance(target, ast.Name) and target.id in self._locals:
                    self._assigned.setdefault(target.id, []).append(value)
        self.all_writes = list(self.writes(node.body))

    def shared(self, node: ast.AST) -> str | None:
        """Its name, if it is a variable or an attribute that outlives the call."""
        name = last_name(node)
        is_local = isinstance(node, ast.Name) and (name in self._locals or name in RECEIVERS)
        return None if is_local else name

    def writes(self, body: Sequence[ast.stmt]) -> Iterator[tuple[str, ast.AST, ast.AST]]:
        """Each name that is written to, the node that names it, and the node that writes."""
        for node in own_nodes(body):
            if (target := written_by(node)) is None:
                continue
            if self.node.name == "__init__" and last_name(getattr(target, "value", None)) == "self":
                continue
            if name := self.shared(target):
                yield name, target, node
            elif target is not node and isinstance(target, ast.Name):  # through another name
                for source in map(container_of, self._assigned.get(target.id, ())):
                    if name := self.shared(source):
                        yield name, target, node

    def only_resets(self, name: str) -> bool:
        """Whether all that it does with the name is `name = None` or `name.clear()`."""
        resets = 0
        for node in self.nodes:
            if isinstance(node, ast.Call) and last_name(node.func) == "clear":
                resets += self.shared(getattr(node.func, "value", node)) == name
            for target, value in assignments(node):
                empty = isinstance(value, ast.Constant) and not value.value
                resets += empty and self.shared(target) == name
        return resets == sum(self.shared(node) == name for node in self.nodes)

    def guards(self) -> Iterator[_Guard]:
        for parent in [self.node, *(node for node in self.nodes if isinstance(node, ast.stmt))]:
            for block in (getattr(parent, field, None) for field in ("body", "orelse")):
                for position, node in enumerate(block if isinstance(block, list) else ()):
                    if guard := self._guard(node, block[position + 1 :]):  # type: ignore[index]
                        yield guard

    def _guard(self, node: ast.AST, rest: list[ast.stmt]) -> _Guard | None:
        def or_rest(branch: list[ast.stmt], opposite: list[ast.stmt]) -> list[ast.stmt]:
            return [*branch, *rest] if opposite and isinstance(opposite[-1], ast.Return) else branch

        match node:
            case ast.Assign(
                targets=[target], value=ast.BoolOp(op=ast.Or(), values=[first, ast.Call()])
            ) if (name := self.shared(target)) and name == self.shared(first):
                return _Guard(first, name, None, [node], [], rest)
            case ast.Try(
                body=[
                    ast.Return(value=ast.Subscript() as item)
                    | ast.Assign(value=ast.Subscript() as item)
                ],
                handlers=[ast.ExceptHandler(type=ast.Name(id="KeyError"), body=body)],
            ) if name := self.shared(item.value):
                return _Guard(item, name, item.slice, or_rest(body, node.body), node.body, rest)
            case ast.If() if tested := self._tested(node.test):
                name, key, present = tested
                hit, miss = (node.body, node.orelse) if present else (node.orelse, node.body)
                return _Guard(node.test, name, key, or_rest(miss, hit), hit, rest)
        return None

    def _tested(self, test: ast.expr) -> tuple[str, ast.expr | None, bool] | None:
        """The variable, the key, and whether the test is true when there is a value."""
        match test:
            case (
                ast.UnaryOp(op=ast.Not(), operand=inner)
                | ast.Compare(
                    left=inner,
                    ops=[ast.Is() | ast.Eq()],
                    comparators=[ast.Constant(value=None) | ast.Name()],
                )
            ):
                tested = self._tested(inner)
                return tested and (tested[0], tested[1], not tested[2])
            case ast.Compare(left=inner, ops=[ast.IsNot()]) | ast.NamedExpr(value=inner):
                return self._tested(inner)
            case ast.Compare(left=key, ops=[ast.In() | ast.NotIn() as op], comparators=[table]):
                name = self.shared(table)
                return (name, key, isinstance(op, ast.In)) if name else None
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[key, *_]):
                name = self.shared(table)
                return (name, key, True) if name else None
            case ast.Call(func=ast.Name(id="hasattr"), args=[_, ast.Constant(value=str(name))]):
                return name, None, True
            case ast.Name(id=name) if isinstance(
                first := self._assigned.get(name, [0])[0], ast.Call
            ):
                return self._tested(first)
        name = self.shared(test)
        return (name, None, True) if name else None

    def loads_once(self, guard: _Guard, writers: set[str], own_calls: list[ast.Call]) -> bool:
        """`writers` are the functions that set the variable."""
        inside = list(own_nodes(guard.miss))
        values = [v for n in inside for target, v in assignments(n) if self.shared(target)]
        written = [name for name, _, _ in self.writes(guard.miss)]
        # A flag that is merely set, or an empty collector, is the start of state.
        loads = len(written) > len(values) or not all(
            isinstance(value, ast.Constant) or is_collector(value) for value in values
        )
        calls = {last_name(node.func) for node in inside if isinstance(node, ast.Call)}
        inputs = (names_loaded(inside) & self._locals) - names_stored(inside)
        fixed = inputs <= self._optional or (
            inputs <= self.parameters and _are_one_constant_call(own_calls)
        )
        sets_it = (loads and guard.name in written) or not writers.isdisjoint(calls)
        return sets_it and fixed and self._is_unseen(guard, set(written), set())

    def memo_uses(self, guard: _Guard) -> set[ast.AST]:
        """The nodes that name the dict, if it only remembers what follows from the key."""
        assert guard.key
        key = ast.dump(guard.key)

        def is_entry(table: ast.expr, used: ast.expr) -> bool:
            return self.shared(table) == guard.name and ast.dump(used) == key

        uses, stored = set[ast.AST](), list[ast.expr]()
        tests = set(ast.walk(guard.test))
        tests.update(v for name in names_loaded(tests) for v in self._assigned.get(name, ())[:1])
        for node in self.nodes:
            match node:
                case (
                    ast.Subscript(value=table, slice=used, ctx=ast.Load())
                    | ast.Compare(left=used, ops=[ast.In() | ast.NotIn()], comparators=[table])
                    | ast.Call(func=ast.Attribute(value=table, attr="get"), args=[used, *_])
                ) if is_entry(table, used):
                    if isinstance(node, ast.Subscript) or node in tests:
                        uses.add(table)
        changed = {target for _, target, _ in self.all_writes}
        uses -= changed  # as in `table[key].append(x)`
        for node in own_nodes(guard.miss):
            for target, value in assignments(node):
                if isinstance(target, ast.Subscript) and is_entry(target.value, target.slice):
                    uses.add(target.value)
                    stored.append(value)
        inside = list(own_nodes(guard.miss))
        # Passing it on, as in `fib(n - 1, memo)`.
        calls = [
            n for n in inside if isinstance(n, ast.Call) and last_name(n.func) == self.node.name
        ]
        uses.update(a for call in calls for a in call.args if self.shared(a) == guard.name)
        uses |= self._upkeep(guard.name)
        # Its author's word will do for a key such as `word.lower()`.
        trusted = CALLED_A_CACHE.search(guard.name) and all(map(self._is_computed, stored))
        parts = self._mentioned_in(guard.key) if trusted else self._parts_of(guard.key)
        keyed = parts | names_stored(inside) | self._lookups(guard.name)
        keyed -= self.parameters - parts
        follows = names_loaded(nodes_except(guard.miss, key)) & self._locals <= keyed
        useful = stored and not any(isinstance(v, ast.Constant) or is_collector(v) for v in stored)
        unseen = self._is_unseen(guard, {guard.name}, set(map(ast.dump, stored)))
        return uses if useful and follows and unseen else set()

    def _parts_of(self, key: ast.expr, follow: bool = True) -> set[str]:
        """The variables that the key holds whole."""
        match key:
            case ast.Tuple(elts=parts):
                return {name for part in parts for name in self._parts_of(part, follow)}
            case ast.Call(func=ast.Attribute(value=whole, attr="items")):
                return self._parts_of(whole, follow)
            case ast.Call(
                func=ast.Name(id="tuple" | "frozenset" | "sorted"), args=[ast.Call() as c]
            ):
                return self._parts_of(c, follow)  # as in `frozenset(options.items())`
            case ast.Name(id=name):
                values = self._assigned.get(name, []) if follow else []
                return {name, *(self._parts_of(values[0], False) if len(values) == 1 else ())}
        return set()

    def _mentioned_in(self, key: ast.expr) -> set[str]:
        names = names_loaded(ast.walk(key))
        values = [value for name in names for value in self._assigned.get(name, ())]
        return names | names_loaded(own_nodes(values))

    def _is_computed(self, value: ast.expr) -> bool:
        """By a call, as opposed to being a part of the first record that had the key."""
        values = self._assigned.get(value.id, []) if isinstance(value, ast.Name) else [value]
        return bool(values) and isinstance(values[-1], ast.Call)

    def _upkeep(self, name: str) -> set[ast.AST]:
        """The nodes that name a memo only to bound its size."""

        def evicts(node: ast.stmt, methods: set[str]) -> bool:
            match node:
                case ast.Expr(value=ast.Call(func=ast.Attribute(value=table, attr=method))):
                    return method in methods and self.shared(table) == name
                case ast.Delete(targets=[ast.Subscript(value=table)]):
                    return methods is EVICTING and self.shared(table) == name
            return False

        statements = [
            node
            for node in self.nodes
            if (isinstance(node, ast.Expr) and evicts(node, {"move_to_end"}))
            or (
                isinstance(node, ast.If | ast.While)
                and "len" in names_loaded(ast.walk(node.test))
                and all(evicts(each, EVICTING) for each in [*node.body, *node.orelse])
            )
        ]
        return {node for node in own_nodes(statements) if self.shared(node) == name}

    def _lookups(self, name: str) -> set[str]:
        """The local variables that get the cached value."""
        return {
            local
            for local, values in self._assigned.items()
            if any(self.shared(container_of(value)) == name for value in values)
        }

    def _is_unseen(self, guard: _Guard, caches: set[str], stored: set[str]) -> bool:
        """Whether the caller gets the same from a hit as from a miss."""
        inside = list(own_nodes([*guard.miss, *guard.hit]))
        results = {local for name in caches for local in self._lookups(name)}
        first_write = min(
            (getattr(n, "lineno", 0) for _, _, n in self.writes(guard.miss)), default=0
        )
        for node in inside:
            pairs = list(assignments(node))
            if any(self.shared(container_of(target)) in caches for target, _ in pairs):
                results |= {n.id for pair in pairs for n in pair if isinstance(n, ast.Name)}

        def is_result(value: ast.expr | None) -> bool:
            if isinstance(value, ast.Tuple):
                return all(map(is_result, value.elts))
            if value is None or ast.dump(value) in stored:
                return value is not None or guard.key is None
            return last_name(container_of(value)) in caches | results

        if guard.miss and isinstance(guard.miss[-1], ast.Return):  # then a hit must return too
            ending = guard.hit[-1:] or guard.after[:1]
            if not any(isinstance(end, ast.Return) and is_result(end.value) for end in ending):
                return False
        loops = [node for node in inside if isinstance(node, ast.For | ast.While)]
        hit, looped = set(own_nodes(guard.hit)), set(own_nodes(loops))
        for node in inside:
            if isinstance(node, ast.Yield | ast.YieldFrom):
                return False
            if isinstance(node, ast.Continue | ast.Break) and node not in looped:
                return False
            # What returns before the write does so on every call.
            counts = node in hit or getattr(node, "lineno", 0) >= first_write
            if isinstance(node, ast.Return) and counts and not is_result(node.value):
                return False
        if any(self.writes(guard.hit)):
            return False
        touched = {last_name(written_by(node)) for node in inside} & self._locals
        outside = names_loaded(set(self.nodes).difference(inside)) | self.parameters
        return touched & outside <= results
