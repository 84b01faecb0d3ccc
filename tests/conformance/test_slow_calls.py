"""Slow calls and cached loaders, on every executor."""

import asyncio
import functools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import nbmapreduce as mr
from tests.api.keeping.conftest import calls, service  # noqa: F401

# ruff: noqa: F811


def asynchronous(service):
    port = service.server_port

    async def fetch(n):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"GET /{n} HTTP/1.0\r\n\r\n".encode())
        answer = await reader.read()
        writer.close()
        return int(answer.rpartition(b"\n")[2])

    return fetch


@pytest.mark.parametrize("partitions, is_async", [(1, False), (64, False), (64, True)])
def test_the_concurrency_is_the_jobs_whatever_the_partitions(
    executor, service, partitions, is_async
):
    service.hold_until_waiting(32)
    fetch = asynchronous(service) if is_async else service.fetch
    doubled = mr.from_items(range(200), partitions).map(fetch, concurrency=32)
    assert doubled.collect() == list(range(0, 400, 2))
    assert service.take() == list(range(200)) and service.most == 32


def test_the_rate_is_the_jobs(executor, service):
    started = time.monotonic()
    assert mr.from_items(range(12), 6).map(service.fetch, concurrency=12, rate=40).count() == 12
    assert all(at - started >= number / 40 for number, at in enumerate(service.times))


def test_an_http_error_repeats_no_other_call(executor, service):
    service.status = lambda n, tries: 404 if n == 49 else 200
    with pytest.raises(mr.JobError, match="(?s)HTTP Error 404.*on the record 49"):
        mr.from_items(range(50), 1).map(service.fetch).collect()
    assert service.take() == list(range(50))


def test_only_the_record_that_failed_is_retried(executor, service):
    service.status = lambda n, tries: 503 if n == 7 and tries <= 2 else 200
    assert mr.from_items(range(10), 2).map(service.fetch, concurrency=4, retries=2).sum() == 90
    assert service.take() == sorted([*range(10), 7, 7])


def test_calls_stop_with_the_job(executor, service):
    service.hold = lambda n: service.until(lambda: False)
    job = mr.from_items(range(400), 200).map(service.fetch, concurrency=4).submit()
    assert service.until(lambda: service.waiting == 4)
    job.cancel()
    with pytest.raises(mr.JobCancelled):
        job.result()
    assert mr.from_items(range(8), 8).map(abs, concurrency=2).count() == 8
    assert len(service.take()) == 4


def test_a_checkpoint_keeps_the_calls_of_finished_partitions(executor, service):
    def run():
        doubled = mr.from_items(range(40), 8).map(service.fetch, concurrency=8)
        return doubled.checkpoint(f"calls{service.server_port}").collect()

    def after_the_others(n):
        while n == 39 and sum(a.outcome == "accepted" for a in mr.last_job().attempts) < 7:
            time.sleep(0.01)

    service.hold, service.status = after_the_others, lambda n, tries: 500 if n == 39 else 200
    with pytest.raises(mr.JobError, match="500"):
        run()
    service.take()
    service.hold, service.status = lambda n: None, lambda n, tries: 200
    assert run() == list(range(0, 80, 2)) and service.take() == [35, 36, 37, 38, 39]


def test_a_record_that_crashes_its_process_can_be_skipped(cluster):
    def crash(n):
        return os.kill(os.getpid(), signal.SIGKILL) if n == 3 else n

    kept = mr.from_items(range(6), 3).map(crash, concurrency=4).skip_bad_records(1)
    assert kept.collect() == [0, 1, 2, 4, 5]


def test_a_counter_counts_in_a_thread_that_a_task_started(executor):
    def in_threads(n):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: mr.increment("parts"), range(50)))

    assert mr.from_items(range(8), 4).map(in_threads).count() == 8
    assert mr.last_job().counters == {"parts": 400}


def test_a_thread_that_no_task_started_is_refused(inline):
    running, errors = threading.Semaphore(0), []

    def outsider():
        running.acquire()
        try:
            mr.increment("stray")
        except mr.UsageError as error:
            errors.append(error)

    (thread := threading.Thread(target=outsider)).start()
    os.__dict__["_outsider"] = lambda: (running.release(), thread.join())
    try:
        mr.from_items([0]).map(lambda n: vars(os)["_outsider"]() and n).count()
    finally:
        del os.__dict__["_outsider"]
    assert errors and mr.last_job().counters == {}


def test_a_cached_loader_runs_once_in_a_process_across_jobs(executor, tmp_path):
    log = str(tmp_path / "loads")

    @functools.cache
    def model():
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return {"factor": 3}

    numbers = mr.from_items(range(64), 8)
    assert numbers.map(lambda n: n * model()["factor"]).sum() == 6048
    assert numbers.map(lambda n: n + model()["factor"]).sum() == 2208
    assert numbers.map(lambda n: model()["factor"], concurrency=16).sum() == 192
    loads = (tmp_path / "loads").read_text().split()
    assert len(loads) == len(set(loads))


def test_finished_work_is_not_repeated_on_dask(dask, calls):
    from tests.api.keeping import test_reuse

    test_reuse.test_a_loop_with_an_action_in_each_round_computes_each_round_once(dask, calls)
    test_reuse.test_reuse_keeps_counters_and_skips_and_is_shown(dask)
