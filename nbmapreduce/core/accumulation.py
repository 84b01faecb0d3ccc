"""Totals of any type that tasks add to, and that last from job to job: Spark's accumulators.

A task keeps its own total, which comes back in its report. The notebook merges those when asked.
"""

import copy
import weakref
from collections.abc import Mapping
from typing import Any

from nbmapreduce.core.context import running_task


class Ledger:
    """The notebook's side of one total. `rule` has `zero(value)` and `addInPlace(total, term)`."""

    def __init__(self, name: str, total: Any, rule: Any) -> None:
        self.total, self.rule = total, rule
        self.unmerged: dict[str, dict[int, bytes]] = {}  # pickled totals, by stage and task
        _ledgers[name] = self


_ledgers: weakref.WeakValueDictionary[str, Ledger] = weakref.WeakValueDictionary()


def accumulate(name: str, rule: Any, zero: Any, term: Any) -> None:
    """Add to the running task's total, or outside a task to the notebook's."""
    if (task := running_task.get()) is None:
        _ledgers[name].total = rule.addInPlace(_ledgers[name].total, term)
        return
    totals = task.accumulated
    totals[name] = rule.addInPlace(totals[name] if name in totals else copy.deepcopy(zero), term)


def deliver(stage: str, task: int, totals: Mapping[str, bytes]) -> None:
    """Take note of a finished task's totals. Any thread may call this: no user's code runs."""
    for name, pickled in totals.items():
        if ledger := _ledgers.get(name):
            ledger.unmerged.setdefault(stage, {})[task] = pickled
