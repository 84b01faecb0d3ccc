"""How storage, policies and the status page plug into the master."""

import sqlite3
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.settings import MasterSettings

if TYPE_CHECKING:
    from nbmapreduce.cluster.transport.web import Route


class MasterPort(Protocol):
    """What a service may use. Call it on the master's event loop only."""

    settings: MasterSettings
    access: Access
    services: "dict[str, MasterService]"  # by name; complete once every service has been made
    database: str  # the file behind `db`, in WAL mode, for readers on other threads
    db: sqlite3.Connection  # in autocommit mode, up to date for ticks and requests
    resting: bool  # nobody has used the cluster for a while, so ticks are rare

    def stir(self) -> None:
        """Note that somebody uses the cluster, which ends its rest."""

    def relation_names(self) -> list[str]:
        """The public relations: every table and view whose name has no leading underscore."""

    def relation(self, name: str) -> list[dict[str, object]]:
        """A public relation's rows, without the columns whose name has a leading underscore."""

    def propose(self, stage: str, task: int, tracker: str) -> str | None:
        """Start a ready task, or back up a running one. Returns why not, if it is refused."""

    def hold_placement(self, held: bool) -> None:
        """While held, ready tasks start only through `propose`. A restart lifts it."""

    def notice(self, text: str, job: str | None = None) -> None:
        """Show a sentence in one running job's output, or in that of all."""

    def tell_worker(self, worker: str, service: str, payload: bytes) -> None:
        """Deliver to `WorkerService.received`, unless the worker is out of reach."""


class MasterService:
    """Override what is needed. A restarted master makes its services anew over the same tables."""

    name: ClassVar[str]

    def __init__(self, master: MasterPort) -> None:
        self.master = master

    def routes(self) -> "Sequence[Route]":
        return ()

    def tick(self, now: float, busy: bool) -> None:
        """Ten times a second while a job runs (`busy`), else once a second, and seldom at rest."""

    async def request(self, client: str, payload: bytes) -> bytes:
        """Answer `Client.call`. A MapReduceError is raised again in the caller."""
        raise NotImplementedError

    def worker_joined(self, worker: str) -> None:
        """Also after each reconnection. Its row in `task_tracker` is there."""

    def worker_lost(self, worker: str) -> None: ...

    def received(self, worker: str, payload: bytes) -> None:
        """What the worker's service of the same name sent."""

    def client_left(self, client: str) -> None: ...

    def holders(self, chunk: str) -> Sequence[str]:
        """The live workers that hold a stored chunk. Placement asks once per ready task."""
        return ()
