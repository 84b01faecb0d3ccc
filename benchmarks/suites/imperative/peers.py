"""The engines that run a job. Each offers its lines with the Dataset's names for the verbs."""

import itertools
from collections import defaultdict

from benchmarks.digests import totals
from benchmarks.engines import start_nbmapreduce, start_spark


class Records:
    """One process, generators and dicts: what a user would write with no framework at all."""

    def __init__(self, records):
        self.records = records

    def map(self, f):
        return Records(map(f, self.records))

    def filter(self, f):
        return Records(filter(f, self.records))

    def flat_map(self, f):
        return Records(itertools.chain.from_iterable(map(f, self.records)))

    def map_values(self, f):
        return Records((key, f(value)) for key, value in self.records)

    def group_by_key(self):
        groups = defaultdict(list)
        for key, value in self.records:
            groups[key].append(value)
        return Records(groups.items())

    def reduce_by_key(self, f):
        totals = {}
        for key, value in self.records:
            totals[key] = f(totals[key], value) if key in totals else value
        return Records(totals.items())

    def collect(self):
        return list(self.records)


class Peer:
    def run(self, job):
        return totals(job(self.text).collect())

    def warm_up(self):
        self.text("edges").filter(lambda line: not line).collect()


class Plain(Peer):
    def __init__(self, bench):
        self.data = bench.data

    def text(self, name):
        def lines():
            for path in sorted((self.data / name).iterdir()):
                with open(path) as file:
                    for line in file:
                        yield line[:-1]

        return Records(lines())


class Ours(Peer):
    compile = True

    def __init__(self, bench):
        import nbmapreduce as mr

        self.mr, self.data = mr, bench.data
        start_nbmapreduce(bench)
        with self.options():
            self.warm_up()

    def options(self):
        return self.mr.options(compile=self.compile, progress=False)

    def text(self, name):
        return self.mr.read_text(self.data / name)

    def run(self, job):
        with self.options():
            return super().run(job)


class Uncompiled(Ours):
    compile = False


class Spark(Peer):
    def __init__(self, bench):
        from pyspark import RDD

        RDD.flat_map, RDD.map_values = RDD.flatMap, RDD.mapValues
        RDD.group_by_key, RDD.reduce_by_key = RDD.groupByKey, RDD.reduceByKey
        self.context, self.data = start_spark().sparkContext, bench.data
        self.warm_up()

    def text(self, name):
        return self.context.textFile(str(self.data / name))
