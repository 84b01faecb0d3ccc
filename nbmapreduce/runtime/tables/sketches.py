"""Summaries of bounded size that merge. Each is exact until it is full, and then says so."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from nbmapreduce.records.grouping import DENSE

COUNTED_VALUES = 4096
KEPT_VALUES = 512  # of more values than can be counted, the most common that stay
KEPT_HASHES = 16384  # the estimate's standard error is 1 / sqrt of this: 0.8%
KEPT_POINTS = 16384


@dataclasses.dataclass
class Frequent:
    """The counts of the most common values. Once some are dropped, a count may be too low."""

    counts: Counter[Any] = dataclasses.field(default_factory=Counter)
    exact: bool = True

    def merge(self, other: "Frequent") -> None:
        self.counts.update(other.counts)
        self.exact &= other.exact
        if len(self.counts) > COUNTED_VALUES:
            self.counts, self.exact = Counter(dict(self.counts.most_common(KEPT_VALUES))), False


@dataclasses.dataclass
class Distinct:
    """The k smallest of the values' 63-bit hashes: the more values, the smaller the k-th is."""

    hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def exact(self) -> bool:
        return len(self.hashes) < KEPT_HASHES

    def add(self, hashes: np.ndarray) -> None:
        """`hashes` has no repeats."""
        if not self.exact:
            hashes = hashes.compress(hashes < self.hashes[-1])
        if len(hashes) > 2 * KEPT_HASHES:
            # Hashes are spread evenly, so a bound mostly finds the smallest in one pass.
            low = hashes.compress(hashes < np.uint64((KEPT_HASHES * 9 << 60) // len(hashes)))
            hashes = low if len(low) >= KEPT_HASHES else hashes
        self.merge(Distinct(np.sort(hashes)))

    def merge(self, other: "Distinct") -> None:
        both = np.concatenate([self.hashes, other.hashes])
        both.sort(kind="stable")  # which merges two sorted runs in one pass
        self.hashes = both.take(_run_starts(both)[:KEPT_HASHES])

    def count(self) -> int:
        return len(self.hashes) if self.exact else (KEPT_HASHES - 1 << 63) // int(self.hashes[-1])


@dataclasses.dataclass
class Quantiles:
    """Sorted points, each with the number of values that it stands for."""

    points: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    exact: bool = True

    def merge(self, other: "Quantiles") -> None:
        other = other.thinned()
        points = np.concatenate([self.points, other.points])
        order = np.argsort(points, kind="stable")  # which merges two sorted runs in one pass
        points = points.take(order)
        starts = _run_starts(points)
        weights = np.add.reduceat(np.concatenate([self.weights, other.weights]).take(order), starts)
        both = Quantiles(points.take(starts), weights, self.exact and other.exact).thinned()
        self.points, self.weights, self.exact = both.points, both.weights, both.exact

    def thinned(self) -> "Quantiles":
        """With too many points, fewer that lie at evenly spaced ranks."""
        if len(self.points) <= KEPT_POINTS:
            return self
        kept = KEPT_POINTS // 4
        share = self.weights.sum() / kept
        return Quantiles(self._at((np.arange(kept) + 0.5) * share), np.full(kept, share), False)

    def median(self) -> float:
        half = self.weights.sum() / 2
        low, high = self._at(np.array([half - 0.25, half + 0.25])).tolist()
        return float(low if low == high else low / 2 + high / 2)

    def _at(self, ranks: np.ndarray) -> np.ndarray:
        return np.asarray(self.points[np.searchsorted(np.cumsum(self.weights), ranks)])


def largest(counts: np.ndarray, wanted: int) -> np.ndarray:
    """Where the largest counts are, in order. Of equal ones, the first."""
    first = counts[: max(len(counts) // 16, wanted)]
    bound = np.partition(first, -wanted)[-wanted]  # which enough of these reach already
    rows = np.flatnonzero(counts > bound)
    if len(rows) < wanted:
        rows = np.append(rows, np.flatnonzero(counts == bound)[:wanted])
    return np.sort(rows[np.argsort(-counts[rows], kind="stable")[:wanted]])


def tally(*parts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers but NaN in order, and how often each occurs. No part is empty."""
    if parts[0].dtype == np.int64:
        most = DENSE * sum(map(len, parts))
        # Without its sign a negative number is huge, so one pass finds the commonest case.
        if (high := max(int(part.view(np.uint64).max()) for part in parts)) < most:
            return _tally_dense(parts, 0, high)
        low, high = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
        if high - low < most:
            return _tally_dense(parts, low, high)
    ordered = np.concatenate(parts)
    ordered.sort()
    if ordered.dtype.kind == "f":
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
    starts = _run_starts(ordered)
    return ordered[starts], np.diff(starts, append=len(ordered))


def _run_starts(ordered: np.ndarray) -> np.ndarray:
    is_new = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    return np.flatnonzero(is_new)


def _tally_dense(parts: Iterable[np.ndarray], low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """`bincount` has wider counters, of which fewer fit the CPU's cache."""
    counts = np.zeros(high - low + 1, np.uint32)
    for part in parts:
        np.add.at(counts, part - low if low else part, np.uint32(1))
    found = np.flatnonzero(counts > 0)
    return found + low if low else found, counts.take(found).astype(np.int64)
