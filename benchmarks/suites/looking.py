"""A first look at five million sales: `head`, `describe`, and the verbs that PySpark has too.

A verb's twin is a method of an RDD, on cached pairs, or else of a DataFrame, on the Parquet files.
"""

import heapq
from collections import Counter
from operator import add, itemgetter
from unittest import mock

from benchmarks.digests import unordered
from benchmarks.engines import start_nbmapreduce, start_spark
from benchmarks.inputs import words
from benchmarks.suite import SLOTS, Figure, Workload, best_of, faster

CENTS = itemgetter(1)


def sales_csv(bench):
    import pyarrow.csv
    import pyarrow.parquet as pq

    path = bench.scratch / "sales.csv"
    if not path.exists():
        pyarrow.csv.write_csv(pq.read_table(bench.data / "sales"), path)
    return path


def wide_csv(bench):
    """21 columns, with long and unique text, quoted commas, floats of full length, and gaps."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc

    path = bench.scratch / "wide.csv"
    if path.exists():
        return path
    rng, count = np.random.default_rng(1), bench.scaled(400_000)
    vocabulary = pa.array(["w" + word for word in words(rng, 20_000, 2, 8)])

    def with_gaps(values, share):
        return pa.array(values, mask=rng.random(count) < share)

    def word(distinct=20_000, gaps=0):
        return vocabulary.take(with_gaps(rng.integers(0, distinct, count), gaps))

    sentence = pc.binary_join_element_wise(*(word() for _ in range(8)), " ")
    columns = {
        "id": np.arange(count),
        "code": words(rng, count, 25, 25),
        "email": pc.binary_join_element_wise(word(), word(50), "@"),
        "comment": pc.binary_join_element_wise(word(gaps=0.3), sentence, ", "),
        "when": pa.array(rng.integers(15 * 10**8, 17 * 10**8, count), pa.timestamp("s")),
        "flag": rng.random(count) < 0.3,
        **{f"cat{i}": word(5 * 6**i, 0.1) for i in range(5)},
        **{f"price{i}": with_gaps(rng.normal(50, 100, count).round(2), 0.15) for i in range(4)},
        "latitude": rng.normal(0, 30, count).round(6),
        "score": rng.random(count),
        **{f"n{i}": with_gaps(rng.integers(-9, 10 * 100**i, count), 0.2) for i in range(4)},
    }
    pa.table(columns).to_pandas(integer_object_nulls=True).to_csv(path, index=False)
    return path


def forget_csv_types():
    """So that the next read scans the file for its types, as the first read of any file does."""
    from nbmapreduce.formats.csv import scan

    scan._remembered.clear()


def side_of_square(bench):
    return range(round(bench.scaled(5_000_000) ** 0.5))


def discounts():
    return [{"qty": qty, "discount": qty // 5} for qty in range(1, 20)]


class Ours:
    def __init__(self, bench):
        import nbmapreduce as mr

        start_nbmapreduce(bench)
        self.mr, self.csv, self.side = mr, sales_csv(bench), side_of_square(bench)
        self.wide = wide_csv(bench)
        self.rows = mr.read_parquet(bench.data / "sales")
        self.pairs = self.rows.map(lambda row: (row["store"], row["cents"])).cache()
        self.pairs.count()

    def describe(self):
        found = self.mr.read_csv(self.csv).describe()
        return [found["cents"].mean, found["customer"].max, found["store"].distinct]

    def describe_first_read(self):
        forget_csv_types()
        return self.describe()

    def describe_wide(self):
        found = self.mr.read_csv(self.wide).describe()
        return [found["price0"].mean, found["n3"].max, found["flag"].distinct]

    def describe_wide_first_read(self):
        forget_csv_types()
        return self.describe_wide()

    def bottom(self):
        return [cents for _, cents in self.pairs.bottom(10, CENTS)]

    def take_sample(self):
        return len(self.pairs.take_sample(1000, seed=1))

    def most_common(self):
        return [count for _, count in self.pairs.keys().most_common(10)]

    def histogram(self):
        return self.pairs.values().histogram(20).counts

    def to_dict(self):
        return unordered(self.pairs.reduce_by_key(add).to_dict().items())

    def top_by_key(self):
        return unordered(self.pairs.top_by_key(3))

    def random_split(self):
        return sum(part.count() for part in self.pairs.random_split([0.8, 0.2], seed=1))

    def partition_by(self):
        return self.pairs.partition_by(4).count()

    def product(self):
        numbers = self.mr.from_items(self.side, SLOTS)
        return numbers.product(numbers).map(lambda pair: pair[0] * pair[1]).sum()

    def limit(self):
        return len(self.rows.limit(1000).collect())

    def select_distinct(self):
        return self.rows.select("store", "qty").distinct().count()

    def join_on(self):
        joined = self.rows.select("qty").join(self.mr.from_items(discounts()), on="qty")
        return joined.map(lambda row: row["discount"]).sum()


class Spark:
    def __init__(self, bench):
        self.session, self.side = start_spark(), side_of_square(bench)
        self.rows = self.session.read.parquet(str(bench.data / "sales"))
        files = sorted(map(str, (bench.data / "sales").iterdir()))

        def read(path):  # far quicker than `DataFrame.rdd`
            import pyarrow.parquet as pq

            return zip(
                *pq.read_table(path, columns=["store", "cents"]).to_pydict().values(), strict=True
            )

        self.pairs = self.session.sparkContext.parallelize(files, SLOTS).flatMap(read).cache()
        self.pairs.count()

    def bottom(self):
        return [cents for _, cents in self.pairs.takeOrdered(10, CENTS)]

    def take_sample(self):
        return len(self.pairs.takeSample(False, 1000, seed=1))

    def most_common(self):
        return [count for _, count in Counter(self.pairs.keys().countByValue()).most_common(10)]

    def histogram(self):
        return self.pairs.values().histogram(20)[1]

    def to_dict(self):
        return unordered(self.pairs.reduceByKey(add).collectAsMap().items())

    def top_by_key(self):
        def keep(heap, value):
            (heapq.heappush if len(heap) < 3 else heapq.heappushpop)(heap, value)
            return heap

        heaps = self.pairs.aggregateByKey([], keep, add)
        return unordered(heaps.mapValues(lambda heap: heapq.nlargest(3, heap)).collect())

    def random_split(self):
        return sum(part.count() for part in self.pairs.randomSplit([0.8, 0.2], seed=1))

    def partition_by(self):
        return self.pairs.partitionBy(4).count()

    def product(self):
        numbers = self.session.sparkContext.parallelize(self.side, SLOTS)
        return numbers.cartesian(numbers).map(lambda pair: pair[0] * pair[1]).sum()

    def limit(self):
        return len(self.rows.limit(1000).collect())

    def select_distinct(self):
        return self.rows.select("store", "qty").distinct().count()

    def join_on(self):
        joined = self.rows.select("qty").join(self.session.createDataFrame(discounts()), on="qty")
        return joined.groupBy().sum("discount").first()[0]


class Pandas:
    def __init__(self, bench):
        import pandas

        self.pandas, self.csv, self.wide = pandas, sales_csv(bench), wide_csv(bench)

    def describe(self):
        found = self.pandas.read_csv(self.csv, keep_default_na=False).describe(include="all")
        figures = [("cents", "mean"), ("customer", "max"), ("store", "unique")]
        return [float(found[column][figure]) for column, figure in figures]

    def describe_wide(self):
        found = self.pandas.read_csv(self.wide).describe(include="all")
        figures = [("price0", "mean"), ("n3", "max"), ("flag", "unique")]
        return [float(found[column][figure]) for column, figure in figures]

    describe_first_read, describe_wide_first_read = describe, describe_wide


def head(bench):
    import nbmapreduce as mr

    csv = sales_csv(bench)
    with start_nbmapreduce(bench):
        for name, read, path in [
            ("CSV", mr.read_csv, csv),
            ("Parquet", mr.read_parquet, bench.data / "sales"),
        ]:
            times = [best_of(1, lambda read=read, path=path: read(path).head()) for _ in range(5)]
            detail = f"the first call took {times[0]:.2f} s"
            yield Figure(f"`head` of {name}, warm", 1000 * min(times), 50, unit="ms", detail=detail)


def profiling(bench):
    """The profile cannot be turned off, so its clocks are taken out, in this process."""
    import nbmapreduce as mr
    from nbmapreduce.runtime.reporting.stopwatch import Stopwatch
    from nbmapreduce.runtime.steps.loop_timer import LoopTimer

    def wordcount():
        words = mr.read_text(min((bench.data / "text").iterdir())).flat_map(lambda s: s.split())
        words.map(lambda word: (word, 1)).reduce_by_key(add).count()

    def nothing(*arguments):
        pass

    for name, compiled in [("compiled", True), ("as written", False)]:
        timed, untimed = [], []
        with mr.inline(), mr.options(compile=compiled):
            for _ in range(7):
                timed.append(best_of(1, wordcount))
                with (
                    mock.patch.multiple(
                        Stopwatch, switch=nothing, timed=lambda _, __, start: iter(start())
                    ),
                    mock.patch.multiple(LoopTimer, resume=nothing, pause=nothing),
                ):
                    untimed.append(best_of(1, wordcount))
        cost, detail = min(timed) / min(untimed), f"{min(timed):.3f} s against {min(untimed):.3f} s"
        yield Figure(
            f"`wordcount`, {name}, with and without its profile", cost, 1.02, detail=detail
        )


RDD_TWINS = (
    "bottom take_sample most_common histogram to_dict top_by_key random_split partition_by product"
)
PEERS = {"nbmapreduce": Ours, "spark": Spark, "pandas": Pandas}
WORKLOADS = [
    Workload("describe", faster(2, "pandas")),
    Workload("describe_first_read", faster(2, "pandas")),
    Workload("describe_wide", faster(1, "pandas")),
    Workload("describe_wide_first_read", faster(1, "pandas")),
    *(Workload(name, faster(3, "spark"), repeats=1) for name in RDD_TWINS.split()),
    *(Workload(name, faster(3, "spark")) for name in ("limit", "select_distinct", "join_on")),
]
MEASURES = [head, profiling]
