"""A `functools.cache` loader runs once in a process, across jobs.

Each job has a new copy of the loader, with an empty cache. So the process keeps the first few
results, and answers a miss with one if a call would give the same: the loader's code, the values
that it uses, the settings and the files that it read are as they were, and so is the result.
"""

import dataclasses
import functools
import importlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import PurePath
from types import CellType, FunctionType, ModuleType
from typing import Any

from nbmapreduce.closures import classes
from nbmapreduce.closures.changes import THOROUGH_TASKS
from nbmapreduce.closures.digests import BehindCache, Digest, Digester, digest
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.closures.modules.places import Place, place_of
from nbmapreduce.closures.scope import Loaded, current_scope
from nbmapreduce.core import effects, generators, outside
from nbmapreduce.core.named_paths import Listing, in_object
from nbmapreduce.core.sizes import MB
from nbmapreduce.introspect.bytecode import facts_of, nested
from nbmapreduce.introspect.fingerprint import fingerprint
from nbmapreduce.introspect.libraries import is_library_file

MOST_RESULTS = 4  # of one function. With more, it is a memo of records, and no loader
MOST_LOADERS = 16
_PLAIN = (str, bytes, int, float, type(None), PurePath)


@dataclasses.dataclass(eq=False)
class _Result:
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)
    value: Any = None
    digest: Digest | None = None  # None while it holds nothing
    used: outside.Watch = dataclasses.field(default_factory=lambda: outside.Watch(""))
    named: Listing | None = None
    # The function whose latest task used it, if that task's changes proved harmless.
    passed_in: Hashable = None

    def is_unchanged(self) -> bool:
        return digest(self.value) == self.digest

    def serves(self, function: Hashable) -> bool:
        """A model may keep memos of its own, which only the function that made them gets back."""
        if effects.is_confined():  # a replay, which is to show whether a second call agrees
            usable = self.passed_in is not None and self.is_unchanged()
        else:
            usable = (function is not None and self.passed_in == function) or self.is_unchanged()
        fresh = self.named is None or self.named.holds()
        return usable and fresh and outside.inherit(self.used)


# By the loader's name: its version, and its results by their arguments.
_kept: OrderedDict[str, tuple[Hashable, OrderedDict[str, _Result]]] = OrderedDict()
_lock = threading.Lock()


class Loader(BehindCache):
    """What one copy of a cached function calls on a miss."""

    def __new__(cls, function: FunctionType, most: int | None, loaded: Loaded) -> "Loader":
        self = super().__new__(cls, function)
        misses = _Misses(self, function, most, loaded)
        self.__setstate__((misses, (), {}, None))  # type: ignore[attr-defined]
        loaded.on_release.append(misses.task_ended)
        return self

    def explains(self, entries: int) -> bool:
        return isinstance(self.func, _Misses) and self.func.explains(entries)


