"""What records are ranked by: for a column's name as a key, `top_by_key` and `most_common`."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows
from nbmapreduce.records.copies.sharing import Shared
from nbmapreduce.records.grouping import group_keys, has_plain_values, is_nan, stable_order
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.best import inner_nans_last
from nbmapreduce.runtime.reporting.failures import StepFailed
from nbmapreduce.runtime.tables.columns import fields_of, halves


class _Blank:
    """In place of a missing value. It equals whatever other batches have put in that place."""

    def __eq__(self, other: object) -> bool:
        return True


def missing_last(width: int, descending: bool, batches: Iterable[Batch]) -> Iterator[Batch]:
    """`(key, record)` pairs whose keys, of `width` columns, put None and NaN after all others."""
    for batch in filter(len, batches):
        keys, records = halves(batch)
        yield Pairs(_flagged(keys, width, descending), records).at(batch.origin)


def _flagged(keys: Batch, width: int, descending: bool) -> Batch:
    """Each value with a flag in front, which decides first: `(flag, value, flag, value...)`."""
    parts = [part for field in fields_of(keys, width) for part in _flag(field, descending)]
    if all(isinstance(part, Column) for part in parts):
        return Column(codec.tuple_array([part.array() for part in parts]))
    return Rows(list(zip(*(part.rows() for part in parts), strict=True)))


def _flag(values: Batch, descending: bool) -> tuple[Batch, Batch]:
    array = values.worthwhile_native()
    plain = array is not None and has_plain_values(array, nulls=True)
    if array is None or not plain or pa.types.is_null(array.type) or codec.is_tuple(array.type):
        rows = values.rows()
        missing = [value is None or is_nan(value) for value in rows]
        filled = [_Blank() if gone else value for gone, value in zip(missing, rows, strict=True)]
        filled = inner_nans_last(filled, descending)
        return Rows([gone != descending for gone in missing]), Rows(filled)
    import pyarrow.compute as pc

    absent = array.is_null(nan_is_null=True)
    if absent.true_count:
        zero = {pa.string(): "", pa.large_string(): "", pa.binary(): b"", pa.bool_(): False}
        array = pc.if_else(absent, pa.scalar(zero.get(array.type, 0), array.type), array)
    return Column(pc.invert(absent) if descending else absent), Column(array)


def contenders(n: int, width: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """`(key, (rank, value))` pairs, less those that `n` of the same key in their batch beat."""
    for batch in filter(len, batches):
        keys, ranked = halves(batch)
        ranks, values = halves(ranked)
        keys, ranks = keys.columnar(), _flagged(ranks, width, descending=True)
        pairs = Pairs(keys, Pairs(ranks, values)).at(batch.origin)
        plain = isinstance(keys, Column) and has_plain_values(keys.array(), nulls=True)
        if not plain or not isinstance(ranks, Column):
            yield pairs
            continue
        groups, best_first = group_keys(keys), Order().argsort(ranks, reverse=True)
        by_key = best_first[stable_order(groups.codes[best_first])]
        places = np.arange(len(by_key)) - np.repeat(groups.offsets()[:-1], groups.sizes)
        yield pairs.select(np.sort(by_key[places < n]))


def winners(n: int, ranked: Iterable[tuple[Any, Any]]) -> list[Any]:
    return [value for _, value in heapq.nlargest(n, ranked, key=itemgetter(0))]


def sightings(batches: Iterable[Batch]) -> Iterator[Batch]:
    """`(record, (1, -position))`. The largest total is then the most common, and the first seen."""
    start = task().partition << 40
    for batch in filter(len, batches):
        _refuse_unhashable(batch)
        earliness = -np.arange(start, start + len(batch))
        tallies = codec.tuple_array([pa.array(np.ones(len(batch), np.int64)), pa.array(earliness)])
        yield Pairs(batch, Column(tallies)).at(batch.origin)
        start += len(batch)


def _refuse_unhashable(batch: Batch) -> None:
    """Values with no hash though their type has one. The shuffle explains lists and the like."""
    objects = batch.originals if isinstance(batch, Shared) else batch
    if not isinstance(objects, Rows):
        return
    with suppress(TypeError, ValueError):
        hash(tuple(objects.rows()))
        return
    for row, value in enumerate(objects.rows()):
        if isinstance(value, Hashable) and not isinstance(value, tuple):
            try:
                hash(value)
            except (TypeError, ValueError) as error:
                refusal = UsageError(
                    f"most_common cannot count {brief(value)}, which has no hash ({error}). "
                    "Convert such values with key=, such as str."
                )
                where = batch.origin.locate(row) if batch.origin else ""
                raise StepFailed(refusal, "most_common", where=where) from None


def add_sightings(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    return one[0] + other[0], max(one[1], other[1])
