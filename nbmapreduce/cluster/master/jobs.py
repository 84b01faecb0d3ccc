"""What clients do: add and forget stages, open and close jobs, come and go."""

import sqlite3
from contextlib import suppress

from msgspec import msgpack

from nbmapreduce.cluster.master import lineage
from nbmapreduce.cluster.master.rows import Attempt, Blob, Client, JobRow, Stage, Task
from nbmapreduce.cluster.master.state import MasterState, blobs_of
from nbmapreduce.cluster.transport import protocol

HISTORY = 100  # finished jobs whose rows are kept
_STAGE_TABLES = ("task", "stage_input", "task_input", "task_holder")


def add_stage(state: MasterState, client: Client, message: protocol.AddStage) -> None:
    spec, execute = message.spec, state.relations.execute
    for sent in message.blobs:
        if sent.id not in state.blobs and spec.id not in state.stages:
            state.blobs[sent.id] = Blob(sent.id, sent.data, sent.file)
            execute("REPLACE INTO _blob VALUES (?,?,?)", sent.id, sent.data, sent.file)
        elif sent.file and (sent.id not in state.blobs or state.blobs[sent.id].file != sent.file):
            state.commands.unused_files.append(sent.file)
    if spec.id in state.stages:
        return
    stage = Stage(spec.id, spec.name, client.id, len(spec.tasks), spec.keep)
    members = [Task(spec.id, i, task.label, task.size) for i, task in enumerate(spec.tasks)]
    state.index_stage(stage, spec, members)
    state.changed(stage)
    execute("REPLACE INTO _definition VALUES (?,?)", spec.id, msgpack.encode(spec))
    for position, link in enumerate(spec.links):
        values = (spec.id, position, link.source, link.wide, link.first, link.count)
        execute("REPLACE INTO stage_input VALUES (?,?,?,?,?,?)", *values)
    for task in members:
        state.changed(task)
        for chunk in task.input.chunks:
            execute("REPLACE INTO task_input VALUES (?,?,?)", spec.id, task.task, chunk)


def keep_stage(state: MasterState, stage: Stage, keep: bool) -> None:
    stage.keep = keep
    state.changed(stage)
    _free(state, stage)


def forget_stage(state: MasterState, stage: Stage) -> None:
    """A client forgets a stage after closing the jobs, and forgetting the stages, that read it."""
    assert not stage.users and not stage.consumers
    lineage.drop_outputs(state, stage.members)
    stage.live = False
    state.changed(stage)
    del state.stages[stage.id], state.clients[stage.client].stages[stage.id]
    for link in stage.spec.links:
        state.stages[link.source].consumers.pop(stage, None)
    for task in stage.members:
        for _, link, source in task.links:
            waiters = (
                source.waiters if link.wide else source.members[task.task - link.first].waiters
            )
            (waiters or {}).pop(task, None)
    stage.members = []  # breaks the cycle, so that the memory is free at once
    state.relations.execute("DELETE FROM _definition WHERE stage = ?", stage.id)
    _release_blobs(state, stage)


def _release_blobs(state: MasterState, stage: Stage) -> None:
    unused: dict[str, list[str]] = {}
    for blob_id in blobs_of(stage.spec):
        blob = state.blobs[blob_id]
        blob.stages -= 1
        if blob.stages:
            continue
        del state.blobs[blob_id]
        state.relations.execute("DELETE FROM _blob WHERE id = ?", blob_id)
        if blob.file:
            state.commands.unused_files.append(blob.file)
        for tracker in blob.trackers:
            if state.trackers.get(tracker.name) is tracker:
                tracker.blobs.discard(blob_id)
                unused.setdefault(tracker.name, []).append(blob_id)
    for name, blob_ids in unused.items():
        state.tell_worker(state.trackers[name], protocol.DropBlobs(blob_ids))


def _free(state: MasterState, stage: Stage) -> None:
    if not stage.users and not stage.keep:
        lineage.drop_outputs(state, stage.members)


def open_job(state: MasterState, client: Client, message: protocol.OpenJob) -> None:
    job = client.jobs.get(message.job)
    known = job is not None
    if job is None:
        job = JobRow(
            message.job,
            message.name,
            client.id,
            message.backups,
            state.now,
            epoch=state.next_serial(),
        )
        state.jobs[job.id] = client.jobs[job.id] = job
        state.changed(job)
    job.settings = message.settings
    state.tell_client(client.id, protocol.Epoch(job.id, job.epoch))
    if known:
        _retell(state, job)


def _retell(state: MasterState, job: JobRow) -> None:
    """After a reconnection, repeat whatever the client may have missed."""
    with suppress(sqlite3.OperationalError):  # the shell reports a full disk
        state.relations.commit()
    seen = "job = :job OR id IN (SELECT attempt FROM _witness WHERE job = :job)"
    for attempt in state.relations.load(
        Attempt, f"({seen}) AND start NOT NULL ORDER BY id", job=job.id
    ):
        state.tell_client(job.client, lineage.news(job.id, attempt))
    if job.verdict:
        verdict = msgpack.decode(job.verdict, type=protocol.Failed)
        state.tell_client(job.client, verdict, awaited=True)


def fail_job(state: MasterState, job: JobRow, verdict: protocol.Failed) -> None:
    job.state, job.error, job.verdict = "failed", verdict.message, msgpack.encode(verdict)
    job.wanted.clear()
    state.changed(job)
    lineage.replan(state, [job])
    state.tell_client(job.client, verdict, awaited=True)


def close_job(state: MasterState, job: JobRow, ending: protocol.CloseJob) -> None:
    job.wanted.clear()
    lineage.replan(state, [job])
    # Only the client knows whether a task that failed was needed, or just computed ahead.
    if job.state == "running" or ending.state != "failed":
        job.state, job.error = ending.state, ending.error
    job.finish, job.settings, job.verdict = state.now, b"", None
    state.changed(job)
    del state.jobs[job.id], state.clients[job.client].jobs[job.id]
    for stage in job.stages:
        del stage.users[job]
        _free(state, stage)
    job.queues.clear()
    for tracker in state.trackers.values():
        if not (tracker.embedded and state.clients[job.client].embedded):
            state.tell_worker(tracker, protocol.JobOver(job.id))
    state.relations.execute("DELETE FROM _witness WHERE job = ?", job.id)
    state.closed_jobs += 1


def prune_history(state: MasterState) -> None:
    old = f"SELECT id FROM job WHERE finish NOT NULL ORDER BY finish DESC LIMIT -1 OFFSET {HISTORY}"
    execute = state.relations.execute
    for table in ("task_attempt", "job_stage"):
        execute(f"DELETE FROM {table} WHERE job IN ({old})")
    execute(f"DELETE FROM job WHERE id IN ({old})")
    unused = "SELECT id FROM stage WHERE NOT live AND id NOT IN (SELECT stage FROM job_stage)"
    for table in _STAGE_TABLES:
        execute(f"DELETE FROM {table} WHERE stage IN ({unused})")
    execute(f"DELETE FROM stage WHERE id IN ({unused})")
    state.closed_jobs = 0


def remove_client(state: MasterState, client: Client) -> None:
    client.connected = False
    for job in [*client.jobs.values()]:
        close_job(state, job, protocol.CloseJob(job.id, "cancelled", "Its notebook has gone."))
    for stage in reversed([*client.stages.values()]):
        forget_stage(state, stage)
    del state.clients[client.id]
    state.commands.lost_clients.append(client.id)
