"""Saved datasets and indexes: `mr.load`, `mr.load_index`, `mr.store` and what `save` calls."""

from typing import TYPE_CHECKING

from nbmapreduce.api.current import current
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.store.admin import Store
from nbmapreduce.plan import nodes
from nbmapreduce.storage.admin import TagInfo
from nbmapreduce.storage.index.reader import StoredIndex
from nbmapreduce.storage.index.sink import IndexSink, key_by_bucket
from nbmapreduce.storage.sink import TagSink
from nbmapreduce.storage.source import TagSource

if TYPE_CHECKING:
    from nbmapreduce.api.store.index_server import IndexServer


class Index(StoredIndex):
    """A read-only mapping from each key to the list of its values, in input order."""

    def serve(self, port: int = 0) -> "IndexServer":
        """Serve keys, values, items and queries as JSON on 127.0.0.1, behind a token."""
        from nbmapreduce.api.store.index_server import IndexServer

        return IndexServer(self, port)


def store() -> Store:
    """List, link, annotate, delete, prune and check the saved tags."""
    return Store(current().storage())


def load(tag: str, version: int | None = None) -> Dataset:
    """What `save(tag)` stored, in order, and then the records of the tags that it links to."""
    return Dataset.from_source(TagSource(tag, version))


def load_index(tag: str, version: int | None = None) -> Index:
    """What `save_index(tag)` stored."""
    return Index(current().storage(), tag, version)


def save(dataset: Dataset, tag: str, append: bool = False) -> TagInfo:
    info: TagInfo = dataset.write_to(TagSink(tag, append))
    return info


def save_index(dataset: Dataset, tag: str) -> TagInfo:
    sink = IndexSink(tag)
    bucketed = dataset.map_stream("hash keys", key_by_bucket)
    # Not `keyed`: the buckets are the index's own business, so no sample shows them.
    buckets = bucketed._derive(nodes.Group((bucketed._node,), None, "save_index", keyed=False))
    info: TagInfo = buckets.write_to(sink)
    return info
