"""Reading a task's output: in place where its folder is in sight, otherwise from its worker."""

import os
import struct
from collections.abc import Iterator

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.protocol import OutputLocation
from nbmapreduce.cluster.transport.settings import HEARTBEAT_TIMEOUT
from nbmapreduce.core.seams.frames import filled_parts, read_frames

FRAME_LENGTH = struct.Struct("<Q")  # comes before each frame in a response
PATIENCE = HEARTBEAT_TIMEOUT + 2  # by then the master has given up on a silent worker too


def output_path(folder: str, attempt: int) -> str:
    return f"{folder}{os.sep}{attempt}.out"


class OutputReader:
    def __init__(self, access: Access) -> None:
        self.http = Http(access, timeout=PATIENCE)
        self._in_sight: dict[str, bool] = {}

    def frames(self, location: OutputLocation, attempt: int, part: int) -> Iterator[memoryview]:
        """Raises `OSError` if the output is gone. A worker's folder goes when the worker does."""
        if self._is_in_sight(location):
            try:
                yield from read_frames(output_path(location.folder, attempt), part)
                return
            except FileNotFoundError:  # a small result is in the worker's memory
                os.stat(location.folder)
        yield from self._fetch(f"{location.url}/outputs/{attempt}/{part}")

    def filled_parts(self, location: OutputLocation, attempt: int) -> bytes:
        if self._is_in_sight(location):
            try:
                return filled_parts(output_path(location.folder, attempt))
            except FileNotFoundError:
                os.stat(location.folder)
        return self.http.fetch("GET", f"{location.url}/outputs/{attempt}")

    def _is_in_sight(self, location: OutputLocation) -> bool:
        if location.folder not in self._in_sight:  # its name is random, so no other host has it
            self._in_sight[location.folder] = os.access(location.folder, os.R_OK | os.X_OK)
        return self._in_sight[location.folder]

    def _fetch(self, url: str) -> Iterator[memoryview]:
        with self.http.open("GET", url) as response:

            def exactly(count: int) -> bytes:
                data = response.read(count)
                if len(data) < count:
                    raise ConnectionError(f"The answer from {url} was cut short.")
                return data

            while response.length_remaining:
                (length,) = FRAME_LENGTH.unpack(exactly(FRAME_LENGTH.size))
                yield memoryview(exactly(length))
            response.read()  # an empty body counts as read only after this
