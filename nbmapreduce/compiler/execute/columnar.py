"""Tier one: a step's program run on vectors, with its rejected records left to the function."""

import dataclasses
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.execute.evaluate import Result, evaluate
from nbmapreduce.compiler.execute.operate import PATIENCE, Operator
from nbmapreduce.compiler.translate.program import Program
from nbmapreduce.compiler.tree import TooLarge, Unsupported
from nbmapreduce.compiler.vectors.convert import append, from_batch, to_batch
from nbmapreduce.compiler.vectors.documents import Wanted
from nbmapreduce.compiler.vectors.nested import Records
from nbmapreduce.compiler.vectors.vector import Indexes, Vector
from nbmapreduce.core.context import increment
from nbmapreduce.plan.steps import KINDS
from nbmapreduce.records.batch import BATCH_BYTES, MAX_ROWS, Batch, Origin, Pairs, Rows
from nbmapreduce.records.copies.copying import all_immutable, copied_all
from nbmapreduce.records.copies.ownership import has_no_part_twice

# In nanoseconds, as in operate.py.
CALL_GAIN = 30  # for each record: the function's call
INPUT_GAIN = 35  # for each one that it would first have to make into an object
OUTPUT_GAIN = 60  # for each that it would have left as an object, to be taken apart later
REJECTION_LOSS = 400
REFUSAL_LOSS = 300_000


@dataclasses.dataclass
class Flow:
    """Records on their way from one compiled step to the next."""

    vector: Vector
    origin: Origin | None
    shared: bool = False  # its Python objects may be in several rows, or be captured values
    inputs: Batch | None = None  # the records that it began as, until a step spreads objects

    def __len__(self) -> int:
        return self.vector.size

    def select(self, rows: Indexes) -> "Flow":
        origin = self.origin and self.origin.through(lambda row: int(rows[row]))
        return Flow(self.vector.take(rows), origin, self.shared, self.inputs)

    def part(self, start: int, stop: int) -> "Flow":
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
        """Kernels change nothing, so rows may share an object until they leave. Arrow has none."""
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
        return Pairs(_copy_of(batch.keys), _copy_of(batch.values))
    return Rows(copied_all(batch.rows())) if isinstance(batch, Rows) else batch


@dataclasses.dataclass(frozen=True)
class _Traced(Origin):
    """Lets the function's output say which row of a flow it came from."""

    real: Origin | None
    row_of: Callable[[int], int]

    def locate(self, row: int) -> str:
        return self.real.locate(self.row_of(row)) if self.real else ""

    def through(self, source_row: Callable[[int], int]) -> Origin:
        return _Traced(self.path, self.real, lambda row: self.row_of(source_row(row)))


class Compiled:
    """One step, for the length of a task."""

    def __init__(self, program: Program, wanted: Wanted, emits_pairs: bool) -> None:
        self._program, self._emits_pairs = program, emits_pairs
        self._operator = Operator(wanted)
        self.spreads = program.spreads
        self.rows = MAX_ROWS  # how many records to take at once

    @property
    def pays(self) -> bool:
        return self._operator.gain > -PATIENCE

    def attempt(self, flow: Flow) -> Result | None:
        """Has no effect outside. None if the records must go another way, or in smaller parts."""
        operator, before = self._operator, self._operator.gain
        try:
            path = flow.origin.path if flow.origin else ""
            result = evaluate(self._program.body, flow.vector, path, operator)
            if self._emits_pairs and result.output.size:
                output = result.output.resolve()
                if not isinstance(output, Records) or output.keys or len(output.fields) != 2:
                    raise Unsupported("gives something other than tuples of two")
        except TooLarge:
            self.rows = max(len(flow) // 4, 1)
            operator.gain -= REFUSAL_LOSS if len(flow) == 1 else 0
            return None
        except (Unsupported, OverflowError, UnicodeError, pa.ArrowException):
            operator.gain = min(operator.gain, before) - REFUSAL_LOSS
            return None
        self.rows = min(self.rows + self.rows // 8 + 1, MAX_ROWS)
        operator.gain += len(flow) * (CALL_GAIN + (0 if flow.vector.boxed else INPUT_GAIN))
        operator.gain += 0 if result.output.boxed else OUTPUT_GAIN * result.output.size
        operator.gain -= REJECTION_LOSS * len(result.rejected)
        return result


def complete(
    flow: Flow,
    result: Result,
    as_written: Callable[[Batch], Iterator[Batch]],
    kind: str,
    spreads: bool,
) -> Iterator[Flow]:
    """The step's output in order, with that of the rejected records."""

    shared = flow.shared or not KINDS[kind].only_selects

    def flow_of(output: Vector, sources: Indexes) -> Flow:
        origin = flow.origin and flow.origin.through(lambda row: int(sources[row]))
        return Flow(output, origin, shared, None if spreads else flow.inputs)

    for name, amount in result.counts.items():
        increment(name, amount)
    output, sources, rejected = result.output, result.sources, result.rejected
    if not len(rejected):
        yield flow_of(output, sources)
        return
    traced = _Traced(flow.origin.path if flow.origin else "", flow.origin, rejected.item)
    sent = 0
    extra: list[tuple[Vector, Indexes]] = []

    def send(until: int) -> Flow:
        """What has not been sent of the output for records before `until`."""
        nonlocal sent
        rows = np.arange(sent, np.searchsorted(sources, until))
        sent += len(rows)
        parts = [(output.take(rows), sources[rows]), *extra]
        extra.clear()
        together = np.concatenate([places for _, places in parts])
        order = np.argsort(together, kind="stable")
        return flow_of(append([vector for vector, _ in parts]).take(order), together[order])

    # What comes before a bad record goes on first, so that `take` need not meet the error.
    yield send(rejected[0])
    for some in Flow(flow.vector.take(rejected), traced, flow.shared).batches(columnar=False):
        for batch in filter(len, as_written(some)):
            assert isinstance(batch.origin, _Traced)
            places = np.array(list(map(batch.origin.row_of, range(len(batch)))))
            extra.append((from_batch(batch), places))
            if sum(len(places) for _, places in extra) * 2 >= batch.batch_rows():
                yield send(int(places[-1]))
    yield send(len(flow))
