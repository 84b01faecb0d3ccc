"""A lease keeps garbage collection away from the chunks of a save in flight or a running job."""

import contextlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.volumes.volume import LEASES

RENEW_SECONDS = 60
LAPSE_SECONDS = 15 * RENEW_SECONDS  # leaves room for clocks that disagree
# On this host the process itself can be watched. It may have slept in a closed laptop.
LOCAL_LAPSE_SECONDS = 7 * 24 * 3600
PREFIX_LENGTH = 4  # the hex digits that all handles of one save share


class Claim(Struct, frozen=True):
    host: str
    pid: int
    renewed: float
    prefixes: list[str]  # of handles; a whole handle claims one chunk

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

    def __init__(self, reach: ReachableVolumes, prefixes: Iterable[str]) -> None:
        self._reach = reach
        self._file = f"{LEASES}/{new_id()}.json"
        self._prefixes = list(prefixes)
        self._released = threading.Event()
        self._write()
        self._renewer = threading.Thread(target=self._renew, name="store lease", daemon=True)
        self._renewer.start()

    def _write(self) -> None:
        claim = Claim(socket.gethostname(), os.getpid(), time.time(), self._prefixes)
        self._reach.write_everywhere(self._file, msgspec.json.encode(claim))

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
        self.lapsed: set[str] = set()  # lease files

    def read(self, reach: ReachableVolumes) -> None:
        files, live = set(), set()
        for volume, entry in reach.entries(LEASES):
            files.add(entry.name)
            data = None if entry.name in live else reach.read(volume, entry.name)
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                claim = msgspec.json.decode(bytes(data or b""), type=Claim)
                if claim.is_live():
                    live.add(entry.name)
                    self._prefixes.update(claim.prefixes)
        self.lapsed = files - live

    def __contains__(self, handle: str) -> bool:
        return handle in self._prefixes or handle[:PREFIX_LENGTH] in self._prefixes
