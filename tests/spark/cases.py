"""Programs that use each RDD method. Each takes a SparkContext, PySpark's or ours.

What a case returns is compared, so it returns only what Spark defines: `exact` for every record's
place, `ordered` for the order alone, and `bag` for neither.
"""

import gzip
import importlib
import math
from operator import add, itemgetter
from pathlib import Path

import numpy as np

CASES = {}
WORDS = ["the", "cat", "and", "the", "dog", "é", "猫", "saw", "a", "bird", "and", "a", "cat", "🐦"]
PAIRS = [(n * 7 % 5, n) for n in range(12)]
OTHERS = [(0, "a"), (2, "b"), (2, "c"), (9, "d")]
FLOATS = [math.sin(n) * 100 for n in range(40)]


def case(function):
    CASES[function.__name__] = function
    return function


def plain(value):
    """Spark's groups are a ResultIterable, in no defined order."""
    if type(value).__name__ == "ResultIterable" or isinstance(value, list):
        return sorted(map(plain, value), key=repr)
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


def exact(rdd):
    return rdd.glom().collect()


def ordered(rdd):
    return rdd.getNumPartitions(), rdd.collect()


def bag(rdd):
    return rdd.getNumPartitions(), plain(rdd.collect())


def outcome(action):
    try:
        return action()
    except (ValueError, TypeError) as error:
        return "ValueError" if isinstance(error, ValueError) else "TypeError"


def beside(sc, module):
    """One of the other modules of whichever package the context is from."""
    ours = type(sc).__module__.startswith("nbmapreduce")
    return importlib.import_module(("nbmapreduce.spark" if ours else "pyspark") + module)


@case
def slices(sc, folder):
    sources = [(list(range(10)), 3), (range(10), 3), ("ab", 3), (list(range(3500)), 2)]
    rdds = [sc.parallelize(*source) for source in sources]
    rdds += [sc.range(20, 3, -4, 2), sc.emptyRDD(), sc.parallelize(iter({"k": 1}), 1), sc.range(3)]
    return exact(sc.union(rdds)), sc.defaultParallelism, sc.defaultMinPartitions


@case
def narrow(sc, folder):
    words = sc.parallelize(WORDS, 2).filter(lambda word: word != "a").keyBy(len)
    letters = words.flatMapValues(lambda word: word).mapValues(str.upper)
    triples = letters.map(lambda pair: [*pair, None])
    return exact(triples.keys() + triples.values().flatMap(lambda letter: letter * 2))


@case
def by_partition(sc, folder):
    numbers = sc.parallelize([5, 6], 3)
    indexed = numbers.mapPartitionsWithIndex(lambda index, part: [(index, sum(part))])
    late = sc.parallelize([0], 1) + indexed  # the numbers are the RDD's own, whatever comes later
    return exact(
        late.mapPartitionsWithSplit(lambda index, part: [index, *part]).mapPartitions(list)
    )


@case
def numbering(sc, folder):
    words = sc.parallelize(WORDS, 2)
    return exact(words.zipWithUniqueId().zipWithIndex().zip(words.map(len)))


@case
def arranging(sc, folder):
    numbers = sc.parallelize(range(10), 5)
    return exact(numbers.coalesce(3).union(numbers.coalesce(1))), bag(numbers.repartition(2))


@case
def counts_of_partitions(sc, folder):
    left, right, none = sc.parallelize(PAIRS, 3), sc.parallelize(OTHERS, 2), sc.emptyRDD()
    totals = left.reduceByKey(add)
    rdds = [left.coalesce(7), left.coalesce(7, True), left.cartesian(none), none.distinct()]
    rdds += [totals.join(totals.mapValues(str)), totals.join(totals.map(tuple)), totals + totals]
    rdds += [left.join(right).join(left).groupByKey(), left.join(right) + right, left.join(none)]
    return [(rdd.getNumPartitions(), rdd.partitioner is None) for rdd in rdds]


