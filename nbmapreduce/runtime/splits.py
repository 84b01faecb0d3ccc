"""Reads a map task's split, telling the reader what the task's functions will need of it.

A reader that knows may skip unused fields, stay in Arrow, or put several files in one batch.
"""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Iterator

from nbmapreduce.plan import operators as op
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import BATCH_BYTES, MAX_ROWS, Batch
from nbmapreduce.records.coalescing import widened
from nbmapreduce.records.ports import Split
from nbmapreduce.runtime.steps import StepRun
from nbmapreduce.runtime.workspace import Workspace

Segment = StepRun | op.Operator
_BLIND_TO_PATHS = (
    op.SampleRecords
    | op.Pad
    | op.SkipBadPairs
    | op.BroadcastJoin
    | op.CountRecords
    | op.Total
    | op.Best
    | op.Write
)


def read_split(
    workspace: Workspace,
    head: op.ReadSplit,
    segments: list[Segment],
    writer: op.Writer,
    project: bool,
) -> Iterator[Batch]:
    fields = _fields_used(segments) if project else None
    workspace.projected = fields is not None
    may_ask_path = functools.partial(_may_ask_path, segments, writer)
    whole = any(isinstance(first, op.MapBatches) for first in segments[:1])
    columnar = _wants_columns(segments)
    enough = next((first.count for first in segments[:1] if isinstance(first, op.Limit)), None)
    reading = _Reading(workspace, head.allowance, fields, columnar, whole, enough, may_ask_path)
    batches = _batches(reading)
    if not columnar or workspace.limited or not segments or not isinstance(segments[0], StepRun):
        return batches
    return widened(batches, functools.partial(_is_enough, workspace, segments[0]))


def _is_enough(workspace: Workspace, steps: StepRun, batches: list[Batch]) -> bool:
    """Each operation on a batch has a fixed cost, which more rows can share."""
    if steps.fast is None or not (steps.fast.wants_more_rows or _is_near_end(workspace)):
        return True
    most_bytes = min(4 * BATCH_BYTES, workspace.buffer_bytes // 6)
    rows, memory = sum(map(len, batches)), sum(batch.memory() for batch in batches)
    return rows >= MAX_ROWS // 2 or memory >= most_bytes


def _is_near_end(workspace: Workspace) -> bool:
    """Whether what is left of the split would make only a small batch."""
    done = workspace.fraction
    return 0 < done < 1 and workspace.report.bytes_in * (1 - done) / done < BATCH_BYTES // 4


@dataclasses.dataclass
class _Reading:
    """What a split is told about the task that reads it; see `records.ports`."""

    workspace: Workspace
    allowance: Allowance | None
    fields: frozenset[str] | None
    columnar: bool
    whole: bool
    enough: int | None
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


def _batches(reading: _Reading) -> Iterator[Batch]:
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


def _wants_columns(segments: list[Segment]) -> bool:
    first = next((s for s in segments if not isinstance(s, op.SampleRecords | op.Pad)), None)
    if isinstance(first, StepRun):
        return first.fast is not None and first.fast.columnar
    if isinstance(first, op.MapPartitions):
        return first.compiles
    return not isinstance(first, Step)


def _may_ask_path(segments: list[Segment], writer: op.Writer) -> bool:
    """Whether a function, in this stage or a later one, could learn a record's file."""
    for segment in segments:
        if isinstance(segment, StepRun):
            if segment.may_ask_path():
                return True
        elif not isinstance(segment, _BLIND_TO_PATHS):
            return True
    if isinstance(writer, op.Keep):  # unless the records go to the notebook, or into a sort
        return writer.columnar and writer.notes != "samples"
    return not isinstance(writer, op.ShuffleByKey)


def _fields_used(segments: list[Segment]) -> frozenset[str] | None:
    """The fields of an input record that matter to the result. None means all of them."""
    needed: frozenset[str] | None = None
    for segment in reversed(segments):
        if isinstance(segment, StepRun):
            needed = segment.fast.fields(needed) if segment.fast else None
        elif not isinstance(segment, op.SampleRecords):
            needed = frozenset() if isinstance(segment, op.CountRecords) else None
    return needed
