"""What only the Dask executor has to get right."""

import gc
import logging
import operator
import os
import random
import sys
import time
import uuid
from pathlib import Path

import fsspec
import pytest
from distributed import Client, LocalCluster
from moto.server import ThreadedMotoServer

import nbmapreduce as mr
from tests.conformance.dask_cluster import DaskCluster, eventually

NAME = "nbmapreduce"


def gated(gate):
    """Passes a group's values on: in the first reducer at once, in the rest when `gate` exists."""

    def wait(values):
        with open(gate.with_name("arrivals"), "a") as arrivals:
            print(mr.task().partition, file=arrivals)
        first = int(gate.with_name("arrivals").read_text().split()[0])
        while mr.task().partition != first and not gate.exists():
            time.sleep(0.01)
        return list(values)

    return wait


def kill_mid_shuffle(dask_cluster, job, gate):
    """Kill a holder of map output once one reducer has finished and the others are held up."""
    eventually(lambda: len(job.stages) > 1 and job.stages[1].done)
    slots = 2 * len(dask_cluster.workers)
    eventually(lambda: len(set(gate.with_name("arrivals").read_text().split())) > slots)
    finished = next(
        a for a in job.attempts if a.stage_id == job.stages[1].id and a.outcome == "accepted"
    )
    # Sparing the finished reducer's worker leaves an output that was made from the old maps.
    victim = next(name for name in dask_cluster.workers if not finished.worker.endswith(name))
    assert any(a.worker.endswith(victim) for a in job.attempts if a.stage_id == job.stages[0].id)
    dask_cluster.kill(victim)
    gate.touch()


def on_scheduler(dask, question):
    return dask.client.run_on_scheduler(lambda dask_scheduler: question(dask_scheduler))


def test_a_worker_killed_mid_shuffle_changes_neither_result_nor_counters(
    dask, dask_cluster, tmp_path, capsys
):
    def keyed(n):
        mr.increment("records")
        return n % 100, n

    gate = tmp_path / "gate"
    groups = mr.from_items(range(10_000), 12).map(keyed).group_by_key(partitions=12)
    job = groups.map_values(gated(gate)).submit()
    kill_mid_shuffle(dask_cluster, job, gate)
    assert dict(job.result().collect()) == {k: list(range(k, 10_000, 100)) for k in range(100)}
    assert job.counters == {"records": 10_000}
    assert any(attempt.reason == "recompute" for attempt in job.attempts)
    assert "".join(capsys.readouterr()).count("Dask lost its worker") == 1


def test_maps_that_come_out_differently_make_every_reducer_run_again(dask, dask_cluster, tmp_path):
    gate = tmp_path / "gate"
    pairs = mr.from_items(range(10_000), 12).map(
        lambda n: (random.SystemRandom().randrange(100), n)
    )
    job = pairs.group_by_key(partitions=12).map_values(gated(gate)).submit()
    kill_mid_shuffle(dask_cluster, job, gate)
    assert sorted(job.result().values().flat_map(lambda ids: ids)) == list(range(10_000))


def test_a_cache_is_rebuilt_whole_after_its_shuffle_was_freed(dask, dask_cluster):
    pairs = mr.from_items(range(5_000), 6).map(lambda n: (random.SystemRandom().randrange(100), n))
    cached = pairs.group_by_key(partitions=8).cache()
    assert cached.count() == 100
    dask_cluster.kill(mr.last_job().attempts[-1].worker.removeprefix("dask-"))
    assert sorted(cached.values().flat_map(lambda ids: ids).collect()) == list(range(5_000))


def test_a_cache_moves_to_a_new_worker_when_the_old_ones_retire(dask, dask_cluster):
    names = mr.from_items(range(4), 4).map(lambda _: uuid.uuid4().hex * 20_000).cache()
    before, old = names.collect(), dask_cluster.addresses()
    dask_cluster.settle(3)
    dask.client.retire_workers(list(old.values()))
    for name in old:
        dask_cluster.kill(name)
    assert names.collect() == before
    assert sorted(names.distinct().collect()) == sorted(before)


def test_a_shuffle_has_no_edges_and_leaves_nothing_behind(dask, tmp_path):
    gate = tmp_path / "gate"
    groups = mr.from_items(range(4_000), 40).key_by(lambda n: n).group_by_key(partitions=40)
    job = groups.map_values(gated(gate)).submit()
    eventually(lambda: (tmp_path / "arrivals").exists())
    assert on_scheduler(dask, lambda s: len(s.tasks)) == 80
    assert not on_scheduler(dask, lambda s: any(t.dependencies for t in s.tasks.values()))
    gate.touch()
    job.result().uncache()
    eventually(lambda: not on_scheduler(dask, lambda s: len(s.tasks)))
    eventually(lambda: not on_scheduler(dask, lambda s: any(s.plugins[NAME]._blobs.values())))
    assert not [topic for topic in dask.client.get_events() if topic.startswith(NAME)]

    def kept(dask_worker):
        agent = dask_worker.plugins.get(NAME)
        return bool(dask_worker.data or (agent and (agent._blobs or agent.endings)))

    eventually(lambda: not any(dask.client.run(kept).values()))


