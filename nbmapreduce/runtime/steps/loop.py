"""Runs neighbouring steps as one generated loop, which calls each function as written."""

import functools
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.steps import EXPANDS, TAKES_PAIRS
from nbmapreduce.records import codec
from nbmapreduce.records.batch import FIRST_ROWS, MAX_ROWS, Batch, Column, Pairs, Repeated, Rows
from nbmapreduce.records.copies.copying import IMMUTABLE, has_no_part_twice
from nbmapreduce.records.copies.ownership import owned
from nbmapreduce.runtime.reporting.failures import StepFailed
from nbmapreduce.runtime.steps.bound import BoundStep, is_generator
from nbmapreduce.runtime.steps.loop_source import MOST_STEPS, Shape, generate, one_to_one, released
from nbmapreduce.runtime.steps.loop_timer import LoopTimer
from nbmapreduce.runtime.steps.pairs import locate

ENOUGH_TO_WEIGH = 32  # records, from which the size of a batch can be told


class Loop:
    """Some steps, for the length of a task."""

    def __init__(self, steps: Sequence[BoundStep]) -> None:
        shapes = tuple(map(_shape, steps[:MOST_STEPS]))
        # Records are checked more quickly by the batch, between two loops, than one by one.
        count = next((n + 1 for n, shape in enumerate(shapes) if shape.gives_own_lists), MOST_STEPS)
        self._steps, self._shapes, self._rest = steps[:count], shapes[:count], steps[count:]
        self._first, self._workspace = steps[0].step, steps[0].workspace
        self._timer = LoopTimer(self._steps)
        self._expands = any(shape.kind in EXPANDS for shape in self._shapes)
        grows = any(shape.kind != "filter" for shape in self._shapes)
        self._rows = FIRST_ROWS if grows else MAX_ROWS

    def run(self, batch: Batch) -> Iterator[Batch]:
        alone = self._works_beside(batch)
        if alone and len(self._steps) > 1:
            head, tail = self._first_and_others
            for output in head.run(batch):
                yield from tail.run(output)
            return
        self._workspace.tiers["fused"] += len(batch) * len(self._steps)
        self._steps[0].timing.count("fused", len(batch))
        start = 0
        while start < len(batch):
            piece = batch.part(start, len(batch) if self._expands else start + self._rows)
            start += len(piece)
            for output in self._beside(piece) if alone else self._through(piece):
                self._workspace.tick()
                if len(output):
                    yield from self._next.run(output) if self._rest else [output]

    @functools.cached_property
    def _first_and_others(self) -> "tuple[Loop, Loop]":
        return Loop(self._steps[:1]), Loop([*self._steps[1:], *self._rest])

    @functools.cached_property
    def _next(self) -> "Loop":
        return Loop(self._rest)

    def _works_beside(self, batch: Batch) -> bool:
        """Whether the first step passes on a part of the batch, which can then keep its form."""
        if self._first.kind in ("filter", "key_by"):
            return bool(self._columns(batch))
        if self._first.kind == "map_values":
            return isinstance(batch, Pairs) and len(self._steps) == 1
        return self._first.kind in ("keys", "values") and isinstance(batch, Pairs)

    def _beside(self, batch: Batch) -> Iterator[Batch]:
        kind, [shape] = self._first.kind, self._shapes
        if kind in ("keys", "values"):
            assert isinstance(batch, Pairs)
            self._rows = MAX_ROWS
            yield getattr(batch, kind).slice(0, len(batch)).at(batch.origin)
            return
        inner = shape if kind == "filter" else shape._replace(kind="map")
        source = batch.values if isinstance(batch, Pairs) else batch
        for output, first_row, starts in self._outputs(source, (inner,), batch):
            kept = batch.part(first_row, first_row + len(output))
            if starts:
                kept = batch.select(np.flatnonzero(np.diff([*starts, len(output)])))
            if kind == "filter":
                yield kept
            else:
                halves = (kept.keys, output) if isinstance(kept, Pairs) else (output, kept)
                yield Pairs(*halves).at(kept.origin)

    def _through(self, batch: Batch) -> Iterator[Batch]:
        for output, first_row, starts in self._outputs(batch, self._shapes, batch):
            source_row = functools.partial(_source_row, first_row, starts)
            origin = batch.origin
            yield output.at(origin and origin.through(source_row) if starts else origin)

    def _outputs(
        self, batch: Batch, shapes: tuple[Shape, ...], shown: Batch
    ) -> Iterator[tuple[Batch, int, list[int]]]:
        """Each output batch, its first input row, and where each row's records start in it.

        What came before an error is passed on first, since `take` may need no more.
        """
        first: list[Any] = []
        second: list[Any] = []
        starts: list[int] = []
        done = 0

        def failed(number: int, error: BaseException, record: Any) -> None:
            row = len(first) if one_to_one(shapes) else done + len(starts) - 1
            if number == 0:  # the loop may have had only some of its fields
                record = shown.slice(row, row + 1).rows()[0]
            self._steps[number].reject(error, record, locate(shown, row))

        columns = self._columns(batch)
        halves = isinstance(batch, Pairs) and shapes[0].kind in TAKES_PAIRS
        loop = generate(shapes, halves, tuple(columns))
        path = shown.origin.path if shown.origin else ""
        records = _records(batch, halves, columns)
        timer = self._timer
        timer.begin(len(batch))
        running = loop.run(
            records, self._steps, timer.calls, path, first, second, starts, self._rows, failed
        )
        limit: Any = None
        failure, finished = None, False
        while not finished:
            timer.resume(self._rows if self._expands else len(batch))
            try:
                running.send(limit)
            except StopIteration:
                finished = True
            except StepFailed as error:
                failure, finished = error, True
            timer.pause(len(first))
            if loop.may_share and not has_no_part_twice(first):
                first[:] = [owned(record) for record in released(first)]
            output: Batch = Rows(first if finished else first.copy())
            if loop.gives_pairs:
                uniform = len(second) < len(first)
                values = Repeated(second[0], len(first)) if uniform else Rows(second.copy())
                output = Pairs(output, values)
            first_row, rows = done, starts.copy()
            done += len(starts) - 1  # the last row may have more to give
            if not finished:
                first[:], second[:], starts[:] = (), (), (0,)
            self._resize(output, full=not finished or len(batch) >= self._rows)
            limit = self._rows - 1  # one record is already on its way
            yield output, first_row, rows
        if failure:
            raise failure

    def _resize(self, output: Batch, full: bool) -> None:
        """Batches grow gradually while little is known, or while `take` may soon have enough."""
        weighed = len(output) >= max(min(self._rows // 2, ENOUGH_TO_WEIGH), 1)
        if weighed and not self._workspace.limited:
            self._rows = output.batch_rows()
        else:
            self._rows = min((2 if full else 1) * self._rows, output.batch_rows())

    def _columns(self, batch: Batch) -> dict[str, pa.Array]:
        """The only fields that the first function reads, if the records are dicts in Arrow."""
        fields = self._first.analysis and self._first.analysis.fields
        if not fields or not isinstance(batch, Column) or not self._workspace.settings.compile:
            return {}
        array = batch.array()
        if not codec.is_dict(array.type) or array.null_count:
            return {}
        columns = {n: array.field(i) for i, n in enumerate(array.type.names) if n in fields}
        # A record that is passed on must show what the function did to a list inside it.
        nested = any(pa.types.is_nested(column.type) for column in columns.values())
        return {} if nested and self._first.kind in ("filter", "key_by") else columns


def _shape(bound: BoundStep) -> Shape:
    step = bound.step
    return Shape(
        step.kind,
        step.allowance is not None,
        step.emits_pairs,
        bool(step.analysis and step.analysis.pairs),
        bound.is_stateless and not is_generator(bound.function),
    )


def _records(batch: Batch, halves: bool, columns: dict[str, pa.Array]) -> Iterable[Any]:
    if halves:
        assert isinstance(batch, Pairs)
        return zip(batch.keys.rows(), batch.values.rows(), strict=True)
    if columns:
        values = list(map(codec.decode, columns.values()))
        return values[0] if len(values) == 1 else zip(*values, strict=True)
    rows = batch.rows()
    return rows if isinstance(batch, Rows) or type(rows[0]) in IMMUTABLE else released(rows)


def _source_row(first_row: int, starts: list[int], row: int) -> int:
    return first_row + bisect_right(starts, row) - 1
