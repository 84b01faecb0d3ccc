"""Samples that draw the numbers that Spark's do, so that a seed chooses the same records."""

import math
import random
from collections.abc import Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.copies.sharing import shared

WARM_UP_DRAWS = 10  # neighbouring partitions' seeds are alike
LARGE_MEAN = 20  # from which a product of uniform numbers would underflow too soon


def in_range(
    low: float, high: float, seed: int, index: int, batches: Iterator[Batch]
) -> Iterator[Batch]:
    """The records whose uniform number is from `low` up to `high`."""
    generator = _generator(seed, index)
    for batch in batches:
        drawn = _uniform(generator, len(batch))
        yield batch.select(np.flatnonzero((low <= drawn) & (drawn < high)))


def sampled(
    replace: bool,
    fractions: float | Mapping[Any, float],
    seed: int,
    index: int,
    batches: Iterator[Batch],
) -> Iterator[Batch]:
    """`fractions` is one for all records, or one for each key."""
    generator = _generator(seed, index)
    for batch in batches:
        odds: Any = fractions
        if isinstance(fractions, Mapping):
            odds = [_fraction_of(fractions, pair) for pair in batch.rows()]
        if replace:
            means = odds if isinstance(odds, list) else repeat(odds, len(batch))
            copies = np.array([_poisson(generator, mean) for mean in means], np.int64)
            yield shared(batch.select(np.repeat(np.arange(len(batch)), copies)))
        else:
            yield batch.select(np.flatnonzero(_uniform(generator, len(batch)) < odds))


def _fraction_of(fractions: Mapping[Any, float], pair: Any) -> float:
    key, _ = pair
    try:
        return fractions[key]
    except KeyError:
        raise UsageError(f"sampleByKey has no fraction for the key {brief(key)}.") from None


def _generator(seed: int, index: int) -> random.Random:
    generator = random.Random(seed ^ index)
    for _ in range(WARM_UP_DRAWS):
        generator.randint(0, 1)
    return generator


def _uniform(generator: random.Random, count: int) -> np.ndarray:
    return np.fromiter(iter(generator.random, None), float, count)


def _poisson(generator: random.Random, mean: float) -> int:
    count = 0
    if mean < LARGE_MEAN:  # Knuth's method
        floor, product = math.exp(-mean), generator.random()
        while product > floor:
            count, product = count + 1, product * generator.random()
    else:  # the arrivals within one unit of time
        elapsed = generator.expovariate(mean)
        while elapsed < 1:
            count, elapsed = count + 1, elapsed + generator.expovariate(mean)
    return count
