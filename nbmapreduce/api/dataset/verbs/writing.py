"""Actions that write the records to files or to the store. Each loads its format when called."""

from __future__ import annotations

import os
from typing import Any

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import StorageOptions, T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.plan import nodes
from nbmapreduce.plan.setup import current_setup
from nbmapreduce.records.ports import Sink

StrPath = str | os.PathLike[str]


class WritingVerbs(Recipe[T]):
    def write_text(
        self,
        folder: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a line per record, as `part-00000`... and `_SUCCESS`, all or nothing."""
        return self._write(
            "text", folder, overwrite, compression=compression, storage_options=storage_options
        )

    def write_csv(
        self,
        folder: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = None,
        delimiter: str = ",",
        spreadsheet: bool = False,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a CSV row per record. `spreadsheet=True` makes it safe to open in one."""
        return self._write(
            "csv",
            folder,
            overwrite,
            compression=compression,
            delimiter=delimiter,
            spreadsheet=spreadsheet,
            storage_options=storage_options,
        )

    def write_jsonl(
        self,
        folder: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a line of JSON per record."""
        return self._write(
            "jsonl", folder, overwrite, compression=compression, storage_options=storage_options
        )

    def write_parquet(
        self,
        folder: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = "snappy",
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a Parquet row per record."""
        return self._write(
            "parquet", folder, overwrite, compression=compression, storage_options=storage_options
        )

    def save(self, tag: str, append: bool = False) -> Any:
        """Store the records as a new version of `tag`, replicated, for `mr.load(tag)`."""
        from nbmapreduce.storage.sink import TagSink

        return self._write_to(TagSink(tag, append))

    def save_index(self, tag: str) -> Any:
        """Store pairs as an index from key to values, for `mr.load_index(tag)`."""
        from nbmapreduce.storage.index.sink import IndexSink, key_by_bucket

        sink = IndexSink(tag)
        bucketed = self._map_stream("hash keys", key_by_bucket)
        # Not `keyed`: the buckets are the index's own business, so no sample shows them.
        buckets = bucketed._derive(nodes.Group((bucketed._node,), None, "save_index", keyed=False))
        return buckets._write_to(sink)

    def _write(self, kind: str, folder: StrPath, overwrite: bool, **options: Any) -> list[str]:
        from nbmapreduce.formats.write.sinks import file_sink

        return list(self._write_to(file_sink(kind, folder, overwrite, **options)))

    def _write_to(self, sink: Sink) -> Any:
        name = sink.label.partition("(")[0]
        setup = current_setup(self._node)
        return Driver(name).run(lambda driver: actions.write(driver, self._node, sink, setup))
