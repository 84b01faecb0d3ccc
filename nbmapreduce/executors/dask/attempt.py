"""The function that Dask runs: one attempt at one task."""

import contextlib
import ctypes
import os
import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import msgspec
from distributed import Reschedule, get_worker, secede

from nbmapreduce.core.memory import total_memory
from nbmapreduce.core.seams.tasks import Failure, InputLost, Progress, Report, Suspect, TaskSpec
from nbmapreduce.core.sizes import GB, KB, MB
from nbmapreduce.executors.dask.agent import NAME, Agent, install_agent
from nbmapreduce.executors.dask.fetching import on_loop
from nbmapreduce.executors.dask.isolated import CANCEL_CHECK, run_isolated
from nbmapreduce.executors.dask.messages import (
    Ended,
    OutputRef,
    Progressed,
    TaskOrder,
    hash_seed,
    process,
)
from nbmapreduce.executors.dask.outputs import OutputWriter, TaskOutput
from nbmapreduce.executors.dask.tuning import tuned

if TYPE_CHECKING:
    from typing_extensions import Buffer

# Dask spills its own data from 60% of a worker's limit and pauses at 80%.
SHARE_OF_MEMORY = 0.2
BUDGET_RANGE = (16 * MB, 1 * GB)
TINY_OUTPUT = 2 * KB  # goes to the notebook with the report, which saves a request per task
CANCEL_GRACE = 0.3  # for the task to stop by itself, at its next progress report


class Cancelled(BaseException):
    """Not an Exception, so that neither a user's `except` nor skip_bad_records swallows it."""


class DaskHost:
    """The `TaskHost` of one attempt inside a Dask worker."""

    owns_process = False

    def __init__(
        self, agent: Agent, order: TaskOrder, attempt: int, inputs: dict[int, TaskOutput]
    ) -> None:
        self._agent, self._order, self._attempt, self._inputs = agent, order, attempt, inputs
        worker = agent.worker
        limit = worker.memory_manager.memory_limit or total_memory()
        least, most = BUDGET_RANGE
        share = int(limit * SHARE_OF_MEMORY / worker.state.nthreads)
        self.memory = min(max(share, least), most)
        self.scratch: str = worker.local_directory
        self.writer = OutputWriter(self.scratch, self.memory // 4)
        self.parts = 0
        self.cancelled = threading.Event()
        self.is_aside = threading.Event()  # it only waits for calls, or has ended

    def blob(self, blob_id: str) -> bytes:
        agent = self._agent
        data: bytes | None = on_loop(agent.worker.loop, agent.blob, self._order, blob_id)
        if data is None:
            raise OSError("The Dask scheduler no longer holds this job's code.")
        return data

    def read(self, link: int, part: int) -> Iterator["Buffer"]:
        source = self._order.links[link]
        if isinstance(source, str):
            yield from self._agent.fetcher.read(pickle.loads(self.blob(source)), part)
        elif source:
            if self._inputs[link].checksum != source.checksum:
                raise InputLost(source.stage, source.task)
            yield from self._inputs[link].frames(part)

    def write(self, part: int, frame: "Buffer") -> None:
        self.parts |= 1 << part
        self.writer.frames.write(part, frame)

    def progress(self, progress: Progress) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        self._agent.tell(self._order.topic, Progressed(self._order.key, self._attempt, progress))

    def mark(self, suspect: Suspect | None) -> None:
        """Nothing to do: an attempt that follows a crash runs in a process of its own."""

    def stand_aside(self) -> None:
        self.is_aside.set()

    def local_path(self, path: str) -> str:
        return path

    def chunks(self) -> Any:
        return pickle.loads(self._order.storage)


def run_attempt(pickled_order: bytes, *narrow_inputs: TaskOutput) -> TaskOutput:
    # Imported here because Dask's scheduler imports this module too, and has no use for pyarrow.
    from nbmapreduce.runtime.task import GC_ALLOCATIONS

    worker = get_worker()
    order: TaskOrder = pickle.loads(pickled_order)
    begun = on_loop(worker.loop, _begin, worker, order)
    if begun is None:
        raise Reschedule  # the job ended while this task was on its way, or it belongs elsewhere
    attempt, after_a_death = begun
    agent: Any = worker.plugins[NAME]
    narrow = [link for link, source in enumerate(order.links) if isinstance(source, OutputRef)]
    host = DaskHost(agent, order, attempt, dict(zip(narrow, narrow_inputs, strict=True)))
    spec = msgspec.structs.replace(order.spec, attempt=attempt)

    result: Future[tuple[Report, TaskOutput, int]] = Future()
    # A worker that is a thread of the notebook must never move the notebook to another folder.
    moves = order.notebook != process() and os.path.isdir(order.folder)
    with tuned(GC_ALLOCATIONS, spec.job, order.folder if moves else None) as fits:
        arguments = (result, spec, host, spec.careful or after_a_death or not fits)
        # A thread cannot be killed, so the task gets one that can be left behind on cancelling.
        thread = threading.Thread(target=_run, args=arguments, name="nbmapreduce task", daemon=True)
        thread.start()
        holds_thread = order.waits
        while thread.is_alive():
            task = worker.state.tasks.get(order.key)
            if task is None or task.state == "cancelled":
                _abandon(thread, host)
                raise Reschedule  # ignored for a cancelled task; right if it is wanted again by now
            if not holds_thread:
                thread.join(CANCEL_CHECK)
            elif host.is_aside.wait(CANCEL_CHECK):
                holds_thread = False
                if not result.done():
                    secede()

    report, output, seed = result.result()
    contents = output.contents
    tiny = contents if isinstance(contents, bytes) and len(contents) <= TINY_OUTPUT else None
    ended = Ended(order.key, attempt, report, worker.address, host.parts, seed, tiny)
    agent.endings[order.key] = order.topic, ended
    return output


async def _begin(worker: Any, order: TaskOrder) -> Any:
    await install_agent(worker)
    return await worker.scheduler.nbmapreduce_begin(
        topic=order.topic,
        key=order.key,
        first=order.spec.attempt,
        address=worker.address,
        worker=f"dask-{worker.name}",
        waits=order.waits,
    )


def _run(
    result: "Future[tuple[Report, TaskOutput, int]]", spec: TaskSpec, host: DaskHost, isolated: bool
) -> None:
    from nbmapreduce.runtime.task import run_task

    with contextlib.suppress(Cancelled):
        try:
            if isolated:
                report, seed = run_isolated(spec, host, host.cancelled)
            else:
                report, seed = run_task(spec, host), hash_seed()
            output = (
                TaskOutput(None, b"") if report.failure else host.writer.finish(report.checksum)
            )
            result.set_result((report, output, seed))
        except BaseException as error:
            # What is no Exception would have ended a process of its own, so it counts as a crash.
            failure = Failure(
                "io" if isinstance(error, Exception) else "crash",
                f"A Dask worker could not run a task: {type(error).__name__}: {error}",
            )
            result.set_result((Report(failure), TaskOutput(None, b""), hash_seed()))
        finally:
            host.writer.close()
            host.is_aside.set()


def _abandon(thread: threading.Thread, host: DaskHost) -> None:
    from nbmapreduce.runtime.reporting import printing

    host.cancelled.set()
    thread.join(CANCEL_GRACE)
    if thread.is_alive() and thread.ident:
        # Takes effect at the thread's next bytecode, so not before a blocking call returns.
        ident, error = ctypes.c_ulong(thread.ident), ctypes.py_object(Cancelled)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, error)
        printing.abandon(thread)
