import importlib
import subprocess
import sys

import pytest

import nbmapreduce as mr
from benchmarks import tables
from benchmarks.__main__ import SUITES
from benchmarks.runner import ROOT, Selection, run_suite
from benchmarks.suite import Figure, best_of, faster

TOY_SUITE = """
from benchmarks.suite import Figure, Workload, faster

class Right:
    def __init__(self, bench): pass
    def agreed(self): return [1, 0.1 + 0.2]
    def disputed(self): return lambda: 1
    def broken(self): return 1

class Wrong(Right):
    def agreed(self): return [1, 0.3]
    def disputed(self): return lambda: 2
    def broken(self): raise ValueError

def halves(bench):
    yield Figure("half", bench.scale, at_most=0.4)

PEERS = {"nbmapreduce": Right, "other": Wrong}
WORKLOADS = [Workload(name, faster(2, "other")) for name in ("broken", "disputed", "agreed")]
MEASURES = [halves]
"""


def test_wrong_answers_and_crashes_are_faults_and_the_rest_still_runs(tmp_path, monkeypatch):
    (tmp_path / "toy_suite.py").write_text(TOY_SUITE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    results = run_suite(importlib.import_module("toy_suite"), Selection(), tmp_path, 0.5)
    assert [fault.split(":")[0] for fault in results.faults] == [
        "broken failed on other",
        "the answers to disputed differ",
    ]
    assert "disputed" not in results.seconds
    assert results.seconds["agreed"].keys() == {"nbmapreduce", "other"}
    assert results.figures == [Figure("half", 0.5, at_most=0.4)]
    assert results.figures[0].met is False


def test_a_timed_run_reuses_nothing_from_the_one_before():
    reused = []

    def run():
        counts.collect()
        reused.append(bool(mr.last_job().summary.reused))

    with mr.inline():
        counts = mr.from_items("abca").frequencies()
        best_of(2, run)
        run()
    assert reused == [False, False, True]


def test_a_target_is_judged_against_the_fastest_rival_that_ran():
    target = faster(2, "spark", "bag")
    assert tables.verdict(target, {"nbmapreduce": 1, "spark": 9}) == [
        "nbmapreduce 9x spark",
        "2x",
        "yes",
    ]
    assert tables.verdict(target, {"nbmapreduce": 1, "spark": 9, "bag": 1.5})[2] == "**no**"
    assert tables.verdict(target, {"nbmapreduce": 1}) is None


@pytest.mark.parametrize("name", SUITES)
def test_a_suites_targets_name_peers_that_have_the_workload(name):
    suite = importlib.import_module(f"benchmarks.suites.{name}")
    assert getattr(suite, "WORKLOADS", None) or suite.MEASURES
    for workload in getattr(suite, "WORKLOADS", []):
        for target in workload.targets:
            for peer in (target.peer, target.against[0]):
                assert hasattr(suite.PEERS[peer], workload.method)


def test_the_reference_answers_agree_with_loops_and_sql(tmp_path):
    options = f"--scale 0.002 --peers nbmapreduce,pool,duckdb --data {tmp_path / 'data'}".split()
    only = ["--only", "wordcount,grep,events,sales,index,sort"]
    command = [sys.executable, "-m", "benchmarks", "reference", *options, *only]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Seconds | nbmapreduce | pool | duckdb |" in done.stdout
