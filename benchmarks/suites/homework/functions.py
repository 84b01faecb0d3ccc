"""The functions that both kinds of solution pass to their steps."""

from collections import defaultdict
from itertools import combinations

import numpy as np

SUPPORT = 0.002  # the share of baskets that a frequent itemset is in
CLUSTERS, ROUNDS, BETA = 10, 8, 0.8


def parse_friends(line):
    user, friends = line.split("\t")
    return int(user), [int(friend) for friend in friends.split(",") if friend]


def connections(entry):
    """Two friends of one user have a friend in common. Those who are friends already are marked."""
    user, friends = entry
    pairs = []
    for friend in friends:
        pairs.append(((min(user, friend), max(user, friend)), -1_000_000))
    for a, b in combinations(friends, 2):
        pairs.append(((min(a, b), max(a, b)), 1))
    return pairs


def both_ways(entry):
    (a, b), mutual = entry
    return [(a, (b, mutual)), (b, (a, mutual))]


def best_ten(candidates):
    ranked = sorted(candidates, key=lambda candidate: (-candidate[1], candidate[0]))
    return [user for user, _ in ranked[:10]]


def frequent_pairs(baskets):
    """The pairs that are frequent among these baskets."""
    baskets = list(baskets)
    threshold = SUPPORT * len(baskets)
    items = defaultdict(int)
    for basket in baskets:
        for item in basket:
            items[item] += 1
    frequent = {item for item, count in items.items() if count >= threshold}
    pairs = defaultdict(int)
    for basket in baskets:
        for pair in combinations([item for item in basket if item in frequent], 2):
            pairs[pair] += 1
    return [pair for pair, count in pairs.items() if count >= threshold]


def parse_point(line):
    return np.array([float(x) for x in line.split(" ")])


def closest(point, centres):
    best, least = 0, float("inf")
    for i in range(len(centres)):
        distance = np.sum((point - centres[i]) ** 2)
        if distance < least:
            best, least = i, distance
    return best


def parse_link(line):
    source, target = line.split("\t")
    return int(source), int(target)


def contributions(targets, rank):
    for target in targets:
        yield target, rank / len(targets)
