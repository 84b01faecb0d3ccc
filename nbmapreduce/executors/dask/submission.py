"""Handing tasks to Dask, with the blobs that they need."""

import itertools
import pickle
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from dask.task_spec import Task, TaskRef

from nbmapreduce.cluster.retries import Retries
from nbmapreduce.core.seams.stages import Blob, JobSettings, Stage
from nbmapreduce.core.seams.tasks import TaskSpec
from nbmapreduce.executors.dask.attempt import run_attempt
from nbmapreduce.executors.dask.lineage import Lineage, StageState, Submitted
from nbmapreduce.executors.dask.messages import OutputRef, TaskOrder, process


class Submitter:
    def __init__(self, client: Any, topic: str, storage: bytes, lineage: Lineage) -> None:
        self._client, self._topic, self._storage, self._lineage = client, topic, storage, lineage
        self._serial = itertools.count()
        self._blob_users: Counter[str] = Counter()
        self._unused_blobs: set[str] = set()

    def submit(
        self,
        job: JobSettings,
        folder: str,
        stage: Stage,
        tasks: list[int],
        clock: int,
        on_done: Callable[[Any], None],
    ) -> None:
        """One Dask task each, with an edge per narrow link and none for a wide one."""
        states = self._lineage.states
        state = states[stage.id]
        blobs = [stage.program, *stage.blobs]
        listings: dict[int, str] = {}
        for number, link in enumerate(stage.links):
            if any(map(link.sources, tasks)):
                source = states[link.stage.id]
                source.consumers.add(stage.id)
                if link.wide:
                    blobs.append(Blob.of(pickle.dumps([*map(source.source, range(source.size))])))
                    listings[number] = blobs[-1].id
        shared = {blob.id for blob in blobs}

        graph, notebook = {}, process()
        for task in tasks:
            links: list[str | OutputRef | None] = []
            for number, link in enumerate(stage.links):
                if not link.sources(task):
                    links.append(None)
                elif link.wide:
                    links.append(listings[number])
                else:
                    links.append(states[link.stage.id].source(task - link.first))
            key = (f"{self._topic}-{stage.id}", task, next(self._serial), stage.id)
            history, share = state.retries.get(task, Retries()), stage.tasks[task]
            spec = TaskSpec(
                job.id,
                stage.id,
                task,
                state.attempts[task],
                stage.program.id,
                share.argument,
                job.task_settings,
                history.careful,
                history.skip,
            )
            own = frozenset(blob.id for blob in share.blobs) - shared
            waits = stage.waiting_tasks > 0
            order = TaskOrder(
                key, self._topic, spec, tuple(links), own, self._storage, folder, notebook, waits
            )
            inputs = [TaskRef(each.key) for each in links if isinstance(each, OutputRef)]
            graph[key] = Task(key, run_attempt, pickle.dumps(order), *inputs)
            blobs += share.blobs

        self._send_blobs(state, blobs)
        for future in self._client.get(graph, list(graph), sync=False, fifo_timeout="100 ms"):
            state.held[future.key[1]] = Submitted(future.key, clock, future)
            future.add_done_callback(on_done)

    def _send_blobs(self, state: StageState, blobs: Iterable[Blob]) -> None:
        new = {blob.id: blob.data for blob in blobs if blob.id not in state.blobs}
        absent = {name: data for name, data in new.items() if name not in self._blob_users}
        if absent:
            self._put(absent, [])
        state.blobs.update(new)
        self._blob_users.update(new.keys())
        self._unused_blobs.difference_update(new)

    def release_blobs(self, state: StageState) -> None:
        self._blob_users.subtract(state.blobs)
        self._unused_blobs.update(name for name in state.blobs if not self._blob_users[name])
        state.blobs = set()

    def drop_unused_blobs(self) -> None:
        if unused := list(self._unused_blobs):
            self._unused_blobs.clear()
            for name in unused:
                del self._blob_users[name]
            self._put({}, unused)

    def _put(self, blobs: dict[str, bytes], drop: list[str]) -> None:
        client = self._client
        put = client.scheduler.nbmapreduce_put
        client.sync(put, client=client.id, topic=self._topic, blobs=blobs, drop=drop)
