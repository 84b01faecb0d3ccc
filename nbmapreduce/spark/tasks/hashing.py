"""Spark's placement of keys, which `partitionBy` follows."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from siphash24 import siphash13

from nbmapreduce.core.notebook_hash import as_held
from nbmapreduce.records.hashing import stable_hash

TUPLE_START, TUPLE_FACTOR = 0x345678, 1_000_003  # of Python 2's tuple hash, which Spark kept


def portable_hash(x: Any) -> int:
    """PySpark's hash of a number, text, bytes, None or a tuple of those. Any key has one."""
    if isinstance(x, int | float) and x == x:
        return hash(x)
    if isinstance(x, tuple):
        total = TUPLE_START
        for member in x:
            total = (total ^ portable_hash(member)) * TUPLE_FACTOR & sys.maxsize
        return total ^ len(x)
    if isinstance(x, str | bytes):  # Spark's workers run with PYTHONHASHSEED=0: a key of zeros
        data = as_held(x) if isinstance(x, str) else x
        return int(siphash13(data).intdigest()) if data else 0
    if x is None:
        return 0
    return hash(x) if hasattr(x, "__float__") and x == x else stable_hash(x)


class Partitioner(NamedTuple):
    numPartitions: int
    partitionFunc: Callable[[Any], int]

    def __call__(self, key: Any) -> int:
        return self.partitionFunc(key) % self.numPartitions


def placed(function: Callable[[Any], int], key: Any, count: int) -> int:
    return function(key) % count
