"""The same solutions with the Dataset's verbs, and its choice of partitions."""

from itertools import combinations
from operator import add

from benchmarks.digests import totals, unordered
from benchmarks.suites.homework import functions as f


def warm_up(mr, path):
    mr.read_text(path).map(lambda line: (len(f.parse_friends(line)), 1)).reduce_by_key(
        add
    ).collect()


def friends(mr, path):
    mutual = mr.read_text(path).map(f.parse_friends).flat_map(f.connections).reduce_by_key(add)
    strangers = mutual.filter(lambda pair: pair[1] > 0)
    return unordered(
        strangers.flat_map(f.both_ways).group_by_key().map_values(f.best_ten).collect()
    )


def apriori(mr, path):
    baskets = mr.read_text(path).map(lambda line: sorted(set(line.split()))).cache()
    threshold = f.SUPPORT * baskets.count()
    items = baskets.flat_map(lambda basket: [(item, 1) for item in basket]).reduce_by_key(add)
    frequent = set(items.filter(lambda item: item[1] >= threshold).keys().collect())
    kept = baskets.map(lambda basket: [item for item in basket if item in frequent])
    counts = kept.flat_map(lambda basket: combinations(basket, 2)).map(lambda pair: (pair, 1))
    return totals(counts.reduce_by_key(add).filter(lambda pair: pair[1] >= threshold).collect())


def son(mr, path):
    baskets = mr.read_text(path).map(lambda line: sorted(set(line.split()))).cache()
    threshold = f.SUPPORT * baskets.count()
    candidates = set(baskets.map_partitions(f.frequent_pairs).distinct().collect())
    counts = baskets.flat_map(
        lambda basket: [(pair, 1) for pair in combinations(basket, 2) if pair in candidates]
    ).reduce_by_key(add)
    return totals(counts.filter(lambda pair: pair[1] >= threshold).collect())


def kmeans(mr, path):
    points = mr.read_text(path).map(f.parse_point).cache()
    centres = points.take(f.CLUSTERS)
    for _ in range(f.ROUNDS):
        assigned = points.map(lambda p: (f.closest(p, centres), (p, 1)))
        sums = assigned.reduce_by_key(lambda a, b: (a[0] + b[0], a[1] + b[1]))
        for i, centre in sums.map_values(lambda total: total[0] / total[1]).collect():
            centres[i] = centre
    return [centre.tolist() for centre in centres]


def pagerank(mr, path):
    links = mr.read_text(path).map(f.parse_link).distinct().group_by_key().cache()
    pages = links.count()
    ranks = links.map(lambda page: (page[0], 1 / pages))
    for _ in range(f.ROUNDS):
        shares = links.join(ranks).flat_map(lambda page: f.contributions(page[1][0], page[1][1]))
        ranks = shares.reduce_by_key(add).map_values(lambda r: f.BETA * r + (1 - f.BETA) / pages)
    return list(map(list, ranks.bottom(5, key=lambda page: -page[1])))


def hits(mr, path):
    edges = mr.read_text(path).map(f.parse_link).distinct().cache()
    backwards = edges.map(lambda edge: (edge[1], edge[0])).cache()

    def spread(edges, scores):
        sums = edges.join(scores).map(lambda edge: edge[1]).reduce_by_key(add)
        largest = sums.values().max()
        return sums.map_values(lambda score: score / largest)

    hubs = edges.keys().distinct().map(lambda page: (page, 1.0))
    for _ in range(f.ROUNDS // 2):
        authorities = spread(edges, hubs)
        hubs = spread(backwards, authorities)
    return [list(page) for best in (hubs, authorities) for page in best.top(5, lambda p: p[1])]
