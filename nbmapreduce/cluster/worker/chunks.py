"""A worker serves its volumes. Disk work runs on threads, since heartbeats share the event loop."""

import asyncio
import os
import re
import socket
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from tornado.web import RequestHandler

from nbmapreduce.cluster.transport.addresses import CopyOrder, VolumeOffer, WorkerProcess
from nbmapreduce.cluster.transport.web import Route
from nbmapreduce.cluster.worker.service import WorkerPort, WorkerService
from nbmapreduce.storage.volumes.layout import VOLUMES, VolumeInfo
from nbmapreduce.storage.volumes.volume import FolderVolume, checksum, is_name


class ChunkService(WorkerService):
    name = "storage"

    def __init__(self, worker: WorkerPort) -> None:
        super().__init__(worker)
        self._store: str | None = None
        # A volume keeps its name when its worker comes back under another one.
        self._folders = {
            "v" + checksum(os.fsencode(f"{socket.gethostname()} {folder}"))[:8]: folder
            for folder in map(os.path.realpath, worker.settings.volumes)
        }

    def routes(self) -> Sequence[Route]:
        return [(r"/storage/([^/]+)/(entries|files|checksum|copy)/(.+)", _Files, {"service": self})]

    def connected(self) -> None:
        settings = self.worker.settings
        host = WorkerProcess(socket.gethostname(), os.getpid(), settings.folder)
        offer = VolumeOffer(host, self._folders)
        self.worker.tell_master(self.name, msgspec.json.encode(offer))

    def received(self, payload: bytes) -> None:
        """The folder of the master's store, for a worker that brought no volume."""
        self._store = os.fsdecode(payload)

    def volume(self, name: str) -> FolderVolume | None:
        if name in self._folders:
            return FolderVolume(VolumeInfo(name, folder=self._folders[name]))
        if self._store and re.fullmatch("[0-9]+", name):
            return FolderVolume(VolumeInfo(name, folder=os.path.join(self._store, VOLUMES, name)))
        return None


class _Files(RequestHandler):
    def initialize(self, service: ChunkService) -> None:
        self._service = service

    def prepare(self) -> None:
        volume_name, _, name = self.path_args
        volume = self._service.volume(volume_name)
        if volume is None or not is_name(name):
            self._refuse(
                403, "This worker has no such volume, or that is no name of a stored file."
            )
        else:
            self._volume = volume

    def compute_etag(self) -> None:
        return None

    def _refuse(self, status: int, text: str) -> None:
        self.set_status(status)
        self.set_header("Content-Type", "text/plain")
        self.finish(text.encode(errors="backslashreplace"))

    async def _answer(self, work: Callable[..., Any], *arguments: Any) -> None:
        try:
            body = await asyncio.to_thread(work, *arguments)
        except OSError as error:
            status = {FileNotFoundError: 404, FileExistsError: 412}.get(type(error), 500)
            self._refuse(status, str(error))
        else:
            self.set_header("Content-Type", "application/octet-stream")
            self.finish(body)

    async def get(self, _: str, action: str, name: str) -> None:
        if action == "entries":
            await self._answer(lambda: msgspec.json.encode(self._volume.entries(name)))
        elif action == "checksum":
            await self._answer(self._volume.checksum, name)
        else:
            wanted = re.fullmatch(
                r"bytes=(\d{1,18})-(\d{1,18})", self.request.headers.get("Range", "")
            )
            self.set_status(206 if wanted else 200)
            part = slice(int(wanted[1]), int(wanted[2]) + 1) if wanted else slice(None)
            await self._answer(lambda: bytes(memoryview(self._volume.read(name))[part]))

    async def put(self, _: str, action: str, name: str) -> None:
        only_if_absent = self.request.headers.get("If-None-Match") == "*"
        write = self._volume.create if only_if_absent else self._volume.replace
        await self._answer(write, name, self.request.body)

    async def delete(self, _: str, action: str, name: str) -> None:
        await self._answer(self._volume.delete, name)

    async def post(self, _: str, action: str, name: str) -> None:
        # Slow to import, and only repairs need it.
        from nbmapreduce.cluster.transport.volumes import WorkerVolume

        try:
            order = msgspec.json.decode(self.request.body, type=CopyOrder)
        except msgspec.DecodeError as error:
            self._refuse(400, f"That is not an order to copy a chunk: {error}")
            return
        source = WorkerVolume(order.source, self._service.worker.http)
        await self._answer(self._volume.copy_from, source, name, order.checksum)
