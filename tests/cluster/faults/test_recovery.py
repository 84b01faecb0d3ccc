"""Real processes die, hang and restart while jobs run."""

import ctypes
import gc
import operator
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import nbmapreduce as mr
from nbmapreduce.api.job import reuse
from tests.cluster.faults.conftest import HEARTBEAT_TIMEOUT, WORKERS
from tests.cluster.faults.helpers import files_under, is_gone, living, until, worker_of
from tests.conformance.test_jobs import flaky_share


def reasons():
    return Counter(attempt.reason for attempt in mr.last_job().attempts)


def test_a_task_process_that_exits_once_costs_a_retry(breakable):
    def once(x):
        if x == 13 and mr.task().attempt == 0:
            os._exit(7)
        return x

    assert mr.from_items(range(100), partitions=4).map(once).sum() == 4950
    assert reasons() == {"first": 4, "retry": 1}


def test_a_record_that_always_ends_the_process_is_named_or_skipped(breakable):
    def always(x):
        if x == 13:
            os._exit(7)
        return x

    fatal = mr.from_items(range(100), partitions=4).map(always)
    with pytest.raises(mr.JobError, match=r"(?s)exit status 7.*record:\s+13\n"):
        fatal.sum()
    assert fatal.skip_bad_records(1).sum() == 4950 - 13
    assert len(mr.last_job().skipped) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_segmentation_fault_shows_its_signal_and_line(breakable):
    def crash(x):
        ctypes.string_at(0)

    with pytest.raises(mr.JobError, match=r"(?s)SIGSEGV.*line \d+ in crash"):
        mr.from_items([1]).map(crash).collect()


def test_an_error_that_ends_the_process_is_shown_without_the_frameworks_frames(breakable):
    def interrupt(x):
        raise KeyboardInterrupt("from the task")

    with pytest.raises(mr.JobError, match="KeyboardInterrupt: from the task") as caught:
        mr.from_items([1]).map(interrupt).collect()
    assert "in interrupt" in str(caught.value) and "run_task" not in str(caught.value)


def test_io_errors_are_retried_and_other_errors_are_not(breakable):
    assert mr.from_items([4, 5])._map_stream("share", flaky_share).collect() == [4, 5]
    assert reasons()["retry"] == 1
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        mr.from_items([0]).map(lambda x: 1 / x).collect()
    assert reasons() == {"first": 1}


def test_an_exception_that_cannot_be_unpickled_keeps_its_name_line_and_record(breakable):
    class Stubborn(Exception):
        def __reduce__(self):
            return int, ("not a number",)

    def check(x):
        if x == 7:
            raise Stubborn("no way back")

    with pytest.raises(mr.JobError) as caught:
        mr.from_items(range(10), partitions=2).map(check).collect()
    for piece in ("Stubborn", "no way back", 'raise Stubborn("no way back")', "7"):
        assert piece in str(caught.value)


@pytest.mark.parametrize("phase", ["map", "reduce"])
def test_a_worker_killed_in_any_phase_loses_only_its_own_work(breakable, gated, background, phase):
    hold, gate = gated

    def mapper(x):
        mr.increment("records")
        if phase == "map" and x == 99:
            hold(x)
        yield x % 10, x

    def reducer(key, values):
        if phase == "reduce":
            hold(mr.task().partition)
        yield key, sum(values)

    job = background(
        mr.from_items(range(100), 10).map_reduce(mapper, reducer, partitions=6).collect
    )
    victim = worker_of(breakable, gate.waiting()[0])
    victim.kill()
    gate.open()
    assert dict(job.result()) == {key: sum(range(key, 100, 10)) for key in range(10)}
    assert mr.last_job().counters == {"records": 100}
    attempts = mr.last_job().attempts
    touched = {(a.stage_id, a.task) for a in attempts if a.worker == victim.name}
    redone = {(a.stage_id, a.task) for a in attempts if a.reason == "recompute"}
    assert redone <= touched and reasons()["retry"]


