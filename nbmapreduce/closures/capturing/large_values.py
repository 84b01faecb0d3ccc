"""The blobs of large captured values, kept from one capture to the next.

While a blob lives here, the cluster keeps it too. An array is hashed where it lies, and a value of
built-in containers is compared with its inventory. Anything else is pickled again to find out.
"""

import gc
import pickle
import weakref
from sys import getrefcount
from typing import Any

import xxhash

from nbmapreduce.closures import rebuild
from nbmapreduce.closures.capturing.bulk import VALUE_MARK, Packed
from nbmapreduce.closures.inventory import Inventory
from nbmapreduce.core.mapping import BUFFER_HEADER
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.records import pickling

MOST_KEPT = 8

_blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()


def one_copy(blob: Blob) -> Blob:
    """Each step captures a value anew, but while it is unchanged they share its blob."""
    return _blobs.setdefault(blob.id, blob)


class _Kept:
    def __init__(self, value: object, packed: Packed, blobs: list[Blob]) -> None:
        self.blobs = blobs
        is_plain = not (packed.classes or packed.individuals or packed.buffers)
        self.inventory = Inventory.of(value, len(packed.data)) if is_plain else None
        self.packed = packed._replace(data=blobs[0].data) if self.inventory else None
        key = id(value)
        try:
            self._holder: object = weakref.ref(value, lambda _: _kept.pop(key, None))
        except TypeError:  # as for a dict or a list
            self._holder = value
        if self.inventory:
            self._holder = value
        self._own_references = 1 + (self.inventory.references_to(value) if self.inventory else 0)

    def is_abandoned(self) -> bool:
        """Whether nothing but this holds the value."""
        is_held = type(self._holder) is not weakref.ref
        return is_held and getrefcount(self._holder) <= self._own_references + 1


_kept: dict[int, _Kept] = {}  # by the value's id, the latest last


def forget_abandoned(phase: str = "stop", collection: Any = None) -> None:
    """Runs before each capture, and after each full collection."""
    if phase == "stop" and (collection is None or collection["generation"] == 2):
        for key, kept in _kept.copy().items():
            if kept.is_abandoned():
                _kept.pop(key, None)


def unchanged(value: object) -> Packed | None:
    """The value's last pickle, if that is known to be what pickling it again would give."""
    kept = _kept.get(id(value))
    return kept.packed if kept and kept.inventory and kept.inventory.is_intact() else None


def blobs_of(value: object, packed: Packed) -> list[Blob]:
    """The value's own blob, then one for each of its large buffers."""
    kept = _kept.pop(id(value), None)
    if kept is None or kept.packed is not packed:
        buffers = [_buffer_blob(buffer.raw()) for buffer in packed.buffers]
        data = packed.data
        if buffers:
            call = _Call(rebuild.with_buffers, data[1:], *(blob.id for blob in buffers))
            data = VALUE_MARK + pickle.dumps(call, pickling.PROTOCOL)
        kept = _Kept(value, packed, [one_copy(Blob.of(data)), *buffers])
    _kept[id(value)] = kept
    for key in list(_kept)[:-MOST_KEPT]:
        _kept.pop(key, None)
    if forget_abandoned not in gc.callbacks:
        gc.callbacks.append(forget_abandoned)
    return kept.blobs


def _buffer_blob(data: memoryview) -> Blob:
    """The bytes are copied only if they are new."""
    hashed = xxhash.xxh3_128(BUFFER_HEADER)
    hashed.update(data)
    name = hashed.hexdigest()
    return _blobs.get(name) or one_copy(Blob(name, b"".join([BUFFER_HEADER, data])))


class _Call:
    def __init__(self, function: Any, *arguments: object) -> None:
        self._reduction = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduction
