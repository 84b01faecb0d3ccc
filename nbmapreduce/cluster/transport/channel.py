"""One connection to the master: batching on both ends, and dialling again on the peer's.

It begins as an HTTP request, which shows the token, and is then upgraded to carry frames.
"""

import asyncio
import ssl
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol
from urllib.parse import urlsplit

from msgspec import msgpack

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.framing import Arrived, framed
from nbmapreduce.cluster.transport.settings import RESTING_PACE
from nbmapreduce.core.errors import ClusterError

UPGRADE = {"Connection": "Upgrade", "Upgrade": "nbmapreduce"}
SAME_VERSION = "Install the same version of nbmapreduce on every host."
LINGER = 0.005  # news that nobody waits for shares a frame with what comes next
DIAL_SECONDS = 10.0
MAX_PAUSE = 1.0  # between failed dials


class Receiving(asyncio.BufferedProtocol):
    """A plain `Protocol` would have asyncio map and unmap 256 KB for each read."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport | None = None
        self.arrived, self._landing = Arrived(), memoryview(bytearray(65536))

    def received(self) -> None:
        """More has `arrived`."""

    def write(self, data: bytes) -> None:
        """The reading side notices a closed connection."""
        if self.transport and not self.transport.is_closing():
            self.transport.write(data)

    def cut(self) -> None:
        """A polite close would wait for an answer that may never come."""
        if self.transport:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self.transport = transport

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._landing

    def buffer_updated(self, nbytes: int) -> None:
        self.arrived.extend(self._landing[:nbytes])
        self.received()


class Outbox:
    def __init__(self, write: Callable[[bytes], None], cut: Callable[[], None]) -> None:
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
            self._write(framed(messages))  # if it is lost, the next hello repairs that


class Peer(Protocol):
    def connected(self, outbox: Outbox, own_address: str) -> None:
        """Say hello."""

    def received(self, messages: list[Any]) -> None: ...

    def disconnected(self) -> None: ...

    def beat(self) -> None: ...

    def unreachable(self, error: Exception, seconds: float) -> None:
        """A dial failed, `seconds` into the outage. Raise to give up."""


class _Connection(Receiving):
    def __init__(self) -> None:
        super().__init__()
        self.hear: Callable[[bytearray], None] = lambda frame: None
        loop = asyncio.get_running_loop()
        self.status: asyncio.Future[str] = loop.create_future()  # of the request, such as "101"
        self.ended: asyncio.Future[Exception | None] = loop.create_future()  # what `hear` raised

    def received(self) -> None:
        if not self.status.done():
            head, complete, _ = self.arrived.partition(b"\r\n\r\n")
            if complete:
                self.arrived.clear()  # the master sends no frame before our hello
                self.status.set_result(head.partition(b" ")[2][:3].decode(errors="replace"))
            return
        try:
            for frame in self.arrived.frames():
                self.hear(frame)
        except Exception as error:
            self._end(error)
            self.cut()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.status.done():
            self.status.set_result("")
        self._end(None)

    def _end(self, error: Exception | None) -> None:
        self.hear = lambda frame: None
        if not self.ended.done():
            self.ended.set_result(error)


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
            outbox = Outbox(connection.write, connection.cut)
            connection.hear = partial(self._hear, outbox)
            self._beating = asyncio.ensure_future(self._beat(outbox, resting=False))
            try:
                assert connection.transport
                if not connection.transport.is_closing():
                    self._peer.connected(outbox, connection.transport.get_extra_info("sockname")[0])
                if error := await connection.ended:
                    raise error
            finally:
                self._beating.cancel()
                connection.cut()
                self._peer.disconnected()

    async def _dial(self) -> _Connection:
        began, pause = time.monotonic(), 0.02
        while True:
            connection = _Connection()
            upgrading = asyncio.ensure_future(self._upgrade(connection))
            try:
                # `asyncio.timeout` fails on Python 3.14 in a notebook that uses nest_asyncio.
                await asyncio.wait([upgrading], timeout=DIAL_SECONDS)
                if not upgrading.done():
                    raise TimeoutError
                upgrading.result()
                return connection
            except BaseException as error:
                upgrading.cancel()
                connection.cut()
                if not isinstance(error, OSError):
                    raise
                cause = error if str(error) else OSError(type(error).__name__)
                self._peer.unreachable(cause, time.monotonic() - began)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE)

    async def _upgrade(self, connection: _Connection) -> None:
        url = self._access.url
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        headers = {"Host": parts.netloc} | UPGRADE | self._access.headers
        lines = [
            f"GET {parts.path}/control/{self._role} HTTP/1.1",
            *map(": ".join, headers.items()),
        ]
        another = ClusterError(
            f"The master at {url} is not the one that wrote this connection file: "
            "its token or certificate differs. Copy the master's current file."
        )
        tls = (self._access.tls() or True) if parts.scheme == "https" else None
        try:
            await asyncio.get_running_loop().create_connection(
                lambda: connection, parts.hostname or "", port, ssl=tls
            )
        except ssl.SSLCertVerificationError:
            raise another from None
        connection.write("\r\n".join([*lines, "", ""]).encode())
        match status := await connection.status:
            case "401":
                raise another
            case "400":
                raise ClusterError(f"The master at {url} has another protocol. {SAME_VERSION}")
            case _ if status != "101":
                raise ConnectionResetError(f"HTTP {status}" if status else "It hung up")

    def _hear(self, outbox: Outbox, frame: bytearray) -> None:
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
                self._beating = asyncio.ensure_future(self._beat(outbox, message.resting))
        self._peer.received(messages)

    async def _beat(self, outbox: Outbox, resting: bool) -> None:
        self._unanswered = 0
        pause = 0.05  # the welcome will soon say how often to beat
        while self._unanswered * self._beat_seconds < self._silence_seconds:
            await asyncio.sleep(pause)
            pause = self._beat_seconds * (RESTING_PACE if resting else 1)
            self._unanswered += 1
            outbox.send([protocol.Beat()])
            self._peer.beat()
        outbox.cut()
