import pytest

from nbmapreduce.core.seams.events import JobEnded
from nbmapreduce.views.watcher import START_UP, work_seconds
from tests.views.stories import attempt, job


@pytest.mark.parametrize(
    ("first_task", "end", "work"),
    [(0, 0.5, 0.5), (0.6, 0.7, 0.1), (None, 1, 0), (None, 9, 9 - START_UP), (8, 9, 9 - START_UP)],
)
def test_waiting_for_a_cluster_counts_as_work_only_if_it_lasts(monkeypatch, first_task, end, work):
    summary = job()
    if first_task is not None:
        with monkeypatch.context() as patch:
            patch.setattr("time.time", lambda: summary.started + first_task)
            attempt(summary, 0)
    summary.apply(JobEnded(summary.started + end, "succeeded"))
    assert work_seconds(summary) == pytest.approx(work)
