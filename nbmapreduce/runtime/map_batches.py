"""`map_batches`: a user's function is given many records at a time."""

from collections.abc import Iterable, Iterator

from nbmapreduce.core.redaction import without_secrets
from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import Batch, Origin, concat
from nbmapreduce.records.coalescing import coalesced
from nbmapreduce.runtime.batch_formats import batches_in, formatted
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original, set_up
from nbmapreduce.runtime.workspace import Workspace


def map_batches(
    workspace: Workspace, operator: op.MapBatches, batches: Iterable[Batch]
) -> Iterator[Batch]:
    recorder = workspace.recorder(operator.function)
    if operator.task_class:
        recorder.function = set_up(recorder.function, operator.label)
    function = recorder.function
    size = operator.batch_size
    for batch in _of_size(batches, size) if size else coalesced(batches):
        table = formatted(batch, operator.format)
        workspace.tick()
        try:
            # To know that a batch is complete, the next was read, perhaps from another file.
            with workspace.naming_file(batch.origin.path if batch.origin else workspace.only_file):
                yield from batches_in(recorder.to_call()(table))
        except USER_ERRORS as error:
            where = without_secrets(batch.origin.path) if batch.origin else ""
            label = f"{operator.label}, on a batch of {len(batch):,} records"
            raise StepFailed(original(error), label, where=where) from None
    if operator.task_class and hasattr(function, "close"):
        try:
            yield from workspace.from_any_file(batches_in(function.close()))
        except USER_ERRORS as error:
            raise StepFailed(original(error), f"{operator.label}.close") from None


def _of_size(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Each has `size` records, except the last."""
    parts: list[Batch] = []
    missing = size
    for batch in batches:
        start = 0
        while start < len(batch):
            parts.append(batch.part(start, start + missing))
            start, missing = start + len(parts[-1]), missing - len(parts[-1])
            if not missing:
                yield _joined(parts)
                parts, missing = [], size
    if parts:
        yield _joined(parts)


def _joined(parts: list[Batch]) -> Batch:
    paths = {part.origin.path if part.origin else None for part in parts}
    path = paths.pop() if len(paths) == 1 else None
    return concat(parts).at(None if path is None else Origin(path))
