"""The iterator that `map_partitions` hands over, which refuses to be read a second time."""

import gc
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from nbmapreduce.core.errors import UsageError


class OnePass:
    """A spent iterator gives nothing, so `sum(records) / len(list(records))` would be wrong.

    Reading in pieces is no second pass. It shows as a loop that takes over from one which stopped
    early, or as an `islice`, which may meet the end without meaning to read everything.
    """

    def __init__(self, records: Iterator[Any]) -> None:
        self._records = records
        self._loops = 0
        self._spent = False

    def __next__(self) -> Any:
        self._refuse_if_spent()
        return next(self._records)

    def __iter__(self) -> Iterator[Any]:
        may_slice = "islice" in sys._getframe(1).f_code.co_names  # saves the search below
        loop: list[Iterator[Any]] = []
        loop.append(chain.from_iterable(self._loop(loop if may_slice else [])))
        return loop[0]

    def _loop(self, loop: list[Iterator[Any]]) -> Iterator[Any]:
        self._refuse_if_spent()
        self._loops += 1
        users = gc.get_referrers(loop.pop()) if loop and self._loops == 1 else ()
        is_sliced = islice in map(type, users)
        first = list(islice(self._records, 1))
        yield first
        yield self._records
        self._spent = bool(first) and self._loops == 1 and not is_sliced

    def _refuse_if_spent(self) -> None:
        if self._spent:
            raise UsageError(
                "The function reads its records again after it has read them all, and would find "
                "none. To go through them twice, start with `records = list(records)`. To read on "
                "from where a loop stopped, start with `records = iter(records)`."
            )
