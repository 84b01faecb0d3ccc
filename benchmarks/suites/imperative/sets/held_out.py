"""Ten jobs in the styles of course solutions, written apart from the compiler and its tuning."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from operator import add

import numpy as np


def stems(text):
    """A word count after the first suffix that fits is cut off, keeping the frequent stems."""
    suffixes = ["ing", "ed", "ly", "es", "s", "e"]

    def stem(word):
        for suffix in suffixes:
            if word.endswith(suffix) and len(word) - len(suffix) >= 3:
                word = word[: -len(suffix)]
                break
        return word

    def mapper(line):
        doc_id, body = line.split("\t", 1)
        for word in body.lower().split()[:15]:
            if word.isalpha():
                yield stem(word), 1

    counts = text("docs").flat_map(mapper).reduce_by_key(add)
    return counts.filter(lambda pair: pair[1] >= 5)


def soundex(text):
    """How many names share each Soundex code."""
    sounds = ["bfpv", "cgjkqsxz", "dt", "l", "mn", "r"]
    digits = {letter: str(i + 1) for i, group in enumerate(sounds) for letter in group}

    def encode(name):
        code = name[0].upper()
        previous = digits.get(name[0], "")
        for letter in name[1:]:
            digit = digits.get(letter, "")
            if digit != "" and digit != previous:
                code += digit
            if len(code) == 4:
                break
            if letter not in "hw":
                previous = digit
        return code.ljust(4, "0")

    names = text("records").map(lambda line: line[:10])
    return names.map(lambda name: (encode(name), 1)).reduce_by_key(lambda a, b: a + b)


def trip_lengths(text):
    """The mean haversine distance in metres from each zone, from pairs of a sum and a count."""

    def location(stop):
        return 40.5 + (stop % 317) / 1000, -74.2 + (stop // 317) / 1000

    def haversine(lat1, lon1, lat2, lon2):
        lat1, lon1, lat2, lon2 = map(math.radians, [lat1, lon1, lat2, lon2])
        dlat = lat2 - lat1
        dlon = lon2 - lon1
        a = math.sin(dlat / 2) ** 2 + math.cos(lat1) * math.cos(lat2) * math.sin(dlon / 2) ** 2
        return 2 * 6371 * math.asin(math.sqrt(a))

    def parse_trip(line):
        fields = line.split(" ")
        start_lat, start_lon = location(int(fields[0]))
        end_lat, end_lon = location(int(fields[1]))
        km = haversine(start_lat, start_lon, end_lat, end_lon)
        return int(fields[0]) // 400, (int(km * 1000), 1)

    sums = text("edges").map(parse_trip).reduce_by_key(lambda x, y: (x[0] + y[0], x[1] + y[1]))
    return sums.map_values(lambda x: x[0] // x[1])


def h_index(text):
    """Citations counted by paper and year, then a while loop down each author's sorted counts."""

    def citation(line):
        citing, cited = line.split()
        return (int(cited), int(citing) % 25), 0 if citing == cited else 1

    def compute_h(counts):
        ranked = sorted(counts, reverse=True)
        h = 0
        while h < len(ranked) and ranked[h] > h:
            h += 1
        return h

    papers = text("edges").map(citation).reduce_by_key(lambda a, b: a + b)
    authors = papers.map(lambda x: (f"author_{x[0][0] % 3000}", x[1]))
    return authors.group_by_key().map_values(compute_h)


def kmers(text):
    """Counts of DNA words of five bases, each taken together with its reverse complement."""
    k = 5
    complement = {"A": "T", "C": "G", "G": "C", "T": "A"}

    def to_read(line):
        return "".join("ACGT"[ord(c) % 4] for c in line[:10])

    def reverse_complement(sequence):
        result = ""
        for base in sequence:
            result = complement[base] + result
        return result

    def get_kmers(read):
        found = []
        for i in range(len(read) - k + 1):
            kmer = read[i : i + k]
            found.append((min(kmer, reverse_complement(kmer)), 1))
        return found

    reads = text("records").filter(lambda line: line[0] < "h").map(to_read)
    return reads.flat_map(get_kmers).reduce_by_key(add)


