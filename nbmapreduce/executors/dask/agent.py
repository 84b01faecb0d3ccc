"""What our tasks share in one Dask worker. The first of them installs it."""

import asyncio
import gc
import pickle
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from distributed import WorkerPlugin

from nbmapreduce.closures import forget_job
from nbmapreduce.core.sizes import KB
from nbmapreduce.executors.dask.fetching import Fetcher, Reply, ask_holder, serve
from nbmapreduce.executors.dask.messages import Key, News, TaskOrder
from nbmapreduce.executors.dask.outputs import TaskOutput

NAME = "nbmapreduce"
LINGER = 10.0  # seconds for which a finished task's blobs wait for the job's next task
HEAVY = 256 * KB  # values lie in cycles with their functions, so such a blob is worth a collection


class Agent(WorkerPlugin):
    """Serves parts of outputs and keeps blobs. All but `tell` runs on the event loop."""

    def setup(self, worker: Any) -> None:
        self.worker = worker
        self.fetcher = Fetcher(worker.loop, worker.scheduler, self._ask)
        self.endings: dict[Key, tuple[str, News]] = {}
        self._blobs: dict[str, asyncio.Future[bytes | None]] = {}
        self._users: dict[str, set[Key]] = defaultdict(set)
        self._uses: dict[Key, set[str]] = defaultdict(set)
        self._jobs: dict[str, set[Key]] = defaultdict(set)
        self._heavy_jobs: set[str] = set()
        self._gone: set[str] = set()
        worker.handlers["nbmapreduce_serve"] = self._serve_peer
        TaskOutput.folder = worker.local_directory

    def teardown(self, worker: Any) -> None:
        # Dask removes the folder now, and other workers may live on in this process.
        if TaskOutput.folder == worker.local_directory:
            TaskOutput.folder = None

    def tell(self, topic: str, news: News) -> None:
        self.worker.log_event(topic, pickle.dumps(news))

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        # Announced any sooner, an output could be asked for before the worker holds it.
        if finish == "memory" and key in self.endings:
            self.tell(*self.endings.pop(key))
            # A cached output stays for good, but what its task captured need not.
            self.worker.loop.call_later(LINGER, self._release, key)
        elif finish == "forgotten":
            self.endings.pop(key, None)
            self._release(key)

    def _release(self, key: Key) -> None:
        """Free the blobs, and the values loaded from them, that only this task still used."""
        for blob_id in _without_user(self._users, self._uses.pop(key, ()), key):
            self._blobs.pop(blob_id, None)
        for job in _without_user(self._jobs, list(self._jobs), key):
            forget_job(job)
            if job in self._heavy_jobs:
                self._heavy_jobs.remove(job)
                gc.collect()

    async def blob(self, order: TaskOrder, blob_id: str) -> bytes | None:
        """Fetched once, and kept while this worker runs tasks that use it."""
        fetch: Callable[..., Awaitable[bytes | None]] = self.worker.scheduler.nbmapreduce_blob
        if blob_id in order.own_blobs or order.key not in self.worker.state.tasks:
            return await fetch(topic=order.topic, blob_id=blob_id)
        self._users[blob_id].add(order.key)
        self._uses[order.key].add(blob_id)
        self._jobs[order.spec.job].add(order.key)
        if blob_id not in self._blobs:
            self._blobs[blob_id] = asyncio.ensure_future(fetch(topic=order.topic, blob_id=blob_id))
        data = None
        try:
            data = await self._blobs[blob_id]
        finally:
            if data is None:
                self._blobs.pop(blob_id, None)
        if data and len(data) > HEAVY and order.spec.job in self._jobs:
            self._heavy_jobs.add(order.spec.job)
        return data

    def _serve(self, request: dict[str, Any]) -> Reply:
        try:
            return serve(self.worker.data, **request)
        except OSError:  # the file is gone, so the output has to be made again
            return ()

    def _serve_peer(
        self, wanted: Sequence[tuple[Key, int]], part: int, skip: int, limit: int
    ) -> Reply:
        reply = self._serve({"wanted": wanted, "part": part, "skip": skip, "limit": limit})
        # As bytes, each frame arrives in memory of its own, aligned as Arrow needs it.
        return [([bytes(frame) for frame in frames], last) for frames, last in reply]

    async def _ask(self, holder: str, request: dict[str, Any]) -> Reply:
        async def alive() -> bool:
            present: bool = await self.worker.scheduler.nbmapreduce_has_worker(address=holder)
            (self._gone.discard if present else self._gone.add)(holder)
            return present

        if holder == self.worker.address:
            return self._serve(request)
        if holder in self._gone and not await alive():
            return ()
        return await ask_holder(self.worker.rpc, holder, request, alive)


def _without_user(users: dict[str, set[Key]], names: Iterable[str], key: Key) -> list[str]:
    """Removes the user from these, and gives those that had no other."""
    unused = []
    for name in names:
        users[name].discard(key)
        if not users[name]:
            del users[name]
            unused.append(name)
    return unused


async def install_agent(dask_worker: Any) -> None:
    # Not registered through the client, which would leave it on the cluster for all later workers.
    if NAME not in dask_worker.plugins:
        await dask_worker.plugin_add(plugin=Agent(), name=NAME, catch_errors=False)
