"""Statements that change a local container, read as giving its name a new value.

`counts[word] = counts.get(word, 0) + 1` and `if word not in counts: ...` with `+= 1` say the same
thing, so both become one `Edit`. ownership.py checks that nobody could tell the difference.
"""

import ast
import copy
from collections.abc import Callable, Collection
from typing import Any, Literal

from nbmapreduce.compiler import python
from nbmapreduce.compiler.tree import Action, Missing

Callee = Callable[[ast.expr], Any]  # the object that a name in a call stands for, if it is known

_METHODS: dict[str, Action] = {
    "append": "append",
    "extend": "extend",
    "add": "add",
    "update": "update",
}


class Level(ast.expr):
    """One `[key]` on the way to what is changed, and what to do if the key is missing."""

    _fields = ("key", "default", "missing")
    key: ast.expr
    default: ast.expr
    missing: Missing
    may_add = True  # whether a missing key may be added before the edit's value is worked out


class Edit(ast.stmt):
    """`name[key]...[key]`, acted on with a value.

    To "replace" is to rearrange a list, and to "overwrite" is `array += value` or the like. For a
    "method" of the user's, the value is the tuple of the arguments of `statement`.
    """

    _fields = ("target", "levels", "action", "value")
    target: ast.Name
    levels: list[Level]
    action: Action | Literal["replace", "overwrite", "method"]
    value: ast.expr
    statement: ast.Call
    is_of_array = needs_list = False


def make(kind: Any, *fields: Any) -> Any:
    node = kind.__new__(kind)
    vars(node).update(zip(kind._fields, fields, strict=True))
    return node


def call(function: Any, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Constant(function), list(arguments), [])


def is_new_array(node: ast.expr | None, callee: Callee) -> bool:
    name = isinstance(node, ast.Call) and python.library_name(callee(node.func))
    return name in {f"numpy.{each}" for each in ("array", "zeros", "ones", "full", "zeros_like")}


def _is_written_out(node: ast.expr | None) -> bool:
    """Whether it is surely a plain list or dict, as `[0] * n` is."""
    if isinstance(node, ast.BinOp):
        return isinstance(node.left, ast.List)
    return isinstance(node, ast.Dict | ast.DictComp | ast.List | ast.ListComp)


def same(a: ast.AST, b: ast.AST) -> bool:
    return ast.dump(a).replace("Store()", "Load()") == ast.dump(b).replace("Store()", "Load()")


