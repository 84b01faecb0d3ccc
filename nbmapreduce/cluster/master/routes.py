"""The master's own routes: control connections, large blobs, and files that a notebook has."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import msgspec
from msgspec import msgpack
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler, stream_request_body

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.channel import SAME_VERSION, UPGRADE, Outbox
from nbmapreduce.cluster.transport.framing import Arrived
from nbmapreduce.cluster.transport.web import Route, send_range

READ_SIZE = 16384  # Tornado clears a new buffer for each read, and most frames are small
_DECODERS: dict[str, msgpack.Decoder[Any]] = {
    "worker": msgpack.Decoder(list[protocol.FromWorker]),
    "client": msgpack.Decoder(list[protocol.FromClient]),
}


class Receiver(Protocol):
    """The part of the master that the routes pass their requests to."""

    blob_folder: Path

    def received(self, peer: "Control", messages: list[Any]) -> None: ...

    def closed(self, peer: "Control") -> None: ...

    async def ask_for_file(
        self, job_id: str, path: bytes, contents: bool
    ) -> protocol.FileAnswer | None: ...


class Control(RequestHandler):
    """The connection of one worker or notebook, over which all of its messages travel."""

    def initialize(self, master: Receiver, role: str) -> None:
        self.master, self.role = master, role
        self.name: str | None = None  # known from its hello until it is cut off
        self.outbox = Outbox(self._send, self.cut)
        self._rejected = False

    async def get(self) -> None:
        if self.request.headers.get("Upgrade") != UPGRADE["Upgrade"]:
            raise HTTPError(400, reason=SAME_VERSION)
        self.set_status(101)
        for name, value in UPGRADE.items():
            self.set_header(name, value)
        self.finish()
        self._stream = stream = self.detach()
        stream.set_nodelay(True)
        stream.read_chunk_size = READ_SIZE
        arrived = Arrived()
        try:
            while True:
                arrived.extend(await stream.read_bytes(READ_SIZE, partial=True))
                for frame in arrived.frames():
                    if not self._rejected:
                        self._hear(frame)
        except StreamClosedError:
            pass
        finally:
            stream.close()
            self.master.closed(self)

    def _send(self, data: bytes) -> None:
        with suppress(StreamClosedError):  # the reading side notices
            self._stream.write(data)

    def _hear(self, frame: bytearray) -> None:
        try:
            messages = _DECODERS[self.role].decode(frame)
        except msgspec.DecodeError as error:
            self.reject(
                f"The master cannot read this {self.role}'s messages ({error}). {SAME_VERSION}"
            )
            return
        try:
            self.master.received(self, messages)
        except Exception as error:  # dialling again would only repeat it, for ever
            self.reject(f"The master failed on a message from this {self.role}: {error!r}")
            self.log_exception(*sys.exc_info())

    def reject(self, reason: str) -> None:
        """The peer hangs up when it has read this. Closing here could lose the reason."""
        self._rejected = True
        self.outbox.send([protocol.Rejected(reason)])

    def cut(self) -> None:
        self.name = None
        self._stream.close()


@stream_request_body
class Blobs(RequestHandler):
    def initialize(self, folder: Path) -> None:
        self._folder = folder
        self._upload: BinaryIO | None = None
        self._error: OSError | None = None

    def data_received(self, chunk: bytes) -> None:
        if self.request.method != "PUT" or self._error:
            return
        try:
            if self._upload is None:
                self._upload = open(self._folder / self.path_args[0], "xb")  # noqa: SIM115
            self._upload.write(chunk)
            self._upload.flush()
        except OSError as error:
            self._error = error
            self.on_connection_close()

    def put(self, name: str) -> None:
        self.data_received(b"")
        if self._error:
            self.set_status(507)
            self.write(f"The master cannot write to {self._folder}: {self._error.strerror}.")
        elif self._upload:
            self._upload.close()
            self._upload = None

    def on_connection_close(self) -> None:
        if upload := self._upload:
            self._upload = None
            upload.raw.close()  # type: ignore[attr-defined]
            os.remove(upload.name)

    async def get(self, name: str) -> None:
        try:
            with open(self._folder / name, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                self.set_header("Content-Length", size)
                await send_range(self, file, 0, size)
        except FileNotFoundError:
            raise HTTPError(404) from None
        except StreamClosedError:
            pass

    def delete(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)

    def compute_etag(self) -> None:
        return None


class Files(RequestHandler):
    """Asks a job's notebook about one of its files, and to upload it if `contents` is given."""

    def initialize(self, master: Receiver) -> None:
        self._master = master

    async def post(self) -> None:
        try:
            job, path, contents = msgpack.decode(self.request.body, type=tuple[str, bytes, bool])
        except msgspec.DecodeError:
            raise HTTPError(400) from None
        answer = await self._master.ask_for_file(job, path, contents)
        if answer is None:
            raise HTTPError(503)
        self.write(msgpack.encode(answer))


def routes(master: Receiver) -> list[Route]:
    control: list[tuple[str, type[RequestHandler], dict[str, Any]]] = [
        (f"/control/{role}", Control, {"master": master, "role": role}) for role in _DECODERS
    ]
    return [
        *control,
        (r"/blobs/([0-9a-f]+)", Blobs, {"folder": master.blob_folder}),
        (r"/files", Files, {"master": master}),
    ]
