"""Runs the real plan on a few records in this process, and notes them at every phase."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

from nbmapreduce.api.current import inline
from nbmapreduce.api.dataset.outline import shown_operators
from nbmapreduce.api.dataset.trace_keys import KeyTracker, Seen
from nbmapreduce.api.job import job
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.planning import install
from nbmapreduce.api.job.results import gather
from nbmapreduce.api.job.services import splits_of
from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.options import options
from nbmapreduce.core.seams.stages import inputs_first
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.context import PlanContext, reads
from nbmapreduce.plan.drafts import Draft, SealedStage
from nbmapreduce.plan.nodes import Node, Read
from nbmapreduce.plan.planner import plan
from nbmapreduce.plan.steps import Step
from nbmapreduce.plan.strategies.joins import BROADCAST_BYTES
from nbmapreduce.records.batch import Batch, Origin
from nbmapreduce.records.long_lists import as_list, from_frames
from nbmapreduce.records.order import order_key
from nbmapreduce.records.ports import Reading, Split
from nbmapreduce.records.wire import from_frame, to_frame
from nbmapreduce.runtime.reporting import tracing
from nbmapreduce.views.text import plural
from nbmapreduce.views.trace import Lane, Phase, PhaseName, Trace, TraceRecord

_LOCATION = "traced record "
MAX_LANES = 6
SHOWN_SHUFFLES = 4
FILE_LANES = 3  # a large input's first records all lie in its first split, so they are cut anew

# A phase, each task's records, and a detail.
_Shown = tuple[PhaseName, list[list[TraceRecord]], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _FewRecords(Split):
    frames: tuple[bytes, ...]

    def read(self, reading: Reading) -> Iterator[Batch]:
        return map(from_frame, self.frames)


@dataclasses.dataclass(frozen=True)
class _Counting(Origin):
    """Numbers a task's first records, so that those made from them can say which it was."""

    first: int

    def locate(self, row: int) -> str:
        return f"{_LOCATION}{self.first + row}"


def trace(node: Node, records: int) -> Trace:
    with job.unlisted(), inline(), options(progress=False, compile=False):
        return Driver("trace").run(lambda driver: _Tracer(driver, records).trace(node))


def _stages(draft: Draft) -> list[SealedStage]:
    return inputs_first(draft.seal(op.Keep(columnar=False)), SealedStage.inputs, lambda s: False)


def _difference(traced: list[SealedStage], whole: list[SealedStage]) -> str:
    """How the job on the whole input would spread its work otherwise, if it would."""

    def shape(stages: list[SealedStage]) -> tuple[int, list[int]]:
        readers = (s for s in stages if isinstance(s.draft.branches[0].head, op.ReadSplit))
        partitions = [s.writer.partitions for s in stages if not isinstance(s.writer, op.Keep)]
        return sum(reader.draft.tasks for reader in readers), partitions

    (tasks, partitions), (traced_tasks, traced_partitions) = shape(whole), shape(traced)
    if partitions == traced_partitions:
        return "" if tasks == traced_tasks else f"The whole job has {plural(tasks, 'map task')}."
    shuffles = ", then ".join(plural(count, "partition") for count in partitions[:SHOWN_SHUFFLES])
    return (
        f"The whole job has {plural(tasks, 'map task')} and {shuffles or 'no shuffle'}, "
        "so its keys go to other partitions than here."
    )


