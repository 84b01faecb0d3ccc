"""A partition's share of `sum`, `mean`, `min`, `max`, `top` and `bottom`."""

from collections.abc import Iterable
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.plan import operators as op
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs
from nbmapreduce.records.order import sort_columns
from nbmapreduce.runtime.best import choose_best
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
    rows = batch.rows()
    if any(issubclass(kind, np.number | np.ndarray) for kind in codec.types_of(rows)):
        return list(map(_widened, rows))
    return rows


def _widened(value: Any) -> Any:
    """NumPy's `+` keeps a narrow type, in which 200 + 200 may be 144, and 2048.0 + 1 be 2048."""
    if isinstance(value, np.number) and value.dtype.kind in "iuf":
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.itemsize < 8:
        return value.astype(np.int64)
    return value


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
