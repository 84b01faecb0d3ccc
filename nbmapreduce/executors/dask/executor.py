"""`mr.connect(client)`: the executor and its sessions."""

import os
import pickle
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, NoReturn

from distributed import Client

from nbmapreduce.core.errors import ClusterError, JobCancelled, UsageError
from nbmapreduce.core.seams.events import Event, Notice
from nbmapreduce.core.seams.stages import JobSettings, Stage, inputs_first
from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.executors.base import BaseExecutor
from nbmapreduce.executors.dask import checks
from nbmapreduce.executors.dask.coordinator import Coordinator, JobState
from nbmapreduce.executors.dask.fetching import Fetcher, Reply
from nbmapreduce.executors.dask.outputs import TaskOutput
from nbmapreduce.executors.dask.scheduler import SchedulerHandlers
from nbmapreduce.storage.local import open_storage
from nbmapreduce.storage.volumes.location import resolve_location

if TYPE_CHECKING:
    from typing_extensions import Buffer

WAKE_UP = 0.2  # seconds; to notice a closed client, and on Windows an interrupt
WAKINGS_PER_COUNT = 10  # of the workers
CLOSE_WITHIN = 5.0
MASTERS_FEATURES = {"workers", "master", "add_worker", "relation", "relation_columns", "set_policy"}


class NeedsMaster(ClusterError, AttributeError):
    """A clear message for a user, and still a missing attribute for `hasattr`."""


class DaskExecutor(BaseExecutor):
    """Runs jobs on a `distributed.Client`, which stays open when this stops."""

    def __init__(self, client: Any, store: "str | os.PathLike[str] | None") -> None:
        if not isinstance(client, Client):
            raise UsageError(
                f"mr.connect takes a distributed.Client, not a {type(client).__name__}. "
                "For a Dask cluster, call mr.connect(cluster.get_client())."
            )
        if closed := checks.closed_client(client):
            raise closed
        if client.asynchronous:
            raise UsageError("mr.connect needs a blocking Client: leave out asynchronous=True.")
        self.client: Any = client
        self._address = getattr(client.scheduler, "address", "")
        self._stream = client.scheduler_comm
        self.sessions: set[DaskSession] = set()  # the open ones
        self.store_path = resolve_location(store)
        self._storage = open_storage(self.store_path)
        self.checked_workers = set(checks.probe_workers(client))
        try:
            client.register_plugin(SchedulerHandlers())
        except ImportError as error:
            raise ClusterError(
                f"The Dask scheduler cannot import nbmapreduce ({error}). {checks.INSTALL}"
            ) from None
        self.fetcher = Fetcher(client.loop, client.scheduler, self._ask)
        self.coordinator = Coordinator(client, pickle.dumps(self._storage))

    def __repr__(self) -> str:
        state = "stopped" if self.stopped or checks.closed_client(self.client) else None
        return f"<nbmapreduce on Dask: {state or self._address}>"

    async def _ask(self, holder: str, request: dict[str, Any]) -> Reply:
        reply: Reply = await self.client.scheduler.nbmapreduce_relay(holder=holder, request=request)
        return reply

    def require_running(self) -> None:
        if self.stopped:
            raise ClusterError(
                "This connection to Dask was stopped. Call mr.connect(client) again."
            )
        if closed := checks.closed_client(self.client):
            raise closed
        # A client reconnects by itself, but the scheduler has dropped our tasks, code and news.
        if self.client.scheduler_comm is not self._stream:
            raise ClusterError(checks.BROKEN)

    def threads(self) -> dict[str, int]:
        """By each worker's address."""
        self.require_running()
        with checks.asking_scheduler():
            return dict(self.client.nthreads())

    def await_workers(self, sessions: Sequence["DaskSession"]) -> set[str]:
        """Their addresses. An empty cluster would pass every check, so this waits for a worker."""
        if workers := self.threads():
            return set(workers)
        for session in sessions:
            session.notice_workers(0)
        demand = self.client.submit(int, pure=False)  # an adaptive cluster grows only for a task
        try:
            while not (workers := self.threads()):
                if all(session.closed for session in sessions):
                    raise JobCancelled("The job was cancelled.")
                time.sleep(WAKE_UP)
        finally:
            demand.release()
        return set(workers)

    @property
    def slots(self) -> int:
        return max(1, sum(self.threads().values()))

    def open(self, job: JobSettings, emit: Callable[[Event], None]) -> "DaskSession":
        self.require_running()
        session = DaskSession(self, JobState(job, emit, os.getcwd()))
        self.sessions.add(session)
        return session

    def release(self, stage: Stage) -> None:
        self.coordinator.post(self.coordinator.release, stage.id)

    def shares_folder(self, folder: str) -> bool:
        self.await_workers(list(self.sessions))
        while not os.path.isdir(folder):
            folder = os.path.dirname(os.path.abspath(folder))
        if not os.access(folder, os.W_OK):  # no room for a marker, so its name has to do
            return self._sees(folder)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".nbmapreduce-") as marker:
            return self._sees(marker.name)

    def _sees(self, path: str) -> bool:
        return not any(each.unseen for each in checks.probe_workers(self.client, [path]).values())

    def storage(self) -> Any:
        return self._storage

    def _shut_down(self) -> None:
        self.coordinator.post(self.coordinator.stop)
        if threading.current_thread() is not self.coordinator.thread:
            self.coordinator.thread.join(CLOSE_WITHIN)

    @property
    def url(self) -> str:
        """Dask's dashboard."""
        return str(self.client.dashboard_link)

    def __getattr__(self, name: str) -> NoReturn:
        if name not in MASTERS_FEATURES:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise NeedsMaster(
            f"cluster.{name} needs nbmapreduce's own master, but on Dask no master runs. "
            "Call mr.start() for lesson controls, relations and policies."
        )


