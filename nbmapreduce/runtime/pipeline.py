"""Assembles a task's head and operators into one stream of batches."""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator

from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import RUN_LENGTH
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import FEW, MAX_ROWS, Batch
from nbmapreduce.records.ports import Split
from nbmapreduce.runtime import operators
from nbmapreduce.runtime.reporting.tracing import observed
from nbmapreduce.runtime.shuffle.fold import read_folded
from nbmapreduce.runtime.shuffle.group import GroupReader
from nbmapreduce.runtime.shuffle.join import read_joined
from nbmapreduce.runtime.shuffle.sort import choose_bounds, read_sorted
from nbmapreduce.runtime.steps import StepRun
from nbmapreduce.runtime.workspace import Workspace

PIECES = 8  # of each batch, so that a slow function shows progress
WATCHED_PIECES = 32  # of the first, which may be all that a small input has
SLIVER = 1 / 64  # of a task's input: a few records that are no more than this stay together

Segment = StepRun | op.Operator
_BLIND_TO_PATHS = (
    op.SampleRecords
    | op.Pad
    | op.SkipBadPairs
    | op.BroadcastJoin
    | op.Count
    | op.Total
    | op.Best
    | op.Write
)


def records_of(workspace: Workspace, ending: op.Ending, project: bool) -> Iterator[Batch]:
    """If `project`, the reader may leave out the fields that nothing uses."""
    segments = list(_segments(workspace))
    stream = _head(workspace, segments, ending, project)
    for segment in segments:
        stream = (
            segment(stream)
            if isinstance(segment, StepRun)
            else operators.apply(workspace, segment, stream)
        )
    return observed("mapped", stream)


def _segments(workspace: Workspace) -> Iterator[Segment]:
    run: list[Step] = []
    for position, operator in enumerate(workspace.pipeline.operators):
        joins = isinstance(operator, Step) and not operator.task_class
        if run and (not joins or run[0].task_class or len(run) == RUN_LENGTH):
            yield StepRun(workspace, run, str(position))
            run = []
        if isinstance(operator, Step):
            run.append(operator)
        else:
            yield operator
    if run:
        yield StepRun(workspace, run, "last")


def _head(
    workspace: Workspace, segments: list[Segment], ending: op.Ending, project: bool
) -> Iterator[Batch]:
    batches: Iterable[Batch]
    match head := workspace.pipeline.head:
        case op.ReadSplit():
            fields = _fields(segments) if project else None
            workspace.projected = fields is not None
            by_file = functools.partial(_may_ask_path, segments, ending)
            whole = any(isinstance(first, op.MapBatches) for first in segments[:1])
            reading = _Reading(
                workspace, head.allowance, fields, _columnar(segments), whole, by_file
            )
            batches = _read_split(reading)
        case op.ReadOutput():
            batches = _read_output(workspace)
        case op.ReadFolded():
            batches = read_folded(workspace, head.fold)
        case op.ReadGroups():
            batches = GroupReader(workspace, head)
        case op.ReadJoined():
            batches = read_joined(workspace, head.how)
        case op.ReadSorted():
            batches = read_sorted(workspace, head)
        case op.ChooseBounds():
            batches = choose_bounds(workspace, head)
    return _in_pieces(workspace, observed("head", batches))


def _columnar(segments: list[Segment]) -> bool:
    first = next((s for s in segments if not isinstance(s, op.SampleRecords | op.Pad)), None)
    if isinstance(first, StepRun):
        return first.fast is not None and first.fast.columnar
    return not isinstance(first, op.MapPartitions)


def _may_ask_path(segments: list[Segment], ending: op.Ending) -> bool:
    """Whether a function, in this stage or a later one, could learn a record's file."""
    for segment in segments:
        if isinstance(segment, StepRun):
            if segment.may_ask_path():
                return True
        elif not isinstance(segment, _BLIND_TO_PATHS):
            return True
    if isinstance(ending, op.Keep):  # unless the records go to the notebook, or into a sort
        return ending.columnar and ending.notes != "samples"
    return not isinstance(ending, op.ShuffleByKey)


def _fields(segments: list[Segment]) -> frozenset[str] | None:
    needed: frozenset[str] | None = None
    for segment in reversed(segments):
        if isinstance(segment, StepRun):
            needed = segment.fast.fields(needed) if segment.fast else None
        elif not isinstance(segment, op.SampleRecords):
            needed = frozenset() if isinstance(segment, op.Count) else None
    return needed


def _in_pieces(workspace: Workspace, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Batches cut up where that lets progress show, or `take` stop sooner.

    Sizes never depend on time, so that all attempts at a task agree.
    """
    steps = [
        step for step in workspace.pipeline.operators if isinstance(step, Step) and step.analysis
    ]
    last = workspace.pipeline.operators[-1] if steps else None
    may_be_slow = not all(step.pure for step in steps)
    watched = may_be_slow and workspace.settings.watched
    rows = last.count if isinstance(last, op.Limit) else 1 if watched else MAX_ROWS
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
            rows = min(2 * rows, MAX_ROWS)
        workspace.passed_fraction = workspace.fraction = after


def _read_output(workspace: Workspace) -> Iterator[Batch]:
    for batch in workspace.read(0):
        if workspace.settings.watched and workspace.pipeline.operators:
            workspace.sample("input", batch)
        workspace.fraction += (1 - workspace.fraction) / 2  # how much is left is not known
        yield from batch.pieces()


@dataclasses.dataclass
class _Reading:
    workspace: Workspace
    allowance: Allowance | None
    fields: frozenset[str] | None
    columnar: bool
    whole: bool
    may_ask_path: Callable[[], bool]
    quiet: bool = False

    @functools.cached_property
    def by_file(self) -> bool:
        return self.may_ask_path()  # only if a split asks, since finding out takes a while

    def advance(self, size: int) -> None:
        if not self.quiet:
            self.workspace.report.bytes_in += size

    def bad_record(self, error: Exception, record: object, where: str) -> None:
        if self.allowance is None:
            raise error
        if not self.quiet:
            self.workspace.reject(error, "the reader", record, where, self.allowance)


def _read_split(reading: _Reading) -> Iterator[Batch]:
    workspace = reading.workspace
    if not workspace.spec.argument:
        return
    split: Split = pickle.loads(workspace.spec.argument)
    if workspace.projected and workspace.settings.watched and workspace.spec.index == 0:
        whole = dataclasses.replace(reading, fields=None, quiet=True)
        for batch in filter(len, split.read(whole)):
            workspace.sample("input", batch)
            break
    for batch in split.read(reading):
        workspace.report.records_in += len(batch)
        workspace.fraction = min(workspace.report.bytes_in / max(split.size, 1), 1.0)
        if not workspace.projected:
            workspace.sample("input", batch)
        yield batch
