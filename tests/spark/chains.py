"""Seeded random chains of transformations, on pairs of small integers."""

import random
from operator import add

from tests.spark.cases import bag, exact, ordered

EXACT, ORDERED, BAG = 2, 1, 0  # how much of an RDD's arrangement Spark defines


def flat(pair):
    return pair[0], sum(value or 0 for value in pair[1])


def mixed(pair):
    return pair[0][0], pair[0][1] + pair[1]


def with_running_total(index, pairs):
    total = index
    for key, value in pairs:
        total += value
        yield key, total


# Each step: how much must be defined before it, the most that is afterwards, and its function.
STEPS = {
    "map": (BAG, EXACT, lambda r, other: r.map(lambda kv: (kv[1] % 7, kv[0]))),
    "filter": (BAG, EXACT, lambda r, other: r.filter(lambda kv: sum(kv) % 4)),
    "flatMap": (BAG, EXACT, lambda r, other: r.flatMap(lambda kv: [kv] * (kv[1] % 3))),
    "mapValues": (BAG, EXACT, lambda r, other: r.mapValues(lambda v: v * v % 11)),
    "flatMapValues": (BAG, EXACT, lambda r, other: r.flatMapValues(lambda v: range(v % 3))),
    "cache": (BAG, EXACT, lambda r, other: r.cache()),
    "union": (BAG, EXACT, lambda r, other: other.union(r)),
    "coalesce": (BAG, ORDERED, lambda r, other: r.coalesce(1)),
    "withIndex": (EXACT, EXACT, lambda r, other: r.mapPartitionsWithIndex(with_running_total)),
    "sample": (EXACT, EXACT, lambda r, other: r.sample(True, 0.9, 4)),
    "zipWithUniqueId": (EXACT, EXACT, lambda r, other: r.zipWithUniqueId().map(mixed)),
    "zip": (EXACT, EXACT, lambda r, other: r.zip(r.keys()).map(mixed)),
    "zipWithIndex": (ORDERED, EXACT, lambda r, other: r.zipWithIndex().map(mixed)),
    "glom": (BAG, EXACT, lambda r, other: r.glom().flatMap(lambda part: part)),
    "repartition": (BAG, BAG, lambda r, other: r.repartition(2)),
    "partitionBy": (BAG, BAG, lambda r, other: r.partitionBy(2)),
    "distinct": (BAG, BAG, lambda r, other: r.distinct()),
    "reduceByKey": (BAG, BAG, lambda r, other: r.reduceByKey(add)),
    "groupByKey": (BAG, BAG, lambda r, other: r.groupByKey(2).mapValues(len)),
    "join": (BAG, BAG, lambda r, other: r.join(other).map(flat)),
    "fullOuterJoin": (BAG, BAG, lambda r, other: r.fullOuterJoin(other, 1).map(flat)),
    "subtract": (BAG, BAG, lambda r, other: r.subtract(other)),
    "subtractByKey": (BAG, BAG, lambda r, other: r.subtractByKey(other)),
    "cartesian": (BAG, BAG, lambda r, other: r.cartesian(other.keys()).map(mixed)),
    "sortBy": (BAG, ORDERED, lambda r, other: r.sortBy(lambda kv: kv[::-1])),
}


def chain(seed):
    """The steps' names, and a case that runs them."""
    generator, names, defined = random.Random(seed), [], EXACT
    inputs = [
        ([(generator.randrange(7), generator.randrange(9)) for _ in range(size)], slices)
        for size, slices in [(generator.randrange(5, 30), generator.randint(1, 2)), (4, 1)]
    ]
    for _ in range(generator.randint(3, 5)):
        names.append(generator.choice([n for n, step in STEPS.items() if step[0] <= defined]))
        defined = ORDERED if names[-1] == "sortBy" else min(defined, STEPS[names[-1]][1])

    def run(sc, folder):
        rdd, other = (sc.parallelize(*source) for source in inputs)
        for name in names:
            rdd = STEPS[name][2](rdd, other)
        return [bag, ordered, exact][defined](rdd)

    return f"{seed}-{'-'.join(names)}", run
