"""The passes of `histogram`: find the range of the numbers, then count them in bins."""

import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Rows


def as_floats(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each record as a float, with NaN for None."""
    for batch in filter(len, batches):
        array = batch.native()
        if array is not None and (pa.types.is_integer(array.type) or array.type == pa.float64()):
            floats = array.cast(pa.float64(), safe=False)
            yield Column(floats.fill_null(pa.scalar(math.nan, floats.type)))
        else:
            yield Column(pa.array(list(map(_as_float, batch.rows())), pa.float64()))


def _as_float(value: Any) -> float:
    if value is not None and not isinstance(value, Real | Decimal | np.bool_):
        raise UsageError(
            f"histogram takes numbers, not {brief(value)}. Choose them with key=, a function or a "
            "column's name. To count other values, use most_common."
        )
    return math.nan if value is None else float(value)


def extremes(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The partition's least and greatest finite number, if it has any."""
    ends: list[float] = []
    for batch in filter(len, batches):
        numbers = codec.to_numpy(batch.array())
        if len(finite := numbers[np.isfinite(numbers)]):
            ends = [min([*ends, float(finite.min())]), max([*ends, float(finite.max())])]
    yield Rows(ends)


def binned(
    bins: Any, span: tuple[float, float] | None, batches: Iterable[Batch]
) -> Iterator[Batch]:
    """One record: the count in each bin, and then the number of records."""
    counts, records = np.histogram([], bins, span)[0], 0
    for batch in filter(len, batches):
        counts += np.histogram(codec.to_numpy(batch.array()), bins, span)[0]
        records += len(batch)
    yield Rows([[*counts.tolist(), records]])
