"""One job on a cluster, as the job's driver sees it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from nbmapreduce.cluster.client.mirror import JobMirror
from nbmapreduce.cluster.retries import MAX_LOSSES
from nbmapreduce.cluster.transport.protocol import CloseJob
from nbmapreduce.core.errors import ClusterError, JobCancelled
from nbmapreduce.core.seams.end_state import end_state
from nbmapreduce.core.seams.events import Event
from nbmapreduce.core.seams.frames import frames_in
from nbmapreduce.core.seams.stages import JobSettings, Stage, TaskFailed
from nbmapreduce.core.seams.tasks import InputLost

if TYPE_CHECKING:
    from nbmapreduce.cluster.client.connection import Client

RESUMED = "A task failed that might not be needed, so the work went on as the next job."


class ClusterSession:
    def __init__(
        self, client: "Client", settings: JobSettings, emit: Callable[[Event], None]
    ) -> None:
        client.check()
        self._client, self._mirror = client, client.mirror
        self._failed_reads: dict[tuple[str, int], int] = {}
        self._job = JobMirror(settings, emit)
        self._gave_up = False
        client.post(self._mirror.open, self._job, now=False)  # it leaves with the first request

    @property
    def epoch(self) -> int:
        return self._job.epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._job.epoch = epoch

    def request(self, stage: Stage, tasks: Sequence[int]) -> None:
        self._client.post(self._mirror.request, self._job, stage, tuple(tasks))

    def wait(self, stage: Stage, tasks: Sequence[int]) -> None:
        self._check()
        if not all((stage.id, task) in self._job.ready for task in tasks):
            woken = threading.Event()
            self._client.post(self._mirror.wait, self._job, stage, tuple(tasks), woken.set)
            self._client.wait(woken)
            self._check()

    def read(self, stage: Stage, task: int, part: int) -> Iterator[memoryview]:
        key = stage.id, task
        ready = self._job.ready.get(key)
        if ready is None:
            self._check()
            raise InputLost(stage.id, task)
        self._job.read[key] = ready.checksum
        if ready.contents is not None:
            yield from frames_in(ready.contents, part)
            return
        try:
            yield from self._client.outputs.frames(ready.location, ready.output, part)
        except OSError as error:
            self._check()
            self._failed_reads[key] = self._failed_reads.get(key, 0) + 1
            if self._failed_reads[key] >= MAX_LOSSES:
                raise ClusterError(
                    f"Results cannot be read from the worker at {ready.location.url} ({error}). "
                    "The notebook must be able to reach every worker."
                ) from None
            noted = threading.Event()
            self._client.post(self._mirror.unreadable, self._job, ready)
            self._client.post(noted.set)
            self._client.wait(noted)
            raise InputLost(stage.id, task) from error

    def close(self, error: BaseException | None = None) -> None:
        ending = CloseJob(self._job.settings.id, end_state(error))
        if error is not None:
            ending.error = str(error) or None
        elif self._gave_up:
            ending.state, ending.error = "cancelled", RESUMED
        reason = JobCancelled(f"The job {self._job.settings.name} was cancelled.")
        self._job.error = self._job.error or reason  # no event is emitted from here on
        # Nobody waits for a job that has nothing left to stop.
        self._client.post(self._mirror.close, self._job, reason, ending, now=bool(self._job.asked))

    def _check(self) -> None:
        if self._job.error:
            self._gave_up = isinstance(self._job.error, TaskFailed)
            raise self._job.error
