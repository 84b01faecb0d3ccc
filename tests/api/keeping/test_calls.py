"""What slow calls mean, where the executor makes no difference."""

import asyncio
import itertools
import random
import signal
import sys
import threading
import time

import pytest

import nbmapreduce as mr
from nbmapreduce.cluster.client.session import ClusterSession
from nbmapreduce.runtime.calls import caller


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(caller, "FIRST_PAUSE", 0.001)


async def echo(value):
    await asyncio.sleep(0.002 * (hash(value) % 3))
    return value


async def twice(value):
    for _ in range(2):
        yield await echo(value)


@pytest.mark.parametrize("wait", [lambda n: time.sleep(0.002 * (n % 3)) or n, echo])
def test_every_verb_keeps_the_order(inline, wait):
    numbers, many = mr.from_items(range(100), 3), {"concurrency": 16}
    assert numbers.map(wait, **many).collect() == list(range(100))
    assert numbers.filter(wait, **many).collect() == list(range(1, 100))
    pairs = numbers.key_by(str).map_values(wait, **many)
    assert pairs.collect() == [(str(n), n) for n in range(100)]


def test_flat_map_takes_lists_and_both_kinds_of_generator(inline):
    expected = [0, 0, 1, 1, 2, 2]
    for function in twice, lambda n: [n, n], lambda n: (n for _ in "ab"), lambda n: echo((n, n)):
        assert mr.from_items(range(3), 2).flat_map(function, concurrency=2).collect() == expected


def test_a_task_class_may_be_asynchronous(inline):
    class Total:
        def __init__(self):
            self.total = 0

        async def __call__(self, n):
            await asyncio.sleep(0)
            self.total += n

        def close(self):
            yield self.total

    assert mr.from_items(range(10), 2).flat_map(Total, concurrency=4).collect() == [10, 35]


def test_a_retry_gets_the_record_as_it_was(inline):
    def spoil(row):
        row["tries"] += 1
        if random.random() < 0.5:
            raise OSError("flaky")
        return row["tries"]

    rows = mr.from_items([{"tries": 0}] * 20)
    assert rows.map(spoil, concurrency=8, retries=40).collect() == [1] * 20


def test_a_call_that_keeps_failing_fails_or_is_skipped(inline, service):
    service.status = lambda n, tries: 500 if n == 2 else 200
    doubled = mr.from_items(range(50), 1).map(service.fetch, retries=2)
    with pytest.raises(mr.JobError, match="(?s)HTTP Error 500.*tried 3 times.*on the record 2"):
        doubled.collect()
    assert service.take() == [0, 1, 2, 2, 2]
    assert doubled.skip_bad_records(1).count() == 49
    assert [each.record for each in mr.last_job().skipped] == [2]


def test_retry_after_is_obeyed(inline, service):
    service.status = lambda n, tries: 429 if tries == 1 else 200
    service.headers = {"Retry-After": "0.2"}
    assert mr.from_items([4]).map(service.fetch, retries=1).collect() == [8]
    assert service.times[1] - service.times[0] >= 0.2


def test_an_error_in_a_table_repeats_no_call(inline, service, tmp_path):
    (tmp_path / "t.csv").write_text("n,other\n" + "".join(f"{n},x\n" for n in range(50)))
    service.status, fetch = lambda n, tries: 404 if n == 49 else 200, service.fetch
    with pytest.raises(mr.JobError, match="404"):
        mr.read_csv(tmp_path / "t.csv").map(lambda row: row["n"]).map(fetch).collect()
    assert service.take() == list(range(50))


def test_take_makes_only_the_calls_that_it_needs(executor, service):
    doubled = mr.from_items(range(8000)).map(service.fetch, concurrency=32)
    assert doubled.map(lambda n: print(end="") or n).take(3) == [0, 2, 4]
    assert service.take() == [0, 1, 2]


def test_other_work_gets_stages_of_its_own(cluster):
    def noisy(n):
        return print(end="") or sys.getsizeof(n)

    mr.from_items(range(4)).map(noisy).map(echo).map(lambda n: n + 1).map(noisy).collect()
    assert len(mr.last_job().stages) == 3


