"""Ten jobs in the styles of course solutions, which were used for tuning."""

import heapq
import itertools
import json
import math
import re
import string
from collections import namedtuple
from operator import add

import numpy as np


def check_digits(text):
    """Luhn's checksum, digit by digit with divmod."""

    def checksum(line):
        number = int(line[10:20])
        total, double = 0, False
        while number > 0:
            number, digit = divmod(number, 10)
            if double:
                digit *= 2
                if digit > 9:
                    digit -= 9
            total += digit
            double = not double
        return (line[0], total % 10), 1

    return text("records").map(checksum).reduce_by_key(add)


def sentiment(text):
    """A lexicon, a flag that carries over to the next word, and a running score."""
    lexicon = {a + b: (ord(a) * ord(b)) % 7 - 3 for a in "hilz" for b in string.ascii_lowercase}
    negations = ["zx", "ct", "rrw"]

    def score(line):
        total, negated = 0, False
        for token in line.split()[1:]:
            word = token.strip(string.punctuation)
            if word in negations:
                negated = True
                continue
            value = lexicon.get(word[:2], 0)
            total += -value if negated else value
            negated = False
        if total > 0:
            return ("positive", total), 1
        if total < 0:
            return ("negative", total), 1
        return ("neutral", 0), 1

    return text("docs").map(score).reduce_by_key(add)


def log_errors(text):
    """A regular expression into a named tuple, with try and except for lines that do not match."""
    Request = namedtuple("Request", ["user", "path", "status", "size"])
    pattern = re.compile(r'"user": (\d+), "path": "(/[a-w]\w*)", "status": (\d+), "bytes": (\d+)')

    def parse(line):
        try:
            match = pattern.search(line)
            user, status = int(match.group(1)), int(match.group(3))
            return Request(user, match.group(2), status, int(match.group(4)))
        except AttributeError:
            return None

    failed = text("events").map(parse).filter(lambda r: r is not None and r.status >= 400)
    return failed.map(lambda r: ((r.path, r.status), r.size)).reduce_by_key(add)


def hashed_features(text):
    """A NumPy vector that is filled by index, and added up in place."""

    def vectorize(line):
        number, *words = line.split()
        vector = np.zeros(16, dtype=np.int64)
        for word in words:
            vector[(ord(word[0]) + len(word)) % 16] += 1
        return int(number) % 100, vector

    def merge(a, b):
        a += b
        return a

    sums = text("docs").map(vectorize).reduce_by_key(merge)
    return sums.map_values(lambda vector: int(vector @ np.arange(16)) + int(vector.argmax()))


def shipping(text):
    """A plain class whose method works through tiers of prices."""
    tiers = [(10, 9), (100, 5), (1000, 3), (10_000, 2)]

    class Order:
        def __init__(self, line):
            parts = line.split()
            self.customer = int(parts[0])
            self.weight = int(parts[1])

        def cost(self):
            cost, left = 0, self.weight
            for size, price in tiers:
                if left <= size:
                    cost += left * price
                    break
                cost += size * price
                left -= size
            else:
                cost += left
            return cost

    orders = text("edges").map(Order)
    return orders.map(lambda order: (order.customer % 5000, order.cost())).reduce_by_key(add)


def balances(text):
    """A reducer with a running total and its deepest fall, over sorted tuples."""

    def parse(line):
        event = json.loads(line)
        amount = event["bytes"] % 100
        return event["user"], (event["bytes"], amount if event["status"] == 200 else -amount)

    def drawdown(entries):
        balance = peak = deepest = 0
        for _, amount in sorted(entries):
            balance += amount
            peak = max(peak, balance)
            deepest = max(deepest, peak - balance)
        return deepest

    return text("events").map(parse).group_by_key().map_values(drawdown)


def tagged_join(text):
    """A reduce-side join: the reducer sorts tagged values into two lists, then pairs them."""

    def mapper(line):
        source, target = line.split()
        yield source, ("out", int(target))
        yield target, ("in", int(source))

    def reducer(item):
        node, values = item
        incoming, outgoing = [], []
        for tag, other in values:
            if tag == "in":
                incoming.append(other)
            else:
                outgoing.append(other)
        paths = 0
        for a, b in itertools.product(incoming, outgoing):
            if a < b:
                paths += 1
        return node, paths

    return text("edges").flat_map(mapper).group_by_key().map(reducer)


def heaviest(text):
    """A reducer that keeps its best five in a heap."""

    def parse(line):
        event = json.loads(line)
        return event["path"], (event["bytes"], event["user"])

    def top_five(values):
        heap = []
        for value in values:
            if len(heap) < 5:
                heapq.heappush(heap, value)
            elif value > heap[0]:
                heapq.heapreplace(heap, value)
        return sum(size + user for size, user in heap)

    return text("events").map(parse).group_by_key().map_values(top_five)


def window_pairs(text):
    """Co-occurrence in a window, appended to a list in nested loops."""

    def pairs(line):
        words = line.split()[1:13]
        result = []
        for i, word in enumerate(words):
            for j in range(max(0, i - 2), min(len(words), i + 3)):
                if i != j and len(words[j]) > 6:
                    result.append(((word[0], words[j][:2]), 1))
        return result

    return text("docs").flat_map(pairs).reduce_by_key(lambda x, y: x + y)


def status_mix(text):
    """Plain dicts merged in place by a loop, then an entropy."""

    def parse(line):
        event = json.loads(line)
        return event["user"] % 10_000, {event["status"]: 1}

    def merge(a, b):
        for status, count in b.items():
            a[status] = a.get(status, 0) + count
        return a

    def entropy(counts):
        total, bits = sum(counts.values()), 0.0
        for status in sorted(counts):
            share = counts[status] / total
            bits -= share * math.log2(share)
        return int(bits * 1000)

    return text("events").map(parse).reduce_by_key(merge).map_values(entropy)


JOBS = [
    check_digits,
    sentiment,
    log_errors,
    hashed_features,
    shipping,
    balances,
    tagged_join,
    heaviest,
    window_pairs,
    status_mix,
]
MEAN_TARGET, WORST_TARGET = 5, 2.5
