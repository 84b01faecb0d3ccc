"""A saved index, as a read-only mapping from each key to the list of its values."""

import warnings
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any

from nbmapreduce.closures import install
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import MapReduceWarning, StoreError, UsageError
from nbmapreduce.records.hashing import stable_hash
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.chunks.definitions import read_definitions
from nbmapreduce.storage.chunks.hash_table import BUCKET_MASK, IndexChunk
from nbmapreduce.storage.chunks.replicas import read_sound
from nbmapreduce.storage.index.query import evaluate
from nbmapreduce.storage.manifest import Chunk
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.tags.catalog import Catalog, check_version


class StoredIndex(Mapping[Any, list[Any]]):
    """One version of an index. A chunk is checked and mapped when a lookup first needs it."""

    _refuse_capture = (
        "An index stays in the notebook. Join with mr.load(tag), or use dict(index) if it is small."
    )

    def __init__(self, storage: Storage, tag: str, version: int | None = None) -> None:
        check_version(version)
        manifest = Catalog(ReachableVolumes(storage)).get(tag, version)
        if manifest.kind != "index":
            raise UsageError(
                f"The tag {tag!r} holds records, not an index. Read it with mr.load({tag!r}), or "
                "index its pairs with save_index."
            )
        storage.before_reading([manifest])
        blobs, warning = read_definitions(storage, manifest)
        if warning:
            warnings.warn(warning, MapReduceWarning, stacklevel=3)
        setup = {blob.id: blob.data for blob in blobs}
        install(tuple(setup), setup.__getitem__)
        self.tag, self.version = tag, manifest.version
        self._storage, self._chunks, self._length = storage, manifest.chunks, manifest.records
        self._stored = {bucket: chunk for chunk in manifest.chunks for bucket in chunk.buckets}
        self._mapped: list[IndexChunk | None] = [None] * (BUCKET_MASK + 1)

    def _open(self, chunk: Chunk) -> IndexChunk:
        if mapped := self._mapped[chunk.buckets[0]]:
            return mapped
        mapped = IndexChunk(read_sound(self._storage, chunk, self.tag))
        if stable_hash(key := mapped.item(0)[0]) != mapped.hashes[0]:
            raise StoreError(
                f"The key {brief(key)} no longer hashes as it did when the index {self.tag!r} was "
                "built, so lookups would miss. Has its class changed? Build the index again."
            )
        for bucket in chunk.buckets:
            self._mapped[bucket] = mapped
        return mapped

    def __getitem__(self, key: Any) -> list[Any]:
        hashed = stable_hash(key)
        mapped = self._mapped[hashed & BUCKET_MASK]
        if mapped is None:
            if (chunk := self._stored.get(hashed & BUCKET_MASK)) is None:
                raise KeyError(key)
            mapped = self._open(chunk)
        return mapped.find(key, hashed)

    def __len__(self) -> int:
        return self._length

    def items_from(self, start: int) -> Iterator[tuple[Any, list[Any]]]:
        """The items after the first `start`, which are not read."""
        for chunk in self._chunks:
            if start < chunk.records:
                yield from map(self._open(chunk).item, range(start, chunk.records))
            start = max(start - chunk.records, 0)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self.items_from(0))

    def values(self) -> ValuesView[list[Any]]:
        return _Values(self)

    def items(self) -> ItemsView[Any, list[Any]]:
        return _Items(self)

    def query(self, text: str) -> set[Any]:
        """The values that satisfy a query over keys, such as `whale & (ship | ~"the sea")`."""
        return evaluate(text, self)

    def __repr__(self) -> str:
        return f"<index {self.tag!r}, version {self.version}: {len(self):,} keys>"


class _Values(ValuesView[list[Any]]):
    _mapping: StoredIndex

    def __iter__(self) -> Iterator[list[Any]]:
        return (values for _, values in self._mapping.items_from(0))


class _Items(ItemsView[Any, list[Any]]):
    _mapping: StoredIndex

    def __iter__(self) -> Iterator[tuple[Any, list[Any]]]:
        return self._mapping.items_from(0)
