import re

import pytest

import nbmapreduce as mr
from nbmapreduce.core.seams.events import AttemptEnded, AttemptStarted, JobEnded, StageAdded
from nbmapreduce.core.seams.lineage import LinkSpec
from nbmapreduce.core.seams.tasks import Report, Sample
from nbmapreduce.views.job import JobView
from nbmapreduce.views.timeline import Timeline
from tests.views.stories import attempt, job


def test_the_view_says_what_combining_saved():
    summary = job()
    attempt(summary, 0, records_before_combine=1000, records_out=30)
    attempt(summary, 1, records_before_combine=1000, records_out=20)
    assert "saved 97.5% of the shuffle: 2,000 pairs became 50" in JobView(summary).html()


@pytest.mark.parametrize("combine", [False, True])
def test_the_replication_rate_counts_pairs_before_combining(inline, combine):
    pairs = mr.from_items(range(40), 2).flat_map(lambda n: [(k, 1) for k in range(2 + n % 2)])
    (pairs.reduce_by_key(max) if combine else pairs.group_by_key()).collect()
    assert [stage.replication_rate for stage in mr.last_job().stages] == [2.5, None]
    assert "Replication rate of stage 1: 2.5 (100 pairs from 40 records)." in repr(mr.last_job())


@pytest.mark.parametrize(
    ("sizes", "warning"),
    [
        ([10_000, 90_000, 10_000, 10_000], "partition 1 of 4 holds 75%"),
        ([10_000, 0], "partition 0 of 2 holds 100%"),
        ([30_000, 28_000, 31_000], None),
        ([100, 900, 100, 100], None),
        ([50_000], None),
    ],
)
def test_skew_is_pointed_out_where_it_matters(sizes, warning):
    summary = job()
    attempt(summary, 0, part_records=sizes)
    for form in (JobView(summary).html(), JobView(summary).text()):
        assert warning in form if warning else "Skew" not in form


@pytest.mark.parametrize(("slow_task", "warned"), [(0, True), (1, False), (None, False)])
def test_a_small_skew_matters_if_its_task_is_slow(slow_task, warned):
    summary = job()
    attempt(summary, 0, part_records=[500, 5], seconds=9)
    summary.apply(StageAdded("other", "an unrelated stage of the same size", 2))
    summary.apply(AttemptStarted("other", 0, 0, "worker-1", 100.0))
    summary.apply(AttemptEnded("other", 0, 0, 110.0, "accepted"))
    summary.apply(StageAdded("r", "reduce", 5, (LinkSpec("s", True, first=3, count=2),)))
    for part in range(2):
        ended = 115 if part == slow_task else 110.1
        summary.apply(AttemptStarted("r", 3 + part, 0, "worker-0", 110.0))
        summary.apply(AttemptEnded("r", 3 + part, 0, ended, "accepted"))
    assert ("Skew" in JobView(summary).text()) == warned


@pytest.mark.parametrize(("name", "heading"), [("sum", "records summed"), ("collect", "result")])
def test_records_that_an_action_consumes_are_not_called_its_result(name, heading):
    summary = job(name=name)
    attempt(summary, 0, samples=[Sample("result", ["4"])])
    assert JobView(summary).samples() == {heading: ["4"]}


def test_retries_and_backups_are_marked_by_more_than_colour():
    summary = job()
    attempt(summary, 0, outcome="failed")
    attempt(summary, 0, 1, reason="retry", start=101)
    attempt(summary, 1, outcome="stopped", worker="worker-1", seconds=3)
    attempt(summary, 1, 1, reason="backup", start=102)
    rows = Timeline(summary).workers
    assert [[bar.label for bar in row] for row in rows["worker-0"]] == [["✕ 0", "↻ 0", "⇉ 1"]]
    assert [[bar.label for bar in row] for row in rows["worker-1"]] == [["■ 1"]]
    assert "1 task retried. 1 task backed up." in JobView(summary).html()


def test_a_huge_job_has_a_small_view_that_still_shows_its_one_retry():
    summary = job(10_000)
    for task in range(10_000):
        reason = "retry" if task == 7777 else "first"
        counters = {f"counter {task}": 1}
        attempt(summary, task, reason=reason, start=task + 1, counters=counters)
    attempt(summary, 0, 1, start=10_001, part_records=[1] * 5000)
    for number in range(1000):
        summary.apply(StageAdded(f"later {number}", "map", 1))
    html = JobView(summary).html()
    assert len(html) < 60_000
    assert "task 7777: retry" in html
    assert "991 other stages" in html


def test_a_failed_job_shows_no_result():
    summary = job()
    attempt(summary, 0, samples=[Sample("input", ["'in'"]), Sample("result", ["'partial'"])])
    summary.apply(JobEnded(102.0, "failed", "ValueError"))
    assert JobView(summary).samples() == {"input": ["'in'"]}


def test_the_map_output_shown_is_what_became_the_groups_shown():
    summary = job()
    attempt(summary, 0, samples=[Sample("input", ["in"]), Sample("map output", ["reshuffled"])])
    for stage, kind, source in [
        ("mapped", "map output", "s"),
        ("unrelated", "map output", "s"),
        ("grouped", "groups", "mapped"),
    ]:
        summary.apply(StageAdded(stage, stage, 1, (LinkSpec(source, True, 0, 1),)))
        report = Report(samples=[Sample(kind, [stage])])
        summary.apply(AttemptEnded(stage, 0, 0, 102.0, "accepted", report))
    assert list(JobView(summary).samples().values()) == [["in"], ["mapped"], ["grouped"]]


def test_the_static_view_uses_only_what_an_untrusted_notebook_keeps():
    summary = job()
    attempt(summary, 0, part_records=[1, 2], samples=[Sample("input", ["1"])], counters={"n": 1})
    summary.apply(JobEnded(102.0, "succeeded"))
    assert not re.search(r"<style|<svg|<script|var\(|data-| id=", JobView(summary).html())