def test_counters_count_once_through_a_retry_a_backup_and_a_recomputed_map(
    breakable, gated, background, tmp_path
):
    hold, gate = gated

    def mapper(x):
        mr.increment("records")
        time.sleep(0.01)
        if x == 5 and mr.task().attempt == 0:
            os._exit(1)
        if x == 95 and mr.task().attempt == 0:
            time.sleep(60)
        yield x % 2, 1

    def reducer(key, ones):
        hold(key)
        yield key, sum(ones)

    with mr.options(backups=True):
        job = background(mr.from_items(range(100), 10).map_reduce(mapper, reducer).collect)
    gate.waiting()
    holder = next(a.worker for a in mr.last_job().attempts if a.outcome == "accepted")
    next(worker for worker in breakable.workers if worker.name == holder).kill()
    until(lambda: reasons()["recompute"])
    gate.open()
    assert sorted(job.result()) == [(0, 50), (1, 50)]
    assert reasons()["retry"] and reasons()["backup"]
    assert mr.last_job().counters == {"records": 100}


def test_random_keys_stay_distinct_when_a_worker_is_lost_after_some_reducers(
    breakable, gated, background
):
    hold, gate = gated

    def reducer(key, ids):
        if mr.task().partition >= 4:
            hold(mr.task().partition)
        return list(ids)

    ids = mr.from_items(range(10_000), partitions=6)
    keyed = ids.map_reduce(
        lambda x: [(random.SystemRandom().randrange(1000), x)], reducer, partitions=8
    )
    job = background(keyed.collect)
    gate.waiting(3)
    mapper = until(lambda: mr.last_job().attempts)[0].worker
    next(worker for worker in breakable.workers if worker.name == mapper).kill()
    gate.open()
    assert sorted(job.result()) == list(range(10_000))


def test_a_cache_is_recomputed_only_where_it_was_lost(breakable):
    cached = mr.from_items(range(90), partitions=9).map(lambda x: time.sleep(0.003) or x).cache()
    assert cached.count() == 90
    by_worker = Counter(
        a.worker for a in mr.last_job().attempts if a.stage_id == cached_stage(breakable)
    )
    name, held = by_worker.most_common(1)[0]
    next(worker for worker in breakable.workers if worker.name == name).kill()
    assert cached.map(lambda x: x).sum() == sum(range(90))
    assert reasons()["recompute"] == held


def cached_stage(cluster):
    return [row["id"] for row in cluster.relation("stage") if row["keep"] and row["live"]][-1]


def test_saved_data_survives_one_holder_and_names_the_chunk_without_both(breakable):
    def saved(tag):
        mr.from_items(range(1000), partitions=1).save(tag)
        assert mr.load(tag).sum() == 499500
        stage = mr.last_job().attempts[0].stage_id
        (chunk,) = [r["chunk"] for r in breakable.relation("task_input") if r["stage"] == stage]
        names = {row["worker"] for row in breakable.relation("hb_chunk") if row["chunk"] == chunk}
        return chunk, [worker for worker in living(breakable) if worker.name in names]

    _, (first, _) = saved("once")
    first.kill()
    assert mr.load("once").sum() == 499500
    breakable.add_worker()
    chunk, holders = saved("twice")
    master, pids = psutil.Process(breakable.master.pid), [worker.pid for worker in holders]
    master.suspend()  # or it might have a further copy made between the two deaths
    try:
        for worker in holders:
            breakable.embedded.retire(worker.name)
        until(lambda: all(map(is_gone, pids)))
    finally:
        master.resume()
    for worker in holders:
        worker.kill()
    with pytest.raises(mr.MapReduceError, match=chunk):
        mr.load("twice").sum()


def test_a_task_that_holds_the_gil_kills_no_worker(breakable):
    def hog(seconds):
        if sys.platform == "win32":
            return ctypes.PyDLL("kernel32").Sleep(seconds * 1000)
        return ctypes.PyDLL(None).sleep(seconds)  # a PyDLL call keeps the GIL

    mr.from_items([int(3 * HEARTBEAT_TIMEOUT)]).map(hog).collect()
    assert [attempt.outcome for attempt in mr.last_job().attempts] == ["accepted"]


