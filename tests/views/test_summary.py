import pytest

from nbmapreduce.core.seams.events import AttemptProgressed, JobEnded
from nbmapreduce.core.seams.tasks import Failure, Progress, Sample, Skipped
from tests.views.stories import attempt, job


def test_a_task_counts_once_through_a_retry_a_backup_and_a_recomputation():
    summary = job()
    work = {"counters": {"seen": 50}, "records_in": 50, "part_records": [20, 30]}
    attempt(summary, 0, 0, outcome="failed", failure=Failure("crash", "exit status 3"), **work)
    attempt(summary, 0, 1, reason="retry", **work)
    attempt(summary, 1, 0, outcome="stopped", **work)
    attempt(summary, 1, 1, reason="backup", **work)
    attempt(summary, 0, 2, reason="recompute", **work)
    (stage,) = summary.stages
    assert summary.counters == {"seen": 100}
    assert (stage.done, stage.records_in, stage.part_records) == (2, 100, [40, 60])
    assert [each.error for each in summary.attempts] == ["exit status 3", "", "", "", ""]


def test_a_later_attempt_replaces_counters_and_skips_that_it_does_not_have():
    summary = job()
    attempt(summary, 0, counters={"odd": 1}, skipped=[Skipped("7", "ValueError", "map", "a", 1)])
    assert len(summary.skipped) == 1
    attempt(summary, 0, 1, reason="recompute")
    assert (summary.counters, summary.skipped) == ({}, [])


def test_float_counters_do_not_depend_on_which_task_finished_first():
    totals = set()
    for order in ([0, 1, 2], [2, 1, 0], [0, 2, 1]):
        summary = job(3)
        for task in order:
            attempt(summary, task, counters={"mass": [1e16, 1.0, -1e16][task]})
        totals.add(summary.counters["mass"])
    assert len(totals) == 1


def test_the_bar_moves_within_a_task_and_a_backup_does_not_count_twice():
    summary = job()
    attempt(summary, 0)
    for number, fraction in ((0, 0.5), (1, 0.2)):
        attempt(summary, 1, number, outcome="running")
        summary.apply(AttemptProgressed("s", 1, number, Progress(fraction)))
    assert summary.stages[0].fraction == pytest.approx(0.75)


def test_the_share_of_local_tasks_leaves_out_those_with_no_stored_input():
    summary = job(3)
    assert summary.stages[0].local_share is None
    for task, locality in enumerate(["node", "remote", None]):
        attempt(summary, task, locality=locality)
    assert summary.stages[0].local_share == 0.5


def test_samples_are_the_first_records_in_task_order():
    summary = job(9)
    for task in reversed(range(9)):
        attempt(summary, task, samples=[Sample("input", [f"{task}a", f"{task}b"])])
    assert summary.stages[0].samples == {"input": ["0a", "0b", "1a", "1b", "2a"]}


def test_nothing_is_running_once_the_job_has_ended():
    summary = job()
    attempt(summary, 0, outcome="running")
    summary.apply(JobEnded(103.0, "cancelled"))
    assert (summary.state, summary.seconds) == ("cancelled", 3.0)
    assert [(each.outcome, each.seconds) for each in summary.attempts] == [("stopped", 3.0)]
