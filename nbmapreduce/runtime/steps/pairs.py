"""Splitting a batch into keys and values, and saying where a bad record came from."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

import numpy as np

from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.batch import Batch, Column, Pairs, is_pair
from nbmapreduce.records.grouping import has_plain_values
from nbmapreduce.records.hashing import all_hashable, stable_hash
from nbmapreduce.records.rows import rows_as_keys
from nbmapreduce.runtime.reporting.failures import StepFailed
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


def good_pairs(
    workspace: Workspace,
    batch: Batch,
    label: str,
    allowance: Allowance | None,
    of_records: bool = False,
) -> Pairs:
    """`as_pairs`, where a pair whose first half cannot be a key is a bad record too."""
    pairs = as_pairs(workspace, batch, label, allowance)
    keys = rows_as_keys(pairs.keys) if of_records else pairs.keys
    if isinstance(keys, Column) and has_plain_values(keys.array(), nulls=True):
        return pairs
    rows = keys.rows()
    if all_hashable(rows):
        return pairs
    good = []
    for row, key in enumerate(rows):
        try:
            stable_hash(key)
            good.append(row)
        except UsageError as error:
            record = pairs.slice(row, row + 1).rows()[0]
            workspace.reject(error, label, record, locate(pairs, row), allowance)
    return as_pairs(workspace, pairs.select(np.array(good, np.int64)), label, allowance)


@contextmanager
def blaming_last_step(workspace: Workspace, before: Step | None = None) -> Iterator[None]:
    """A record that is refused in the block is the work of the last function that made records."""
    try:
        yield
    except StepFailed as failed:
        earlier = takewhile(lambda each: each is not before, workspace.pipeline.operators)
        makers = [
            each for each in earlier if not (isinstance(each, Step) and each.kind == "filter")
        ]
        if makers and isinstance(step := makers[-1], Step) and step.function:
            failed.giver = step.function.load(workspace.host.blob)
        raise
