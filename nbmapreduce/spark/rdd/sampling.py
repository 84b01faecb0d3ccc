"""Samples. With the same seed and partitions, they are Spark's."""

import math
import operator
import random
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.spark.rdd.lineage import Lineage
from nbmapreduce.spark.rdd.narrow import indexed_step
from nbmapreduce.spark.tasks import sampling

SHORTFALL_ODDS = 5e-5  # that a first sample without replacement is too small


class Sampling(Lineage):
    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> Self:
        return self._sampled("sample", withReplacement, _fraction(fraction), seed)

    def sampleByKey(
        self, withReplacement: bool, fractions: Mapping[Any, float], seed: int | None = None
    ) -> Self:
        checked = {key: _fraction(fraction) for key, fraction in fractions.items()}
        return self._sampled("sampleByKey", withReplacement, checked, seed)

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[Self]:
        if not all(weight >= 0 for weight in weights) or not sum(weights) > 0:
            raise UsageError(f"Weights must be nonnegative and not all 0, not {brief(weights)}.")
        total, seed = float(sum(weights)), _seed(seed)
        ends = accumulate((weight / total for weight in weights), initial=0.0)
        choices = (partial(sampling.in_range, low, high, seed) for low, high in pairwise(ends))
        return [self._then(indexed_step("randomSplit", c, "records"), True) for c in choices]

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[Any]:
        """A sample that is somewhat too large, shuffled and cut."""
        total = self._current().count() if whole_number(num, "num", 0) else 0
        if not total:
            return []
        generator = random.Random(seed)
        if num >= total and not withReplacement:
            records = self.dataset.collect()
        else:
            fraction = _ample_fraction(num / total, total, num, withReplacement)
            records = self.sample(withReplacement, fraction, seed).dataset.collect()
            while len(records) < num:
                seed = generator.randint(0, sys.maxsize)
                records = self.sample(withReplacement, fraction, seed).dataset.collect()
        generator.shuffle(records)
        return records[:num]

    def _sampled(self, verb: str, replace: bool, fractions: Any, seed: int | None) -> Self:
        choice = partial(sampling.sampled, bool(replace), fractions, _seed(seed))
        return self._then(indexed_step(verb, choice, "records"), keeps_keys=True)


def _fraction(fraction: float) -> float:
    if not fraction >= 0:
        raise UsageError(f"Fraction must be nonnegative, not {brief(fraction)}.")
    return fraction


def _seed(seed: int | None) -> int:
    return random.randint(0, sys.maxsize) if seed is None else operator.index(seed)


def _ample_fraction(exact: float, total: int, wanted: int, replace: bool) -> float:
    if replace:
        deviations = 9 if wanted < 12 else 5
        return exact + deviations * math.sqrt(exact / total)
    margin = -math.log(SHORTFALL_ODDS) / total
    return min(1, exact + margin + math.sqrt(margin * margin + 2 * margin * exact))
