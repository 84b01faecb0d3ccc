"""A translated step run on vectors. It hands back the records that it cannot answer for."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.execute.dispatch import PATIENCE, Dispatcher
from nbmapreduce.compiler.execute.evaluate import Result, evaluate
from nbmapreduce.compiler.tiers import COLUMNAR
from nbmapreduce.compiler.translate.flow import copies_containers
from nbmapreduce.compiler.translate.step import Translation
from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.convert import from_batch, to_batch
from nbmapreduce.compiler.vectors.documents import JsonFields
from nbmapreduce.compiler.vectors.links import may_hold_a_part_twice
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.vector import MAX_ITEMS, Indexes, Vector
from nbmapreduce.plan.steps import KINDS, Step
from nbmapreduce.records.allocator import keep_freed_memory
from nbmapreduce.records.batch import BATCH_BYTES, MAX_ROWS, Batch, Origin, Pairs, Rows
from nbmapreduce.records.copies.copying import (
    IMMUTABLE,
    all_immutable,
    copied_all,
    has_no_part_twice,
)
from nbmapreduce.records.copies.sharing import originals

# In nanoseconds, as in dispatch.py.
CALL_GAIN = 30  # for each record: the function's call
INPUT_GAIN = 35  # for each one that it would first have to make into an object
OUTPUT_GAIN = 60  # for each that it would have left as an object, to be taken apart later
REJECTION_LOSS = 400
REFUSAL_LOSS = 300_000
TRIAL_ROWS = 2048  # the first records of a step that is likely to lose
MANY_ROUNDS = 4  # in one batch. Their fixed costs outweigh what a larger one loses in the cache

keep_freed_memory()  # ops make and drop many arrays


@dataclasses.dataclass
class VectorBatch:
    """Records on their way from one compiled step to the next."""

    vector: Vector
    origin: Origin | None
    shared: bool = False  # its Python objects may be in several rows, or be captured values
    inputs: Batch | None = None  # the records that it began as, until a step spreads objects

    @classmethod
    def of(cls, batch: Batch) -> "VectorBatch":
        plain = originals(batch)  # ops change nothing, so only what leaves need be copied
        if plain is not batch:
            return cls(from_batch(plain), batch.origin, shared=True)
        return cls(from_batch(batch), batch.origin, inputs=batch)

    def __len__(self) -> int:
        return self.vector.size

    def select(self, rows: Indexes) -> "VectorBatch":
        origin = self.origin and self.origin.through(lambda row: int(rows[row]))
        return VectorBatch(self.vector.take(rows), origin, self.shared, self.inputs)

    def part(self, start: int, stop: int) -> "VectorBatch":
        whole = start == 0 and stop >= len(self)
        return self if whole else self.select(np.arange(start, min(stop, len(self))))

    def batches(self, columnar: bool) -> Iterator[Batch]:
        try:
            batch = self._private(to_batch(self.vector, columnar)).at(self.origin)
        except TooLarge:
            if len(self) == 1:
                yield self._private(Rows(self.vector.objects())).at(self.origin)
                return
            for start, stop in (0, len(self) // 2), (len(self) // 2, len(self)):
                yield from self.part(start, stop).batches(columnar)
            return
        if len(batch) > 2 * MAX_ROWS or batch.memory() > 8 * BATCH_BYTES:
            yield from batch.pieces()
        else:
            yield batch

    def _private(self, batch: Batch) -> Batch:
        """Ops change nothing, so rows may share an object until they leave. Arrow has none."""
        mutable = _mutable_lists(batch) if self.shared else []
        if mutable and self.inputs is not None:
            records = list(chain.from_iterable(mutable))
            given = set(map(id, chain.from_iterable(_mutable_lists(self.inputs))))
            passed_on = len(mutable) == 1 and given.issuperset(map(id, records))
            if passed_on or has_no_part_twice(records):
                return batch
        return _copy_of(batch) if mutable else batch


def _mutable_lists(batch: Batch) -> list[list[object]]:
    if isinstance(batch, Pairs):
        return _mutable_lists(batch.keys) + _mutable_lists(batch.values)
    return [batch.rows()] if isinstance(batch, Rows) and not all_immutable(batch.rows()) else []


def _copy_of(batch: Batch) -> Batch:
    if isinstance(batch, Pairs):
        if _mutable_lists(batch.keys) and _mutable_lists(batch.values):  # they may share a part
            return Rows(copied_all(batch.rows()))
        return Pairs(_copy_of(batch.keys), _copy_of(batch.values))
    return Rows(copied_all(batch.rows())) if isinstance(batch, Rows) else batch


class CompiledStep:
    """One step, for the length of a task. If `edited`, a later function may change its output."""

    def __init__(
        self, step: Step, translation: Translation, wanted: JsonFields, edited: bool
    ) -> None:
        self._keeps_links = edited and not KINDS[step.kind].only_selects
        self.is_chain = translation.is_chain
        self._translation, self._emits_pairs = translation, step.emits_pairs
        self._dispatcher = Dispatcher(wanted)
        self.kind, self.spreads = step.kind, translation.spreads
        self._is_on_trial = copies_containers(translation.body)
        self._rows = TRIAL_ROWS if self._is_on_trial else MAX_ROWS
        self._fitting_rows = MAX_ROWS  # going by the lists of the last ones
        self._has_many_rounds = self._was_too_large = False

    def renew(self, translation: Translation, wanted: JsonFields) -> None:
        self._translation, self._dispatcher.wanted = translation, wanted
        self.is_chain, self.spreads = translation.is_chain, translation.spreads

    @property
    def rows(self) -> int:
        """How many records to take at once."""
        return min(self._rows, self._fitting_rows)

    @property
    def pays(self) -> bool:
        """Whether columns have been quicker than the function would be, or only a little slower."""
        return self._dispatcher.gain > -PATIENCE

    @property
    def wants_more_rows(self) -> bool:
        """Whether its loops take so many rounds that each should have more rows than a batch."""
        return self._has_many_rounds and not self._was_too_large and self.pays

    def attempt(self, records: VectorBatch) -> Result | None:
        """Has no effect outside. None if the records must go another way, or in smaller parts."""
        dispatcher, before = self._dispatcher, self._dispatcher.gain
        dispatcher.rounds = dispatcher.most_items = 0
        try:
            path = records.origin.path if records.origin else ""
            result = evaluate(self._translation.body, records.vector, path, dispatcher)
            if self._emits_pairs and result.output.size:
                output = result.output.resolve()
                if not isinstance(output, Records) or output.keys or len(output.fields) != 2:
                    raise Unsupported("gives something other than tuples of two")
            if self._keeps_links and self._may_lose_a_link(records.vector, result.output):
                raise Unsupported("may give a record that holds one list or dict twice")
        except TooLarge:
            self._rows, self._is_on_trial = max(len(records) // 4, 1), False
            self._was_too_large = True
            dispatcher.gain -= REFUSAL_LOSS if len(records) == 1 else 0
            return None
        except (Unsupported, OverflowError, UnicodeError, pa.ArrowException):
            dispatcher.gain = before - abs(dispatcher.gain - before) - REFUSAL_LOSS  # all in vain
            return None
        self._rows = min(self._rows + self._rows // 8 + 1, MAX_ROWS)
        self._fitting_rows = max(len(records) * MAX_ITEMS * 7 // (8 * dispatcher.most_items + 1), 1)
        self._has_many_rounds |= dispatcher.rounds >= MANY_ROUNDS
        if self._is_on_trial:
            self._rows, self._is_on_trial = MAX_ROWS, False
        in_vain = max(dispatcher.gain - before, 0) * len(result.rejected) // len(records)
        dispatcher.gain -= 3 * in_vain // 2
        dispatcher.gain += len(records) * (CALL_GAIN + (0 if records.vector.boxed else INPUT_GAIN))
        dispatcher.gain += 0 if result.output.boxed else OUTPUT_GAIN * result.output.size
        dispatcher.gain -= REJECTION_LOSS * len(result.rejected)
        return result

    def _may_lose_a_link(self, inputs: Vector, output: Vector) -> bool:
        """Columns would make two of a part that a record holds twice, and an edit would show it."""
        parses = self.is_chain and inputs.resolve().kinds <= IMMUTABLE
        return not parses and may_hold_a_part_twice(output)


def compile_steps(
    steps: Sequence[Step],
    functions: Sequence[Any],
    edited: Sequence[bool],
    earlier: Mapping[int, CompiledStep] | None = None,
) -> dict[int, CompiledStep]:
    """Those of some neighbouring steps that can run on columns here, by their index.

    Those of an `earlier` call go on with new translations, and keep what they have learnt.
    """
    translations: dict[int, Translation] = {}
    met: Sequence[type] = ()
    for index, (step, function) in enumerate(zip(steps, functions, strict=True)):
        if step.analysis and step.analysis.tier == COLUMNAR:
            try:
                translations[index] = step.analysis.translation(step.kind, function, met)
                met = translations[index].classes
            except Unsupported:  # a module that it uses is different on this machine
                continue
    # One step may parse the JSON that a later one reads, so all share one list of fields.
    wanted = JsonFields(
        {text for each in translations.values() for text in each.texts},
        {key for each in translations.values() for key in each.nested},
    )
    compiled = {}
    for index, each in translations.items():
        if step_so_far := (earlier or {}).get(index):
            step_so_far.renew(each, wanted)
        compiled[index] = step_so_far or CompiledStep(steps[index], each, wanted, edited[index])
    return compiled
