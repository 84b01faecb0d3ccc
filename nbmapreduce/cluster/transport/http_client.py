"""Blocking requests that carry a cluster's token, over connections that urllib3 keeps."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from nbmapreduce.cluster.transport.access import Access

if TYPE_CHECKING:  # slow to import, and a small job on one host makes no request
    from urllib3 import BaseHTTPResponse, HTTPConnectionPool

BLOCK = 1 << 20  # bodies stream fastest in pieces of about this size
REQUEST_SECONDS = 20.0  # of silence
KEPT_CONNECTIONS = 64  # per server; more than we have threads, since urllib3 warns of any beyond

Body = bytes | memoryview | Iterable[bytes | memoryview] | None


class Refused(OSError):
    """An answer other than success."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status} {text}")
        self.status, self.text = status, text


class Http:
    """Blocking requests to a cluster's servers over kept connections. Safe from any thread.

    Every failure is an `OSError`; `Refused` is the one for an answer that is not a success.
    """

    def __init__(self, access: Access, timeout: float = REQUEST_SECONDS) -> None:
        self.access = access
        self._timeout = timeout
        self._pools: dict[str, HTTPConnectionPool] = {}  # by host and port

    @contextmanager
    def open(
        self, method: str, url: str, body: Body = None, headers: Mapping[str, str] | None = None
    ) -> Iterator["BaseHTTPResponse"]:
        """The response as a stream. A `url` that starts with / is the master's."""
        from urllib3.exceptions import HTTPError

        parts = urlsplit(self.access.url + url if url.startswith("/") else url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        headers = {**self.access.headers, **(headers or {})}
        try:
            response = self._send(parts.netloc, method, target, body, headers)
            try:
                if response.status >= 300:
                    raise Refused(response.status, response.read().decode(errors="replace"))
                yield response
            finally:
                response.close()  # one that was read to its end is back in the pool by now
                response.release_conn()
        except HTTPError as error:
            raise _as_os_error(error, parts.netloc) from None

    def fetch(
        self, method: str, url: str, body: Body = None, headers: Mapping[str, str] | None = None
    ) -> bytes:
        with self.open(method, url, body, headers) as response:
            return response.read()

    def download(self, url: str, path: str, mtime_ns: int | None = None) -> None:
        """`path` appears whole, or not at all."""
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(path))
        try:
            with open(handle, "wb") as file, self.open("GET", url) as response:
                while block := response.read(BLOCK):
                    file.write(block)
            if mtime_ns is not None:
                os.utime(draft, ns=(mtime_ns, mtime_ns))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        for pool in [*pools.values()]:
            pool.close()

    def _send(
        self, server: str, method: str, target: str, body: Body, headers: dict[str, str]
    ) -> "BaseHTTPResponse":
        from urllib3.exceptions import ProtocolError, SSLError

        can_resend = isinstance(body, bytes | memoryview | None)
        if isinstance(body, bytes | memoryview):
            whole = memoryview(body).cast("B")
            headers["Content-Length"] = str(len(whole))
            # The timeout applies to each piece, so a slow link is no failure.
            body = [whole[start : start + BLOCK] for start in range(0, len(whole), BLOCK)]

        def through(pool: "HTTPConnectionPool") -> "BaseHTTPResponse":
            pieces: Any = body  # urllib3 sends a memoryview too, though its types leave that out
            return pool.urlopen(
                method, target, pieces, headers, preload_content=False, decode_content=False
            )

        # A kept connection may have died unnoticed. urllib3's own retries would also repeat a
        # request that timed out, and so double the wait for a silent worker.
        if can_resend and (kept := self._pools.get(server)):
            with suppress(ProtocolError, SSLError):
                return through(kept)
        pool = self._new_pool(server)
        if can_resend:
            self._pools[server] = pool
        return through(pool)

    def _new_pool(self, server: str) -> "HTTPConnectionPool":
        from urllib3 import HTTPConnectionPool, HTTPSConnectionPool

        parts = urlsplit(f"//{server}")
        options: dict[str, Any] = {
            "host": parts.hostname,
            "port": parts.port,
            "timeout": self._timeout,
            "maxsize": KEPT_CONNECTIONS,
            "retries": False,  # which turns off redirects too
        }
        if tls := self.access.tls():
            return HTTPSConnectionPool(ssl_context=tls, assert_hostname=False, **options)
        return HTTPConnectionPool(**options)


def _as_os_error(error: BaseException, server: str) -> OSError:
    """The system's error that urllib3 wrapped, since callers treat a timeout differently."""
    cause = error.__cause__ or next((a for a in error.args if isinstance(a, OSError)), None)
    if isinstance(cause, OSError):
        return cause
    return ConnectionError(f"{server} broke off its answer: {error!r}")