def bounding_boxes(text):
    """The area around each group's points, with a dataclass that a merge builds anew."""

    @dataclass
    class Box:
        left: int
        bottom: int
        right: int
        top: int

        def area(self):
            return (self.right - self.left) * (self.top - self.bottom)

    def to_box(line):
        x, y = map(int, line.split())
        return (x + y) % 10_000, Box(x, y, x + 1, y + 1)

    def union(a, b):
        return Box(
            min(a.left, b.left), min(a.bottom, b.bottom), max(a.right, b.right), max(a.top, b.top)
        )

    return text("edges").map(to_box).reduce_by_key(union).map_values(lambda box: box.area())


def scatter_matrix(text):
    """The first step of PCA: outer products of each document's small feature array, summed."""
    means = np.array([25, 5, 9, 23, 5])

    def features(line):
        doc_id, body = line.split("\t")
        words = body.split()
        lengths = [len(w) for w in words]
        row = [len(words), lengths[0], max(lengths), len(set(words)), body.count("e")]
        return int(doc_id) % 20, np.array(row)

    def outer(x):
        centred = x - means
        return np.outer(centred, centred)

    def cells(pair):
        fold, matrix = pair
        entries = []
        for i in range(matrix.shape[0]):
            for j in range(i, matrix.shape[1]):
                entries.append(((fold, i, j), int(matrix[i, j])))
        return entries

    matrices = text("docs").map(features).map_values(outer).reduce_by_key(lambda a, b: a + b)
    return matrices.flat_map(cells)


def broken_pages(text):
    """For each user, the pages that failed more often than not, counted in two dicts."""

    def parse(line):
        entry = json.loads(line)
        return entry["user"], (entry["path"].lstrip("/"), entry["status"])

    def reducer(visits):
        hits = defaultdict(int)
        errors = {}
        for page, status in visits:
            hits[page] += 1
            if status in (404, 500):
                if page in errors:
                    errors[page] += 1
                else:
                    errors[page] = 1
        broken = 0
        for page in errors:
            if errors[page] / hits[page] > 0.5:
                broken += 1
        return broken

    users = text("events").map(parse).group_by_key().map_values(reducer)
    return users.filter(lambda x: x[1] > 0)


def size_histogram(text):
    """Responses counted under a label for their status and size, found by a binary search."""
    limits = [0, 100, 500, 1000, 2000, 5000, 10_000, 20_000, 30_000, 40_000, 50_000]

    def find_bin(size):
        low, high = 0, len(limits) - 1
        while high - low > 1:
            middle = (low + high) // 2
            if size < limits[middle]:
                high = middle
            else:
                low = middle
        return low

    def mapper(row):
        i = find_bin(row.get("bytes", 0))
        family = str(row["status"])[0] + "xx"
        return (family, f"{limits[i]}-{limits[i + 1] - 1}"), 1

    return text("events").map(json.loads).map(mapper).reduce_by_key(lambda a, b: a + b)


def snippets(text):
    """Keyword in context: the words to each side of a query term, and how many snippets differ."""
    terms = ["itspi", "rrw", "hvfhkivw", "lvuc"]

    def contexts(line):
        words = line.strip().split(" ")
        output = []
        for i in range(len(words)):
            if words[i] in terms:
                before = words[i - 1] if i > 0 else "<s>"
                after = words[i + 1] if i < len(words) - 1 else "</s>"
                output.append((words[i], " ".join([before, words[i].upper(), after])))
        return output

    def summarize(pair):
        term, found = pair
        seen = set()
        longest = 0
        for snippet in found:
            seen.add(snippet)
            if len(snippet) > longest:
                longest = len(snippet)
        return [((term, "different"), len(seen)), ((term, "longest"), longest)]

    lines = text("text").filter(lambda line: terms[0] in line)
    return lines.flat_map(contexts).group_by_key().flat_map(summarize)


JOBS = [stems, soundex, trip_lengths, h_index, kmers]
JOBS += [bounding_boxes, scatter_matrix, broken_pages, size_histogram, snippets]
MEAN_TARGET, WORST_TARGET = 5, 2.5
