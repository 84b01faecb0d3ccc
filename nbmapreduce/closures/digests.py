"""A hash of all that a value holds, for telling whether it has changed."""

import functools
import gc
import io
import itertools
import math
import pickle
import threading
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

import xxhash

from nbmapreduce.core.generators import reduce_generator
from nbmapreduce.introspect.libraries import is_library_file
from nbmapreduce.records import pickling

ARRAY_SPEED = 64  # an array's bytes are hashed where they lie, about this many times as fast
ROUNDING = 1e-12  # relative
CACHED_RESULTS = 64  # a `functools.cache` with more is a memo of values, and is not looked into
LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


class Digest(NamedTuple):
    hash: int
    cost: int  # of hashing it, as the bytes of ordinary pickled data that take as long
    has_handle: bool  # it holds what cannot be pickled, such as a connection or an open file


class _Hashed:
    """A file that keeps only the hash of what is written."""

    def __init__(self) -> None:
        self.hash, self.cost = xxhash.xxh3_64(), 0

    def write(self, data: Any) -> None:
        is_array = isinstance(data, pickle.PickleBuffer)
        self.hash.update(piece := data.raw() if is_array else data)
        self.cost += len(piece) // ARRAY_SPEED if is_array else len(piece)


class BehindCache(functools.partial[Any]):
    """What a loaded `functools.cache` calls in place of its function: see `loaders.py`."""

    def explains(self, entries: int) -> bool:
        """Whether the cache's contents are known to be harmless, and so count as no change."""
        return False


class Digester(pickle.Pickler):
    """Writes a pickle that is never loaded, so it can describe what pickle would refuse."""

    def __init__(self, file: Any = None) -> None:
        self._hashed = _Hashed()
        super().__init__(file or self._hashed, pickling.PROTOCOL)
        self._picklable: set[type] = set()
        self.has_handle = False

    def digest_of(self, value: object) -> Digest:
        self.dump(value)
        return self.so_far()

    def so_far(self) -> Digest:
        return Digest(self._hashed.hash.intdigest(), self._hashed.cost, self.has_handle)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._picklable or value is str:
            return NotImplemented
        if kind is FunctionType:
            return str, (value.__qualname__, value.__code__.co_firstlineno), vars(value)
        if is_users_cache(value):
            return str, (getattr(value, "__qualname__", ""),), _cached(value)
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
            if kind.__module__ == "itertools":
                return str, (kind.__name__,), _iterator_state(value)
            self.has_handle |= kind not in LOCKS
            return str, (kind.__name__,), getattr(value, "__dict__", None)
        if isinstance(reduction, str):
            return str, (reduction,)
        if not callable(value) and "random" not in kind.__module__:
            self._picklable.add(kind)
        return reduction


def _iterator_state(iterator: Any) -> list[Any]:
    """Python 3.14 no longer pickles those of `itertools`, so they are known by what they hold."""
    held = [each for each in gc.get_referents(iterator) if each is not type(iterator)]
    if type(iterator) is itertools.cycle and len(held) == 1:
        # It has only its saved items left. One full turn shows its position, and restores it.
        return list(itertools.islice(iterator, len(held[0])))
    return held


class _RoundingDigester(Digester):
    """Sets the floats aside, since pickle offers every part of a value to `persistent_id`."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.fast, self.floats = True, list[Any]()

    def persistent_id(self, value: Any) -> str | None:
        is_array = hasattr(type(value), "__array_interface__") and type(value).__module__ == "numpy"
        if not (isinstance(value, float) or (is_array and value.dtype == float)):
            return None
        self.floats += value.ravel().tolist() if is_array else [value]
        return repr(getattr(value, "shape", ()))


def same(first: object, second: object) -> bool:
    """By value and apart from rounding, in which a table of sums depends on its order."""
    if digest(first, by_value=True) == digest(second, by_value=True):
        return True
    files = io.BytesIO(), io.BytesIO()
    one, other = map(_RoundingDigester, files)
    try:
        one.dump(first)
        other.dump(second)
    except Exception:
        return False
    return (
        bool(one.floats)
        and files[0].getvalue() == files[1].getvalue()
        and all(
            math.isclose(a, b, rel_tol=ROUNDING) or (a != a and b != b)
            for a, b in zip(one.floats, other.floats, strict=True)
        )
    )


def is_users_cache(value: Any) -> bool:
    """Whether it is a function of the user's under `functools.cache` or `lru_cache`."""
    if type(value) is not functools._lru_cache_wrapper:
        return False
    code = getattr(value.__wrapped__, "__code__", None)
    return code is not None and not is_library_file(code.co_filename)


def _cached(cache: Any) -> list[object]:
    """Its arguments and results, which only the garbage collector can list."""
    info = cache.cache_info()
    if info.currsize > CACHED_RESULTS:
        return []
    own = id(vars(cache)), id(cache.__wrapped__)
    parts = [p for p in gc.get_referents(cache) if id(p) not in own and not isinstance(p, type)]
    behind = next((part for part in parts if isinstance(part, BehindCache)), None)
    if not info.currsize or (behind and behind.explains(info.currsize)):
        return []
    parts = [part for part in parts if part is not behind]
    if info.maxsize is not None:  # its dict holds links, whose contents are among the parts
        parts = [p for p in parts if not _holds_links(p)]
    return sorted(parts, key=id)  # not in the order of their latest use


def _holds_links(part: object) -> bool:
    first = next(iter(part.values()), None) if type(part) is dict else None
    return type(first).__name__ == "_lru_list_elem"


def digest(value: object, by_value: bool = False) -> Digest:
    """With `by_value`, a part that is held twice counts as two equal parts."""
    digester = Digester()
    digester.fast = by_value
    try:
        digester.dump(value)
    except MemoryError:
        raise
    except Exception:  # it is cyclic, or too deep: what has been written must do
        if by_value:
            return digest(value)
    return digester.so_far()
