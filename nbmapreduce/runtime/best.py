"""The choice behind `min`, `max`, `top` and `bottom`, which each task and then the notebook make.

It stands apart so that the notebook need not import the rest of the runtime.
"""

import heapq
from decimal import Decimal
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import numpy as np

from nbmapreduce.plan import operators as op
from nbmapreduce.records.codec import MAX_DEPTH, types_of
from nbmapreduce.records.grouping import is_nan
from nbmapreduce.runtime.reporting.failures import StepFailed

_MAY_BE_NAN = (float, np.floating, Decimal)


class _Last:
    """Stands in for a NaN within a tuple, which would keep its neighbours from being compared."""

    def __init__(self, descending: bool) -> None:
        self.descending = descending

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Last)

    def __lt__(self, other: object) -> bool:
        return self.descending and self != other

    def __gt__(self, other: object) -> bool:
        return not self.descending and self != other


def inner_nans_last(keys: list[Any], descending: bool) -> list[Any]:
    """Keys that rank as these do, with a NaN in a tuple or list after all else in its place."""
    members, kinds = keys, types_of(keys)
    for _ in range(MAX_DEPTH):
        if not any(issubclass(kind, tuple | list) for kind in kinds):
            break
        members = list(chain.from_iterable(m for m in members if isinstance(m, (tuple, list))))
        kinds = types_of(members)
        if any(m != m for m in members if isinstance(m, _MAY_BE_NAN)):
            return [_replacing_nans(key, _Last(descending)) for key in keys]
    return keys


def _replacing_nans(key: Any, last: _Last) -> Any:
    if type(key).__lt__ in (tuple.__lt__, list.__lt__):
        return (list if isinstance(key, list) else tuple)(_replacing_nans(k, last) for k in key)
    return last if is_nan(key) else key


def choose_best(operator: op.Best, pairs: list[Any]) -> list[Any]:
    """`top` and `bottom` leave NaN for last. `min` and `max` give Python's answer: NaN only if it
    came first, so a first NaN is kept in front of the best of the others."""
    numbers = [pair for pair in pairs if not is_nan(pair[0])]
    try:
        if operator.label in ("top", "bottom"):
            nans = (pair for pair in pairs if is_nan(pair[0]))
            first = heapq.nlargest if operator.label == "top" else heapq.nsmallest
            keys = inner_nans_last(list(map(itemgetter(0), numbers)), operator.label == "top")
            best = [numbers[i] for i in first(operator.count, range(len(keys)), keys.__getitem__)]
            return best + list(islice(nans, operator.count - len(best)))
        choose = max if operator.label == "max" else min
        best = [choose(numbers, key=itemgetter(0))] if numbers else []
    except (TypeError, ValueError) as error:
        raise StepFailed(error, f"{operator.label}, while comparing keys") from None
    return pairs[:1] + best if pairs and is_nan(pairs[0][0]) else best
