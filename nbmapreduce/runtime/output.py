"""The end of a task: its records are written as they are, or partitioned for a shuffle."""

from collections.abc import Iterable

from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import Batch, Pairs, Rows
from nbmapreduce.records.coalescing import coalesced
from nbmapreduce.runtime.shuffle.sort import KeySampler
from nbmapreduce.runtime.shuffle.write import shuffle_by_key, shuffle_by_range, shuffle_evenly
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace


def write_output(workspace: Workspace, writer: op.Writer, batches: Iterable[Batch]) -> None:
    if not isinstance(writer, op.Keep):
        workspace.report.part_records = [0] * writer.partitions
    part = workspace.stopwatch.part("output" if isinstance(writer, op.Keep) else "shuffle: write")
    workspace.stopwatch.switch(part)
    match writer:
        case op.Keep():
            _keep(workspace, writer, batches)
        case op.ShuffleByKey():
            shuffle_by_key(workspace, writer, batches)
        case op.ShuffleByRange():
            shuffle_by_range(workspace, writer, batches)
        case op.ShuffleEvenly():
            shuffle_evenly(workspace, writer, batches)
    part.records = workspace.report.records_out


def _keep(workspace: Workspace, keep: op.Keep, batches: Iterable[Batch]) -> None:
    """No shuffle follows, so the records are written as they are."""
    sampler = KeySampler(workspace.index) if keep.notes == "samples" else None
    consumed = any(
        isinstance(o, op.CountRecords | op.Total | op.Write) for o in workspace.pipeline.operators
    )
    head = workspace.pipeline.head
    padded = isinstance(head, op.ReadFolded) and not head.fold.keyed  # as for `reduce`
    for batch in coalesced(batches):
        if keep.result:
            workspace.sample(
                "result", batch.values if padded and isinstance(batch, Pairs) else batch
            )
        if sampler:
            batch = pairs = as_pairs(workspace, batch, "sort", None).columnar()
            sampler.add(pairs.keys)
        workspace.report.records_out += 0 if consumed else len(batch)
        workspace.write(op.DATA, batch.columnar() if keep.columnar else batch)
    if keep.notes:
        workspace.write(
            op.NOTES, sampler.samples() if sampler else Rows([workspace.report.records_out])
        )
