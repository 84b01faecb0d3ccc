import contextlib
import dataclasses
import operator
import random
import re
import sys

import numpy as np
import pandas as pd
import pytest

import nbmapreduce as mr
from nbmapreduce.api.check import runs
from nbmapreduce.api.check.check import CheckFailed
from nbmapreduce.api.check.differences import Comparer

MARKS = [("a", 1), ("a", 2), ("b", 5), ("a", 3), ("a", 10)]
MEANS = {"a": 4.0, "b": 5.0}


def mean(key, values):
    yield key, sum(values) / len(values)


def count(key, values):
    yield key, len(values)


def test_a_right_answer_passes(executor):
    def add(key, parts):
        yield key, tuple(map(sum, zip(*parts, strict=True)))

    def job(marks):
        totals = marks.map_reduce(lambda k, v: [(k, (v, 1))], add, combiner=add)
        return totals.map_values(lambda total: total[0] / total[1])

    assert "Correct" in repr(mr.check(job, MARKS, MEANS))


def test_the_mean_of_means_fails(executor):
    with pytest.raises(AssertionError, match=r"(?s)'a': expected 4.0, got .*\(sum, count\)"):
        mr.check(lambda marks: marks.map_reduce(None, mean, combiner=mean), MARKS, MEANS)


def test_a_job_that_needs_its_combiner_fails(inline):
    def job(marks):
        return marks.map_reduce(None, lambda k, v: [(k, sum(v))], combiner=count)

    with pytest.raises(CheckFailed, match="'a': expected 4, got 16"):
        mr.check(job, MARKS, {"a": 4, "b": 1})


def test_a_combiner_that_cannot_run_twice_fails(inline):
    def negate(key, values):
        yield key, -sum(map(abs, values)) if values[0] > 0 else 0

    def job(marks):
        return marks.map_reduce(None, lambda k, v: [(k, sum(map(abs, v)))], combiner=negate)

    with pytest.raises(CheckFailed, match="combiner run 3 times"):
        mr.check(job, MARKS, {"a": 16, "b": 5})


def test_a_combiner_that_is_right_by_luck_fails(inline):
    def job(marks):
        return marks.map_reduce(None, count, combiner=lambda k, v: [(k, sum(v))])

    with pytest.raises(CheckFailed, match="(?s)changes the reducer's answer.*any number of times"):
        mr.check(job, [("a", 1), ("b", 1)], {"a": 1, "b": 1})


def test_an_answer_that_depends_on_splits_fails(inline):
    with pytest.raises(CheckFailed, match="how the input is divided"):
        mr.check(lambda data: data.map_partitions(lambda xs: [sum(xs)]), [1, 2, 3], [6])


def test_an_answer_that_depends_on_order_fails_unless_it_may(inline):
    def first(marks):
        return marks.reduce_by_key(lambda a, b: a)

    with pytest.raises(CheckFailed, match="depends on their order"):
        mr.check(first, MARKS, {"a": 1, "b": 5})
    assert mr.check(first, MARKS, {"a": 1, "b": 5}, reorder=False)


def test_order_counts_on_request(inline):
    assert mr.check(lambda data: data.sort(), [2, 3, 1], [1, 2, 3], ordered=True)
    with pytest.raises(CheckFailed, match="at position 0, expected 1 and got 2"):
        mr.check(lambda data: data, [2, 3, 1], [1, 2, 3], ordered=True)


