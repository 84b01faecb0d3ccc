"""Notes the files and folders that records name, which a compiled library would open unheard."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import PurePath

from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core import hooks, outside
from nbmapreduce.core.named_paths import is_folder, is_named, printable, with_words
from nbmapreduce.plan.operators import closures_in
from nbmapreduce.records.batch import Batch
from nbmapreduce.settings.step import Declared

SEEN_RECORDS, SEEN_PARTS = 4, 32  # of each batch, and of each record
LONGEST_PATH = 1024


def noting_files(operators: Iterable[object], batches: Iterator[Batch]) -> Iterator[Batch]:
    functions = (each for each in closures_in(operators) if isinstance(each, Declared))
    if not any(function.settings.unaudited.reads_unheard for function in functions):
        return batches
    if scope := current_scope.get():
        hooks.follow_paths(outside.so_far(), scope.cleanup)
    return map(_noted, batches)


def _noted(batch: Batch) -> Batch:
    if any(map(is_named, _paths_in(batch.glimpse(SEEN_RECORDS)))):
        watch = outside.so_far()
        for path in filter(is_named, _paths_in(batch.rows())):
            watch.looked_at(path)
            if is_folder(path):  # only a checkpoint needs the list of its files
                watch.uses.add(f"contents {printable(os.path.abspath(path))}")
    return batch


def _paths_in(records: Iterable[object]) -> set[str]:
    return with_words(set(_texts_in(records)))


def _texts_in(values: Iterable[object], depth: int = 2) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | PurePath):
            if len(path := str(value)) < LONGEST_PATH:
                yield path
        elif depth and isinstance(value, tuple | list | dict):
            parts = value.values() if isinstance(value, dict) else value
            yield from _texts_in(islice(parts, SEEN_PARTS), depth - 1)
