"""Splitting a batch into keys and values, and saying where a bad record came from."""

import numpy as np

from nbmapreduce.plan.steps import Allowance
from nbmapreduce.records.batch import Batch, Pairs, is_pair
from nbmapreduce.runtime.steps import contracts
from nbmapreduce.runtime.workspace import Workspace


def locate(batch: Batch, row: int) -> str:
    return batch.origin.locate(row) if batch.origin else ""


def as_pairs(workspace: Workspace, batch: Batch, label: str, allowance: Allowance | None) -> Pairs:
    """The batch's keys and values. A record that is not a pair is a bad record."""
    pairs = Pairs.of(batch)
    if pairs is not None:
        return pairs.at(batch.origin)
    good = []
    for row, record in enumerate(batch.rows()):
        if is_pair(record):
            good.append(row)
        else:
            workspace.reject(
                contracts.not_a_pair(record), label, record, locate(batch, row), allowance
            )
    return as_pairs(workspace, batch.select(np.array(good, np.int64)), label, allowance)
