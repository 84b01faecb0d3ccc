"""Jobs that use each feature. The tests also run this file with mrjob's own imports."""

import csv
import heapq
import os
import re
from collections import Counter

from nbmapreduce.mrjob.compat import jobconf_from_env
from nbmapreduce.mrjob.job import MRJob
from nbmapreduce.mrjob.protocol import (
    BytesValueProtocol,
    JSONValueProtocol,
    PickleProtocol,
    RawProtocol,
    RawValueProtocol,
    ReprProtocol,
)
from nbmapreduce.mrjob.step import MRStep

WORD = re.compile(r"[\w']+")


class Words(MRJob):
    def mapper(self, _, line):
        for word in WORD.findall(line):
            yield word.lower(), 1

    def combiner(self, word, counts):
        yield word, sum(counts)

    def reducer(self, word, counts):
        yield word, sum(counts)


class MostUsed(Words):
    def steps(self):
        return [
            MRStep(mapper=self.mapper, combiner=self.combiner, reducer=self.by_count),
            MRStep(reducer=self.largest),
        ]

    def by_count(self, word, counts):
        yield None, (sum(counts), word)

    def largest(self, _, pairs):
        yield from heapq.nlargest(3, pairs)


class InMapperCombining(MRJob):
    def mapper_init(self):
        self.counts = Counter()

    def mapper(self, _, line):
        self.counts.update(line.split())

    def mapper_final(self):
        return self.counts.items()

    def reducer_init(self):
        self.unit = "times"

    def reducer(self, word, counts):
        yield word, f"{sum(counts)} {self.unit}"


class FinalsOfEveryRole(MRJob):
    def steps(self):
        return [
            MRStep(
                mapper=self.length,
                combiner_init=self.start,
                combiner=self.keep,
                combiner_final=self.finish,
                reducer_init=self.start,
                reducer=self.keep,
                reducer_final=self.finish,
            ),
            MRStep(reducer=self.longest),
        ]

    def length(self, _, line):
        yield line[:1], len(line)

    def start(self):
        self.most = 0

    def keep(self, _, lengths):
        self.most = max(self.most, *lengths)

    def finish(self):
        yield "longest", self.most

    def longest(self, name, lengths):
        yield name, max(lengths)


class CombinerChangesTheValues(MRJob):
    def mapper(self, _, line):
        yield line[:1], len(line)

    def combiner(self, letter, lengths):
        lengths = list(lengths)
        yield letter, (sum(lengths), len(lengths))

    def reducer(self, letter, parts):
        totals, counts = zip(*parts, strict=True)
        yield letter, sum(totals) / sum(counts)


class ThroughJSON(MRJob):
    def mapper(self, _, line):
        words = line.split()
        yield tuple(words[:2]), (len(words), {1: None}, 0.5)
        yield len(line), True
        yield {"é": len(words)}, line

    def reducer(self, key, values):
        first = next(values)
        yield key, [type(key).__name__, repr(first), hasattr(values, "__len__"), len(list(values))]


class ThroughRepr(ThroughJSON):
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = ReprProtocol


class ThroughPickle(MRJob):
    INTERNAL_PROTOCOL, OUTPUT_PROTOCOL = PickleProtocol, JSONValueProtocol

    def mapper(self, _, line):
        yield len(line) % 3, set(line)

    def reducer(self, key, letters):
        yield None, {key: sorted(set().union(*letters))}


class ThroughText(MRJob):
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = RawProtocol

    def reducer(self, key, values):
        yield key, repr(list(values)[:4])


class Commas:
    def read(self, line):
        key, value = line.decode().split(",")
        return key, int(value)

    def write(self, key, value):
        return f"{key},{value}".encode()


class OwnProtocol(Words):
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = Commas

    def reducer(self, word, counts):
        # Without a tab, mrjob may divide a key's lines between two reducers.
        yield word, min(sum(counts), 1)

    def steps(self):
        return [MRStep(mapper=self.mapper, reducer=self.reducer)]


class MapOnly(MRJob):
    INPUT_PROTOCOL, OUTPUT_PROTOCOL = BytesValueProtocol, RawValueProtocol

    def mapper(self, _, line):
        if b"cat" in line:
            yield None, f"{len(line)}\n{line[:5]!r}"


class SortedValues(MRJob):
    SORT_VALUES = True

    def mapper(self, _, line):
        for position, word in enumerate(line.split()):
            yield word, [position % 11, len(line)]

    def reducer(self, word, places):
        yield word, list(places)[:20]


class Counting(MostUsed):
    def mapper(self, _, line):
        self.increment_counter("lines", "seen, in all")
        self.set_status("reading")
        yield from super().mapper(_, line)

    def largest(self, _, pairs):
        self.increment_counter("words", 1, len(list(pairs)))


class Options(MRJob):
    FILES = ["stop.txt"]
    JOBCONF = {"course.unit": "letters"}

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--least", type=int, default=1)
        self.add_file_arg("--names")

    def mapper_init(self):
        with open("stop.txt") as stop, open("names.csv") as names:
            self.stop, self.names = set(stop.read().split()), dict(csv.reader(names))
        self.file = os.path.basename(jobconf_from_env("map.input.file"))

    def mapper(self, _, line):
        for word in set(line.split()) - self.stop:
            if len(word) >= self.options.least:
                yield [self.file, self.names.get(word, word)], len(word)

    def reducer(self, key, lengths):
        unit = jobconf_from_env("course.unit"), os.environ["COLOUR"], self.options.names
        yield key, [sum(lengths), *unit]


class WholeFiles(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "rb") as file:
            yield os.path.basename(uri), len(file.read())

    def mapper_final(self):
        yield "files", 1

    def reducer(self, name, sizes):
        yield name, sum(sizes)


class FileOptionInInit(MRJob):
    def __init__(self, args):
        super().__init__(args)
        with open(self.options.names) as names:
            self.names = dict(csv.reader(names))

    def configure_args(self):
        super().configure_args()
        self.add_file_arg("--names")

    def steps(self):
        return [MRStep(mapper=self.renamed, reducer=self.distinct)] * 2

    def distinct(self, key, lines):
        return [(key, line) for line in sorted(set(lines))]

    def renamed(self, step, line):
        yield [step, self.options.step_num], self.names.get(line, line)


class CombinerOfFloatsAndSets(MRJob):
    def mapper(self, _, line):
        yield len(line) % 3, (len(line) / 7, line.split())

    def combiner(self, key, values):
        sizes, words = zip(*values, strict=True)
        yield key, (sum(sizes), list(set().union(*words)))

    def reducer(self, key, values):
        [(_, (size, words))] = self.combiner(key, values)
        yield key, (round(size, 3), sorted(words))


if __name__ == "__main__":
    Counting.run()
