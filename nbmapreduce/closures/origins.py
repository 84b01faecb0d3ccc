"""A memo hides a read from the tasks that find it filled, so they answer for what filled it."""

import functools
import gc
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath

from nbmapreduce.core import outside

FEW_FILES = 100  # so that every task can report them, in case a stage's first is stopped
SEEN_KEYS = 256  # of each memo


class Origins:
    """What was used by the tasks that left something in a function's or a module's memos."""

    def __init__(self) -> None:
        self.used = outside.Watch("")
        self._reported_to: str | None = None  # a stage

    def add(self, watch: outside.Watch) -> None:
        self.used.absorb(watch)
        self.used.written |= watch.written

    def report(self) -> None:
        """Each stage is reused, or not, by what its own tasks report."""
        watch = outside.so_far()
        stage = watch.task.stage if watch.task else None
        is_few = len(self.used.files) + len(self.used.looked) <= FEW_FILES
        if is_few or stage != self._reported_to:
            watch.absorb(self.used)
            self._reported_to = stage


def keys_in(memos: Iterable[object]) -> set[str]:
    """The latest texts that dicts and cached functions were asked for, which may be paths."""
    texts: set[str] = set()
    for memo in memos:
        if isinstance(memo, dict):
            texts.update(_texts(islice(reversed(memo), SEEN_KEYS)))
        elif isinstance(memo, functools._lru_cache_wrapper):
            tables = (part for part in gc.get_referents(memo) if type(part) is dict)
            texts |= keys_in(table for table in tables if table is not vars(memo))
    return texts


def _texts(keys: Iterable[object]) -> Iterator[str]:
    for key in list(keys):
        for part in key if isinstance(key, tuple) else [key]:
            if isinstance(part, str | PurePath):
                yield str(part)
