"""Known merges, computed on whole columns wherever that gives Python's answer."""

from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec
from nbmapreduce.records.grouping import Grouping

_UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}
_INT64 = np.iinfo(np.int64)


def aggregate(merge: Any, groups: Grouping, array: pa.Array | None) -> pa.Array | None:
    """Each group's values, merged. None if only Python can be trusted with these values."""
    if array is None or array.null_count or not len(array):
        return None
    if isinstance(merge, tuple):
        if not codec.is_tuple(array.type) or array.type.num_fields != len(merge):
            return None
        fields = [aggregate(m, groups, f) for m, f in zip(merge, array.flatten(), strict=True)]
        return None if any(field is None for field in fields) else codec.tuple_array(fields)
    if pa.types.is_boolean(array.type) and merge == "add" and groups.sizes.min() > 1:
        array = array.cast(pa.int8())  # a group of one would have kept its bool
    if pa.types.is_integer(array.type):
        values = codec.to_numpy(array)
        largest = max(int(values.max()), -int(values.min()))
        if largest * (len(values) if merge == "add" else 1) > _INT64.max:
            return None
        start = {"add": 0, "min": _INT64.max, "max": _INT64.min}[merge]
        totals = np.full(len(groups.keys), start, np.int64)
    elif array.type == pa.float64():
        values = codec.to_numpy(array)
        # Which of a NaN and a number, or of two zeros, Python keeps depends on their order.
        if merge != "add" and (np.isnan(values).any() or np.signbit(values[values == 0]).any()):
            return None
        totals = np.full(len(groups.keys), {"add": -0.0, "min": np.inf, "max": -np.inf}[merge])
    else:
        return None
    with np.errstate(all="ignore"):
        _UFUNCS[merge].at(totals, groups.codes, values.astype(totals.dtype, copy=False))
    return pa.array(totals)
