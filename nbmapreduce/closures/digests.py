"""A hash of all that a value holds, for telling whether it has changed."""

import itertools
import pickle
from types import FunctionType, GeneratorType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import xxhash

from nbmapreduce.core.generators import reduce_generator
from nbmapreduce.records import pickling


class Digest(NamedTuple):
    hash: int
    size: int  # of what was hashed, in bytes


class _Digester(pickle.Pickler):
    """Writes a pickle that is never loaded, so it can describe what pickle would refuse."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, pickling.PROTOCOL)
        self._picklable: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._picklable or value is str:
            return NotImplemented
        if kind is FunctionType:
            return str, (value.__qualname__, value.__code__.co_firstlineno), vars(value)
        if issubclass(kind, (*pickling.NAMED, ModuleType)):
            return str, (getattr(value, "__name__", ""),)
        if kind is GeneratorType:
            frame = value.gi_frame
            return str, (), frame and (frame.f_lasti, dict(frame.f_locals))
        if kind is itertools.count:
            return str, (repr(value),)
        if reduce_generator(value):  # drawing from `random` is no change to a captured value
            return str, ()
        try:
            reduction = value.__reduce_ex__(pickling.PROTOCOL)
        except Exception:  # such as a lock or a connection
            return str, (kind.__name__,), getattr(value, "__dict__", None)
        if isinstance(reduction, str):
            return str, (reduction,)
        if not callable(value) and "random" not in kind.__module__:
            self._picklable.add(kind)
        return reduction


def digest(value: object, by_value: bool = False) -> Digest:
    """With `by_value`, a part that is held twice counts as two equal parts."""
    hashed, size = xxhash.xxh3_64(), 0

    def write(data: Any) -> None:
        nonlocal size
        piece = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        hashed.update(piece)
        size += len(piece)

    digester = _Digester(SimpleNamespace(write=write))
    digester.fast = by_value
    try:
        digester.dump(value)
    except MemoryError:
        raise
    except Exception:  # it is cyclic, or too deep: what has been written must do
        return digest(value) if by_value else Digest(hashed.intdigest(), size)
    return Digest(hashed.intdigest(), size)
