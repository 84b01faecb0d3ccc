"""Merging the values of each key: `reduce_by_key` and its relatives, on both sides of a shuffle."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import length_hint
from types import FunctionType
from typing import Any

import pyarrow as pa

from nbmapreduce.closures import Closure
from nbmapreduce.core.brief import brief
from nbmapreduce.plan.operators import Fold
from nbmapreduce.plan.steps import Allowance
from nbmapreduce.records.batch import FEW, Batch, Column, Pairs, Rows, concat_pairs
from nbmapreduce.records.copies.copying import IMMUTABLE, all_immutable, copied, copied_all
from nbmapreduce.records.copies.ownership import is_only_reference
from nbmapreduce.records.grouping import Grouping, group_keys
from nbmapreduce.records.order import Order
from nbmapreduce.records.rows import group_rows, rows_as_keys
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.shuffle.aggregates import aggregate
from nbmapreduce.runtime.shuffle.read import input_pairs
from nbmapreduce.runtime.shuffle.spill import KeyRanges, buffered
from nbmapreduce.runtime.shuffle.value_lists import grouped_lists
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps.task_usage import keeps_nothing
from nbmapreduce.runtime.workspace import Workspace

_FoldGroups = Callable[[list[list[Any]], Batch], list[Any]]  # from values and keys, a total each


def read_folded(workspace: Workspace, fold: Fold) -> Iterator[Batch]:
    """The reduce side: merge the map tasks' partial results, and give them in key order."""
    aggregator = Aggregator(workspace, fold)
    partition = input_pairs(workspace, 0, fold.label)
    ranges = KeyRanges(workspace, sort_keys=rows_as_keys)
    for (pairs,) in ranges([partition]):  # one range, if it all fits in memory
        if isinstance(pairs, Spool):
            merged = _merge_from_disk(workspace, aggregator, pairs)
        else:
            _sample_groups(workspace, fold, pairs)
            merged = aggregator.merge(pairs)
        del pairs
        yield from workspace.paced(
            merged.take(Order().argsort(rows_as_keys(merged.keys))).pieces(), len(merged)
        )


