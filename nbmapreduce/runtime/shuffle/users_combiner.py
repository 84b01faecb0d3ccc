"""Calls the `combiner` of `map_reduce` on each key in a buffer, and checks what it gives."""

import inspect
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from nbmapreduce.plan.operators import Summarise
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Pairs, Rows, concat_pairs, is_pair
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import group_keys
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed, original
from nbmapreduce.runtime.shuffle.summarise import Summariser
from nbmapreduce.runtime.shuffle.value_lists import grouped_lists
from nbmapreduce.runtime.steps import contracts
from nbmapreduce.runtime.workspace import Workspace


def users_combiner(workspace: Workspace, step: Step, trial: Trial) -> Callable[[Pairs], Pairs]:
    assert step.function is not None
    combiner = workspace.load(step.function)
    passes = workspace.settings.combiner_passes
    summarises = step.aggregate and workspace.settings.compile

    def once(pairs: Pairs) -> Pairs:
        if summarises:  # it cannot tell a key's values from a list of their one aggregate
            pairs = Summariser(workspace, Summarise(step.aggregate, counted=False)).start(pairs)
        return _call_combiner(workspace, combiner, pairs)

    def combine(pairs: Pairs) -> Pairs:
        trial.on_pairs(pairs)
        # Early passes each see a share, so that later ones have several of their outputs to merge.
        for shares in range(passes or 0, 1, -1):
            if size := -(-len(pairs) // shares):
                starts = range(0, len(pairs), size)
                pairs = concat_pairs([once(pairs.slice(at, at + size)) for at in starts])
        return pairs if passes == 0 else once(pairs)

    return combine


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
    workspace.ran("interpreter", len(pairs))
    return Pairs(shared(groups.keys).take(np.array(numbers, np.int64)), Rows(values))
