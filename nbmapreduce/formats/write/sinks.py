"""Writing a dataset to a folder of part files."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nbmapreduce.core.errors import MapReduceError, OutputError, UsageError
from nbmapreduce.core.seams.stages import Blob, new_id
from nbmapreduce.core.urls import is_url
from nbmapreduce.formats.files.paths import PathName, path_text, without_secrets
from nbmapreduce.formats.write.folders import LocalFolder
from nbmapreduce.formats.write.remote_folders import RemoteFolder
from nbmapreduce.formats.write.table_writers import CsvWriter, ParquetWriter
from nbmapreduce.formats.write.writers import JsonWriter, TextWriter, Writer
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import JobServices

WRITERS: dict[str, Any] = {
    "text": TextWriter,
    "jsonl": JsonWriter,
    "csv": CsvWriter,
    "parquet": ParquetWriter,
}
FEW_TO_MERGE = 16  # so many parts without records are quicker to write here than as a stage


class Segment(NamedTuple):
    name: str
    shape: Any


def file_sink(
    format_name: str,
    folder: PathName,
    overwrite: bool = False,
    *,
    storage_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> "FileSink":
    writer = WRITERS[format_name]
    known = [field.name for field in dataclasses.fields(writer)] + ["storage_options"]
    if unknown := options.keys() - known:
        raise UsageError(
            f"write_{format_name} has no option {min(unknown)!r}. "
            f"Its options are overwrite, {', '.join(known)}."
        )
    if not isinstance(overwrite, bool):
        raise UsageError(f"overwrite is True or False, not {overwrite!r}.")
    name = path_text(folder)
    shown = without_secrets(name)
    place: LocalFolder | RemoteFolder
    if is_url(name):
        place = RemoteFolder(shown, name, overwrite, dict(storage_options or {}))
    else:
        place = LocalFolder(shown, os.path.realpath(name), overwrite)
    return FileSink(f"write_{format_name}({shown!r})", place, writer(**options))


@dataclasses.dataclass(frozen=True)
class FileSink:
    label: str
    folder: LocalFolder | RemoteFolder
    writer: Writer

    @property
    def local_folder(self) -> str | None:
        if isinstance(self.folder, RemoteFolder):
            return None
        return self.folder.staging or os.path.dirname(self.folder.path)

    def begin(self, driver: JobServices, setup: Sequence[Blob]) -> None:
        with self._explained():
            self.folder.begin()

    def write(self, partition: int, attempt_id: str, batches: Iterable[Batch]) -> list[Segment]:
        names = (f"{partition}-{attempt_id}-{number}" for number in itertools.count())
        opened: list[str] = []

        def new_segment() -> Any:
            opened.append(next(names))
            return self.folder.open(opened[-1], "wb")

        shapes = self.writer.write(batches, new_segment)
        return list(map(Segment, opened, shapes))

    def commit(self, driver: JobServices, receipts: Sequence[list[Segment]]) -> list[str]:
        """Publish the output, and return the paths of its parts."""
        shape = self.writer.common_shape([s.shape for segments in receipts for s in segments])
        parts = dict(enumerate(receipts)) or {0: self.write(0, new_id(), [])}
        if isinstance(self.writer, CsvWriter):  # a header alone makes others guess wrong types
            parts = {i: segments for i, segments in parts.items() if segments} or {0: []}
        staged = {i: s[0].name for i, s in parts.items() if len(s) == 1 and s[0].shape == shape}
        unfit = {i: segments for i, segments in parts.items() if i not in staged}
        merge: Callable[[Any], str] = functools.partial(_merge, self, shape)
        folder = self.local_folder
        little = not any(unfit.values()) and len(unfit) <= FEW_TO_MERGE
        if little or (folder and not driver.executor.shares_folder(folder)):
            with self._explained():
                merged = list(map(merge, unfit.values()))
        else:
            merged = driver.parallel("align columns", merge, list(unfit.values()))
        staged.update(zip(unfit, merged, strict=True))
        digits = max(len(str(len(receipts) - 1)), 5)  # so that the names sort in order
        names = {f"part-{i:0{digits}}{self.writer.suffix}": staged[i] for i in sorted(staged)}
        with self._explained():
            self.folder.commit(names)
        separator = "/" if isinstance(self.folder, RemoteFolder) else os.sep
        return [self.folder.shown.rstrip(separator) + separator + name for name in names]

    def abort(self) -> None:
        self.folder.abort()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MapReduceError:
            raise
        except Exception as error:  # each file system has errors of its own
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise OutputError(f"Cannot write {self.folder.shown}: {reason}.") from error


def _merge(sink: FileSink, shape: Any, segments: Sequence[Segment]) -> str:
    name = f"merged-{new_id()}"
    openers = [functools.partial(sink.folder.open, segment.name, "rb") for segment in segments]
    with sink.folder.open(name, "wb") as output:
        sink.writer.merge(openers, shape, output)
    return name
