"""Cuts a task's input into smaller batches, so that progress shows and `take` stops early."""

from collections.abc import Iterable, Iterator

from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import FEW, MAX_ROWS, Batch
from nbmapreduce.runtime.workspace import Workspace

PIECES = 8  # of each batch, so that a slow function shows progress
WATCHED_PIECES = 32  # of the first, which may be all that a small input has
SLIVER = 1 / 64  # of a task's input: a few records that are no more than this stay together


def in_pieces(workspace: Workspace, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same records. Sizes never depend on time, so that all attempts at a task agree."""
    steps = [
        step for step in workspace.pipeline.operators if isinstance(step, Step) and step.analysis
    ]
    last = workspace.pipeline.operators[-1] if steps else None
    may_be_slow = not all(step.pure for step in steps)
    watched = may_be_slow and workspace.settings.watched
    rows = max(last.count, 1) if isinstance(last, op.Limit) else 1 if watched else MAX_ROWS
    for number, batch in enumerate(filter(len, batches)):
        path = workspace.context.path = batch.origin.path if batch.origin else None
        workspace.only_file = path if not number or path == workspace.only_file else None
        start, before, after = 0, workspace.passed_fraction, workspace.fraction
        sliver = len(batch) < FEW and after - before < SLIVER
        pieces = PIECES if may_be_slow and not sliver else 1
        if watched and not number:
            pieces = WATCHED_PIECES
        while start < len(batch):
            piece = batch.part(start, start + min(rows, -(-len(batch) // pieces)))
            workspace.fraction = before + (after - before) * start / len(batch)
            workspace.tick()
            yield piece
            start += len(piece)
            workspace.passed_records += len(piece)
            rows = min(2 * rows, MAX_ROWS)
        workspace.passed_fraction = workspace.fraction = after
