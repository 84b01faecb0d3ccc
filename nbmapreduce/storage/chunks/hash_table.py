"""An index chunk: a hash table in Arrow columns, used in place.

Rows are sorted by home slot, `(hash >> BUCKET_BITS) % rows`. `first[slot]` is the first row whose
home is that slot or a later one, so a lookup reads one short run of neighbouring rows.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from msgspec import msgpack

from nbmapreduce.records.batch import BATCH_BYTES, Batch, Rows
from nbmapreduce.records.grouping import group_keys
from nbmapreduce.records.hashing import hash_keys
from nbmapreduce.records.pickling import dumps_each, loads
from nbmapreduce.storage.chunks.arrow_file import from_file

if TYPE_CHECKING:
    from typing_extensions import Buffer

BUCKET_BITS = 12
BUCKET_MASK = (1 << BUCKET_BITS) - 1
_EXACT_IN_MSGPACK = {str, bytes, int, float, bool, type(None)}
_DECODERS = {"msgpack": msgpack.Decoder().decode, "pickle": loads}


def build_table(keys: list[Any], values: list[Any], tokens: set[str]) -> pa.RecordBatch:
    """From pairs in input order. `tokens` gathers the classes and modules that they need."""
    grouping = group_keys(Rows(keys))
    hashes = hash_keys(grouping.keys)
    count = len(hashes)
    homes = (hashes >> BUCKET_BITS) % count
    order = np.argsort(homes, kind="stable")
    grouping = grouping.reordered(order)
    grouped, bounds = Rows(values).take(grouping.order()).rows(), grouping.offsets().tolist()
    lists = [grouped[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]
    items = list(zip(grouping.keys.rows(), lists, strict=True))
    encoding, entries = _encode(items, set(map(type, keys)) | set(map(type, values)), tokens)
    first = np.searchsorted(homes[order], np.arange(count, dtype=np.uint64)).astype(np.uint32)
    return pa.record_batch(
        {"first": first, "hash": hashes[order], encoding: pa.array(entries, pa.large_binary())}
    )


def _encode(items: list[Any], kinds: set[type], tokens: set[str]) -> tuple[str, list[bytes]]:
    """MessagePack where it is exact, since it decodes several times faster than a pickle."""
    if kinds <= _EXACT_IN_MSGPACK:
        with contextlib.suppress(OverflowError, UnicodeEncodeError):
            return "msgpack", list(map(msgpack.Encoder().encode, items))
    return "pickle", dumps_each(items, tokens)


class IndexChunk:
    def __init__(self, data: "Buffer") -> None:
        (table,) = from_file(data)
        self.rows: int = table.num_rows
        _, offsets, entries = table.column(2).buffers()
        self._decode: Callable[[memoryview], Any] = _DECODERS[table.schema.names[2]]
        self.hashes = _numbers(table.column("hash").buffers()[1], "Q", self.rows)
        self._first = _numbers(table.column("first").buffers()[1], "I", self.rows)
        self._offsets = _numbers(offsets, "q", self.rows + 1)
        self._entries = memoryview(entries).cast("B")

    def find(self, key: Any, hashed: int) -> list[Any]:
        """The key's values, or KeyError. This is the cost of a warm lookup, hence the inlining."""
        rows = self.rows
        home = (hashed >> BUCKET_BITS) % rows
        row = self._first[home]
        while row < rows:
            found = self.hashes[row]
            if found == hashed:
                entry = self._entries[self._offsets[row] : self._offsets[row + 1]]
                stored, values = self._decode(entry)
                if stored == key or len(group_keys(Rows([stored, key])).keys) == 1:  # NaNs
                    return values  # type: ignore[no-any-return]
            elif home + 1 < rows and row >= self._first[home + 1]:
                break
            row += 1
        raise KeyError(key)

    def item(self, row: int) -> tuple[Any, list[Any]]:
        key, values = self._decode(self._entries[self._offsets[row] : self._offsets[row + 1]])
        return key, values

    def batches(self) -> Iterator[Batch]:
        """`(key, values)` pairs."""
        step = max(self.rows * (BATCH_BYTES // 4) // len(self._entries), 1)
        for start in range(0, self.rows, step):
            yield Rows(list(map(self.item, range(start, min(start + step, self.rows)))))


def _numbers(buffer: pa.Buffer, code: Any, count: int) -> Sequence[int]:
    """A memoryview gives Python ints several times faster than NumPy or Arrow do."""
    return memoryview(buffer).cast("B")[: count * np.dtype(code).itemsize].cast(code)
