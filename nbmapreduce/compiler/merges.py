"""Reading a function of a total and a value as one of the forms in plan/merges.py.

The function is run on symbols. Whatever it merges must reach its result, in the place that it was
taken from. So nothing is merged twice, and it makes no difference what is changed in place.
"""

import ast
import operator
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any

from nbmapreduce.compiler.translate.changes import Edit, Edits, Level, Unchangeable
from nbmapreduce.compiler.tree import Missing
from nbmapreduce.compiler.usage import plain_definition
from nbmapreduce.introspect.source import parameters_of, resolve, statements_of
from nbmapreduce.plan.merges import (
    Action,
    Constant,
    Display,
    Entries,
    Entry,
    Fields,
    KnownMerge,
    Merge,
    Operand,
    Part,
    Path,
    Types,
    Whole,
    merges_within,
)

_DICTS = (dict, Counter, defaultdict)
_OPERATORS: dict[type, Action] = {ast.Add: "add", ast.BitOr: "or"}
_ITEM, _HELD = object(), object()  # in a path: a loop's item or key, and what a dict holds under it


class _Unknown(Exception):
    """The function has no such form."""


@dataclass(frozen=True)
class _Total:
    """A part of the first argument as it came, or a copy of it."""

    path: Path
    types: Types = None
    copied: bool = False


@dataclass(frozen=True)
class _Merged:
    path: Path
    merge: Merge
    operand: Operand


@dataclass(frozen=True)
class _Edited:
    """A part of the first argument, with new values in some of its fields."""

    total: _Total
    fields: dict[Any, Any]


def known_merge(function: Any) -> KnownMerge | None:
    """For a function of two totals."""
    known = _read(function)
    return known if known and _is_part(known.operand, ()) else None


def known_step(function: Any) -> KnownMerge | None:
    """For a function that adds one record to a total."""
    known = _read(function)
    return None if known is None or Whole("first") in merges_within(known.merge) else known


def on_neighbours(merge: Any) -> Any:
    """A merge of no known form as a function of one record, which may compile as a step."""

    def merge_pair(pair: Any) -> Any:
        return merge(pair[0], pair[1])

    return merge_pair


def _read(function: Any) -> KnownMerge | None:
    if merge := _as_merge(function):
        return KnownMerge(merge)
    node = plain_definition(function)
    if node is None or len(names := parameters_of(node)) != 2:
        return None
    try:
        return _Reader(function, *names).read(statements_of(node))
    except _Unknown:
        return None


def _as_merge(function: Any) -> Whole | None:
    known = [
        *((each, Whole("add")) for each in (operator.add, operator.iadd)),
        *((each, Whole("or")) for each in (operator.or_, operator.ior)),
        (min, Whole("min")),
        (max, Whole("max")),
        (set.union, Whole("or", (set,))),
    ]
    if numpy := sys.modules.get("numpy"):
        known.append((numpy.add, Whole("add", (numpy.ndarray,))))
    return next((merge for each, merge in known if each is function), None)


def _is_part(operand: Operand, path: Path) -> bool:
    """Whether it is the value's own part at `path`, perhaps taken apart into fields."""
    if isinstance(operand, Display) and operand.kind is tuple:
        return all(_is_part(item, (*path, key)) for key, item in operand.items.items())
    return operand == Part(path)


def _narrowed(types: Types, others: Types) -> Types:
    if types is None or others is None:
        return others if types is None else types
    return tuple(kind for kind in types if kind in others)


