"""The passes of `histogram`: find the range of the numbers, then count them in bins."""

import datetime
import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Rows
from nbmapreduce.runtime.reporting.failures import StepFailed
from nbmapreduce.runtime.tables.values import as_float, is_number, with_gaps_as_none

EXACT = 2**53  # beyond this, several ints have one float


def as_floats(edges: Sequence[Any], batches: Iterable[Batch]) -> Iterator[Batch]:
    """Each record as a float on the same side of the given edges, with NaN for a missing one."""
    large = {float(e): int(e) for e in edges if isinstance(e, Integral) and abs(int(e)) >= EXACT}
    for batch in filter(len, batches):
        array = batch.native()
        if array is not None and (pa.types.is_integer(array.type) or array.type == pa.float64()):
            floats = array.cast(pa.float64(), safe=False)
            floats = floats.fill_null(pa.scalar(math.nan, floats.type))
        else:
            floats = pa.array(_each_as_float(batch, bool(edges)), pa.float64())
        yield Column(_off_edges(floats, batch, large) if large else floats)


def _off_edges(floats: pa.Array, batch: Batch, edges: dict[float, int]) -> pa.Array:
    """A number that only rounds to an edge goes to the next float on its own side."""
    numbers = codec.to_numpy(floats).copy()
    rows = np.flatnonzero(np.isin(numbers, list(edges)))
    for row, value in zip(rows, batch.take(rows).rows(), strict=True):
        value = int(value) if isinstance(value, Integral) else value
        if value != (edge := edges[numbers[row]]):
            numbers[row] = math.nextafter(numbers[row], math.inf if value > edge else -math.inf)
    return pa.array(numbers)


def _each_as_float(batch: Batch, has_edges: bool) -> list[float]:
    floats = []
    for row, value in enumerate(with_gaps_as_none(batch.rows())):
        if value is None:
            floats.append(math.nan)
        elif is_number(type(value)) and (number := as_float(value)) is not None:
            floats.append(number)
        elif is_number(type(value)) and has_edges:  # it is past every finite edge
            floats.append(math.inf if value > 0 else -math.inf)
        else:
            where = batch.origin.locate(row) if batch.origin else ""
            raise StepFailed(UsageError(_refusal(value)), "histogram", where=where)
    return floats


def _refusal(value: Any) -> str:
    if is_number(type(value)):
        return (
            f"histogram's bins are floats, and {brief(value)} is too large for one. Give the "
            "edges as bins=, or scale the numbers with key=, such as math.log10."
        )
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return (
            f"histogram takes numbers, not the duration {brief(value)}. Choose a unit with key=, "
            'such as lambda duration: duration / numpy.timedelta64(1, "s").'
        )
    return (
        f"histogram takes numbers, not {brief(value)}. Choose them with key=, a function or a "
        "column's name. To count other values, use most_common."
    )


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
