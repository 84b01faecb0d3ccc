"""The reduce side of a shuffle: a task fetches its partition, and takes it by ranges of keys.

A join or `cogroup` has several inputs, called sides. Everything else has one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbmapreduce.records.batch import (
    Batch,
    Pairs,
    Rows,
    concat,
    concat_pairs,
)
from nbmapreduce.records.grouping import Grouping, group_keys
from nbmapreduce.records.order import Order
from nbmapreduce.runtime.shuffle.spill import KeyRanges
from nbmapreduce.runtime.spool import Spool
from nbmapreduce.runtime.steps.pairs import as_pairs
from nbmapreduce.runtime.workspace import Workspace

Ranker = Callable[[Batch], Batch]  # gives what each key or value is sorted by


def input_pairs(workspace: Workspace, link: int, label: str) -> Iterator[Pairs]:
    """This task's partition of every map task's output, in the order of the map tasks."""
    return (as_pairs(workspace, batch, label, None) for batch in workspace.read(link))


def group_sides(sides: Sequence[Pairs], rank_keys: Ranker | None = None) -> list[Grouping]:
    """Each side's records under one numbering of the keys, in key order."""
    groups = group_keys(concat([side.keys for side in sides]))
    groups = groups.reordered(Order().argsort(rank_keys(groups.keys) if rank_keys else groups.keys))
    ends = np.cumsum([len(side) for side in sides])
    return [Grouping(codes, groups.keys) for codes in np.split(groups.codes, ends[:-1])]


def sole_key(spools: Sequence[Spool]) -> Batch | None:
    """The key of all these records. None if they have several, which merely sort as equal."""
    keys: Batch = Rows([])
    for spool in spools:
        for pairs in spool:
            keys = group_keys(concat([keys, pairs.keys])).keys
            if len(keys) > 1:
                return None
    return keys


def keyed_ranges(
    workspace: Workspace, label: str, sides: int, rank_keys: Ranker | None = None
) -> Iterator[tuple[Batch | None, list[Any]]]:
    """Ranges of the inputs: None and `Pairs` in memory, or one huge key and its `Spool`s."""
    ranges = KeyRanges(workspace, sort_keys=rank_keys) if rank_keys else KeyRanges(workspace)
    for held in ranges([input_pairs(workspace, link, label) for link in range(sides)]):
        spools = [side for side in held if isinstance(side, Spool)]
        key = sole_key(spools) if spools else None
        yield key, [concat_pairs(list(s)) for s in spools] if spools and key is None else held
