"""Reading a function of a total and a value as one of the forms in plan/merges.py.

The function is run on symbols. Whatever it merges must reach its result, in the place that it was
taken from. So nothing is merged twice, and it makes no difference what is changed in place.
"""

import ast
import heapq
from collections import Counter, defaultdict
from types import FunctionType, ModuleType
from typing import Any

from msgspec.structs import replace

from nbmapreduce.compiler.merge_terms import (
    HELD,
    ITEM,
    Edited,
    Merged,
    Position,
    Total,
    Unknown,
    as_merge,
    is_operand,
    is_part,
    narrowed,
)
from nbmapreduce.compiler.translate.syntax.changes import Edit, Edits, Level, Unchangeable
from nbmapreduce.compiler.tree import Missing
from nbmapreduce.introspect.source import parameters_of, resolve
from nbmapreduce.plan.merges import (
    Action,
    Constant,
    Display,
    Entries,
    Entry,
    Fields,
    Items,
    KnownMerge,
    Merge,
    Operand,
    Part,
    Path,
    Sorted,
    Types,
    Whole,
)

MOST_TURNS = 512  # of the loops that are read turn by turn
_DICTS = (dict, Counter, defaultdict)
_OPERATORS: dict[type, Action] = {ast.Add: "add", ast.BitOr: "or", ast.BitAnd: "and"}
_SET_METHODS: dict[str, Action] = {"union": "or", "intersection": "and"}


