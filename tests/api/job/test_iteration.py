import gc
import os
from operator import add

import pytest

import nbmapreduce as mr


def test_joining_with_a_cached_dataset_moves_none_of_it(executor):
    links = mr.from_items(range(5000)).key_by(lambda x: x % 1000).group_by_key(3).cache()
    links.count()
    other = mr.from_items(range(10)).map(lambda x: (x, x))
    for side in (other, other.reduce_by_key(add, 3)):
        assert links.join(side, partitions=3).count() == 10
        assert sum(sum(stage.part_records) for stage in mr.last_job().stages) == 10


def test_a_thousand_narrow_steps(executor):
    numbers = mr.from_items(range(4), 2)
    for step in range(1000):
        numbers = numbers.map(lambda x: x + 1) if step % 5 else numbers.map_partitions(iter)
    assert numbers.collect() == [800, 801, 802, 803]
    assert "more" in repr(numbers)


def test_a_thousand_shuffles(executor):
    pairs = mr.from_items([("k", 0)])
    for _ in range(1000):
        pairs = pairs.reduce_by_key(add).map_values(lambda x: x + 1)
    assert pairs.collect() == [("k", 1000)]


def test_a_loop_of_caches_does_one_rounds_work_and_keeps_one_round(inline):
    numbers = mr.from_items(range(4), 2)
    for _ in range(300):
        numbers = numbers.map(lambda x: x + 1).cache()
        numbers.count()
    assert len(mr.last_job().attempts) == 2
    assert len(os.listdir(inline.scratch)) == 2
    assert numbers.collect() == [300, 301, 302, 303]
    del numbers
    gc.collect()
    assert os.listdir(inline.scratch) == []


def test_a_cache_lasts_while_a_later_dataset_needs_it_and_until_uncache(executor):
    def counted(x):
        mr.increment("calls")
        return x

    later = mr.from_items(range(3)).map(counted).cache().map(str)
    cached = mr.from_items(range(3)).map(counted).cache()
    for dataset in (later, cached):
        dataset.collect()
        dataset.collect()
        assert mr.last_job().counters == {}
    cached.uncache().collect()
    assert mr.last_job().counters == {"calls": 3}


@pytest.mark.parametrize(("graph", "rounds"), [("dir", 14), ("undir", 26)])
def test_pagerank_matches_graphalytics(cluster, shared_data, graph, rounds):
    folder = shared_data / "graphalytics" / "pr"
    rows = mr.read_text(folder / f"{graph}-input").map(str.split)
    listed = rows.map(lambda row: (row[0], row[1:]))
    unlisted = rows.flat_map(lambda row: [(page, []) for page in row[1:]])
    links = listed.union(unlisted).reduce_by_key(add, 2).cache()
    pages = links.count()
    ranks = links.map_values(lambda _: 1 / pages)

    def shares(page):
        source, (targets, rank) = page
        yield source, 0.0
        for target in targets:
            yield target, rank / len(targets)

    for _ in range(rounds):
        joined = links.join(ranks).cache()
        dangling = joined.values().map(lambda page: 0 if page[0] else page[1]).sum()
        base = (0.15 + 0.85 * dangling) / pages
        sums = joined.flat_map(shares).reduce_by_key(add, 2)
        ranks = sums.map_values(lambda total, base=base: base + 0.85 * total)
    lines = map(str.split, (folder / f"{graph}-output").read_text().splitlines())
    expected = {page: float(rank) for page, rank in lines}
    assert dict(ranks.collect()) == pytest.approx(expected, rel=1e-4)


def test_a_cache_is_counted_right_after_a_visit_to_another_executor(inline):
    numbers = mr.from_items(range(8), 4).cache()
    assert numbers.count() == 8
    with mr.inline():
        assert numbers.first() == 0
    assert numbers.count() == 8


def test_an_action_shares_the_cache_that_submit_is_filling(executor):
    for _ in range(5):
        drawn = mr.from_items(range(8)).map(lambda _: os.urandom(8))
        job = drawn.submit()
        assert drawn.collect() == job.result().collect()
        assert drawn.count() == 8


def test_a_result_does_not_depend_on_what_else_reads_its_input(inline):
    both = mr.from_items(range(100), 2).union(mr.from_items(range(100, 200), 3))
    sampled = both.sample(0.5, seed=1)
    sums = mr.from_items([(key, 1) for key in range(20)]).reduce_by_key(add)
    joined = mr.from_items(range(2000)).map(lambda x: (x % 20, x)).join(sums)
    for result, shared in ((sampled, both), (joined, sums)):
        assert result.union(shared.filter(lambda _: False)).collect() == result.collect()
    before = sampled.collect()
    both.cache()
    assert sampled.collect() == before
