"""A master and workers: started on this machine, or found through a connection file."""

import atexit
import os
import secrets
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from nbmapreduce.cluster.launch.embedded import Embedded
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import Http
from nbmapreduce.cluster.transport.protocol import Query
from nbmapreduce.cluster.transport.registry import registered
from nbmapreduce.cluster.transport.settings import HEARTBEAT_TIMEOUT
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import ClusterError, UsageError
from nbmapreduce.core.seams.events import Event
from nbmapreduce.core.seams.stages import JobSettings, Session, Stage
from nbmapreduce.core.sizes import parse_size
from nbmapreduce.core.urls import is_url
from nbmapreduce.executors.base import BaseExecutor
from nbmapreduce.executors.cluster_controls import MasterHandle, WorkerHandle
from nbmapreduce.storage.volumes.location import resolve_location

PathLike = str | os.PathLike[str]

PROBE_SECONDS = 3.0


class Cluster(BaseExecutor):
    def __init__(
        self,
        access: Access,
        connection_file: str,
        store_path: str | None,
        replicas: int = 2,
        embedded: Embedded | None = None,
    ) -> None:
        # Imported once the processes are starting, so that Tornado loads while they do.
        from nbmapreduce.cluster.client.connection import Client

        self.id, self.url, self.connection_file = access.id, access.url, connection_file
        self.cluster_id = access.id
        self.store_path, self.replicas, self.embedded = store_path, replicas, embedded
        self.client = Client(access, embedded.size, embedded.log) if embedded else Client(access)
        self.master = MasterHandle(self)
        self._handles: dict[str, WorkerHandle] = {}
        self._cleanup = ExitStack()
        if embedded:
            self._cleanup.callback(embedded.stop)
        else:
            self._cleanup.enter_context(registered(access))
        atexit.register(self.stop)

    @property
    def slots(self) -> int:
        expected = self.embedded.slots * len(self.embedded.names) if self.embedded else 0
        return max(sum(self.client.workers.values()), expected, 1)

    @property
    def workers(self) -> list[WorkerHandle]:
        """Every worker that has joined, dead ones too, so that each keeps its position."""
        self.client.wait_for_workers()
        own = self.embedded.all_names if self.embedded else []
        for name in (*own, *(row["name"] for row in self._trackers())):
            self._handles.setdefault(name, WorkerHandle(self, name))
        return [*self._handles.values()]

    def _trackers(self) -> list[dict[str, Any]]:
        return sorted(self.relation("task_tracker"), key=lambda row: row["name"])

    def add_worker(self, rack: str = "default") -> WorkerHandle:
        """Start one more worker on this machine, and wait until it has joined."""
        if self.embedded is None:
            raise ClusterError(
                "add_worker() is for a cluster from mr.start(). To add a worker to this one, "
                f"run `nbmapreduce worker {self.connection_file}` on any host."
            )
        if not isinstance(rack, str):
            raise UsageError(f'A rack is named by text, such as "rack-2", not {rack!r}.')
        self.client.wait_for_workers()
        name = self.embedded.add_worker(str(rack))
        self.client.wait_until(lambda: name in self.client.workers, f"{name} to join")
        return next(worker for worker in self.workers if worker.name == name)

    def relation(self, name: str) -> list[dict[str, Any]]:
        """The rows of one of the master's relations, such as "job" or "task_attempt"."""
        from nbmapreduce.storage.backend import STORAGE_RELATIONS

        self.client.wait_for_workers()
        if name in STORAGE_RELATIONS:  # an index of the store's files, which may lag behind them
            self.storage().changed()
        rows: list[dict[str, Any]] = self.client.query(Query("relation", str(name)))
        return rows

    def relation_columns(self) -> dict[str, list[str]]:
        """The names of the master's relations, each with its columns."""
        columns: dict[str, list[str]] = self.client.query(Query("columns"))
        return columns

    def set_policy(self, rules: str | None) -> str:
        """Install a scheduling policy written in Overlog; `None` restores the default."""
        if not isinstance(rules, str | None):
            raise UsageError(f"A policy is Overlog text, or None for the default, not {rules!r}.")
        return self.client.call("policies", (rules or "").encode(errors="replace")).decode()

    def open(self, job: JobSettings, emit: Callable[[Event], None]) -> Session:
        from nbmapreduce.cluster.client.session import ClusterSession

        return ClusterSession(self.client, job, emit)

    def release(self, stage: Stage) -> None:
        self.client.post(self.client.mirror.release, stage, now=False)

    def shares_folder(self, folder: str) -> bool:
        own = self.embedded.all_names if self.embedded else []
        strangers = set(self.client.workers).difference(own)
        if not strangers:
            return self.embedded is not None
        urls = [row["url"] for row in self.relation("task_tracker") if row["name"] in strangers]
        path = Path(folder).absolute()
        nearest = next(each for each in (path, *path.parents) if each.is_dir())
        http = Http(self.client.access, timeout=PROBE_SECONDS)
        try:
            prefix = f".nbmapreduce-{secrets.token_hex(8)}"
            with tempfile.NamedTemporaryFile(dir=nearest, prefix=prefix) as marker:
                question = os.fsencode(marker.name)
                return all(http.fetch("POST", f"{url}/sees", question) == b"yes" for url in urls)
        except OSError:
            return False
        finally:
            http.close()

    def storage(self) -> Any:
        return self._storage

    @cached_property
    def _storage(self) -> Any:
        from nbmapreduce.cluster.transport.volumes import client_storage

        self.client.wait_for_workers()
        return client_storage(self.client, self.store_path, self.replicas)

    def _shut_down(self) -> None:
        atexit.unregister(self.stop)
        if self.client.inherited:
            return
        with self._cleanup:
            self.client.close()

    def __reduce__(self) -> Any:
        raise UsageError("A cluster cannot be sent to a task. Use it in the notebook only.")

    def __repr__(self) -> str:
        from nbmapreduce.views.cluster import cluster_text

        if self.stopped or self.client.error:
            return f"<Cluster at {self.url}, stopped>"
        return cluster_text(self.url, self._trackers())

    def _repr_mimebundle_(self, **options: object) -> dict[str, str]:
        from nbmapreduce.views.cluster import cluster_html

        bundle = {"text/plain": repr(self)}
        if not (self.stopped or self.client.error):
            bundle["text/html"] = cluster_html(self.id, self.url, self._trackers())
        return bundle


