"""The identity of a capture: the same in a new kernel, whatever its comments, lines and set order.

A pickle is a program. This file runs one on stand-ins, which note each call and make nothing, and
then hashes the calls. So none of the user's code runs, and what is hashed is what a task gets.
"""

import functools
import io
import itertools
import marshal
import pickle
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import xxhash

from nbmapreduce.closures import rebuild
from nbmapreduce.closures.capturing.bulk import VALUE_MARK
from nbmapreduce.closures.capturing.versions import opened
from nbmapreduce.closures.loading.closure import Definition
from nbmapreduce.closures.modules.discovery import compiled
from nbmapreduce.closures.modules.importer import ShippedModule
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.core.mapping import BUFFER_HEADER
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.introspect.fingerprint import fingerprint
from nbmapreduce.records import pickling, sentinels

_NO_REFERENCES = 2  # the last version of marshal that writes equal values alike, sets included


def _name(function: Any) -> str:
    return f"{function.__module__}:{function.__qualname__}"


_CODE, _LARGE, _LOADS = map(_name, (rebuild.code, rebuild.large_value, pickle.loads))
_TAKE_TOKENS = frozenset(map(_name, (rebuild.empty_class, rebuild.empty_enum, pickling.class_of)))
_SENTINEL, _BUFFERS = map(_name, (sentinels.named, rebuild.with_buffers))
_GUARD = "nbmapreduce.closures.lookups:guard"  # it lists every variable of the notebook


class _Call:
    """What a pickle made by calling something, with all that it then put into the result."""

    name: ClassVar[str]  # each global that a pickle names is a subclass
    made: ClassVar[list["_Call"]]
    args: tuple[Any, ...]
    added: list[Any]

    def __new__(cls, /, *args: Any, **named: Any) -> "_Call":
        self = super().__new__(cls)
        vars(self).update(args=(*args, named) if named else args, added=[])
        cls.made.append(self)
        return self

    def __call__(self, /, *args: Any) -> "_Call":
        return type(self)(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.added.append(state)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.added.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        self.added.extend(items)

    add = append = __setstate__


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), buffers=itertools.repeat(b""))
        self.made: list[_Call] = []

    def find_class(self, module: str, name: str) -> Any:
        return type("Call", (_Call,), {"name": f"{module}:{name}", "made": self.made})


class _PythonUnpickler(pickle._Unpickler):
    """For instances of a notebook's class. The one in C insists that a class is a real one."""

    dispatch = dict(pickle._Unpickler.dispatch)
    find_class = _Unpickler.find_class
    stack: list[Any]

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), buffers=itertools.repeat(b""))
        self.made: list[_Call] = []

    def _new(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.stack[-1](*args)

    def _new_with_names(self) -> None:
        named = self.stack.pop()
        self.stack[-1] = (*self.stack[-1], named)
        self._new()

    dispatch[pickle.NEWOBJ[0]], dispatch[pickle.NEWOBJ_EX[0]] = _new, _new_with_names  # type: ignore[assignment]


def _run(data: bytes) -> tuple[Any, list[_Call]]:
    unpickler: Any = _Unpickler(data)
    try:
        return unpickler.load(), unpickler.made
    except pickle.UnpicklingError:
        unpickler = _PythonUnpickler(data)
        return unpickler.load(), unpickler.made


class _Hasher:
    def __init__(self, blobs: Mapping[str, Blob]) -> None:
        self._blobs = blobs
        self._done: dict[int, tuple[bytes, object]] = {}  # by id, which the value keeps valid
        self._sentinels: dict[str, int] = {}

    def of_pickle(self, data: bytes) -> bytes:
        root, calls = _run(data)
        digests = [self.of(root)]
        # A call whose result went nowhere was made for its effect, such as setting a variable.
        for call in reversed(calls):
            if id(call) not in self._done and call.name != _GUARD:
                digests.append(self.of(call))
        return xxhash.xxh3_128_digest(b"".join(digests))

    def of(self, value: Any) -> bytes:
        if isinstance(value, type):
            return xxhash.xxh3_128_digest(getattr(value, "name", "").encode())
        if known := self._done.get(id(value)):
            return known[0]
        try:
            return xxhash.xxh3_128_digest(marshal.dumps(value, _NO_REFERENCES))
        except ValueError:  # it holds a call, or itself
            pass
        self._done[id(value)] = len(self._done).to_bytes(16), value
        digest = xxhash.xxh3_128_digest(b"".join(self._parts(value)))
        self._done[id(value)] = digest, value
        return digest

    def _parts(self, value: Any) -> list[bytes]:
        if isinstance(value, _Call):
            return [value.name.encode(), self._arguments(value), *map(self.of, value.added)]
        kind = type(value).__name__.encode()
        if isinstance(value, set | frozenset):
            return [kind, *sorted(map(self.of, value))]
        return [kind, *map(self.of, value.items() if isinstance(value, dict) else value)]

    def _arguments(self, call: _Call) -> bytes:
        name, args = call.name, call.args
        if args and type(args[0]) is type(call):  # the call of a call's result
            return self.of(args)
        if name == _CODE:
            code = marshal.loads(args[1])  # a function's `__name__` can end up in records
            return ascii((fingerprint(code), code.co_qualname)).encode()
        if name == _LOADS:
            return self.of_pickle(args[0])
        if name == _BUFFERS:  # the id of a buffer is the hash of its bytes
            return self.of_pickle(args[0]) + self.of(args[1:])
        if name == _LARGE:
            return of_blob(self._blobs[args[0]], self._blobs)
        if name == _SENTINEL:  # its name is random
            return self.of(self._sentinels.setdefault(args[0], len(self._sentinels)))
        if name in _TAKE_TOKENS and args[0]:  # so may its digest be. The definition counts instead
            return self.of((args[0].rpartition(":")[0], *args[1:]))
        if name in ("builtins:set", "builtins:frozenset") and args:
            return b"".join(sorted(map(self.of, args[0])))
        return self.of(args)


def of_pickle(data: bytes, blobs: Iterable[Blob] = ()) -> bytes:
    """`blobs` holds the large values that it refers to."""
    with collector_paused():
        return _Hasher({blob.id: blob for blob in blobs}).of_pickle(data)


_known: weakref.WeakKeyDictionary[Blob, bytes] = weakref.WeakKeyDictionary()


def of_blob(blob: Blob, blobs: Mapping[str, Blob]) -> bytes:
    """Of a function, a large value, a class's definition or a local module."""
    if blob not in _known:
        run = functools.partial(of_pickle, blobs=blobs.values())
        match opened(blob):
            case Definition(data=data):
                _known[blob] = run(data)
            case ShippedModule() as module:
                state = module.state.get("data")
                code = module.name + fingerprint(compiled(module))
                _known[blob] = code.encode() + (run(state) if state else b"")
            case _ if blob.data.startswith(BUFFER_HEADER):
                _known[blob] = blob.id.encode()
            case _:
                _known[blob] = run(blob.data.removeprefix(VALUE_MARK))
    return _known[blob]
