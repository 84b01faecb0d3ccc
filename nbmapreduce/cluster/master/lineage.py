"""Which tasks are needed, which are ready, and which outputs no longer hold.

The walks over the graph are in `core.seams.lineage`; this file applies them to the master's rows.
A task is examined when it is first needed and when an input that it waits for appears, so a job
costs a constant per task. Only a fault makes the master go over a whole job again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby, zip_longest
from typing import Literal

from msgspec import Raw, msgpack

from nbmapreduce.cluster.master.rows import Attempt, JobRow, QueueKey, Stage, Task
from nbmapreduce.cluster.master.state import MasterState
from nbmapreduce.cluster.transport.protocol import AttemptNews, Drop, Epoch, Ready
from nbmapreduce.core.seams.lineage import LinkSpec, stale_tasks, walk_needed
from nbmapreduce.core.seams.tasks import Report

ANYWHERE: QueueKey = ("anywhere", None)
_NO_REPORT = msgpack.encode(None)


def use(state: MasterState, job: JobRow, stage: Stage, requested: bool = False) -> None:
    """The job holds the stage's output until it closes."""
    if stage not in job.stages or (requested and not job.stages[stage]):
        job.stages[stage] = requested
        stage.users[job] = None
        stage.job = job.id
        if stage.spec.waiting_tasks:  # the policies need not even look
            job.backups = False
            state.changed(job)
        state.changed(stage)
        state.relations.execute(
            "REPLACE INTO job_stage VALUES (?,?,?)", job.id, stage.id, requested
        )


def want(state: MasterState, job: JobRow, tasks: Iterable[Task]) -> None:
    missing = []
    for task in tasks:
        if task.output is None:
            job.wanted[task] = None
            missing.append(task)
        else:
            _deliver(state, job, task)
    need(state, job, missing)


def need(state: MasterState, job: JobRow, tasks: Iterable[Task]) -> None:
    """Add these tasks, and all that they wait for, to what the job needs."""

    def unfinished(stage: Stage, numbers: Iterable[int]) -> set[int]:
        members = (stage.members[number] for number in numbers)
        return {task.task for task in members if task.output is None and task not in job.needs}

    needed = walk_needed(
        [(of, [task.task for task in run]) for of, run in groupby(tasks, lambda task: task.of)],
        inputs=lambda stage: [(link, state.stages[link.source]) for link in stage.spec.links],
        size=lambda stage: stage.tasks,
        unfinished=unfinished,
        needed_whole=job.needs_whole,
    )
    for stage, numbers in needed.items():
        use(state, job, stage)
        for number in sorted(numbers):
            task = stage.members[number]
            job.needs[task] = task.jobs[job] = None
            examine(state, task)


def examine(state: MasterState, task: Task) -> None:
    """Put a task that has no output where it belongs: running, ready, waiting or unneeded."""
    if task.output is not None:
        return
    payer = next(iter(task.jobs), None)
    ready = payer is not None and not task.live and _inputs_exist(task)
    if not task.of.spec.waiting_tasks:
        _queue(state, task, payer if ready else None)
    elif ready:
        task.of.line.append(task)
        state.gathering[task.of] = None
    job = payer.id if payer else task.job
    label = "in_progress" if task.live else "ready" if ready else "idle"
    if payer is None and task.state in ("completed", "failed"):
        label = task.state
    if (task.job, task.state) != (job, label):
        task.job, task.state = job, label
        state.changed(task)


def _inputs_exist(task: Task) -> bool:
    """If not, the task is examined again when the first missing one appears."""
    for _, link, source in task.links:
        if link.wide:
            if source.done < source.tasks:
                source.waiters[task] = None
                return False
        elif (parent := source.members[task.task - link.first]).output is None:
            if parent.waiters is None:
                parent.waiters = {}
            parent.waiters[task] = None
            return False
    return True


def can_run(task: Task) -> bool:
    return task.output is None and bool(task.jobs) and _inputs_exist(task)


