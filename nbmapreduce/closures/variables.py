"""Capturing a local module's state: the notebook may have changed any of it since the import.

All of it goes into one pickle, so that what is one object in the notebook is one on a worker.
"""

import abc
import ast
import enum
import functools
import linecache
import re
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbmapreduce.closures import classes
from nbmapreduce.closures.caches import Writes, writes_in
from nbmapreduce.closures.changes import is_own_generator
from nbmapreduce.closures.code import facts_of, positional_defaults
from nbmapreduce.closures.importer import ShippedModule
from nbmapreduce.closures.modules import modules_used_by, running_source
from nbmapreduce.closures.pickler import Manner, Pickled, References, Variables, dump
from nbmapreduce.closures.places import Place, place_of
from nbmapreduce.closures.rebuild import INDIVIDUALS
from nbmapreduce.closures.refusals import VariableRefused
from nbmapreduce.closures.slots import ABSENT, Behind, Slot, State, Use, kept_aside, outline
from nbmapreduce.core.errors import UsageError

_CACHED = functools._lru_cache_wrapper
_PART, _ASSIGNED = r"(\.\w+|\[[^\]]*\])", r"\s*[-+*/|]?=(?!=)"
_OF_ONE_PROCESS = (threading.Thread, weakref.ref, weakref.finalize, *weakref.ProxyTypes)


class _Source(NamedTuple):
    writes: Writes
    # By path, its classes and functions, with how many wrappers it may put around each.
    defined: dict[tuple[str, ...], int]
    bare_calls: frozenset[str]  # the variables that get the result of a call with no arguments
    variables: frozenset[str]  # all that it or its classes assign


@functools.lru_cache(maxsize=512)
def _analyse(text: str) -> _Source:
    try:
        tree = ast.parse(text)
    except SyntaxError:  # importing it reports this
        tree = ast.parse("")
    defined: dict[tuple[str, ...], int] = {}
    bare_calls, variables = set(), set()

    def visit(node: ast.AST, path: tuple[str, ...]) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                path = (*path, node.name)
                defined[path] = max(defined.get(path, 0), len(node.decorator_list))
                if not isinstance(node, ast.ClassDef):
                    return
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call):
                if (*path, name) in defined:  # as in `f = wrap(f)`
                    defined[*path, name] += 1
                if not (call.args or call.keywords):
                    bare_calls.add(name)
            case ast.Name(ctx=ast.Store()):
                variables.add(node.id)
        for child in ast.iter_child_nodes(node):
            visit(child, path)

    visit(tree, ())
    return _Source(writes_in(tree), defined, frozenset(bare_calls), frozenset(variables))


def _writes_of(module: str) -> Writes | None:
    text = running_source(module)
    return None if text is None else _analyse(text).writes


def _caches_of(module: str) -> frozenset[str] | None:
    writes = _writes_of(module)
    return None if writes is None else writes.lazy | writes.memos


def _use(module: str, *names: str) -> Use:
    writes = _writes_of(module)
    if writes and writes.lazy.issuperset(names):
        return "lazy"
    return "memo" if writes and (writes.lazy | writes.memos).issuperset(names) else "data"


def _wrapped(value: Any) -> list[Any]:
    """The value, and the functions that it wraps."""
    chain = [value.__func__ if type(value) in (classmethod, staticmethod) else value]
    while type(chain[-1]) in (types.FunctionType, _CACHED) and "__wrapped__" in vars(chain[-1]):
        chain.append(chain[-1].__wrapped__)
    return chain


def _is_as_defined(value: Any, module: str, path: tuple[str, ...], source: _Source) -> bool:
    """Whether it is the class or function that importing the module gives."""
    if path not in source.defined:
        return False
    chain, wrappers = _wrapped(value), source.defined[path]
    for each in chain:
        if type(each) is types.FunctionType and classes.is_notebook_code(each):
            return False
        if classes.travels_by_value(each if isinstance(each, type) else type(each)):
            return bool(wrappers) and place_of(each.__module__) is not Place.NOTEBOOK
    inner = chain[-1]
    name = inner.__code__.co_qualname if type(inner) is types.FunctionType else None
    if (getattr(inner, "__module__", None), name or getattr(inner, "__qualname__", None)) == (
        module,
        ".".join(path),
    ):
        return len(chain) <= wrappers + 1
    # A decorator may return anything, but another definition is a replacement.
    return bool(wrappers) and len(chain) <= wrappers + 1 and (not name or "<locals>" in name)


def _own_variables(holder: Any) -> dict[str, Any]:
    variables = dict(vars(holder))
    if isinstance(holder, types.ModuleType) and holder in kept_aside:
        names = [*variables, *(name for path, name, _ in kept_aside[holder] if not path)]
        variables = {name: Slot((), name).get_own(holder) for name in names}
    return {name: value for name, value in variables.items() if value is not ABSENT}


