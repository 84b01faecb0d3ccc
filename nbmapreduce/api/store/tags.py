"""Saved datasets and indexes: `mr.load`, `mr.load_index` and `mr.store`."""

from typing import TYPE_CHECKING

from nbmapreduce.api.current import current
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.store.admin import Store
from nbmapreduce.storage.index.reader import StoredIndex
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
    return Dataset._from_source(TagSource(tag, version))


def load_index(tag: str, version: int | None = None) -> Index:
    """What `save_index(tag)` stored."""
    return Index(current().storage(), tag, version)
