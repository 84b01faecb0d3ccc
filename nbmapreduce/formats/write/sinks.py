"""Writing a dataset to one file, or to a folder of parts, all or nothing."""

import dataclasses
import errno
import functools
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from nbmapreduce.core.errors import MapReduceError, OutputError
from nbmapreduce.core.seams.stages import Blob, new_id
from nbmapreduce.formats.write.excel import ExcelWriter, check_rows
from nbmapreduce.formats.write.layout import Layout
from nbmapreduce.formats.write.local import LocalFile, LocalPlace
from nbmapreduce.formats.write.remote import RemoteFile
from nbmapreduce.formats.write.table_writers import CsvWriter
from nbmapreduce.formats.write.targets import Place
from nbmapreduce.formats.write.writers import Notes, TextWriter, Writer
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import JobServices

FEW_TO_MERGE = 16  # so many parts without records are quicker to write here than as a stage
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class Segment(NamedTuple):
    name: str
    shape: Any


class Receipt(NamedTuple):
    parts: list[tuple[str, list[Segment]]]  # each with its folder, such as "year=2024/"
    notes: Notes


@dataclasses.dataclass(frozen=True)
class FileSink:
    verb: str
    place: Place
    writer: Writer
    empty_parts: bool = True  # whether a partition without records gets a file
    layout: Layout = dataclasses.field(default_factory=Layout)

    @property
    def label(self) -> str:
        return f"{self.verb}({self.place.shown!r})"

    @property
    def local_folder(self) -> str | None:
        if isinstance(self.place, LocalPlace):
            return self.place.staging or os.path.dirname(self.place.path)
        return None

    def begin(self, driver: JobServices, setup: Sequence[Blob]) -> None:
        driver.defer(self.abort)  # even if an interrupt comes before the first task
        with self._explained():
            self.place.begin()

    def write(self, partition: int, attempt_id: str, batches: Iterable[Batch]) -> Receipt:
        names = (f"{partition}-{attempt_id}-{number}" for number in itertools.count())
        opened: list[str] = []
        upstream: list[OSError] = []  # which is about another disk than the output's
        receipt = Receipt([], Notes())

        def new_segment() -> Any:
            opened.append(next(names))
            return self.place.open(opened[-1], "wb")

        def counted() -> Iterator[Batch]:
            try:
                for batch in batches:
                    receipt.notes.records += len(batch)
                    yield batch
            except OSError as error:
                upstream.append(error)
                raise

        with self.naming_a_full_disk(upstream):
            for folder, some in self.layout.arrange(counted(), receipt.notes):
                shapes = self.writer.write(some, new_segment, receipt.notes)
                receipt.parts.append((folder, list(map(Segment, opened, shapes))))
                opened.clear()
        return receipt

    def commit(self, driver: JobServices, receipts: Sequence[Receipt]) -> list[str]:
        """Publish the output, and return the paths of its files."""
        notes = Notes()
        for receipt in receipts:
            notes.add(receipt.notes)
        self.layout.check(notes)
        if isinstance(self.writer, ExcelWriter):
            check_rows(notes.records)
        segments = [segment for r in receipts for _, part in r.parts for segment in part]
        shape = self.writer.common_shape([segment.shape for segment in segments])
        if isinstance(self.place, LocalFile | RemoteFile):
            with self._explained():
                self.place.commit(_merge(self, shape, segments))
            paths = [self.place.shown]
        else:
            parts = self._aligned(driver, self._parts(receipts), shape)
            with self._explained():
                self.place.commit(parts)
            separator = os.sep if isinstance(self.place, LocalPlace) else "/"
            folder = self.place.shown.rstrip(separator) + separator
            paths = [folder + name.replace("/", separator) for name in parts]
        for notice in itertools.chain(self.layout.notices(notes), self._csv_notices(notes, shape)):
            driver.notice(f"{self.place.shown}: {notice}")
        return paths

    def _parts(self, receipts: Sequence[Receipt]) -> dict[str, list[Segment]]:
        """The segments of each part, by its name."""
        folders: dict[str, dict[int, list[Segment]]] = defaultdict(dict)
        for partition, receipt in enumerate(receipts):
            for folder, segments in receipt.parts:
                if receipt.notes.records or self.empty_parts:
                    folders[folder][len(folders[folder]) if folder else partition] = segments
        # Readers refuse a folder with no data file, so only Hadoop's lazy text is left without.
        if not folders and (self.empty_parts or type(self.writer) is not TextWriter):
            folders[""][0] = []
        parts = {}
        for folder, numbered in sorted(folders.items()):
            digits = max(len(str(max(numbered))), 5)  # so that the names sort in order
            for number, segments in numbered.items():
                parts[f"{folder}part-{number:0{digits}}{self.writer.suffix}"] = segments
        return parts

    def _aligned(
        self, driver: JobServices, parts: dict[str, list[Segment]], shape: Any
    ) -> dict[str, str]:
        """For each part, one staged file in the shape of the whole output."""
        staged = {n: s[0].name for n, s in parts.items() if len(s) == 1 and s[0].shape == shape}
        unfit = {name: segments for name, segments in parts.items() if name not in staged}
        merge: Callable[[Any], str] = functools.partial(_merge, self, shape)
        folder = self.local_folder
        little = not any(unfit.values()) and len(unfit) <= FEW_TO_MERGE
        if little or (folder and not driver.executor.shares_folder(folder)):
            with self._explained():
                merged = list(map(merge, unfit.values()))
        else:
            merged = driver.parallel("align columns", merge, list(unfit.values()))
        staged.update(zip(unfit, merged, strict=True))
        return {name: staged[name] for name in parts}

    def _csv_notices(self, notes: Notes, shape: Any) -> Iterator[str]:
        if count := notes.empty_rows:
            yield (
                f'{count:,} {"row is" if count == 1 else "rows are"} all None, and got "" as the '
                'first cell, so that no reader skips it. Polars needs null_values="" to read None.'
            )
        if not isinstance(self.writer, CsvWriter) or self.writer.spreadsheet is not None:
            return
        headers = Counter(filter(self.writer.is_guarded, shape))
        if guarded := headers + notes.guarded:
            count, columns = guarded.total(), ", ".join(map(repr, list(guarded)[:5]))
            yield (
                f"{count:,} {'cell' if count == 1 else 'cells'} (in {columns}"
                f"{', ...' * (len(guarded) > 5)}) would run as a formula in a spreadsheet, and got "
                "a ' in front. Pass spreadsheet=False to write every cell exactly."
            )

    def abort(self) -> None:
        self.place.abort()

    @contextmanager
    def naming_a_full_disk(self, others: Sequence[OSError] = ()) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _NO_ROOM or error in others:
                raise
            raise OutputError(
                f"The disk that holds {self.place.shown} is full, so nothing there was changed. "
                "Free some space on it, or write to another disk."
            ) from None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self.naming_a_full_disk():
                yield
        except MapReduceError:
            raise
        except Exception as error:  # each file system has errors of its own
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise OutputError(f"Cannot write {self.place.shown}: {reason}.") from error


def _merge(sink: FileSink, shape: Any, segments: Sequence[Segment]) -> str:
    name = f"merged-{new_id()}"
    written = [(functools.partial(sink.place.open, s.name, "rb"), s.shape) for s in segments]
    with sink.naming_a_full_disk(), sink.place.open(name, "wb") as output:
        sink.writer.merge(written, shape, output)
    return name