def slots_of(module: types.ModuleType, text: str) -> Iterator[Slot]:
    return _slots(module, module.__name__, (), _analyse(text))


def _slots(holder: Any, module: str, path: tuple[str, ...], source: _Source) -> Iterator[Slot]:
    for name, value in _own_variables(holder).items():
        kind = type(value)
        if not _is_as_defined(value, module, (*path, name), source):
            if _is_variable(holder, name, value, (*path, name) in source.defined):
                unseeded = name in source.bare_calls and is_own_generator(value)
                if not unseeded:  # a copy would give every task the same numbers
                    yield Slot(path, name, _use(module, name))
        elif kind is _CACHED and not path:  # each version of the state gets a cache of its own
            takes_nothing = not getattr(getattr(value.__wrapped__, "__code__", 0), "co_argcount", 1)
            yield Slot(path, name, "lazy" if takes_nothing else "memo")
        elif any(
            getattr(each, "__module__", None) != module
            for each in classes.implementations(value).values()
        ):  # importing the module would not register them
            yield Slot(path, name)
        elif issubclass(kind, type):
            if not issubclass(kind, enum.EnumType):
                yield from _slots(value, module, (*path, name), source)
        else:
            for depth, function in enumerate(_wrapped(value)):
                if type(function) is types.FunctionType:
                    yield from _held_by(function, (*path, name, *["__wrapped__"] * depth))


def _is_variable(holder: Any, name: str, value: Any, replaces_definition: bool) -> bool:
    kind = type(value)
    if replaces_definition or (kind is types.FunctionType and classes.is_notebook_code(value)):
        return True
    if name.startswith("__") and name.endswith("__"):
        return False
    if issubclass(kind, types.ModuleType):
        inside = value.__name__ == f"{holder.__name__}.{name}"
        return not inside and place_of(value.__name__) is not Place.NOTEBOOK
    if not isinstance(holder, type):
        return True
    if name in classes.AUTOMATIC | classes.GENERATED_DATA or hasattr(kind, "__get__"):
        return False
    # What another metaclass keeps in a class is its own business.
    return type(holder) in (type, abc.ABCMeta) or (classes.is_constant(value) and name[0] != "_")


def _held_by(function: types.FunctionType, path: tuple[str, ...]) -> Iterator[Slot]:
    home, code = function.__globals__.get("__name__", ""), function.__code__
    if place_of(home) is not Place.LOCAL:
        return
    defaults = positional_defaults(function)
    for name, values in ("__defaults__", defaults), ("__kwdefaults__", function.__kwdefaults__):
        if held := [key for key, value in (values or {}).items() if not classes.is_constant(value)]:
            yield Slot(path, name, _use(home, *held))
    for name, value in vars(function).items():
        if not callable(value) and not name.startswith("__"):
            yield Slot(path, name, _use(home, name))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType() and not callable(cell.cell_contents):
            yield Slot(path, name, _use(home, name), in_cell=True)


def _is_fragile(kind: type) -> bool:
    """Whether a copy may fail to load, or be of no use, or clean up after the original."""

    def written(method: str) -> bool:
        return type(getattr(kind, method, None)) is types.FunctionType

    if issubclass(kind, _OF_ONE_PROCESS) or kind.__name__ == "PyCapsule" or written("__del__"):
        return True
    if kind.__module__ == "sys":  # such as `version_info`
        return True
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    if written("__getattr__") and not hasattr(kind, "__setstate__"):
        try:  # loading asks an empty one for this, which a dict with attribute access survives
            return not issubclass(kind, dict) or hasattr(dict.__new__(kind), "__setstate__")
        except Exception:
            return True
    return written("__new__") and not (written("__getnewargs__") or written("__getnewargs_ex__"))


def _references_to(module: str) -> References:
    """Its variables that must stay the same objects."""
    return {
        id(value): (module, name, None)
        for name, value in _own_variables(sys.modules[module]).items()
        if not (classes.is_constant(value) or name.startswith("__"))
        if not issubclass(type(value), types.ModuleType | type | types.FunctionType)
    }


def notebook_text() -> str:
    main = vars(sys.modules["__main__"])
    return "\n".join(map(str, main.get("In") or linecache.getlines(main.get("__file__") or "")))


def times_cleared() -> int:
    """A cache that only tasks have filled shows no sign of having been cleared in the notebook."""
    return notebook_text().count(".cache_clear()")


_imports: dict[str, tuple[object, int]] = {}


def _times_reloaded(module: types.ModuleType) -> int:
    """Since its first capture. Each import has a spec of its own."""
    spec, count = _imports.get(module.__name__, (module.__spec__, 0))
    _imports[module.__name__] = module.__spec__, count + (spec is not module.__spec__)
    return _imports[module.__name__][1]