def test_a_paused_worker_that_resumes_leaves_no_duplicate_or_stray_file(
    breakable, gated, background, tmp_path
):
    hold, gate = gated

    def line(x):
        if x == 5 and mr.task().attempt == 0:
            hold(x)
        return str(x)

    folder = tmp_path / "results" / "out"
    job = background(mr.from_items(range(30), partitions=3).map(line).write_text, folder)
    (pid,) = gate.waiting()
    sleeper = worker_of(breakable, pid)
    sleeper.pause()
    job.result()
    committed = sorted(files_under(folder.parent))
    gate.open()
    sleeper.resume()
    until(lambda: sleeper.alive)
    assert (
        mr.from_items(range(30), partitions=30).map(lambda x: time.sleep(0.02) or x).count() == 30
    )
    assert sorted(files_under(folder.parent)) == committed and os.listdir(folder.parent) == ["out"]
    assert mr.read_text(folder).map(int).collect() == list(range(30))


def test_the_master_resumes_and_keeps_finished_tasks(breakable, gated, background):
    hold, gate = gated

    def mapper(x):
        mr.increment("records")
        if x >= 90:
            hold(x // 10)
        return x % 3, x

    cached = mr.from_items(range(10), partitions=2).cache()
    cached.count()
    sums = mr.from_items(range(100), partitions=10).map(mapper).reduce_by_key(operator.add)
    job = background(sums.collect)
    gate.waiting()
    before = breakable.master.pid
    breakable.master.kill()
    assert breakable.master.pid != before
    os.kill(breakable.master.pid, signal.SIGTERM)
    gate.open()  # this task ends while there is no master to tell
    assert dict(job.result()) == {key: sum(range(key, 100, 3)) for key in range(3)}
    assert set(reasons()) == {"first"} and mr.last_job().counters == {"records": 100}
    assert cached.sum() == 45 and set(reasons()) == {"first"}


def test_a_worker_that_dies_unasked_is_replaced_and_its_tasks_end(breakable, gated, background):
    hold, gate = gated
    job = background(mr.from_items([1]).map(lambda x: hold(x) or x).collect)
    (pid,) = gate.waiting()
    worker = worker_of(breakable, pid)
    before = worker.pid
    psutil.Process(before).kill()
    until(lambda: is_gone(pid))
    gate.open()
    assert job.result() == [1]
    until(lambda: worker.alive and worker.pid != before)


@pytest.mark.skipif(sys.platform == "win32", reason="modes")
def test_workers_whose_scratch_folder_was_cleared_start_afresh(breakable):
    cached = mr.from_items(range(10), partitions=3).cache()
    assert cached.count() == 10
    scratch = breakable.embedded.scratch
    shutil.rmtree(shutil.move(scratch, scratch + "-old"), ignore_errors=True)
    assert cached.map(abs).sum() == 45
    assert os.stat(scratch).st_mode & 0o077 == 0
    until(lambda: len(os.listdir(scratch)) == len(living(breakable)) == WORKERS)


def test_a_job_waits_for_a_worker_to_join(breakable, background):
    for worker in living(breakable):
        worker.kill()
    job = background(mr.from_items(range(10)).sum)
    until(lambda: any(row["state"] == "ready" for row in breakable.relation("task")))
    joined = breakable.add_worker()
    assert job.result() == 45 and mr.last_job().attempts[0].worker == joined.name


def test_a_machine_that_wakes_from_sleep_carries_on(breakable, gated, background):
    hold, gate = gated
    job = background(mr.from_items(range(3), partitions=3).map(lambda x: hold(x) or x).sum)
    gate.waiting(3)
    family = psutil.Process(breakable.embedded.launcher_pid).children(recursive=True)
    for process in family:
        process.suspend()
    time.sleep(1.5 * HEARTBEAT_TIMEOUT)
    for process in family:
        process.resume()
    gate.open()
    assert job.result() == 3 and set(reasons()) == {"first"}


def test_a_slowed_worker_stretches_its_attempts_and_gives_up_its_queue(breakable):
    def nap(x):
        time.sleep(0.05)
        return x

    mr.from_items(range(12), partitions=12).map(nap).count()  # every process is warm
    slow = living(breakable)[0]
    slow.slow(40)
    assert mr.from_items(range(12), partitions=12).map(nap).sum() == 66
    (attempt,) = [each for each in mr.last_job().attempts if each.worker == slow.name]
    assert attempt.seconds >= 2
    with pytest.raises(mr.MapReduceError, match="from 1"):
        slow.slow(0)


def test_no_scratch_data_remains_of_a_shuffle_that_succeeds_fails_or_is_cancelled(
    breakable, gated, background
):
    hold, gate = gated
    groups = mr.from_items(range(50_000), partitions=4).map(lambda x: (x % 7, x)).group_by_key()
    gc.collect()  # earlier tests' caches
    assert groups.count() == 7
    with pytest.raises(mr.JobError):
        groups.map(lambda group: 1 / 0).count()
    job = background(groups.map(lambda group: hold(group[0])).count)
    gate.waiting()
    assert files_under(breakable.embedded.scratch)
    mr.last_job().cancel()
    with pytest.raises(mr.JobError, match="cancelled"):
        job.result()
    reuse.forget_shuffles()  # the one that finished is kept for later actions
    until(lambda: not files_under(breakable.embedded.scratch))
    states = [row["state"] for row in sorted(breakable.relation("job"), key=lambda r: r["start"])]
    assert states[-3:] == ["succeeded", "failed", "cancelled"]


def test_a_cancelled_task_takes_its_children_with_it(breakable, background, tmp_path):
    script = "import os, sys, time; open(sys.argv[1], 'w').write(str(os.getpid())); time.sleep(60)"
    job = background(
        mr.from_items(["a"]).pipe([sys.executable, "-c", script, str(tmp_path / "pid")]).collect
    )
    pid = int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    mr.last_job().cancel()
    until(lambda: is_gone(pid))
    assert isinstance(job.exception(), mr.JobError)


def test_partitions_draw_different_streams_and_a_sample_repeats_after_a_crash(breakable):
    def draws(_):
        import numpy

        return random.random(), numpy.random.random()

    drawn = mr.from_items(range(4), partitions=4).map(draws).collect()
    assert len({number for pair in drawn for number in pair}) == 8

    def crash_once(x):
        if x == 700 and mr.task().attempt == 0:
            os._exit(1)
        return x

    numbers = mr.from_items(range(1000), partitions=4)
    expected = numbers.sample(0.1, seed=3).collect()
    assert numbers.map(crash_once).sample(0.1, seed=3).collect() == expected


def test_an_input_that_changed_is_never_mixed_with_its_old_self(
    breakable, gated, background, tmp_path
):
    hold, gate = gated
    path = Path(tmp_path, "input.txt")
    path.write_text("a\nb\n")
    groups = mr.read_text(path).map(lambda line: (line, 1)).group_by_key(partitions=1)
    job = background(groups.map(lambda group: hold(0) or group[0]).collect)
    (pid,) = gate.waiting()
    path.write_text("changed\n")
    mapper = until(lambda: mr.last_job().attempts)[0].worker
    # The map's worker goes first, or a retry could read its output and wait at the gate.
    for name in dict.fromkeys([mapper, worker_of(breakable, pid).name]):
        next(worker for worker in breakable.workers if worker.name == name).kill()
    with pytest.raises(mr.MapReduceError, match=r"input\.txt"):
        job.result()


def test_an_iteration_fails_rather_than_mix_two_runs_of_a_random_task(breakable, gated):
    hold, gate = gated

    def ids(group):
        if mr.task().partition:
            hold(mr.task().partition)
        return list(group[1])

    keyed = mr.from_items(range(1000), partitions=3).key_by(
        lambda x: random.SystemRandom().randrange(100)
    )
    records = iter(keyed.group_by_key(partitions=12).flat_map(ids))
    next(records)
    mapper = mr.last_job().attempts[0].worker
    next(worker for worker in breakable.workers if worker.name == mapper).kill()
    gate.open()
    with pytest.raises(mr.JobError):
        list(records)
