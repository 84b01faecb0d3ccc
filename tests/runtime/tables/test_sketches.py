import numpy as np
import pytest

from nbmapreduce.runtime.tables.sketches import KEPT_HASHES, Distinct, largest, tally


@pytest.mark.parametrize("highest", [1, 3, 10_000])
def test_largest_is_the_start_of_a_stable_sort(highest):
    counts = np.random.default_rng(1).integers(1, highest + 1, 5000)
    assert largest(counts, 512).tolist() == sorted(np.argsort(-counts, kind="stable")[:512])


@pytest.mark.parametrize("lowest", [0, 1 << 62], ids=["even", "none is small"])
def test_distinct_keeps_the_smallest_hashes(lowest):
    hashes = np.random.default_rng(1).integers(lowest, 1 << 63, 100_000, np.uint64)
    sketch = Distinct()
    sketch.add(hashes[:80_000])
    sketch.add(hashes[60_000:])
    assert np.array_equal(sketch.hashes, np.sort(hashes)[:KEPT_HASHES])


@pytest.mark.parametrize("span", [(0, 50), (-50, 50), (10**15, 10**15 + 50), (-(2**63), 2**63 - 1)])
def test_tally(span):
    numbers = np.random.default_rng(1).integers(*span, 1000)
    assert np.array_equal(tally(numbers), np.unique(numbers, return_counts=True))
