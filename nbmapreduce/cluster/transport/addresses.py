"""What workers and the master tell each other about volumes. It loads none of the store."""

import os
import socket

from msgspec import Struct

from nbmapreduce.storage.volumes.layout import VolumeInfo


class Host(Struct, frozen=True):
    """Where a worker runs, in enough detail to tell whether that is here."""

    machine: str
    pid: int
    folder: str  # private to the worker: machines that share a name do not share this

    def is_here(self) -> bool:
        return self.machine == socket.gethostname() and os.path.isdir(self.folder)


class Offer(Struct, frozen=True):
    """What a worker tells the master. Without `volumes`, it takes a share of the master's store."""

    host: Host
    volumes: dict[str, str]  # folders by name
    seat: int | None = None  # which share; the master fills this in


class Address(Struct, frozen=True):
    info: VolumeInfo
    url: str
    host: Host | None


class Layout(Struct, frozen=True):
    location: str
    replicas: int
    addresses: list[Address]


class CopyOrder(Struct, frozen=True):
    source: Address
    checksum: str
