"""Which ready task goes to which worker: fairly between notebooks, and near its input."""

from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Raw, msgpack

from nbmapreduce.cluster.master import lineage
from nbmapreduce.cluster.master.rows import Attempt, JobRow, QueueKey, Stage, Task, Tracker
from nbmapreduce.cluster.master.state import MasterState
from nbmapreduce.cluster.retries import Retries
from nbmapreduce.cluster.transport.protocol import Assign, BlobData, OutputLocation, Revoke, Sources
from nbmapreduce.core.seams.events import Locality, Reason
from nbmapreduce.core.seams.tasks import TaskSpec
from nbmapreduce.core.sizes import KB, MB

# A slot stays empty for this long after a job's last local start, in case the holder of a stored
# chunk comes free. Short tasks then all run locally, and long ones lose next to nothing.
LOCALITY_WAIT = 0.15
# A slot has its next task at hand; more if tasks are so brief that messages had better be batched.
DEPTH, BRIEF_DEPTH = 2, 96
# A result this small costs less as part of a message than as a file. The second is for a stage.
SMALL_RESULT, SMALL_RESULTS = 16 * KB, 32 * MB

Choice = Callable[[MasterState, JobRow, Tracker], Task | None]


def dispatch(state: MasterState) -> None:
    jobs = [job for job in state.jobs.values() if job.ready]
    if jobs:
        for choose in _PREFERENCES:
            _fill(state, jobs, state.idle, choose)
        # Each slot's next task waits at the worker, which saves a round trip between tasks.
        for choose in (_local, _unplaced):
            _fill(state, jobs, state.roomy, choose)
    if state.backlogged:
        if len(state.jobs) > 1:
            _shorten_queues(state)
        _take_back(state, [job for job in jobs if job.ready])


def _share(state: MasterState, job: JobRow) -> tuple[int, int, int]:
    return state.clients[job.client].load, job.load, job.served


def _fill(
    state: MasterState, jobs: list[JobRow], open_: dict[Tracker, None], choose: Choice
) -> None:
    """Deal one task to each tracker in turn, so that a small job spreads over all of them."""
    trackers = [*open_]
    while trackers:
        served = []
        for tracker in trackers:
            waiting = [job for job in jobs if job.ready]
            if not waiting:
                return
            job = min(waiting, key=lambda job: _share(state, job))
            task = choose(state, job, tracker)
            if task is None and choose is _distant:
                task = _for_any_other(state, waiting, tracker)
            if task is not None:
                assign(state, task, tracker)
                served.append(tracker)
        trackers = [tracker for tracker in served if tracker in open_]


def _for_any_other(state: MasterState, jobs: list[JobRow], tracker: Tracker) -> Task | None:
    """While the job whose turn it is waits for locality, another may have the slot."""
    for job in sorted(jobs, key=lambda job: _share(state, job)):
        for choose in _PREFERENCES:
            if task := choose(state, job, tracker):
                return task
    return None


def _first_ready(job: JobRow, key: QueueKey) -> Task | None:
    queue = job.queues.get(key)
    while queue:
        if queue[0].queued_for is job:
            return queue[0]
        queue.popleft()
    return None


def _local(state: MasterState, job: JobRow, tracker: Tracker) -> Task | None:
    return _first_ready(job, ("node", tracker.name))


def _unplaced(state: MasterState, job: JobRow, tracker: Tracker) -> Task | None:
    return _first_ready(job, lineage.ANYWHERE)


def _in_rack(state: MasterState, job: JobRow, tracker: Tracker) -> Task | None:
    return _movable(state, job, tracker.rack)


def _distant(state: MasterState, job: JobRow, tracker: Tracker) -> Task | None:
    return _movable(state, job, None)


def _movable(state: MasterState, job: JobRow, rack: str | None) -> Task | None:
    task = _first_ready(job, ("cached", rack)) or _first_ready(job, ("stored", rack))
    return task if task and _may_move(state, job, task) else None


_PREFERENCES = (_local, _unplaced, _in_rack, _distant)


def _may_move(state: MasterState, job: JobRow, task: Task) -> bool:
    return not (task.input.chunks and task.holders) or state.now - job.last_local >= LOCALITY_WAIT


def fit_depth(tracker: Tracker, stage: Stage) -> None:
    """To the stage that it was last given or last reported on."""
    tracker.depth = BRIEF_DEPTH if stage.brief else DEPTH


def _queued(state: MasterState, tracker: Tracker, most: int) -> Iterator[Attempt]:
    """Those that can be revoked, of the last in its queue."""
    for attempt in islice(reversed(tracker.attempts.values()), max(most, 0)):
        is_gathered = attempt in attempt.of.of.together
        if attempt.start is None and attempt not in state.revoking and not is_gathered:
            yield attempt


def _revoke(state: MasterState, attempt: Attempt) -> None:
    state.revoking[attempt] = None
    state.tell_worker(state.trackers[attempt.tracker], Revoke(attempt.id))


def _shorten_queues(state: MasterState) -> None:
    """Tasks that were taken for brief may be long, and another job must not wait for them all."""
    for tracker in state.backlogged:
        surplus = tracker.queued - (tracker.depth - 1) * tracker.slots
        for attempt in _queued(state, tracker, surplus):
            _revoke(state, attempt)


