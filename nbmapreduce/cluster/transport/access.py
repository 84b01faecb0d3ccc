"""What it takes to reach a cluster: its connection file, and requests that carry its token."""

import getpass
import ipaddress
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import msgspec

from nbmapreduce.core.errors import ClusterError

if TYPE_CHECKING:  # slow to import, and a job on one host makes no request
    import ssl
    from http.client import HTTPConnection, HTTPResponse

CONNECTION_FILE = "connection.json"
BLOCK = 1 << 20  # bodies stream fastest in pieces of about this size
REQUEST_SECONDS = 20.0  # of silence
CERTIFICATE_NAME = "nbmapreduce"


class Access(msgspec.Struct, frozen=True):
    """The contents of a connection file."""

    id: Annotated[str, msgspec.Meta(pattern=r"^[\w-]+$")]  # it names a folder
    url: str
    token: str
    certificate: str | None = None  # PEM; the only one that is trusted
    key: str | None = None  # PEM; workers serve under the same certificate
    listen: str | None = None  # the address that a restarted master binds, which `url` may not name

    def __repr__(self) -> str:
        return f"Access({self.url})"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def tls(self) -> "ssl.SSLContext | None":
        return _pinned(self.certificate) if self.certificate else None

    def write(self, path: str | os.PathLike[str]) -> None:
        """Replace `path` with a file that was never readable by anybody else."""
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(os.path.abspath(path)))
        with open(handle, "wb") as file:
            file.write(msgspec.json.format(msgspec.json.encode(self)))
        os.replace(draft, path)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Access":
        try:
            return msgspec.json.decode(Path(path).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise ClusterError(
                f"{os.fspath(path)} cannot be read as a connection file ({error}). "
                "`nbmapreduce master` writes one; copy it to this machine."
            ) from None


@cache
def _pinned(certificate: str) -> "ssl.SSLContext":
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False  # the certificate itself is the identity, at any address
    context.load_verify_locations(cadata=certificate)
    return context


def registry() -> Path:
    """This user's private folder, which has a subfolder for each cluster that is running."""
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    folder = Path(tempfile.gettempdir(), f"nbmapreduce-{user}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if isinstance(user, int) and (status.st_uid != user or status.st_mode & 0o077):
        raise ClusterError(
            f"{folder} must belong to you and be closed to others. "
            "Remove it, or set TMPDIR to another folder."
        )
    return folder


def running_clusters() -> dict[str, Path]:
    """The connection files of this user's clusters on this machine, by cluster id."""
    return {path.parent.name: path for path in registry().glob(f"*/{CONNECTION_FILE}")}


@contextmanager
def registered(access: Access) -> Iterator[None]:
    """List a cluster that `mr.start` did not make, so that Jupyter can show its status page."""
    entry = registry() / access.id
    try:
        entry.mkdir()
    except FileExistsError:  # its master, or another notebook, has done so
        yield
        return
    try:
        access.write(entry / CONNECTION_FILE)
        yield
    finally:
        shutil.rmtree(entry, ignore_errors=True)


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
        self._idle: dict[str, list[HTTPConnection]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def open(
        self,
        method: str,
        url: str,
        body: bytes | memoryview | Iterable[bytes | memoryview] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator["HTTPResponse"]:
        """The response as a stream. A `url` that starts with / is the master's."""
        import ssl
        from http.client import HTTPException

        parts = urlsplit(self.access.url + url if url.startswith("/") else url)
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        # A kept connection may have been closed by its server, so it must be possible to resend.
        connection = self._take(parts.netloc, isinstance(body, bytes | memoryview | None))
        headers = {**self.access.headers, **(headers or {})}
        if (
            isinstance(body, bytes | memoryview)
            and len(whole := memoryview(body).cast("B")) > BLOCK
        ):
            # The timeout applies to each piece, so a slow link is no failure.
            headers = {**headers, "Content-Length": str(len(whole))}
            body = [whole[start : start + BLOCK] for start in range(0, len(whole), BLOCK)]
        try:
            while True:
                was_kept = connection.sock is not None
                try:
                    connection.request(method, target, body, headers)
                    response = connection.getresponse()
                    break
                except (ConnectionError, ssl.SSLEOFError):
                    connection.close()
                    if not was_kept:
                        raise
            if response.status >= 300:
                raise Refused(response.status, response.read().decode(errors="replace"))
            yield response
        except BaseException as error:
            connection.close()
            if isinstance(error, HTTPException):
                raise ConnectionError(f"{parts.netloc} broke off its answer: {error!r}") from None
            raise
        if response.isclosed():
            with self._lock:
                self._idle.setdefault(parts.netloc, []).append(connection)
        else:
            connection.close()

    def fetch(
        self,
        method: str,
        url: str,
        body: bytes | memoryview | Iterable[bytes | memoryview] | None = None,
        headers: Mapping[str, str] | None = None,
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
                if response.length:
                    raise ConnectionError(f"The download of {url} was cut short.")
            if mtime_ns is not None:
                os.utime(draft, ns=(mtime_ns, mtime_ns))
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, {}
        for connections in idle.values():
            for connection in connections:
                connection.close()

    def _take(self, address: str, may_reuse: bool) -> "HTTPConnection":
        from http.client import HTTPConnection, HTTPSConnection

        with self._lock:
            if may_reuse and self._idle.get(address):
                return self._idle[address].pop()
        if tls := self.access.tls():
            return HTTPSConnection(address, timeout=self._timeout, context=tls, blocksize=BLOCK)
        return HTTPConnection(address, timeout=self._timeout, blocksize=BLOCK)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def listen(host: str, port: int, secure: bool) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, OverflowError) as error:
        raise ClusterError(f"Cannot listen on {host}, port {port}: {error}.") from None
    if not secure and not is_loopback(listener.getsockname()[0]):
        listener.close()
        raise ClusterError(
            f"{host} is beyond loopback, but this cluster has no certificate. "
            "Start its master with `nbmapreduce master --host ADDRESS`."
        )
    return listener


def url_of(listener: socket.socket, secure: bool, host: str | None = None) -> str:
    address, port = listener.getsockname()[:2]
    host = host or address
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
