"""Ten more jobs in the styles of course solutions. Tuning knew the idioms of two of them."""

# The jobs stay as people write them.
# ruff: noqa: RET505

import json
import math
from collections import Counter, defaultdict
from operator import add

import numpy as np


def collatz(text):
    """A while loop whose length varies from record to record."""

    def steps(line):
        n, count = int(line.split()[0]) % 1000 + 1, 0
        while n != 1:
            if n % 2 == 0:
                n //= 2
            else:
                n = 3 * n + 1
            count += 1
        return count, 1

    return text("edges").map(steps).reduce_by_key(add)


def syllables(text):
    """Readability: a helper walks each word's letters with a flag."""

    def count_syllables(word):
        count, after_vowel = 0, False
        for letter in word:
            is_vowel = letter in "aeiouy"
            if is_vowel and not after_vowel:
                count += 1
            after_vowel = is_vowel
        if word.endswith("e") and count > 1:
            count -= 1
        return max(count, 1)

    def grade(line):
        words = line.split("\t")[1].split()
        total = 0
        for word in words:
            total += count_syllables(word)
        return round(10 * total / len(words)), 1

    return text("docs").map(grade).reduce_by_key(add)


def term_frequencies(text):
    """Counting in a dict, then a second loop over its items."""

    def mapper(line):
        _, body = line.split("\t")
        counts = {}
        for word in body.split():
            if word not in counts:
                counts[word] = 0
            counts[word] += 1
        most = max(counts.values())
        for word, count in counts.items():
            yield word, 100 * count // most

    return text("docs").flat_map(mapper).reduce_by_key(lambda a, b: a + b)


def positions(text):
    """A positional index in a defaultdict of lists, and a reducer with a running total."""

    def mapper(line):
        number, *words = line.split()
        places = defaultdict(list)
        for position, word in enumerate(words):
            places[word[:2]].append(position)
        return [(stem, (int(number), len(found), found[-1])) for stem, found in places.items()]

    def reducer(postings):
        total = 0
        for number, count, last in postings:
            if count > 1:
                total += number % 7 + last
        return total

    return text("docs").flat_map(mapper).group_by_key().map_values(reducer)


def nearest_centre(text):
    """One round of k-means in lists, with a helper for the distance."""
    centres = [[i * 9973 % 100_000, i * i * 31 % 5000] for i in range(8)]

    def distance(p, q):
        total = 0.0
        for i in range(len(p)):
            total += (p[i] - q[i]) ** 2
        return math.sqrt(total)

    def assign(line):
        point = [float(x) for x in line.split()]
        best, least = -1, float("inf")
        for index, centre in enumerate(centres):
            d = distance(point, centre)
            if d < least:
                best, least = index, d
        return best, (int(point[0]), 1)

    sums = text("edges").map(assign).reduce_by_key(lambda a, b: (a[0] + b[0], a[1] + b[1]))
    return sums.map_values(lambda pair: pair[0] // pair[1])


def sessions(text):
    """A reducer that sorts its values in place, and compares each with the one before."""

    def parse(line):
        event = json.loads(line)
        return event["user"], event["bytes"]

    def count_sessions(values):
        times = list(values)
        times.sort()
        sessions, previous = 0, None
        for time in times:
            if previous is None or time - previous > 1800:
                sessions += 1
            previous = time
        return sessions

    return text("events").map(parse).group_by_key().map_values(count_sessions)


def caesar(text):
    """Text built up letter by letter."""

    def shift(line):
        result = ""
        for letter in line[:10]:
            if "a" <= letter <= "z":
                result += chr((ord(letter) - ord("a") + 3) % 26 + ord("a"))
            else:
                result += letter
        return result[:2] + result[-1], 1

    return text("records").map(shift).reduce_by_key(add)


def requests(text):
    """A class with a property, and Counters merged by their own operator."""

    class Request:
        def __init__(self, record):
            self.path = record["path"]
            self.status = record["status"]
            self.size = record["bytes"]

        @property
        def kind(self):
            if self.status >= 500:
                return "error"
            elif self.status >= 400:
                return "missing"
            return "large" if self.size > 30_000 else "small"

    def tally(line):
        request = Request(json.loads(line))
        return request.path[:3], Counter([request.kind])

    counters = text("events").map(tally).reduce_by_key(lambda a, b: a + b)
    return counters.map_values(lambda kinds: 3 * kinds["error"] + kinds["large"])


def margins(text):
    """A linear classifier on a small NumPy array for each record."""
    weights = np.array([[3.0, -2.0, 1.0], [-1.0, 4.0, 0.5], [0.25, 0.25, 8.0]])

    def classify(line):
        source, target = line.split()
        x = np.array([int(source) % 97, int(target) % 89, 1.0])
        scores = weights.dot(x)
        label = int(np.argmax(scores))
        return label, int(scores[label] - scores.min())

    return text("edges").map(classify).reduce_by_key(add)


def shingles(text):
    """Distinct pairs of neighbouring words, gathered in a set, with a stop list."""
    stop = {"zx", "ct", "rrw", "hh"}

    def mapper(line):
        words = []
        for word in line.lower().split()[1:]:
            if word not in stop and len(word) <= 4:
                words.append(word)
        seen = set()
        for i in range(len(words) - 1):
            pair = words[i][0] + " " + words[i + 1]
            if pair in seen:
                continue
            seen.add(pair)
            yield pair, 1

    return text("docs").flat_map(mapper).reduce_by_key(add)


JOBS = [
    collatz,
    syllables,
    term_frequencies,
    positions,
    nearest_centre,
    sessions,
    caesar,
    requests,
    margins,
    shingles,
]
MEAN_TARGET, WORST_TARGET = 5, 2.5
