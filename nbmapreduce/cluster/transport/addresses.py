"""What workers and the master tell each other about volumes. It loads none of the store."""

import os
import socket

from msgspec import Struct

from nbmapreduce.storage.volumes.layout import VolumeInfo


class WorkerProcess(Struct, frozen=True):
    """Where a worker runs, in enough detail to tell whether that is here."""

    machine: str
    pid: int
    folder: str  # private to the worker: machines that share a name do not share this

    def is_here(self) -> bool:
        return self.machine == socket.gethostname() and os.path.isdir(self.folder)


class VolumeOffer(Struct, frozen=True):
    """What a worker tells the master. Without `volumes`, it takes a share of the master's store."""

    host: WorkerProcess
    volumes: dict[str, str]  # folders by name
    seat: int | None = None  # which share; the master fills this in


class VolumeAddress(Struct, frozen=True):
    """A volume, and how to reach the worker that serves it."""

    info: VolumeInfo
    url: str
    host: WorkerProcess | None


class VolumeMap(Struct, frozen=True):
    """The whole store as the master knows it: all that a reader or writer needs to find volumes."""

    location: str
    replicas: int
    addresses: list[VolumeAddress]


class CopyOrder(Struct, frozen=True):
    """Tells a worker to copy a chunk from another volume, to replace a lost replica."""

    source: VolumeAddress
    checksum: str
