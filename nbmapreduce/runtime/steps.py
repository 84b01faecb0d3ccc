"""Runs neighbouring steps in the fastest tier that gives Python's answer."""

from collections.abc import Iterable, Iterator, Sequence

from nbmapreduce import compiler
from nbmapreduce.closures import at_task_end
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Batch, concat
from nbmapreduce.runtime.failures import StepFailed
from nbmapreduce.runtime.interpreter import Interpreter
from nbmapreduce.runtime.reach import may_ask_for_task
from nbmapreduce.runtime.workspace import Workspace


def _leaves_no_trace(step: Step) -> bool:
    return step.pure and not step.allowance and not (step.analysis and step.analysis.changes)


class StepRun:
    """`name` tells this run from the task's others, the same way in every attempt."""

    def __init__(self, space: Workspace, steps: Sequence[Step], name: str) -> None:
        self._space = space
        self._interpreters = [
            Interpreter(space, step, f"{name}.{i}") for i, step in enumerate(steps)
        ]
        self._may_repeat = space.limited and all(map(_leaves_no_trace, steps))
        self.fast: compiler.Accelerated | None = None
        if space.settings.compile and not space.spec.careful and not steps[0].task_class:
            functions = [interpreter.function for interpreter in self._interpreters]
            self.fast = compiler.Accelerated(
                steps, functions, self._interpret, space.tiers, self._fail
            )
            at_task_end(lambda: setattr(self, "fast", None))  # the two refer to each other

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield from self.run(batch)
        yield from self._interpreters[0].close()  # a task class is always alone in its run

    def run(self, batch: Batch) -> Iterator[Batch]:
        if not len(batch):
            return iter(())
        if self.fast is None:
            return self._interpret(0, len(self._interpreters), batch)
        return self._up_to_error(self.fast, batch) if self._may_repeat else self.fast.run(batch)

    def _up_to_error(self, fast: compiler.Accelerated, batch: Batch) -> Iterator[Batch]:
        """For `take`: only the interpreter gives all the records that come before an error."""
        given = 0
        try:
            for output in fast.run(batch):
                given += len(output)
                yield output
        except StepFailed:
            for output in self._interpret(0, len(self._interpreters), batch):
                yield output.part(min(given, len(output)), len(output))
                given = max(given - len(output), 0)

    def may_ask_path(self) -> bool:
        return any(
            each.step.kind == "path_mapper"
            or (not each.step.pure and may_ask_for_task(each.function))
            for each in self._interpreters
        )

    def whole(self, batch: Batch) -> Batch:
        return concat([output for piece in batch.pieces() for output in self.run(piece)])

    def _interpret(self, start: int, stop: int, batch: Batch) -> Iterator[Batch]:
        if start == stop:
            yield batch
        elif len(batch):
            for output in self._interpreters[start].run(batch):
                self._space.tick()
                yield from self._interpret(start + 1, stop, output)

    def _fail(self, step: int, batch: Batch, row: int, error: BaseException) -> None:
        self._interpreters[step].fail(batch, row, error)
