"""Merging in parts gives the answer of merging in one go, or the job fails, on every executor."""

from operator import add

import numpy as np
import pytest

import nbmapreduce as mr

COUNT = 6000


def pairs(value):
    return mr.from_items([("k", value)] * COUNT, 8)


def refused(match):
    return pytest.raises(mr.JobError, match=f"(?s){match}.*In one go.*In the parts")


def total(key, values):
    yield key, sum(values)


def length(key, values):
    yield key, len(values)


def mean(key, values):
    yield key, sum(values) / len(values)


@pytest.mark.parametrize(
    ("value", "merge"),
    [
        ({"n": 1}, lambda a, b: {"n": a["n"] + 1}),
        ([1], lambda a, b: [a[0] + 1]),
        (np.int64(1), lambda a, b: a + 1),
        (1, lambda a, b: a + 1 if b == 1 else a),
    ],
)
def test_a_merge_that_counts_is_refused(executor, value, merge):
    with refused("not associative"):
        pairs(value).reduce_by_key(merge).collect()


def test_a_merge_that_averages_is_refused(executor):
    with refused("not associative"):
        mr.from_items(range(COUNT), 8).map(np.float64).reduce(lambda a, b: (a + b) / 2)


def test_a_combiner_must_fit_its_reducer(executor):
    with refused("combiner changes the reducer's answer"):
        pairs(1).map_reduce(None, length, combiner=total).collect()
    assert pairs(1).map_reduce(None, total, combiner=total).collect() == [("k", COUNT)]


def test_a_mean_is_not_its_own_combiner(executor):
    with refused("combiner changes"):
        mr.from_items([("k", n * n) for n in range(COUNT)], 7).map_reduce(
            None, mean, combiner=mean
        ).collect()


def test_a_mean_of_means_is_refused_though_each_task_sees_one_number(executor):
    data = pairs(10).union(mr.from_items([("k", 30)], 1))
    with refused("Partial results"):
        data.map_reduce(None, mean, combiner=mean).collect()


def test_a_zero_must_add_nothing(executor):
    with refused("zero, step and merge"):
        pairs(1).aggregate_by_key(1000, add, add).collect()
    with refused("zero, step and merge"):
        pairs(1).values().aggregate(1000, add, add)
    assert pairs(1).aggregate_by_key(0, add, add).collect() == [("k", COUNT)]


def test_a_step_that_appends_is_no_merge(executor):
    def step(items, item):
        return [*items, item]

    with refused("zero, step and merge"):
        pairs(1).aggregate_by_key([], step, step).collect()
    assert pairs(1).aggregate_by_key([], step, add).collect() == [("k", [1] * COUNT)]


def test_the_trial_can_be_turned_off(executor):
    with mr.options(check_merges=False):
        assert pairs(1).map_reduce(None, length, combiner=total).collect() == [("k", 8)]