class _Misses:
    def __init__(self, owner: Any, function: FunctionType, most: int | None, copy: Loaded) -> None:
        self._owner, self._function, self._copy = owner, function, copy
        self._most = MOST_RESULTS if most is None else min(most, MOST_RESULTS)
        self._asked: set[str] = set()
        self._results: dict[str, _Result] = {}
        self._is_trusted = True  # a replay could learn nothing more about its results
        self._looks = 0

    def __call__(self, *args: Any, **named: Any) -> Any:
        scope, plain = current_scope.get(), _is_plain((*args, *named.values()))
        self._asked.add(arguments := repr((args, named)) if plain else "")
        if scope is None or not plain or len(self._asked) > MOST_RESULTS or not self._most:
            self._is_trusted = False
            self._owner.__setstate__((self._function, (), {}, None))  # later misses go straight on
            return self._function(*args, **named)
        version = _Version.of(self._function)
        result = self._result((version.digest, scope.settings), arguments)
        with result.lock:  # calls in other threads wait for this one
            if result.digest is None or not result.serves(self._copy.key):
                if effects.is_confined():
                    return self._function(*args, **named)
                call = functools.partial(self._function, *args, **named)
                value = self._load(result, call, version, {*version.texts, *args, *named.values()})
                if result.digest is None:
                    self._is_trusted = False
                    return value
            self._results[arguments] = result
            is_tried = result.passed_in is not None or bool(result.used.files)
            self._is_trusted &= is_tried and not result.digest.has_handle
            return result.value

    def _result(self, version: Hashable, arguments: str) -> _Result:
        name = self._function.__qualname__
        with _lock:
            known, results = _kept.pop(name, (version, OrderedDict()))
            results = results if known == version else OrderedDict()
            results[arguments] = result = results.pop(arguments, None) or _Result()
            _kept[name] = version, results
            if len(results) > self._most:
                results.popitem(last=False)
            if len(_kept) > MOST_LOADERS:
                _kept.popitem(last=False)
        return result

    def _load(
        self, result: _Result, call: Callable[[], Any], version: "_Version", texts: set[Any]
    ) -> Any:
        """The result is kept unless the call drew random numbers or changed a variable."""
        result.value = result.digest = result.passed_in = None
        # A compiled library opens a file unheard, so those that the loader names count too.
        texts = texts.union(*map(in_object, version.objects))
        named = Listing({str(text) for text in texts if isinstance(text, str | PurePath)})
        with outside.part_of_task() as used, generators.noticing_draws() as drawn:
            value = call()
        if not drawn and _Version.of(self._function).digest == version.digest:
            result.value, result.digest, result.used = value, digest(value), used
            result.named = named
            named.add_leads(used)
            named.drop_outputs(used.written)
        return value

    def explains(self, entries: int) -> bool:
        """Whether the cache holds only results that are as they were loaded."""
        if self._is_trusted and entries:
            self._looks += 1
            self._is_trusted = entries <= len(self._results) and all(
                each.is_unchanged()
                for each in list(self._results.values())
                if not each.digest or each.digest.cost <= MB or self._looks in THOROUGH_TASKS
            )
        return self._is_trusted

    def task_ended(self, passed: bool) -> None:
        for result in list(self._results.values()):
            result.passed_in = self._copy.key if passed else None


def _local_module(name: str) -> ModuleType | None:
    """An import statement's module, before the call as after it."""
    scope = current_scope.get()
    items = list(scope.job.setup.values()) if scope else []
    is_shipped = any(isinstance(item, ShippedModule) and item.name == name for item in items)
    return importlib.import_module(name) if is_shipped else None


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)


class _Version(Digester):
    """Of a function's code, and all that it reaches through its variables as they are now."""

    digest: Hashable
    texts: set[str | PurePath]
    objects: list[object]  # its other values, which may hold paths

    @classmethod
    def of(cls, function: FunctionType) -> "_Version":
        version = cls()
        version.texts, version.objects = set(), []
        try:
            version.digest = version.digest_of(function).hash
        except Exception:  # too deep, so it is like no other
            version.digest = object()
        return version

    def reducer_override(self, value: Any) -> Any:
        if type(value) is functools._lru_cache_wrapper:
            return str, (), value.__wrapped__
        if type(value) is FunctionType and not is_library_file(value.__code__.co_filename):
            return str, (fingerprint(value.__code__),), self._reached_by(value)
        if isinstance(value, ModuleType):  # a local one may be imported again, with new classes
            return str, (value.__name__, id(value))
        if isinstance(value, type) and place_of(value.__module__) is not Place.INSTALLED:
            return str, (id(value),), classes.attributes_of(value)
        if isinstance(value, classmethod | staticmethod):
            return str, (), value.__func__
        if isinstance(value, property):
            return str, (), (value.fget, value.fset)
        return super().reducer_override(value)

    def _reached_by(self, function: FunctionType) -> list[Any]:
        code, facts = function.__code__, facts_of(function.__code__)
        values = [function.__globals__.get(name) for name in facts.globals]
        values += [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
        values += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values += [_local_module(name) for name, level, _ in facts.imports if not level]
        modules = [value for value in values if isinstance(value, ModuleType)]
        for module in modules:
            is_local = place_of(module.__name__) is not Place.INSTALLED
            for name in sorted(facts.names & vars(module).keys()):
                part = vars(module)[name]
                values += [part] * (is_local or isinstance(part, str | int | float))
                if is_local and isinstance(part, ModuleType) and part not in modules:
                    modules.append(part)
        constants = [constant for part in nested(code) for constant in part.co_consts]
        self.texts.update(v for v in (*values, *constants) if isinstance(v, str | PurePath))
        self.objects += [v for v in values if not (callable(v) or isinstance(v, _PLAIN))]
        return values
