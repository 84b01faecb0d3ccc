"""What a policy sees: the master's relations, cut down to what is going on now.

It is read on the policy's thread, through a connection of its own. Each query follows an index
and stops early, so the cost does not grow with the tasks that have finished or have yet to run.
"""

import time
from collections.abc import Iterable
from typing import Any

from nbmapreduce.cluster.master.relations import open_for_reading

WINDOW = 200  # a job's latest attempts, and its first ready tasks

Columns = dict[str, list[str]]
Snapshot = dict[str, list[tuple[Any, ...]]]

_ACTIVE = f"""
WITH
  _jobs AS (SELECT id FROM job WHERE state = 'running'),
  _attempts AS (
    SELECT id FROM task_attempt WHERE state IN ('queued', 'running')
    UNION
    SELECT a.id FROM _jobs CROSS JOIN task_attempt AS a WHERE a.id IN (
      SELECT id FROM task_attempt WHERE job = _jobs.id ORDER BY id DESC LIMIT {WINDOW})),
  _tasks AS (
    SELECT stage, task FROM task_attempt WHERE id IN _attempts
    UNION
    SELECT t.stage, t.task FROM _jobs CROSS JOIN task AS t WHERE :ready AND (t.stage, t.task) IN (
      SELECT stage, task FROM task WHERE job = _jobs.id AND state = 'ready'
      ORDER BY stage, task LIMIT {WINDOW}))
"""
_STAGES = "(SELECT stage FROM job_stage WHERE job IN _jobs UNION SELECT stage FROM _tasks)"
_FILTERS = {
    "job": "id IN _jobs",
    "job_stage": "job IN _jobs",
    "stage": f"id IN {_STAGES}",
    "stage_input": f"stage IN {_STAGES}",
    "task": "(stage, task) IN _tasks",
    "task_input": "(stage, task) IN _tasks",
    "task_holder": "(stage, task) IN _tasks",
    "task_attempt": "id IN _attempts",
}


def take_snapshot(database: str, columns: Columns, names: Iterable[str], ready: bool) -> Snapshot:
    """These relations at one instant. Ready tasks are left out unless `ready`."""
    snapshot: Snapshot = {}
    with open_for_reading(database) as db:
        for name in set(names) - {"now"}:
            selected = ", ".join(f'"{column}"' for column in columns[name])
            query = f'{_ACTIVE} SELECT {selected} FROM "{name}" WHERE {_FILTERS.get(name, "1")}'
            snapshot[name] = db.execute(query, {"ready": ready}).fetchall()
    return {**snapshot, "now": [(time.time(),)]}