class _Tracer:
    def __init__(self, driver: Driver, records: int) -> None:
        self._driver, self._records = driver, records
        self._cut_short = False
        self._seen: dict[tuple[str, str, int], list[Seen]] = defaultdict(list)
        self._keys = KeyTracker()

    def trace(self, node: Node) -> Trace:
        whole: dict[Node, Sequence[Split]] = {
            r: splits_of(self._driver, r.source) for r in reads(node)
        }
        splits: dict[Node, Sequence[Split]] = {
            r: self._first_records(r, whole[r]) for r in reads(node)
        }
        draft = plan(node, PlanContext(splits, compile=False)).draft
        install(draft.setup)
        stages = _stages(draft)
        for sealed in stages:
            token = tracing.observer.set(self._observer(sealed.stage.id))
            try:
                self._driver.wait(sealed.stage)
            finally:
                tracing.observer.reset(token)
        phases = [phase for sealed in stages for phase in self._phases(sealed)]
        note = f"The first {self._records} records of the input." if self._cut_short else ""
        difference = _difference(stages, _stages(plan(node, PlanContext(whole)).draft))
        return Trace(phases, f"{note} {difference}".strip())

    def _first_records(self, read: Read, splits: Sequence[Split]) -> Sequence[Split]:
        taken: list[list[Batch]] = []
        room = self._records
        for split in splits:
            reading = Draft.reading(read.source.label, op.ReadSplit(read.allowance), [split])
            install(reading.setup)
            first = reading.then(op.Limit(room + 1)).seal(op.Keep(columnar=False))
            batches = gather(self._driver, first.stage)
            singles = [piece for batch in batches for piece in batch.pieces(1)]
            taken.append(singles[:room])
            self._cut_short |= len(singles) > room
            room -= len(taken[-1])
            if len(singles) > len(taken[-1]):
                break
        taken = [lane for lane in taken if lane]
        if len(taken) > MAX_LANES or (self._cut_short and len(taken) < FILE_LANES):
            flat = [single for lane in taken for single in lane]
            lanes = min(max(len(taken), FILE_LANES), MAX_LANES, len(flat))
            cuts = (len(flat) * lane // lanes for lane in range(lanes + 1))
            taken = [flat[start:stop] for start, stop in pairwise(cuts)]
        setup = tuple(blob for split in splits for blob in split.setup)
        # Large enough that a join is planned as it would be, but not to add partitions.
        size = min(sum(split.size for split in splits), 2 * BROADCAST_BYTES) // max(len(taken), 1)
        return [
            _FewRecords(label="", size=size, setup=setup, frames=tuple(map(to_frame, lane)))
            for lane in taken
        ]

    def _observer(self, stage: str) -> Callable[[tracing.Point, Batch], None]:
        def observe(point: tracing.Point, batch: Batch) -> None:
            seen = self._seen[stage, point, task().partition]
            if point == "head":
                batch.at(_Counting(batch.origin.path if batch.origin else "", len(seen)))
            for row, record in enumerate(batch.rows()):
                location = batch.origin.locate(row) if batch.origin else ""
                source = (
                    int(location.removeprefix(_LOCATION))
                    if location.startswith(_LOCATION)
                    else None
                )
                seen.append(Seen.of(record, source))

        return observe

    def _keyed(self, records: Sequence[Any], partition: int | None = None) -> list[TraceRecord]:
        return [TraceRecord(brief(pair), self._keys.own(pair), partition) for pair in records]

    def _phases(self, sealed: SealedStage) -> Iterator[Phase]:
        branch = sealed.draft.branches[0]
        reads_notes = branch.feeds and branch.feeds[0].part == op.NOTES
        if reads_notes:  # counts or samples, not records
            return
        reducing = not isinstance(branch.head, op.ReadSplit | op.ReadOutput)
        side = "reduce" if reducing else "map"
        for name, lanes, detail in chain(self._computing(sealed, reducing), self._leaving(sealed)):
            owner = "reduce" if name == "shuffle" else side
            yield Phase(
                name, [Lane(f"{owner} task {i}", lane) for i, lane in enumerate(lanes)], detail
            )

    def _at(self, sealed: SealedStage, point: tracing.Point) -> list[list[Seen]]:
        return [self._seen[sealed.stage.id, point, number] for number in range(sealed.draft.tasks)]

    def _computing(self, sealed: SealedStage, reducing: bool) -> Iterator[_Shown]:
        """From a stage's input to what its last step gives."""
        branch = sealed.draft.branches[0]
        grouped = reducing and not isinstance(branch.head, op.ReadSorted)
        by_key = isinstance(sealed.writer, op.ShuffleByKey)
        if isinstance(branch.head, op.ReadSorted):  # it gives one half of each pair that it reads
            pairs = (
                each.record for lane in self._at(sealed.inputs()[0], "mapped") for each in lane
            )
            self._keys.store((pair[branch.head.keyed], self._keys.moved(pair)) for pair in pairs)
        outputs = self._at(sealed, "mapped")
        lanes = zip(self._at(sealed, "head"), outputs, strict=True)
        linked = [self._keys.linked(head, output, grouped, by_key) for head, output in lanes]
        given = zip(chain(*outputs), chain(*(last for _, last in linked)), strict=True)
        self._keys.store((each.record, shown.keys) for each, shown in given)
        heads = [head for head, _ in linked]
        if isinstance(branch.head, op.ReadSplit):
            yield "split", heads, " and ".join(side.label for side in sealed.draft.branches)
        elif isinstance(branch.head, op.ReadFolded):
            yield (
                "sort and group",
                list(map(self._gathered, self._arrivals(sealed.inputs()[0]))),
                "",
            )
            yield "reduce", heads, branch.label
        elif reducing:
            yield "sort and group", heads, branch.label
        if steps := shown_operators(sealed.draft.branches):
            is_reducer = any(isinstance(o, Step) and o.reduces for o in branch.operators)
            labels = ", ".join(step.label for step in steps)
            yield "reduce" if is_reducer else "map", [output for _, output in linked], labels

    def _leaving(self, sealed: SealedStage) -> Iterator[_Shown]:
        """From there to the tasks of the next stage."""
        writer = sealed.writer
        if isinstance(writer, op.Keep):
            return
        if isinstance(writer, op.ShuffleByKey) and isinstance(writer.combine, op.Fold | Step):
            combined = [
                [TraceRecord(each.text, self._keys.own(each.record)) for each in lane]
                for lane in self._at(sealed, "combined")
            ]
            yield "combine", combined, writer.combine.label

        def shown(records: list[Any], partition: int | None = None) -> list[TraceRecord]:
            if isinstance(writer, op.ShuffleByKey):
                return self._keyed(records, partition)
            return [
                TraceRecord(brief(record), self._keys.moved(record), partition)
                for record in records
            ]

        parts = range(writer.partitions)
        partitioned = [
            [record for part in parts for record in shown(self._part(sealed, number, part), part)]
            for number in range(sealed.draft.tasks)
        ]
        yield "partition", partitioned, ""
        yield "shuffle", list(map(shown, self._arrivals(sealed))), ""

    def _part(self, sealed: SealedStage, number: int, part: int) -> list[Any]:
        return as_list(from_frames(self._driver.session.read(sealed.stage, number, part)))

    def _arrivals(self, shuffling: SealedStage) -> Iterator[list[Any]]:
        """The records that reach each task of the next stage."""
        assert not isinstance(shuffling.writer, op.Keep)
        senders = range(shuffling.draft.tasks)
        for part in range(shuffling.writer.partitions):
            yield [record for sender in senders for record in self._part(shuffling, sender, part)]

    def _gathered(self, pairs: list[Any]) -> list[TraceRecord]:
        groups: dict[str, tuple[Any, list[Any]]] = {}
        for key, value in sorted(pairs, key=lambda pair: order_key(pair[0])):
            groups.setdefault(self._keys.name(key), (key, []))[1].append(value)
        return self._keyed(list(groups.values()))
