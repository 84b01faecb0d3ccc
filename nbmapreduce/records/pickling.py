"""C pickle for records.

Classes and functions that another process cannot import are left to `closures`, which writes a
notebook class as a token. Stored records name `class_of` and `rebuild_exception`: keep them here.
"""

import copyreg
import functools
import io
import pickle
import types
import typing
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import sentinels

PROTOCOL = 5
# Clearing a pickler's memo costs its capacity, so one that wrote more than this is replaced.
REUSE_UP_TO = 4096

# What pickle would write as a name, whether or not the reader can import it.
NAMED: tuple[type, ...] = (
    type,
    types.FunctionType,
    type(functools.cache(len)),
    typing.TypeVar,
    typing.ParamSpec,
    typing.TypeVarTuple,
    typing.NewType,
    getattr(typing, "TypeAliasType", type),
)

classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def _by_name(named: Any, tokens: set[str]) -> Any:
    return NotImplemented


# Reduces one of NAMED, and adds to the tokens what the reader needs. `closures` sets it.
reduce_named: Callable[[Any, set[str]], Any] = _by_name
# Adds a module's token, if the reader cannot import the module itself. `closures` sets it too.
note_module: Callable[[str, set[str]], None] = _by_name


def class_of(token: str) -> type:
    try:
        return classes[token]
    except KeyError:
        name = token.rpartition(":")[0]
        raise UsageError(
            f"A record is an instance of the class {name}, whose definition did not come with it. "
            "Run the cells that define the class and declare the dataset again."
        ) from None


def rebuild_exception(kind: Any, args: tuple[Any, ...]) -> Any:
    """Without the class's own `__init__`, whose parameters need not match `args`."""
    base: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error


def _has_own_reduce(kind: type) -> bool:
    return types.FunctionType in (type(kind.__reduce__), type(kind.__reduce_ex__))


def reduce_exception(error: BaseException) -> Any:
    kind = type(error)
    if _has_own_reduce(kind):
        return NotImplemented
    reduction: Any = error.__reduce__()
    _, args, *state = reduction
    return rebuild_exception, (kind, args), *state


class RecordPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, tokens: set[str]) -> None:
        super().__init__(file, PROTOCOL)
        self._tokens = tokens
        self._ordinary: set[type] = set()
        self._self_reducing: set[type] = set()
        self._reductions: dict[int, tuple[Any, Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._ordinary:
            return NotImplemented
        if kind in self._self_reducing:
            return self._own_reduction(value)
        if known := self._reductions.get(id(value)):
            return known[0]
        if issubclass(kind, NAMED):
            reduction = reduce_named(value, self._tokens)
            self._reductions[id(value)] = reduction, value  # alive, so that its id stays its own
            return reduction
        if kind is object:
            return sentinels.reduce(value)
        if issubclass(kind, BaseException):
            return reduce_exception(value)
        if hasattr(kind, "_refuse_capture"):
            raise pickle.PicklingError(f"it holds a {kind.__name__}. {kind._refuse_capture}")
        if _has_own_reduce(kind) and kind not in copyreg.dispatch_table:
            self._self_reducing.add(kind)
            return self._own_reduction(value)
        self._ordinary.add(kind)
        return NotImplemented

    def _own_reduction(self, value: Any) -> Any:
        reduction = value.__reduce_ex__(PROTOCOL)
        if isinstance(reduction, str):  # a singleton, which is written as a module's variable
            note_module(value.__module__, self._tokens)
        return reduction


def dumps(value: object, tokens: set[str] | None = None) -> bytes:
    """`tokens` gathers what `closures.definitions` needs to make the value loadable elsewhere."""
    file = io.BytesIO()
    try:
        RecordPickler(file, set() if tokens is None else tokens).dump(value)
    except MemoryError:
        raise
    except Exception as error:
        if type(value) is list:  # a batch: name the one record
            dumps_each(value, set())
        raise _unpicklable(value, error) from None
    return file.getvalue()


def dumps_each(values: Sequence[object], tokens: set[str] | None = None) -> list[bytes]:
    file = io.BytesIO()
    tokens = set() if tokens is None else tokens
    pickler = RecordPickler(file, tokens)
    pickles = []
    for value in values:
        try:
            pickler.dump(value)
        except MemoryError:
            raise
        except Exception as error:
            raise _unpicklable(value, error) from None
        pickles.append(data := file.getvalue())
        file.__init__()  # type: ignore[misc]  # empties it, without copying `data`
        if len(data) > REUSE_UP_TO:
            pickler = RecordPickler(file, tokens)
        else:
            pickler.clear_memo()
    return pickles


def _unpicklable(value: object, error: Exception) -> UsageError:
    advice = "Records travel between processes, so they must be picklable"
    if "generator" in str(error):
        advice += ": make a list of it, or use flat_map for a function that yields"
    reason = str(error).rstrip(".")
    return UsageError(f"The record {brief(value)} cannot be pickled: {reason}. {advice}.")


loads: Callable[[Any], Any] = pickle.loads
