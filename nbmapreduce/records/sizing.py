"""About how much memory Python records take, without visiting them all."""

import sys
from itertools import islice
from typing import Any

import numpy as np

from nbmapreduce.records import codec

_COLLECTIONS = (list, tuple, set, frozenset)
_FLAT = frozenset(codec.SCALAR_TYPES)


def list_memory(items: Any, count: int, depth: int = 0) -> int:
    """Estimated from an even sample."""
    step = max(count // min(2 + count // 256, 16) if depth == 0 else count // 4, 1) | 1
    sample = items[::step] if isinstance(items, (list, tuple)) else list(islice(items, 4))
    sizes = 0
    for item in sample:
        sizes += 8 + (sys.getsizeof(item) if type(item) in _FLAT else _memory(item, depth + 1))
    return sizes * count // max(len(sample), 1)


def _memory(value: Any, depth: int) -> int:
    size = sys.getsizeof(value)
    if depth > 4:
        return size
    if issubclass(type(value), tuple):  # a subclass may have its own `len` and indexing
        value = tuple.__getitem__(value, slice(None))
    if issubclass(type(value), _COLLECTIONS):  # not values that lie on disk
        return size + list_memory(value, len(value), depth)
    if isinstance(value, dict):
        return size + list_memory(value.values(), len(value), depth)
    if isinstance(value, np.ndarray):
        return max(size, value.nbytes)
    fields = getattr(value, "__dict__", None)
    return size + _memory(fields, depth) if type(fields) is dict else size
