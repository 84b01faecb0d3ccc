"""Whether a function changes only containers that no other name or record holds.

Compiled code changes nothing: it gives the container's name a new value. Only a second holder
could tell, so each name is followed through the function with the number of levels that it owns:
1 for `[0] * n`, 2 for a list of those, and 0 once the list itself has been handed on.
"""

import ast
import collections
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.translate.expressions import refuse
from nbmapreduce.compiler.translate.refusals import note_line
from nbmapreduce.compiler.translate.syntax.changes import Callee, Edit, is_new_array, same
from nbmapreduce.compiler.tree import Missing, Unsupported

# These give a new object, which holds at most the items of their argument.
_COPIERS = (list, tuple, set, frozenset, dict, sorted, collections.Counter, range, sum)
_READERS = (*_COPIERS, min, max, enumerate, reversed)
_POPS = python.popped, python.after_pop
_NEW_LISTS = ("split", "rsplit", "splitlines", "findall", "copy", "most_common", "fromkeys")
_TOTALS = ("sum", "mean", "std", "min", "max", "argmin", "argmax", "dot")  # never a view
_OPERATORS: dict[type, str] = {ast.Add: "__add__", ast.Sub: "__sub__", ast.Mult: "__mul__"}
_OPERATORS |= {ast.Div: "__truediv__", ast.MatMult: "__matmul__"}
_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp
_EAGER = _COMPREHENSIONS | ast.List | ast.Tuple | ast.Set | ast.Dict | ast.BinOp | ast.Subscript


class Claim(NamedTuple):
    levels: float
    parameter: str | None = None  # it is a part of this argument,
    depth: int = 0  # so many levels down


Claims = dict[str, Claim]


