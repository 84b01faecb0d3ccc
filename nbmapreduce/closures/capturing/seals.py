"""Telling, at the speed of the pickler in C, that capturing a value again would give the same."""

import functools
import pickle
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from nbmapreduce.closures import classes
from nbmapreduce.closures.digests import LOCKS
from nbmapreduce.closures.modules.places import Place, module_of, place_of
from nbmapreduce.records import pickling

MOST_OBJECTS = 10_000  # which a seal keeps alive


class Seal:
    """Equal to another if the two values held the same data, in the very same objects."""

    def __init__(self, digest: int, objects: list[object]) -> None:
        self._key = digest, list(map(id, objects))
        self._objects = objects  # alive, so that no other object gets one of their ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seal) and self._key == other._key


def seal(value: object, identical: list[object]) -> Seal | None:
    """None if the value leads to the notebook's own code, or has a part that cannot be read.

    Built-in containers count by what they hold, unless they are among `identical`.
    """
    hashed = xxhash.xxh3_128()

    def write(data: Any) -> None:
        hashed.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)

    sealer = _Sealer(SimpleNamespace(write=write))
    try:
        sealer.dump(value)
    except Exception:
        return None
    return Seal(hashed.intdigest(), [*identical, *sealer.objects])


class _Sealer(pickle.Pickler):
    """Writes a pickle that is never loaded, so it can describe a function by what it holds."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, pickling.PROTOCOL)
        self.objects: list[object] = []
        self._importable: set[int] = set()  # the ids of modules' globals

    def reducer_override(self, value: Any) -> Any:
        if value is str:
            return NotImplemented
        self.objects.append(value)
        kind = type(value)
        if len(self.objects) > MOST_OBJECTS:
            raise pickle.PicklingError
        if kind is FunctionType:
            if id(value.__globals__) not in self._importable:
                if module_of(value) is None:  # its globals travel with it
                    raise pickle.PicklingError
                self._importable.add(id(value.__globals__))
            self.objects.append(value.__code__)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            names = value.__name__, value.__qualname__, value.__doc__
            return str, (), (names, cells, value.__defaults__, value.__kwdefaults__, vars(value))
        if kind is functools._lru_cache_wrapper:
            return str, (), value.__wrapped__
        if issubclass(kind, type) and classes.travels_by_value(value):
            raise pickle.PicklingError
        if issubclass(kind, ModuleType) and place_of(value.__name__) is Place.NOTEBOOK:
            raise pickle.PicklingError
        if issubclass(kind, (*pickling.NAMED, ModuleType, *LOCKS)):
            return str, ()
        return NotImplemented
