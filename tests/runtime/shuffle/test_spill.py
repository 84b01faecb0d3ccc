"""On a tiny budget, every wide step spills, and gives the very records that it gives in memory."""

import os
import random
import tracemalloc
from operator import add

import pytest

import nbmapreduce as mr


def pairs(kind):
    rng = random.Random(1)
    keys = {"text": "k{}".format, "mixed": lambda n: (n, None) if n % 2 else n}[kind]
    return [(keys(0 if n % 2 else rng.randrange(3000)), n) for n in range(12_000)]


def first_values(key, values):
    yield key, len(values), list(values)[:3], values[-1]


STEPS = {
    "group": lambda d: d.group_by_key(2),
    "reduce": lambda d: d.map(lambda p: (p[1] % 9000, p[1])).reduce_by_key(add, 2),
    "distinct": lambda d: d.distinct(2),
    "sort": lambda d: d.sort(lambda p: str(p[0]), partitions=2),
    "reverse sort": lambda d: d.sort(lambda p: str(p[0]), reverse=True, partitions=2),
    "join": lambda d: d.join(d.filter(lambda p: p[1] < 4 or p[1] % 10 == 0), "outer", 2),
    "join to the huge key": lambda d: d.filter(lambda p: p[1] < 4).join(d, "right", 2),
    "anti join": lambda d: d.join(d.filter(lambda p: p[1] % 4 == 0), "anti", 2),
    "cogroup": lambda d: d.cogroup(d.map_values(str), partitions=2),
    "orders": lambda d: d.map_reduce(
        None, first_values, key_order=lambda k: len(str(k)), value_order=lambda v: -v, partitions=2
    ),
}


@pytest.mark.parametrize("kind", ["text", "mixed"])
@pytest.mark.parametrize("name", STEPS)
def test_spilling_changes_nothing(name, kind):
    dataset = STEPS[name](mr.from_items(pairs(kind), 3))
    with mr.inline():
        expected = dataset.collect()
        assert not any(stage.spilled_bytes for stage in mr.last_job().stages)
    with mr.inline(memory="256KB") as small, mr.options(reuse=False):
        assert dataset.collect() == expected
        assert any(stage.spilled_bytes for stage in mr.last_job().stages)
        assert os.listdir(small.scratch) == []


def test_one_huge_key_streams_within_its_budget(tmp_path):
    def resident():
        import psutil

        return psutil.Process().memory_info().rss

    def reducer(key, values):
        peak = max(resident() for position, _ in enumerate(values) if position % 50_000 == 0)
        yield len(values), sum(map(len, values)), peak

    with mr.start(workers=2, slots=1, memory="64MB", store=tmp_path):
        records = mr.from_items(range(2_000_000), 4).map(lambda n: ("k", str(n).zfill(100)))
        [(count, size, peak)] = records.map_reduce(None, reducer).collect()
    assert (count, size) == (2_000_000, 200_000_000)
    assert peak < (64 + 150) << 20


@pytest.mark.parametrize("how", ["inner", "left", "anti"])
def test_a_broadcast_side_that_turns_out_large_joins_the_same(how):
    grown = mr.from_items(range(600)).map(lambda n: (n % 300, str(n) * 200))
    joined = mr.from_items(range(5000)).key_by(lambda n: n % 400).join(grown, how)
    assert "broadcast" in repr(joined)
    with mr.inline():
        expected = joined.collect()
    with mr.inline(memory="256KB"):
        assert joined.collect() == expected


def test_values_on_disk_read_like_a_list():
    def reducer(key, values):
        expected = list(range(30_000))
        yield (
            repr(values)[:5],
            values == expected,
            values != expected[1:],
            values[5:9] + values[-1:],
        )
        yield list(reversed(values)) == [values[-1 - i] for i in expected] == expected[::-1]

    with mr.inline(memory="256KB"):
        pairs = mr.from_items(range(30_000)).map(lambda n: (0, n))
        assert pairs.map_reduce(None, reducer).collect() == [
            ("[0, 1", True, True, [5, 6, 7, 8, 29_999]),
            True,
        ]


@pytest.mark.parametrize("partitions", [None, 1])
def test_a_joined_row_has_its_left_key_however_it_was_joined(inline, partitions):
    left, right = mr.from_items([(1, "l")]), mr.from_items([(1.0, "r"), (2.0, 2), (2, 3)])
    joined = left.join(right, "right", partitions).collect()
    assert repr(joined) == "[(1, ('l', 'r')), (2.0, (None, 2)), (2, (None, 3))]"


def peak_while(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_huge_group_is_cached_and_joined_without_being_loaded():
    texts = mr.from_items(range(40_000), 2).map(lambda n: (min(n, 5), str(n).zfill(1000)))
    others = mr.from_items(range(3000)).map(lambda n: (n, "x" * 1000))
    with mr.inline(memory="4MB"):
        groups = texts.group_by_key(1).cache()
        sizes = groups.join(others, partitions=1).map_values(lambda both: sum(map(len, both[0])))
        found, peak = peak_while(sizes.collect)
        assert found == [*((key, 1000) for key in range(5)), (5, 39_995_000)]
        assert peak < 25_000_000
        assert groups.collect()[5] == (5, [str(n).zfill(1000) for n in range(5, 40_000)])


def test_all_that_one_call_yields_waits_on_disk_in_case_it_is_skipped():
    def many(n):
        for position in range(40_000 if n else 2):
            yield n, str(position).zfill(1000)
        if n == 1:
            raise ValueError("at the very end")
        if n == 2:
            yield "no pair"

    def reducer(key, values):
        yield key, len(values), int(values[-1])

    job = mr.from_items([0, 1, 2, 3, 0], 1).map_reduce(many, reducer).skip_bad_records(2)
    with mr.inline(memory="4MB"), mr.options(compile=False):
        found, peak = peak_while(job.collect)
    assert found == [(0, 4, 1), (3, 40_000, 39_999)]
    assert [skipped.record for skipped in mr.last_job().skipped] == [1, 2]
    assert peak < 25_000_000
