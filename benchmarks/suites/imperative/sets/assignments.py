"""Ten more jobs in the styles of course solutions. Two of them were used for tuning."""

# The jobs stay as people write them.
# ruff: noqa: UP028

import json
import math
from collections import defaultdict
from operator import add

import numpy as np


def anagrams(text):
    """Words grouped by their sorted letters, and a reducer that collects the different ones."""

    def mapper(line):
        for word in line.split()[1:9]:
            letters = list(word)
            letters.sort()
            yield "".join(letters), word

    def reducer(words):
        different = set()
        for word in words:
            different.add(word)
        return len(different)

    return text("docs").flat_map(mapper).group_by_key().map_values(reducer)


def common_divisors(text):
    """Euclid's algorithm, with a swap."""

    def gcd(a, b):
        while b != 0:
            a, b = b, a % b
        return a

    def mapper(line):
        numbers = line.split()
        return gcd(int(numbers[0]), int(numbers[1])) % 100, 1

    return text("edges").map(mapper).reduce_by_key(add)


def deviations(text):
    """A mean and a standard deviation, in two passes over a key's values."""

    def parse(line):
        event = json.loads(line)
        return event["path"], event["bytes"]

    def deviation(sizes):
        sizes = list(sizes)
        mean = sum(sizes) // len(sizes)
        squares = 0
        for size in sizes:
            squares += (size - mean) ** 2
        return int(math.sqrt(squares / len(sizes)))

    return text("events").map(parse).group_by_key().map_values(deviation)


def length_bands(text):
    """A list of counters for each line, filled through if and elif."""

    def mapper(line):
        counts = [0, 0, 0, 0]
        for word in line.split()[1:]:
            if len(word) >= 10:
                counts[0] += 1
            elif len(word) >= 5:
                counts[1] += 1
            elif len(word) >= 2:
                counts[2] += 1
            else:
                counts[3] += 1
        for name, count in zip(["big", "medium", "small", "tiny"], counts, strict=True):
            yield name, count

    return text("docs").flat_map(mapper).reduce_by_key(add)


def longest_words(text):
    """The best so far, kept in two variables."""

    def mapper(line):
        longest, place = "", -1
        for i, word in enumerate(line.split()):
            if len(word) > len(longest):
                longest = word
                place = i
        return longest[:1], place

    return text("text").map(mapper).reduce_by_key(lambda a, b: a + b)


def favourites(text):
    """A reducer that counts in a defaultdict, then looks for the largest count."""

    def parse(line):
        source, target = line.split()
        return int(source) % 10_000, int(target) % 50

    def favourite(items):
        counts = defaultdict(int)
        for item in items:
            counts[item] += 1
        best, most = None, 0
        for item, count in sorted(counts.items()):
            if count > most:
                best, most = item, count
        return best

    return text("edges").map(parse).group_by_key().map_values(favourite)


def matrix_product(text):
    """One pass of matrix multiplication: each cell goes to every place that needs it."""
    size = 4

    def mapper(line):
        number, value = map(int, line.split())
        block, row, column = number // 32, number // 4 % 4, number % 4
        for k in range(size):
            if number // 16 % 2 == 0:
                yield (block, row, k), ("A", column, value % 10)
            else:
                yield (block, k, column), ("B", row, value % 10)

    def reducer(cells):
        left, right = {}, {}
        for matrix, j, value in cells:
            if matrix == "A":
                left[j] = left.get(j, 0) + value
            else:
                right[j] = right.get(j, 0) + value
        total = 0
        for j in left:
            if j in right:
                total += left[j] * right[j]
        return total

    return text("edges").flat_map(mapper).group_by_key().map_values(reducer)


def trailing_zeros(text):
    """Flajolet and Martin's estimate: bits shifted out of several hashes."""
    hashes = [(37, 11), (101, 5), (997, 123)]

    def zeros(n):
        if n == 0:
            return 0
        count = 0
        while n & 1 == 0:
            n >>= 1
            count += 1
        return count

    def mapper(line):
        source, target = line.split()
        results = []
        for i, (a, b) in enumerate(hashes):
            results.append(((int(source) % 100, i), zeros((a * int(target) + b) % 65_521)))
        return results

    return text("edges").flat_map(mapper).reduce_by_key(max)


def squared_errors(text):
    """A row that is edited step by step, and a prediction from a small array."""
    theta = np.array([200.0, 3.0, -0.5])

    def clean(event):
        event["failed"] = event["status"] >= 400
        event["section"] = event["path"].strip("/")[:2].upper()
        return event

    def error(event):
        features = np.array([1, event["user"] % 100, event["status"]])
        miss = features.dot(theta) - event["bytes"] % 500
        return (event["section"], event["failed"]), int(miss * miss)

    return text("events").map(json.loads).map(clean).map(error).reduce_by_key(add)


def run_lengths(text):
    """Run-length encoding, into a list of pairs."""

    def encode(line):
        digits = line[10:20]
        runs, previous, count = [], digits[0], 0
        for digit in digits:
            if digit == previous:
                count += 1
            else:
                runs.append((previous, count))
                previous, count = digit, 1
        runs.append((previous, count))
        return [(run, 1) for run in runs]

    return text("records").flat_map(encode).reduce_by_key(add)


JOBS = [anagrams, common_divisors, deviations, length_bands, longest_words]
JOBS += [favourites, matrix_product, trailing_zeros, squared_errors, run_lengths]
MEAN_TARGET, WORST_TARGET = 5, 2.5
