"""Jobs in the imperative style of homework and analysts' notebooks."""

# The jobs stay as people write them.
# ruff: noqa: B905, C401

import csv
import heapq
import itertools
import json
import zlib
from collections import Counter, defaultdict
from operator import add

import numpy as np


def letter_runs(text):
    """A while loop that scans text, and counting in a dict."""

    def mapper(line):
        word, runs, i = line.split()[1], {}, 0
        while i < len(word):
            j = i
            while j < len(word) and (word[j] in "aeiou") == (word[i] in "aeiou"):
                j += 1
            runs[j - i] = runs.get(j - i, 0) + 1
            i = j
        return runs.items()

    return text("text").flat_map(mapper).reduce_by_key(add)


def followers(text):
    """Dicts as values, merged in place."""

    def mapper(line):
        words = line.split()[1:11]
        stripes = defaultdict(Counter)
        for first, second in zip(words, words[1:]):
            stripes[first[0]][second[:2]] += 1
        yield from stripes.items()

    def merge(a, b):
        a.update(b)
        return a

    merged = text("docs").flat_map(mapper).reduce_by_key(merge)
    return merged.map_values(lambda stripe: len(stripe) * sum(stripe.values()))


def links(text):
    """Records that are instances of a class with methods and a property."""

    class Link:
        def __init__(self, source, target):
            self.source = source
            self.target = target

        @classmethod
        def parse(cls, line):
            source, target = line.split()
            return cls(int(source), int(target))

        @property
        def span(self):
            return abs(self.source - self.target)

        def is_far(self, limit=1000):
            return self.span > limit

    far = text("edges").map(Link.parse).filter(lambda link: link.is_far())
    return far.map(lambda link: (link.target % 1000, link.span)).reduce_by_key(add)


def gaps(text):
    """A reducer that walks a key's sorted values with several variables."""

    def parse(line):
        source, target = line.split()
        return int(source) % 20_000, int(target)

    def clusters(values):
        count, previous, widest = 0, None, 0
        for value in sorted(values):
            if previous is None or value - previous > 300:
                count += 1
            elif value - previous > widest:
                widest = value - previous
            previous = value
        return count * 1000 + widest

    return text("edges").map(parse).group_by_key().map_values(clusters)


def primes(text):
    """A numeric while loop that returns early."""

    def is_prime(n):
        divisor = 2
        while divisor * divisor <= n:
            if n % divisor == 0:
                return False
            divisor += 1
        return n > 1

    sources = text("edges").map(lambda line: int(line.split()[0]))
    return sources.filter(is_prime).map(lambda n: (n % 100, 1)).reduce_by_key(add)


def gradient(text):
    """A small NumPy array per record."""
    weights = np.array([0.5, -0.25, 0.125])

    def step(line):
        source, target = map(int, line.split())
        x = np.array([1.0, source % 16, target % 16])
        label = 1 if source > target else -1
        return label, x * label if label * np.dot(weights, x) < 1 else np.zeros(3)

    sums = text("edges").map(step).reduce_by_key(lambda a, b: a + b)
    return sums.map_values(lambda total: int(np.abs(total).sum()))


def mutual(text):
    """Nested loops over a group, then the best few per key."""

    def pairs(item):
        friends = sorted(set(item[1]))[:10]
        for i in range(len(friends)):
            for j in range(i + 1, len(friends)):
                yield (friends[i], friends[j]), 1

    def parse(line):
        source, target = line.split()
        return int(source), int(target) % 3000

    counts = text("edges").map(parse).group_by_key().flat_map(pairs).reduce_by_key(add)
    by_first = counts.map(lambda item: (item[0][0], (item[1], item[0][1]))).group_by_key()
    return by_first.map_values(lambda rows: sum(n + f for n, f in heapq.nlargest(5, rows)))


def visitors(text):
    """Sets as values, merged with |, which is quadratic as written."""

    def parse(line):
        event = json.loads(line)
        return event["user"] % 20_000, {event["path"]}

    return text("events").map(parse).reduce_by_key(lambda a, b: a | b).map_values(len)


def signatures(text):
    """MinHash: a running minimum in nested loops, over a library's hash."""
    salts = [(3, 7), (11, 13), (17, 19), (23, 29)]

    def sign(line):
        hashes = [zlib.crc32(word.encode()) for word in line.split()[1:]]
        signature = []
        for a, b in salts:
            least = 1 << 32
            for h in hashes:
                least = min(least, (a * h + b) % 1_000_003)
            signature.append(least)
        return tuple(signature[:2]), signature[2] + signature[3]

    return text("docs").map(sign).reduce_by_key(add)


def classes(text):
    """Naive Bayes counts, with a stop list, a running total and a break."""
    stop = frozenset(["ab", "to", "of"])

    def mapper(line):
        fields = line.split()
        label, seen = int(fields[0]) % 3, 0
        for word in fields[1:]:
            if word in stop:
                continue
            seen += 1
            if seen > 20:
                break
            yield (label, word), 1
        yield (label, "*"), seen

    def reducer(values):
        total = 0
        for value in values:
            total = total + value
        return total

    return text("docs").flat_map(mapper).group_by_key().map_values(reducer)


def parsed_rows(text):
    """The csv module on each line, and a row that is filled in step by step."""

    def parse(line):
        row = dict(zip(["source", "target"], next(csv.reader([line], delimiter=" "))))
        for name in row:
            row[name] = int(row[name])
        return row

    def label(row):
        row["kind"] = "down" if row["source"] > row["target"] else "up"
        return row

    rows = text("edges").map(parse).map(label)
    return rows.map(lambda row: ((row["kind"], row["source"] % 50), row["target"])).reduce_by_key(
        max
    )


def itemsets(text):
    """Combinations of three, as in Apriori."""

    def candidates(line):
        basket = sorted(set(len(word) + ord(word[-1]) for word in line.split()[1:10]))
        return [(items, 1) for items in itertools.combinations(basket, 3)]

    return text("docs").flat_map(candidates).reduce_by_key(lambda a, b: a + b)


JOBS = [letter_runs, followers, links, gaps, primes, gradient]
JOBS += [mutual, visitors, signatures, classes, parsed_rows, itemsets]
MEAN_TARGET, WORST_TARGET = 6, 3
