"""Placement, backups and policies on a real cluster."""

import operator
import subprocess
import sys
import time

import pytest

import nbmapreduce as mr
from nbmapreduce.api.current import using
from nbmapreduce.executors.cluster import start_cluster
from nbmapreduce.rules.policy import policy_text
from tests.cluster.faults.helpers import until

READY = 'task(stage: S, task: T, state: "ready")'


@pytest.fixture(scope="module")
def four_workers(tmp_path_factory):
    running = start_cluster(workers=4, slots=1, store=tmp_path_factory.mktemp("store"))
    with using(running):
        mr.from_items(range(64), partitions=16).frequencies().count()
    yield running
    running.stop()


@pytest.fixture
def cluster(four_workers):
    with using(four_workers):
        yield four_workers
    four_workers.set_policy(None)
    for worker in four_workers.workers:
        worker.slow(1)


def attempts(cluster, **wanted):
    """The latest job's attempts that have these values."""
    job = max(cluster.relation("job"), key=operator.itemgetter("start"))["id"]
    wanted = {"job": job, **wanted}.items()
    return [row for row in cluster.relation("task_attempt") if wanted <= row.items()]


def policy(cluster):
    return {row["kind"]: (row["source"], row["note"]) for row in cluster.relation("policy")}


def waits(seconds):
    """One task for each number, which sleeps that long in ten steps."""

    def wait(step):
        time.sleep(step)
        mr.increment("steps")
        return 1

    steps = [total / 10 for total in seconds for _ in range(10)]
    return mr.from_items(steps, partitions=len(seconds)).map(wait)


def test_saved_data_is_read_where_it_lies(cluster):
    mr.from_items(range(40_000), partitions=40).save("numbers")
    assert mr.load("numbers").map(abs).sum() == sum(range(40_000))
    places = [row["locality"] for row in attempts(cluster, state="accepted")]
    assert len(places) >= 4 and places.count("node") >= 0.9 * len(places)


def test_a_slowed_worker_is_backed_up_and_counted_once(cluster):
    slowed = cluster.workers[0]
    slowed.slow(1000)
    assert waits([0.1] * 12).collect() == [1] * 120
    assert mr.last_job().counters["steps"] == 120
    assert attempts(cluster, reason="backup", state="accepted")
    assert {row["state"] for row in attempts(cluster, tracker=slowed.name)} <= {"stopped", "lost"}
    assert len(attempts(cluster, state="accepted")) == 12


def test_backups_can_be_turned_off(cluster):
    with mr.options(backups=False):
        assert waits([1.6, 0, 0, 0]).sum() == 40
    assert attempts(cluster, reason="backup") == []


def test_skew_causes_no_storm(cluster):
    assert waits([0] * 10 + [1.8, 1.8]).sum() == 120
    backups = sorted((row["start"], row["finish"]) for row in attempts(cluster, reason="backup"))
    assert len(backups) <= 2
    assert all(one[1] <= other[0] for one, other in zip(backups, backups[1:], strict=False))


def test_hadoops_rule_backs_up_a_large_file_and_late_does_not(cluster, tmp_path):
    for number, lines in enumerate([400, 10, 10, 10]):
        (tmp_path / f"{number}.txt").write_text("a line\n" * lines)
    slowly = mr.read_text(tmp_path / "*.txt", split_size=2800).map(lambda _: time.sleep(0.006))
    assert len(slowly.collect()) == 430
    assert attempts(cluster, reason="backup") == []

    assert cluster.set_policy(policy_text("hadoop")).startswith("Backups follow your rules")
    assert len(slowly.collect()) == 430
    assert [row["task"] for row in attempts(cluster, reason="backup")] == [0]


def test_a_placement_policy_decides_where_and_in_what_order(cluster):
    name = cluster.workers[2].name
    cluster.set_policy(f'place(S, T, "{name}", T) :- {READY}.')
    assert mr.from_items(range(4), partitions=4).map(abs).sum() == 6
    assert [(row["task"], row["tracker"]) for row in attempts(cluster)] == [
        (task, name) for task in (3, 2, 1, 0)
    ]


