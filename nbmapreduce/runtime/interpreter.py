"""Tier three: the user's functions, called as written. It defines the right answer."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from inspect import CO_GENERATOR
from itertools import chain, filterfalse, islice
from operator import length_hint
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.tasks import Suspect
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import (
    FIRST_ROWS,
    MAX_ROWS,
    Batch,
    Origin,
    Pairs,
    Repeated,
    Rows,
    batched,
    is_pair,
)
from nbmapreduce.records.hashing import all_hashable
from nbmapreduce.runtime import contracts
from nbmapreduce.runtime.failures import USER_ERRORS, StepFailed, original
from nbmapreduce.runtime.spool import exhausted
from nbmapreduce.runtime.workspace import Workspace

_ON_PAIRS = {"map_values", "flat_map_values", "keys", "values", "pair_mapper"}
_ONE_EACH = {"map", "filter", "key_by", "map_values"}


def locate(batch: Batch, row: int) -> str:
    return batch.origin.locate(row) if batch.origin else ""


def as_pairs(space: Workspace, batch: Batch, label: str, allowance: Allowance | None) -> Pairs:
    """The batch's keys and values. A record that is not a pair is a bad record."""
    pairs = Pairs.of(batch)
    if pairs is not None:
        return pairs.at(batch.origin)
    good = []
    for row, record in enumerate(batch.rows()):
        if is_pair(record):
            good.append(row)
        else:
            space.reject(contracts.not_a_pair(record), label, record, locate(batch, row), allowance)
    return as_pairs(space, batch.select(np.array(good, np.int64)), label, allowance)


