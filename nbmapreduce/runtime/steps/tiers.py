"""Choosing, for each step and batch of a task, between columns and the function itself."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nbmapreduce.compiler import COLUMNAR, Analysis, forced_tier
from nbmapreduce.core.context import increment
from nbmapreduce.plan.steps import EXPANDS, KINDS, Step
from nbmapreduce.records.batch import Batch

if TYPE_CHECKING:
    from nbmapreduce.compiler.execute.columnar import CompiledStep, VectorBatch
    from nbmapreduce.compiler.execute.evaluate import Result

AsWritten = Callable[[int, int, Batch], Iterator[Batch]]

# Below both of these, a loop is done before the columns have been made.
FEWEST_RECORDS = 1024
FEWEST_BYTES = 64 << 10


class TierChooser:
    """A run of consecutive steps, for the length of a task.

    `as_written(start, stop, batch)` calls the functions of those steps, record by record.
    `enter(index)` has time count towards a step, and `ran(tier, records)` counts its records.
    `edited` says of each step whether a later function in the task may change what it gives.
    `may_be_stale()` says whether each batch needs a new translation.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        functions: Sequence[Any],
        as_written: AsWritten,
        enter: Callable[[int], object],
        ran: Callable[[str, int], None],
        edited: Callable[[Step], bool],
        may_be_stale: Callable[[], bool],
    ) -> None:
        self._steps, self._functions = steps, functions
        self._call, self._enter, self._ran, self._edited = as_written, enter, ran, edited
        self._forced, self._may_be_stale = forced_tier(), may_be_stale
        self._compiled: dict[int, CompiledStep] = {}
        self._is_translated = False
        self._facts: list[Analysis] = [s.analysis or Analysis("fused", "") for s in steps]
        self._given_up: set[int] = set()  # steps for which columns proved a loss
        self._wanting_rows: set[int] = set()

    @property
    def columnar(self) -> bool:
        """Whether the first step would rather have Arrow than Python objects."""
        return self._facts[0].tier == COLUMNAR or bool(self._facts[0].fields)

    @property
    def wants_more_rows(self) -> bool:
        """Whether a step would be quicker with larger batches, going by those so far."""
        return bool(self._wanting_rows)

    def fields(self, needed_after: frozenset[str] | None) -> frozenset[str] | None:
        """The only keys that the steps, and what follows them, read from their dict records."""
        if any(step.allowance for step in self._steps):
            return None  # a skipped record is shown whole
        needed = needed_after
        for step, facts in zip(reversed(self._steps), reversed(self._facts), strict=True):
            if step.kind == "filter" and needed is not None and facts.fields is not None:
                needed |= facts.fields
            else:
                needed = None if KINDS[step.kind].passes_record else facts.fields
        return needed

    def run(self, batch: Batch) -> Iterator[Batch]:
        return self._from_batch(0, batch)

    def _translate(self) -> None:
        # Small jobs never get here, and so never import the ops.
        from nbmapreduce.compiler.execute.columnar import compile_steps

        if not self._is_translated or self._may_be_stale():
            edited = list(map(self._edited, self._steps))
            self._compiled = compile_steps(self._steps, self._functions, edited, self._compiled)
            self._is_translated = True

    def _on_columns(self, index: int) -> "CompiledStep | None":
        """The compiled step, unless it is better run as written."""
        if index == len(self._steps) or self._facts[index].tier != COLUMNAR:
            return None
        compiled = self._compiled.get(index) if self._forced in (None, COLUMNAR) else None
        if compiled and (self._forced or compiled.pays):
            return compiled
        self._given_up.add(index)
        return None

    def _from_batch(self, index: int, batch: Batch) -> Iterator[Batch]:
        if index == len(self._steps):
            yield batch
            return
        self._enter(index)
        large = self._forced or len(batch) >= FEWEST_RECORDS or batch.memory() >= FEWEST_BYTES
        if large and self._may_compile(index):
            self._translate()
        if large and self._on_columns(index):
            from nbmapreduce.compiler.execute.columnar import VectorBatch

            yield from self._from_vectors(index, VectorBatch.of(batch))
        else:
            yield from self._as_written(index, batch, few=not large)

    def _as_written(self, index: int, batch: Batch, few: bool = False) -> Iterator[Batch]:
        """This step, and those after it up to the next that may run on columns.

        Records that are too `few` for columns stay so until a step may make more of them.
        """
        stop = index + 1
        while stop < len(self._steps):
            few = few and self._steps[stop - 1].kind not in EXPANDS
            few = few and self._facts[stop - 1].tier == COLUMNAR  # others may load a whole file
            if not few and self._may_compile(stop):
                break
            stop += 1
        for output in self._call(index, stop, batch):
            yield from self._from_batch(stop, output)

    def _may_compile(self, index: int) -> bool:
        wanted = self._forced in (None, COLUMNAR) and index not in self._given_up
        return wanted and self._facts[index].tier == COLUMNAR

    def _from_vectors(self, index: int, records: "VectorBatch") -> Iterator[Batch]:
        if index == len(self._steps):
            yield from records.batches(columnar=True)
            return
        start = 0
        while start < len(records):
            self._enter(index)
            compiled = self._on_columns(index)
            part = records.part(start, start + (compiled.rows if compiled else len(records)))
            result = compiled.attempt(part) if compiled else None
            if compiled and compiled.wants_more_rows:
                self._wanting_rows.add(index)
            else:
                self._wanting_rows.discard(index)
            if compiled and result is None and compiled.rows < len(part):
                continue  # the part was too large, and the step now asks for fewer rows
            start += len(part)
            if compiled is None or result is None:
                for batch in part.batches(columnar=bool(self._facts[index].fields)):
                    yield from self._as_written(index, batch)
                continue
            self._ran(COLUMNAR, len(part) - len(result.rejected))
            for output in filter(len, self._completed(index, part, result)):
                yield from self._from_vectors(index + 1, output)

    def _completed(
        self, index: int, part: "VectorBatch", result: "Result"
    ) -> "Iterator[VectorBatch]":
        """The step's output in order, with that of the function for the rejected records."""
        from nbmapreduce.compiler.execute.splice import Splice

        for name, amount in result.counts.items():
            increment(name, amount)
        splice = Splice(self._compiled[index], part, result)
        yield splice.head()
        if len(result.rejected):
            for rejected in splice.rejected():
                for output in filter(len, self._call(index, index + 1, rejected)):
                    yield from splice.insert(output)
            yield splice.tail()
