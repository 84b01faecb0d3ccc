"""`hash` as users' code sees it in a task: with the notebook's values, whatever the process.

Python hashes text with a secret that each process draws as it starts, and that cannot be changed
later. So the notebook's secret goes with the job, and this module repeats CPython's computation.
A task's own sets and dicts still use its own secret.
"""

import copy
import ctypes
import datetime
import functools
import sys
from contextlib import suppress
from numbers import Number
from types import FunctionType
from typing import Any, NamedTuple

from siphash24 import siphash13, siphash24

from nbmapreduce.core import outside
from nbmapreduce.core.errors import UsageError

PROBE = b"probe"
REMEMBERED, SHORT = 100_000, 64  # how many hashes of text are kept, and up to which length
_SIPHASH = {"siphash13": siphash13, "siphash24": siphash24}
_MOMENTS = (datetime.date.__hash__, datetime.datetime.__hash__, datetime.time.__hash__)


class Secret(NamedTuple):
    key: bytes
    algorithm: str
    of_probe: int  # shows whether the key and the algorithm give the notebook's values
    of_none: int  # an address, before Python 3.12


def _own_secret() -> Secret:
    key = b""
    with suppress(AttributeError, ValueError):  # this build of Python does not export it
        key = bytes((ctypes.c_char * 16).in_dll(ctypes.pythonapi, "_Py_HashSecret"))
    return Secret(key, sys.hash_info.algorithm, hash(PROBE), hash(None))


secret = _OWN = _own_secret()


def use(wanted: Secret) -> None:
    global secret
    secret = wanted
    _stand_ins.clear()


def notebook_hash(value: object, /) -> int:
    # Sets and dicts call a class's `__hash__`, which must agree with this process's `str`.
    if sys._getframe(1).f_code.co_name == "__hash__":
        return hash(value)
    if type(value) is not int:
        outside.note("hash")
    return _hash(value)


notebook_hash.__name__ = "hash"  # for messages and labels


def _hash(value: Any) -> int:
    if type(value) is str:
        return hash(_stand_ins[value])
    if type(value) is int:
        return hash(value)
    method: Any = type(value).__hash__
    if method is tuple.__hash__:
        return hash(tuple(map(_stand_ins.__getitem__, value)))
    if method is frozenset.__hash__:
        return hash(frozenset(map(_Member, map(_hash, value))))
    if isinstance(value, str) and method is not None and type(method) is not FunctionType:
        return _of_text(value)
    if method is bytes.__hash__:
        return _of_bytes(value)
    if method in _MOMENTS and getattr(value, "tzinfo", None) is None:
        return _of_bytes(value.__reduce__()[1][0])
    if type(method) is FunctionType and "hash" in method.__code__.co_names:
        return hash(_Hashed(_with_our_hash(method)(copy.copy(value))))  # it may keep the result
    # The rest have the same hash everywhere, or one from an address. A key's must not vary.
    if isinstance(value, type | FunctionType):
        return _of_text(value.__qualname__)
    if type(value) is object or (isinstance(value, Number) and value != value):
        return 0
    return secret.of_none if value is None else hash(value)


def _of_text(text: str) -> int:
    return _of_bytes(as_held(text))


def as_held(text: str) -> bytes:
    """CPython holds text with as many bytes to a character as its widest needs."""
    widest = 0 if text.isascii() else ord(max(text))
    encoding = "latin-1" if widest < 1 << 8 else "utf-16-le" if widest < 1 << 16 else "utf-32-le"
    return text.encode(encoding, "surrogatepass")


def _of_bytes(data: bytes) -> int:
    if secret.of_probe == _OWN.of_probe or not data:
        return hash(data)
    return _siphash(secret)(data).intdigest()  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=1)
def _siphash(secret: Secret) -> Any:
    if secret.key and secret.algorithm in _SIPHASH:
        function = functools.partial(_SIPHASH[secret.algorithm], key=secret.key)
        if function(PROBE).intdigest() == secret.of_probe:
            return function
    raise UsageError(
        "hash() of text differs from one process to another, and the notebook's build of Python "
        'does not show how it hashes. Use mr.stable_hash, or the "Python (MapReduce)" kernel.'
    )


@functools.lru_cache(maxsize=256)
def _with_our_hash(method: FunctionType) -> FunctionType:
    """For a `__hash__` written in Python, such as a dataclass's, an Enum's or a Path's."""
    variables = method.__globals__ | {"hash": _hash}
    return FunctionType(method.__code__, variables, None, method.__defaults__, method.__closure__)


class _Hashed(int):
    """Takes a value's place in a tuple. Its hash is itself, where an int's is reduced."""

    __slots__ = ()
    __hash__ = int.__index__


class _Member(_Hashed):
    """The same in a set, where two values with one hash must stay two."""

    __slots__ = ()
    __hash__, __eq__ = int.__index__, object.__eq__


class _StandIns(dict[object, _Hashed]):
    def __missing__(self, value: object) -> _Hashed:
        stand_in = _Hashed(_of_text(value) if type(value) is str else _hash(value))
        if type(value) is int or (type(value) is str and len(value) <= SHORT):
            if len(self) >= REMEMBERED:
                self.clear()
            self[value] = stand_in
        return stand_in


_stand_ins = _StandIns()


def reduce_hash(value: object) -> Any:
    """For a pickler: the built-in, wherever a capture holds it, loads as `notebook_hash`."""
    return (_loaded, ()) if value is hash else None


def _loaded() -> object:
    return notebook_hash
