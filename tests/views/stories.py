"""Short ways to write a job's events."""

from nbmapreduce.core.seams.events import AttemptEnded, AttemptStarted, JobStarted, StageAdded
from nbmapreduce.core.seams.tasks import Report
from nbmapreduce.views.summary import JobSummary


def job(tasks=2, name="count", stage="map"):
    summary = JobSummary()
    summary.apply(JobStarted("j", name, 100.0))
    summary.apply(StageAdded("s", stage, tasks))
    return summary


def attempt(
    summary,
    task,
    number=0,
    *,
    outcome="accepted",
    reason="first",
    worker="worker-0",
    locality=None,
    start=100.0,
    seconds=1.0,
    **report,
):
    summary.apply(AttemptStarted("s", task, number, worker, start, reason, locality))
    if outcome != "running":
        summary.apply(AttemptEnded("s", task, number, start + seconds, outcome, Report(**report)))