def test_a_large_closure_is_sent_once_per_worker(dask):
    def watch(dask_scheduler):
        serve, dask_scheduler.sizes = dask_scheduler.plugins["nbmapreduce"].blob, []

        def counting(topic, blob_id):
            dask_scheduler.sizes.append(len(serve(topic, blob_id) or b""))
            return serve(topic, blob_id)

        dask_scheduler.handlers["nbmapreduce_blob"] = counting

    dask.client.run_on_scheduler(watch)
    table = random.Random(1).randbytes(3_000_000)
    assert mr.from_items(range(40), 40).map(lambda n: table[n]).collect() == list(table[:40])
    assert 1 <= on_scheduler(dask, lambda s: sum(size > 2e6 for size in s.sizes)) <= 2


def test_outputs_that_dask_has_spilled_are_read_by_part(dask):
    def spill_all(dask_worker):
        while dask_worker.data.fast:
            dask_worker.data.evict()
        return dask_worker.data.spilled_total.disk

    pairs = mr.from_items(range(64), 4).map(lambda n: (n % 8, bytes([n]) * 50_000)).cache()
    pairs.count()
    assert sum(dask.client.run(spill_all).values()) > 0
    sizes = pairs.group_by_key(partitions=4).map_values(lambda values: len(b"".join(values)))
    assert dict(sizes.collect()) == dict.fromkeys(range(8), 400_000)


def test_cancelling_stops_a_busy_loop(dask, tmp_path):
    def spin(_):
        try:
            (tmp_path / "started").touch()
            while True:
                pass
        finally:
            (tmp_path / "stopped").touch()

    job = mr.from_items([0]).map(spin).submit()
    eventually((tmp_path / "started").exists)
    job.cancel()
    eventually((tmp_path / "stopped").exists)


def test_a_worker_gets_its_settings_back_even_from_a_task_that_hangs(dask, tmp_path, monkeypatch):
    def settings():
        return dask.client.run(lambda: (gc.get_threshold(), os.getcwd()))

    before = settings()
    monkeypatch.chdir(tmp_path)
    job = mr.from_items([0]).map(lambda _: (Path("started").touch(), time.sleep(600))).submit()
    eventually((tmp_path / "started").exists)
    assert settings() != before
    job.cancel()
    eventually(lambda: settings() == before)


def test_a_worker_gets_its_streams_and_logging_back(dask, caplog, capsys):
    def found():
        root = logging.getLogger()
        kinds = [type(each).__module__ for each in (sys.stdout, sys.stderr, *root.handlers)]
        return root.level, kinds

    def chatty(n):
        print("printed", n)
        logging.getLogger("job").info("logged %d", n)

    caplog.set_level(logging.INFO)
    before = dask.client.run(found)
    assert NAME not in str(before)
    mr.from_items(range(8), 8).map(chatty).collect()
    shown = "".join(capsys.readouterr())
    assert all(f"printed {n}" in shown and f"logged {n}" in shown for n in range(8))
    assert dask.client.run(found) == before


def test_jobs_from_two_folders_each_see_their_own(dask, tmp_path, monkeypatch):
    def read_later(n):
        Path(f"started-{n}").touch()
        while not (tmp_path / "gate").exists():
            time.sleep(0.01)
        return Path("name").read_text()

    jobs = []
    for name, tasks in [("a", 3), ("b", 1)]:  # so that one worker has tasks of both
        (tmp_path / name).mkdir()
        (tmp_path / name / "name").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        jobs.append(mr.from_items(range(tasks), tasks).map(read_later).submit())
        eventually(lambda tasks=tasks: len(list(Path().glob("started-*"))) == tasks)
    (tmp_path / "gate").touch()
    assert [job.result().collect() for job in jobs] == [["a"] * 3, ["b"]]


def test_a_partitioner_is_refused_where_hash_seeds_differ(dask):
    pairs = mr.from_items([("a", 1)] * 8, 4)
    job = pairs.map_reduce(reducer=lambda k, v: [(k, sum(v))], partitioner=lambda k, n: hash(k) % n)
    with pytest.raises(mr.MapReduceError, match="PYTHONHASHSEED"):
        job.collect()
    assert not mr.last_job().attempts


