"""Task processes come with work, and go without it."""

import os
import time

import psutil

import nbmapreduce as mr
from nbmapreduce.api.current import using
from nbmapreduce.cluster.client.connection import Client
from nbmapreduce.cluster.transport.protocol import Pace
from nbmapreduce.executors.cluster import start_cluster
from tests.cluster.faults.helpers import PATIENCE, until


def test_a_worker_has_one_process_then_all_then_none(tmp_path, monkeypatch):
    def meet_the_others(_):
        (tmp_path / f"{os.getpid()}.here").touch()
        while len(list(tmp_path.glob("*.here"))) < 3:
            time.sleep(0.01)
        return os.getpid()

    monkeypatch.setenv("NBMAPREDUCE_IDLE_SECONDS", "2")
    with mr.start(workers=1, slots=3) as cluster, mr.options(timeout=PATIENCE):
        worker = psutil.Process(cluster.workers[0].pid)
        assert mr.from_items([1], 1).map(abs).collect() == [1]
        assert len(worker.children()) == 1
        pids = mr.from_items(range(3), 3).map(meet_the_others).cache()
        first = pids.collect()
        assert len(set(first)) == 3
        until(lambda: not worker.children())
        assert pids.map(abs).collect() == first
        assert {attempt.outcome for attempt in mr.last_job().attempts} == {"accepted"}


def test_a_cluster_that_rests_still_notices_a_worker_that_hangs(tmp_path, monkeypatch):
    paces, received = [], Client.received

    def note_paces(client, messages):
        paces.extend(each.resting for each in messages if isinstance(each, Pace))
        received(client, messages)

    monkeypatch.setattr(Client, "received", note_paces)
    monkeypatch.setenv("NBMAPREDUCE_IDLE_SECONDS", "1")
    with start_cluster(2, 1, heartbeat_timeout=3) as cluster, using(cluster):
        hung = psutil.Process(cluster.workers[0].pid)
        until(lambda: paces[-1:] == [True])
        paces.clear()
        hung.suspend()
        assert mr.from_items(range(100), 4).sum() == 4950
        assert paces[0] is False
        until(lambda: [worker.alive for worker in cluster.workers] == [False, True])