class _Reader:
    def __init__(self, function: FunctionType, total: str, value: str) -> None:
        self._function, code = function, function.__code__
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._names: dict[str, Any] = {total: _Total(()), value: Part(())}
        self._shapes: dict[type, set[tuple[Path, int | None]]] = {_Total: set(), Part: set()}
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
        raise _Unknown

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
            case ast.For(target, items, [Edit() as edit], []):
                self._loop(target, items, edit)
            case _:
                raise _Unknown

    def _bind(self, target: ast.expr, term: Any) -> None:
        match target, term:
            case ast.Name(name), _ if name in self._locals:
                self._names[name] = term
            case ast.Tuple(targets), Display(kind, items) if kind is tuple:
                if len(targets) != len(items):
                    raise _Unknown
                for each, item in zip(targets, items.values(), strict=True):
                    self._bind(each, item)
            case ast.Tuple(targets), _Total() | Part() if _HELD not in term.path:
                self._shapes[type(term)].add((term.path, len(targets)))
                for position, each in enumerate(targets):
                    self._bind(each, self._field(term, position))
            case _:
                raise _Unknown

    def _loop(self, target: ast.expr, items: ast.expr, edit: Edit) -> None:
        """A loop that adds each of the value's items or entries is a merge with all of them."""
        method = ""
        match items:
            case ast.Call(ast.Attribute(owner, name), [], []) if name in ("items", "keys"):
                items, method = owner, name
        source = self._term(items)
        if not isinstance(source, Part):
            raise _Unknown
        item, held = Part((*source.path, _ITEM)), Part((*source.path, _HELD))
        before = dict(self._names)
        self._bind(target, Display(tuple, {0: item, 1: held}) if method == "items" else item)
        turn = {name for name, term in self._names.items() if term is not before.get(name)}

        def for_all(merged: _Merged) -> _Merged:
            match merged.merge, merged.operand:
                case Entries(), Entry(key, value) if key == item and _is_part(value, held.path):
                    return replace(merged, operand=source)
                case Whole("extend" | "update"), Display(_, items) if not method:
                    if items == {0: item}:
                        return replace(merged, operand=source)
            raise _Unknown

        self._bind(edit.target, self._edited(self._term(edit.target), edit.levels, edit, for_all))
        for name in turn:
            del self._names[name]

    def _edited(self, term: Any, levels: list[Level], edit: Edit, then: Any = None) -> Any:
        """`term`, once the edit is made at the keys `levels`. `then` sees the merge in it."""
        if not levels:
            result = self._acted(term, edit)
            if then and not isinstance(result, _Merged):
                raise _Unknown
            return then(result) if then else result
        level, *deeper = levels
        key = self._term(level.key)
        stores = not deeper and edit.action not in ("append", "extend", "add", "update")
        if isinstance(key, Constant) and level.missing is Missing.ASK:
            new = self._edited(self._field(term, key.value), deeper, edit, then)
            term = term if isinstance(term, _Edited) else _Edited(term, {})
            if not isinstance(term.total, _Total):
                raise _Unknown
            types = _narrowed(term.total.types, (list, dict) if stores else None)
            return _Edited(replace(term.total, types=types), term.fields | {key.value: new})
        if not isinstance(term, _Total) or level.missing is Missing.FIELD:
            raise _Unknown
        path = (*term.path, _HELD)
        merge, operand = self._settled(self._edited(_Total(path), deeper, edit), path)
        default: Any = "own" if level.missing is Missing.ASK else self._term(level.default)
        if merge == Whole("last") or (
            level.missing is Missing.INSTEAD and repr(default) == repr(operand)
        ):
            default = "value"
        elif level.missing is Missing.INSTEAD or not isinstance(default, str | Constant):
            raise _Unknown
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
        raise _Unknown

    def _merged(self, total: Any, merge: Whole | Entries, operand: Any) -> _Merged:
        if not isinstance(total, _Total) or not _is_operand(operand):
            raise _Unknown
        self._unused += 1 - total.copied
        return _Merged(
            total.path, replace(merge, types=_narrowed(merge.types, total.types)), operand
        )

    def _field(self, term: Any, key: Any) -> Any:
        if isinstance(term, _Edited):
            return term.fields.get(key) or self._field(term.total, key)
        if not isinstance(term, _Total | Part) or type(key) not in (int, str):
            raise _Unknown
        if _ITEM in term.path:
            raise _Unknown
        if _HELD not in term.path:  # there, only a merge reads a field, and it checks for itself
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
            case ast.Subscript(owner, index):
                term, key = self._term(owner), self._term(index)
                if isinstance(term, Part) and key == Part((*term.path, _ITEM)):
                    return Part((*term.path, _HELD))
                return self._field(term, key.value if isinstance(key, Constant) else None)
            case ast.BinOp(a, sign, b) if type(sign) in _OPERATORS:
                return self._merged(self._term(a), Whole(_OPERATORS[type(sign)]), self._term(b))
            case ast.Call(called, arguments, []):
                return self._call(called, arguments)
        raise _Unknown

    def _dict(self, keys: list[Any], values: list[Any]) -> Any:
        names = [key.value for key in keys if isinstance(key, Constant) and type(key.value) is str]
        if len(set(names)) == len(keys):
            return Display(dict, dict(zip(names, values, strict=True)))
        if len(keys) > 1:
            raise _Unknown
        return Entry(*keys, *values)

    def _call(self, called: ast.expr, arguments: list[ast.expr]) -> Any:
        function, terms = self._callee(called), list(map(self._term, arguments))
        is_container = any(function is kind for kind in (list, set, dict, Counter))
        match called, terms:
            case _, [a, b] if merge := _as_merge(function):
                return self._merged(a, merge, b)
            case _, [] if is_container:
                return Constant(function())
            case _, [_Total() as total] if is_container:
                return self._copy(total, (function,))
            case _, [term] if function is Unchangeable:
                return term
            case ast.Attribute(owner, "copy"), []:
                return self._copy(self._term(owner), (list, set, *_DICTS))
            case ast.Attribute(owner, "union"), [b]:
                return self._merged(self._term(owner), Whole("or", (set, frozenset)), b)
        raise _Unknown

    def _copy(self, total: Any, types: Types) -> _Total:
        if not isinstance(total, _Total) or total.types:
            raise _Unknown
        self._unused += 1
        return _Total(total.path, types, copied=True)

    def _settled(self, term: Any, path: Path) -> tuple[Merge, Operand]:
        """What happens to the total's part at `path`, if `term` takes its place."""
        match term:
            case _Merged() if term.path == path:
                self._unused -= 1
                return term.merge, term.operand
            case _Total(found, None) if found == path:
                return Whole("first"), Part(path)
            case Display(kind, fields) if kind is not set:
                types: Types = (kind,)
            case _Edited(total, fields) if total.path == path:
                types = total.types
                self._unused -= total.copied
            case Part() | Constant():
                return Whole("last"), term
            case _:
                raise _Unknown
        parts = {key: self._settled(item, (*path, key)) for key, item in fields.items()}
        merges = {key: merge for key, (merge, _) in parts.items()}
        operands = {key: operand for key, (_, operand) in parts.items()}
        return Fields(merges, types, isinstance(term, Display)), Display(tuple, operands)


def _is_operand(term: Any) -> bool:
    if isinstance(term, Display):
        return all(map(_is_operand, term.items.values()))
    if isinstance(term, Entry):
        return _is_operand(term.key) and _is_operand(term.value)
    return isinstance(term, Part | Constant)
