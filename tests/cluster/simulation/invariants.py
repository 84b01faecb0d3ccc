"""What must hold of the master's state after every event."""

from collections import Counter

from nbmapreduce.cluster.master.placement import BRIEF_DEPTH
from nbmapreduce.cluster.master.rows import Attempt, JobRow, Stage, Task, Tracker


def inputs_of(task):
    for _, link, source in task.links:
        yield from source.members if link.wide else [source.members[task.task - link.first]]


def check(state):
    for stage in state.stages.values():
        assert stage.done == sum(task.output is not None for task in stage.members)
        assert stage.users or stage.keep or not stage.done, "output that nobody holds"
        for task in stage.members:
            _check_task(state, task)
    for job in state.jobs.values():
        assert job.ready == sum(task.queued_for is job for task in job.needs)
        assert all(task in job.needs for task in job.wanted), "a wanted task is not on its way"
    loads = Counter(attempt.payer for attempt in state.attempts.values())
    assert all(job.load == loads[job] for job in state.jobs.values())
    for attempt in state.attempts.values():
        tracker = state.trackers[attempt.tracker]
        assert tracker.attempts[attempt.id] is attempt
        assert len(tracker.attempts) <= BRIEF_DEPTH * tracker.slots
        assert attempt.payer in attempt.of.jobs, "an attempt that no job needs"
    if any(job.ready for job in state.jobs.values()) and state.idle:
        waiting = [task for job in state.jobs.values() for task in job.needs if task.queued_for]
        assert all(task.input.chunks for task in waiting), "a slot is idle beside a ready task"


def _check_task(state, task):
    assert len(task.live) <= 2
    if task.output is not None:
        assert state.trackers[task.tracker].outputs[task.output] is task
        assert task.state == "completed" and not task.live and not task.jobs
        return
    if not task.jobs:
        assert not task.live and task.queued_for is None
        return
    missing = [source for source in inputs_of(task) if source.output is None]
    assert (task.queued_for is not None) == (not missing and not task.live)
    for job in task.jobs:
        assert task in job.needs and job in task.of.users
        assert all(job in source.jobs for source in missing), "an input that will never come"


def check_checkpoint(state):
    """The relations say what the objects say."""
    tasks = [task for stage in state.stages.values() for task in stage.members]
    for kind, rows, where in (
        (JobRow, state.jobs.values(), "finish IS NULL"),
        (Stage, state.stages.values(), "live"),
        (Task, tasks, "stage IN (SELECT id FROM stage WHERE live)"),
        (Attempt, state.attempts.values(), "finish IS NULL"),
        (Tracker, state.trackers.values(), "state != 'dead'"),
    ):
        cursor = state.relations.db.execute(f"SELECT * FROM {kind.table} WHERE {where}")
        names = [column[0].lstrip("_") for column in cursor.description]
        held = {tuple(getattr(row, name) for name in names) for row in rows}
        assert held == set(cursor), f"{kind.table} differs"
