"""What a task process provides to the task that it runs."""

import copy
import errno
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import msgpack

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.outputs import OutputReader, output_path
from nbmapreduce.cluster.worker.ipc import SharedPage, SlotSettings, StoodAside
from nbmapreduce.cluster.worker.notebook_files import NotebookFiles
from nbmapreduce.core.mapping import read_blob
from nbmapreduce.core.seams.frames import MANY_OUTPUTS, FrameWriter, LateFile, PartTable
from nbmapreduce.core.seams.tasks import InputLost, Progress, Report, Suspect, TaskSpec

if TYPE_CHECKING:
    from typing_extensions import Buffer

_decode_sources = msgpack.Decoder(protocol.Sources).decode
KEPT_TABLES = 4  # a join reads two stages, and two jobs may take turns


class Stopped(BaseException):
    """The master no longer wants this attempt."""


class SlotHost:
    """The `TaskHost` of a task process, for its whole life. `given` points it at each task."""

    owns_process = True
    is_dropped = False  # for one of several attempts, since the page would stop them all

    def __init__(self, settings: SlotSettings, send: Callable[[protocol.Message], None]) -> None:
        self.memory = settings.worker.memory
        self.scratch = settings.spills
        # Not its parents: a process that outlived its worker must not bring their folders back.
        Path(self.scratch).mkdir(exist_ok=True)
        self._blobs: dict[str, protocol.BlobData] = {}
        self._settings, self._send = settings, send
        self._page = SharedPage(settings.page)
        self._http = Http(settings.worker.access)
        self._outputs = OutputReader(settings.worker.access)
        self._kept_table = lru_cache(KEPT_TABLES)(self._part_table)
        self._files = NotebookFiles(self._http.access, settings.outputs)

    def given(self, assignment: protocol.Assign) -> "SlotHost":
        """The host for this attempt: a copy, if others may run beside it."""
        self._assignment = assignment
        known = self._blobs | {blob.id: blob for blob in assignment.blobs}
        self._blobs = {blob_id: known[blob_id] for blob_id in assignment.needs}
        return copy.copy(self) if assignment.waits else self

    def attempt(self, run: Callable[[TaskSpec, "SlotHost"], Report]) -> tuple[Report, bytes | None]:
        """The report, and the output if that is to go with it."""
        path = output_path(self._settings.outputs, self._assignment.attempt)
        file = LateFile(
            self._assignment.in_report,
            lambda: open(path, "wb", io.DEFAULT_BUFFER_SIZE),  # noqa: SIM115
        )
        self._writer = FrameWriter(file)
        try:
            report = run(self._assignment.spec, self)
            if report.failure:
                return report, None
            self._writer.finish()
            return report, file.finish()
        except OSError as error:
            raise self._explained(error) from None
        finally:
            file.close()

    def blob(self, blob_id: str) -> bytes:
        blob = self._blobs[blob_id]
        if blob.file is None:
            return blob.data or b""
        with open(blob.file, "rb") as file:
            return read_blob(file)

    @property
    def has_large_blobs(self) -> bool:
        return any(blob.file for blob in self._blobs.values())

    def read(self, link: int, part: int) -> Iterator["Buffer"]:
        if link not in self._assignment.inputs:
            return
        sources = _decode_sources(encoded := bytes(self._assignment.inputs[link]))
        table = self._kept_table if len(sources.outputs) >= MANY_OUTPUTS else self._part_table
        for position in table(encoded).outputs_with(part):
            with self._reading(sources, position) as (location, output):
                yield from self._outputs.frames(location, output, part)

    def _part_table(self, encoded: bytes) -> PartTable:
        sources = _decode_sources(encoded)

        def filled_parts(position: int) -> bytes:
            with self._reading(sources, position) as (location, output):
                return self._outputs.filled_parts(location, output)

        return PartTable(len(sources.outputs), filled_parts)

    @contextmanager
    def _reading(
        self, sources: protocol.Sources, position: int
    ) -> Iterator[tuple[protocol.OutputLocation, int]]:
        self._check()
        location, output = sources.outputs[position]
        try:
            yield sources.locations[location], output
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise  # the trouble is here, and computing the input again would not end it
            raise InputLost(sources.stage, sources.first + position) from error

    def write(self, part: int, frame: "Buffer") -> None:
        self._check()
        try:
            self._writer.write(part, frame)
        except OSError as error:
            raise self._explained(error) from None

    def progress(self, progress: Progress) -> None:
        self._check()
        self._send(protocol.Progressed(self._assignment.attempt, progress))

    def mark(self, suspect: Suspect | None) -> None:
        self._page.mark(suspect)

    def stand_aside(self) -> None:
        self._send(StoodAside(self._assignment.attempt))

    def local_path(self, path: str) -> str:
        if self._assignment.sees_client_files:
            return path
        try:
            return self._files.local_path(self._assignment.spec.job, path)
        except OSError as error:
            raise self._explained(error) from None

    def chunks(self) -> Any:
        return self._chunks

    @cached_property
    def _chunks(self) -> Any:
        from nbmapreduce.cluster.transport.volumes import task_chunks

        return task_chunks(self._http, self._settings.worker)

    def _check(self) -> None:
        if self.is_dropped or self._page.asked_to_stop(self._assignment.attempt):
            raise Stopped

    def _explained(self, error: OSError) -> OSError:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            return error
        worker = self._settings.worker
        return OSError(
            error.errno,
            f"The disk that holds {worker.name}'s scratch folder, {worker.scratch}, is full. "
            "Free some space, uncache() datasets, or give a larger disk as scratch",
        )