class Interpreter:
    """One step, for the length of a task."""

    def __init__(self, space: Workspace, step: Step, name: str) -> None:
        self.step, self._space, self._name = step, space, name
        self.function: Any = space.load(step.function) if step.function else None
        if step.task_class:
            self.function = set_up(self.function, step.label)
        self._calls = 0
        self._rows = FIRST_ROWS
        # What came before an error is passed on first, since `take` may need no more.
        self._fails_late = space.limited and step.allowance is None
        feeds_shuffle = space.shuffles and any(
            last is step for last in space.pipeline.operators[-1:]
        )
        self._halves = feeds_shuffle and step.kind == "map" and not space.spec.careful

    def run(self, batch: Batch) -> Iterator[Batch]:
        step = self.step
        self._space.tiers["interpreter"] += len(batch)
        if step.kind in _ON_PAIRS:
            batch = pairs = as_pairs(self._space, batch, step.label, step.allowance)
            if step.kind in ("keys", "values"):
                half = pairs.keys if step.kind == "keys" else pairs.values
                return iter([half.slice(0, len(half)).at(batch.origin)])
        return self._each(batch) if step.kind in _ONE_EACH else self._many(batch)

    def fail(self, batch: Batch, row: int, error: BaseException) -> None:
        record = batch.slice(row, row + 1).rows()[0]
        self._space.reject(error, self.step.label, record, locate(batch, row), self.step.allowance)

    def close(self) -> Iterator[Batch]:
        """What a task class gives at the end."""
        if not (self.step.task_class and hasattr(self.function, "close")):
            return
        label = f"{self.step.label}.close"
        try:
            for batch in batched(contracts.yielded(self.function.close())):
                yield as_pairs(self._space, batch, label, None) if self.step.emits_pairs else batch
        except StepFailed:
            raise
        except USER_ERRORS as error:
            raise StepFailed(original(error), label) from None

    def _each(self, batch: Batch) -> Iterator[Batch]:
        """A step that calls its function once per record, for one result."""
        start = 0
        while start < len(batch):
            piece = batch.part(
                start, start + (self._rows if self.step.kind != "filter" else MAX_ROWS)
            )
            start += len(piece)
            if self._halves:
                yield from self._call_for_pairs(piece)
            else:
                yield from self._call_each(piece)

    def _call_for_pairs(self, batch: Batch) -> Iterator[Batch]:
        """A map that feeds a shuffle: halves are kept apart, so that no tuple outlives its call."""
        function, varied = self.function, object()
        keys: list[Any] = []
        values: list[Any] = []  # left empty while each is the `same` object, as when counting
        same: Any = None
        odd: list[Any] = []
        try:
            for record in batch.rows():
                result = function(record)
                if type(result) is not tuple:
                    odd.append(result)
                    break
                try:
                    key, value = result
                except ValueError:  # quicker than asking for its length
                    odd.append(result)
                    break
                keys.append(key)
                if value is not same:
                    if same is varied:
                        values.append(value)
                    elif len(keys) == 1 and type(value) in (int, float, bool):
                        same = value
                    else:
                        values, same = [same] * (len(keys) - 1) + [value], varied
        except USER_ERRORS as error:
            self.fail(batch, len(keys), error)
        done = len(keys)
        second = Rows(values) if values else Repeated(same, done)
        yield self._resized(Pairs(Rows(keys), second)).at(batch.origin)
        if done < len(batch):
            self._halves = False
            yield Rows(odd).at(batch.part(done, done + 1).origin)
            yield from self._each(batch.part(done + 1, len(batch)))

    def _call_each(self, batch: Batch) -> Iterator[Batch]:
        source = (
            batch.values if isinstance(batch, Pairs) and self.step.kind == "map_values" else batch
        )
        rows, function = source.rows(), self._watched(self.function, batch)
        remaining = iter(rows)
        results: list[Any] = []
        bad: list[int] = []
        while len(results) + len(bad) < len(rows):
            try:
                if self.step.kind == "filter":
                    for record in remaining:
                        results.append(True if function(record) else False)  # noqa: SIM210
                else:
                    for record in remaining:
                        results.append(function(record))
            except _Blacklisted:
                bad.append(len(results) + len(bad))
            except USER_ERRORS as error:
                if self._fails_late:
                    yield self._assemble(batch.part(0, len(results)), rows[: len(results)], results)
                bad.append(len(results) + len(bad))
                self.fail(batch, bad[-1], error)
        if bad:
            good = np.delete(np.arange(len(rows)), bad)
            batch, rows = batch.select(good), Rows(rows).take(good).rows()
        yield self._assemble(batch, rows, results)

    def _assemble(self, batch: Batch, rows: list[Any], results: list[Any]) -> Batch:
        kind = self.step.kind
        if kind == "filter":
            # The function saw these very objects, and may have changed them.
            return Rows(rows).at(batch.origin).select(np.flatnonzero(np.array(results, bool)))
        output: Batch = self._resized(Rows(results))
        if kind == "key_by":
            # The batch's own form holds copies, which will do unless a key is a changeable part.
            copies_do = not self.step.analysis.changes and all_hashable(results)
            output = Pairs(output, batch if copies_do else Rows(rows))
        elif kind == "map_values":
            assert isinstance(batch, Pairs)
            output = Pairs(batch.keys, output)
        return output.at(batch.origin)

    def _many(self, batch: Batch) -> Iterator[Batch]:
        """A step that may give any number of records, even endlessly, for each one."""
        rows = batch.rows()
        expand = self._watched(self._expander(batch), batch)
        may_skip = self.step.allowance is not None
        remaining = iter(rows)
        output: list[Any] = []
        ends: list[int] = []  # how much output there was after each row, from row `first`
        first = 0
        while True:
            limit = self._rows
            rest: Iterator[Any] = iter(())
            try:
                for record in remaining:
                    result = expand(record)
                    if type(result) is list:
                        output += result
                    else:
                        rest = iter(result)
                        output += islice(rest, limit)
                        if may_skip and len(output) - (start := ends[-1] if ends else 0) == limit:
                            # A skipped record must leave nothing behind, so none is passed on yet.
                            rest = self._all_of(chain(output[start:], rest))
                            del output[start:]
                            ends.append(start)
                            break
                    ends.append(len(output))
                    if len(output) >= limit:
                        break
            except (_Blacklisted, *USER_ERRORS) as error:
                if self._fails_late:
                    yield self._emit(output, batch, first, [*ends, len(output)])
                del output[ends[-1] if ends else 0 :]
                ends.append(len(output))
                if not isinstance(error, _Blacklisted):
                    self.fail(batch, first + len(ends) - 1, error)
                continue
            yield self._emit(output, batch, first, ends)
            first += len(ends)
            yield from self._more(rest, batch, first - 1)
            output, ends = [], []
            if not length_hint(remaining):
                return

    def _all_of(self, records: Iterator[Any]) -> Iterator[Any]:
        """One call's records, once it has given them all without an error."""

        def checked(batch: Batch) -> Batch:
            self._space.tick()
            if self.step.emits_pairs:
                for record in filterfalse(is_pair, batch.rows()):
                    raise contracts.not_a_pair(record)
            return batch

        return exhausted(self._space, map(checked, batched(records)))

    def _more(self, rest: Iterator[Any], batch: Batch, row: int) -> Iterator[Batch]:
        """What one record gives beyond its first batch."""
        while True:
            output: list[Any] = []
            try:
                output += islice(rest, self._rows)
            except USER_ERRORS as error:
                if self._fails_late:
                    yield self._emit(output, batch, row, [len(output)])
                self.fail(batch, row, error)
                raise
            if not output:
                return
            yield self._emit(output, batch, row, [len(output)])

    def _emit(self, output: list[Any], batch: Batch, first: int, ends: list[int]) -> Batch:
        def source_row(row: int) -> int:
            return first + bisect_right(ends, row)

        self._space.tick()
        emitted: Batch = self._resized(Rows(output))
        if self.step.emits_pairs:
            emitted = self._only_pairs(emitted, batch, source_row)
        return emitted.at(emitted.origin or (batch.origin and batch.origin.through(source_row)))

    def _only_pairs(self, emitted: Batch, batch: Batch, source_row: Callable[[int], int]) -> Batch:
        if (pairs := Pairs.of(emitted)) is not None:
            return pairs
        rows = emitted.rows()
        bad = {source_row(i): rows[i] for i in reversed(range(len(rows))) if not is_pair(rows[i])}
        for row in sorted(bad):
            self.fail(batch, row, contracts.not_a_pair(bad[row]))
        good = [row for row in range(len(rows)) if source_row(row) not in bad]
        emitted.at(batch.origin and batch.origin.through(source_row))
        return emitted.select(np.array(good, np.int64))

    def _expander(self, batch: Batch) -> Callable[[Any], Iterable[Any]]:
        function, kind, yielded = self.function, self.step.kind, contracts.yielded
        if kind == "flat_map" and not self.step.task_class:
            return function  # type: ignore[no-any-return]
        if kind == "flat_map":  # an instance may keep all its records for `close`
            return lambda record: () if (result := function(record)) is None else result
        if kind == "flat_map_values":
            return lambda pair: ((pair[0], value) for value in function(pair[1]))
        generates = _is_generator(function)
        if kind == "mapper":
            return function if generates else lambda record: yielded(function(record))
        if kind == "path_mapper":
            path = (batch.origin or Origin("")).path
            return lambda line: yielded(function(path, line))
        if generates:
            return lambda pair: function(*pair)

        def call(pair: tuple[Any, Any]) -> Iterable[Any]:
            result = function(*pair)
            if self.step.reduces:
                contracts.check_reduced(result, pair[0], function)
            return yielded(result)

        return call

    def _resized(self, output: Batch) -> Batch:
        if len(output) >= self._rows // 2:
            self._rows = output.batch_rows()
        return output

    def _watched(self, function: Callable[[Any], Any], batch: Batch) -> Callable[[Any], Any]:
        """After a crash: note each record before its call, and leave out the known culprits."""
        space, step = self._space, self.step
        if not space.spec.careful:
            return function
        culprits = {suspect.position for suspect in space.spec.skip}
        first = self._calls

        def careful(record: Any) -> Any:
            where = locate(batch, self._calls - first)
            where = f"{step.label} at {where}" if where else step.label
            position = f"{self._name}:{self._calls}"
            self._calls += 1
            if position in culprits and step.allowance:
                if space.skip("It crashed the process twice.", where, record, step.allowance):
                    raise _Blacklisted
                raise UsageError("This record crashed the process twice.")
            space.host.mark(Suspect(position, brief(record), where, step.allowance is not None))
            try:
                result = function(record)
                if step.kind not in _ONE_EACH and isinstance(result, Iterator):
                    return self._all_of(result)  # its body runs now, while the record is marked
                return result
            finally:
                space.host.mark(None)

        return careful


class _Blacklisted(BaseException):
    """The record was skipped without a call."""


def _is_generator(function: Any) -> bool:
    return bool(getattr(getattr(function, "__code__", None), "co_flags", 0) & CO_GENERATOR)


def set_up(task_class: Any, label: str) -> Any:
    try:
        return task_class()
    except USER_ERRORS as error:
        raise StepFailed(error, f"{label}, while setting up") from None
