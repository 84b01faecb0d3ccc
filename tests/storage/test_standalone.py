"""A master and workers from the command line, each worker with volumes of its own."""

import subprocess
import sys

import pytest

import nbmapreduce as mr
from tests.storage.helpers import eventually


@pytest.fixture
def launch(tmp_path):
    processes = []

    def start(*arguments):
        command = [sys.executable, "-m", "nbmapreduce", *arguments]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.terminate()
        process.wait()


def test_copies_cross_racks_fill_each_volume_and_return_under_a_new_worker(launch, tmp_path):
    def worker(name, rack, *volumes):
        options = [word for volume in volumes for word in ("--volume", volume)]
        return launch("worker", "c.json", "--slots=1", f"--name={name}", f"--rack={rack}", *options)

    def online():
        return sum(row["state"] == "online" for row in cluster.relation("datanode"))

    def chunks(*volumes):
        return sorted(p.stem for volume in volumes for p in (tmp_path / volume).glob("chunks/*"))

    launch("master", "c.json")
    eventually((tmp_path / "c.json").exists)
    with mr.connect(tmp_path / "c.json") as cluster:
        with pytest.raises(mr.MapReduceError, match="No worker has a volume"):
            mr.from_items([1]).save("t")
        worker("a", "left", "a1", "a2")
        right = worker("b", "right", "b1")
        eventually(lambda: online() == 3)
        info = mr.from_items(range(60), partitions=6).save("t")
        assert chunks("a1", "a2") == chunks("b1") == sorted(info.chunks)
        assert min(len(chunks("a1")), len(chunks("a2"))) >= 2
        right.terminate()
        eventually(lambda: chunks("a1") == chunks("a2") == sorted(info.chunks))
        worker("c", "right", "b1")
        eventually(lambda: chunks("a1", "a2") == chunks("b1") == sorted(info.chunks))
        assert mr.load("t").collect() == list(range(60)) and mr.store().fsck().healthy
