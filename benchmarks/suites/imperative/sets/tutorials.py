"""Ten jobs in the styles of tutorials: tables, merged objects and text built word by word."""

import json
import math

import numpy as np


def spelling(text):
    """Edit distance from each document's first word to a query, with a table."""
    query = "spark"

    def edit_distance(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a) + 1):
            table[i][0] = i
        for j in range(len(b) + 1):
            table[0][j] = j
        for i in range(1, len(a) + 1):
            for j in range(1, len(b) + 1):
                cost = 0 if a[i - 1] == b[j - 1] else 1
                table[i][j] = min(
                    table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + cost
                )
        return table[-1][-1]

    def mapper(line):
        doc_id, body = line.split("\t")
        word = body.split(" ")[0]
        return (word[0], edit_distance(word, query)), 1

    return text("docs").map(mapper).reduce_by_key(lambda a, b: a + b)


def page_rank(text):
    """One round of PageRank, with ranks in millionths."""

    def parse(line):
        parts = line.split()
        return int(parts[0]), int(parts[1])

    def contributions(pair):
        page, neighbours = pair
        out_links = []
        for n in neighbours:
            if n != page and n not in out_links:
                out_links.append(n)
        result = [(page, 0)]
        for n in out_links:
            result.append((n, 1_000_000 // len(out_links)))
        return result

    shares = text("edges").map(parse).group_by_key().flat_map(contributions)
    return shares.reduce_by_key(lambda x, y: x + y).map_values(lambda r: 150_000 + r * 85 // 100)


def median_sizes(text):
    """The median response size of each page, without outliers."""

    def percentile(values, p):
        position = (len(values) - 1) * p
        low = math.floor(position)
        high = math.ceil(position)
        return values[low] + (values[high] - values[low]) * (position - low)

    def robust_median(values):
        values = list(values)
        values.sort()
        q1 = percentile(values, 0.25)
        q3 = percentile(values, 0.75)
        kept = []
        for v in values:
            if q1 - 1.5 * (q3 - q1) <= v <= q3 + 1.5 * (q3 - q1):
                kept.append(v)
        return int(percentile(kept, 0.5))

    events = text("events").map(json.loads).filter(lambda e: e["status"] == 200)
    return events.map(lambda e: (e["path"], e["bytes"])).group_by_key().map_values(robust_median)


def scrabble(text):
    """The best score for each first letter, from a table of letter values."""
    groups = {1: "aeilnorstu", 2: "dg", 3: "bcmp", 4: "fhvwy", 5: "k", 8: "jx", 10: "qz"}
    points = {}
    for value, letters in groups.items():
        for letter in letters:
            points[letter] = value

    def score(line):
        word = line[:10].lower()
        total = 0
        for position, letter in enumerate(word):
            if position % 4 == 3:
                total += 2 * points[letter]
            else:
                total += points[letter]
        if len(set(word)) == len(word):
            total += 50
        return word[0].upper(), total

    return text("records").map(score).reduce_by_key(lambda a, b: a if a > b else b)


def bills(text):
    """A usage object for each user, merged by a method and then priced."""

    class Usage:
        def __init__(self):
            self.calls = 0
            self.traffic = 0
            self.peak = 0

        def merge(self, other):
            self.calls += other.calls
            self.traffic += other.traffic
            if other.peak > self.peak:
                self.peak = other.peak
            return self

        def cents(self):
            price = 2 * max(self.calls - 10, 0) + self.traffic // 1024
            if self.peak > 40_000:
                price += 99
            return price

    def to_usage(line):
        record = json.loads(line)
        usage = Usage()
        usage.calls += 1
        if record["status"] < 400:
            usage.traffic = record["bytes"]
            usage.peak = record["bytes"]
        return record["user"], usage

    usages = text("events").map(to_usage).reduce_by_key(lambda a, b: a.merge(b))
    return usages.map_values(lambda usage: usage.cents())


def vowel_similarity(text):
    """Cosine similarity of each document's vowel counts to a profile."""
    vowels = "aeiou"
    profile = np.array([8.0, 13.0, 7.0, 8.0, 3.0])

    def vectorize(line):
        doc_id, body = line.split("\t")
        vector = np.zeros(len(vowels))
        for i in range(len(vowels)):
            vector[i] = body.count(vowels[i])
        return int(doc_id), vector

    def cosine(vector):
        norm = np.linalg.norm(vector) * np.linalg.norm(profile)
        if norm == 0:
            return 0.0
        return vector.dot(profile) / norm

    scores = text("docs").map(vectorize).map_values(cosine)
    return scores.map(lambda x: (int(x[1] * 100), 1)).reduce_by_key(lambda a, b: a + b)


def palindromes(text):
    """How often each palindrome of three letters or more occurs as a word."""

    def is_palindrome(word):
        left = 0
        right = len(word) - 1
        while left < right:
            if word[left] != word[right]:
                return False
            left += 1
            right -= 1
        return True

    def tokenize(line):
        words = []
        for word in line.split("\t")[1].split():
            word = word.strip(".,;:!?").lower()
            if len(word) >= 3:
                words.append(word)
        return words

    found = text("docs").flat_map(tokenize).filter(is_palindrome)
    return found.map(lambda word: (word, 1)).reduce_by_key(lambda a, b: a + b)


def reciprocity(text):
    """Each node's followers, followees and links that go both ways."""

    def mapper(line):
        a, b = line.strip().split(" ")
        if a != b:
            yield a, ("out", b)
            yield b, ("in", a)

    def reducer(pair):
        node, values = pair
        following = set()
        followed_by = set()
        for direction, other in values:
            if direction == "out":
                following.add(other)
            else:
                followed_by.add(other)
        both = 0
        for other in following:
            if other in followed_by:
                both += 1
        yield node + ":in", len(followed_by)
        yield node + ":out", len(following)
        yield node + ":both", both

    return text("edges").flat_map(mapper).group_by_key().flat_map(reducer)


def regression(text):
    """A least-squares slope for each bucket, from lists of running sums."""

    def mapper(line):
        x, y = [int(field) for field in line.split()]
        return x % 200, [1, x, y, x * x, x * y]

    def add_lists(a, b):
        for i in range(len(a)):
            a[i] += b[i]
        return a

    def slope(sums):
        n, sum_x, sum_y, sum_xx, sum_xy = sums
        denominator = n * sum_xx - sum_x**2
        if denominator == 0:
            return 0
        return round(10_000 * ((n * sum_xy - sum_x * sum_y) / denominator))

    return text("edges").map(mapper).reduce_by_key(add_lists).map_values(slope)


def word_wrap(text):
    """How many rows of each width there are when lines are wrapped at 32 columns."""
    width = 32

    def wrap(line):
        rows = []
        current = ""
        for word in line.split():
            if current == "":
                current = word
            elif len(current) + 1 + len(word) <= width:
                current += " " + word
            else:
                rows.append(current)
                current = word
        if current:
            rows.append(current)
        return rows

    long_lines = text("text").filter(lambda line: len(line) > 78)
    return long_lines.flat_map(wrap).map(lambda r: (len(r), 1)).reduce_by_key(lambda a, b: a + b)


JOBS = [spelling, page_rank, median_sizes, scrabble, bills]
JOBS += [vowel_similarity, palindromes, reciprocity, regression, word_wrap]
MEAN_TARGET, WORST_TARGET = 5, 2.5