@pytest.mark.parametrize(
    "feature",
    [
        lambda c: c.workers,
        lambda c: c.master,
        lambda c: c.add_worker(),
        lambda c: c.relation("job"),
    ],
)
def test_the_native_masters_features_are_refused(dask, feature):
    with pytest.raises(mr.MapReduceError, match=r"mr\.start\(\)"):
        feature(dask)


def test_an_object_store_as_the_store(dask, monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    dask.client.run(lambda: fsspec.config.conf.update(s3=options))
    try:
        fsspec.filesystem("s3").mkdir("shared")
        with mr.connect(dask.client, store="s3://shared/store"):
            pairs = mr.from_items([("a", 1), ("b", 2), ("a", 3)], 2)
            pairs.save("pairs")
            mr.load("pairs").save_index("index")
            assert mr.load_index("index")["a"] == [1, 3]
        with mr.inline("s3://shared/store"):
            assert mr.load("pairs").collect() == pairs.collect()
    finally:
        server.stop()


def test_a_closed_client_is_a_clear_error(dask_cluster):
    with dask_cluster.new_client() as client, mr.connect(client):
        client.close()
        with pytest.raises(mr.MapReduceError, match="client is closed"):
            mr.from_items(range(3)).sum()


def test_a_connection_that_broke_is_a_clear_error_until_connected_again(dask, dask_cluster):
    with dask_cluster.new_client() as client, mr.connect(client):
        cached = mr.from_items(range(10), 2).map(abs).cache()
        assert cached.sum() == 45
        job = mr.from_items([600]).map(time.sleep).submit()
        eventually(lambda: job.attempts)
        name, stream = client.id, client.scheduler_comm
        on_scheduler(dask, lambda s: s.client_comms[name].abort())
        for action in (job.result, cached.sum):
            with pytest.raises(mr.MapReduceError, match=r"broke.*mr\.connect"):
                action()
        eventually(lambda: client.status == "running" and client.scheduler_comm is not stream)
        with mr.connect(client):
            assert cached.sum() == 45


def test_a_cluster_of_threads_that_starts_empty(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        LocalCluster(n_workers=0, threads_per_worker=2, processes=False, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        with pytest.raises(mr.MapReduceError, match=r"get_client\(\)"):
            mr.connect(cluster)
        with mr.connect(client) as executor:
            numbers = mr.from_items(range(3_000), 4)
            for action in (numbers.sum, lambda: numbers.save("early")):
                with mr.options(timeout=2), pytest.raises(mr.JobError, match="timeout"):
                    action()
            assert "has no workers" in "".join(capsys.readouterr())
            job = numbers.map(lambda n: (n % 3, str(n))).group_by_key(partitions=2).submit()
            cluster.scale(2)
            assert dict(job.result().collect())[1] == list(map(str, range(1, 3_000, 3)))
            numbers.save("numbers")
            assert mr.load("numbers").collect() == list(range(3_000))
            assert executor.slots >= 2


def test_workers_that_are_unlike_the_notebook(tmp_path):
    """One cluster for several stories, since each takes seconds to start."""
    hidden = tmp_path / "hidden"
    hidden.mkdir()
    (hidden / "input.txt").write_text("a\n")
    blind, bare = tmp_path / "blind", tmp_path / "bare"
    for folder, code in {
        blind: "import os; exists = os.path.exists\n"
        f"os.path.exists = lambda path: exists(path) and {str(hidden)!r} not in str(path)",
        bare: "import sys; sys.modules['nbmapreduce'] = None",
    }.items():
        folder.mkdir()
        (folder / "sitecustomize.py").write_text(code)

    with DaskCluster(tmp_path) as cluster:
        with mr.connect(cluster.client, store=hidden / "store"):
            words = mr.from_items([(word, 1) for word in "abcdef" * 8], 8)
            for _ in range(2):  # they join after the job has begun, as on an adaptive cluster
                cluster.start_worker(seed=1, PYTHONPATH=str(blind))
            with pytest.raises(mr.MapReduceError, match="cannot see the store"):
                words.save("words")
            cluster.settle(2)
            counts = words.map_reduce(
                reducer=lambda word, ones: [(word, sum(ones))],
                partitioner=lambda word, n: hash(word) % n,
                partitions=3,
            )
            assert sorted(counts.collect()) == [(word, 8) for word in "abcdef"]
            with pytest.raises(mr.MapReduceError, match="cannot see .*input.txt"):
                mr.read_text(hidden / "input.txt").count()
            words.keys().write_text(hidden / "out")
            assert sum(part.stat().st_size for part in (hidden / "out").glob("part-*")) == 96

            cluster.settle(3, PYTHONPATH=str(bare))
            with pytest.raises(mr.MapReduceError, match="cannot import nbmapreduce"):
                words.reduce_by_key(operator.add).collect()
        with pytest.raises(mr.MapReduceError, match="cannot import nbmapreduce"):
            mr.connect(cluster.client)
