"""What a checkpoint costs, slow calls against a thread pool, and a loop that has no `cache()`."""

import itertools
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import add
from urllib.request import urlopen

from benchmarks.engines import start_nbmapreduce, start_spark
from benchmarks.suite import SLOTS, Figure, Workload, best_of, faster

ROUNDS, CONCURRENCY = 40, 64


def links_file(bench):
    """A line per link. Every page has one in and one out, and low numbers are popular."""
    path, pages, draw = bench.scratch / "links.txt", bench.scaled(5_000) + 10, random.Random(1)
    if not path.exists():
        links = [(page, (page + 1) % pages) for page in range(pages)]
        links += [(draw.randrange(pages), int(pages * draw.random() ** 2)) for _ in links * 7]
        path.write_text("".join(f"{source} {target}\n" for source, target in links))
    return str(path)


class Ours:
    def __init__(self, bench):
        import nbmapreduce as mr

        start_nbmapreduce(bench)
        self.lines = mr.read_text(links_file(bench))
        self.lines.count()

    def hits(self):
        edges = self.lines.map(lambda line: line.split()).map(lambda a: (int(a[0]), int(a[1])))
        backwards = edges.map(lambda edge: (edge[1], edge[0]))
        hubs = edges.keys().distinct().map(lambda page: (page, 1.0))
        for _ in range(ROUNDS):
            authorities = edges.join(hubs).values().reduce_by_key(add)
            sums = backwards.join(authorities).values().reduce_by_key(add)
            largest = sums.values().max()
            hubs = sums.map_values(lambda score, largest=largest: score / largest)
        return [list(page) for page in hubs.top(5, key=lambda page: page[1])]


class Spark:
    def __init__(self, bench):
        self.lines = start_spark().sparkContext.textFile(links_file(bench), SLOTS)
        self.lines.count()

    def hits(self):
        edges = self.lines.map(lambda line: line.split()).map(lambda a: (int(a[0]), int(a[1])))
        backwards = edges.map(lambda edge: (edge[1], edge[0]))
        hubs = edges.keys().distinct().map(lambda page: (page, 1.0))
        for _ in range(ROUNDS):
            authorities = edges.join(hubs, SLOTS).values().reduceByKey(add, SLOTS)
            sums = backwards.join(authorities, SLOTS).values().reduceByKey(add, SLOTS)
            largest = sums.values().max()
            hubs = sums.mapValues(lambda score, largest=largest: score / largest)
        return [list(page) for page in hubs.top(5, key=lambda page: page[1])]


def costly(number):
    """A millisecond of processor time."""
    until = time.thread_time() + 0.001
    while time.thread_time() < until:
        pass
    return {"id": number, "label": f"class {number % 7}", "score": number / 7}


def checkpoints(bench):
    import nbmapreduce as mr

    records, names = bench.scaled(4_000), map("run{}".format, itertools.count())

    def scored():
        return mr.from_items(range(records)).map(costly)

    with start_nbmapreduce(bench), mr.options(progress=False):
        expected = scored().checkpoint("kept").collect()
        plain = best_of(2, lambda: scored().collect())
        first = best_of(2, lambda: scored().checkpoint(next(names)).collect())
        hit = best_of(10, lambda: scored().checkpoint("kept").collect())
        assert scored().checkpoint("kept").collect() == expected and mr.last_job().summary.reused
        scored().checkpoint("kept").save("saved")
        reading = best_of(10, lambda: mr.load("saved").collect())
    yield Figure(
        "A job of 1 ms a record, with a new checkpoint against none",
        first / plain,
        at_most=1.15,
        detail=f"{first:.2f} s against {plain:.2f} s",
    )
    yield Figure(
        "A full hit, beyond reading the same records from a tag",
        1000 * (hit - reading),
        at_most=50,
        unit="ms",
        detail=f"{1000 * hit:.0f} ms against {1000 * reading:.0f} ms",
    )


@contextmanager
def mock_api(seconds):
    command = [sys.executable, "-m", "benchmarks.suites._mock_api", str(seconds)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/"


def slow_calls(bench):
    import nbmapreduce as mr

    numbers = range(bench.scaled(2_000))

    with mock_api(0.1) as url, start_nbmapreduce(bench), mr.options(progress=False):

        def fetch(number):
            with urlopen(url + str(number)) as answer:
                return int(answer.read())

        def pooled():
            with ThreadPoolExecutor(CONCURRENCY) as pool:
                assert list(pool.map(fetch, numbers)) == [2 * n for n in numbers]

        def ours(partitions, numbers=numbers):
            doubled = mr.from_items(numbers, partitions).map(fetch, concurrency=CONCURRENCY)
            assert doubled.collect() == [2 * n for n in numbers]

        ours(None, range(8))
        pool = best_of(1, pooled)
        for partitions in 8, 1, 500:
            seconds = best_of(1, lambda count=partitions: ours(count))
            yield Figure(
                f"{len(numbers):,} calls of 100 ms, partitions={partitions}, against a pool",
                seconds / pool,
                at_most=1.2,
                detail=f"{seconds:.2f} s against {pool:.2f} s",
            )


PEERS = {"nbmapreduce": Ours, "spark": Spark}
WORKLOADS = [Workload("hits", faster(5, "spark"))]
MEASURES = [checkpoints, slow_calls]
