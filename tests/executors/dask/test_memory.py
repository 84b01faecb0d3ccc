"""A Dask worker keeps nothing that a finished job captured."""

import gc
import importlib
import operator

import pytest

import nbmapreduce as mr
from nbmapreduce.executors.dask import agent
from tests.conformance.dask_cluster import DaskCluster, eventually


@pytest.fixture(scope="module")
def dask_cluster(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.settle(1, threads=4)
        cluster.client.run(lambda: (setattr(agent, "LINGER", 0.1), gc.disable()))
        yield cluster


def holds_captured(dask_worker):
    tables = sum(type(it) is list and len(it) == 600_001 for it in gc.get_objects())
    return tables or len(dask_worker.plugins[agent.NAME]._blobs)


@pytest.mark.parametrize("cached", [False, True])
def test_captured_values_and_scratch_files_go_with_their_job(dask_cluster, cached):
    table = list(range(600_001))

    class Lookup:
        def get(self, n):
            return table[n]

    with mr.connect(dask_cluster.client):
        pairs = mr.from_items(range(8), 4).map(lambda n: (n % 2, Lookup().get(n)))
        sums = pairs.reduce_by_key(operator.add)
        assert dict((sums.cache() if cached else sums).collect()) == {0: 12, 1: 16}
        eventually(lambda: not any(dask_cluster.client.run(holds_captured).values()))
    eventually(lambda: not list(dask_cluster.folder.rglob("*.frames")))


def test_threads_of_a_worker_do_not_share_a_modules_state(dask_cluster, tmp_path, monkeypatch):
    (tmp_path / "beside_threads.py").write_text(
        "import time\n"
        "class Tally:\n"
        "    n = 0\n"
        "    def bump(self):\n"
        "        self.n += 1\n"
        "        time.sleep(0.02)\n"
        "        return self.n\n"
        "K, tally = 1, Tally()\n"
        "def scaled(x): return time.sleep(0.01) or x * K\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("beside_threads")
    with mr.connect(dask_cluster.client):
        numbers = mr.from_items(range(8), 8)
        with pytest.raises(mr.MapReduceError, match="changed `beside_threads.tally`"):
            numbers.map(lambda _: module.tally.bump()).collect()
        assert numbers.map(lambda _: module.tally.n).collect() == [0] * 8
        for module.K in 2, 3, 5:
            numbers = numbers.map(module.scaled)
        assert numbers.collect() == list(range(0, 240, 30))
