"""Random pipelines over mixed records, against a few lines of plain Python."""

import random
from collections import Counter
from operator import add

import pytest

import nbmapreduce as mr

POOLS = [
    [0, 1, 2, -1, 2**62],
    ["", "a", "é", "b c"],
    [0.5, 2.0, -0.0, 0.0],
    [("a", 1), ("a", 2), ("b", 1)],
    [None, 1, 1.0, True, "a", b"a", (1, None), 2.5, frozenset([1]), 2**70],
]


def grouped(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def joined(left, right, how):
    lefts, rights = grouped(left), grouped(right)
    if how == "anti":
        return [(k, v) for k, v in left if k not in rights]
    absent = [None] if how in ("left", "outer") else []
    rows = [(k, (v, w)) for k, v in left for w in rights.get(k, absent)]
    if how in ("right", "outer"):
        rows += [(k, (None, w)) for k, w in right if k not in lefts]
    return rows


def random_step(rng, pool):
    """A step on a Dataset of pairs, its twin on a list, and whether it keeps the list's order."""
    n, how = rng.choice([None, 1, 2, 5]), rng.choice(["inner", "left", "right", "outer", "anti"])
    other = list(dict.fromkeys(rng.choices(pool, k=3)))
    other = [(key, rng.choice(pool)) for key in other + other[:1]]
    reverse = rng.random() < 0.5

    def side():
        return mr.from_items(other, 2)

    def size(pair):
        return len(repr(pair[1]))

    def reducer(key, values):
        yield key, tuple(values)[:3]

    return rng.choice(
        [
            (lambda d: d.map(lambda p: (p[1], p[0])), lambda r: [(v, k) for k, v in r], True),
            (lambda d: d.filter(lambda p: p[1]), lambda r: [p for p in r if p[1]], True),
            (lambda d: d.map_values(repr), lambda r: [(k, repr(v)) for k, v in r], True),
            (
                lambda d: d.flat_map_values(lambda v: [v, 1]),
                lambda r: [(k, x) for k, v in r for x in (v, 1)],
                True,
            ),
            (lambda d: d.union(side()), lambda r: r + other, True),
            (lambda d: d.keys().with_index(), lambda r: list(enumerate(k for k, _ in r)), True),
            (lambda d: d.repartition(n).cache(), list, True),
            (
                lambda d: d.sort(size, reverse, n),
                lambda r: sorted(r, key=size, reverse=reverse),
                True,
            ),
            (lambda d: d.distinct(n), lambda r: list(dict.fromkeys(r)), False),
            (
                lambda d: d.keys().frequencies(n),
                lambda r: list(Counter(k for k, _ in r).items()),
                False,
            ),
            (
                lambda d: d.map_values(repr).map_values(len).reduce_by_key(add, n),
                lambda r: [(k, sum(len(repr(v)) for v in vs)) for k, vs in grouped(r).items()],
                False,
            ),
            (
                lambda d: d.reduce_by_key(lambda a, b: b, n),
                lambda r: [(k, vs[-1]) for k, vs in grouped(r).items()],
                False,
            ),
            (
                lambda d: d.map_reduce(None, reducer, partitions=n),
                lambda r: [(k, tuple(vs[:3])) for k, vs in grouped(r).items()],
                False,
            ),
            (
                lambda d: d.cogroup(side(), partitions=n).map_values(lambda v: tuple(map(len, v))),
                lambda r: [
                    (k, tuple(len(grouped(s).get(k, ())) for s in (r, other)))
                    for k in grouped(r + other)
                ],
                False,
            ),
            (lambda d: d.join(side(), how, n), lambda r: joined(r, other, how), False),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_cluster_inline_and_plain_python_agree(cluster, seed):
    rng = random.Random(seed)
    keys, values = rng.choice(POOLS), rng.choice(POOLS)
    records = [(rng.choice(keys), rng.choice(values)) for _ in range(rng.choice([0, 7, 40, 2500]))]
    dataset = mr.from_items(records, rng.randint(1, 4))
    for _ in range(rng.randint(1, 4)):
        step, twin, ordered = random_step(rng, keys)
        dataset, records = step(dataset), twin(records)
        if not ordered:
            # Python has no opinion on the order of groups, so later steps start from this one's.
            expected, records = records, dataset.collect()
            assert Counter(records) == Counter(expected)
    assert repr(dataset.collect()) == repr(records)
    with mr.inline(memory=rng.choice(["16KB", "1GB"])):
        assert repr(dataset.collect()) == repr(records)
