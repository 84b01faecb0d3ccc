"""Finding the rows that are alike, so that work on them is done once. Words and dates repeat."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbmapreduce.compiler import classes, python
from nbmapreduce.compiler.tiers import forced_tier
from nbmapreduce.compiler.vectors.convert import typed
from nbmapreduce.compiler.vectors.editable import Editable
from nbmapreduce.compiler.vectors.groups import key_codes
from nbmapreduce.compiler.vectors.keyed import Keyed
from nbmapreduce.compiler.vectors.lazy import Objects
from nbmapreduce.compiler.vectors.nested import Instances, Lists, Mixed, Records
from nbmapreduce.compiler.vectors.times import Times
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Numbers, Taken, Vector
from nbmapreduce.records.grouping import compacted

SAMPLE = 1024


class Distinct(NamedTuple):
    chosen: Indexes  # one row of each kind
    kinds: Indexes  # for each row, the place of its kind in `chosen`


def distinct_rows(vectors: Sequence[Vector]) -> Distinct | None:
    """None unless rows often repeat, and no operation could tell those of one kind apart."""
    size = vectors[0].size
    if not forced_tier():
        if size < 2 * SAMPLE or not (some := _kinds([v.take(np.arange(SAMPLE)) for v in vectors])):
            return None
        # As with birthdays, this many repeats in the sample mean that half of all rows repeat.
        if SAMPLE - some[1] < SAMPLE * SAMPLE // size:
            return None
    if not (found := _kinds(vectors)) or found[1] == size:
        return None
    kinds, chosen = found[0].astype(np.intp), np.empty(found[1], np.intp)
    chosen[kinds] = np.arange(size)
    return Distinct(chosen, kinds)


def _kinds(vectors: Sequence[Vector]) -> tuple[Indexes, int] | None:
    columns: list[Vector] = []
    if not all(_add_columns(vector, columns) for vector in vectors) or not columns:
        return None
    return compacted(*key_codes(Records(columns, None, vectors[0].size)))


def _add_columns(vector: Vector, columns: list[Vector]) -> bool:
    """Add the ints and texts that the values consist of. False if there is more to them."""
    if isinstance(vector, Constant | Editable):
        return isinstance(vector, Constant)
    if isinstance(vector := vector if vector.kind is str else typed(vector), Records):
        return all(_add_columns(field, columns) for field in vector.fields)
    if isinstance(vector, Keyed | Lists):
        return not (vector.lists if isinstance(vector, Keyed) else vector).lengths.any()
    if isinstance(vector, Times):
        vector = Numbers(vector.values.view(np.int64))
    if not isinstance(vector, Constant):
        columns.append(vector)
    return isinstance(vector, Constant) or vector.kind in (str, int, bool)


def can_share(result: Vector) -> bool:
    """Whether rows may have one value between them, since each would get its own objects."""
    if isinstance(result, Taken):
        return can_share(result.base)
    if isinstance(result, Mixed):
        return all(map(can_share, result.parts))
    if isinstance(result, Records):
        return all(map(can_share, result.fields))
    if isinstance(result, Instances):
        by_value = classes.is_compared_by_value(result.maker)
        return by_value and all(map(can_share, result.fields.values()))
    if isinstance(result, Keyed | Lists):
        return can_share(result.lists if isinstance(result, Keyed) else result.items)
    keeps_objects = isinstance(result, Objects) or result.stays_apart
    return not keeps_objects or all(map(python.is_fixed, result.kinds))
