"""From a failed run to its explanation: the simplest conditions, a small input, and advice."""

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nbmapreduce.api.check.combiners import Advice, combiner_advice
from nbmapreduce.api.check.differences import Comparer
from nbmapreduce.api.check.runs import Run, Runner, Stopped, Trial

SHRINKING_RUNS = 60

_ORDER = Advice(
    "It is right with the records arranged another way, so the answer depends on their order. "
    "Look at all of a key's values, sort where order matters, and break ties."
)
_SPLITS = Advice(
    "It is right with one split, so the answer depends on how the input is divided. "
    "Each task sees only its own split, and keeps its own variables."
)
_OWN_OUTPUT = Advice(
    "It is right if the combiner runs once. But it may run again on its own output, where one "
    "value already stands for many records."
)
_VARIES = Advice(
    "The same records gave two different answers. A job may be run again, so its answer must "
    "depend on its records alone, and not on chance or the clock."
)
_RANGES = Advice(
    "The partitions are read one after another. So the partitioner must give each a range of "
    "keys, and never send a later key to an earlier partition."
)


@dataclasses.dataclass(frozen=True)
class Examiner:
    runner: Runner
    expected: Callable[[list[Any]], list[Any]]
    comparer: Comparer
    ordered: bool
    reorder: bool
    shrinks: bool  # `expected` has the answer for any records

    def differences(self, run: Run) -> list[str]:
        return self.comparer.explain(run.answer, self.expected(run.records), self.ordered)

    def is_wrong(self, run: Run) -> bool:
        return run.error is not None or bool(self.differences(run))

    def diagnose(self, failed: Run) -> tuple[Run, Advice]:
        """The run to show, and what its fault seems to be. Each claim is tried first."""
        again = self.runner.run(failed.trial, failed.records)
        if not self._alike(failed, again):
            return self._shrunk(failed), _VARIES
        reruns = (self.runner.run(trial, failed.records) for trial in failed.trial.simpler())
        failed = next(filter(self.is_wrong, reruns), failed)
        shown, trial = self._shrunk(failed), failed.trial
        if trial.order != "as given":
            return shown, _ORDER
        if trial.passes is None:  # the merge trial has refused it, and gives its own advice
            return shown, Advice("")
        if trial.passes > 1:
            return shown, _OWN_OUTPUT
        if trial.passes:
            return shown, combiner_advice(failed, self.runner, self.comparer)
        return shown, _SPLITS if trial.splits > 1 else self._plainly_wrong(shown)

    def _plainly_wrong(self, run: Run) -> Advice:
        """For a run that fails in one split, without a combiner."""
        if run.error:
            return Advice("")
        if not any(self.comparer.unmatched(run.answer, self.expected(run.records))):
            return _RANGES if any(group.partitioner for group in run.groups) else Advice("")
        if self.reorder and len(run.records) > 1:
            for trial in (Trial(order="reversed"), Trial(order="rotated")):
                if not self.is_wrong(self.runner.run(trial, run.records)):
                    return _ORDER
        return Advice("")

    def _alike(self, one: Run, other: Run) -> bool:
        if one.error or other.error:
            return bool(one.error and other.error)
        return not any(self.comparer.unmatched(one.answer, other.answer))

    def _shrunk(self, run: Run) -> Run:
        """Leave out ever shorter stretches of the input, for as long as it fails the same way."""
        if not self.shrinks:
            return run
        trial = dataclasses.replace(run.trial, order="as given")
        run = dataclasses.replace(run, trial=trial, records=run.trial.arrange(run.records))
        stretch, runs = len(run.records), 0
        while stretch > 1:
            stretch, start = (min(stretch, len(run.records)) + 1) // 2, 0
            while start < len(run.records) and runs < SHRINKING_RUNS:
                fewer = run.records[:start] + run.records[start + stretch :]
                runs += 1
                if smaller := self._failing_like(run, fewer):
                    run = smaller
                else:
                    start += stretch
        return run

    def _failing_like(self, run: Run, records: list[Any]) -> Run | None:
        try:
            self.expected(records)
        except Exception:  # these records are no case of the exercise
            return None
        with suppress(Stopped):
            other = self.runner.run(run.trial, records) if records else None
            if other and bool(other.error) == bool(run.error) and self.is_wrong(other):
                return other
        return None
