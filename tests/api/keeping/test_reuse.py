import datetime
import gc
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from operator import add

import pytest

import nbmapreduce as mr
from nbmapreduce.api.job import caches, planning, reuse
from nbmapreduce.api.job.driver import Driver


def sums(function, records=range(12)):
    return mr.from_items(records, 3).map(function).map(lambda n: (n % 2, n)).reduce_by_key(add)


def reused():
    return mr.last_job().summary.reused


def test_a_loop_with_an_action_in_each_round_computes_each_round_once(executor, calls):
    step = calls.counted(lambda pair: [((pair[0] + 1) % 4, pair[1])])
    pairs = mr.from_items([(key, key) for key in range(4)], 2)
    for _ in range(20):
        pairs = pairs.flat_map(step).reduce_by_key(add)
        pairs.top(1)
    assert sorted(pairs.collect()) == [(key, key) for key in range(4)]
    assert calls.take() == 20 * 4


@pytest.mark.parametrize("acts", [False, True])
def test_a_loop_of_unions_is_linear_in_its_rounds(inline, calls, acts):
    grow, shrink = calls.counted(lambda n: n + 3), calls.counted(lambda n: n // 2)
    numbers, expected = mr.from_items(range(1000)), list(range(1000))
    for _ in range(12):
        odd, even = numbers.filter(lambda n: n % 2), numbers.filter(lambda n: n % 2 == 0)
        numbers = odd.map(grow).union(even.map(shrink))
        expected = [n + 3 for n in expected if n % 2] + [n // 2 for n in expected if n % 2 == 0]
        assert not acts or numbers.count() == 1000
    assert numbers.collect() == expected
    assert len(mr.last_job().attempts) < 12 * 70
    assert calls.take() <= 3 * 12_000 if acts else calls.take() == 12_000


def failing_on(bad):
    return lambda n: n + 0 // (n != bad)


def test_a_failed_job_leaves_a_cache_its_finished_partitions(inline, calls):
    cached = mr.from_items(range(80), 8).map(calls.counted(failing_on(79))).cache()
    with pytest.raises(mr.JobError):
        cached.count()
    assert calls.take() == 80
    assert cached.take(60) == list(range(60))
    assert calls.take() == 0
    assert cached.skip_bad_records(1).collect() == list(range(79))
    assert calls.take() == 10
    assert "Reused 7 finished tasks" in repr(mr.last_job())


def test_skipping_takes_over_finished_partitions_that_are_not_neighbours(cluster, calls):
    cached = mr.from_items(range(80), 8).map(calls.counted(failing_on(35))).cache()
    with pytest.raises(mr.JobError):
        cached.count()

    def later_tasks(driver):
        driver.wait(planning.plan_job(driver, cached._node).stored.stage, [0, 1, 5, 7])

    Driver("fill").run(later_tasks)
    finished = len(caches.caches[cached._node].outputs)
    calls.take()
    assert cached.skip_bad_records(1).collect() == [n for n in range(80) if n != 35]
    assert calls.take() <= 10 * (8 - finished) + 10  # a stopped task may still have been writing


@pytest.mark.parametrize("mended", ["input", "side file", "variable"])
def test_a_failed_cache_starts_again_once_its_cause_is_mended(
    executor, tmp_path, monkeypatch, mended
):
    source, side = tmp_path / "in.txt", str(tmp_path / "side.txt")
    source.write_text("".join(f"{n:02}\n" for n in range(50, -1, -1)))
    (tmp_path / "side.txt").write_text("0")

    def invert(line):
        import os

        with open(side) as file:
            return 1 / (int(line) + int(file.read()) + int(os.environ.get("SHIFT", 0)))

    cached = mr.read_text(source).map(invert).cache()
    with pytest.raises(mr.JobError):
        cached.count()
    if mended == "input":
        source.write_text("".join(f"{n:02}\n" for n in range(60, 9, -1)))
    elif mended == "side file":
        (tmp_path / "side.txt").write_text("10")
    else:
        monkeypatch.setenv("SHIFT", "10")
    assert cached.collect() == [1 / n for n in range(60, 9, -1)]


@pytest.mark.parametrize(
    "wide",
    [
        lambda pairs: pairs.group_by_key().map_values(list),
        lambda pairs: pairs.sort(),
        lambda pairs: pairs.repartition(2),
        lambda pairs: pairs.with_index(),
        lambda pairs: pairs.join(pairs, partitions=2),
    ],
)
def test_each_kind_of_shuffle_serves_later_actions(executor, calls, wide):
    shuffled = wide(mr.from_items(range(12), 3).map(calls.counted(lambda n: (n % 5, n))))
    first = shuffled.collect()
    assert shuffled.collect() == first
    assert shuffled.map(lambda record: 1).count() == len(first)
    assert calls.take() == 12


def test_reuse_keeps_counters_and_skips_and_is_shown(executor):
    def count(n):
        import nbmapreduce

        nbmapreduce.increment("seen")
        return n + 0 // n

    totals = sums(count).skip_bad_records(1).map(lambda p: (0, p[1])).reduce_by_key(add)
    totals.collect()
    assert totals.collect() == [(0, 66)]
    job = mr.last_job()
    assert job.counters == {"seen": 12} and [each.record for each in job.skipped] == [0]
    assert len(job.stages) == 1 and "Reused 3 finished tasks" in repr(job)


def test_a_counted_part_that_is_read_again_counts_once(inline):
    def count(n):
        import nbmapreduce

        nbmapreduce.increment("seen")
        return n % 2, n

    pairs = mr.from_items(range(12)).map(count)
    totals = pairs.reduce_by_key(add)
    totals.collect()
    totals.join(pairs).count()
    assert mr.last_job().counters == {"seen": 12}


def test_a_changed_input_runs_again(executor, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    (folder / "a").write_text("a\n")
    counts = mr.read_text(folder).frequencies()
    assert counts.collect() == counts.collect() == [("a", 1)] and reused()
    (folder / "b").write_text("a\n")
    assert counts.collect() == [("a", 2)]
    (tmp_path / "copy").write_text("b\n")
    shutil.copystat(folder / "b", tmp_path / "copy")
    time.sleep(0.01)  # a tick of the file system's clock
    shutil.copy2(tmp_path / "copy", folder / "b")
    assert sorted(counts.collect()) == [("a", 1), ("b", 1)]


def test_a_new_version_of_a_tag_runs_again(executor):
    mr.from_items("aab").save("reuse:letters")
    counts = mr.load("reuse:letters").frequencies()
    assert counts.count() == counts.count() == 2 and reused()
    mr.from_items("c").save("reuse:letters", append=True)
    assert counts.count() == 3


def test_changed_settings_run_again(executor, monkeypatch):
    totals = sums(lambda n: n * int(__import__("os").environ.get("FACTOR", 1)))
    assert sorted(totals.collect()) == [(0, 30), (1, 36)]
    monkeypatch.setenv("FACTOR", "3")
    assert sorted(totals.collect()) == [(0, 90), (1, 108)]


def outside_readers(path, port):
    def in_thread(n):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(open, path).result().close()

    def through_arrow(n):
        import pyarrow

        pyarrow.OSFile(path).close()

    now, connect, run, python = time.time, socket.create_connection, subprocess.run, sys.executable
    return {
        "file": lambda n: open(path).close(),
        "thread": in_thread,
        "compiled library": through_arrow,
        "folder": lambda n: os.listdir(os.path.dirname(path)),
        "status": lambda n: os.path.exists(path),
        "network": lambda n: connect(("127.0.0.1", port)).close(),
        "process": lambda n: run([python, "-S", "-c", ""]),
        "time": lambda n: time.time(),
        "imported time": lambda n: now(),
        "datetime": lambda n: datetime.datetime.now(),
    }


@pytest.mark.parametrize("kind", outside_readers("", 0))
def test_a_function_that_looks_outside_runs_again(inline, calls, tmp_path, kind):
    (tmp_path / "side").write_text("")
    with socket.create_server(("127.0.0.1", 0)) as server:
        look = outside_readers(str(tmp_path / "side"), server.getsockname()[1])[kind]
        first = sums(calls.counted(lambda n: [look(n), n][1]), [1])
        second = first.map(lambda pair: pair).reduce_by_key(add)
        assert second.collect() == second.collect() == [(1, 1)]
    assert calls.take() == 2


def test_sleeping_and_drawing_do_not_prevent_reuse(executor, calls):
    import random

    totals = sums(calls.counted(lambda n: time.sleep(0) or random.randrange(100)))
    assert totals.collect() == totals.collect()
    assert calls.take() == 12


def test_scratch_is_freed_with_the_variable_and_bounded(inline, calls, monkeypatch):
    pairs = mr.from_items([(key, 1) for key in range(50)], 2)
    for _ in range(5):
        pairs = pairs.map(lambda pair: pair).reduce_by_key(add)
        pairs.count()
        assert len(os.listdir(inline.scratch)) == 2
    del pairs
    gc.collect()
    assert os.listdir(inline.scratch) == []
    monkeypatch.setattr(reuse, "MOST_BYTES", 10)
    totals = sums(calls.counted(abs))
    assert totals.count() == totals.count() and calls.take() == 24
    assert os.listdir(inline.scratch) == []


def test_reuse_can_be_turned_off(inline, calls):
    totals = sums(calls.counted(abs))
    totals.count()
    with mr.options(reuse=False):
        totals.count()
    assert calls.take() == 24
