"""Operators that work on a partition's whole stream of batches."""

import pickle
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from nbmapreduce.plan import operators as op
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows, concat
from nbmapreduce.records.coalescing import coalesced
from nbmapreduce.runtime.map_batches import map_batches
from nbmapreduce.runtime.map_partitions import map_partitions
from nbmapreduce.runtime.shuffle.join import broadcast_join
from nbmapreduce.runtime.steps.pairs import good_pairs
from nbmapreduce.runtime.totals import best, total
from nbmapreduce.runtime.workspace import Workspace


def apply(workspace: Workspace, operator: op.Operator, batches: Iterator[Batch]) -> Iterator[Batch]:
    match operator:
        case op.MapPartitions():
            return workspace.from_any_file(map_partitions(workspace, operator, batches))
        case op.MapBatches():
            return map_batches(workspace, operator, batches)
        case op.MapStream():
            index = [operator.first + workspace.index] if operator.indexed else []
            return workspace.from_any_file(operator.function(*index, batches))
        case op.SampleRecords():
            return _sample(batches, operator, operator.first + workspace.index)
        case op.Draw():
            random = np.random.default_rng([operator.seed, workspace.spec.index])
            return (Pairs(Column(pa.array(random.random(len(b)))), b) for b in batches)
        case op.Pad():
            return (_pad(batch, operator) for batch in batches)
        case op.KeyLines():
            return map(_key_lines, batches)
        case op.SkipBadPairs():
            return (
                good_pairs(workspace, batch, operator.verb, operator.allowance, operator.of_records)
                for batch in batches
            )
        case op.Number():
            return _number(
                batches, sum(concat(workspace.read_shared(operator.link)).rows()[: workspace.index])
            )
        case op.BroadcastJoin():
            return broadcast_join(workspace, operator, batches)
        case op.Limit():
            return _limit(batches, operator.count)
        case op.CountRecords():
            return iter([Rows([sum(map(len, _sampled(workspace, batches)))])])
        case op.Total():
            return iter([Rows([total(operator, _sampled(workspace, batches))])])
        case op.Best():
            return iter([Rows(best(workspace, operator, batches))])
        case op.Write(sink=sink):
            records = _sampled(workspace, coalesced(batches))
            receipt = sink.write(workspace.spec.index, workspace.context.id, records)
            if operator.reported:
                workspace.report.receipt = pickle.dumps(receipt)
            return iter([Rows([receipt])])
    raise TypeError(operator)


def _sampled(workspace: Workspace, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The records that an action consumes are the stage's output, as people see it."""
    for batch in batches:
        if not workspace.projected:
            workspace.sample("result", batch)
        workspace.report.records_out += len(batch)
        yield batch


def _sample(batches: Iterable[Batch], sample: op.SampleRecords, partition: int) -> Iterator[Batch]:
    random = np.random.default_rng([sample.seed, partition])
    for batch in batches:
        drawn = random.random(len(batch))
        yield batch.select(np.flatnonzero((sample.low <= drawn) & (drawn < sample.high)))


def _pad(batch: Batch, pad: op.Pad) -> Pairs:
    nothing = Column(pa.nulls(len(batch)))
    pairs = Pairs(batch, nothing) if pad.record_is == "key" else Pairs(nothing, batch)
    return pairs.at(batch.origin)


def _key_lines(batch: Batch) -> Batch:
    if (origin := batch.origin) is None or isinstance(batch, Pairs):
        return batch
    return Rows([(origin.path, r) if type(r) is str else r for r in batch.rows()]).at(origin)


def _number(batches: Iterable[Batch], start: int) -> Iterator[Batch]:
    for batch in batches:
        yield Pairs(Column(pa.array(np.arange(start, start + len(batch)))), batch).at(batch.origin)
        start += len(batch)


def _limit(batches: Iterable[Batch], count: int) -> Iterator[Batch]:
    for batch in batches:
        yield batch.part(0, count)
        count -= len(batch)
        if count <= 0:
            return