class DaskSession:
    def __init__(self, executor: DaskExecutor, job: JobState) -> None:
        self._executor, self._coordinator, self._job = executor, executor.coordinator, job
        self._checked: set[str] = set()
        self._closed = threading.Event()
        self._empty = False
        self._coordinator.post(self._coordinator.open, job)

    @property
    def epoch(self) -> int:
        return self._job.epoch

    @epoch.setter
    def epoch(self, value: int) -> None:
        self._job.epoch = value

    @property
    def closed(self) -> bool:
        return self._closed.is_set() or self._executor.stopped

    def _check(self, stage: Stage) -> None:
        """Ask the workers about what has not been cached, unless there is nothing new to ask."""
        if stage.id in self._checked:
            return
        states = self._coordinator.lineage.states

        def is_settled(each: Stage) -> bool:
            state = states.get(each.id)
            return each.id in self._checked or bool(state and len(state.done) == state.size)

        lineage = inputs_first(stage, Stage.inputs, is_settled)
        to_run = [each for each in lineage if not is_settled(each)]
        self._checked.update(each.id for each in lineage)
        paths = {path for each in to_run for path in each.paths}
        calls_partitioner = any(each.calls_partitioner for each in to_run)
        executor = self._executor
        if not to_run:
            return
        workers = executor.await_workers([self])
        if paths or calls_partitioner or not workers <= executor.checked_workers:
            executor.checked_workers = checks.check_workers(
                executor.client, paths, calls_partitioner
            )

    def _want(self, stage: Stage, tasks: Sequence[int], done: "Future[None] | None") -> None:
        self._require_running()
        self._check(stage)
        self._coordinator.post(self._coordinator.want, self._job, stage, set(tasks), done)

    def _require_running(self) -> None:
        if self.closed:
            raise JobCancelled("The job was cancelled.")
        self._executor.require_running()

    def request(self, stage: Stage, tasks: Sequence[int]) -> None:
        self._want(stage, tasks, None)

    def wait(self, stage: Stage, tasks: Sequence[int]) -> None:
        done: Future[None] = Future()
        self._want(stage, tasks, done)
        wakings = 0
        while not wait([done], WAKE_UP).done:
            self._require_running()
            wakings += 1
            if wakings % WAKINGS_PER_COUNT == 0:
                self.notice_workers(len(self._executor.threads()))
        if done.exception():
            self._require_running()  # a broken connection explains whatever else went wrong
        done.result()

    def notice_workers(self, count: int) -> None:
        """An adaptive cluster may yet get workers, so the job waits, but says why."""
        was_empty, self._empty = self._empty, not count
        if self._empty and not was_empty:
            notice = Notice("The Dask cluster has no workers. The job waits until it gets one.")
            self._coordinator.post(self._job.emit, notice)

    def read(self, stage: Stage, task: int, part: int) -> Iterator["Buffer"]:
        self._require_running()
        coordinator = self._coordinator
        looked_at = next(coordinator.clock)
        held = coordinator.lineage.states[stage.id].held.get(task)
        if not held or not held.source:
            raise InputLost(stage.id, task)
        if held.contents is not None:
            yield from TaskOutput(held.source.checksum, held.contents).frames(part)
            return
        try:
            with checks.asking_scheduler():
                yield from self._executor.fetcher.read([held.source], part)
        except InputLost:
            coordinator.post(coordinator.lose, stage.id, task, looked_at)
            raise

    def close(self, error: BaseException | None = None) -> None:
        self._executor.sessions.discard(self)
        coordinator = self._coordinator
        coordinator.post(coordinator.close, self._job, self._closed)
        if threading.current_thread() is not coordinator.thread and coordinator.thread.is_alive():
            self._closed.wait(CLOSE_WITHIN)
