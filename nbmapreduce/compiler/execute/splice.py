"""Putting the output of a step's rejected records in its place among the columnar output."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from nbmapreduce.compiler.execute.columnar import CompiledStep, VectorBatch
from nbmapreduce.compiler.execute.evaluate import Result
from nbmapreduce.compiler.vectors.convert import append, from_batch, table
from nbmapreduce.compiler.vectors.vector import Indexes, Vector
from nbmapreduce.plan.steps import KINDS
from nbmapreduce.records.batch import Batch, Origin
from nbmapreduce.records.copies.copying import all_immutable


@dataclasses.dataclass(frozen=True)
class _Traced(Origin):
    """Lets the output of the user's function say which input row it came from."""

    real: Origin | None
    row_of: Callable[[int], int]

    def locate(self, row: int) -> str:
        return self.real.locate(self.row_of(row)) if self.real else ""

    def through(self, source_row: Callable[[int], int]) -> Origin:
        return _Traced(self.path, self.real, lambda row: self.row_of(source_row(row)))


class Splice:
    """One step's output for one batch, in the order of its input.

    The caller takes `head()`, gives each of `rejected()` to the user's function, passes what that
    makes to `insert`, and ends with `tail()`. The head comes before any call, so that `take` need
    not meet the error of a later record.
    """

    def __init__(self, step: CompiledStep, inputs: VectorBatch, result: Result) -> None:
        self._inputs, self._result = inputs, result
        self._shared = inputs.shared or not (KINDS[step.kind].only_selects or step.is_chain)
        self._began_as = None if step.spreads else inputs.inputs
        self._given = 0  # rows of the columnar output that have left
        self._inserted: list[tuple[Vector, Indexes]] = []  # with the input row of each record

    def head(self) -> VectorBatch:
        """The output up to the first rejected record, which is all of it if there is none."""
        result = self._result
        if len(result.rejected):
            return self._before(result.rejected[0])
        return self._output(result.output, result.sources)

    def rejected(self) -> Iterator[Batch]:
        inputs, rows = self._inputs, self._result.rejected
        traced = _Traced(inputs.origin.path if inputs.origin else "", inputs.origin, rows.item)
        return VectorBatch(inputs.vector.take(rows), traced, inputs.shared).batches(columnar=False)

    def insert(self, batch: Batch) -> Iterator[VectorBatch]:
        """Gives the output so far, once enough has gathered to be worth a batch."""
        assert isinstance(batch.origin, _Traced)
        sources = np.array(list(map(batch.origin.row_of, range(len(batch)))))
        # As objects, these few would turn the whole output into objects.
        joins = not self._result.output.boxed and all_immutable(batch.rows())
        self._inserted.append((table(batch.rows()) if joins else from_batch(batch), sources))
        if sum(len(rows) for _, rows in self._inserted) * 2 >= batch.batch_rows():
            yield self._before(int(sources[-1]))

    def tail(self) -> VectorBatch:
        return self._before(len(self._inputs))

    def _before(self, stop: int) -> VectorBatch:
        """What was inserted, among the remaining columnar output of the rows before `stop`."""
        output, sources = self._result.output, self._result.sources
        rows = np.arange(self._given, np.searchsorted(sources, stop))
        self._given += len(rows)
        parts, self._inserted = [(output.take(rows), sources[rows]), *self._inserted], []
        together = np.concatenate([places for _, places in parts])
        order = np.argsort(together, kind="stable")
        return self._output(append([vector for vector, _ in parts]).take(order), together[order])

    def _output(self, vector: Vector, sources: Indexes) -> VectorBatch:
        origin = self._inputs.origin and self._inputs.origin.through(lambda row: int(sources[row]))
        return VectorBatch(vector, origin, self._shared, self._began_as)