@pytest.mark.parametrize(
    "rules, words",
    [
        (f"place(S, T, nobody) :- {READY}.", "not in task_tracker"),
        (f"place(T, S, W) :- {READY}, task_tracker(name: W).", "not a stage's id"),
        (f"place(S + 1, T, w) :- {READY}.", "needs numbers"),
        ("n(0). n(X + 1) :- n(X). place(s, T, w) :- n(T).", "which is the limit"),
        (
            f"place(S, T, W) :- {READY}, T > 0, task_tracker(name: W).",
            "1: It starved the job sum: task 0 of",
        ),
    ],
    ids=["no such worker", "swapped", "arithmetic", "endless", "starving"],
)
def test_a_bad_policy_is_stopped_and_the_job_finishes(cluster, capsys, rules, words):
    cluster.set_policy(rules)
    assert mr.from_items(range(6), partitions=3).map(abs).sum() == 15
    source, note = policy(cluster)["place"]
    assert source != "user" and words in note
    assert "policy was stopped" in "".join(capsys.readouterr())


def test_a_policy_with_an_error_is_refused_and_the_last_one_stays(cluster):
    cluster.set_policy(policy_text("hadoop"))
    with pytest.raises(mr.MapReduceError, match="line 1, column 14: The rule is unsafe"):
        cluster.set_policy("backup(S, T, W) :- task(stage: S, task: T).")
    assert policy(cluster)["backup"][0] == "user"
    cluster.set_policy("# nothing")
    assert policy(cluster)["backup"][0] == "late.olg"


def test_a_small_job_does_not_wait_behind_another_notebooks_large_one(cluster):
    large = waits([0.2] * 2000).submit()
    try:
        until(lambda: attempts(cluster, state="running"))
        with mr.connect(cluster.connection_file):
            assert mr.from_items(range(8), partitions=8).map(abs).sum() == 28
        states = [row["state"] for row in cluster.relation("task")]
        assert states.count("ready") > 1000
    finally:
        large.cancel()


def test_a_task_whose_holder_is_busy_stays_in_its_rack(tmp_path):
    gate = tmp_path / "gate"

    def wait_for_gate(_):
        while not gate.exists():
            time.sleep(0.02)

    with mr.start(workers=1, slots=1, store=tmp_path / "store") as cluster:
        cached = mr.from_items(range(4), partitions=1).map(abs).cache()
        assert cached.count() == 4
        blocker = mr.from_items([0]).map(wait_for_gate).submit()
        until(lambda: attempts(cluster, state="running"))
        cluster.add_worker(rack="far")
        near = cluster.add_worker()
        assert cached.map(abs).sum() == 6
        accepted = attempts(cluster, state="accepted")
        assert [(row["tracker"], row["locality"]) for row in accepted] == [(near.name, "rack")]
        gate.touch()
        blocker.result()


def test_a_policy_outlives_its_master(tmp_path):
    with mr.start(workers=2, slots=1, store=tmp_path) as cluster:
        name = cluster.workers[1].name
        cluster.set_policy(f'place(S, T, "{name}") :- {READY}.')
        cluster.master.kill()
        assert mr.from_items(range(4), partitions=4).map(abs).sum() == 6
        assert {row["tracker"] for row in attempts(cluster)} == {name}


def test_starting_a_master_loads_neither_the_parser_nor_the_store():
    code = "import sys, nbmapreduce.cluster.master.services; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "nbmapreduce.cluster.master.policy.service" in loaded
    assert not loaded & {"lark", "nbmapreduce.rules.engine", "nbmapreduce.storage.manifest"}


def test_loading_the_magic_loads_no_parser():
    code = "import sys, nbmapreduce.notebook.overlog; sys.exit('lark' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
