"""The master's core, given one event at a time."""

import sys

import pytest

from nbmapreduce.cluster.client.mirror import JobMirror, Mirror
from nbmapreduce.cluster.master.core import CLIENT_RETURN, NO_WORKERS, Core
from nbmapreduce.cluster.master.jobs import HISTORY
from nbmapreduce.cluster.master.relations import Relations
from nbmapreduce.cluster.retries import MAX_CRASHES, MAX_LOSSES, Retries, after_failure
from nbmapreduce.cluster.transport import protocol
from nbmapreduce.core.errors import JobCancelled
from nbmapreduce.core.seams.stages import Blob, JobSettings, Link, Stage, TaskInput, new_id
from nbmapreduce.core.seams.tasks import Failure, Suspect


def stage(tasks, source=None, wide=False):
    links = (Link(source, wide, 0, tasks),) if source else ()
    return Stage("stage", Blob.of(b"code"), (), (TaskInput(),) * tasks, links)


class Bench:
    def __init__(self, *workers):
        self.now, self.relations = 0.0, Relations(":memory:")
        self.core = Core(self.relations, self.now, heartbeat_timeout=8)
        self.mirror, self.assigned, self.events = Mirror(lambda stage: None), [], []
        self.revoked = []
        self.core.from_client("me", protocol.ClientHello("me", {}), self.now)
        self.settle()
        for name in workers:
            self.join(name)

    def join(self, name):
        location = protocol.OutputLocation(name, name)
        self.tell(name, protocol.WorkerHello(name, new_id(), name, "r", 1, 1, 1, location, [], {}))

    def tell(self, worker, message):
        self.core.from_worker(worker, message, self.now)
        self.settle()

    def settle(self):
        while self.mirror.outgoing:
            self.core.from_client("me", self.mirror.outgoing.pop(0), self.now)
        commands = self.core.settle()
        self.relations.commit()
        for name, messages in commands.to_workers.items():
            self.assigned += [(name, m.attempt) for m in messages if isinstance(m, protocol.Assign)]
            self.revoked += [(name, m.attempt) for m in messages if isinstance(m, protocol.Revoke)]
        for message in commands.to_clients.get("me", ()):
            if not isinstance(message, protocol.Workers):
                self.mirror.hear(message)

    def submit(self, last):
        job = JobMirror(JobSettings(new_id(), "job", b""), self.events.append)
        self.mirror.open(job)
        self.mirror.request(job, last, range(len(last.tasks)))
        self.settle()
        return job

    def finish_all(self):
        while self.assigned:
            worker, attempt = self.assigned.pop(0)
            self.tell(worker, protocol.Ended(attempt, protocol.WireReport()))

    def pass_time(self, seconds, beating=()):
        for _ in range(int(seconds)):
            self.now += 1
            for name in beating:
                self.tell(name, protocol.Beat())
            self.core.tick(self.now)
            self.settle()


