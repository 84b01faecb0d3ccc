"""Which cluster is current, and when an earlier one stops."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import nbmapreduce as mr
from nbmapreduce.api import current
from tests.cluster.faults.helpers import until
from tests.kernel import Kernel


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setattr(current, "_executors", [])
    yield
    while executor := current.peek():
        executor.stop()


def test_cluster_starts_one_and_a_block_leaves_it_current():
    first = mr.cluster()
    block = mr.start(1, 1)
    with ThreadPoolExecutor(1) as other:  # which comes between the call and its `with`
        other.submit(mr.cluster).result()
    with block:
        assert mr.cluster() is block
    with mr.inline() as inline:
        assert mr.cluster() is inline
    assert mr.cluster() is first
    assert block.stopped and not first.stopped


def test_a_replaced_cluster_finishes_its_jobs_and_says_so(tmp_path):
    def wait_for_gate(x):
        import time

        while not (tmp_path / "gate").exists():
            time.sleep(0.01)
        return x

    old = mr.start(1, 1)
    job = mr.from_items([1]).map(wait_for_gate).submit()
    until(lambda: job.attempts)
    new = mr.start(1, 1)
    with pytest.warns(mr.MapReduceWarning, match="still running submit"):
        assert mr.cluster() is new
    assert not old.stopped
    (tmp_path / "gate").touch()
    result = job.result()
    assert job.state == "succeeded" and old.stopped
    assert result.collect() == [1]


def test_a_cell_run_again_leaves_one_cluster_whatever_the_store(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run("import nbmapreduce as mr; started = []")
        for store in "aab":
            kernel.run(f"started.append(mr.start(1, 1, store={store!r}))")
        kernel.run("with mr.start(1, 1, store='b'): pass")
        assert kernel.value("[each.stopped for each in started]") == [True, True, False]


def test_a_sites_settings_are_defaults_that_arguments_override(monkeypatch):
    for name, value in {"WORKERS": "1", "SLOTS": "3", "MEMORY": "100MB"}.items():
        monkeypatch.setenv(f"NBMAPREDUCE_{name}", value)

    def shape(cluster):
        return [(row["slots"], row["memory"] >> 20) for row in cluster.relation("task_tracker")]

    assert shape(mr.cluster()) == [(3, 100)]
    assert shape(mr.start(slots=1, memory="70MB")) == [(1, 70)]


@pytest.mark.parametrize("value", ["0", "-1", "many"])
@pytest.mark.parametrize("name", ["WORKERS", "SLOTS", "MEMORY", "IDLE_SECONDS"])
def test_a_bad_site_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"NBMAPREDUCE_{name}", value)
    with pytest.raises(mr.UsageError, match=f"NBMAPREDUCE_{name} is a"):
        mr.start()