@case
def placing(sc, folder):
    keys = [*WORDS, "", b"x", None, -1, 7, 2**70, 2.5, True, (1, "a", (None,)), np.int64(3)]
    pairs = sc.parallelize([(key, n) for n, key in enumerate(keys)], 1).partitionBy(3)
    return (
        exact(pairs),
        pairs.map(tuple).lookup("cat"),
        exact(pairs.union(pairs.mapValues(str)).keys().map(repr).glom().map(sorted)),
    )


@case
def own_partitioner(sc, folder):
    pairs = sc.parallelize(PAIRS, 2)
    totals = pairs.reduceByKey(add, 2, lambda key: key // 3).glom().map(sorted)
    within = pairs.repartitionAndSortWithinPartitions(2, lambda key: key > 1, False, abs).keys()
    return exact(totals + within)


@case
def merging(sc, folder):
    pairs = sc.parallelize(PAIRS, 2)

    def both(a, b):
        return a[0] + b[0], a[1] + b[1]

    def step(total, value):
        return both(total, (value, 1))

    rdds = [pairs.reduceByKey(max), pairs.foldByKey(0, add, 1)]
    rdds += [pairs.aggregateByKey((0, 0), step, both, 1)]
    rdds += [pairs.combineByKey(lambda value: (value, 1), step, both, 1)]
    return bag(sc.union(rdds)), pairs.reduceByKeyLocally(add)


@case
def grouping(sc, folder):
    pairs, others = sc.parallelize(PAIRS, 1), sc.parallelize(OTHERS, 1)
    rdds = [pairs.groupByKey(), pairs.values().groupBy(lambda n: n % 2), pairs.keys().distinct()]
    return bag(sc.union([*rdds, pairs.cogroup(others, 1), pairs.groupWith(others, others)]))


@case
def joining(sc, folder):
    pairs, others = sc.parallelize(PAIRS, 1), sc.parallelize(OTHERS, 1)
    joins = [pairs.leftOuterJoin, pairs.rightOuterJoin, pairs.fullOuterJoin, pairs.subtractByKey]
    joined = [join(others, 1).keyBy(lambda _, n=n: n) for n, join in enumerate(joins)]
    return bag(sc.union(joined)), len(exact(pairs.join(others))), bag(pairs.join(others))


@case
def as_sets(sc, folder):
    left, right = sc.parallelize([1, 1, 2, 2, 3, None], 2), sc.parallelize([2, 2, 4, None], 1)
    return bag(left.subtract(right, 1) + left.intersection(right) + left.cartesian(right))


@case
def sorting(sc, folder):
    pairs = sc.parallelize([(word, None) for word in ["b", "A", "d", "C", "e"]], 1)
    by_key = pairs.sortByKey(False, keyfunc=str.lower) + pairs.sortByKey()
    return ordered(by_key + sc.parallelize(FLOATS, 2).sortBy(abs, False))


@case
def sampling(sc, folder):
    numbers = sc.parallelize(range(60), 2)
    rdds = [numbers.sample(False, 0.3, 7), numbers.sample(True, 1.5, 8)]
    rdds += [*numbers.randomSplit([2, 1], 9), sc.parallelize("ab", 1).sample(True, 25, 1)]
    odd = sc.parallelize([(n % 2, n) for n in range(60)], 1)
    rdds += [odd.sampleByKey(replace, {0: 0.1, 1: 0.8}, 3) for replace in (False, True)]
    return exact(sc.union(rdds))


@case
def taking_samples(sc, folder):
    numbers = sc.parallelize(range(200), 1)
    return [numbers.takeSample(*how, 5) for how in [(False, 7), (True, 7), (False, 300), (True, 0)]]


@case
def fetching(sc, folder):
    pairs = sc.parallelize(PAIRS, 2)
    taken = pairs.take(3), pairs.take(-1), pairs.first(), pairs.isEmpty(), pairs.count()
    whole = pairs.collectAsMap(), list(pairs.toLocalIterator()), pairs.collectWithJobGroup("", "")
    return taken, whole, sc.runJob(pairs, lambda part: [len(list(part))], [1])


@case
def choosing(sc, folder):
    pairs, key = sc.parallelize(PAIRS, 1), itemgetter(0)
    ends = pairs.max(), pairs.max(key), pairs.min(key)
    return ends, pairs.top(4, key), pairs.takeOrdered(4, key), pairs.takeOrdered(2)


@case
def counting(sc, folder):
    many = sc.parallelize([(n * 7919 % 1500, 0) for n in range(4000)], 2).countByKey()
    few = sc.parallelize(WORDS, 2).countByValue()
    return list(many.items()), list(few.items()), few["absent"]


@case
def folding(sc, folder):
    words, numbers = sc.parallelize(["a", "b"], 3), sc.parallelize(range(1, 6), 2)

    def extend(total, more):
        total.extend(more)
        return total

    zeros = words.fold("-", add), words.aggregate(["0"], extend, extend)
    trees = numbers.treeAggregate(100, add, add), numbers.treeReduce(max)
    return zeros, trees, words.reduce(add), sc.emptyRDD().fold(1, add)


@case
def statistics(sc, folder):
    stats, numbers = sc.parallelize(FLOATS, 3).stats(), sc.parallelize([1, 2, 4, 8, 11], 1)
    spreads = numbers.variance(), numbers.stdev(), numbers.sampleVariance(), numbers.sampleStdev()
    large = sc.parallelize(range(5000), 1).stats()
    rounded = {name: round(figure, 4) for name, figure in large.asDict().items()}
    return repr(stats), stats.asDict(True), spreads, numbers.sum(), numbers.mean(), rounded


@case
def estimates(sc, folder):
    numbers = sc.parallelize([1, 2, 2, 5], 1)
    total = numbers.sumApprox(60_000)
    counts = numbers.countApprox(60_000), numbers.countApproxDistinct()
    return counts, float(total), total.low, total.high, float(numbers.meanApprox(60_000))


@case
def histograms(sc, folder):
    numbers = sc.parallelize([*range(51), None, math.nan], 1)
    kinds = [numbers.histogram(buckets) for buckets in (2, 7, [0, 5, 25, 40], (10, 20, 30))]
    refused = [outcome(lambda b=b: numbers.histogram(b)) for b in (0, [1], [2, 1], [1, 1], "ab")]
    return repr(kinds), refused, sc.parallelize(WORDS, 1).histogram(("a", "c", "z"))


@case
def empty(sc, folder):
    none = sc.parallelize([], 1)
    actions = [none.first, none.max, lambda: none.reduce(add), none.sum, none.mean, none.isEmpty]
    return list(map(outcome, actions)), exact(sc.emptyRDD().mapPartitions(lambda part: [1]))


@case
def bad_arguments(sc, folder):
    numbers = sc.parallelize([1, 2], 1)
    calls = [
        lambda: numbers.sample(False, -1),
        lambda: numbers.randomSplit([0, 0]),
        lambda: numbers.takeSample(False, -1),
        lambda: numbers.takeOrdered(-1),
        lambda: numbers.coalesce(0),
        lambda: numbers.treeReduce(add, 0),
        lambda: numbers.zip(sc.parallelize([1, 2], 2)),
        lambda: numbers + [3],
        lambda: numbers.persist("disk"),
        lambda: sc.accumulator("text"),
    ]
    return list(map(outcome, calls))


@case
def captured_late(sc, folder):
    limit, numbers = 1, sc.parallelize(range(6), 1)
    above = numbers.filter(lambda n: n > limit)
    limit = 2
    cached, shuffled = above.map(abs).cache(), above.distinct()
    limit = 3
    seen = [above.collect()]
    limit = 4  # too late for `collect`, though not for `count` or a further step
    seen += [above.collect(), above.count(), above.map(abs).collect()]
    return seen, cached.map(abs).collect(), sorted(shuffled.collect())


@case
def shared_variables(sc, folder):
    class Sets(beside(sc, "").AccumulatorParam):
        def zero(self, value):
            return set()

        def addInPlace(self, left, right):
            left |= right
            return left

    table, total, seen = {"a": 1}, sc.accumulator(10), sc.accumulator({"start"}, Sets())
    known = sc.broadcast(table)
    table["a"] = 2

    def note(word):
        nonlocal total
        total += known.value.get(word, 0)
        return word, 1

    def note_all(words):
        seen.add(set(words))

    words = sc.parallelize(WORDS, 2)
    counts = words.map(note).reduceByKey(add, 1)
    totals = [total.value, counts.count(), total.value, counts.count(), total.value]
    words.foreach(note)
    words.foreachPartition(note_all)
    total.add(100)
    return totals, total.value, str(total), seen.value, known.value


@case
def keeping(sc, folder):
    levels, calls = beside(sc, "").StorageLevel, sc.accumulator(0)
    numbers = sc.parallelize([1, 2], 1).map(lambda n: calls.add(1)).setName("numbers")
    seen = [numbers.persist(levels.MEMORY_AND_DISK_2).count(), numbers.count(), calls.value]
    seen += [numbers.is_cached, str(numbers.getStorageLevel()), repr(numbers.getStorageLevel())]
    seen += [numbers.unpersist(True).count(), calls.value, str(numbers.getStorageLevel())]
    sc.setCheckpointDir(str(folder / "checkpoints"))
    stored, local = sc.parallelize([1], 1).map(str), sc.parallelize([2], 1)
    stored.checkpoint(), local.localCheckpoint(), local.cleanShuffleDependencies()
    seen += [stored.isCheckpointed(), stored.collect(), stored.isCheckpointed()]
    seen += [local.isLocallyCheckpointed(), local.getCheckpointFile(), local.getResourceProfile()]
    described = type(local.toDebugString()), local.id() != stored.id(), local.context is sc
    return seen, numbers.name(), local.name(), described


@case
def piping(sc, folder):
    records = sc.parallelize([(1, "a"), "b\n"], 3)
    return exact(records.pipe("/usr/bin/env wc -c") + records.coalesce(1).pipe("/bin/grep none"))


@case
def reading(sc, folder):
    (folder / "even.txt").write_bytes(b"aaa\nbbb\nccc\nddd\n")  # lines start where splits do
    (folder / "odd.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\rbad \xff\n\nlast")
    (folder / "none.txt").write_bytes(b"")
    (folder / "z.gz").write_bytes(gzip.compress(b"x\ny\n" * 3))
    rdds = [sc.textFile(f"{folder}/even.txt", 4), sc.textFile(f"file:{folder}/odd.txt", 1)]
    rdds += [sc.textFile(f"{folder}/e*n.txt")]
    rdds += [sc.textFile(f"{folder}/z.gz,{folder}/{{none,odd}}.txt", 1)]
    whole = sc.wholeTextFiles(f"{folder}/even.txt") + sc.binaryFiles(f"{folder}/z.gz").mapValues(
        len
    )
    names = whole.map(lambda file: (file[0].replace(str(folder), ""), file[1])).collect()
    raw = sc.textFile(f"{folder}/even.txt", 1, use_unicode=False).collect()
    return exact(sc.union(rdds)), names, raw, sc.binaryRecords(f"{folder}/even.txt", 8).collect()


@case
def writing(sc, folder):
    records = sc.parallelize([(1, "a"), b"bytes", "text", None, 2.0], 1) + sc.parallelize([], 1)
    records.saveAsTextFile(f"{folder}/out.txt")
    records.saveAsTextFile(f"{folder}/small", "org.apache.hadoop.io.compress.GzipCodec")
    parts = sorted(Path(folder).glob("*/[p_]*"))
    read = {".gz": lambda path: gzip.decompress(path.read_bytes()), "": Path.read_bytes}
    return {str(path.relative_to(folder)): read[path.suffix](path) for path in parts}


@case
def added_files(sc, folder):
    (folder / "stop.txt").write_text("the")
    sc.addFile(str(folder / "stop.txt"))
    files, task = beside(sc, "").SparkFiles, beside(sc, "").TaskContext
    texts = sc.parallelize("ab", 2).map(lambda _: Path(files.get("stop.txt")).read_text())
    return texts.map(lambda text: (text, task.get().partitionId())).collect(), task.get()
