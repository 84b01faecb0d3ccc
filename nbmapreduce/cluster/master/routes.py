"""The master's own routes: control connections, large blobs, and files that a notebook has."""

import os
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import msgspec
from msgspec import msgpack
from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler, stream_request_body
from tornado.websocket import WebSocketHandler

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.channel import READ_SIZE, Outbox
from nbmapreduce.cluster.transport.web import Route, send_range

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


class Control(WebSocketHandler):
    """The connection of one worker or notebook, over which all of its messages travel."""

    def initialize(self, master: Receiver, role: str) -> None:
        self.master, self.role = master, role
        self.name: str | None = None  # known from its hello until it is cut off
        self.outbox = Outbox(self.write_message, self.cut)

    def open(self, *args: str, **kwargs: str) -> None:
        self.set_nodelay(True)
        assert self.ws_connection and self.ws_connection.stream
        self.ws_connection.stream.read_chunk_size = READ_SIZE

    def on_message(self, message: str | bytes) -> None:
        try:
            messages = _DECODERS[self.role].decode(message if isinstance(message, bytes) else b"")
        except msgspec.DecodeError as error:
            self.reject(
                f"The master cannot read this {self.role}'s messages ({error}). "
                "Install the same version of nbmapreduce on every host."
            )
            return
        try:
            self.master.received(self, messages)
        except Exception as error:  # dialling again would only repeat it, for ever
            self.reject(f"The master failed on a message from this {self.role}: {error!r}")
            raise

    def on_close(self) -> None:
        self.master.closed(self)

    def reject(self, reason: str) -> None:
        self.outbox.send([protocol.Rejected(reason)])
        self.close()

    def cut(self) -> None:
        self.name = None
        if self.ws_connection and self.ws_connection.stream:
            self.ws_connection.stream.close()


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
