"""`StatCounter`: count, mean, variance and range, kept by Welford's method."""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

LOPSIDED = 10  # Spark's ratio of sizes past which the mean is moved, not weighted anew


class StatCounter:
    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.n = 0
        self.mu: Any = 0.0
        self.m2: Any = 0.0  # the sum of squared distances from the mean
        self.minValue: Any = math.inf
        self.maxValue: Any = -math.inf
        for value in () if values is None else values:
            self.merge(value)

    @classmethod
    def of_array(cls, values: np.ndarray) -> Self:
        stats = cls()
        stats.n, stats.mu = len(values), float(values.mean())
        stats.m2 = float(np.square(values - stats.mu).sum())
        stats.minValue, stats.maxValue = values.min(), values.max()
        return stats

    def merge(self, value: Any) -> Self:
        distance = value - self.mu
        self.n += 1
        self.mu = self.mu + distance / self.n
        self.m2 = self.m2 + distance * (value - self.mu)
        self._widen(value, value)
        return self

    def mergeStats(self, other: "StatCounter") -> Self:
        if not isinstance(other, StatCounter):
            raise TypeError(f"Can only merge StatCounter but got {type(other)}")
        if not self.n:
            vars(self).update(vars(other))
        elif other.n:
            # These three are the same mean, with Spark's rounding.
            total, distance = self.n + other.n, other.mu - self.mu
            if other.n * LOPSIDED < self.n:
                self.mu = self.mu + distance * other.n / total
            elif self.n * LOPSIDED < other.n:
                self.mu = other.mu - distance * self.n / total
            else:
                self.mu = (self.mu * self.n + other.mu * other.n) / total
            self.m2 = self.m2 + (other.m2 + distance * distance * self.n * other.n / total)
            self.n = total
            self._widen(other.minValue, other.maxValue)
        return self

    def _widen(self, low: Any, high: Any) -> None:
        self.minValue = np.minimum(self.minValue, low)
        self.maxValue = np.maximum(self.maxValue, high)

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def count(self) -> int:
        return self.n

    def mean(self) -> Any:
        return self.mu

    def sum(self) -> Any:
        return self.n * self.mu

    def min(self) -> Any:
        return self.minValue

    def max(self) -> Any:
        return self.maxValue

    def variance(self) -> Any:
        return self.m2 / self.n if self.n else math.nan

    def sampleVariance(self) -> Any:
        return self.m2 / (self.n - 1) if self.n > 1 else math.nan

    def stdev(self) -> Any:
        return np.sqrt(self.variance())

    def sampleStdev(self) -> Any:
        return np.sqrt(self.sampleVariance())

    def asDict(self, sample: bool = False) -> dict[str, Any]:
        """As in Spark, it is `sample=False` that gives the sample's spread."""
        figures = {name: getattr(self, name)() for name in ("count", "mean", "sum", "min", "max")}
        variance = self.variance() if sample else self.sampleVariance()
        return figures | {"stdev": np.sqrt(variance), "variance": variance}

    def __repr__(self) -> str:
        names = ("count", "mean", "stdev", "max", "min")
        return f"({', '.join(f'{name}: {getattr(self, name)()}' for name in names)})"
