"""Pickling captured data at C speed, apart from the code that refers to it."""

import enum
import inspect
import io
import os
import pickle
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from nbmapreduce.closures import classes
from nbmapreduce.closures.modules.places import Place, home_of, place_of
from nbmapreduce.core.generators import reduce_generator
from nbmapreduce.core.notebook_hash import reduce_hash
from nbmapreduce.core.sizes import MB
from nbmapreduce.introspect.bytecode import facts_of
from nbmapreduce.records import pickling, sentinels

VALUE_MARK = b"V"  # starts a large value's blob, which tells it from the other setup blobs
# A larger buffer is a blob of its own. Each one that a task maps costs it an open file.
BUFFER_FROM, MOST_BUFFERS = 4 * MB, 16
Fragile = Callable[[type], bool]  # says which classes' instances must not be copied


class Packed(NamedTuple):
    data: bytes  # after VALUE_MARK, a pickle
    classes: list[type]  # the notebook's, which it names by token
    modules: set[str]
    individuals: dict[int, object]
    buffers: list[pickle.PickleBuffer]  # the bytes of large arrays, which `data` leaves out

    @property
    def size(self) -> int:
        return len(self.data) + sum(buffer.raw().nbytes for buffer in self.buffers)


def reduce_builtin(value: object) -> Any:
    """A task has its own `hash`, and watches such calls as `stat` by wrapping them in `os`."""
    if type(value) is types.BuiltinFunctionType and value.__module__ == os.name:
        return (_of_os, (value.__name__,)) if hasattr(os, value.__name__) else None
    return reduce_hash(value)


def _of_os(name: str) -> object:
    return getattr(os, name)


def is_individual(value: object) -> bool:
    """Whether a second copy of the value would not equal the first."""
    kind: Any = type(value)
    return (
        kind.__eq__ is object.__eq__
        and bool(kind.__flags__ & classes.HEAP_TYPE)
        and not issubclass(kind, (enum.Enum, *classes.CODE))
    )


class _DataPickler(pickle.Pickler):
    """Gives up at anything that needs dill."""

    def __init__(
        self, file: io.BytesIO, packed: Packed, fragile: Fragile | None, most_buffers: int
    ) -> None:
        def stays(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < BUFFER_FROM or len(packed.buffers) >= most_buffers:
                return True
            packed.buffers.append(buffer)
            return False

        super().__init__(file, pickling.PROTOCOL, buffer_callback=stays)
        self._packed, self._fragile = packed, fragile
        self._individual_kinds: dict[type, bool] = {}
        self._functions: dict[tuple[types.CodeType, int], Any] = {}

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        individual = self._individual_kinds.get(kind)
        if individual is None:
            if issubclass(kind, pickling.NAMED):
                return self._reduce_named(value)
            if kind is object:
                return sentinels.reduce(value)
            if issubclass(kind, BaseException):
                return pickling.reduce_exception(value)
            if hasattr(kind, "_refuse_capture") or (self._fragile and self._fragile(kind)):
                raise pickle.PicklingError
            if callable(value) or kind.__name__ in ("Random", "RandomState"):
                if reduction := reduce_generator(value) or reduce_builtin(value):
                    return reduction
                if is_individual(value):
                    self._packed.individuals[id(value)] = value
                return NotImplemented
            individual = self._individual_kinds[kind] = is_individual(value)
        if individual:
            self._packed.individuals[id(value)] = value
        return NotImplemented

    def _reduce_named(self, named: Any) -> Any:
        if home := home_of(named):
            self._packed.modules.add(home)
            return NotImplemented
        if not isinstance(named, type):
            return self._reduce_function(named)
        if not classes.travels_by_value(named):
            return NotImplemented
        self._packed.classes.append(named)
        return pickling.class_of, (classes.token_of(named),)

    def _reduce_function(self, function: Any) -> Any:
        """A defaultdict's `lambda: 0` is no reason to pickle a million entries slowly."""
        if not isinstance(function, types.FunctionType) or not _stands_alone(function):
            raise pickle.PicklingError
        self._packed.individuals[id(function)] = function
        key = function.__code__, id(function.__globals__)
        if key not in self._functions:
            tokens: set[str] = set()
            self._functions[key] = pickling.reduce_named(function, tokens)
            if tokens:
                raise pickle.PicklingError
        return self._functions[key]


def _stands_alone(function: types.FunctionType) -> bool:
    """Whether it uses nothing but installed modules and what they define."""
    if function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function):
        return False
    variables = function.__globals__
    used = [variables[name] for name in facts_of(function.__code__).globals if name in variables]
    homes = [value.__name__ if inspect.ismodule(value) else home_of(value) for value in used]
    return all(place_of(home) is Place.INSTALLED for home in homes)


def pack(value: object, fragile: Fragile | None, most_buffers: int = MOST_BUFFERS) -> Packed | None:
    """None if the value holds code, or anything else that plain pickle cannot write."""
    file, packed = io.BytesIO(), Packed(b"", [], set(), {}, [])
    file.write(VALUE_MARK)
    try:
        _DataPickler(file, packed, fragile, most_buffers).dump(value)
    except MemoryError:
        raise
    except Exception:
        return None
    return packed._replace(data=file.getvalue())
