"""The reference interpreter: one generator for each step, chained. It defines the right answer.

It has no fast path. The other tiers are tested against it, and a task that has crashed its process
runs on it, to find the record that is to blame.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.tasks import Suspect
from nbmapreduce.plan.steps import TAKES_PAIRS
from nbmapreduce.records.batch import Batch, Rows, batched, is_pair
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.steps.bound import BoundStep
from nbmapreduce.runtime.steps.contracts import not_a_pair
from nbmapreduce.runtime.steps.pairs import locate

Numbered = Iterator[tuple[int, Any]]  # each record, after the row of the batch that it came from


def interpret(steps: Sequence[BoundStep], batch: Batch) -> Iterator[Batch]:
    records: Numbered = enumerate(batch.rows())
    for step in steps:
        records = _through(step, records, batch)
    return _in_batches(records, batch)


def _through(bound: BoundStep, records: Numbered, batch: Batch) -> Numbered:
    for row, record in records:
        if bound.step.kind in TAKES_PAIRS and is_pair(record):
            record = tuple(record)
        # A record is a value: each is copied at the moment that the function gives it.
        results: Iterable[Any] = map(copied, _results(bound, record, batch))
        bound.workspace.tick()
        try:
            if bound.workspace.spec.careful:
                results = _carefully(bound, iter(results), record, locate(batch, row))
            elif bound.step.allowance:
                results = bound.all_of(iter(results))
            for result in results:
                if bound.step.emits_pairs and not is_pair(result):
                    raise not_a_pair(result)
                bound.workspace.tick()
                yield row, tuple(result) if bound.step.emits_pairs else result
        except USER_ERRORS as error:
            bound.reject(error, record, locate(batch, row))


def _results(bound: BoundStep, record: Any, batch: Batch) -> Iterator[Any]:
    """What each kind of step means."""
    function = bound.call
    if bound.step.kind in TAKES_PAIRS and not is_pair(record):
        raise not_a_pair(record)
    match bound.step.kind:
        case "map":
            yield function(record)
        case "filter":
            if function(record):
                yield record
        case "key_by":
            yield function(record), record
        case "flat_map" | "mapper":
            yield from function(record)
        case "path_mapper":
            yield from function(batch.origin.path if batch.origin else "", record)
        case "pair_mapper":
            yield from function(record[0], record[1])
        case "map_values":
            yield record[0], function(record[1])
        case "flat_map_values":
            for value in function(record[1]):
                yield record[0], value
        case "keys":
            yield record[0]
        case "values":
            yield record[1]


def _carefully(bound: BoundStep, results: Iterator[Any], record: Any, where: str) -> Iterable[Any]:
    """After a crash: note each record before its call, and leave out the known culprits."""
    workspace, step = bound.workspace, bound.step
    where = f"{step.label} at {where}" if where else step.label
    position = f"{bound.name}:{bound.calls}"
    bound.calls += 1
    if step.allowance and any(suspect.position == position for suspect in workspace.spec.skip):
        if workspace.skip("It crashed the process twice.", where, record, step.allowance):
            return ()
        raise UsageError("This record crashed the process twice.")
    workspace.host.mark(Suspect(position, brief(record), where, step.allowance is not None))
    try:
        return bound.all_of(results)  # the function runs now, while the record is marked
    finally:
        workspace.host.mark(None)


def _in_batches(records: Numbered, source: Batch) -> Iterator[Batch]:
    failures: list[StepFailed] = []

    def until_failure() -> Numbered:
        """What came before an error is passed on first, since `take` may need no more."""
        try:
            yield from records
        except StepFailed as failure:
            failures.append(failure)

    for numbered in batched(until_failure()):
        rows, results = zip(*numbered.rows(), strict=True)
        yield Rows(list(results)).at(source.origin and source.origin.through(rows.__getitem__))
    if failures:
        raise failures[0]
