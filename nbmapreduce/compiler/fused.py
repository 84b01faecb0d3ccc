"""Tier two: a generated loop that calls a function as written, once for each record.

It fuses the call with what comes before and after. A dict row holds only the fields that the
function reads, and `yield key, value` goes straight into a list of keys and a list of values.
What came before an error is passed on first, since `take` may need no more.
"""

import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.analysis import EXPANDING, Analysis
from nbmapreduce.plan.steps import Step
from nbmapreduce.records import codec
from nbmapreduce.records.batch import FIRST_ROWS, Batch, Column, Pairs, Rows

Fail = Callable[[Batch, int, BaseException], None]

_ONE_EACH = """
def loop(rows, function, path, first, second, failed):
    for {names} in rows:
        try:
            {targets} = {call}
        except (Exception, SystemExit) as error:
            if not failed(error):
                return error
        else:
            {appends}
"""
_MANY = """
def loop(rows, function, path, first, second, ends, limit):
    for {names} in rows:
        try:
            for {targets} in {call}:
                {appends}
                if len(first) >= limit:
                    limit = yield
        except (Exception, SystemExit) as error:
            return error
        ends.append(len(first))
"""


@functools.lru_cache(maxsize=256)
def _generate(template: str, names: str, call: str, pairs: bool) -> Any:
    source = template.format(
        names=names,
        call=call,
        targets="a, b" if pairs else "a",
        appends="first.append(a); second.append(b)" if pairs else "first.append(a)",
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, "<nbmapreduce loop>", "exec"), namespace)
    return namespace["loop"]


class Loop:
    def __init__(self, step: Step, function: Any, fail: Fail) -> None:
        self._step, self._function, self._fail = step, function, fail
        self._facts: Analysis = step.analysis
        self._pairs = self._facts.pairs and step.kind in ("map", *EXPANDING)
        self._rows = FIRST_ROWS

    def suits(self, batch: Batch) -> bool:
        if self._step.kind in EXPANDING and self._step.allowance:
            return False  # a skipped record must leave nothing behind, so none goes on in part
        if self._step.kind == "pair_mapper" and not isinstance(batch, Pairs):
            return False
        return self._pairs or (self._columns(batch) is not None and not self._step.emits_pairs)

    def run(self, batch: Batch) -> Iterator[Batch]:
        if self._step.kind in EXPANDING:
            yield from self._many(batch)
            return
        start = 0
        while start < len(batch):
            piece = batch.part(start, start + self._rows)
            start += len(piece)
            yield from self._one_each(piece)

    def _columns(self, batch: Batch) -> dict[str, pa.Array] | None:
        """The fields that the function reads, if the records are dicts in Arrow."""
        if not self._facts.fields or not isinstance(batch, Column):
            return None
        array = batch.array()
        if not codec.is_dict(array.type) or array.null_count:
            return None
        names = array.type.names
        columns = {n: array.field(i) for i, n in enumerate(names) if n in self._facts.fields}
        # A record that is passed on must show what the function did to a list inside it.
        passed_on = self._step.kind in ("filter", "key_by")
        if passed_on and any(pa.types.is_nested(column.type) for column in columns.values()):
            return None
        return columns or None

    def _inputs(self, batch: Batch) -> tuple[Iterable[Any], str, str]:
        """The rows, the names that the loop unpacks one into, and the call."""
        if isinstance(batch, Pairs) and self._step.kind == "pair_mapper":
            pairs = zip(batch.keys.rows(), batch.values.rows(), strict=True)
            return pairs, "key, value", "function(key, value)"
        if (columns := self._columns(batch)) is None:
            keyed = self._step.kind == "path_mapper"
            return batch.rows(), "row", "function(path, row)" if keyed else "function(row)"
        values = list(map(codec.decode, columns.values()))
        names = ", ".join(f"field{i}" for i in range(len(columns)))
        record = ", ".join(f"{name!r}: field{i}" for i, name in enumerate(columns))
        rows = values[0] if len(values) == 1 else zip(*values, strict=True)
        return rows, names, f"function({{{record}}})"

    def _output(self, first: list[Any], second: list[Any]) -> Batch:
        output = Pairs(Rows(first), Rows(second)) if self._pairs else Rows(first)
        if len(first) >= self._rows // 2:
            self._rows = output.batch_rows()
        return output

    def _one_each(self, batch: Batch) -> Iterator[Batch]:
        kind = self._step.kind
        first: list[Any] = []
        second: list[Any] = []
        bad: list[int] = []

        def failed(error: BaseException) -> bool:
            """Whether to go on."""
            if self._step.allowance:
                bad.append(len(first) + len(bad))
                self._fail(batch, bad[-1], error)
            return bool(bad)

        rows, names, call = self._inputs(batch)
        call = f"not not {call}" if kind == "filter" else call
        loop = _generate(_ONE_EACH, names, call, self._pairs)
        error = loop(rows, self._function, None, first, second, failed)
        good = batch.select(np.delete(np.arange(len(batch)), bad)) if bad else batch
        good, output = good.part(0, len(first)), self._output(first, second)
        if kind == "filter":
            yield good.select(np.flatnonzero(first))
        else:
            yield (Pairs(output, good) if kind == "key_by" else output).at(good.origin)
        if error is not None:
            self._fail(batch, len(first), error)

    def _many(self, batch: Batch) -> Iterator[Batch]:
        first: list[Any] = []
        second: list[Any] = []
        ends: list[int] = []  # how much output there was after each row, from row `done`
        done = 0

        rows, names, call = self._inputs(batch)
        loop = _generate(_MANY, names, call, self._pairs)
        path = batch.origin.path if batch.origin else ""
        running = loop(rows, self._function, path, first, second, ends, self._rows)
        limit, finished, error = None, False, None
        while not finished:
            try:
                running.send(limit)
            except StopIteration as stop:
                finished, error = True, stop.value
            source_row = functools.partial(_source_row, done, ends.copy())
            output = self._output(first.copy(), second.copy())
            done, limit = done + len(ends), self._rows
            del first[:], second[:], ends[:]
            yield output.at(batch.origin and batch.origin.through(source_row))
        if error is not None:
            self._fail(batch, done, error)


def _source_row(done: int, ends: list[int], row: int) -> int:
    return done + bisect_right(ends, row)
