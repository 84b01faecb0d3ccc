"""A lease says what a live process needs, so that no other process removes it.

A save or a job claims chunks, against garbage collection. A master states its view of the volumes,
against the trimming of copies that only its cluster can reach.
"""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import LEASES

RENEW_SECONDS = 60
LAPSE_SECONDS = 15 * RENEW_SECONDS  # leaves room for clocks that disagree
# On this host the process itself can be watched. It may have slept in a closed laptop.
LOCAL_LAPSE_SECONDS = 7 * 24 * 3600
PREFIX_LENGTH = 4  # the hex digits that all handles of one save share


class Claim(Struct, frozen=True, omit_defaults=True):
    host: str
    pid: int
    renewed: float
    prefixes: list[str]  # of handles; a whole handle claims one chunk
    view: list[VolumeInfo] = []  # the volumes on which a master keeps its cluster's copies

    def is_live(self) -> bool:
        age = time.time() - self.renewed
        if self.host == socket.gethostname():
            return age < LOCAL_LAPSE_SECONDS and is_running(self.pid)
        return age < LAPSE_SECONDS


def is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def new_prefix() -> str:
    return secrets.token_hex(PREFIX_LENGTH // 2)


def new_handle(prefix: str) -> str:
    return prefix + secrets.token_hex(8 - PREFIX_LENGTH // 2)


class Lease:
    """Held from its creation until `release`, or the end of this process."""

    def __init__(
        self, reach: ReachableVolumes, prefixes: Iterable[str], view: Sequence[VolumeInfo] = ()
    ) -> None:
        self._reach = reach
        self._file = f"{LEASES}/{new_id()}.json"
        self._prefixes = list(prefixes)
        self.view = list(view)
        self._writing = threading.Lock()
        self._released = threading.Event()
        self._write()
        self._renewer = threading.Thread(target=self._renew, name="store lease", daemon=True)
        self._renewer.start()

    def _write(self) -> None:
        with self._writing:
            claim = Claim(socket.gethostname(), os.getpid(), time.time(), self._prefixes, self.view)
            self._reach.write_everywhere(self._file, msgspec.json.encode(claim))

    def restate(self, reach: ReachableVolumes, view: Sequence[VolumeInfo]) -> None:
        self._reach, self.view = reach, list(view)
        self._write()

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with contextlib.suppress(StoreError):
                self._reach = ReachableVolumes(self._reach.storage)
                self._write()

    def release(self) -> None:
        if not self._released.is_set():
            self._released.set()
            self._renewer.join()
            self._reach.delete_everywhere(self._file)


class Claims:
    """What the live leases cover, at every moment that `read` was called."""

    def __init__(self) -> None:
        self._prefixes: set[str] = set()
        self._newest: dict[str, Claim] = {}  # by lease file
        self.lapsed: set[str] = set()  # lease files

    def read(self, reach: ReachableVolumes) -> None:
        files, live = set(), set()
        for volume, entry in reach.entries(LEASES):
            files.add(entry.name)
            data = reach.read(volume, entry.name)
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                claim = msgspec.json.decode(bytes(data or b""), type=Claim)
                if claim.is_live():
                    live.add(entry.name)
                    self._prefixes.update(claim.prefixes)
                    # A volume that its master has lost still has that master's earlier view.
                    if claim.renewed >= self._newest.get(entry.name, claim).renewed:
                        self._newest[entry.name] = claim
        self.lapsed = files - live

    @property
    def views(self) -> list[list[VolumeInfo]]:
        return [claim.view for claim in self._newest.values() if claim.view]

    def __contains__(self, handle: str) -> bool:
        return handle in self._prefixes or handle[:PREFIX_LENGTH] in self._prefixes


class StatedView:
    """A master's lease. It states its view before it makes the copies that the view calls for."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._lease: Lease | None = None
        self._lock = threading.Lock()

    def state(self) -> None:
        with self._lock, contextlib.suppress(StoreError):  # a read-only store takes no lease
            reach = ReachableVolumes(self._storage)
            view = [replace(volume.info, folder="") for volume in reach.writable]
            if self._lease is None:
                self._lease = Lease(reach, (), view)
            elif view != self._lease.view:
                self._lease.restate(reach, view)

    def withdraw(self) -> None:
        with self._lock:
            if self._lease:
                self._lease.release()
            self._lease = None