class Ownership:
    """Raises Unsupported. `owned` has the levels of each parameter that nothing else holds.

    `may_lend` says whether a method of that name may give its receiver another holder. `inlined`
    names the user's functions that the body calls, which need not act as built-in methods do.
    """

    def __init__(
        self,
        body: list[ast.stmt],
        owned: Mapping[str, float],
        callee: Callee,
        may_lend: Callable[[str], bool | None],
        inlined: Collection[str] = (),
    ) -> None:
        self._callee, self._may_lend, self._inlined = callee, may_lend, inlined
        edits = (node for part in body for node in ast.walk(part) if isinstance(node, Edit))
        self._arrays = {edit.target.id for edit in edits if edit.is_of_array}
        self._mentions = collections.Counter(
            node.id for part in body for node in ast.walk(part) if isinstance(node, ast.Name)
        )
        self._jumps: list[Claims] = []
        self.changed: dict[str, int] = {}  # how many levels of each parameter are changed
        self.over_dicts: set[ast.For] = set()  # loops that are safe only if they go over a dict
        self.by_position: set[ast.For] = set()  # and those that are safe only if they do not
        self._block(body, {name: Claim(levels, name) for name, levels in owned.items()})

    def _block(self, body: list[ast.stmt], claims: Claims) -> Claims | None:
        """The claims that hold afterwards, or None if nothing gets there."""
        after: Claims | None = dict(claims)
        for node in body:
            try:
                after = None if after is None else self._statement(node, after)
            except Unsupported as refusal:
                note_line(refusal, node)
                raise
        return after

    def _statement(self, node: ast.stmt, claims: Claims) -> Claims | None:
        match node:
            case Edit():
                self._edit(node, claims)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if value:
                self._assign(target, value, claims)
            case ast.If(test, body, otherwise):
                self._name_by_walrus(test, claims)
                return _both([self._block(body, claims), self._block(otherwise, claims)])
            case ast.For() | ast.While():
                return self._loop(node, claims)
            case ast.Try(body, handlers, otherwise):
                meanwhile = _both([self._block(body[:n], claims) for n in range(len(body) + 1)])
                ends = [self._block(handler.body, meanwhile or {}) for handler in handlers]
                return _both([self._block(body + otherwise, claims), *ends])
            case ast.Break() | ast.Continue():
                self._jumps.append(claims)
                return None
            case ast.Return() | ast.Raise():
                return None
            case ast.Expr(ast.Call()) | ast.Assert():
                pass
            case _:
                self._hand_on(node, claims)
                _forget(node, claims)
        return claims

    def _loop(self, node: ast.For | ast.While, claims: Claims) -> Claims | None:
        outer, before = self._jumps, None
        if isinstance(node, ast.For):
            self._check_items(node)
            self._hand_on(node.iter, claims, inside=1)
        while before != claims:
            before, self._jumps, turn = claims, [], dict(claims)
            if isinstance(node, ast.For):
                _forget(node.target, turn)
            else:
                self._name_by_walrus(node.test, turn)
            end = self._block(node.body, turn)
            claims = _both([claims, turn, end, *self._jumps]) or {}
        self._jumps = outer
        return _both([claims, self._block(node.orelse, claims)])

    def _check_items(self, loop: ast.For) -> None:
        """A loop sees changes to what it goes over, except those to the item that it is at."""
        inside = [node for part in loop.body for node in ast.walk(part)]
        bound = {n.id for n in inside if isinstance(n, ast.Name) and _is_bound(n)}
        for edit in inside:
            if not isinstance(edit, Edit) or edit.target.id not in self._lazily_read(loop.iter):
                continue
            match loop.iter, loop.target:
                case ast.Call(function, [ast.Name()], []), ast.Tuple([ast.Name() as key, _]) if (
                    self._callee(function) is enumerate
                ):
                    self.by_position.add(loop)
                case ast.Call(ast.Attribute(ast.Name(), "items")), ast.Tuple(
                    [ast.Name() as key, _]
                ):
                    pass
                case ast.Call(ast.Attribute(ast.Name(), "keys")), ast.Name() as key:
                    pass
                case ast.Name(), ast.Name() as key:
                    self.over_dicts.add(loop)
                case _:
                    raise refuse(loop.iter, "changes what it loops over,")
            rebound = key.id in bound or any(
                isinstance(n, ast.Assign) and edit.target.id in _bound_in(n) for n in inside
            )
            if rebound or not edit.levels or not same(edit.levels[0].key, key):
                raise refuse(loop.iter, "changes what it loops over,")

    def _lazily_read(self, items: ast.AST) -> set[str]:
        match items:
            case ast.Name(name):
                return {name}
            case ast.Call(function) if self._is(function, _COPIERS):
                return set()
            case ast.Subscript(_, ast.Slice()) | ast.ListComp():
                return set()
        return {name for part in ast.iter_child_nodes(items) for name in self._lazily_read(part)}

    def _sees_itself(self, edit: Edit) -> bool:
        """Whether Python works out an operand that reads the container after the edit has begun.

        A key is added on the way by `setdefault` or a defaultdict, and `extend` draws item by item.
        """
        name, value = edit.target.id, edit.value
        path = [
            getattr(each.key, "value", "") if each.missing is Missing.FIELD else ""
            for each in edit.levels
        ]
        late: list[tuple[float, ast.AST]] = []  # operands, and how deep a read sees the change
        for depth, level in enumerate(edit.levels):
            if level.may_add and level.missing not in (Missing.FIELD, Missing.ELEMENT):
                late += [(depth, each) for each in edit.levels[depth + 1 :]]
                late += [] if edit.action == "store" else [(depth, value)]
        if edit.action in ("extend", "update") and not isinstance(value, _EAGER):
            late += [(math.inf, value)] if name in self._lazily_read(value) else []
        return any(
            all(not a or not b or a == b for a, b in zip(read, path, strict=False))
            for depth, operand in late
            for read in map(self._before_property, _paths_read(operand, name))
            if len(read) <= depth
        )

    def _before_property(self, path: tuple[str, ...]) -> tuple[str, ...]:
        """A property may read anything of its owner."""
        return tuple(takewhile(lambda attribute: attribute not in self._inlined, path))

    def _edit(self, edit: Edit, claims: Claims) -> None:
        if self._sees_itself(edit):
            raise Unsupported(f"reads `{edit.target.id}` in the middle of a change to it")
        name, depth = edit.target.id, len(edit.levels)
        needed = depth + (edit.action not in ("store", "+", "+=", "min", "max"))
        claim = claims.get(name, Claim(0))
        if claim.levels < needed:
            raise Unsupported(f"changes `{name}`, which something else may hold")
        if claim.parameter:
            deepest = max(self.changed.get(claim.parameter, 0), claim.depth + needed)
            self.changed[claim.parameter] = deepest
        levels = [claim.levels]
        for position, level in enumerate(edit.levels):
            self._hand_on(level.default, claims)
            levels.append(position + 1 + self._new_levels(level.default))
        is_one = edit.action in ("store", "append")
        self._hand_on(edit.value, claims, inside=edit.action in ("extend", "update"))
        levels.append(needed + (self._new_levels(edit.value) if is_one else 0))
        claims[name] = claim._replace(levels=min(claims[name].levels, *levels))
        if claims[name].levels < needed:
            raise Unsupported(f"changes `{name}`, which something else may hold")

    def _assign(self, target: ast.expr, value: ast.expr, claims: Claims) -> None:
        new: Claims = {}
        several = target.elts if isinstance(target, ast.Tuple) else []
        pairs = [(target, value)]
        if isinstance(value, ast.Tuple) and len(value.elts) == len(several):
            pairs = list(zip(several, value.elts, strict=True))
        for name, part in pairs:
            claim = Claim(self._new_levels(part))
            if (place := _place(part)) and self._mentions[place[0]] == 1 and place[0] in claims:
                # This is the parameter's only use, so its parts are free to take.
                claim = _part_of(claims[place[0]], place[1])
            if isinstance(name, ast.Name):
                new[name.id] = claim
            for item in name.elts if isinstance(name, ast.Tuple) else []:
                if isinstance(item, ast.Name):
                    new[item.id] = _part_of(claim, 1)
                elif isinstance(item, ast.Starred) and isinstance(item.value, ast.Name):
                    new[item.value.id] = Claim(1)
        for name, part in pairs:
            self._hand_on(part, claims, inside=isinstance(name, ast.Tuple))
        _forget(target, claims)
        claims.update(new)

    def _name_by_walrus(self, test: ast.expr, claims: Claims) -> None:
        for node in ast.walk(test):
            if isinstance(node, ast.NamedExpr):
                self._hand_on(node.value, claims)
                _forget(node.target, claims)

    def _hand_on(self, node: ast.AST, claims: Claims, inside: int = 0) -> None:
        """Its value, or with `inside` only its items, will be held by something else."""
        if place := _place(node):
            if place[0] in self._arrays and not isinstance(node, ast.Subscript):
                claims[place[0]] = Claim(0)  # what reads an array may give a view of it
            elif claim := claims.get(place[0]):
                claims[place[0]] = claim._replace(levels=min(claim.levels, place[1] + inside))
            return
        readers: list[ast.expr] = []  # parts of which at most the items are kept
        match node:
            case ast.BinOp() | ast.Call(ast.Attribute(_, "join")) if self._may_be_users(node):
                for part in ast.walk(node):
                    if isinstance(part, ast.Name):
                        self._hand_on(part, claims)
                return
            case ast.Compare() | ast.JoinedStr() | ast.Call(ast.Attribute(_, "join")):
                return
            case ast.Call(function) if self._is(function, (len, any, all, str, bool)):
                return
            case ast.Call(function, arguments) if self._callee(function) is zip or (
                len(arguments) == 1 and self._is(function, _READERS)
            ):
                readers = arguments
            case ast.Call(function, arguments) if self._is(function, _POPS):
                readers = arguments[:1]
            case ast.Call(ast.Attribute(owner, method), []) if self._is_array(owner):
                if method in _TOTALS:
                    return
            case ast.Call(ast.Attribute(owner, method)) if self._lends(method):
                self._hand_on(owner, claims)
            case ast.Attribute(owner) | ast.comprehension(_, owner) | ast.Subscript(owner):
                readers = [owner]
            case ast.Starred(owner) | ast.YieldFrom(owner):
                readers = [owner]
            case ast.BinOp(left, _, right):
                readers = [left, right]
        for part in ast.iter_child_nodes(node):
            if not self._only_reads_array(node, part):
                self._hand_on(part, claims, inside=part in readers)

    def _only_reads_array(self, node: ast.AST, part: ast.AST) -> bool:
        if isinstance(node, ast.Call):
            name = python.library_name(self._callee(node.func)) or ""
            return self._is_array(part) and name.rpartition(".")[2] in {*_TOTALS, "norm"}
        return isinstance(node, ast.BinOp) and self._is_array(part)

    def _is_array(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id in self._arrays

    def _new_levels(self, node: ast.expr | None) -> float:
        """How many levels of its value are surely made here."""
        match node:
            case ast.BinOp() | ast.Call() if self._may_be_users(node):
                return 0
            case ast.Constant() | None:
                return math.inf
            case ast.List(items) | ast.Set(items) | ast.Tuple(items):
                return 1 + min(map(self._new_levels, items), default=math.inf)
            case ast.Dict(keys, values):
                inner = min(map(self._new_levels, values), default=math.inf)
                return 1 + (0 if None in keys else inner)
            case ast.ListComp(item) | ast.SetComp(item) | ast.DictComp(_, item):
                return 1 + self._new_levels(item)
            case ast.BinOp() | ast.Subscript(_, ast.Slice()):
                return 1
            case ast.Call(function, [ast.Lambda(_, item)]) if self._is_defaultdict(function):
                return 1 + self._new_levels(item)
            case ast.Call(function, [factory]) if self._is_defaultdict(function):
                return math.inf if self._is(factory, _COPIERS) else 1
            case ast.Call(function, arguments, keywords) if self._is(function, _COPIERS[:-1]):
                return 1 if arguments or keywords else math.inf
            case ast.Call(function) if classes.is_simple(self._callee(function)):
                return 1
            case ast.Call() if is_new_array(node, self._callee):
                return 1
            case ast.Call(ast.Attribute(owner, method) as function):
                if getattr(self._callee(function), "__module__", None) == "json":
                    return math.inf
                is_module = self._callee(owner).__class__.__name__ == "module"
                is_re = getattr(self._callee(owner), "__name__", None) == "re"
                return int(method in _NEW_LISTS and (is_re or not is_module))
        return 0

    def _may_be_users(self, node: ast.AST) -> bool:
        """Whether the user's own method may run here, and give an operand or a part of one."""
        match node:
            case ast.BinOp(left, operator) if not isinstance(left, ast.List | ast.Constant):
                return _OPERATORS.get(type(operator)) in self._inlined
            case ast.Call(ast.Attribute(owner, method)) if not isinstance(owner, ast.Constant):
                return method in self._inlined
        return False

    def _lends(self, method: str) -> bool:
        own = self._may_lend(method)
        return not _is_builtin(method) if own is None else own

    def _is(self, node: ast.expr, functions: tuple[object, ...]) -> bool:
        return any(self._callee(node) is function for function in functions)

    def _is_defaultdict(self, node: ast.expr) -> bool:
        return self._callee(node) is collections.defaultdict


def handed_on(body: list[ast.stmt], owned: Mapping[str, float]) -> list[str]:
    """The parameters of a function like `lambda a, b: a.merge(b)`, which is done with them."""
    match body:
        case [ast.Return(ast.Call(ast.Attribute(ast.Name() as receiver), arguments, []))]:
            operands = [receiver, *arguments] if receiver.id in owned else arguments
        case [ast.Return(ast.Call(ast.Name(), operands, []))]:
            pass
        case _:
            return []
    names = {each.id for each in operands if isinstance(each, ast.Name)}
    is_free = len(names) == len(operands) and all(owned.get(name) == math.inf for name in names)
    return list(names) if is_free else []


def _place(node: ast.AST) -> tuple[str, int] | None:
    """Of `name[a][b]`: the name and the number of keys."""
    match node:
        case ast.Name(name):
            return name, 0
        case ast.Subscript(owner, key) if not isinstance(key, ast.Slice):
            inner = _place(owner)
        case ast.Attribute(owner):
            inner = _place(owner)
        case _:
            return None
    return inner and (inner[0], inner[1] + 1)


def _paths_read(node: ast.AST, name: str, rest: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """For each mention of the name, the attributes that follow it, with "" for a key."""
    match node:
        case ast.Name(found) if found == name:
            yield rest
        case ast.Attribute(owner, attribute):
            yield from _paths_read(owner, name, (attribute, *rest))
        case ast.Subscript(owner, key) if not isinstance(key, ast.Slice):
            yield from _paths_read(owner, name, ("", *rest))
            yield from _paths_read(key, name)
        case ast.Call(ast.Attribute(owner), arguments, keywords):
            for part in owner, *arguments, *keywords:
                yield from _paths_read(part, name)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _paths_read(child, name)


def _is_builtin(method: str) -> bool:
    """No method of these gives the container itself."""
    return any(hasattr(kind, method) for kind in (str, list, set, collections.Counter))


def _part_of(claim: Claim, depth: int) -> Claim:
    return Claim(max(claim.levels - depth, 0), claim.parameter, claim.depth + depth)


def _both(ways: list[Claims | None]) -> Claims | None:
    """What holds whichever way was taken. A name that one way leaves unset holds nothing."""
    if not (reached := [claims for claims in ways if claims is not None]):
        return None
    joined: Claims = {}
    for name in set(reached[0]).intersection(*reached):
        claims = [way[name] for way in reached]
        sources = {claim[1:] for claim in claims if claim.parameter} or {(None, 0)}
        if len(sources) == 1:
            joined[name] = Claim(min(claim.levels for claim in claims), *sources.pop())
    return joined


def _is_bound(name: ast.Name) -> bool:
    return isinstance(getattr(name, "ctx", None), ast.Store)


def _bound_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and _is_bound(part)}


def _forget(node: ast.AST, claims: Claims) -> None:
    for name in _bound_in(node):
        claims.pop(name, None)