def work_per_task(tasks):
    """Python calls and SQLite steps, which unlike times do not depend on the machine's load."""
    bench, counts = Bench("a", "b"), {"calls": 0, "steps": 0}

    def count(name):
        counts[name] += 1

    bench.relations.db.set_progress_handler(lambda: count("steps"), 10)
    sys.setprofile(lambda *_: count("calls"))
    try:
        job = bench.submit(stage(tasks // 100, stage(tasks, stage(tasks)), wide=True))
        bench.finish_all()
    finally:
        sys.setprofile(None)
    assert len(job.ready) == tasks // 100
    return counts["calls"] / tasks, counts["steps"] / tasks


def test_the_work_per_task_does_not_grow_with_the_number_of_tasks():
    assert work_per_task(2000) == pytest.approx(work_per_task(200), rel=0.05)


def test_a_job_with_no_worker_is_told_so_and_then_fails():
    bench = Bench()
    job = bench.submit(stage(1))
    bench.pass_time(NO_WORKERS)
    assert job.error is None
    assert [event.text for event in bench.events] == ["The job is waiting for a worker to join."]
    bench.pass_time(2)
    assert "add_worker" in str(job.error)


def test_a_silent_worker_first_loses_what_it_has_not_started_and_then_the_rest():
    bench = Bench("quiet")
    job = bench.submit(stage(2))
    (_, running), _ = bench.assigned
    bench.tell("quiet", protocol.Started(running, 0.0))
    bench.assigned.clear()
    bench.join("other")
    bench.pass_time(3, beating=["other"])
    bench.finish_all()
    assert len(job.ready) == 1 and "quiet" in bench.core.state.trackers
    bench.pass_time(6, beating=["other"])
    bench.finish_all()
    assert len(job.ready) == 2 and "quiet" not in bench.core.state.trackers


def test_a_small_job_does_not_wait_for_a_deep_queue_of_tasks_that_turned_out_long():
    bench = Bench("a")
    large = bench.submit(stage(50))

    def end_next(seconds):
        while bench.revoked:
            bench.assigned.remove(returned := bench.revoked.pop())
            bench.tell("a", protocol.Returned(returned[1]))
        bench.tell("a", protocol.Ended(bench.assigned.pop(0)[1], protocol.WireReport(), seconds))

    end_next(0.001)
    assert len(bench.assigned) == 49
    small = bench.submit(stage(1))
    while not small.ready:
        end_next(60.0)
    assert len(large.ready) <= 3
    bench.finish_all()
    assert len(large.ready) == 50


def test_a_task_that_kills_each_of_its_workers_ends_the_job():
    bench = Bench()
    job = bench.submit(stage(1))
    for _ in range(MAX_LOSSES):
        assert job.error is None
        bench.join("doomed")
        bench.tell("doomed", protocol.Started(bench.assigned.pop()[1], 0.0))
        bench.core.worker_left("doomed", 0.0)
        bench.settle()
    assert f"{MAX_LOSSES} times" in job.error.failure.message


def test_brief_tasks_that_keep_losing_workers_are_followed_one_by_one():
    bench, held = Bench(), []
    bench.submit(stage(50))
    for _ in range(3):
        bench.join("doomed")
        bench.tell("doomed", protocol.Ended(bench.assigned.pop(0)[1], protocol.WireReport(), 0.001))
        held.append(len(bench.assigned))
        bench.assigned.clear()
        bench.core.worker_left("doomed", 0.0)
        bench.settle()
    assert held == [49, 49, 2]


def test_a_notebook_that_never_returns_leaves_nothing():
    bench = Bench("a")
    bench.submit(stage(5))
    bench.core.client_left("me", bench.now)
    bench.pass_time(CLIENT_RETURN + 1, beating=["a"])
    state = bench.core.state
    assert not (state.jobs or state.stages or state.blobs or state.attempts)
    assert [row["state"] for row in bench.relations.rows("job")] == ["cancelled"]


def test_the_history_is_bounded():
    bench = Bench("a")
    for _ in range(2 * HISTORY):
        job = bench.submit(only := stage(1))
        bench.finish_all()
        bench.mirror.close(job, JobCancelled(), protocol.CloseJob(job.settings.id))
        bench.mirror.collected(only.id)
        bench.pass_time(1, beating=["a"])
    bench.pass_time(1, beating=["a"])
    for name in ("job", "stage", "task", "task_attempt", "job_stage"):
        assert HISTORY <= len(bench.relations.rows(name)) <= 1.25 * HISTORY


def test_crashes_that_blame_no_one_record_are_bounded_too():
    history, verdicts = Retries(), []
    for position in range(MAX_CRASHES):
        suspect = Suspect(str(position), "record", "map", skippable=True)
        history, verdict = after_failure(history, Failure("crash", "It died.", suspect=suspect))
        verdicts.append(verdict)
    assert verdicts[:-1] == [None] * (MAX_CRASHES - 1) and "no one record" in verdicts[-1].message
    assert history.skip == ()


def test_a_jobs_settings_stay_out_of_an_earlier_releases_checkpoint():
    bench = Bench()
    bench.relations.db.execute("ALTER TABLE job ADD COLUMN _settings")
    bench.mirror.open(JobMirror(JobSettings(new_id(), "job", b"a secret"), bench.events.append))
    bench.settle()
    assert bench.relations.db.execute("SELECT name, _settings FROM job").fetchall() == [
        ("job", None)
    ]