class Aggregator:
    """Groups pairs by key, and merges each group's values into one."""

    def __init__(
        self,
        workspace: Workspace,
        fold: Fold,
        allowance: Allowance | None = None,
        map_side: bool = False,
    ) -> None:
        self._workspace, self._fold, self._allowance = workspace, fold, allowance
        self._shares = False  # a function may give one object as several keys' total
        self._merge = self._load(fold.merge) if fold.merge else int.__add__
        self._step = self._load(fold.step) if fold.step else None
        self._zero = workspace.load(fold.zero) if fold.zero else None
        self._group = group_rows if fold.of_records else group_keys
        self._trial = Trial(workspace, fold, map_side)

    def _load(self, closure: Closure) -> Any:
        recorder = self._workspace.recorder(closure)
        if keeps_nothing(recorder):
            return recorder.function
        self._shares = True
        return _giving_own_totals(recorder.to_call())

    @property
    def may_skip_map_side(self) -> bool:
        """Whether a record is a partial result already, so that the map side may skip combining."""
        return self._fold.step is None and self._fold.known != "count"

    def start(self, pairs: Pairs) -> Pairs:
        """A partial result per key, from records."""
        if self.may_skip_map_side:
            return self.merge(pairs)
        groups = self._group(pairs.keys)
        if self._step is None:
            return Pairs(groups.keys, Column(pa.array(groups.sizes)))
        return Pairs(groups.keys, self._in_python(groups, pairs.values, self._accumulate))

    def merge(self, pairs: Pairs) -> Pairs:
        """A partial result per key, from partial results."""
        groups, known = self._group(pairs.keys), self._fold.known
        if known == "none":  # `distinct` wants only the keys
            return Pairs(groups.keys, Column(pa.nulls(len(groups.keys))))
        if len(groups.keys) == len(pairs):  # no key repeats
            return pairs
        # A fast path: a merge such as `operator.add` runs in NumPy, where that is exact.
        if known == "count" or (known and self._workspace.settings.compile):
            values = pairs.values.worthwhile_native()
            merged = aggregate("add" if known == "count" else known, groups, values)
            if merged is not None:
                self._workspace.tiers["kernels"] += len(pairs)
                return Pairs(groups.keys, Column(merged))
        return Pairs(groups.keys, self._in_python(groups, pairs.values, self._reduce))

    def _in_python(self, groups: Grouping, values: Batch, fold: _FoldGroups) -> Batch:
        self._trial.on_groups(groups, values)
        self._workspace.tiers["interpreter"] += len(values)
        results: list[Any] = []
        for lists in grouped_lists(groups, values):
            results += fold(lists, groups.keys.slice(len(results), len(results) + len(lists)))
            self._workspace.tick()
        return Rows(copied_all(results) if self._shares else results)

    def _reduce(self, lists: list[list[Any]], keys: Batch) -> list[Any]:
        merge = self._merge
        fold: Any = _reduce_by_loop if isinstance(merge, FunctionType) else reduce
        totals: list[Any] = []
        try:
            for members in lists:
                totals.append(fold(merge, remaining := iter(members)))
        except USER_ERRORS as error:
            # Either argument may be at fault, or hold many records, so nothing can be skipped.
            position = len(members) - length_hint(remaining) - 1
            record = self._record(keys, len(totals), members[position])
            failed = StepFailed(error, self._fold.label, record)
            if position == 1:
                failed.context.append(f"It was being merged with {brief(members[0])}")
            raise failed from None
        return totals

    def _accumulate(self, lists: list[list[Any]], keys: Batch) -> list[Any]:
        step, fresh = self._step, _copier(self._zero)
        assert step is not None
        totals: list[Any] = []
        for members in lists:
            total = fresh()
            for value in members:
                try:
                    total = step(total, value)
                except USER_ERRORS as error:
                    record = self._record(keys, len(totals), value)
                    self._workspace.reject(error, self._fold.label, record, "", self._allowance)
            totals.append(total)
        return totals

    def _record(self, keys: Batch, group: int, value: Any) -> Any:
        return (keys.slice(group, group + 1).rows()[0], value) if self._fold.keyed else value


def _giving_own_totals(function: Any) -> Any:
    """A total is the next call's argument, so it must not be an object that the function keeps."""

    def call(total: Any, value: Any) -> Any:
        result = function(total, value)
        if result is total or result is value or type(result) in IMMUTABLE:
            return result
        return result if is_only_reference(result) else copied(result)

    return call


def _reduce_by_loop(merge: Callable[[Any, Any], Any], values: Iterator[Any]) -> Any:
    """Python calls its own functions more cheaply than `reduce` can from C."""
    total = next(values)
    for value in values:
        total = merge(total, value)
    return total


def _copier(zero: Any) -> Callable[[], Any]:
    kind = type(zero)
    if all_immutable([zero]):
        return lambda: zero
    return kind if kind in (list, set, dict) and not zero else lambda: copied(zero)


def _merge_from_disk(workspace: Workspace, aggregator: Aggregator, spool: Spool) -> Pairs:
    merged = Pairs(Rows([]), Rows([]))
    for pairs in buffered(spool, workspace.buffer_bytes):
        merged = aggregator.merge(concat_pairs([merged, pairs]))
    return merged


def _sample_groups(workspace: Workspace, fold: Fold, pairs: Pairs) -> None:
    """Show a few keys with their values in the job's widget."""
    cheap = workspace.spec.index == 0 or len(pairs) < FEW
    if cheap and fold.keyed and workspace.wants("groups") and workspace.settings.watched:
        workspace.sample("groups", _first_groups(pairs))


def _first_groups(pairs: Pairs) -> Batch:
    groups = group_rows(pairs.keys)
    wanted = Order().argsort(rows_as_keys(groups.keys))[:5]
    lists = [pairs.values.take((groups.codes == code).nonzero()[0][:20]).rows() for code in wanted]
    return Pairs(groups.keys.take(wanted), Rows(lists))
