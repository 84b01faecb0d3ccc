"""Which reduce task gets a key: `hash(key) % partitions`, unless the user gives a function."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import Batch, Column, Pairs
from nbmapreduce.records.copies.sharing import shared
from nbmapreduce.records.grouping import group_keys, has_plain_values
from nbmapreduce.records.hashing import hash_keys
from nbmapreduce.records.rows import rows_as_keys
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.runtime.workspace import Workspace

Partitioner = Callable[[Pairs], np.ndarray]  # gives each pair's partition


def partitioner_for(workspace: Workspace, shuffle: op.ShuffleByKey) -> Partitioner:
    return (_by_users_function if shuffle.partitioner else _by_hash)(workspace, shuffle)


def _by_hash(workspace: Workspace, shuffle: op.ShuffleByKey) -> Partitioner:
    def hash_modulo(keys: Batch) -> np.ndarray:
        return np.asarray(hash_keys(keys).view(np.int64) % shuffle.partitions)

    def route(pairs: Pairs) -> np.ndarray:
        if isinstance(shuffle.combine, op.Fold) and shuffle.combine.of_records:
            return hash_modulo(rows_as_keys(pairs.keys))
        alone = shuffle.partitions == 1 and isinstance(pairs.keys, Column)
        if alone and has_plain_values(pairs.keys.array(), nulls=True):  # hashing refuses bad keys
            return np.zeros(len(pairs), np.int32)
        report = workspace.report
        has_shrunk = report.records_out + len(pairs) < report.records_before_combine
        if has_shrunk or isinstance(shuffle.combine, op.Fold) or pairs.keys.is_integers():
            return hash_modulo(pairs.keys)
        groups = group_keys(pairs.keys)  # keys repeat here, so each is hashed only once
        return np.asarray(hash_modulo(groups.keys).astype(np.int32)[groups.codes])

    return route


def _by_users_function(workspace: Workspace, shuffle: op.ShuffleByKey) -> Partitioner:
    assert shuffle.partitioner and shuffle.partitioner.function
    recorder, count = workspace.recorder(shuffle.partitioner.function), shuffle.partitions
    partitioner = recorder.to_call()

    def partition(key: Any) -> int:
        try:
            number = partitioner(key, count)
            if not hasattr(number, "__index__") or not 0 <= number < count:
                raise UsageError(
                    f"The partitioner returned {brief(number)}, but it must give a whole "
                    f"number in range({count}): the partitions are 0 to {count - 1}."
                )
            return operator.index(number)
        except USER_ERRORS as error:
            raise StepFailed(error, "partitioner", key) from None

    def route(pairs: Pairs) -> np.ndarray:
        groups = group_keys(pairs.keys)
        by_group = np.array(list(map(partition, shared(groups.keys).rows())), np.int32)
        return np.asarray(by_group.take(groups.codes))

    return route
