"""What the status page reads. A job's rows are replayed as events, for the notebook's own view."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from msgspec import msgpack

from nbmapreduce.cluster.master.relations import open_for_reading, public_columns
from nbmapreduce.cluster.transport.protocol import FAILED_ATTEMPT, WireReport
from nbmapreduce.core.seams import events
from nbmapreduce.core.seams.lineage import LinkSpec
from nbmapreduce.core.seams.tasks import Progress
from nbmapreduce.views.html import Table
from nbmapreduce.views.job import JobView
from nbmapreduce.views.status import JobDetail
from nbmapreduce.views.summary import JobSummary
from nbmapreduce.views.text import plural, shorten

LISTED_JOBS = 20
DETAILED_JOBS = 4
LISTED_ATTEMPTS = 20
LISTED_ROWS = 200
CELL_WIDTH = 120

JOBS = f"""
SELECT job.*, count(a.id) FILTER (WHERE a.state = 'accepted') AS accepted,
    count(a.id) FILTER (WHERE a.state IN {FAILED_ATTEMPT}) AS failed,
    total(a.bytes_in) FILTER (WHERE a.state = 'accepted') AS bytes_in,
    total(a.bytes_out) FILTER (WHERE a.state = 'accepted') AS bytes_out
FROM (SELECT id, name, state, start, finish, error FROM job
      ORDER BY id = :chosen DESC, state = 'running' DESC, start DESC LIMIT :limit) AS job
LEFT JOIN task_attempt a ON a.job = job.id
GROUP BY job.id ORDER BY job.start DESC
"""
# In the order in which they ran; those still to come follow, each after what it reads.
STAGES = """
SELECT stage.id, name, tasks, done, began FROM job_stage JOIN stage ON stage.id = job_stage.stage
LEFT JOIN (SELECT stage, min(start) AS began FROM task_attempt WHERE job = :job GROUP BY stage) a
    ON a.stage = stage.id
WHERE job_stage.job = :job ORDER BY began IS NULL, began, requested, stage.rowid
"""
LINKS = "SELECT source, wide, first, count FROM stage_input WHERE stage = ? ORDER BY position"
ATTEMPTS = "SELECT * FROM task_attempt WHERE job = :job AND start IS NOT NULL ORDER BY start, id"
RESTARTS = "SELECT start FROM master WHERE start > :start AND start < coalesce(:finish, 9e999)"
LISTED = """
SELECT stage.name AS stage, a.task, attempt, a.tracker, a.state, progress, reason, error, label
FROM task_attempt a JOIN stage ON stage.id = a.stage LEFT JOIN task USING (stage, task)
WHERE a.job = :job AND a.state IN (:state, :other) ORDER BY a.id DESC LIMIT :limit
"""


def read_relation(database: str, name: str) -> Table:
    """The first rows of one of the master's own `relation_names()`, less its private columns."""
    with open_for_reading(database) as db:
        (total,) = db.execute(f'SELECT count(*) FROM "{name}"').fetchone()
        columns = public_columns(db)[name]
        listed = ", ".join(f'"{column}"' for column in columns)
        found = db.execute(f'SELECT {listed} FROM "{name}" LIMIT ?', [LISTED_ROWS])
        rows = [[_cell(value) for value in row] for row in found]
    first = f"The first {len(rows)} of " if total > len(rows) else ""
    return Table(columns, rows, name, f"{first}{plural(total, 'row')}.")


def _cell(value: object) -> object:
    if isinstance(value, int | float):
        return round(value, 3)
    return "" if value is None else shorten(str(value), CELL_WIDTH)


def read_jobs(database: str, chosen: str) -> tuple[list[dict[str, Any]], list[JobDetail]]:
    """The recent jobs; and in detail the chosen one, or else those running, or else the newest."""
    with open_for_reading(database) as db:
        db.row_factory = sqlite3.Row
        jobs = [dict(row) for row in db.execute(JOBS, {"chosen": chosen, "limit": LISTED_JOBS})]
        detailed = (
            [job for job in jobs if job["id"] == chosen]
            or [job for job in jobs if job["state"] == "running"]
            or jobs[:1]
        )
        return jobs, [_detail(db, job) for job in detailed[:DETAILED_JOBS]]


def _detail(db: sqlite3.Connection, job: dict[str, Any]) -> JobDetail:
    def attempts(state: str, other: str = "") -> list[dict[str, Any]]:
        values = {"job": job["id"], "state": state, "other": other, "limit": LISTED_ATTEMPTS}
        return [dict(row) for row in db.execute(LISTED, values)]

    summary = JobSummary()
    for event in _replay(db, job):
        summary.apply(event)
    view = JobView(summary, expanded=True)
    return JobDetail(view, attempts("running"), attempts(*FAILED_ATTEMPT))


def _replay(db: sqlite3.Connection, job: dict[str, Any]) -> Iterator[events.Event]:
    yield events.JobStarted(job["id"], job["name"], job["start"])
    for stage in db.execute(STAGES, {"job": job["id"]}):
        was_cached = stage["began"] is None and stage["done"] == stage["tasks"]
        if not was_cached:
            links = tuple(LinkSpec(*row) for row in db.execute(LINKS, [stage["id"]]))
            yield events.StageAdded(stage["id"], stage["name"], stage["tasks"], links)
    for row in db.execute(ATTEMPTS, {"job": job["id"]}):
        which: tuple[str, int, int] = row["stage"], row["task"], row["attempt"]
        yield events.AttemptStarted(
            *which, row["tracker"], row["start"], row["reason"], row["locality"]
        )
        if row["state"] == "running":
            progress = Progress(row["progress"] or 0, row["records_in"] or 0, row["bytes_in"] or 0)
            yield events.AttemptProgressed(*which, progress)
        else:
            report = msgpack.decode(row["_report"], type=WireReport) if row["_report"] else None
            if report:
                report.samples = []  # the leftovers only: most went to the notebook as progress
                report.counters = report.shown_counters
            yield events.AttemptEnded(*which, row["finish"] or row["start"], row["state"], report)
    for (moment,) in db.execute(RESTARTS, job):
        yield events.MasterRestarted(moment)
    if job["state"] != "running":
        yield events.JobEnded(job["finish"] or job["start"], job["state"], job["error"] or "")
