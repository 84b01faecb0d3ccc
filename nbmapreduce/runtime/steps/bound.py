"""A step with its function loaded: how to call it, and what to do when a call fails."""

import functools
from collections.abc import Callable, Iterable, Iterator
from inspect import CO_GENERATOR
from itertools import chain, filterfalse, islice
from typing import Any

from nbmapreduce.compiler import COLUMNAR
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan.operators import ReadGroups
from nbmapreduce.plan.steps import TAKES_PAIRS, Step
from nbmapreduce.records.batch import FIRST_ROWS, Batch, batched, is_pair
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.runtime.identity.watch import WatchedRecorder
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original, set_up
from nbmapreduce.runtime.spool import exhausted
from nbmapreduce.runtime.steps import contracts
from nbmapreduce.runtime.steps.pairs import as_pairs, blaming_last_step
from nbmapreduce.runtime.steps.task_usage import keeps_nothing
from nbmapreduce.runtime.workspace import Workspace

COMBINED = "These values are partly combined: each may stand for many that one map task gave."


class BoundStep:
    """One step, for the length of a task. `name` is the same in every attempt."""

    def __init__(self, workspace: Workspace, step: Step, name: str) -> None:
        self.step, self.workspace, self.name = step, workspace, name
        self.timing = workspace.stopwatch.part(step.label, *_why_as_written(workspace, step))
        self._recorder = workspace.recorder(step.function, step.pure) if step.function else None
        if self._recorder and step.task_class:
            previous = workspace.stopwatch.switch(self.timing)  # it may load a model
            self._recorder.function = set_up(self._recorder.function, step.label)
            workspace.stopwatch.switch(previous)
        self.function: Any = self._recorder and self._recorder.function
        self.calls = 0  # counted only after a crash

    @property
    def call(self) -> Callable[..., Any]:
        """For one batch. Where a step may give many records, its result is checked as such."""
        function: Any = self._recorder and self._recorder.function
        if isinstance(self._recorder, WatchedRecorder) or (
            self._recorder and not self.is_stateless
        ):
            function = self._recorder.to_call()
        step, written = self.step, self.function
        if step.kind == "flat_map" and step.task_class:  # it may keep all its records for `close`
            return lambda record: () if (result := function(record)) is None else result
        if not step.kind.endswith("mapper") or is_generator(written):
            return function  # type: ignore[no-any-return]

        def mapper(*arguments: Any) -> Iterable[Any]:
            result = function(*arguments)
            if step.reduces:
                contracts.check_reduced(result, arguments[0], written)
            return contracts.yielded(result)

        return mapper

    def stand_in(self, function: Callable[..., Any]) -> None:
        """From now on `call` goes to `function`, which knows the answers of the user's own."""
        assert self._recorder
        self._recorder.function = function
        self._recorder.to_call()  # which notes the captured state, before any call changes it

    @functools.cached_property
    def is_stateless(self) -> bool:
        """Whether nothing else can hold what a call returns, so that it needs no copy."""
        return self._recorder is None or (not self.step.calls and keeps_nothing(self._recorder))

    def all_of(self, records: Iterator[Any]) -> Iterable[Any]:
        """One call's records, once it has given them all: a skipped call leaves nothing behind."""
        first = self._checked(list(islice(records, FIRST_ROWS)))
        if len(first) < FIRST_ROWS:
            return first

        def checked(batch: Batch) -> Batch:
            self.workspace.tick()
            self._checked(batch.rows())
            return batch

        return chain(first, exhausted(self.workspace, map(checked, batched(records))))

    def _checked(self, records: list[Any]) -> list[Any]:
        if self.step.emits_pairs:
            for record in filterfalse(is_pair, records):
                raise contracts.not_a_pair(record)
        return records

    def reject(self, error: BaseException, record: object, where: str) -> None:
        """Fail the task, or count the record as skipped."""
        step, workspace = self.step, self.workspace
        if step.kind in TAKES_PAIRS and not is_pair(record) and not isinstance(error, StepFailed):
            with blaming_last_step(workspace, before=step):
                return workspace.reject(error, step.label, record, where, step.allowance)
        try:
            workspace.reject(error, step.label, record, where, step.allowance)
        except StepFailed as failed:
            if failed.error is error:
                failed.giver = self.function if isinstance(error, UsageError) else None
                failed.context += [COMBINED] if self._gets_combined_values() else []
            raise

    def _gets_combined_values(self) -> bool:
        head, operators = self.workspace.pipeline.head, self.workspace.pipeline.operators
        combined = isinstance(head, ReadGroups) and bool(head.summary or head.tried)
        return combined and any(first is self.step for first in operators[:1])

    def close(self) -> Iterator[Batch]:
        """What a task class gives at the end."""
        if not (self.step.task_class and hasattr(self.function, "close")):
            return
        label = f"{self.step.label}.close"
        try:
            for batch in batched(map(copied, contracts.yielded(self.function.close()))):
                yield (
                    as_pairs(self.workspace, batch, label, None) if self.step.emits_pairs else batch
                )
        except StepFailed:
            raise
        except USER_ERRORS as error:
            raise StepFailed(original(error), label) from None


def _why_as_written(workspace: Workspace, step: Step) -> tuple[str, str]:
    """What a profile says if the step's function is called: a reason, and a line to blame."""
    if not workspace.settings.compile:
        return "Compiling is turned off.", ""
    if step.analysis is None or step.calls:
        return "", ""
    if step.analysis.tier == COLUMNAR:
        return "It compiles, but these records were too few or unsuited for kernels.", ""
    return step.analysis.reason, step.analysis.line


def is_generator(function: Any) -> bool:
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & CO_GENERATOR)
