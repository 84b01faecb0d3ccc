"""Runs tasks one after another in the calling thread, where debuggers and profilers see them."""

import dataclasses
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import groupby, takewhile
from operator import itemgetter
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from nbmapreduce import closures
from nbmapreduce.cluster.retries import MAX_IO_ERRORS
from nbmapreduce.core.errors import JobCancelled
from nbmapreduce.core.memory import default_slot_memory
from nbmapreduce.core.seams.events import AttemptEnded, AttemptProgressed, AttemptStarted, Event
from nbmapreduce.core.seams.frames import FrameWriter, PartTable, filled_parts, read_frames
from nbmapreduce.core.seams.stages import JobSettings, Session, Stage, TaskFailed, needed_tasks
from nbmapreduce.core.seams.tasks import Progress, Report, Suspect, TaskSpec
from nbmapreduce.core.turn import WAKE_UP
from nbmapreduce.executors.base import BaseExecutor
from nbmapreduce.runtime.task import attempt
from nbmapreduce.storage.local import open_storage
from nbmapreduce.storage.volumes.location import resolve_location

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Inline(BaseExecutor):
    """The executor behind `mr.inline()`."""

    slots = 1

    def __init__(
        self, store: str | os.PathLike[str] | None = None, memory: int | None = None
    ) -> None:
        self.store_path = resolve_location(store)
        self.memory = memory or default_slot_memory(1)
        self.scratch = tempfile.mkdtemp(prefix="nbmapreduce-inline-")
        self._remove_scratch = weakref.finalize(self, shutil.rmtree, self.scratch, True)
        self._storage: Any = None
        self.lock = threading.RLock()  # one task at a time, also with background jobs
        self._outputs: dict[str, set[int]] = {}
        self._users: Counter[str] = Counter()
        self._kept: set[str] = set()

    def __repr__(self) -> str:
        return f"<inline executor{', stopped' * self.stopped}: jobs run in this process>"

    def open(self, job: JobSettings, emit: Callable[[Event], None]) -> Session:
        return _Session(self, job, emit)

    def path(self, stage_id: str, task: int) -> str:
        return os.path.join(self.scratch, f"{stage_id}-{task}")

    def hold(self, stage: Stage) -> set[int]:
        """Its finished tasks, whose files stay until `let_go`."""
        self._users[stage.id] += 1
        if stage.id not in self._outputs:
            self._outputs[stage.id] = set()
            if stage.keep:
                self._kept.add(stage.id)
                weakref.finalize(stage, self._release, stage.id).atexit = False
        return self._outputs[stage.id]

    def let_go(self, stage_id: str) -> None:
        self._users[stage_id] -= 1
        self._drop_if_unused(stage_id)

    def release(self, stage: Stage) -> None:
        self._release(stage.id)

    def _release(self, stage_id: str) -> None:
        self._kept.discard(stage_id)
        self._drop_if_unused(stage_id)

    def _drop_if_unused(self, stage_id: str) -> None:
        if not self._users[stage_id] and stage_id not in self._kept:
            del self._users[stage_id]
            for task in self._outputs.pop(stage_id, ()):
                with suppress(OSError):
                    os.remove(self.path(stage_id, task))

    def shares_folder(self, folder: str) -> bool:
        return True

    def storage(self) -> Any:
        self._storage = self._storage or open_storage(self.store_path)
        return self._storage

    def _shut_down(self) -> None:
        self._remove_scratch()


