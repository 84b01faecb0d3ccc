"""Tuple keys that are numbered in a dict give the groups that plain Python gives."""

from collections import Counter
from operator import add

import pytest

import nbmapreduce as mr
from nbmapreduce.runtime.shuffle import key_numbers


def counted(key_of):
    pairs = mr.from_items(range(5000), partitions=2).map(lambda n: (key_of(n), 1))
    with mr.options(compile=False):
        return pairs.reduce_by_key(add).collect()


@pytest.mark.parametrize("most", [10, 1 << 16])
@pytest.mark.parametrize(
    "key_of",
    [
        lambda n: ("a", [1.0, 1, True, 2][n % 4]),
        lambda n: (n // 7, "a"),
        lambda n: (n,),
        lambda n: frozenset([n % 5, n % 3]),
        lambda n: (n % 3, 0) if n < 1500 else n % 3,
    ],
)
def test_each_group_has_its_count_and_its_first_key(inline, monkeypatch, most, key_of):
    monkeypatch.setattr(key_numbers, "MOST_KEYS", most)
    expected = Counter(map(key_of, range(5000)))
    assert sorted(map(repr, counted(key_of))) == sorted(map(repr, expected.items()))


def test_all_nans_are_one_key(inline):
    assert repr(counted(lambda n: ("a", float("nan")))) == "[(('a', nan), 5000)]"


def test_a_late_key_that_holds_a_list_is_refused(inline):
    with pytest.raises(mr.MapReduceError, match="cannot be a key"):
        counted(lambda n: ("a", [] if n == 2000 else 0))