def _is_set_by_notebook(module: types.ModuleType, slot: Slot) -> bool:
    """Whether its text, since the last reload, assigns to the variable or calls what does."""
    main, text = vars(sys.modules["__main__"]), notebook_text().rpartition("reload(")[2]
    aliases = [module.__name__, *(name for name, value in list(main.items()) if value is module)]
    owner, name = "|".join(map(re.escape, aliases)), re.escape((*slot.path, slot.name)[0])
    patterns = [
        rf"\b({owner})\.{name}{_PART}*{_ASSIGNED}",
        rf"setattr\(\s*({owner})\s*,\s*.{name}\b",
    ]
    held = slot.get_own(module)
    patterns += [
        rf"\b{re.escape(alias)}{_PART}+{_ASSIGNED}"
        for alias, value in list(main.items())
        if value is held
    ]
    patterns += [
        rf"\b{setter}\("
        for setter, value in list(vars(module).items())
        if slot.use == "data"
        and type(value) is types.FunctionType
        and slot.name in facts_of(value.__code__).rebound
    ]
    return re.search("|".join(patterns), text) is not None


def state_of_source(text: str) -> State:
    """For a module that the notebook has not imported."""
    source = _analyse(text)
    lazy, memos, other = source.writes
    return State(
        caches=tuple(sorted(lazy | memos)), written=tuple(sorted(other & source.variables))
    )


class StateCapture:
    """The state of one module after another. The first to hold an object owns it."""

    def __init__(self, manner: Manner) -> None:
        self.references: dict[int, tuple[str, str, int | None]] = {}
        self.refused: list[Slot] = []  # of the last module
        self._manner = manner._replace(fragile=_is_fragile, packed={})
        self._done: dict[str, Pickled] = {}  # which keeps the objects behind the ids alive

    def of(self, shipped: ShippedModule) -> tuple[State, Pickled]:
        name, source = shipped.name, _analyse(shipped.source)
        state, module = state_of_source(shipped.source), sys.modules.get(name)
        self.refused = []
        if module is None:
            return state, Pickled()
        references = dict(self.references)
        for origin in modules_used_by(shipped, from_only=True):
            if place_of(origin) is Place.INSTALLED:
                references |= _references_to(origin)
        slots = tuple(
            slot._replace(use="borrowed") if id(slot.get_own(module)) in references else slot
            for slot in slots_of(module, shipped.source)
        )
        # These have the name of a definition, but are not what a worker's import gives under it.
        copied = {id(s.get(module)) for s in slots if (*s.path, s.name) in source.defined}
        manner = self._manner._replace(packed={}, references=references, copied=copied)
        pickled, behind = _dump(module, slots, manner, self.refused)
        has_cached = "cache" in shipped.source
        state = state._replace(
            slots=slots,
            data=pickled.data,
            stateful=pickled.stateful,
            behind=behind,
            resets=_times_reloaded(module) + (times_cleared() if has_cached else 0),
            after=tuple(sorted(pickled.modules & self._done.keys())),
            written=tuple(sorted(source.writes.other.intersection(slot.name for slot in slots))),
        )
        self._done[name] = pickled
        inside = {id(it): (name, INDIVIDUALS, n) for n, it in enumerate(pickled.individuals)}
        own = {k: v for k, v in _references_to(name).items() if k not in references}
        self.references = {**inside, **own, **self.references}
        return state, pickled


def _dump(
    module: types.ModuleType, slots: tuple[Slot, ...], manner: Manner, left: list[Slot]
) -> tuple[Pickled, dict[Slot, Behind]]:
    """Without what cannot travel, which is added to `left`."""
    name = module.__name__
    by_label = {slot.label(name): slot for slot in slots}
    values = Variables({label: slot.get_own(module) for label, slot in by_label.items()})
    behind: dict[Slot, Behind] = {}
    while True:
        try:
            return dump(values, manner), behind
        except VariableRefused as refused:
            slot, value = by_label[refused.label], values.pop(refused.label)
            left.append(slot)
            if _is_set_by_notebook(module, slot):
                behind[slot] = Behind(None, refused.problem)
            elif slot.use == "data":
                behind[slot] = Behind(
                    outline(value, _caches_of), refused.problem, type(value).__name__
                )
            elif slot.use == "lazy":  # a flag such as `loaded` must not travel without it
                for other in slots:
                    if other.use == "lazy" and not _is_set_by_notebook(module, other):
                        values.pop(other.label(name), None)


def require_same_code(shipped: ShippedModule, state: State) -> None:
    """In the notebook a task can borrow a module's variables, but not its earlier code."""
    name, defined = shipped.name, _analyse(shipped.source).defined
    replaced = {(*slot.path, slot.name) for slot in slots_of(sys.modules[name], shipped.source)}
    replaced -= {(*slot.path, slot.name) for slot in state.slots}
    if running_source(name, checked=True) != shipped.source or not replaced.isdisjoint(defined):
        raise UsageError(
            f"The code of the module {name} has changed since this dataset was declared, and a "
            "task in the notebook's own process cannot run the earlier code. Declare it again."
        )