def _queue(state: MasterState, task: Task, job: JobRow | None) -> None:
    if task.queued_for is job:
        return
    if task.queued_for is not None:
        task.queued_for.ready -= 1
    task.queued_for = job
    if job is None:
        return
    if not job.ready:
        job.queues.clear()
        job.last_local = state.now
    job.ready += 1
    _locate(state, task)
    keys = [] if task.holders else [ANYWHERE]
    kind: Literal["stored", "cached"] = "stored" if task.input.chunks else "cached"
    for name in task.holders:
        keys += [("node", name), (kind, state.trackers[name].rack), (kind, None)]
    for key in dict.fromkeys(keys):
        job.queues.setdefault(key, deque()).append(task)


def _locate(state: MasterState, task: Task) -> None:
    """Work out who holds a ready task's input, and how large a reducer's is."""
    names = [name for chunk in task.input.chunks for name in state.holders(chunk)]
    size = 0
    for _, link, source in task.links:
        if not link.wide:
            names.append(source.members[task.task - link.first].tracker or "")
        elif (part := task.task - link.first if link.part is None else link.part) < len(
            source.part_bytes
        ):
            size += source.part_bytes[part]
    task.size = task.input.size or size
    holders = tuple(name for name in dict.fromkeys(names) if name in state.trackers)
    if holders != task.holders:
        task.holders = holders
        execute, key = state.relations.execute, (task.stage, task.task)
        execute("DELETE FROM task_holder WHERE stage = ? AND task = ?", *key)
        for name in holders:
            execute("INSERT INTO task_holder VALUES (?,?,?)", *key, name)


def replan(state: MasterState, jobs: Iterable[JobRow]) -> None:
    """Work out again what these jobs need, and stop the attempts that nobody needs any more."""
    earlier: dict[Task, None] = {}
    for job in jobs:
        needed, job.needs, job.needs_whole = job.needs, {}, set()
        for task in needed:
            del task.jobs[job]
            _queue(state, task, None)
        earlier |= needed
        need(state, job, job.wanted)
    for task in earlier:
        for attempt in [*task.live]:
            if not task.jobs:
                stop(state, attempt, "stopped")
            elif attempt.payer not in task.jobs:
                _hand_over(state, attempt, next(iter(task.jobs)))
        examine(state, task)


def _hand_over(state: MasterState, attempt: Attempt, job: JobRow) -> None:
    attempt.payer.load -= 1  # both jobs are of the stage's one client, whose load stays
    job.load += 1
    attempt.payer, attempt.job = job, job.id
    state.changed(attempt)


def news(job_id: str, attempt: Attempt) -> AttemptNews:
    assert attempt.start is not None
    return AttemptNews(
        job_id,
        attempt.id,
        attempt.stage,
        attempt.task,
        attempt.attempt,
        attempt.tracker,
        attempt.reason,
        attempt.locality,
        attempt.start,
        attempt.finish,
        attempt.state,
        Raw(attempt.report or _NO_REPORT),
    )


def announce(state: MasterState, attempt: Attempt) -> None:
    state.changed(attempt)
    for job in {attempt.payer: None, **attempt.of.jobs}:
        state.tell_client(job.client, news(job.id, attempt))
        if len(attempt.of.jobs) > 1 or job is not attempt.payer:
            state.relations.execute("REPLACE INTO _witness VALUES (?,?)", job.id, attempt.id)


def close_attempt(state: MasterState, attempt: Attempt, outcome: str) -> None:
    """One that never started leaves no trace, so it does not count as an attempt."""
    state.unindex_attempt(attempt)
    if attempt.start is None:
        state.relations.discard(attempt)
        state.relations.execute("DELETE FROM task_attempt WHERE id = ?", attempt.id)
        if attempt.of.attempts == attempt.attempt + 1:
            attempt.of.attempts -= 1
            state.changed(attempt.of)
    else:
        attempt.state, attempt.finish = outcome, max(state.now, attempt.start)
        announce(state, attempt)


