"""Actions that write the records to files or to the store. Each loads its format when called."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import StorageOptions, T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import nodes
from nbmapreduce.plan.setup import current_setup
from nbmapreduce.records.ports import Sink

if TYPE_CHECKING:
    from nbmapreduce.formats.write.layout import Layout
    from nbmapreduce.formats.write.targets import Target
    from nbmapreduce.formats.write.writers import Writer

StrPath = str | os.PathLike[str]
Names = str | Sequence[str] | None


class WritingVerbs(Recipe[T]):
    def write_text(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a line per record, all or nothing, and return the paths of the files.

        A path such as "a.txt" or "a.txt.gz" is one file. Any other is a folder, which gets
        `part-00000`... and `_SUCCESS`.
        """
        from nbmapreduce.formats.write.writers import TextWriter

        target = _target("text", path)
        writer = TextWriter(target.compression(compression))
        return self._write(target, writer, overwrite, storage_options)

    def write_csv(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        columns: Names = None,
        partition_by: Names = None,
        compression: str | None = None,
        delimiter: str | None = None,
        spreadsheet: bool | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a CSV row per record, to one file such as "a.csv" or to a folder of parts.

        `columns` names a tuple's items, or chooses among a dict's keys. `partition_by` puts the
        parts in `key=value` folders. In one file, a cell that would run as a formula gets a ' in
        front, unless `spreadsheet=False`. `spreadsheet=True` also adds the BOM that Excel needs.
        """
        from nbmapreduce.formats.write.table_writers import CsvWriter

        target, layout = _target("csv", path), _layout(columns, partition_by)
        if delimiter is None:
            delimiter = "\t" if target.suffix == ".tsv" else ","
        if spreadsheet is None and not target.is_file:
            spreadsheet = False
        compression = target.compression(compression)
        writer = CsvWriter(
            compression, delimiter, spreadsheet, target.is_file, layout.stored_columns
        )
        # A part with a header alone makes other programs guess wrong types.
        return self._write(target, writer, overwrite, storage_options, layout, empty_parts=False)

    def write_jsonl(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        columns: Names = None,
        partition_by: Names = None,
        compression: str | None = None,
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a line of JSON per record, to one file such as "a.jsonl" or to a folder."""
        from nbmapreduce.formats.write.writers import JsonWriter

        target, layout = _target("jsonl", path), _layout(columns, partition_by)
        writer = JsonWriter(target.compression(compression))
        # Polars stops at a compressed part with no lines.
        return self._write(target, writer, overwrite, storage_options, layout, empty_parts=False)

    def write_parquet(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        columns: Names = None,
        partition_by: Names = None,
        compression: str | None = "snappy",
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write a row per record, to one file such as "a.parquet" or to a folder of parts."""
        from nbmapreduce.formats.write.table_writers import ParquetWriter

        target, layout = _target("parquet", path), _layout(columns, partition_by)
        # Parquet compresses its pages, never the whole file, even under a name like "a.parquet.gz".
        writer = ParquetWriter(target.codec or compression, layout.stored_columns)
        return self._write(target, writer, overwrite, storage_options, layout)

    def write_excel(
        self,
        path: StrPath,
        overwrite: bool = False,
        *,
        columns: Names = None,
        sheet: str = "Sheet1",
        storage_options: StorageOptions = None,
    ) -> list[str]:
        """Write one workbook, such as "a.xlsx", with a row per record. Text stays text."""
        from nbmapreduce.formats.workbooks.reader import check_installed
        from nbmapreduce.formats.write.excel import ExcelWriter

        check_installed()
        target, layout = _target("excel", path), _layout(columns, None)
        if not target.is_file or target.codec:
            raise UsageError(f"A workbook is one file: end the name {target.shown} in .xlsx.")
        writer = ExcelWriter(sheet, layout.columns)
        return self._write(target, writer, overwrite, storage_options, layout)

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

    def _write_text_parts(
        self,
        folder: StrPath,
        overwrite: bool = False,
        *,
        compression: str | None = None,
        empty_parts: bool = True,
    ) -> list[str]:
        """As Hadoop and Spark write text: a folder whatever its suffix, a part per partition."""
        from nbmapreduce.formats.write.targets import Target
        from nbmapreduce.formats.write.writers import TextWriter

        target = Target.folder("text", folder)
        return self._write(target, TextWriter(compression), overwrite, empty_parts=empty_parts)

    def _write(
        self,
        target: Target,
        writer: Writer,
        overwrite: bool,
        storage_options: StorageOptions = None,
        layout: Layout | None = None,
        *,
        empty_parts: bool = True,
    ) -> list[str]:
        from nbmapreduce.formats.write.sinks import FileSink

        layout = layout or _layout(None, None)
        if layout.partition_by and target.is_file:
            raise UsageError(
                f"partition_by writes folders, but {target.shown} names one file. Drop its suffix."
            )
        place = target.place(overwrite, storage_options)
        sink = FileSink(f"write_{target.format_name}", place, writer, empty_parts, layout)
        return list(self._write_to(sink))

    def _write_to(self, sink: Sink) -> Any:
        name = sink.label.partition("(")[0]
        setup = current_setup(self._node)
        return Driver(name).run(lambda driver: actions.write(driver, self._node, sink, setup))


def _target(format_name: str, path: StrPath) -> Target:
    from nbmapreduce.formats.write.targets import Target

    return Target.of(format_name, path)


def _layout(columns: Names, partition_by: Names) -> Layout:
    from nbmapreduce.formats.write.layout import Layout

    return Layout.of(columns, partition_by)
