"""What a writer's path asks for: one file if it ends in the format's suffix, or else a folder."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.redaction import without_secrets
from nbmapreduce.core.urls import is_url
from nbmapreduce.formats.files.archives import ARCHIVE_NAME
from nbmapreduce.formats.files.compression import COMPRESSION_SUFFIXES
from nbmapreduce.formats.files.paths import PathName, path_text
from nbmapreduce.formats.write.local import LocalFile, LocalFolder
from nbmapreduce.formats.write.remote import RemoteFile, RemoteFolder

Place = LocalFile | LocalFolder | RemoteFile | RemoteFolder

_CSV, _JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
FILE_SUFFIXES = {
    "csv": (*_CSV, ".txt"),
    "jsonl": _JSON,
    "parquet": (".parquet", ".pq"),
    "excel": (".xlsx",),
    "text": (".txt", ".log", *_CSV, *_JSON),  # lines can be in any of these formats
}
_CODECS = {suffix: codec for codec, suffix in COMPRESSION_SUFFIXES.items() if codec}


@dataclasses.dataclass(frozen=True)
class Target:
    format_name: str
    name: str = dataclasses.field(repr=False)  # a URL may hold secrets
    suffix: str  # the format's, such as ".csv" for "a.csv.gz"
    codec: str | None  # the compression that the last suffix names

    @classmethod
    def of(cls, format_name: str, path: PathName) -> "Target":
        name = path_text(path)
        plain = (name.partition("?")[0] if is_url(name) else name).lower()
        stem, suffix = os.path.splitext(plain)
        if codec := _CODECS.get(suffix):
            suffix = os.path.splitext(stem)[1]
        target = cls(format_name, name, suffix, codec)
        if codec and ARCHIVE_NAME.search(plain):
            raise UsageError(
                f"{target.shown} is named as an archive, which write_{format_name} does not make. "
                f"End the name in {FILE_SUFFIXES[format_name][0]}, or in no suffix for a folder."
            )
        other = next((kind for kind, known in FILE_SUFFIXES.items() if suffix in known), None)
        if other and suffix not in FILE_SUFFIXES[format_name]:
            raise UsageError(
                f"{target.shown} is named as another format than write_{format_name} writes. "
                f"Use write_{other}, or end the name in {FILE_SUFFIXES[format_name][0]}."
            )
        return target

    @classmethod
    def folder(cls, format_name: str, path: PathName) -> "Target":
        """A folder of parts, whatever its suffix."""
        return cls(format_name, path_text(path), "", None)

    @property
    def shown(self) -> str:
        return without_secrets(self.name)

    @property
    def is_file(self) -> bool:
        return bool(self.codec) or self.suffix in FILE_SUFFIXES[self.format_name]

    def compression(self, asked: str | None) -> str | None:
        """For a text format, whose readers know a file's compression by its name."""
        if not self.is_file or asked not in COMPRESSION_SUFFIXES:
            return asked
        if asked not in (None, self.codec):
            raise UsageError(
                f"Programs tell a file's compression by its name, and {self.shown} does not end in "
                f"{COMPRESSION_SUFFIXES[asked]}. Add that, or leave out compression={asked!r}."
            )
        return self.codec

    def place(self, overwrite: bool, storage_options: Mapping[str, Any] | None) -> Place:
        if not isinstance(overwrite, bool):
            raise UsageError(f"overwrite is True or False, not {overwrite!r}.")
        if is_url(self.name):
            remote = RemoteFile if self.is_file else RemoteFolder
            return remote(self.shown, self.name, overwrite, dict(storage_options or {}))
        local = LocalFile if self.is_file else LocalFolder
        return local(self.shown, os.path.realpath(self.name), overwrite)
