"""One WebSocket to the master: batching on both ends, and dialling again on the peer's."""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec import msgpack
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.iostream import StreamClosedError
from tornado.websocket import WebSocketClientConnection, WebSocketError, websocket_connect

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.settings import RESTING_PACE
from nbmapreduce.cluster.transport.web import UNLIMITED
from nbmapreduce.core.errors import ClusterError

LINGER = 0.005  # news that nobody waits for shares a frame with what comes next
READ_SIZE = 16384  # Tornado clears a new buffer for each read, and most frames are small
DIAL_SECONDS = 10.0
MAX_PAUSE = 1.0  # between failed dials


class Outbox:
    def __init__(
        self, write: Callable[[bytes, bool], "asyncio.Future[None]"], cut: Callable[[], None]
    ) -> None:
        self._write, self.cut = write, cut
        self._messages: list[protocol.Message] = []
        self._timer: asyncio.TimerHandle | None = None

    def send(self, messages: Iterable[protocol.Message], now: bool = True) -> None:
        self._messages += messages
        if now:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LINGER, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        messages, self._messages = self._messages, []
        if messages:
            # The reading side notices a closed connection, and the next hello repairs the loss.
            with suppress(WebSocketError, StreamClosedError):
                written = self._write(protocol.encode(messages), True)
                written.add_done_callback(lambda done: done.cancelled() or done.exception())


class Peer(Protocol):
    def connected(self, outbox: Outbox, own_address: str) -> None:
        """Say hello."""

    def received(self, messages: list[Any]) -> None: ...

    def disconnected(self) -> None: ...

    def beat(self) -> None: ...

    def unreachable(self, error: Exception, seconds: float) -> None:
        """A dial failed, `seconds` into the outage. Raise to give up."""


class Uplink:
    """A worker's or a client's connection, kept up until the master or the peer gives up."""

    def __init__(self, access: Access, role: str, incoming: object, peer: Peer) -> None:
        self._access, self._role, self._peer = access, role, peer
        self._decode = msgpack.Decoder(list[incoming]).decode  # type: ignore[valid-type]
        self._beat_seconds, self._silence_seconds = 1.0, 3 * DIAL_SECONDS
        self._unanswered = 0  # counted in beats, which unlike the clock stop while we sleep
        self._beating: asyncio.Future[None]

    async def run(self) -> None:
        """Raises `ClusterError` if the master refuses this peer."""
        while True:
            connection = await self._dial()
            outbox = Outbox(connection.write_message, partial(_cut, connection))
            self._beating = asyncio.ensure_future(self._beat(connection, outbox, resting=False))
            try:
                assert connection.protocol and connection.protocol.stream
                connection.protocol.set_nodelay(True)
                connection.protocol.stream.read_chunk_size = READ_SIZE
                if stream := connection.protocol.stream.socket:
                    self._peer.connected(outbox, stream.getsockname()[0])
                    await self._listen(connection, outbox)
            finally:
                self._beating.cancel()
                _cut(connection)
                connection.close()
                self._peer.disconnected()

    async def _dial(self) -> WebSocketClientConnection:
        url = self._access.url
        began, pause = time.monotonic(), 0.02
        while True:
            request = HTTPRequest(
                f"ws{url.removeprefix('http')}/control/{self._role}",
                headers=self._access.headers,
                ssl_options=self._access.tls(),
                connect_timeout=DIAL_SECONDS,
                request_timeout=DIAL_SECONDS,
            )
            try:
                return await websocket_connect(request, max_message_size=UNLIMITED)
            except (OSError, HTTPClientError, WebSocketError) as error:
                cause = getattr(error, "real_error", None) or error
                if (
                    isinstance(cause, ssl.SSLCertVerificationError)
                    or getattr(error, "code", 0) == 401
                ):
                    raise ClusterError(
                        f"The master at {url} is not the one that wrote this connection file: "
                        "its token or certificate differs. Copy the master's current file."
                    ) from None
                self._peer.unreachable(cause, time.monotonic() - began)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE)

    async def _listen(self, connection: WebSocketClientConnection, outbox: Outbox) -> None:
        while isinstance(frame := await connection.read_message(), bytes):
            self._unanswered = 0
            messages: list[Any] = self._decode(frame)
            for message in messages:
                if isinstance(message, protocol.Rejected):
                    raise ClusterError(message.reason)
                if isinstance(message, protocol.WorkerWelcome | protocol.ClientWelcome):
                    self._beat_seconds = message.beat_seconds
                    self._silence_seconds = message.silence_seconds
                elif isinstance(message, protocol.Pace):
                    self._beating.cancel()
                    beats = self._beat(connection, outbox, message.resting)
                    self._beating = asyncio.ensure_future(beats)
            self._peer.received(messages)

    async def _beat(
        self, connection: WebSocketClientConnection, outbox: Outbox, resting: bool
    ) -> None:
        self._unanswered = 0
        pause = 0.05  # the welcome will soon say how often to beat
        while self._unanswered * self._beat_seconds < self._silence_seconds:
            await asyncio.sleep(pause)
            pause = self._beat_seconds * (RESTING_PACE if resting else 1)
            self._unanswered += 1
            outbox.send([protocol.Beat()])
            self._peer.beat()
        _cut(connection)


def _cut(connection: WebSocketClientConnection) -> None:
    """A polite close would wait for an answer that may never come."""
    if connection.protocol and connection.protocol.stream:
        connection.protocol.stream.close()
