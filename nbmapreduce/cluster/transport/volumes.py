"""A store whose volumes belong to workers. The master says where they are; bytes go straight."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from nbmapreduce.cluster.transport.addresses import CopyOrder, VolumeAddress, VolumeMap
from nbmapreduce.cluster.transport.http_client import Http, Refused
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.core.sizes import MB
from nbmapreduce.core.urls import is_url
from nbmapreduce.storage.backend import LastSeenTag, Storage
from nbmapreduce.storage.local import open_storage
from nbmapreduce.storage.manifest import Chunk, Manifest, tag_folder
from nbmapreduce.storage.status import StoreStatus
from nbmapreduce.storage.tags.leases import is_running
from nbmapreduce.storage.volumes.volume import Entry, FolderVolume, Volume

if TYPE_CHECKING:
    from typing_extensions import Buffer

RANGE_BYTES = 8 * MB  # of one request, which a worker holds in memory
MASTER_RESTART_SECONDS = 20.0
MAX_CACHED_LOCATIONS = 100_000

T = TypeVar("T")


class WorkerVolume(Volume):
    """Reached through its worker or, on the worker's own host and while it lives, as a folder."""

    def __init__(self, address: VolumeAddress, http: Http) -> None:
        super().__init__(address.info)
        self._address, self._http = address, http
        self._url = f"{address.url}/storage/{quote(self.name, safe='')}"
        self.is_near = address.host is not None and address.host.is_here()

    def _folder(self) -> FolderVolume | None:
        host = self._address.host
        if self.info.state == "offline" or not host or self.is_near and not is_running(host.pid):
            raise ConnectionError(f"its worker {self.info.worker} is gone")
        return FolderVolume(self.info) if self.is_near else None

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            kind = {404: FileNotFoundError, 412: FileExistsError}.get(refusal.status, OSError)
            raise kind(refusal.text) from None

    def _ask(self, method: str, path: str, body: Any = None, **headers: str) -> bytes:
        self._folder()
        with self._asking():
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            return self._http.fetch(method, f"{self._url}/{path}", body, named)

    def entries(self, folder: str) -> list[Entry]:
        if near := self._folder():
            return near.entries(folder)
        return msgspec.json.decode(self._ask("GET", f"entries/{folder}"), type=list[Entry])

    def names(self, folder: str) -> list[str]:
        return near.names(folder) if (near := self._folder()) else super().names(folder)

    def local_path(self, name: str) -> str | None:
        return near.path(name) if (near := self._folder()) else None

    def read(self, name: str) -> "Buffer":
        if near := self._folder():
            return near.read(name)
        data = bytearray()
        while True:
            wanted = f"bytes={len(data)}-{len(data) + RANGE_BYTES - 1}"
            block = self._ask("GET", f"files/{name}", Range=wanted)
            data += block
            if len(block) < RANGE_BYTES:
                return data

    def create(self, name: str, data: "Buffer") -> None:
        if near := self._folder():
            near.create(name, data)
        else:
            self._ask("PUT", f"files/{name}", memoryview(data), If_None_Match="*")

    def replace(self, name: str, data: "Buffer") -> None:
        if near := self._folder():
            near.replace(name, data)
        else:
            self._ask("PUT", f"files/{name}", memoryview(data))

    def delete(self, name: str) -> None:
        if near := self._folder():
            near.delete(name)
        else:
            self._ask("DELETE", f"files/{name}")

    # The worker does these two, so that the master can heal without handling any record.

    def checksum(self, name: str) -> str:
        return self._ask("GET", f"checksum/{name}").decode()

    def copy_from(self, source: Volume, name: str, expected: str) -> None:
        assert isinstance(source, WorkerVolume)
        self._ask("POST", f"copy/{name}", msgspec.json.encode(CopyOrder(source._address, expected)))