class Edits:
    """Rewrites the statements of one function, whose local names are `names`."""

    def __init__(
        self,
        names: Collection[str],
        callee: Callee,
        parameters: list[str],
        body: list[ast.stmt],
        may_change: Callable[[str], bool],  # whether a method of the user's has that name and does
    ) -> None:
        self._names, self._callee = names, callee
        self._parameters, self._may_change = parameters, may_change
        # What each name is assigned, or None where that is not plain to see.
        self._values: dict[str, list[ast.expr | None]] = {name: [None] for name in parameters}
        nodes = [node for statement in body for node in ast.walk(statement)]
        known: dict[ast.expr, ast.expr] = {}
        for node in nodes:
            match node:
                case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                    known.update(zip(targets, values, strict=False))
                case ast.Assign(targets, value):
                    known.update(dict.fromkeys(targets, value))
        updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
        for node in nodes:
            if isinstance(node, ast.Name) and type(node.ctx) is ast.Store and node not in updated:
                self._values.setdefault(node.id, []).append(known.get(node))

    def is_always(self, name: str, kinds: Any) -> bool:
        """Whether the function assigns the name only expressions of these kinds."""
        return all(isinstance(value, kinds) for value in self._values.get(name, [None]))

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in reversed(body):
            found = self._statement(statement)
            if len(found) > 1 or not result or not _takes_default(result[0], found[0]):
                result[:0] = found
        return result

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if edit := self._own_method(node) or self._of_array(node):
            return [edit]
        if found := self._rearranged(node):
            return found
        if edit := self._edit(node):
            return [edit]
        node = copy.copy(node)
        for field in "body", "orelse", "handlers":
            if isinstance(inner := getattr(node, field, None), list):
                setattr(node, field, self.block(inner))
        return [_first_or_next(node) or self._next_or_first(node) or _extreme(node) or node]

    def _next_or_first(self, node: ast.stmt) -> ast.stmt | None:
        """`try: d[k] += 1`, `except KeyError: d[k] = 1`."""
        match node:
            case ast.Try(
                [Edit() as edit], [ast.ExceptHandler(kind, None, [Edit() as start])], [], []
            ):
                is_dict = self.is_always(edit.target.id, ast.Dict) and len(start.levels) == 1
                asks = (
                    edit.levels and edit.levels[0].missing == Missing.ASK and edit.action != "store"
                )
                if is_dict and asks and (kind is None or self._callee(kind) is KeyError):
                    return edit if _set_missing(edit, start, Missing.INSTEAD) else None
        return None

    def _own_method(self, node: ast.stmt) -> Edit | None:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(owner, method), arguments, keywords) as statement):
                if isinstance(owner, ast.Call) and self._callee(owner.func) is super:
                    owner = ast.Name(self._parameters[0]) if self._parameters else owner
                elif not isinstance(owner, ast.Name) or not self._may_change(method):
                    return None
                given = ast.Tuple([*arguments, *(keyword.value for keyword in keywords)])
                if edit := self._at(owner, "method", given):
                    edit.statement = statement
                return edit
        return None

    def _of_array(self, node: ast.stmt) -> Edit | None:
        """Only a name that is known to hold a new array may change one, since others have views."""
        match node:
            case ast.AugAssign(ast.Name() as name, operator, value):
                edit = self._at(name, "overwrite", ast.BinOp(ast.Name(name.id), operator, value))
            case _:
                edit = self._edit(node)
        values = self._values.get(edit.target.id, [None]) if edit else [None]
        if not edit or not all(is_new_array(value, self._callee) for value in values):
            return None
        edit.is_of_array = True
        for level in edit.levels:
            level.missing = Missing.ELEMENT if level.missing == Missing.ASK else level.missing
        return edit

    def _edit(self, node: ast.stmt) -> Edit | None:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(place, method), [value], [])):
                return self._at(place, _METHODS[method], value) if method in _METHODS else None
            case ast.AugAssign(ast.Name(name) as place, ast.Add(), value):
                if self.is_always(name, ast.List | ast.ListComp):
                    return self._at(place, "extend", value)
            case ast.AugAssign(ast.Subscript() | ast.Attribute() as place, ast.Add(), value):
                return self._at(place, "+=", value)
            case ast.AugAssign(ast.Subscript() | ast.Attribute() as place, operator, value):
                return self._at(place, "store", augmented(place, operator, value))
            case ast.Assign([ast.Subscript() | ast.Attribute() as place], value):
                return self._from_old(place, value) or self._at(place, "store", value)
        return None

    def _from_old(self, place: ast.expr, new: ast.expr) -> Edit | None:
        """`d[k] = d[k] + x` or `max(d.get(k, 0), x)`, which need not read `d` at that moment."""
        action: Action
        match new:
            case ast.BinOp(old, ast.Add(), value):
                action = "+"
            case ast.Call(function, [old, value], []) if self._callee(function) is min:
                action = "min"
            case ast.Call(function, [old, value], []) if self._callee(function) is max:
                action = "max"
            case _:
                return None
        edit = self._at(place, action, value)
        match old:
            case ast.Call(ast.Attribute(owner, "get"), [key, default], []) if edit:
                old = ast.Subscript(owner, key, ast.Load())
                edit.levels[-1] = make(Level, key, default, Missing.DEFAULT)
                edit.levels[-1].may_add = False
        return edit if same(old, place) else None

    def _at(self, place: ast.expr, action: str, value: ast.expr) -> Edit | None:
        levels: list[Level] = []
        while True:
            match place:
                case ast.Name(name) if name in self._names:
                    edit: Edit = make(Edit, ast.Name(name, ast.Store()), levels, action, value)
                    if levels and all(map(_is_written_out, self._values.get(name, [None]))):
                        levels[0].may_add = levels[0].missing is Missing.DEFAULT
                    return edit
                case ast.Subscript(place, key) if not isinstance(key, ast.Slice):
                    levels.insert(0, make(Level, key, ast.Constant(None), Missing.ASK))
                case ast.Call(ast.Attribute(place, "setdefault"), [key, default], []):
                    levels.insert(0, make(Level, key, default, Missing.DEFAULT))
                case ast.Attribute(place, name) if name[:2] != "__":
                    field = make(Level, ast.Constant(name), ast.Constant(None), Missing.FIELD)
                    levels.insert(0, field)
                case _:
                    return None

    def _rearranged(self, node: ast.stmt) -> list[ast.stmt]:
        """`sort`, `reverse`, `insert`, `pop`, `remove` and `del`, as making a new container."""
        match node:
            case ast.Delete([ast.Subscript(owner, key)]) if not isinstance(key, ast.Slice):
                found: ast.expr = ast.Call(ast.Attribute(owner, "pop"), [key], [])
            case ast.Expr(found) | ast.Assign(_, found):
                pass
            case _:
                return []
        match found:
            case ast.Call(ast.Attribute(ast.Name(name) as items, method), arguments, keywords):
                pass
            case _:
                return []

        def part(start: Any, stop: Any, step: Any = None) -> ast.expr:
            ends = (ast.Constant(end) if type(end) is int else end for end in (start, stop, step))
            return ast.Subscript(items, ast.Slice(*ends), ast.Load())

        result: ast.expr = ast.Constant(None)
        match method, arguments, keywords:
            case "sort", [], _:
                new: ast.expr = ast.Call(call(sorted).func, [items], keywords)
            case "reverse", [], []:
                new = part(None, None, -1)
            case "insert", [index, value], []:
                head = ast.BinOp(part(None, index), ast.Add(), ast.List([value], ast.Load()))
                new = ast.BinOp(head, ast.Add(), part(index, None))
            case "pop", _, []:
                result = call(python.popped, items, *arguments)
                new = call(python.after_pop, items, *arguments)
            case "remove", [_], []:  # which only a list gets through
                place = ast.Call(ast.Attribute(items, "index"), arguments, [])
                new = call(python.after_pop, items, place)
            case _:
                return []
        if name not in self._names or not (edit := self._at(items, "replace", new)):
            return []
        edit.needs_list = method in ("sort", "reverse", "insert")
        held = ast.Name("<result>", ast.Store())
        targets: list[ast.expr] = node.targets if isinstance(node, ast.Assign) else [held]
        return [ast.Assign([held], result), edit, ast.Assign(targets, ast.Name(held.id))]