def _take_back(state: MasterState, waiting: list[JobRow]) -> None:
    """Revoke queued attempts for slots that stand idle, and for a job that has had too little."""
    spare = sum(tracker.slots - tracker.running for tracker in state.idle) - len(state.revoking)
    needy = min(waiting, key=lambda job: _share(state, job), default=None)
    if spare <= 0 and (needy is None or len(state.jobs) == 1):
        return
    claims = needy.ready if needy else 0
    for attempt in [a for each in state.backlogged for a in _queued(state, each, each.queued)]:
        task, job = attempt.of, attempt.payer
        if spare > 0 and (
            _may_move(state, job, task)
            or any(state.trackers.get(name) in state.idle for name in task.holders)
        ):
            spare -= 1
        elif needy and claims > 0 and _owes(state, job, needy):
            claims -= 1
        else:
            continue
        _revoke(state, attempt)


def _owes(state: MasterState, job: JobRow, needy: JobRow) -> bool:
    """Whether `job` stays at least level with `needy` if it gives up one more place."""
    margin = 2 * (len(state.revoking) + 1)
    if job.client != needy.client:
        return state.clients[job.client].load - state.clients[needy.client].load >= margin
    return job.load - needy.load >= margin


def propose(state: MasterState, stage_id: str, index: int, name: str) -> str | None:
    """Start an attempt that a policy asks for, or say why not."""
    stage, tracker = state.stages.get(stage_id), state.trackers.get(name)
    if stage is None or type(index) is not int or not 0 <= index < stage.tasks:
        return "there is no such task"
    if tracker is None:
        return "there is no such worker"
    if stage.spec.waiting_tasks:
        return "the task makes slow calls, which a backup would repeat"
    task = stage.members[index]
    if not lineage.can_run(task):
        return "the task is finished, not needed, or waiting for its input"
    if tracker not in state.idle:
        return "the worker has no free slot"
    if len(task.live) > 1:
        return "the task has a backup already"
    if task.live and task.live[0].tracker == name:
        return "the task runs on that worker already"
    if task.live and not all(job.backups for job in task.jobs):
        return "the job has backups turned off"
    assign(state, task, tracker)
    return None


def assign(state: MasterState, task: Task, tracker: Tracker) -> None:
    job, stage = next(iter(task.jobs)), task.of
    locality = _locality(state, task, tracker)
    attempt = Attempt(
        state.next_serial(),
        job.id,
        stage.id,
        task.task,
        task.attempts,
        tracker.name,
        _reason(task),
        locality,
    )
    task.attempts += 1
    stage.pristine = False
    fit_depth(tracker, stage)
    job.served = attempt.id
    if locality == "node":
        job.last_local = state.now
    state.index_attempt(attempt, task, job)
    state.changed(attempt)
    state.changed(task)
    lineage.examine(state, task)

    retries = retries_of(task)
    spec = TaskSpec(
        job.id,
        stage.id,
        task.task,
        attempt.attempt,
        stage.spec.program,
        task.input.argument,
        job.settings,
        retries.careful,
        retries.skip,
    )
    needs = stage.spec.blobs + task.input.blobs
    same_files = bool(tracker.embedded) and state.clients[job.client].embedded
    blobs = [*_unsent_blobs(state, tracker, needs)]
    inputs = _inputs(state, task)
    waits = stage.spec.waiting_tasks > 0
    is_result = task in job.wanted and not (stage.keep or stage.consumers)
    in_report = min(SMALL_RESULT, SMALL_RESULTS // stage.tasks) if is_result else 0
    state.tell_worker(
        tracker,
        Assign(attempt.id, spec, job.client, same_files, needs, blobs, inputs, waits, in_report),
    )


def retries_of(task: Task) -> Retries:
    return msgpack.decode(task.retries, type=Retries) if task.retries else Retries()


def _reason(task: Task) -> Reason:
    if task.live:
        return "backup"
    if task.retries:
        return "retry"
    return "first" if task.tracker is None else "recompute"


def _locality(state: MasterState, task: Task, tracker: Tracker) -> Locality | None:
    if not task.holders:
        return None
    if tracker.name in task.holders:
        return "node"
    racks = [state.trackers[name].rack for name in task.holders if name in state.trackers]
    return "rack" if tracker.rack in racks else "remote"


def _unsent_blobs(state: MasterState, tracker: Tracker, needs: list[str]) -> Iterator[BlobData]:
    for blob_id in needs:
        if blob_id not in tracker.blobs:
            blob = state.blobs[blob_id]
            tracker.blobs.add(blob_id)
            blob.trackers[tracker] = None
            yield BlobData(blob.id, blob.data, blob.file)


def _inputs(state: MasterState, task: Task) -> dict[int, Raw]:
    inputs = {}
    for position, link, source in task.links:
        if link.wide:
            source.sources = source.sources or _sources(state, source.members)
            inputs[position] = source.sources
        else:
            inputs[position] = _sources(state, [source.members[task.task - link.first]])
    return inputs


def _sources(state: MasterState, tasks: list[Task]) -> Raw:
    numbers: dict[str, int] = {}
    outputs = []
    for task in tasks:
        assert task.tracker is not None and task.output is not None
        outputs.append((numbers.setdefault(task.tracker, len(numbers)), task.output))
    locations: list[OutputLocation] = [state.trackers[name].location for name in numbers]
    return Raw(msgpack.encode(Sources(tasks[0].stage, tasks[0].task, locations, outputs)))
