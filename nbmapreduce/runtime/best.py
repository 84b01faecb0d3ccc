"""The choice behind `min`, `max`, `top` and `bottom`, which each task and then the notebook make.

It stands apart so that the notebook need not import the rest of the runtime.
"""

import heapq
from itertools import islice
from operator import itemgetter
from typing import Any

from nbmapreduce.plan import operators as op
from nbmapreduce.records.grouping import is_nan
from nbmapreduce.runtime.reporting.failures import StepFailed


def choose_best(operator: op.Best, pairs: list[Any]) -> list[Any]:
    """`top` and `bottom` leave NaN for last. `min` and `max` give Python's answer: NaN only if it
    came first, so a first NaN is kept in front of the best of the others."""
    numbers = [pair for pair in pairs if not is_nan(pair[0])]
    try:
        if operator.label in ("top", "bottom"):
            nans = (pair for pair in pairs if is_nan(pair[0]))
            first = heapq.nlargest if operator.label == "top" else heapq.nsmallest
            best = first(operator.count, numbers, key=itemgetter(0))
            return best + list(islice(nans, operator.count - len(best)))
        choose = max if operator.label == "max" else min
        best = [choose(numbers, key=itemgetter(0))] if numbers else []
    except (TypeError, ValueError) as error:
        raise StepFailed(error, f"{operator.label}, while comparing keys") from None
    return pairs[:1] + best if pairs and is_nan(pairs[0][0]) else best