class _Session:
    epoch = 0  # nothing is ever lost here

    def __init__(self, executor: Inline, job: JobSettings, emit: Callable[[Event], None]) -> None:
        self._executor, self._job, self._emit = executor, job, emit
        self._held: dict[str, set[int]] = {}  # each stage's finished tasks
        self._waiting = threading.Lock()  # so that `close` frees nothing under a running task
        self._requested: dict[str, set[int]] = {}  # of the stages with slow calls
        self._tables: dict[str, PartTable] = {}  # by stage
        self._closed = False

    def request(self, stage: Stage, tasks: Sequence[int]) -> None:
        """Nothing runs until somebody waits for it."""
        if stage.waiting_tasks:
            self._requested.setdefault(stage.id, set()).update(tasks)

    def wait(self, stage: Stage, tasks: Sequence[int]) -> None:
        try:
            with self._waiting:
                self._check_open()
                if stage.id in self._requested and not self._finished(stage).issuperset(tasks):
                    tasks = [*tasks, *self._requested.pop(stage.id)]  # so that their calls overlap
                needed = needed_tasks(stage, tasks, self._finished)
                for current, pairs in groupby(needed, itemgetter(0)):
                    numbers = [task for _, task in pairs]
                    for group in [numbers] if current.waiting_tasks else zip(numbers):
                        with self._executor.lock:
                            self._check_open()
                            # Another job may have run some of them.
                            self._run_all(current, sorted({*group} - self._held[current.id]))
        finally:
            if self._closed:
                self.close()

    def _finished(self, stage: Stage) -> set[int]:
        if stage.id not in self._held:
            self._held[stage.id] = self._executor.hold(stage)
        return self._held[stage.id]

    def _run_all(self, stage: Stage, tasks: list[int]) -> None:
        """Tasks with slow calls get a thread each, and each begins when the last stands aside."""
        if len(tasks) <= 1:
            for task in tasks:
                self._run(stage, task, lambda: None, self._check_open)
            return
        errors: dict[int, BaseException] = {}  # which stop the later tasks

        def run(task: int, aside: Callable[[], None]) -> None:
            def check() -> None:
                self._check_open()
                if min(errors.copy(), default=task) < task:
                    raise JobCancelled("An earlier task has failed.")

            try:
                self._run(stage, task, aside, check)
            except BaseException as error:
                errors[task] = error
            aside()

        threads: list[threading.Thread] = []
        try:
            for task in takewhile(lambda _: not errors, tasks):
                # Not an Event, whose wait an interrupt can leave with its lock in disorder.
                aside: SimpleQueue[None] = SimpleQueue()
                arguments = run, task, partial(aside.put, None)
                thread = threading.Thread(target=copy_context().run, args=arguments, daemon=True)
                thread.start()
                threads = [*filter(threading.Thread.is_alive, threads), thread]
                _wait_for(aside)
            _join(threads)
        except BaseException as interrupt:
            errors[-1] = interrupt
            _join(threads)
        if errors:
            raise errors[min(errors)]

    def _run(
        self, stage: Stage, task: int, stand_aside: Callable[[], None], check: Callable[[], None]
    ) -> None:
        for number in range(MAX_IO_ERRORS):
            reason: Any = "retry" if number else "first"
            self._emit(AttemptStarted(stage.id, task, number, "inline", time.time(), reason))

            def progress(update: Progress, number: int = number) -> None:
                check()
                self._emit(AttemptProgressed(stage.id, task, number, update))

            path = self._executor.path(stage.id, task)
            try:
                with open(path, "wb") as file:
                    writer = FrameWriter(file)
                    host = KernelHost(
                        stage, task, self, self._executor, writer.write, progress, stand_aside
                    )
                    report, error = host.run(self._job, number)
                    writer.finish()
                self._check_open()
                if report.failure is None:
                    self._held[stage.id].add(task)
            finally:
                if task not in self._held[stage.id]:
                    with suppress(OSError):
                        os.remove(path)
            outcome: Any = "failed" if report.failure else "accepted"
            self._emit(AttemptEnded(stage.id, task, number, time.time(), outcome, report))
            if report.failure is None:
                return
            if report.failure.kind != "io" or number == MAX_IO_ERRORS - 1:
                raise TaskFailed(stage.id, task, report.failure) from error

    def _check_open(self) -> None:
        if self._closed or self._executor.stopped:
            raise JobCancelled("The job was cancelled.")

    def read(self, stage: Stage, task: int, part: int) -> Iterator["Buffer"]:
        self._check_open()
        return read_frames(self._executor.path(stage.id, task), part)

    def part_table(self, stage: Stage) -> PartTable:
        """For a stage that has finished."""
        if stage.id not in self._tables:
            path = self._executor.path
            table = PartTable(len(stage.tasks), lambda task: filled_parts(path(stage.id, task)))
            self._tables[stage.id] = table
        return self._tables[stage.id]

    def close(self, error: BaseException | None = None) -> None:
        self._closed = True
        if self._waiting.acquire(blocking=False):  # otherwise `wait` does this as it leaves
            try:
                closures.forget_job(self._job.id)
                while self._held:
                    self._executor.let_go(self._held.popitem()[0])
            finally:
                self._waiting.release()


def _wait_for(message: SimpleQueue[None]) -> None:
    while True:
        with suppress(Empty):
            return message.get(timeout=WAKE_UP)


def _join(threads: list[threading.Thread]) -> None:
    for thread in threads:
        while thread.is_alive():
            thread.join(WAKE_UP)


@dataclasses.dataclass
class KernelHost:
    """Hosts a task in this process. Its inputs come from a session on any executor."""

    stage: Stage
    task: int
    session: Session
    inline: Inline
    write: Callable[[int, Any], None] = lambda part, frame: None
    progress: Callable[[Progress], None] = lambda progress: None
    stand_aside: Callable[[], None] = lambda: None
    owns_process: bool = False

    def __post_init__(self) -> None:
        self.memory, self.scratch = self.inline.memory, self.inline.scratch
        blobs = (self.stage.program, *self.stage.blobs, *self.stage.tasks[self.task].blobs)
        self._blobs = {blob.id: blob.data for blob in blobs}

    def run(self, job: JobSettings, number: int) -> tuple[Report, BaseException | None]:
        stage, argument = self.stage, self.stage.tasks[self.task].argument
        spec = TaskSpec(
            job.id, stage.id, self.task, number, stage.program.id, argument, job.task_settings
        )
        return attempt(spec, self, in_kernel=True)

    def blob(self, blob_id: str) -> bytes:
        return self._blobs[blob_id]

    def read(self, link: int, part: int) -> Iterator["Buffer"]:
        source = self.stage.links[link]
        tasks: Sequence[int] = source.sources(self.task)
        if source.wide and tasks and isinstance(self.session, _Session):
            tasks = self.session.part_table(source.stage).outputs_with(part)
        for task in tasks:
            yield from self.session.read(source.stage, task, part)

    def mark(self, suspect: Suspect | None) -> None:
        """A crash here would end the notebook too, so there is nobody to tell."""

    def local_path(self, path: str) -> str:
        return path

    def chunks(self) -> Any:
        return self.inline.storage()
