import dataclasses
import datetime as dt
import math
from collections import Counter, namedtuple
from decimal import Decimal
from operator import add

import numpy as np
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("cluster")


def counts(keys, partitions=None):
    pairs = mr.from_items([(key, 1) for key in keys], partitions or len(keys))
    return pairs.reduce_by_key(add, partitions=5).collect()


def test_none_as_a_key_and_within_one():
    assert dict(counts([None, ("a", None)] * 4, 4)) == {None: 4, ("a", None): 4}


def test_equal_numbers_are_one_group_under_the_first():
    assert repr(counts([1, 1.0, True, Decimal("1.00"), np.int32(1)])) == "[(1, 5)]"
    assert repr(counts([-0.0, 0.0])) == "[(-0.0, 2)]"


@pytest.mark.parametrize("copies", [1, 1000])
def test_all_nans_are_one_group(copies):
    keys = [5.0, float("nan"), -float("nan"), float("nan")] * copies
    groups = {math.isnan(key): n for key, n in counts(keys, 2)}
    assert groups == {False: copies, True: 3 * copies}


def test_namedtuples_and_frozensets_group_by_value():
    Point = namedtuple("Point", "x y")
    assert counts([Point(1, 2), (1, 2)]) == [((1, 2), 2)]
    assert [n for _, n in counts([frozenset([0, 8, "a"]), frozenset(["a", 8, 0])])] == [2]


def test_frozen_dataclasses_holding_none():
    @dataclasses.dataclass(frozen=True)
    class Key:
        a: object

    assert dict(counts([Key(None), Key(1), Key(None), Key(1.0)])) == {Key(None): 2, Key(1): 2}


def test_keys_with_their_own_equality():
    class Caseless(str):
        def __eq__(self, other):
            return self.lower() == other.lower()

        def __hash__(self):
            return hash(self.lower())

    assert [(str(k), n) for k, n in counts([Caseless("Ab"), Caseless("aB")])] == [("Ab", 2)]


def test_what_cannot_be_a_key():
    class Plain:
        pass

    with pytest.raises(mr.JobError, match=r"list cannot be a key.*\[1, 2\].*tuple"):
        counts([[1, 2]])
    with pytest.raises(mr.JobError, match="compared by identity"):
        counts([Plain()])


@pytest.mark.parametrize("partitions", [127, 128, 256, 257])
def test_no_key_is_lost_at_any_partition_count(partitions):
    pairs = mr.from_items(range(20_000), 2).map(lambda x: (x, 1))
    assert pairs.reduce_by_key(add, partitions).count() == 20_000


def test_zero_is_copied_for_each_use():
    def step(counter, letter):
        counter[letter] += 1
        return counter

    zero, letters = Counter(), mr.from_items("aba", 2)
    for _ in range(2):
        assert letters.aggregate(zero, step, add) == {"a": 2, "b": 1}
    assert dict(letters.key_by(str).aggregate_by_key(zero, step, add).collect()) == {
        "a": {"a": 2},
        "b": {"b": 1},
    }
    assert zero == {}


def test_a_mean_reducer_sees_all_the_values():
    def mean(key, v):
        yield sum(v) / len(v)

    values = mr.from_items([1, 2, 3], 1).union(mr.from_items([10], 1))
    assert values.map_reduce(lambda x: [(0, x)], mean).collect() == [4.0]


@pytest.mark.parametrize("merge", [lambda a, b: a + 1, lambda a, b: (a + b) / 2])
@pytest.mark.parametrize("partitions", [1, 4])
def test_a_merge_that_is_not_associative_is_refused(merge, partitions):
    pairs = mr.from_items([("k", n) for n in (1, 2, 3, 10)], partitions)
    with pytest.raises(mr.JobError, match="(?s)not associative.*aggregate_by_key"):
        pairs.reduce_by_key(merge).collect()


def test_a_merge_need_not_be_commutative_or_exact():
    assert mr.from_items("abcdefg", 3).reduce(lambda a, b: "".join([a, b])) == "abcdefg"
    assert mr.from_items([0.1, 0.2, 0.3], 1).reduce(lambda a, b: math.fsum([a, b])) > 0.59


