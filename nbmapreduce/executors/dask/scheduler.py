"""A few handlers in Dask's scheduler. Placing and retrying stay Dask's, except for slow calls."""

import contextlib
import pickle
from collections.abc import Sequence
from typing import Any

from distributed import SchedulerPlugin

from nbmapreduce.executors.dask.agent import install_agent
from nbmapreduce.executors.dask.fetching import Reply, ask_holder
from nbmapreduce.executors.dask.messages import PREFIX, Key, Started


class SchedulerHandlers(SchedulerPlugin):
    """Keeps blobs for workers to fetch, numbers attempts, and relays results to the notebook."""

    name = "nbmapreduce"
    idempotent = True

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._blobs: dict[str, dict[str, bytes]] = {}  # by topic
        self._owners: dict[str, str] = {}  # each topic's client
        self._serving: set[str] = set()  # workers known to have an agent
        self._homes: dict[str, dict[str, str]] = {}  # by topic and stage, for those with slow calls
        for handler in (self.put, self.blob, self.begin, self.locate, self.relay, self.has_worker):
            scheduler.handlers[f"nbmapreduce_{handler.__name__}"] = handler

    def remove_client(self, scheduler: Any, client: str) -> None:
        for topic in [topic for topic, owner in self._owners.items() if owner == client]:
            del self._owners[topic], self._blobs[topic]
            self._homes.pop(topic, None)

    def remove_worker(self, scheduler: Any, worker: str, **details: Any) -> None:
        self._serving.discard(worker)

    def log_event(self, topic: str, msg: Any) -> None:
        # Dask would keep the last thousand of each topic for good, with the records that they show.
        # It has no public way to drop them, so pyproject.toml bounds its version for this line.
        if topic.startswith(PREFIX):
            self._scheduler._broker.truncate(topic)

    def put(self, client: str, topic: str, blobs: dict[str, bytes], drop: Sequence[str]) -> None:
        self._owners[topic] = client
        held = self._blobs.setdefault(topic, {})
        held.update(blobs)
        for blob_id in drop:
            held.pop(blob_id, None)

    def blob(self, topic: str, blob_id: str) -> bytes | None:
        return self._blobs.get(topic, {}).get(blob_id)

    def begin(
        self, topic: str, key: Key, first: int, address: str, worker: str, waits: bool
    ) -> tuple[int, bool] | None:
        """This run's attempt number, and whether a worker may have died of an earlier run.

        Dask reruns a task with the same arguments, so only the scheduler can count.
        """
        self._serving.add(address)
        task = self._scheduler.tasks.get(key)
        if task is None:
            return None
        if waits and (home := self._home(topic, key[3], address)) != address:
            # Loosely, or the task could run nowhere once that worker has gone.
            task.worker_restrictions, task.loose_restrictions = {home}, True
            return None
        task.metadata = task.metadata or {}
        runs = task.metadata.get("runs", 0)
        task.metadata["runs"] = runs + 1
        started = Started(key, first + runs, worker, address)
        self._scheduler.log_event(topic, pickle.dumps(started))
        return first + runs, bool(runs and task.suspicious)

    def _home(self, topic: str, stage: str, address: str) -> str:
        """The one worker that makes a stage's slow calls: the first to ask, while it lives."""
        homes = self._homes.setdefault(topic, {})
        if homes.get(stage) not in self._scheduler.workers:
            homes[stage] = address
        return homes[stage]

    async def locate(self, keys: Sequence[Key]) -> list[str]:
        """A worker that holds each key now, or an empty string."""
        tasks = map(self._scheduler.tasks.get, keys)
        holders = [
            next(iter(task.who_has)).address if task and task.who_has else "" for task in tasks
        ]
        # Dask may have moved an output to a worker that never ran one of our tasks.
        for address in set(holders) - self._serving - {""}:
            with contextlib.suppress(OSError):  # it has left, and the reader will find that out
                await self._scheduler.rpc(address).run(function=pickle.dumps(install_agent))
                self._serving.add(address)
        return holders

    async def has_worker(self, address: str) -> bool:
        return address in self._scheduler.workers

    async def relay(self, holder: str, request: dict[str, Any]) -> Reply:
        """Behind Dask Gateway or Kubernetes, the notebook can reach the scheduler only."""
        if holder not in self._serving:
            return ()
        rpc = self._scheduler.rpc
        return await ask_holder(rpc, holder, request, lambda: self.has_worker(holder))
