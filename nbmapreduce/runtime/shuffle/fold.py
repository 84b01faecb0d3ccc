"""Merging the values of each key: `reduce_by_key` and its relatives, on both sides of a shuffle."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from itertools import chain
from operator import length_hint
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pyarrow as pa

from nbmapreduce.closures import CallRecorder
from nbmapreduce.core.brief import brief
from nbmapreduce.plan.merges import KnownMerge, Whole
from nbmapreduce.plan.operators import Fold
from nbmapreduce.plan.steps import Allowance
from nbmapreduce.records import codec
from nbmapreduce.records.batch import (
    FEW,
    Batch,
    Column,
    Pairs,
    Repeated,
    Rows,
    concat,
    concat_pairs,
)
from nbmapreduce.records.copies.copying import IMMUTABLE, all_immutable, copied, copied_all
from nbmapreduce.records.copies.ownership import is_only_reference
from nbmapreduce.records.grouping import Grouping, group_keys
from nbmapreduce.records.order import Order
from nbmapreduce.records.rows import group_rows, rows_as_keys
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.shuffle.aggregates import accumulate, aggregate
from nbmapreduce.runtime.shuffle.read import input_pairs
from nbmapreduce.runtime.shuffle.spill import KeyRanges, buffered
from nbmapreduce.runtime.shuffle.value_lists import grouped_lists
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps.task_usage import is_stateless, keeps_nothing
from nbmapreduce.runtime.steps.tiers import FEWEST_BYTES
from nbmapreduce.runtime.workspace import Workspace

if TYPE_CHECKING:
    from nbmapreduce.runtime.shuffle.by_field import FieldMerger
    from nbmapreduce.runtime.shuffle.halving import Halver

_FoldGroups = Callable[[list[list[Any]], Batch], list[Any]]  # from values and keys, a total each
_ADD = KnownMerge(Whole("add"))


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
        self._merge = workspace.recorder(fold.merge) if fold.merge else None
        self._step = workspace.recorder(fold.step) if fold.step else None
        # Halving regroups the merges, which is sound only for a function that passes the trial.
        settings = workspace.settings
        self._may_halve = fold.on_neighbours and settings.compile and settings.check_merges
        self._zero = workspace.load(fold.zero) if fold.zero else None
        self._group = group_rows if fold.of_records else group_keys
        self._trial = Trial(workspace, fold, map_side)

    def _to_call(self, recorder: CallRecorder, lists: list[list[Any]]) -> Any:
        """For these values. Built-in ones lead to no class that could keep an object."""
        if keeps_nothing(recorder) or (
            is_stateless(recorder.function)
            and all_immutable([self._zero, *chain.from_iterable(lists)], built_in=True)
        ):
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
        self._trial.on_groups(groups, pairs.values)
        if (step := self._fold.known_step) and self._workspace.settings.compile:
            totals = accumulate(step, self._zero, groups, _as_array(pairs.values))
            if totals is not None:
                return self._from_kernels(groups, totals)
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
            known = _ADD if known == "count" else known
            if known == _ADD and _is_one_small_int(values := pairs.values):  # as in a word count
                return self._from_kernels(groups, pa.array(groups.sizes * values.value))
            merged = aggregate(known, groups, _as_array(pairs.values))
            if merged is not None:
                return self._from_kernels(groups, merged)
        if self._may_compile(pairs.values) and (
            totals := self._by_field.totals(groups, pairs.values)
        ):
            self._workspace.ran("kernels", len(pairs))
            return Pairs(groups.keys, totals)
        self._trial.on_groups(groups, pairs.values)
        if self._may_halve and (array := pairs.values.worthwhile_native()) is not None:
            return Pairs(groups.keys, self._by_halving(groups, array))
        return Pairs(groups.keys, self._in_python(groups, pairs.values, self._reduce))

    def _may_compile(self, values: Batch) -> bool:
        is_many = len(values) >= FEW and not isinstance(values, Rows)
        return bool(is_many and self._fold.on_neighbours and self._workspace.settings.compile)

    @cached_property
    def _by_field(self) -> "FieldMerger":
        from nbmapreduce.runtime.shuffle.by_field import FieldMerger

        step = self._fold.on_neighbours
        assert step is not None and step.analysis is not None and self._merge is not None
        return FieldMerger(step.analysis, self._merge.function)

    @cached_property
    def _halver(self) -> "Halver":
        from nbmapreduce.runtime.shuffle.halving import Halver  # a small job never needs the ops

        assert self._fold.on_neighbours is not None and self._merge is not None
        return Halver(self._fold.on_neighbours, self._merge.function)

    def _by_halving(self, groups: Grouping, array: pa.Array) -> Batch:
        """Python finishes the groups that still have several values."""
        groups, fewer = self._halver.shrink(groups, array)
        if len(fewer) == len(array):
            return self._in_python(groups, Column(fewer), self._reduce)
        self._workspace.ran("kernels", len(array) - len(fewer))
        finished = (groups.sizes == 1).take(groups.codes)
        ready, rest = np.flatnonzero(finished), np.flatnonzero(~finished)
        waiting, codes = np.unique(groups.codes[rest], return_inverse=True)
        totals = [Column(fewer).take(ready)]
        if len(rest):
            unfinished = Grouping(codes, groups.keys.take(waiting))
            totals.append(self._in_python(unfinished, Column(fewer).take(rest), self._reduce))
        return concat(totals).take(np.argsort(np.concatenate([groups.codes[ready], waiting])))

    def _from_kernels(self, groups: Grouping, totals: pa.Array) -> Pairs:
        self._workspace.ran("kernels", len(groups.codes))
        return Pairs(groups.keys, Column(totals))

    def _in_python(self, groups: Grouping, values: Batch, fold: _FoldGroups) -> Batch:
        self._workspace.ran("interpreter", len(values))
        results: list[Any] = []
        for lists in grouped_lists(groups, values):
            results += fold(lists, groups.keys.slice(len(results), len(results) + len(lists)))
            self._workspace.tick()
        return Rows(copied_all(results) if self._shares else results)

    def _reduce(self, lists: list[list[Any]], keys: Batch) -> list[Any]:
        merge = self._to_call(self._merge, lists) if self._merge else int.__add__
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
        assert self._step is not None
        step, fresh = self._to_call(self._step, lists), _copier(self._zero)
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


def _is_one_small_int(values: Batch) -> TypeGuard[Repeated]:
    return (
        isinstance(values, Repeated) and type(values.value) is int and abs(values.value) < 1 << 31
    )


def _as_array(values: Batch) -> pa.Array | None:
    """None where there is too little for a conversion to pay, or no exact form."""
    if len(values) < FEW and values.memory() < FEWEST_BYTES:
        return None
    if isinstance(values, Pairs):
        halves = [_converted(values.keys), _converted(values.values)]
        return None if any(half is None for half in halves) else codec.tuple_array(halves)
    return _converted(values)


def _converted(values: Batch) -> pa.Array | None:
    if isinstance(values, Rows):
        return codec.encode_native(values.rows(), transient=True)
    return values.native()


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
