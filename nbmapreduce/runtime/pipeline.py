"""A task's work as one lazy stream of batches: read the input, then apply each operator."""

import functools
from collections.abc import Iterable, Iterator

from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import RUN_LENGTH
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Batch
from nbmapreduce.runtime import operators
from nbmapreduce.runtime.named_files import noting_files
from nbmapreduce.runtime.pacing import in_pieces
from nbmapreduce.runtime.reporting.stopwatch import counted
from nbmapreduce.runtime.reporting.tracing import observed
from nbmapreduce.runtime.shuffle.fold import read_folded
from nbmapreduce.runtime.shuffle.group import GroupReader
from nbmapreduce.runtime.shuffle.join import read_joined
from nbmapreduce.runtime.shuffle.sort import choose_bounds, read_sorted
from nbmapreduce.runtime.splits import Segment, read_split
from nbmapreduce.runtime.steps import StepRun
from nbmapreduce.runtime.workspace import Workspace


def records_of(workspace: Workspace, writer: op.Writer, project: bool) -> Iterator[Batch]:
    """The task's records after its last operator. Nothing is read until they are asked for.

    If `project`, a file's reader may leave out the fields that no function uses.
    """
    segments = list(_segments(workspace))
    stopwatch = workspace.stopwatch
    batches = stopwatch.timed(
        workspace.reading, lambda: _read(workspace, segments, writer, project)
    )
    batches = in_pieces(workspace, observed("head", batches))
    for position, segment in enumerate(segments):
        batches = noting_files(
            segment.steps if isinstance(segment, StepRun) else [segment], batches
        )
        if isinstance(segment, StepRun):
            batches = segment(batches)
        elif isinstance(segment, Step):
            from nbmapreduce.runtime.calls.step import SlowStep

            batches = SlowStep(workspace, segment, f"calls {position}")(batches)
        else:
            part = stopwatch.part(segment.label or "make pairs")
            apply = functools.partial(operators.apply, workspace, segment, counted(part, batches))
            batches = stopwatch.timed(part, apply)
    return observed("mapped", batches)


def _read(
    workspace: Workspace, segments: list[Segment], writer: op.Writer, project: bool
) -> Iterable[Batch]:
    """The task's input: a split of the source, or its partition of an earlier stage's output."""
    match head := workspace.pipeline.head:
        case op.ReadSplit():
            return read_split(workspace, head, segments, writer, project)
        case op.ReadOutput():
            return _read_output(workspace)
        case op.ReadFolded():
            return read_folded(workspace, head.fold)
        case op.ReadGroups():
            return GroupReader(workspace, head)
        case op.ReadJoined():
            return read_joined(workspace, head.how)
        case op.ReadSorted():
            return read_sorted(workspace, head)
        case op.ChooseBounds():
            return choose_bounds(workspace, head)


def _segments(workspace: Workspace) -> Iterator[Segment]:
    """The operators, with neighbouring steps such as `map` and `filter` fused into runs."""
    run: list[Step] = []
    for position, operator in enumerate(workspace.pipeline.operators):
        fuses = isinstance(operator, Step) and not (operator.task_class or operator.calls)
        if run and (not fuses or run[0].task_class or len(run) == RUN_LENGTH):
            yield StepRun(workspace, run, str(position))
            run = []
        if isinstance(operator, Step) and not operator.calls:
            run.append(operator)
        else:
            yield operator
    if run:
        yield StepRun(workspace, run, "last")


def _read_output(workspace: Workspace) -> Iterator[Batch]:
    for batch in workspace.read(0):
        if workspace.settings.watched and workspace.pipeline.operators:
            workspace.sample("input", batch)
        workspace.fraction += (1 - workspace.fraction) / 2  # how much is left is not known
        yield from batch.pieces()