class Unchangeable:
    """Called on the left side of `-=` and its kind, which change a list or a set in place."""


def augmented(place: ast.expr, operator: ast.operator, value: ast.expr) -> ast.expr:
    return ast.BinOp(call(Unchangeable, place), operator, value)


def _tests_for(test: ast.expr, edit: Edit, depth: int) -> type | None:
    """`ast.In` or `ast.NotIn`, if the test asks for the key at which the edit is so deep."""
    place: ast.expr = edit.target
    for level in edit.levels[:depth]:
        place = ast.Subscript(place, level.key, ast.Load())
    match test:
        case ast.UnaryOp(ast.Not(), inner):
            return {ast.In: ast.NotIn, ast.NotIn: ast.In}.get(_tests_for(inner, edit, depth))  # type: ignore[arg-type]
        case ast.Compare(key, [ast.In() | ast.NotIn() as operator], [owner]):
            if same(key, edit.levels[depth].key) and same(owner, place):
                return type(operator)
    return None


def _set_missing(edit: ast.stmt, start: ast.stmt, missing: Missing) -> bool:
    """Let the edit do what `start`, which stores a first value on its way, would have done."""
    if not (isinstance(edit, Edit) and isinstance(start, Edit) and start.action == "store"):
        return False
    depth = len(start.levels) - 1
    if edit.target.id != start.target.id or len(edit.levels) <= depth:
        return False
    if not all(map(same, edit.levels[: depth + 1], start.levels)):
        return False
    # Its operands are now worked out before the key is there, so they must not look for it.
    parts = [edit.value, *edit.levels]
    if any(getattr(n, "id", None) == edit.target.id for part in parts for n in ast.walk(part)):
        return False
    edit.levels[depth] = make(Level, edit.levels[depth].key, start.value, missing)
    return True


def _takes_default(edit: ast.stmt, before: ast.stmt) -> bool:
    """`if k not in d: d[k] = []` or `d.setdefault(k, [])`, and then a change at `d[k]`."""
    match before:
        case ast.If(test, [Edit(levels=[*outer, _]) as start], []):
            if _tests_for(test, start, len(outer)) is ast.NotIn:
                return _set_missing(edit, start, Missing.DEFAULT)
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() as name, "setdefault"), [key, value], [])):
            level = make(Level, key, ast.Constant(None), Missing.ASK)
            return _set_missing(edit, make(Edit, name, [level], "store", value), Missing.DEFAULT)
    return False


def _first_or_next(node: ast.stmt) -> ast.stmt | None:
    """`if k in d: d[k] += 1`, `else: d[k] = 1`."""
    match node:
        case ast.If(test, [Edit() as then], [Edit() as otherwise]):
            for edit, start, operator in (then, otherwise, ast.In), (otherwise, then, ast.NotIn):
                asks = start.levels and _tests_for(test, start, len(start.levels) - 1) is operator
                if asks and _set_missing(edit, start, Missing.INSTEAD):
                    return edit
    return None


def _extreme(node: ast.stmt) -> ast.stmt | None:
    """`if x > best: best = x` is `best = max(best, x)`."""
    match node:
        case ast.If(
            ast.Compare(left, [ast.Gt() | ast.Lt() as operator], [right]),
            [ast.Assign([ast.Name() as best], value)],
            [],
        ):
            for new, old, larger in (left, right, ast.Gt), (right, left, ast.Lt):
                if same(new, value) and same(old, best):
                    choose = max if isinstance(operator, larger) else min
                    return ast.Assign([best], call(choose, old, value))
    return None
