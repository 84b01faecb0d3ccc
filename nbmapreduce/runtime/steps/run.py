"""Runs neighbouring steps in the fastest tier that gives Python's answer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile

from nbmapreduce import compiler
from nbmapreduce.closures import at_task_end, may_share_state
from nbmapreduce.plan.operators import MapBatches, MapPartitions
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Batch, concat
from nbmapreduce.runtime.identity.watch import holds_look_alikes
from nbmapreduce.runtime.reporting.failures import StepFailed
from nbmapreduce.runtime.steps.bound import BoundStep
from nbmapreduce.runtime.steps.loop import Loop
from nbmapreduce.runtime.steps.reference import interpret
from nbmapreduce.runtime.steps.task_usage import may_ask_for_task
from nbmapreduce.runtime.steps.tiers import TierChooser
from nbmapreduce.runtime.workspace import Workspace


def _leaves_no_trace(step: Step) -> bool:
    return step.pure and not step.allowance and not (step.analysis and step.analysis.changes)


def _may_edit(operator: object) -> bool:
    if isinstance(operator, Step):
        changes = operator.analysis is None or operator.analysis.changes
        return changes and operator.function is not None
    return isinstance(operator, MapPartitions)


def _runs_as_written(operator: object) -> bool:
    if isinstance(operator, Step):
        is_compiled = operator.analysis and operator.analysis.tier == compiler.COLUMNAR
        return operator.function is not None and not is_compiled
    return isinstance(operator, MapPartitions | MapBatches)


class StepRun:
    """Neighbouring steps, for the length of a task.

    Nothing else may hold a mutable part of the records that it is given, and nothing else holds
    one of those that it gives. `name` tells it from the task's other runs, in every attempt alike.
    """

    def __init__(self, workspace: Workspace, steps: Sequence[Step], name: str) -> None:
        self._workspace, self.steps = workspace, steps
        self._steps = [BoundStep(workspace, step, f"{name}.{i}") for i, step in enumerate(steps)]
        self._loops: dict[tuple[int, int], Loop] = {}
        self._on_reference = workspace.spec.careful or compiler.forced_tier() == "interpreter"
        self._may_repeat = workspace.limited and all(map(_leaves_no_trace, steps))
        self.fast: TierChooser | None = None
        if workspace.settings.compile and not self._on_reference:
            functions = [bound.function for bound in self._steps]
            self.fast = TierChooser(
                steps,
                functions,
                self._as_written,
                self._enter,
                workspace.ran,
                self._is_edited,
                self._may_be_stale,
            )
            at_task_end(lambda: setattr(self, "fast", None))  # the two refer to each other

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        return self._timed(lambda: self._through(batches))

    def _timed(self, start: Callable[[], Iterable[Batch]]) -> Iterator[Batch]:
        return self._workspace.stopwatch.timed(self._steps[0].timing, start)

    def _enter(self, index: int) -> None:
        self._workspace.stopwatch.switch(self._steps[index].timing)

    def _through(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield from self.run(batch)
        yield from self._steps[0].close()  # a task class is always alone in its run

    def run(self, batch: Batch) -> Iterator[Batch]:
        if not len(batch):
            return iter(())
        if self.fast is None or self._needs_watching(batch):
            return self._as_written(0, len(self._steps), batch)
        return self._up_to_error(self.fast, batch) if self._may_repeat else self.fast.run(batch)

    def _needs_watching(self, batch: Batch) -> bool:
        """Only a function that is called can be tried with and without copies."""
        return self._workspace.has_instances and any(map(holds_look_alikes, batch.glimpse(1)))

    def _up_to_error(self, fast: TierChooser, batch: Batch) -> Iterator[Batch]:
        """For `take`: only the functions themselves give all that comes before an error."""
        given = 0
        try:
            for output in fast.run(batch):
                given += len(output)
                yield output
        except StepFailed:
            for output in self._as_written(0, len(self._steps), batch):
                yield output.part(min(given, len(output)), len(output))
                given = max(given - len(output), 0)

    def _is_edited(self, step: Step) -> bool:
        operators = reversed(self._workspace.pipeline.operators)
        return any(map(_may_edit, takewhile(lambda later: later is not step, operators)))

    def _may_be_stale(self) -> bool:
        """A translation holds captured values, and a lazy loader may have replaced one since."""
        operators = self._workspace.pipeline.operators
        return may_share_state() and any(map(_runs_as_written, operators))

    def may_ask_path(self) -> bool:
        return any(
            each.step.kind == "path_mapper"
            or (not each.step.pure and may_ask_for_task(each.function))
            for each in self._steps
        )

    def whole(self, batch: Batch) -> Batch:
        return concat([*self._timed(lambda: chain.from_iterable(map(self.run, batch.pieces())))])

    def _as_written(self, start: int, stop: int, batch: Batch) -> Iterator[Batch]:
        steps = self._steps[start:stop]
        if self._on_reference:
            self._workspace.tiers["interpreter"] += len(batch) * len(steps)
            for step in steps:
                step.timing.count("interpreter", len(batch))
            return interpret(steps, batch)
        if (start, stop) not in self._loops:
            self._loops[start, stop] = Loop(steps)
        return self._loops[start, stop].run(batch)
