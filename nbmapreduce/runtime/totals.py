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
from nbmapreduce.records.order import sort_columns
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
    """Just the best pairs, in input order, where the keys are in Arrow."""
    columns = sort_columns(pairs.keys.worthwhile_native())
    if columns is None or len(pairs) <= operator.count:
        return pairs
    # Each part of a tuple key settles some places, and leaves its ties to the next part.
    settled, tied, places = [], np.arange(len(pairs)), operator.count
    for column in columns:
        ranks = _ranks(column if len(tied) == len(pairs) else column.take(pa.array(tied)))
        if operator.label in ("top", "max"):
            ranks = -ranks if ranks.dtype.kind == "f" else ~ranks
        worst = ranks.min() if places == 1 else np.sort(ranks)[places - 1]
        settled.append(tied[ranks < worst])
        tied, places = tied[ranks == worst], places - len(settled[-1])
    return pairs.take(np.sort(np.concatenate([*settled, tied[:places]])))


def _ranks(column: pa.Array) -> np.ndarray:
    """Numbers in the same order as the values."""
    if column.type in (pa.int64(), pa.float64(), pa.bool_()):
        numbers = codec.to_numpy(column)
        return numbers.astype(np.int32) if column.type == pa.bool_() else numbers
    import pyarrow.compute as pc

    encoded = column.dictionary_encode()
    order = codec.to_numpy(pc.sort_indices(encoded.dictionary))
    return np.asarray(np.argsort(order)[codec.to_numpy(encoded.indices)])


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
