"""How storage plugs into a worker."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.settings import WorkerSettings

if TYPE_CHECKING:
    from nbmapreduce.cluster.transport.web import Route


class WorkerPort(Protocol):
    """What a service may use. Call `tell_master` on the worker's event loop only."""

    settings: WorkerSettings
    http: Http  # blocking, so for `asyncio.to_thread`

    def tell_master(self, service: str, payload: bytes) -> None:
        """Deliver to `MasterService.received`, unless the master is out of reach."""


class WorkerService:
    """Override what is needed. Never block: heartbeats share this event loop."""

    name: ClassVar[str]

    def __init__(self, worker: WorkerPort) -> None:
        self.worker = worker

    def routes(self) -> "Sequence[Route]":
        return ()

    def connected(self) -> None:
        """After each connection. What it tells the master arrives before any task is placed."""

    def received(self, payload: bytes) -> None:
        """What the master's service of the same name sent."""

    def tick(self, now: float) -> None:
        """With each heartbeat."""
