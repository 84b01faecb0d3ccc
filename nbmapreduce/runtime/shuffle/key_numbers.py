"""A fast path: tuple keys that repeat are looked up in a dict, and not converted to Arrow."""

from collections import defaultdict
from itertools import count, islice

import numpy as np

from nbmapreduce.records.batch import Batch, Picked, Rows
from nbmapreduce.records.copies.copying import all_immutable

MOST_KEYS = 1 << 16  # a larger dict waits on memory, and Arrow is quicker


class KeyNumbers:
    """For a task that combines, and so needs only the first of equal keys, such as 1 and 1.0."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._numbers: dict[object, int] | None = defaultdict(count().__next__)
        self._distinct: list[object] = []

    def picked(self, keys: Batch) -> Batch:
        """The keys themselves, from the first batch on that does not suit."""
        numbers, self._numbers = self._numbers, None
        if numbers is None or not isinstance(keys, Rows):
            return keys
        rows = keys.rows()
        if not rows or not isinstance(rows[0], tuple | frozenset):
            return keys
        try:
            picks = np.fromiter(map(numbers.__getitem__, rows), np.int32, len(rows))
        except Exception:  # a bad key, which is reported further on
            return keys
        new = list(islice(reversed(numbers), len(numbers) - len(self._distinct)))[::-1]
        if not all_immutable(new):
            return keys
        self._distinct += new
        if len(numbers) <= MOST_KEYS and Rows(self._distinct).memory() <= self._most_bytes:
            self._numbers = numbers
        return Picked(self._distinct, picks, keys.memory() // 2)
