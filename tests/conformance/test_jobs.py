"""Counters, prints, errors, caching and cancelling behave alike on every executor."""

import _thread
import operator
import os
import threading
import time
import uuid
from pathlib import Path

import pytest

import nbmapreduce as mr
from tests.conformance.dask_cluster import eventually


def test_counters_and_statistics(executor):
    def count(n):
        mr.increment("records")
        mr.increment("halves", 0.5)
        return n % 3, mr.task().partition

    mr.from_items(range(100), 4).map(count).reduce_by_key(max, partitions=2).collect()
    job = mr.last_job()
    assert job.counters == {"records": 100, "halves": 50.0}
    assert [(stage.done, stage.tasks) for stage in job.stages] == [(4, 4), (2, 2)]
    assert job.stages[0].records_in == 100
    assert job.stages[0].samples["input"][0] == "0"


def test_prints_reach_the_caller_once(executor, capsys):
    mr.from_items(range(3), 3).map(lambda n: print(f"saw <{n}>")).collect()
    out = capsys.readouterr().out
    assert [out.count(f"saw <{n}>") for n in range(3)] == [1, 1, 1]


def test_an_error_names_the_line_and_the_record(executor):
    def invert(n):
        return 1 / (n - 4321)

    with pytest.raises(mr.JobError) as raised:
        mr.from_items(range(4300, 4400), 4).map(invert).collect()
    for expected in ("ZeroDivisionError", "return 1 / (n - 4321)", "invert"):
        assert expected in str(raised.value)
    assert str(raised.value).count("4321") >= 2
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert mr.from_items(range(10)).sum() == 45


def test_bad_records_are_skipped_up_to_the_limit(executor):
    numbers = mr.from_items(["1", "x", "3", "y"], 4).map(int)
    assert numbers.skip_bad_records(2).collect() == [1, 3]
    assert len(mr.last_job().skipped) == 2
    with pytest.raises(mr.JobError):
        numbers.skip_bad_records(1).collect()


def flaky_share(batches):
    """It runs as one of nbmapreduce's own readers does."""
    yield from batches
    if mr.task().partition == 1 and mr.task().attempt == 0:
        raise OSError("the share went away for a moment")


def test_an_io_error_is_retried(executor):
    counted = mr.from_items(range(10), 2).map(lambda n: mr.increment("records") or n)
    assert counted._map_stream("share", flaky_share).sum() == 45
    assert mr.last_job().counters == {"records": 10}


def test_a_relative_path_is_the_notebooks(executor, tmp_path, monkeypatch):
    (tmp_path / "words.txt").write_text("here")
    monkeypatch.chdir(tmp_path)
    assert mr.from_items(["words.txt"]).map(lambda name: Path(name).read_text()).first() == "here"


def test_a_cache_is_computed_once_until_dropped(executor):
    names = mr.from_items(range(6), 3).map(lambda _: uuid.uuid4().hex).cache()
    first = names.collect()
    assert names.collect() == first
    assert sorted(names.distinct().collect()) == sorted(first)
    names.uncache()
    assert not set(names.collect()) & set(first)


def test_submit_fills_the_cache_in_the_background(processes, tmp_path):
    gate = tmp_path / "gate"

    def held_up(n):
        while not gate.exists():
            time.sleep(0.01)
        return n, uuid.uuid4().hex

    job = mr.from_items([0], 1).map(held_up).submit()
    assert mr.from_items(range(10), 2).sum() == 45
    gate.touch()
    dataset = job.result()
    assert dataset.collect() == dataset.collect()


def test_an_interrupt_frees_every_slot_and_keeps_caches(processes, tmp_path):
    cached = mr.from_items(range(4), 2).map(lambda _: uuid.uuid4().hex).cache()
    before, slots = cached.collect(), processes.slots

    def stuck(n):
        (tmp_path / f"started-{n}").touch()
        time.sleep(600)

    def interrupt():
        eventually(lambda: len(list(tmp_path.glob("started-*"))) >= slots)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        mr.from_items(range(4 * slots), 4 * slots).map(stuck).collect()
    assert mr.from_items(range(10), 10).sum() == 45
    assert cached.collect() == before


def test_a_timeout(processes):
    with mr.options(timeout=0.3), pytest.raises(mr.JobError, match="(?i)time"):
        mr.from_items([600]).map(time.sleep).collect()


def test_a_process_that_exits_once_costs_a_retry(processes):
    def fragile(n):
        mr.increment("records")
        if n == 13 and mr.task().attempt == 0:
            os._exit(3)
        return n % 2, n

    sums = mr.from_items(range(20), 2).map(fragile).reduce_by_key(operator.add)
    assert dict(sums.collect()) == {0: 90, 1: 100}
    assert mr.last_job().counters == {"records": 20}


@pytest.mark.parametrize("skipping", [False, True])
def test_a_record_that_always_crashes(processes, skipping):
    numbers = mr.from_items(range(1300, 1320), 2).map(lambda n: os._exit(7) if n == 1313 else n)
    if skipping:
        assert numbers.skip_bad_records(1).sum() == sum(range(1300, 1320)) - 1313
        assert len(mr.last_job().skipped) == 1
    else:
        with pytest.raises(mr.JobError, match=r"(?s)status 7.*1313"):
            numbers.sum()
        assert mr.from_items(range(10)).sum() == 45
