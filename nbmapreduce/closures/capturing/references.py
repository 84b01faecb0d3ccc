"""What a pickle refers to, found by reading it with none of its code run."""

import io
import itertools
import marshal
import pickle
from collections.abc import Callable
from typing import Any

from nbmapreduce.closures import rebuild
from nbmapreduce.closures.loading.closure import MODULE_TOKEN
from nbmapreduce.closures.modules.discovery import imported_names
from nbmapreduce.closures.records import embedded, embedded_class
from nbmapreduce.introspect.bytecode import facts_of
from nbmapreduce.records import pickling


class _InertType(type):
    def _ignore(cls, *args: object) -> None:
        pass

    __setstate__ = __setitem__ = append = extend = add = _ignore


class Inert(metaclass=_InertType):
    """Stands for every class, function and instance in the pickle."""

    def __new__(cls, /, *args: object, **named: object) -> Any:
        return cls


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, found: set[str]) -> None:
        super().__init__(io.BytesIO(data), buffers=itertools.repeat(b""))
        self._found = found
        stand_ins: dict[Any, Callable[..., object]] = {
            pickle.loads: self._pickle,
            embedded: self._pickle,
            embedded_class: lambda token, data: self._pickle(data),
            pickling.class_of: self._name,
            rebuild.empty_class: self._name,
            rebuild.empty_enum: self._name,
            rebuild.large_value: self._name,
            rebuild.with_buffers: self._with_buffers,
            rebuild.module: lambda name: self._name(MODULE_TOKEN + name),
            rebuild.namespace: lambda name, package: package,
            rebuild.code: lambda python, marshalled, source: marshalled,
            rebuild.function: self._function,
        }
        self._stand_ins = {(f.__module__, f.__name__): other for f, other in stand_ins.items()}

    def find_class(self, module: str, name: str) -> Any:
        self._found.add(MODULE_TOKEN + module)
        return self._stand_ins.get((module, name), Inert)

    def _name(self, name: str, *rest: object) -> object:
        self._found.add(name)
        return Inert

    def _pickle(self, data: object) -> object:
        if isinstance(data, bytes):
            self._found |= references(data)
        return Inert

    def _with_buffers(self, data: bytes, *blob_ids: str) -> object:
        self._found.update(blob_ids)
        return self._pickle(data)

    def _function(self, marshalled: bytes, scope: object, *cells: object) -> object:
        imports = facts_of(marshal.loads(marshalled)).imports
        package = scope if isinstance(scope, str) else None
        self._found.update(MODULE_TOKEN + name for name in imported_names(imports, package))
        return Inert


def references(data: bytes) -> set[str]:
    """The tokens of its classes and modules, and the ids of its large values."""
    found: set[str] = set()
    _Reader(data, found).load()
    return found
