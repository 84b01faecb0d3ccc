"""Any merge that compiles, applied to neighbouring values of every group at once.

Each round halves the groups, so a million values take twenty rounds. An associative function gives
the same answer that way as from left to right, as long as it rounds no float.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler import OnPairs
from nbmapreduce.compiler.execute.columnar import VectorBatch, compile_steps
from nbmapreduce.plan.steps import Step
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, Pairs
from nbmapreduce.records.grouping import Grouping, has_plain_values

FEWEST_MERGES = 256  # Python makes fewer than this in the time that a round takes to start


class Halver:
    """One merge, for the length of a task."""

    def __init__(self, step: Step, merge: Any) -> None:
        self._compiled = compile_steps([step], [OnPairs(merge)], [False]).get(0)

    def shrink(self, groups: Grouping, values: pa.Array) -> tuple[Grouping, pa.Array]:
        """The same groups, with fewer values that have the same totals."""
        if not (self._compiled and _has_fixed_size(values)) or codec.has_nan(values):
            return groups, values
        order = groups.order()
        codes, values = groups.codes[order], values.take(pa.array(order))
        sizes = groups.sizes
        done: list[tuple[np.ndarray, pa.Array]] = []
        while (sizes // 2).sum() >= FEWEST_MERGES:
            if (alone := sizes == 1).any():
                leaving = np.repeat(alone, sizes)
                done.append((codes[leaving], values.filter(pa.array(leaving))))
                codes, values = codes[~leaving], values.filter(pa.array(~leaving))
                sizes = sizes[~alone]
            ends, halves = np.cumsum(sizes), (sizes + 1) // 2
            new_ends = np.cumsum(halves)
            lefts = np.repeat(ends - sizes - 2 * (new_ends - halves), halves)
            lefts += np.arange(0, 2 * len(lefts), 2)
            paired = np.ones(len(lefts), bool)
            paired[new_ends[sizes % 2 == 1] - 1] = False
            merged = self._merged(values, lefts[paired])
            if merged is None:
                break
            places = np.where(paired, np.cumsum(paired), len(merged) + np.cumsum(~paired)) - 1
            odd = values.take(pa.array(lefts[~paired]))
            values = pa.concat_arrays([merged, odd]).take(pa.array(places))
            codes, sizes = codes[lefts], halves
        all_codes, all_values = zip(*done, (codes, values), strict=True)
        return Grouping(np.concatenate(all_codes), groups.keys), pa.concat_arrays(all_values)

    def _merged(self, values: pa.Array, lefts: np.ndarray) -> pa.Array | None:
        """Each of these values merged with the next. After a refusal, Python does the rest."""
        compiled, self._compiled = self._compiled, None
        if compiled is None:
            return None
        a, b = values.take(pa.array(lefts)), values.take(pa.array(lefts + 1))
        result = compiled.attempt(VectorBatch.of(Pairs(Column(a), Column(b))))
        if result is None or len(result.rejected):
            return None
        merged = result.output.arrow()
        if merged is None or merged.type != values.type or not _has_fixed_size(merged):
            return None
        for new, left, right in zip(*map(_floats, (merged, a, b)), strict=True):
            if not ((new == left) | (new == right)).all():
                return None
        self._compiled = compiled if compiled.pays else None
        return merged


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if not array.null_count and (codec.is_tuple(array.type) or codec.is_dict(array.type)):
        for field in array.flatten():
            yield from _leaves(field)
    else:
        yield array


def _has_fixed_size(array: pa.Array) -> bool:
    """Not lists or sets, whose order may depend on how the merges were grouped."""
    return all(has_plain_values(leaf, nulls=False) for leaf in _leaves(array))


def _floats(array: pa.Array) -> list[np.ndarray]:
    return [codec.to_numpy(leaf) for leaf in _leaves(array) if pa.types.is_floating(leaf.type)]
