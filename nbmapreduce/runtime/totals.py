"""A partition's share of `sum`, `mean`, `min`, `max`, `top` and `bottom`."""

import heapq
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter, length_hint
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan import operators as op
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs
from nbmapreduce.records.grouping import is_nan
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.steps.pairs import as_pairs, locate
from nbmapreduce.runtime.workspace import Workspace


def total(operator: op.Total, batches: Iterable[Batch]) -> tuple[Any, int]:
    result: Any = 0
    count = 0
    for batch in filter(len, batches):
        rows = _summed(batch)
        remaining = iter(rows)
        try:
            result = sum(remaining, result)
        except USER_ERRORS as error:
            row = len(rows) - length_hint(remaining) - 1
            raise StepFailed(error, operator.label, rows[row], locate(batch, row)) from None
        count += len(batch)
    return result, count


def _summed(batch: Batch) -> list[Any]:
    """Python values with the same sum as the batch."""
    if isinstance(batch, Column) and not (array := batch.array()).null_count:
        if array.type == pa.int64():
            numbers = codec.to_numpy(array)  # in halves, which cannot overflow
            return [(int((numbers >> 32).sum()) << 32) + int((numbers & 0xFFFFFFFF).sum())]
        if array.type == pa.float64():
            with np.errstate(all="ignore"):
                if np.isfinite(partial := codec.to_numpy(array).sum()):
                    return [float(partial)]
    return batch.rows()


def best(workspace: Workspace, operator: op.Best, batches: Iterable[Batch]) -> list[Any]:
    chosen: list[Any] = []
    for batch in filter(len, batches):
        pairs = as_pairs(workspace, batch, operator.label, None)
        chosen = choose_best(operator, chosen + _candidates(operator, pairs).rows())
    return chosen


def _candidates(operator: op.Best, pairs: Pairs) -> Pairs:
    """Fewer pairs with the same best, where the keys are numbers."""
    array = pairs.keys.worthwhile_native()
    numeric = (
        array is not None and array.type in (pa.int64(), pa.float64()) and not array.null_count
    )
    if not numeric or len(pairs) <= operator.count:
        return pairs
    keys = codec.to_numpy(array)
    if np.isnan(keys).any():
        return pairs
    if operator.label == "top":
        return pairs.take(
            np.flatnonzero(keys >= np.partition(keys, -operator.count)[-operator.count])
        )
    if operator.label == "bottom":
        last = operator.count - 1
        return pairs.take(np.flatnonzero(keys <= np.partition(keys, last)[last]))
    return pairs.take(np.array([keys.argmax() if operator.label == "max" else keys.argmin()]))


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