def test_lines_keep_their_files(executor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("x\ny\n")
    (tmp_path / "b.txt").write_text("z\n")
    lines = mr.read_text("*.txt")
    expected = {"a.txt": 2, "b.txt": 1}
    assert mr.check(lambda data: data.map_reduce(lambda p, line: [(p, 1)], count), lines, expected)


@pytest.mark.parametrize(
    "job, message",
    [
        (lambda data: data.collect(), "must return a Dataset.\nLeave out collect"),
        (lambda data: None, "Add a `return`"),
        (lambda data: sys.exit(0), "SystemExit"),
        (lambda data: mr.from_items(MARKS).reduce_by_key(operator.add), "never read the Dataset"),
        (lambda data: data.map(lambda pair: pair[2]), r"(?s)IndexError.*\('a', 1\)"),
        (lambda data: data.mapp(len), r"(?s)Did you mean map.*data.mapp\(len\)"),
        (lambda data: data, "The key 'a' is in 4 records"),
        (lambda data: data.reduce_by_key(operator.add).map(list), "type list, where tuple"),
        (lambda data: data.filter(lambda pair: False), r"got 0.\nMissing:\n  \('a', 16\)"),
    ],
)
def test_slips_are_explained(inline, job, message):
    with pytest.raises(CheckFailed, match=message):
        mr.check(job, MARKS, {"a": 16, "b": 5})


def spin(record):
    while True:
        pass


def test_an_endless_mapper_runs_out_of_time(executor):
    with pytest.raises(CheckFailed, match="within 0.2 seconds"):
        mr.check(lambda data: data.map(spin), [1], [1], timeout=0.2)
    assert mr.from_items([1, 2]).sum() == 3


def never_down(n):
    while n != 0:
        n = n - 2


def swallowing(n):
    while True:
        with contextlib.suppress(ValueError):
            int("x")


def pouring(n):
    while True:
        yield n


@pytest.mark.parametrize(
    "job, line",
    [
        (lambda data: data.map(never_down), "(?s)on the record 1.*in never_down\n +(while|n =)"),
        (lambda data: data.map(swallowing), "in swallowing"),
        (lambda data: data.flat_map(pouring).filter(lambda n: False), "in pouring"),
        (lambda data: never_down(1), "in never_down\n +(while|n =)"),
    ],
)
def test_an_endless_loop_is_named_long_before_the_timeout(executor, monkeypatch, job, line):
    monkeypatch.setattr(runs, "CALL_SECONDS", 0.1)
    with pytest.raises(CheckFailed, match="within 0.1 seconds") as failure:
        mr.check(job, [2, 1], [])
    assert re.search(line, str(failure.value))


def test_endless_rounds_are_named(inline, monkeypatch):
    def job(data):
        while True:
            mr.from_items([1]).count()

    monkeypatch.setattr(runs, "DECLARING_SECONDS", 0.1)
    with pytest.raises(CheckFailed, match=r"(?s)test_check.py\", line \d+, in job.*never ends"):
        mr.check(job, [1], [1], max_rounds=1)


def test_an_endless_job_function_runs_out_of_time(inline):
    with pytest.raises(CheckFailed, match="never ends"):
        mr.check(spin, [1], [1], timeout=0.1)


def test_a_wrong_call_is_not_a_wrong_answer(inline):
    for arguments in [(mr.from_items([1]), [1], [1]), (len, "text", [1]), (len, [1], 1)]:
        with pytest.raises(mr.UsageError):
            mr.check(*arguments)
    with pytest.raises(mr.UsageError, match="not a mapper or reducer"):
        mr.check(mean, MARKS, MEANS)


def test_a_job_may_read_its_input_with_an_action_or_have_none(inline):
    assert mr.check(lambda data: mr.from_items([data.sum()]), [1, 2], [3])
    assert mr.check(lambda _: mr.from_items([3]), [], [3])


def test_a_table_stands_for_its_rows(inline):
    table = pd.DataFrame({"x": [1, 2]})
    assert mr.check(lambda rows: rows.map(lambda row: {"x": 2 * row["x"]}), table, table * 2)


HUNDRED = list(range(100))


@pytest.mark.parametrize(
    "got, expected, line",
    [
        ([*HUNDRED, 1], [*HUNDRED, 2], "At record[1][100], expected 2 and got 1."),
        (HUNDRED, [*HUNDRED, 2], "At record[1][100:], expected [2] and got []."),
        (set(HUNDRED), set(range(99)), "In record[1], missing: []; not expected: [99]."),
        (
            dict.fromkeys(HUNDRED, 0),
            dict.fromkeys(HUNDRED, 0) | {50: 1},
            "At record[1][50], expected 1 and got 0.",
        ),
        ("x" * 99 + "a" + "x" * 99, "x" * 99 + "b" + "x" * 99, "At record[1][99:], expected 'bx"),
    ],
)
def test_a_difference_deep_in_a_long_value_is_pointed_out(got, expected, line):
    lines = Comparer(1e-6).explain([("k", got)], [("k", expected)], ordered=False)
    assert lines[-1].startswith(line)


@dataclasses.dataclass
class Point:
    x: float


@pytest.mark.parametrize(
    "got, expected, same",
    [
        ([0.1 + 0.2, 1], [1.0, 0.3], True),
        ([{"a": [0.1 + 0.2], "b": {1, 2}}], [{"b": {2, 1}, "a": [0.3]}], True),
        ([Point(0.1 + 0.2), np.array([1.0])], [Point(0.3), [1.0]], True),
        ([float("nan"), float("inf"), 1e-17], [float("inf"), float("nan"), 0], True),
        ([(1.0, 2), (1.0 + 1e-9, 1)], [(1.0, 1), (1.0 + 1e-9, 2)], True),
        ([bytearray(b"a")], [bytearray(b"a")], True),
        ([10**12], [10**12 + 1], False),
        ([10**400], [1.0], False),
        ([1e-7], [2e-7], False),
        ([1, 1, 2], [1, 2, 2], False),
        ([[1, 2]], [[2, 1]], False),
        (["1"], [1], False),
    ],
)
def test_what_counts_as_the_same(got, expected, same):
    assert (Comparer(1e-6).explain(got, expected, ordered=False) == []) is same


def test_many_wrong_records_are_summarised():
    expected = [(0, n, n / 7) for n in range(20_000)]
    got = random.Random(0).sample([(0, n, x + 1) for _, n, x in expected], len(expected))
    lines = Comparer(1e-6).explain(got, expected, ordered=False)
    assert len(lines) == 14 and lines[-1] == "  ... and 19,995 more"


def test_advice_is_wrapped(inline):
    with pytest.raises(CheckFailed, match="one split") as failure:
        mr.check(lambda records: records.map_partitions(lambda part: [*part][:1]), [1, 2], [1])
    assert max(map(len, str(failure.value).splitlines())) <= 90
