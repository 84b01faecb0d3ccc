"""Choosing a tier for each step and batch of a task."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from nbmapreduce.compiler.analysis import Analysis, Exposure, Tier
from nbmapreduce.compiler.fused import Loop
from nbmapreduce.compiler.tree import Unsupported
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Batch

if TYPE_CHECKING:
    from nbmapreduce.compiler.columnar import Compiled, Flow

Interpret = Callable[[int, int, Batch], Iterator[Batch]]
Fail = Callable[[int, Batch, int, BaseException], None]

# Below both of these, the interpreter is done before the kernels have started.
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


class Accelerated:
    """A run of consecutive steps, for the length of a task.

    `interpret(start, stop, batch)` is tier three, and `fail` reports a record's error for it.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        functions: Sequence[Any],
        interpret: Interpret,
        tiers: Counter[str],
        fail: Fail,
    ) -> None:
        self._steps, self._functions = steps, functions
        self._interpret, self._tiers = interpret, tiers
        self._forced = _forced[-1] if _forced else None
        self._facts: list[Analysis] = [s.analysis or Analysis("interpreter", "") for s in steps]
        self._loops = {
            index: Loop(step, functions[index], functools.partial(fail, index))
            for index, step in enumerate(steps)
            if self._facts[index].loops(step.kind) and self._forced != "interpreter"
        }
        self._exposures: list[Exposure] = []  # of each step's output
        self.expose(Exposure.CHANGE)

    def expose(self, after: Exposure) -> Exposure:
        """Note what may befall the output, before any batch. Gives what may befall the input."""
        self._exposures.clear()
        for step, facts in zip(reversed(self._steps), reversed(self._facts), strict=True):
            self._exposures.insert(0, after)
            if step.function is not None:
                after = max(after, Exposure.CHANGE if facts.changes else Exposure.READ)
        return after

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
                needed = None if step.kind in ("filter", "key_by") else facts.fields
        return needed

    def run(self, batch: Batch) -> Iterator[Batch]:
        return self._from_batch(0, batch)

    @functools.cached_property
    def _compiled(self) -> "dict[int, Compiled]":
        # Small jobs never get here, and so never import the kernels.
        from nbmapreduce.compiler.columnar import Compiled
        from nbmapreduce.compiler.documents import Wanted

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
            index: Compiled(program, wanted, self._steps[index].emits_pairs, self._exposures[index])
            for index, program in programs.items()
        }

    def _kernels(self, index: int) -> "Compiled | None":
        if index == len(self._steps) or self._facts[index].tier != "kernels":
            return None
        compiled = self._compiled.get(index) if self._forced in (None, "kernels") else None
        return compiled if compiled and (self._forced or compiled.pays) else None

    def _from_batch(self, index: int, batch: Batch) -> Iterator[Batch]:
        if index == len(self._steps):
            yield batch
            return
        large = self._forced or len(batch) >= FEWEST_RECORDS or batch.memory() >= FEWEST_BYTES
        if large and self._kernels(index):
            from nbmapreduce.compiler.columnar import Flow
            from nbmapreduce.compiler.forms import from_batch

            yield from self._from_flow(index, Flow(from_batch(batch), batch.origin))
        else:
            yield from self._as_written(index, batch, bool(large))

    def _as_written(self, index: int, batch: Batch, large: bool) -> Iterator[Batch]:
        loop = self._loops.get(index)
        if large and loop and loop.suits(batch):
            self._tiers["fused"] += len(batch)
            outputs = loop.run(batch)
        else:
            outputs = self._interpret(index, index + 1, batch)
        for output in filter(len, outputs):
            yield from self._from_batch(index + 1, output)

    def _from_flow(self, index: int, flow: "Flow") -> Iterator[Batch]:
        from nbmapreduce.compiler.columnar import complete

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
            if result is None:
                for batch in part.batches(columnar=bool(self._facts[index].fields)):
                    yield from self._as_written(index, batch, large=True)
                continue
            self._tiers["kernels"] += len(part) - len(result.rejected)
            interpret = functools.partial(self._interpret, index, index + 1)
            for output in filter(len, complete(part, result, interpret)):
                yield from self._from_flow(index + 1, output)
