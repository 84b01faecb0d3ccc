"""What workers do: join, start and end attempts, and get lost."""

from msgspec import msgpack

from nbmapreduce.cluster.master import jobs, lineage
from nbmapreduce.cluster.master.placement import fit_depth, retries_of
from nbmapreduce.cluster.master.rows import Attempt, Task, Tracker
from nbmapreduce.cluster.master.state import MasterState
from nbmapreduce.cluster.retries import after_failure
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.core.seams.tasks import Failure

BRIEF_SECONDS = 0.004
# Brief tasks are reported late, which would hide one that kills its worker. So a stage that has
# lost this many workers is no longer taken for brief.
SUSPICIOUS_LOSSES = 2


def join(state: MasterState, hello: protocol.WorkerHello, beat: float, silence: float) -> None:
    tracker = state.trackers.get(hello.name)
    if tracker and tracker.life != hello.life:
        lose(state, tracker, "was replaced")
        tracker = None
    if tracker is None:
        tracker = state.trackers[hello.name] = Tracker(
            hello.name,
            hello.host,
            hello.rack,
            hello.slots,
            hello.pid,
            hello.location.url,
            hello.memory,
            state.now,
            hello.life,
            hello.location.folder,
            hello.embedded,
        )
    tracker.connected, tracker.heard, tracker.state = True, state.now, "alive"
    state.recount(tracker)
    welcome = protocol.WorkerWelcome(
        [*tracker.attempts], [*tracker.outputs], [*state.jobs], beat, silence
    )
    state.tell_worker(tracker, welcome)
    tracker.blobs = {blob_id for blob_id in hello.blobs if blob_id in state.blobs}
    for blob_id in tracker.blobs:
        state.blobs[blob_id].trackers[tracker] = None
    if unused := [blob_id for blob_id in hello.blobs if blob_id not in state.blobs]:
        state.tell_worker(tracker, protocol.DropBlobs(unused))
    state.roster_changed = True


def heard(state: MasterState, tracker: Tracker) -> None:
    tracker.heard = state.now
    if tracker.state == "silent":
        tracker.state = "alive"
        state.recount(tracker)


def doubt(state: MasterState, tracker: Tracker) -> None:
    """It keeps what it runs and holds, but what it has not started goes to others."""
    tracker.state = "silent"
    state.recount(tracker)
    for attempt in [*tracker.attempts.values()]:
        if attempt.start is None:
            lineage.stop(state, attempt, "stopped")
            lineage.examine(state, attempt.of)


def lose(state: MasterState, tracker: Tracker, how: str) -> None:
    tracker.connected, tracker.state = False, "dead"
    state.commands.to_workers.pop(tracker.name, None)
    for stage in {attempt.of.of for attempt in tracker.attempts.values()}:
        stage.losses, stage.brief = stage.losses + 1, False
    verdicts = []
    for attempt in [*tracker.attempts.values()]:
        lineage.close_attempt(state, attempt, "lost")
        if attempt.start is not None:
            failure = Failure("lost", f"The task's worker, {tracker.name}, {how}.")
            verdicts.append((attempt.of, _judge(state, attempt.of, failure)))
    outputs = [*tracker.outputs.values()]
    lineage.drop_outputs(state, outputs)
    for task in outputs:
        task.state = "idle"
    state.recount(tracker)
    del state.trackers[tracker.name]
    for client in state.clients:
        state.tell_client(client, protocol.Gone(tracker.location), awaited=True)
    state.notice(f"{tracker.name} {how}. Its work is done again elsewhere.", state.jobs.values())
    lineage.replan(state, [*state.jobs.values()])
    for task, verdict in verdicts:
        if verdict:
            _fail(state, task, verdict)
    state.commands.lost_workers.append(tracker.name)
    state.roster_changed = True


def started(state: MasterState, attempt: Attempt, time: float) -> None:
    if attempt.start is None:
        # The worker's clock is more exact, but only if it agrees with ours.
        attempt.start = time if attempt.assigned <= time <= state.now else state.now
        attempt.state = "running"
        state.revoking.pop(attempt, None)
        lineage.announce(state, attempt)


def progressed(state: MasterState, attempt: Attempt, message: protocol.Progressed) -> None:
    started(state, attempt, state.now)
    progress = message.progress
    attempt.progress = progress.fraction
    attempt.records_in, attempt.bytes_in = progress.records_in, progress.bytes_in
    state.changed(attempt)
    for job in attempt.of.jobs:
        news = protocol.ProgressNews(job.id, attempt.stage, attempt.task, attempt.attempt, progress)
        state.tell_client(job.client, news)


def returned(state: MasterState, attempt: Attempt) -> None:
    lineage.close_attempt(state, attempt, "lost")
    lineage.examine(state, attempt.of)


def ended(
    state: MasterState, attempt: Attempt, report: protocol.WireReport, seconds: float
) -> None:
    started(state, attempt, state.now)
    task, stage, failure = attempt.of, attempt.of.of, report.failure
    stage.brief = seconds < BRIEF_SECONDS and stage.losses < SUSPICIOUS_LOSSES
    fit_depth(state.trackers[attempt.tracker], stage)
    attempt.records_in, attempt.records_out = report.records_in, report.records_out
    attempt.bytes_in, attempt.bytes_out = report.bytes_in, report.bytes_out
    output, report.output = report.output, None  # passed on, and never stored
    attempt.report = msgpack.encode(report)
    if failure is None:
        attempt.progress = 1.0
        lineage.complete(state, attempt, report, output)
        return
    attempt.error = failure.message
    lineage.close_attempt(state, attempt, "lost" if failure.kind == "lost" else "failed")
    if failure.lost and (source := state.stages.get(failure.lost[0])):
        missing = source.members[failure.lost[1]]
        # An output made since this attempt was assigned is not the one that it failed to read.
        if missing.output is None or missing.made >= attempt.id:
            lineage.examine(state, task)
            return
        unreadable(state, missing)
    if verdict := _judge(state, task, failure):
        _fail(state, task, verdict)
    else:
        lineage.examine(state, task)


def unreadable(state: MasterState, task: Task) -> None:
    """Its neighbours on that worker are likely as hard to reach, so they are redone with it."""
    lost = [each for each in task.of.members if each.tracker == task.tracker and each.output]
    lineage.drop_outputs(state, lost)
    for each in lost:
        each.state = "idle"
    lineage.replan(state, [*task.of.users])


def _judge(state: MasterState, task: Task, failure: Failure) -> Failure | None:
    history, verdict = after_failure(retries_of(task), failure)
    task.retries = None if verdict else msgpack.encode(history)
    state.changed(task)
    return verdict


def _fail(state: MasterState, task: Task, failure: Failure) -> None:
    for job in [*task.jobs]:
        verdict = protocol.Failed(job.id, failure.message, (task.stage, task.task, failure))
        jobs.fail_job(state, job, verdict)
    task.state = "failed"
    state.changed(task)
