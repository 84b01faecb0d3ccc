"""Places the tasks of a stage with slow calls: all on one worker, where they share one slot.

Their calls then come from one process, which can keep to the job's concurrency and rate exactly.
"""

from nbmapreduce.cluster.master import lineage
from nbmapreduce.cluster.master.placement import assign, retries_of
from nbmapreduce.cluster.master.rows import Stage, Tracker
from nbmapreduce.cluster.master.state import MasterState


def dispatch(state: MasterState) -> None:
    for stage in [*state.gathering]:
        tracker = _home(state, stage)
        while stage.line and len(stage.together) <= stage.spec.waiting_tasks:
            task = stage.line[0]
            if task.live or not lineage.can_run(task):
                stage.line.popleft()
                continue
            # After a crash a task runs alone, so that the next crash is its own.
            tasks = [task, *(attempt.of for attempt in stage.together)]
            if tracker is None or (len(tasks) > 1 and any(retries_of(t).careful for t in tasks)):
                break
            stage.home = tracker.name
            assign(state, stage.line.popleft(), tracker)
        if not stage.line:
            del state.gathering[stage]


def _home(state: MasterState, stage: Stage) -> Tracker | None:
    usable = {name: t for name, t in state.trackers.items() if t.connected and t.state == "alive"}
    if stage.together:
        return usable.get(next(iter(stage.together)).tracker)
    least_busy = min(usable.values(), key=lambda t: (t.running + t.queued) / t.slots, default=None)
    return usable.get(stage.home, least_busy)
