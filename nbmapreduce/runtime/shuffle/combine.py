"""Shrinking a map task's pairs before they travel."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan.operators import Fold, ShuffleByKey, Summarise
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Column, Pairs, Rows, concat_pairs, is_pair
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import group_keys
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original
from nbmapreduce.runtime.shuffle.aggregates import aggregate
from nbmapreduce.runtime.shuffle.fold import Aggregator
from nbmapreduce.runtime.shuffle.group import grouped_lists
from nbmapreduce.runtime.shuffle.spill import buffered
from nbmapreduce.runtime.steps import contracts
from nbmapreduce.runtime.workspace import Workspace

USELESS_SHARE = 0.9  # of the records left after combining, at which it is given up
JUDGED_RECORDS = 50_000

Combine = Callable[[Pairs], Pairs]


def combined(
    workspace: Workspace, ending: ShuffleByKey, batches: Iterable[Pairs]
) -> Iterator[Pairs]:
    """Buffers of pairs, ready to be partitioned."""
    buffers = buffered(batches, workspace.buffer_bytes)
    how = ending.combine
    if isinstance(how, Fold):
        aggregator = Aggregator(workspace, how, ending.allowance, map_side=True)
        bypass = (lambda pairs: pairs) if aggregator.optional else None
        return _accumulated(workspace, buffers, aggregator.start, aggregator.merge, bypass)
    if isinstance(how, Summarise):
        summariser = _Summariser(workspace, how)
        return _accumulated(workspace, buffers, summariser.start, None, summariser.uncombined)
    if isinstance(how, Step):
        return _with_combiner(
            workspace, how, buffers, Trial(workspace, ending.tried, map_side=True)
        )
    return buffers


def _accumulated(
    workspace: Workspace,
    buffers: Iterable[Pairs],
    start: Combine,
    merge: Combine | None,
    bypass: Combine | None,
) -> Iterator[Pairs]:
    """Combine each buffer, then its result with the others' while they fit in one buffer."""
    held: list[Pairs] = []
    useless = False

    def flushed() -> Pairs:
        whole = concat_pairs(held)
        several = len(held) > 1
        held.clear()
        return merge(whole) if merge and several and not useless else whole

    for pairs in buffers:
        count = len(pairs)
        workspace.report.records_before_combine += count
        pairs = bypass(pairs) if bypass and useless else start(pairs)
        useless = useless or (count >= JUDGED_RECORDS and len(pairs) > USELESS_SHARE * count)
        held.append(pairs)
        del pairs
        if useless or sum(partial.memory() for partial in held) > workspace.buffer_bytes // 2:
            yield flushed()
    if held:
        yield flushed()


class _Summariser:
    def __init__(self, workspace: Workspace, how: Summarise) -> None:
        self._workspace, self._how = workspace, how

    def start(self, pairs: Pairs) -> Pairs:
        merge, values = self._how.aggregate, pairs.values.worthwhile_native()
        # A reducer's own sum of floats has one right answer, which partial sums would round.
        exact = values is not None and (merge != "add" or not pa.types.is_floating(values.type))
        if merge and not exact:
            return self.uncombined(pairs)
        groups = group_keys(pairs.keys)
        partials = aggregate(merge, groups, values) if merge else pa.nulls(len(groups.keys))
        if partials is None:
            return self.uncombined(pairs)
        self._workspace.tiers["kernels"] += len(pairs)
        if self._how.counted:
            return Pairs(groups.keys, Pairs(Column(partials), Column(pa.array(groups.sizes))))
        return Pairs(groups.keys, Column(partials))

    def uncombined(self, pairs: Pairs) -> Pairs:
        if not self._how.counted:
            return pairs
        values = pairs.values if self._how.aggregate else Column(pa.nulls(len(pairs)))
        return Pairs(pairs.keys, Pairs(values, Column(pa.array(np.ones(len(pairs), np.int64)))))


def _with_combiner(
    workspace: Workspace, step: Step, buffers: Iterable[Pairs], trial: Trial
) -> Iterator[Pairs]:
    assert step.function is not None
    combiner = workspace.load(step.function)
    passes = workspace.settings.combiner_passes
    summarises = step.aggregate and workspace.settings.compile

    def combine(pairs: Pairs) -> Pairs:
        trial.on_pairs(pairs)
        for _ in range(1 if passes is None else passes):
            if summarises:  # it cannot tell a key's values from a list of their one aggregate
                pairs = _Summariser(workspace, Summarise(step.aggregate, counted=False)).start(
                    pairs
                )
            pairs = _call_combiner(workspace, combiner, pairs)
        return pairs

    return _accumulated(workspace, buffers, combine, None, None)


def _call_combiner(workspace: Workspace, combiner: Any, pairs: Pairs) -> Pairs:
    groups = group_keys(pairs.keys)
    lists = chain.from_iterable(grouped_lists(groups, pairs.values))
    numbers, values, generates = [], [], inspect.isgeneratorfunction(combiner)
    own_keys = shared(groups.keys).rows()
    for number, (key, members) in enumerate(zip(own_keys, lists, strict=True)):
        try:
            result = combiner(key, members)
            if not generates:
                contracts.check_reduced(result, key, combiner)
                result = contracts.yielded(result)
            for pair in result:
                if not is_pair(pair):
                    raise contracts.not_a_pair(pair)
                if pair[0] is not key and len(group_keys(Rows([key, pair[0]])).keys) > 1:
                    raise contracts.changed_key(key, pair)
                numbers.append(number)
                values.append(copied(pair[1]))
        except USER_ERRORS as error:
            raise StepFailed(original(error), "combiner", (key, members)) from None
    workspace.tiers["interpreter"] += len(pairs)
    return Pairs(shared(groups.keys).take(np.array(numbers, np.int64)), Rows(values))