def stop(state: MasterState, attempt: Attempt, outcome: str) -> None:
    state.tell_worker(state.trackers[attempt.tracker], Drop([attempt.id]))
    close_attempt(state, attempt, outcome)


def complete(state: MasterState, attempt: Attempt, report: Report, output: bytes | None) -> None:
    task, stage = attempt.of, attempt.of.of
    checksum = report.checksum & (2**63 - 1)  # SQLite's integers are signed
    close_attempt(state, attempt, "accepted")
    for rival in [*task.live]:
        stop(state, rival, "stopped")
    affected = _invalidate_consumers(state, task) if task.checksum not in (None, checksum) else {}
    if task.checksum is None and report.part_records and report.records_out:
        width = report.bytes_out // report.records_out + 1
        sizes = zip_longest(stage.part_bytes, report.part_records, fillvalue=0)
        stage.part_bytes = [total + records * width for total, records in sizes]
    task.state, task.tracker, task.retries = "completed", attempt.tracker, None
    task.output, task.checksum, task.made = attempt.id, checksum, state.serial
    state.trackers[attempt.tracker].outputs[attempt.id] = task
    stage.done += 1
    state.changed(task)
    state.changed(stage)
    jobs, task.jobs = task.jobs, {}
    for job in jobs:
        del job.needs[task]
        if task in job.wanted:
            del job.wanted[task]
            _deliver(state, job, task, output)
    waiters, task.waiters = task.waiters or {}, None
    if stage.done == stage.tasks:
        waiters, stage.waiters = waiters | stage.waiters, {}
    replan(state, affected)
    for waiter in waiters:
        examine(state, waiter)


def _deliver(state: MasterState, job: JobRow, task: Task, contents: bytes | None = None) -> None:
    assert task.output is not None and task.checksum is not None and task.tracker
    location = state.trackers[task.tracker].location
    ready = Ready(job.id, task.stage, task.task, task.output, task.checksum, location, contents)
    state.tell_client(job.client, ready, awaited=not job.wanted)


def drop_outputs(state: MasterState, tasks: Iterable[Task]) -> None:
    """The caller replans the jobs that might need them."""
    by_tracker: dict[str, list[int]] = {}
    for task in tasks:
        if task.output is not None and task.tracker is not None:
            by_tracker.setdefault(task.tracker, []).append(task.output)
            del state.trackers[task.tracker].outputs[task.output]
            task.output = task.of.sources = None
            task.of.done -= 1
            state.changed(task)
            state.changed(task.of)
    for name, outputs in by_tracker.items():
        state.tell_worker(state.trackers[name], Drop(outputs))


def _invalidate_consumers(state: MasterState, origin: Task) -> dict[JobRow, None]:
    """Discard all that was made from an output whose recomputation came out differently."""
    by_stage = stale_tasks(origin.of, origin.task, _consumers, _begun)
    stale = [stage.members[number] for stage in by_stage for number in sorted(by_stage[stage])]
    affected: dict[JobRow, None] = {}
    misled: dict[JobRow, None] = {}
    for task in stale:
        for attempt in [*task.live]:
            stop(state, attempt, "stopped")
        for job in task.of.users:
            affected[job] = None
            if job.stages[task.of] and task.checksum is not None:
                misled[job] = None
        task.checksum, task.state = None, "idle"
        state.changed(task)
    drop_outputs(state, stale)
    for job in misled:
        job.epoch = state.next_serial()
        state.changed(job)
        state.tell_client(job.client, Epoch(job.id, job.epoch), awaited=True)
    return affected


def _consumers(stage: Stage) -> Iterator[tuple[LinkSpec, Stage]]:
    """Passes over a stage that is invalid as a whole, or each changed map task would scan it."""
    for consumer, links in stage.consumers.items():
        for link in links:
            if not consumer.pristine:
                consumer.pristine = link.wide and link.count == consumer.tasks
                yield link, consumer


def _begun(stage: Stage, numbers: Iterable[int]) -> set[int]:
    members = (stage.members[number] for number in numbers)
    return {task.task for task in members if task.checksum is not None or task.live}
