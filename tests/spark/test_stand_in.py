"""What the comparison with PySpark cannot show: refusals, tiers, faults and crossing over."""

import importlib
import os
import sys
from operator import add

import pytest

import nbmapreduce as mr
from nbmapreduce.spark import SparkConf, SparkContext
from nbmapreduce.spark.sql import SparkSession


@pytest.fixture
def sc(cluster):
    with SparkContext("local[2]") as context:
        yield context


def test_functions_compile_with_a_broadcast_and_an_accumulator(sc):
    doubles, odd_ones = sc.broadcast({n: 2 * n for n in range(10)}), sc.accumulator(0)

    def doubled(n):
        if n % 1000 == 999:
            odd_ones.add(1)
        return doubles.value[n % 10]

    assert sc.range(100_000).map(doubled).sum() == 900_000
    assert mr.last_job().stages[0].tiers["kernels"] > 80_000
    assert odd_ones.value == 100


def test_a_task_that_crashes_adds_to_an_accumulator_once(sc):
    total = sc.accumulator(0.0)

    def add_then_crash(n):
        total.add(n)
        if n == 3 and mr.task().attempt == 0:
            os._exit(1)

    sc.range(6).foreach(add_then_crash)
    assert len(mr.last_job().attempts) > 2
    assert total.value == 15


def test_trial_calls_of_a_merge_add_nothing(sc):
    merges = sc.accumulator(0)

    def counted(a, b):
        merges.add(1)
        return a + b

    assert (sc.range(10).reduce(counted), merges.value) == (45, 9)


def test_a_dataset_and_an_rdd_cross_over(sc):
    rdd = sc.from_dataset(mr.from_items("abca", 4)).map(lambda letter: (letter, 1))
    assert rdd.getNumPartitions() == 4
    assert rdd.reduceByKey(add).dataset.to_dict() == {"a": 2, "b": 1, "c": 1}
    assert "('a', 1)" in repr(rdd.zipWithUniqueId().keys().dataset.trace())


def test_joins_in_a_loop_add_no_tasks(sc):
    links = ranks = sc.parallelize([(n, 1) for n in range(8)]).reduceByKey(add).map(tuple)
    for _ in range(5):
        ranks = links.join(ranks).map(lambda page: (page[0], sum(page[1])))
    assert (ranks.getNumPartitions(), ranks.dataset.partitions) == (12, 2)
    parts = ranks.glom().collect()
    assert len(parts) == 12 and sorted(sum(parts, [])) == [(n, 6) for n in range(8)]


def test_a_union_in_a_loop_keeps_every_partition(sc):
    rdd = sc.parallelize([1], 1)
    for _ in range(4):
        rdd = rdd.union(rdd).map(abs)
    assert rdd.glom().collect() == [[1]] * 16


def test_the_setting_for_parallelism_decides_each_shuffle(cluster):
    SparkContext.getOrCreate().stop()
    conf = SparkConf().setMaster("local").set("spark.default.parallelism", 3)
    with SparkSession.builder.config(conf=conf).appName("homework").getOrCreate() as session:
        sc = session.sparkContext
        pairs = sc.parallelize([(1, 1)], 1)
        assert (sc.appName, pairs.join(pairs).getNumPartitions()) == ("homework", 3)
        assert SparkContext.getOrCreate() is sc
    assert SparkContext.getOrCreate() is not sc


def test_an_added_module_and_variable_reach_the_workers(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("GREETING", "")
    (tmp_path / "added.py").write_text("import os\ndef greet(n): return os.environ['GREETING'] * n")
    with SparkContext(pyFiles=[tmp_path / "added.py"], environment={"GREETING": "hi"}) as sc:
        greet = importlib.import_module("added").greet
        assert sc.range(3).map(greet).collect() == ["", "hi", "hihi"]
    del sys.modules["added"]


def destroyed(sc):
    shared = sc.broadcast([1])
    shared.destroy()
    return sc.range(1).map(lambda n: shared.value).collect()


def read_in_a_task(sc):
    total = sc.accumulator(0)
    return sc.range(1).map(lambda n: total.value).collect()


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        (lambda sc: sc.range(9).reduce(lambda a, b: a - b), "not associative"),
        (lambda sc: sc.range(9).keyBy(bool).foldByKey(5, add).count(), "zero must add nothing"),
        (lambda sc: sc.parallelize([(1, 2, 3)]).mapValues(str).count(), r"got \(1, 2, 3\)"),
        (lambda sc: sc.range(4).zip(sc.range(5)).count(), "partition 1 has 2 and 3"),
        (lambda sc: sc.range(4).map(str).mean(), "In stats, on the record '[02]'"),
        (lambda sc: sc.range(1).map(lambda n: sc.range(n)).count(), "only in the notebook"),
        (lambda sc: (r := sc.range(1)).map(lambda n: r.count()).count(), "cannot use an RDD"),
        (lambda sc: sc.range(1).saveAsTextFile("."), "already exists. Delete it"),
        (lambda sc: sc.range(1).saveAsTextFile("out", "Lzo"), "codec Lzo"),
        (lambda sc: sc.range(1).toDF(), "toDF is part of Spark SQL"),
        (lambda sc: sc.sequenceFile("in"), "sequenceFile is part of Hadoop's file formats"),
        (lambda sc: SparkSession(sc).read, "SparkSession.read is part of Spark SQL"),
        (lambda sc: exec("from nbmapreduce.spark import SQLContext"), "SQLContext is part of"),
        (lambda sc: exec("from nbmapreduce.spark.sql.types import *"), "sql.types is part of"),
        (lambda sc: exec("import nbmapreduce.spark.mllib.recommendation"), "part of MLlib"),
        (lambda sc: SparkContext("yarn"), "call mr.connect"),
        (destroyed, "was destroyed"),
        (read_in_a_task, "cannot be used inside a task"),
    ],
)
def test_what_cannot_be_followed_is_refused(sc, program, complaint):
    with pytest.raises(mr.MapReduceError, match=complaint):
        program(sc)


def test_a_warning_points_to_the_programs_own_line(sc):
    seen = []
    with pytest.warns(mr.MapReduceWarning, match="`seen`") as caught:
        sc.range(4).foreach(lambda n: seen.append(n))
    assert (caught[0].filename, seen) == (__file__, [])