class ClusterStorage(Storage):
    """For the notebook and for tasks."""

    def __init__(self, http: Http, rack: str = "", ended: Callable[[], bool] = bool) -> None:
        self._http, self._rack, self._ended = http, rack, ended
        self._holders: dict[str, list[str]] = {}
        self._layout: VolumeMap | None = None

    def _ask(self, method: str, path: str, answer: type[T], **query: Any) -> T:
        deadline = time.monotonic() + MASTER_RESTART_SECONDS
        while True:
            if self._ended():
                raise ClusterError(
                    "The cluster that this came from has stopped. Get it again from the current "
                    "one, with mr.store() or mr.load_index(tag)."
                )
            try:
                url = f"/storage/{path}?{urlencode(query, doseq=True)}"
                body = self._http.fetch(method, url, b"" if method == "POST" else None)
                return msgspec.json.decode(body, type=answer)
            except Refused as refusal:
                raise ClusterError(refusal.text) from None
            except OSError as error:
                if time.monotonic() > deadline:
                    raise ClusterError(f"The master does not answer: {error}") from None
                time.sleep(0.1)

    def _fetch_layout(self) -> VolumeMap:
        self._layout = self._ask("GET", "layout", VolumeMap)
        return self._layout

    @property
    def location(self) -> str:  # type: ignore[override]
        return (self._layout or self._fetch_layout()).location

    @property
    def replicas(self) -> int:  # type: ignore[override]
        return (self._layout or self._fetch_layout()).replicas

    def volumes(self) -> list[Volume]:
        return [WorkerVolume(address, self._http) for address in self._fetch_layout().addresses]

    def nearest(self, chunk: Chunk, afresh: bool) -> Iterator[Volume]:
        layout = self._fetch_layout() if afresh or not self._layout else self._layout
        volumes = [WorkerVolume(address, self._http) for address in layout.addresses]
        # Looking in a folder on this host costs less than asking the master.
        yield from (volume for volume in volumes if volume.is_near)
        holders = None if afresh else self._holders.get(chunk.handle)
        if holders is None:
            if len(self._holders) >= MAX_CACHED_LOCATIONS:
                self._holders.clear()
            holders = self._ask("GET", "holders", list[str], chunk=chunk.handle)
            self._holders[chunk.handle] = holders
        far = [volume for volume in volumes if not volume.is_near]
        yield from sorted(far, key=lambda v: (v.name not in holders, v.info.rack != self._rack))

    def before_reading(self, manifests: Sequence[Manifest]) -> None:
        """Placement needs the holders, which a master that has just started may not know yet."""
        for manifest in manifests:
            for chunk in manifest.chunks[-1:]:
                if len(self._ask("GET", "holders", list[str], chunk=chunk.handle)) < chunk.replicas:
                    self.changed()
                    return

    def changed(self, tag: str | None = None, file: str = "") -> None:
        # The change itself is on the volumes, and a master that missed this finds it by itself.
        with contextlib.suppress(ClusterError):
            self._ask("POST", "changed", bool, tag=tag or "", file=file)

    def passed_over(self, chunk: Chunk, damaged: Sequence[Volume], sound: Volume) -> None:
        with contextlib.suppress(ClusterError):
            self._ask("POST", "suspect", bool, chunk=chunk.handle, volume=[v.name for v in damaged])

    def remembered(self, tag: str) -> LastSeenTag | None:
        found = self._ask("GET", "remembered", list[LastSeenTag], folder=tag_folder(tag))
        return next(iter(found), None)

    def set_draining(self, worker: str, draining: bool) -> None:
        self._ask("POST", "drain", bool, worker=worker, draining=int(draining))

    def status(self) -> StoreStatus:
        return self._ask("GET", "status", StoreStatus)


def client_storage(client: Any, store_path: str | None, replicas: int) -> Storage:
    """The notebook's access. An object store, or the `store=` of `connect`, is used directly."""
    if store_path is not None and not client.embedded:
        return open_storage(store_path, replicas)
    storage = ClusterStorage(client.http, ended=lambda: bool(client.error))
    return open_storage(storage.location, storage.replicas) if is_url(storage.location) else storage


def task_chunks(http: Http, settings: WorkerSettings) -> Storage:
    return ClusterStorage(http, settings.rack)
