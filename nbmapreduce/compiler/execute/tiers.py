"""Choosing, for each step and batch of a task, between the kernels and the function itself."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nbmapreduce.compiler.analysis import Analysis, Tier
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.plan.steps import KINDS, Step
from nbmapreduce.records.batch import Batch

if TYPE_CHECKING:
    from nbmapreduce.compiler.execute.columnar import Compiled, Flow

AsWritten = Callable[[int, int, Batch], Iterator[Batch]]

# Below both of these, a loop is done before the kernels have started.
FEWEST_RECORDS = 1024
FEWEST_BYTES = 64 << 10

_forced: list[Tier | None] = []


@contextmanager
def forcing(tier: Tier | None) -> Iterator[None]:
    """For tests: in this process, use a tier wherever it can run, whether or not that pays."""
    _forced.append(tier)
    try:
        yield
    finally:
        _forced.pop()


def forced_tier() -> Tier | None:
    return _forced[-1] if _forced else None


class Accelerated:
    """A run of consecutive steps, for the length of a task.

    `as_written(start, stop, batch)` calls the functions of those steps, record by record.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        functions: Sequence[Any],
        as_written: AsWritten,
        tiers: Counter[str],
    ) -> None:
        self._steps, self._functions = steps, functions
        self._call, self._tiers = as_written, tiers
        self._forced = forced_tier()
        self._facts: list[Analysis] = [s.analysis or Analysis("fused", "") for s in steps]
        self._given_up: set[int] = set()  # steps whose kernels proved a loss

    @property
    def columnar(self) -> bool:
        """Whether the first step would rather have Arrow than Python objects."""
        return self._facts[0].tier == "kernels" or bool(self._facts[0].fields)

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

    @functools.cached_property
    def _compiled(self) -> "dict[int, Compiled]":
        # Small jobs never get here, and so never import the kernels.
        from nbmapreduce.compiler.execute.columnar import Compiled
        from nbmapreduce.compiler.vectors.documents import Wanted

        programs = {}
        for index, (step, facts) in enumerate(zip(self._steps, self._facts, strict=True)):
            if facts.tier == "kernels":
                try:
                    programs[index] = facts.program(step.kind, self._functions[index])
                except Unsupported:  # a module that it uses is different on this machine
                    continue
        texts = {text for program in programs.values() for text in program.texts}
        wanted = Wanted(texts, {key for program in programs.values() for key in program.nested})
        return {
            index: Compiled(program, wanted, self._steps[index].emits_pairs)
            for index, program in programs.items()
        }

    def _kernels(self, index: int) -> "Compiled | None":
        if index == len(self._steps) or self._facts[index].tier != "kernels":
            return None
        compiled = self._compiled.get(index) if self._forced in (None, "kernels") else None
        if compiled and (self._forced or compiled.pays):
            return compiled
        self._given_up.add(index)
        return None

    def _from_batch(self, index: int, batch: Batch) -> Iterator[Batch]:
        if index == len(self._steps):
            yield batch
            return
        large = self._forced or len(batch) >= FEWEST_RECORDS or batch.memory() >= FEWEST_BYTES
        if large and self._kernels(index):
            from nbmapreduce.compiler.execute.columnar import Flow
            from nbmapreduce.compiler.vectors.convert import from_batch

            yield from self._from_flow(index, Flow(from_batch(batch), batch.origin, inputs=batch))
        else:
            yield from self._as_written(index, batch)

    def _as_written(self, index: int, batch: Batch) -> Iterator[Batch]:
        """This step, and those after it up to the next that the kernels may take."""
        stop = index + 1
        while stop < len(self._steps) and not self._may_compile(stop):
            stop += 1
        for output in self._call(index, stop, batch):
            yield from self._from_batch(stop, output)

    def _may_compile(self, index: int) -> bool:
        wanted = self._forced in (None, "kernels") and index not in self._given_up
        return wanted and self._facts[index].tier == "kernels"

    def _from_flow(self, index: int, flow: "Flow") -> Iterator[Batch]:
        from nbmapreduce.compiler.execute.columnar import complete

        if index == len(self._steps):
            yield from flow.batches(columnar=True)
            return
        start = 0
        while start < len(flow):
            compiled = self._kernels(index)
            part = flow.part(start, start + (compiled.rows if compiled else len(flow)))
            result = compiled.attempt(part) if compiled else None
            if compiled and result is None and compiled.rows < len(part):
                continue
            start += len(part)
            if compiled is None or result is None:
                for batch in part.batches(columnar=bool(self._facts[index].fields)):
                    yield from self._as_written(index, batch)
                continue
            self._tiers["kernels"] += len(part) - len(result.rejected)
            kind = self._steps[index].kind
            as_written = functools.partial(self._call, index, index + 1)
            for output in filter(len, complete(part, result, as_written, kind, compiled.spreads)):
                yield from self._from_flow(index + 1, output)
