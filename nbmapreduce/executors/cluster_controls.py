"""Handles on a cluster's processes, with the controls that a lesson uses to break things."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from nbmapreduce.cluster.transport.protocol import Query
from nbmapreduce.core.errors import ClusterError, UsageError

if TYPE_CHECKING:
    from nbmapreduce.cluster.client.connection import Client
    from nbmapreduce.cluster.launch.embedded import Embedded


class Controlled(Protocol):
    """The part of a `Cluster` that its handles use."""

    url: str
    client: "Client"
    embedded: "Embedded | None"  # its processes, if this notebook started them

    def relation(self, name: str) -> list[dict[str, Any]]: ...


def _own(cluster: Controlled, name: str, verb: str) -> "Embedded":
    if cluster.embedded and name in ("the master", *cluster.embedded.all_names):
        return cluster.embedded
    raise ClusterError(f"Only the notebook that started {name} can {verb} it.")


class MasterHandle:
    def __init__(self, cluster: Controlled) -> None:
        self._cluster = cluster

    @property
    def pid(self) -> int:
        return int(self._cluster.client.query(Query("pid")))

    def kill(self) -> None:
        """Kill the master, and wait until the one that replaces it has answered."""
        import psutil

        _own(self._cluster, "the master", "kill")
        client, pid = self._cluster.client, self.pid
        welcomes = client.welcomes
        with suppress(psutil.NoSuchProcess):
            psutil.Process(pid).kill()
        client.wait_until(lambda: client.welcomes > welcomes, "the master to restart")

    def __repr__(self) -> str:
        return f"<Master at {self._cluster.url}>"


class WorkerHandle:
    def __init__(self, cluster: Controlled, name: str) -> None:
        self._cluster, self.name = cluster, name

    @property
    def pid(self) -> int:
        """That of its latest process, if it has been replaced."""
        return int(self._row()["pid"])

    @property
    def alive(self) -> bool:
        """Whether the master counts on it."""
        return bool(self._row()["state"] != "dead")

    def kill(self) -> None:
        """End it for good, and wait until the master knows."""
        client = self._cluster.client
        _own(self._cluster, self.name, "kill").retire(self.name)
        client.wait_until(lambda: self.name not in client.workers, f"{self.name} to die")

    def pause(self) -> None:
        """Freeze it and its tasks. The master gives up on it when its heartbeats stay away."""
        self._signal("pause", "suspend")

    def resume(self) -> None:
        self._signal("resume", "resume")

    def slow(self, factor: float) -> None:
        """Make each attempt that it starts from now on take `factor` times as long."""
        if not (isinstance(factor, int | float) and math.isfinite(factor) and factor >= 1):
            raise UsageError(f"slow() takes a number from 1 (full speed) up, not {factor!r}.")
        self._cluster.client.query(Query("slow", self.name, float(factor)))

    def _signal(self, verb: str, method: str) -> None:
        import psutil

        if self.name not in _own(self._cluster, self.name, verb).names:
            raise ClusterError(f"{self.name} was killed. cluster.add_worker() starts another.")
        with suppress(psutil.NoSuchProcess):
            worker = psutil.Process(self.pid)
            getattr(worker, method)()
            for child in worker.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    getattr(child, method)()

    def _row(self) -> dict[str, Any]:
        rows = self._cluster.relation("task_tracker")
        return next(row for row in rows if row["name"] == self.name)

    def __repr__(self) -> str:
        return f"<Worker {self.name}>"
