"""Makes a list of each group's values, without a Python object per value where it can.

Values lie group by group, and group `g` has those from `offsets[g]` up to `offsets[g + 1]`.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from nbmapreduce.records import codec
from nbmapreduce.records.batch import (
    BATCH_BYTES,
    FEW,
    Batch,
    Column,
    Pairs,
    Repeated,
    Rows,
)
from nbmapreduce.records.grouping import Grouping


def value_lists(offsets: np.ndarray, values: Batch) -> Batch:
    """A list per group, from values that lie group by group."""
    if isinstance(values, Column):
        return Column(codec.list_array(offsets, values.array()))
    if isinstance(values, Pairs) and (array := values.worthwhile_native()) is not None:
        return Column(codec.list_array(offsets, array))
    rows = values.rows()
    return Rows([rows[start:end] for start, end in pairwise(offsets.tolist())])


def spans(offsets: np.ndarray, memory: int) -> Iterator[tuple[int, int]]:
    """Runs of whole groups, each about a batch in size. `memory` is that of all the values."""
    weights = offsets + np.arange(len(offsets))
    rows = max(int(weights[-1]) * BATCH_BYTES // max(memory + 16 * len(offsets), 1), 1)
    cuts = np.searchsorted(weights, np.arange(0, weights[-1], rows))
    return pairwise(dict.fromkeys([*cuts.tolist(), len(offsets) - 1]))


def values_in_span(
    offsets: np.ndarray, order: np.ndarray, values: Batch, span: tuple[int, int]
) -> Any:
    """The offsets and values of the groups in `span`, for `value_lists`."""
    start, stop = offsets[span[0]], offsets[span[1]]
    return offsets[span[0] : span[1] + 1] - start, values.take(order[start:stop])


def grouped_lists(groups: Grouping, values: Batch) -> Iterator[list[list[Any]]]:
    """A list of values per group, a batch of groups at a time."""
    if len(groups.keys) == 1:  # as in `reduce` and `aggregate`
        return iter([[list(values.rows())]])
    if isinstance(values, Rows) and len(values) < FEW:
        lists: list[list[Any]] = [[] for _ in range(len(groups.keys))]
        for code, value in zip(groups.codes.tolist(), values.rows(), strict=True):
            lists[code].append(value)
        return iter([lists])
    offsets = groups.offsets()
    if _all_the_same(values):  # as when counting, so they need no sorting
        value, cuts = values.slice(0, 1).rows(), spans(offsets, 8 * len(values))
        return ([value * size for size in groups.sizes[a:b].tolist()] for a, b in cuts)
    order, cuts = groups.order(), spans(offsets, values.memory())
    return (value_lists(*values_in_span(offsets, order, values, span)).rows() for span in cuts)


def _all_the_same(values: Batch) -> bool:
    if values.is_integers() and len(values):
        return not np.ptp(codec.to_numpy(values.array()))
    return isinstance(values, Repeated)