def start_cluster(
    workers: int | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    replicas: int = 2,
    store: PathLike | None = None,
    scratch: PathLike | None = None,
    *,
    heartbeat_timeout: float = HEARTBEAT_TIMEOUT,
) -> Cluster:
    """Returns while the processes are still starting. The first job waits for them."""
    workers = None if workers is None else whole_number(workers, "workers", 1)
    slots = None if slots is None else whole_number(slots, "slots", 1)
    replicas = whole_number(replicas, "replicas", 1)
    store_path = resolve_location(store)
    budget = None if memory is None else parse_size(memory, "memory")
    embedded = Embedded(workers, slots, budget, replicas, store_path, scratch, heartbeat_timeout)
    try:
        return Cluster(embedded.access, embedded.connection_file, store_path, replicas, embedded)
    except BaseException:
        embedded.stop()
        raise


def connect_cluster(file: PathLike, store: PathLike | None = None) -> Cluster:
    if is_url(os.fspath(file)):
        raise UsageError(
            f"An address is not enough to connect to {file}. Give the connection file that "
            "`nbmapreduce master` wrote, cluster.connection_file, or a distributed.Client."
        )
    path = os.path.abspath(os.path.expanduser(file))
    cluster = Cluster(Access.read(path), path, None if store is None else resolve_location(store))
    try:
        cluster.client.wait_for_workers()
    except BaseException:
        cluster.stop()
        raise
    return cluster