def test_a_combiner_may_not_change_the_key():
    def combiner(key, values):
        yield key.upper(), sum(values)

    with pytest.raises(mr.JobError, match="combiner changed the key 'a'"):
        mr.from_items([("a", 1)]).map_reduce(None, combiner, combiner=combiner).collect()


@pytest.mark.parametrize("verb", ["map", "filter", "flat_map", "key_by", "map_reduce"])
def test_an_escaped_stop_iteration_fails_the_job(verb):
    def function(x):
        return [next(iter([] if x == 2 else [x]))]

    with pytest.raises(mr.JobError, match="(?s)StopIteration.*record 2"):
        getattr(mr.from_items(range(5), 1), verb)(function).collect()


def test_empty_partitions_and_empty_input():
    high = mr.from_items(range(100), 10).filter(lambda x: x >= 95)
    assert (high.take(3), high.max(), high.count()) == ([95, 96, 97], 99, 5)
    nothing = mr.from_items([])
    assert (nothing.take(3), nothing.count(), nothing.sum()) == ([], 0, 0)
    for action in (nothing.max, nothing.first, nothing.mean, lambda: nothing.reduce(add)):
        with pytest.raises(mr.MapReduceError, match="empty"):
            action()


@pytest.mark.parametrize("count", [2, 2000])
def test_sums_do_not_wrap(count):
    values = mr.from_items([("k", 2**62)] * count, 1)
    assert values.reduce_by_key(add).cache().collect() == [("k", count * 2**62)]
    assert values.cache().values().sum() == count * 2**62


def zone(hours):
    return dt.timezone(dt.timedelta(hours=hours))


@pytest.mark.parametrize("copies", [1, 400])
@pytest.mark.parametrize(
    "values",
    [
        [{"id": 1}, {"id": 2, "tag": "x"}, {"id": 3, "tag": None}],
        [1, 2.5, True],
        [(1, 2), {3}, np.array([1.5], np.float32), "\ud800"],
        [dt.datetime(2020, 1, 1, tzinfo=tz) for tz in (zone(2), zone(-5), None)],
    ],
)
def test_values_are_unchanged_by_shuffle_cache_and_store(values, copies):
    values = values * copies
    grouped = mr.from_items(values, 1).map(lambda value: (0, value)).group_by_key()
    cached = grouped.flat_map(lambda pair: pair[1]).cache()
    cached.save("values")
    assert repr(cached.collect()) == repr(mr.load("values").collect()) == repr(values)


def test_a_mapper_cannot_change_the_cache():
    cached = mr.from_items([{"n": 1}, {"n": 2}]).cache()
    assert cached.map(lambda row: row.pop("n")).sum() == 3
    assert cached.collect() == [{"n": 1}, {"n": 2}]


def test_one_record_of_110_mebibytes():
    size = 110 << 20
    big = mr.from_items([size]).map(lambda n: ("k", b"x" * n)).group_by_key()
    assert big.collect() == [("k", [b"x" * size])]


@pytest.mark.parametrize("values", [[1, 5, 30], [1] * 300 + [5], [1.7e9, 1.7e9 + 8, 1.7e9 + 80]])
def test_equal_or_close_values_do_not_hide_an_average(inline, values):
    pairs = [(key, 1) for key in range(5) for _ in range(3)] + [(9, value) for value in values]
    with pytest.raises(mr.JobError, match="not associative"):
        mr.from_items(pairs, 1).reduce_by_key(lambda a, b: (a + b) / 2).collect()


@pytest.mark.parametrize("usual", [1, None, 0.0, 2**70])
@pytest.mark.parametrize("odd_one", [0, 1, 63, 64, 2999, None])
def test_a_value_that_nearly_all_pairs_share_keeps_its_exceptions(usual, odd_one):
    def pair(n):
        return n % 3, True if n == odd_one else usual

    with mr.options(compile=False):
        groups = mr.from_items(range(3000), 1).map(pair).group_by_key().collect()
    assert repr(groups) == repr([(k, [pair(n)[1] for n in range(k, 3000, 3)]) for k in range(3)])
