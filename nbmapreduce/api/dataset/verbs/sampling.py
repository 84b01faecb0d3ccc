"""Verbs that choose records at random."""

from __future__ import annotations

import math
import numbers
import random
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import operators as op

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class SamplingVerbs(Recipe[T]):
    def sample(self, fraction: float, seed: int | None = None) -> Dataset[T]:
        """Each record with probability `fraction`: the same ones each time that it is computed."""
        if not isinstance(fraction, numbers.Real) or not 0 <= fraction <= 1:
            raise UsageError(
                f"fraction is between 0 and 1, not {brief(fraction)}. "
                "For a number of records, use take_sample(n)."
            )
        return self._apply(op.SampleRecords(0.0, float(fraction), _seed(seed)), keeps="records")

    def random_split(self, weights: Iterable[float], seed: int | None = None) -> list[Dataset[T]]:
        """A dataset for each weight. Every record is in exactly one, with those odds."""
        shares = list(weights) if isinstance(weights, Iterable) else []
        valid = all(isinstance(share, numbers.Real) and 0 <= share < math.inf for share in shares)
        if not valid or not any(shares):
            raise UsageError(
                "weights is a list of numbers, none negative and not all zero, such as "
                f"[0.8, 0.2], not {brief(weights)}."
            )
        ends, seed = list(accumulate(map(float, shares), initial=0.0)), _seed(seed)
        return [
            self._apply(op.SampleRecords(low / ends[-1], high / ends[-1], seed), keeps="records")
            for low, high in pairwise(ends)
        ]

    def take_sample(self, n: int, seed: int | None = None) -> list[T]:
        """`n` records at random, in random order; all of them if there are no more."""
        best, node = (
            op.Best("top", whole_number(n, "n", 0)),
            self._apply(op.Draw(_seed(seed)))._node,
        )
        pairs = Driver("take_sample").run(lambda d: actions.best(d, node, best)) if n else []
        return [record for _, record in pairs]


def _seed(seed: int | None) -> int:
    return random.getrandbits(63) if seed is None else whole_number(seed, "seed", -(2**63)) % 2**64