def test_counters_prints_and_paths_are_each_calls_own(cluster, tmp_path, capsys):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(f"{name}\n" * 40)

    def noted(line):
        time.sleep(0.001)
        mr.increment(line)
        print("saw", line)
        return mr.task().path[-5] == line

    assert all(mr.read_text(tmp_path / "*.txt").map(noted, concurrency=16).collect())
    assert mr.last_job().counters == {"a": 40, "b": 40}
    assert sorted(capsys.readouterr().out.splitlines()) == ["saw a"] * 40 + ["saw b"] * 40


def test_random_numbers_repeat_whatever_the_order_of_calls(inline):
    def draw(n):
        time.sleep(time.monotonic_ns() % 3 / 1000)
        return random.random()

    drawn = mr.from_items(range(60), 3).map(draw, concurrency=16)
    assert drawn.collect() == drawn.collect() and drawn.distinct().count() == 60


@pytest.mark.parametrize("is_async", [False, True])
def test_captured_state_is_still_only_a_memo(inline, is_async):
    seen, memo = set(), {}

    def is_new(n):
        return n not in seen and not seen.add(n)

    def square(n):
        return memo.setdefault(n, n * n)

    def slowly(function):
        async def later(n):
            return function(n)

        return later if is_async else function

    numbers = mr.from_items([1, 2, 3] * 20, 6)
    assert numbers.map(slowly(square), concurrency=8).sum() == 280
    with pytest.raises(mr.JobError, match="`seen`, and its answers depend"):
        numbers.filter(slowly(is_new), concurrency=8).count()


def test_tasks_overlap_with_a_function_from_a_local_module(
    executor, service, tmp_path, monkeypatch
):
    (tmp_path / "slow_client.py").write_text("def through(fetch, n):\n    return fetch(n)\n")
    monkeypatch.syspath_prepend(tmp_path)
    import slow_client

    service.hold_until_waiting(8)
    fetch = service.fetch
    try:
        calls = mr.from_items(range(16), 16).map(lambda n: slow_client.through(fetch, n), 8)
        assert calls.sum() == 240 and service.most == 8
    finally:
        del sys.modules["slow_client"]


def test_an_interrupt_ends_the_calls_that_are_under_way(inline, service):
    pytest.importorskip("polars")  # whose signal handler has the system resume a wait
    fetch, main = service.fetch, threading.get_ident()
    requests = itertools.count()
    service.hold = lambda n: next(requests) == 100 and signal.pthread_kill(main, signal.SIGINT)

    def poll(n):
        while True:
            fetch(n)

    with pytest.raises(KeyboardInterrupt):
        mr.from_items(range(100), 50).map(poll, concurrency=4).collect()
    for thread in threading.enumerate():
        if thread.name.startswith("nbmapreduce call"):
            thread.join(20)
            assert not thread.is_alive()
    assert set(service.take()) <= {0, 1, 2, 3}


@pytest.mark.parametrize(
    "options", [{"concurrency": 0}, {"retries": -1}, {"rate": 0}, {"rate": "10/s"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(mr.UsageError, match=next(iter(options))):
        mr.from_items([1]).map(abs, **options)


def test_a_lost_worker_repeats_no_partition_that_a_checkpoint_has(service, tmp_path, monkeypatch):
    receipts, read = threading.Semaphore(0), ClusterSession.read

    def read_and_tell(*arguments):
        yield from read(*arguments)
        receipts.release()

    monkeypatch.setattr(ClusterSession, "read", read_and_tell)
    with mr.start(workers=2, slots=1, store=tmp_path) as cluster:

        def kill_at_the_end(n):
            if n == 7 and service.asked.count(n) == 1:
                assert all(receipts.acquire(timeout=20) for _ in range(7))
                name = mr.last_job().attempts[0].worker
                next(worker for worker in cluster.workers if worker.name == name).kill()

        service.hold = kill_at_the_end
        assert mr.from_items(range(8)).map(service.fetch, 1).checkpoint("lost").sum() == 56
    assert service.take() == [*range(8), 7]