class Reader:
    def __init__(self, function: FunctionType, total: str, value: str) -> None:
        self._function, code = function, function.__code__
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._names: dict[str, Any] = {total: Total(()), value: Part(())}
        self._shapes: dict[type, set[tuple[Path, int | None]]] = {Total: set(), Part: set()}
        self._turns_left = MOST_TURNS
        self._unused = 0  # merges and copies that have not reached the result

    def read(self, body: list[ast.stmt]) -> KnownMerge:
        edits = Edits(self._locals, self._callee, list(self._names), body, lambda method: False)
        match edits.block(body):
            case [*statements, ast.Return(ast.expr() as result)]:
                for statement in statements:
                    self._run(statement)
                merge, operand = self._settled(self._term(result), ())
                if not self._unused:
                    return KnownMerge(merge, operand, *map(frozenset, self._shapes.values()))
        raise Unknown

    def _callee(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self._locals:
                return resolve(self._function, name)
            case ast.Attribute(owner, name) if type(module := self._callee(owner)) is ModuleType:
                return vars(module).get(name)
        return None

    def _run(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([target], value):
                self._bind(target, self._term(value))
            case ast.AugAssign(ast.Name() as target, sign, value):
                self._bind(target, self._term(ast.BinOp(target, sign, value)))
            case Edit(target=target, levels=levels):
                self._bind(target, self._edited(self._term(target), levels, statement))
            case ast.For(target, items, body, []) if (keys := self._fixed_keys(items)) is not None:
                for key in keys:
                    self._bind(target, key)
                    for each in body:
                        self._run(each)
            case ast.For(target, items, [Edit() as edit], []):
                self._loop(target, items, edit)
            case _:
                raise Unknown

    def _bind(self, target: ast.expr, term: Any) -> None:
        match target, term:
            case ast.Name(name), _ if name in self._locals:
                self._names[name] = term
            case ast.Tuple(targets), Display(kind, items) if kind is tuple:
                if len(targets) != len(items):
                    raise Unknown
                for each, item in zip(targets, items.values(), strict=True):
                    self._bind(each, item)
            case ast.Tuple(targets), Total() | Part() if HELD not in term.path:
                self._shapes[type(term)].add((term.path, len(targets)))
                for position, each in enumerate(targets):
                    self._bind(each, self._field(term, position))
            case _:
                raise Unknown

    def _loop(self, target: ast.expr, items: ast.expr, edit: Edit) -> None:
        """A loop that adds each of the value's items or entries is a merge with all of them."""
        method = ""
        match items:
            case ast.Call(ast.Attribute(owner, name), [], []) if name in ("items", "keys"):
                items, method = owner, name
        by_position = None if method else self._positions(items)
        source = Part(by_position[0]) if by_position else self._term(items)
        if not isinstance(source, Part):
            raise Unknown
        item, held = Part((*source.path, ITEM)), Part((*source.path, HELD))
        each = Display(tuple, {0: item, 1: held}) if method == "items" else item
        before = dict(self._names)
        self._bind(target, by_position[1] if by_position else each)
        turn = {name for name, term in self._names.items() if term is not before.get(name)}

        def for_all(merged: Merged) -> Merged:
            match merged.merge, merged.operand:
                case Items(), _:
                    return merged
                case Entries(), Entry(key, value) if key == item and is_part(value, held.path):
                    return replace(merged, operand=source)
                case Whole("extend" | "update"), Display(_, items) if not method:
                    if items == {0: item}:
                        return replace(merged, operand=source)
            raise Unknown

        self._bind(edit.target, self._edited(self._term(edit.target), edit.levels, edit, for_all))
        for name in turn:
            del self._names[name]

    def _fixed_keys(self, items: ast.expr) -> list[Constant] | None:
        """For a loop over `range(26)` or some names, each of which is then a field of its own."""
        match items:
            case ast.Call(called, [stop], []) if self._callee(called) is range:
                keys: Any = range(count) if type(count := self._callee(stop)) is int else None
            case ast.Tuple(parts) | ast.List(parts):
                keys = tuple(map(self._callee, parts))
            case _:
                keys = self._callee(items)
        if type(keys) not in (range, tuple, list) or keys[self._turns_left :]:
            return None
        self._turns_left -= len(keys)
        return list(map(Constant, keys)) if set(map(type, keys)) in ({int}, {str}) else None

    def _positions(self, items: ast.expr) -> tuple[Path, Any] | None:
        """For a loop by position: the part that it goes along, and what each turn is given."""
        match items:
            case ast.Call(called, [ast.Call(inner, [owner], [])], []) if (
                self._callee(called) is range and self._callee(inner) is len
            ):
                path = self._held(owner).path[:-1]
                return path, Position(path)
            case ast.Call(called, [owner], []) if self._callee(called) is enumerate:
                path = (held := self._held(owner)).path[:-1]
                return path, Display(tuple, {0: Position(path), 1: held})
            case ast.Call(called, [a, b], []) if self._callee(called) is zip:
                both: dict[Any, Any] = {0: self._held(a), 1: self._held(b)}
                if both[0].path == both[1].path:
                    return both[0].path[:-1], Display(tuple, both)
                raise Unknown
        return None

    def _held(self, owner: ast.expr) -> Total | Part:
        term = self._term(owner)
        if not isinstance(term, Total | Part) or term != type(term)(term.path):
            raise Unknown
        return type(term)((*term.path, HELD))

    def _item_by_item(self, node: ast.expr, kind: type) -> Merged:
        """A new list or tuple, of what a comprehension or `map` makes of both sides' items."""
        match node:
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]) if not loop.ifs:
                if not (by_position := self._positions(loop.iter)):
                    raise Unknown
                before = dict(self._names)
                self._locals |= {n.id for n in ast.walk(loop.target) if isinstance(n, ast.Name)}
                self._bind(loop.target, by_position[1])
                path, term, self._names = by_position[0], self._term(item), before
            case ast.Call(called, [function, a, b], []) if self._callee(called) is map:
                if not (merge := as_merge(self._callee(function))):
                    raise Unknown
                path, term = (
                    self._held(a).path[:-1],
                    self._merged(self._held(a), merge, self._held(b)),
                )
            case _:
                raise Unknown
        return self._each_item(Total(path), term, kind)

    def _each_item(self, total: Total, term: Any, kind: type) -> Merged:
        merge, operand = self._settled(term, path := (*total.path, HELD))
        if not is_part(operand, path):
            raise Unknown
        return self._merged(total, Items(merge, (kind,)), Part(total.path))

    def _sorted(self, joined: ast.expr, keywords: list[ast.keyword], merge: Sorted) -> Merged:
        for keyword in keywords:
            match keyword.arg, keyword.value:
                case "reverse", ast.Constant(bool(reverse)) if merge.count is None:
                    merge = replace(merge, reverse=reverse)
                case "key", ast.Lambda() as key if len(names := parameters_of(key)) == 1:
                    match key.body:
                        case ast.Subscript(ast.Name(name), ast.Constant(int(field) | str(field))):
                            merge = replace(merge, key=(field,))
                        case _:
                            raise Unknown
                    if [name] != list(names):
                        raise Unknown
                case _:
                    raise Unknown
        term = self._term(joined)
        if not isinstance(term, Merged) or term.merge != Whole("add"):
            raise Unknown
        return replace(term, merge=merge)

    def _count(self, node: ast.expr) -> int:
        if type(count := self._callee(node)) is not int or not 0 <= count < 1 << 31:
            raise Unknown
        return count

    def _edited(self, term: Any, levels: list[Level], edit: Edit, then: Any = None) -> Any:
        """`term`, once the edit is made at the keys `levels`. `then` sees the merge in it."""
        if not levels:
            result = self._acted(term, edit)
            if then and not isinstance(result, Merged):
                raise Unknown
            return then(result) if then else result
        level, *deeper = levels
        key = self._term(level.key)
        stores = not deeper and edit.action not in ("append", "extend", "add", "update")
        if isinstance(key, Constant) and level.missing is Missing.ASK:
            new = self._edited(self._field(term, key.value), deeper, edit, then)
            term = term if isinstance(term, Edited) else Edited(term, {})
            if not isinstance(term.total, Total):
                raise Unknown
            types = narrowed(term.total.types, (list, dict) if stores else None)
            return Edited(replace(term.total, types=types), term.fields | {key.value: new})
        if not isinstance(term, Total) or level.missing is Missing.FIELD:
            raise Unknown
        path = (*term.path, HELD)
        if key == Position(term.path) and level.missing is Missing.ASK:
            merged = self._each_item(term, self._edited(Total(path), deeper, edit), list)
            return then(merged) if then else merged
        merge, operand = self._settled(self._edited(Total(path), deeper, edit), path)
        default: Any = "own" if level.missing is Missing.ASK else self._term(level.default)
        if merge == Whole("last") or (
            level.missing is Missing.INSTEAD and repr(default) == repr(operand)
        ):
            default = "value"
        elif level.missing is Missing.INSTEAD or not isinstance(default, str | Constant):
            raise Unknown
        merged = self._merged(term, Entries(merge, _DICTS, default), Entry(key, operand))
        return then(merged) if then else merged

    def _acted(self, term: Any, edit: Edit) -> Any:
        value = self._term(edit.value)
        match edit.action:
            case "store":
                return value
            case "append":
                return self._merged(term, Whole("extend"), Display(list, {0: value}))
            case "add":
                return self._merged(term, Whole("update", (set,)), Display(set, {0: value}))
            case "+" | "+=":
                return self._merged(term, Whole("add"), value)
            case "min" | "max" | "extend" | "update":
                return self._merged(term, Whole(edit.action), value)
        raise Unknown

    def _merged(self, total: Any, merge: Whole | Entries | Items, operand: Any) -> Merged:
        if not isinstance(total, Total) or not is_operand(operand):
            raise Unknown
        self._unused += 1 - total.copied
        return Merged(total.path, replace(merge, types=narrowed(merge.types, total.types)), operand)

    def _field(self, term: Any, key: Any) -> Any:
        if isinstance(term, Edited):
            return term.fields.get(key) or self._field(term.total, key)
        if not isinstance(term, Total | Part) or type(key) not in (int, str):
            raise Unknown
        if ITEM in term.path:
            raise Unknown
        if HELD not in term.path:  # there, only a merge reads a field, and it checks for itself
            self._shapes[type(term)].add(((*term.path, key), None))
        return type(term)((*term.path, key))

    def _term(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Constant(value) if type(value) in (int, float, bool, str):
                return Constant(value)
            case ast.List([]) | ast.Dict([]):
                return Constant([] if isinstance(node, ast.List) else {})
            case ast.Tuple([_, *_] as items) | ast.List(items) | ast.Set(items):
                kind = {ast.Tuple: tuple, ast.List: list, ast.Set: set}[type(node)]
                return Display(kind, dict(enumerate(map(self._term, items))))
            case ast.Dict([None, None], [a, b]):
                return self._merged(self._term(a), Whole("or", (dict,)), self._term(b))
            case ast.Dict(keys, values) if None not in keys:
                return self._dict(list(map(self._term, keys)), list(map(self._term, values)))  # type: ignore[arg-type]
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), items, [])]) if (
                fixed := self._fixed_keys(items)
            ):
                before, found = self._names, []
                self._locals.add(name)
                for each in fixed:
                    self._names = before | {name: each}
                    found.append(self._term(item))
                self._names = before
                return Display(list, dict(enumerate(found)))
            case ast.ListComp():
                return self._item_by_item(node, list)
            case ast.Subscript(owner, ast.Slice(None, ast.expr() as stop, None)):
                match self._term(owner):
                    case Merged(merge=Sorted(None) as merge) as term:
                        return replace(term, merge=replace(merge, count=self._count(stop)))
            case ast.Subscript(owner, index):
                term, key = self._term(owner), self._term(index)
                if isinstance(term, Total | Part) and key == Position(term.path):
                    return self._held(owner)
                if isinstance(term, Part) and key == Part((*term.path, ITEM)):
                    return Part((*term.path, HELD))
                return self._field(term, key.value if isinstance(key, Constant) else None)
            case ast.BinOp(a, sign, b) if type(sign) in _OPERATORS:
                return self._merged(self._term(a), Whole(_OPERATORS[type(sign)]), self._term(b))
            case ast.Call(called, [joined], keywords) if self._callee(called) is sorted:
                return self._sorted(joined, keywords, Sorted())
            case ast.Call(called, [count, joined], keywords) if (
                largest := self._callee(called) is heapq.nlargest
            ) or self._callee(called) is heapq.nsmallest:
                return self._sorted(joined, keywords, Sorted(self._count(count), largest))
            case ast.Call(
                called, [ast.GeneratorExp() | ast.ListComp() | ast.Call() as items], []
            ) if (kind := self._callee(called)) is list or kind is tuple:
                return self._item_by_item(items, kind)
            case ast.Call(called, arguments, []):
                return self._call(called, arguments)
        raise Unknown

    def _dict(self, keys: list[Any], values: list[Any]) -> Any:
        names = [key.value for key in keys if isinstance(key, Constant) and type(key.value) is str]
        if len(set(names)) == len(keys):
            return Display(dict, dict(zip(names, values, strict=True)))
        if len(keys) > 1:
            raise Unknown
        return Entry(*keys, *values)

    def _call(self, called: ast.expr, arguments: list[ast.expr]) -> Any:
        function, terms = self._callee(called), list(map(self._term, arguments))
        is_container = any(function is kind for kind in (list, set, dict, Counter))
        match called, terms:
            case _, [a, b] if merge := as_merge(function):
                return self._merged(a, merge, b)
            case _, [] if is_container:
                return Constant(function())
            case _, [Total() as total] if is_container:
                return self._copy(total, (function,))
            case _, [term] if function is Unchangeable:
                return term
            case ast.Attribute(owner, "copy"), []:
                return self._copy(self._term(owner), (list, set, *_DICTS))
            case ast.Attribute(owner, name), [b] if action := _SET_METHODS.get(name):
                return self._merged(self._term(owner), Whole(action, (set, frozenset)), b)
        raise Unknown

    def _copy(self, total: Any, types: Types) -> Total:
        if not isinstance(total, Total) or total.types:
            raise Unknown
        self._unused += 1
        return Total(total.path, types, copied=True)

    def _settled(self, term: Any, path: Path) -> tuple[Merge, Operand]:
        """What happens to the total's part at `path`, if `term` takes its place."""
        match term:
            case Merged() if term.path == path:
                self._unused -= 1
                return term.merge, term.operand
            case Total(found, None) if found == path:
                return Whole("first"), Part(path)
            case Display(kind, fields) if kind is not set:
                types: Types = (kind,)
            case Edited(total, fields) if total.path == path:
                types = total.types
                self._unused -= total.copied
            case Part() | Constant():
                return Whole("last"), term
            case _:
                raise Unknown
        parts = {key: self._settled(item, (*path, key)) for key, item in fields.items()}
        merges = {key: merge for key, (merge, _) in parts.items()}
        operands = {key: operand for key, (_, operand) in parts.items()}
        return Fields(merges, types, isinstance(term, Display)), Display(tuple, operands)
