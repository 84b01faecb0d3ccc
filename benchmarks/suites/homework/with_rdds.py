"""The solutions as a student writes them for PySpark. Each returns a digest of its answer."""

from itertools import combinations
from operator import add

from benchmarks.digests import totals, unordered
from benchmarks.suites.homework import functions as f


def warm_up(sc, path):
    sc.textFile(path).map(lambda line: (len(f.parse_friends(line)), 1)).reduceByKey(add).collect()


def friends(sc, path):
    """Ten people whom each user might know, by the number of friends in common."""
    mutual = sc.textFile(path).map(f.parse_friends).flatMap(f.connections).reduceByKey(add)
    strangers = mutual.filter(lambda pair: pair[1] > 0)
    return unordered(strangers.flatMap(f.both_ways).groupByKey().mapValues(f.best_ten).collect())


def apriori(sc, path):
    """Frequent pairs in two passes: only pairs of frequent items are counted."""
    baskets = sc.textFile(path).map(lambda line: sorted(set(line.split()))).cache()
    threshold = f.SUPPORT * baskets.count()
    items = baskets.flatMap(lambda basket: [(item, 1) for item in basket]).reduceByKey(add)
    frequent = sc.broadcast(set(items.filter(lambda item: item[1] >= threshold).keys().collect()))
    kept = baskets.map(lambda basket: [item for item in basket if item in frequent.value])
    counts = kept.flatMap(lambda basket: combinations(basket, 2)).map(lambda pair: (pair, 1))
    return totals(counts.reduceByKey(add).filter(lambda pair: pair[1] >= threshold).collect())


def son(sc, path):
    """Frequent pairs: Apriori in each partition finds candidates, and a second pass counts them."""
    baskets = sc.textFile(path).map(lambda line: sorted(set(line.split()))).cache()
    threshold = f.SUPPORT * baskets.count()
    candidates = sc.broadcast(set(baskets.mapPartitions(f.frequent_pairs).distinct().collect()))
    counts = baskets.flatMap(
        lambda basket: [(pair, 1) for pair in combinations(basket, 2) if pair in candidates.value]
    ).reduceByKey(add)
    return totals(counts.filter(lambda pair: pair[1] >= threshold).collect())


def kmeans(sc, path):
    points = sc.textFile(path).map(f.parse_point).cache()
    centres = points.take(f.CLUSTERS)
    for _ in range(f.ROUNDS):
        shared = sc.broadcast(centres)
        assigned = points.map(lambda p: (f.closest(p, shared.value), (p, 1)))  # noqa: B023
        sums = assigned.reduceByKey(lambda a, b: (a[0] + b[0], a[1] + b[1]))
        for i, centre in sums.mapValues(lambda total: total[0] / total[1]).collect():
            centres[i] = centre
    return [centre.tolist() for centre in centres]


def pagerank(sc, path):
    links = sc.textFile(path).map(f.parse_link).distinct().groupByKey().cache()
    pages = links.count()
    ranks = links.map(lambda page: (page[0], 1 / pages))
    for _ in range(f.ROUNDS):
        shares = links.join(ranks).flatMap(lambda page: f.contributions(page[1][0], page[1][1]))
        ranks = shares.reduceByKey(add).mapValues(lambda r: f.BETA * r + (1 - f.BETA) / pages)
    return list(map(list, ranks.takeOrdered(5, key=lambda page: -page[1])))


def hits(sc, path):
    edges = sc.textFile(path).map(f.parse_link).distinct().cache()
    backwards = edges.map(lambda edge: (edge[1], edge[0])).cache()

    def spread(edges, scores):
        sums = edges.join(scores).map(lambda edge: edge[1]).reduceByKey(add, 2)
        largest = sums.values().max()
        return sums.mapValues(lambda score: score / largest)

    hubs = edges.keys().distinct().map(lambda page: (page, 1.0))
    for _ in range(f.ROUNDS // 2):
        authorities = spread(edges, hubs)
        hubs = spread(backwards, authorities)
    return [list(page) for best in (hubs, authorities) for page in best.top(5, lambda p: p[1])]
