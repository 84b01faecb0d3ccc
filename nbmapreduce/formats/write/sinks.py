"""Writing a dataset to one file, or to a folder of parts, all or nothing."""

import dataclasses
import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nbmapreduce.core.errors import MapReduceError, OutputError
from nbmapreduce.core.seams.stages import Blob, new_id
from nbmapreduce.formats.write.local import LocalFile, LocalPlace
from nbmapreduce.formats.write.remote import RemoteFile
from nbmapreduce.formats.write.table_writers import CsvWriter
from nbmapreduce.formats.write.targets import Place
from nbmapreduce.formats.write.writers import Notes, Writer
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import JobServices

FEW_TO_MERGE = 16  # so many parts without records are quicker to write here than as a stage


class Segment(NamedTuple):
    name: str
    shape: Any


class Receipt(NamedTuple):
    segments: list[Segment]
    notes: Notes


@dataclasses.dataclass(frozen=True)
class FileSink:
    verb: str
    place: Place
    writer: Writer
    empty_parts: bool = True  # whether a partition without records gets a file

    @property
    def label(self) -> str:
        return f"{self.verb}({self.place.shown!r})"

    @property
    def local_folder(self) -> str | None:
        if isinstance(self.place, LocalPlace):
            return self.place.staging or os.path.dirname(self.place.path)
        return None

    def begin(self, driver: JobServices, setup: Sequence[Blob]) -> None:
        with self._explained():
            self.place.begin()

    def write(self, partition: int, attempt_id: str, batches: Iterable[Batch]) -> Receipt:
        names = (f"{partition}-{attempt_id}-{number}" for number in itertools.count())
        opened: list[str] = []
        notes = Notes()

        def new_segment() -> Any:
            opened.append(next(names))
            return self.place.open(opened[-1], "wb")

        def counted(batch: Batch) -> Batch:
            notes.records += len(batch)
            return batch

        shapes = self.writer.write(map(counted, batches), new_segment, notes)
        return Receipt(list(map(Segment, opened, shapes)), notes)

    def commit(self, driver: JobServices, receipts: Sequence[Receipt]) -> list[str]:
        """Publish the output, and return the paths of its files."""
        receipts = receipts or [self.write(0, new_id(), [])]
        segments = [segment for receipt in receipts for segment in receipt.segments]
        shape = self.writer.common_shape([segment.shape for segment in segments])
        if isinstance(self.place, LocalFile | RemoteFile):
            with self._explained():
                self.place.commit(_merge(self, shape, segments))
            paths = [self.place.shown]
        else:
            parts = self._parts(driver, receipts, shape)
            with self._explained():
                self.place.commit(parts)
            separator = os.sep if isinstance(self.place, LocalPlace) else "/"
            paths = [self.place.shown.rstrip(separator) + separator + name for name in parts]
        self._report_guards(driver, receipts, shape)
        return paths

    def _parts(
        self, driver: JobServices, receipts: Sequence[Receipt], shape: Any
    ) -> dict[str, str]:
        """The staged file for each part's name."""
        parts = {
            i: r.segments for i, r in enumerate(receipts) if r.notes.records or self.empty_parts
        }
        if isinstance(self.writer, CsvWriter):
            parts = parts or {0: []}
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
        return {f"part-{i:0{digits}}{self.writer.suffix}": staged[i] for i in sorted(staged)}

    def _report_guards(self, driver: JobServices, receipts: Sequence[Receipt], shape: Any) -> None:
        if not isinstance(self.writer, CsvWriter) or self.writer.spreadsheet is not None:
            return
        headers = Counter({name: self.writer.guarded([name])[1] for name in shape})
        if guarded := sum((receipt.notes.guarded for receipt in receipts), +headers):
            count, columns = guarded.total(), ", ".join(map(repr, list(guarded)[:5]))
            driver.notice(
                f"{self.place.shown}: {count:,} {'cell' if count == 1 else 'cells'} (in {columns}"
                f"{', ...' * (len(guarded) > 5)}) would run as a formula in a spreadsheet, and got "
                "a ' in front. Pass spreadsheet=False to write every cell exactly."
            )

    def abort(self) -> None:
        self.place.abort()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MapReduceError:
            raise
        except Exception as error:  # each file system has errors of its own
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise OutputError(f"Cannot write {self.place.shown}: {reason}.") from error


def _merge(sink: FileSink, shape: Any, segments: Sequence[Segment]) -> str:
    name = f"merged-{new_id()}"
    written = [(functools.partial(sink.place.open, s.name, "rb"), s.shape) for s in segments]
    with sink.place.open(name, "wb") as output:
        sink.writer.merge(written, shape, output)
    return name
