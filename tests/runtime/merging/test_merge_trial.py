"""The trial of merging in parts lets sound functions through, and refuses the others."""

import dataclasses
import heapq
import math
import operator
import random
import statistics
import time
from collections import Counter, deque
from decimal import Decimal
from fractions import Fraction
from functools import reduce

import numpy as np
import pandas as pd
import pytest

import nbmapreduce as mr

REFUSED = "would depend on the partitions"
NUMBERS = random.Random(4).choices(range(1, 40), k=48)


@dataclasses.dataclass
class Stats:
    total: float
    count: int


class Tally:
    def __init__(self, total):
        self.total = total


class Total:
    def __init__(self):
        self.totals = []

    def __call__(self, key, values):
        self.totals.append(sum(values))

    def close(self):
        yield from self.totals


class Length:
    def __call__(self, key, values):
        yield key, len(values)


def same(n):
    return n


def one(n):
    return 1


def tenth(n):
    return n / 10 - 2


def listed(n):
    return [n]


def merge(function, value=same):
    return value, lambda pairs: pairs.reduce_by_key(function)


def aggregate(zero, step, join, value=same):
    return value, lambda pairs: pairs.aggregate_by_key(zero, step, join)


def combine(combiner, reducer=None, value=same, **more):
    def giving(function):
        return function if isinstance(function, type) else lambda k, vs: [(k, function(vs))]

    return value, lambda pairs: pairs.map_reduce(
        None, giving(reducer or combiner), combiner=giving(combiner), **more
    )


def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


def add_all(parts):
    return tuple(map(sum, zip(*parts, strict=True)))


def weighted(a, b):
    return (a[0] * a[1] + b[0] * b[1]) / (a[1] + b[1]), a[1] + b[1]


def updated(a, b):
    a.update(b)
    return a


def appended(items, item):
    items.append(item)
    return items


def pushed(heap, item):
    (heapq.heappush if len(heap) < 5 else heapq.heappushpop)(heap, item)
    return heap


def deviation(parts):
    squares, total, count = add_all(parts)
    return math.sqrt(max(squares / count - (total / count) ** 2, 0))


def mean(values):
    return sum(values) / len(values)


SOUND = {
    "float sum": merge(lambda a, b: math.fsum([a, b]), tenth),
    "cancelling floats": merge(lambda a, b: b + a + 0, lambda n: (-1) ** n * 1e9 + n / 7),
    "product": merge(lambda a, b: a * b, tenth),
    "log-sum": merge(np.logaddexp, tenth),
    "gcd": merge(math.gcd),
    "first": merge(lambda a, b: a),
    "last": merge(lambda a, b: b),
    "decimals": merge(lambda a, b: a * b, lambda n: Decimal(n) / 7),
    "fractions": merge(operator.add, lambda n: Fraction(1, n)),
    "cents": merge(lambda a, b: round(a + b, 2), lambda n: n / 100),
    "float32 scalars": merge(lambda a, b: a + b, lambda n: np.float32(n / 7)),
    "float32 arrays": merge(operator.iadd, lambda n: np.array([n / 7, -n / 3], np.float32)),
    "arrays with NaN": merge(np.add, lambda n: np.array([n / 7, np.nan])),
    "matrix product": merge(np.matmul, lambda n: np.array([[1, n / 9], [0.1, 0.7]])),
    "stacked arrays": merge(lambda a, b: np.concatenate([a, b]), lambda n: np.array([n])),
    "sum with count": merge(add_pairs, lambda n: (n / 7, 1)),
    "weighted mean": merge(weighted, lambda n: (n % 3 - 1, 1)),
    "text": merge(lambda a, b: f"{a},{b}", str),
    "text from a set": merge(lambda a, b: ",".join({*a.split(","), *b.split(",")}), str),
    "lists in place": merge(operator.iadd, listed),
    "deques": merge(operator.add, lambda n: deque([n], 3)),
    "sets": merge(operator.or_, lambda n: {n}),
    "list of a set": merge(lambda a, b: list(set(a + b)), lambda n: [n * 8 - 1]),
    "nested list of a set": merge(
        lambda a, b: {"n": a["n"] + b["n"], "seen": list(set(a["seen"] + b["seen"]))},
        lambda n: {"n": 1, "seen": [n * 8 - 1]},
    ),
    "top three with ties": merge(
        lambda a, b: heapq.nlargest(3, a + b, key=lambda p: p[0]), lambda n: [(n % 3, n)]
    ),
    "argmax": merge(lambda a, b: a if a[0] >= b[0] else b, lambda n: (n % 3, n)),
    "counters": merge(operator.add, lambda n: Counter({n % 5: n / 7})),
    "counters in place": merge(updated, lambda n: Counter([n % 5])),
    "dicts": merge(updated, lambda n: {n % 5: n}),
    "dataclasses": merge(
        lambda a, b: Stats(a.total + b.total, a.count + b.count), lambda n: Stats(n / 7, 1)
    ),
    "instances": merge(lambda a, b: Tally(a.total + b.total), lambda n: Tally(n / 7)),
    "sets of instances": merge(operator.or_, lambda n: {Tally(n)}),
    "series": merge(lambda a, b: a.add(b, fill_value=0), lambda n: pd.Series({n % 3: n / 7})),
    "frames": merge(lambda a, b: pd.concat([a, b]), lambda n: pd.DataFrame({"n": [n]})),
    "count": aggregate(0, lambda n, _: n + 1, operator.add),
    "aggregated mean": aggregate((0, 0), lambda t, v: (t[0] + v, t[1] + 1), add_pairs, tenth),
    "append": aggregate([], appended, operator.add),
    "heap": aggregate([], pushed, lambda a, b: heapq.nlargest(5, a + b)),
    "a floor for max": aggregate(20, max, max),
    "sum combiner": combine(sum, value=tenth),
    "max combiner": combine(max),
    "task class": combine(sum, Total),
    "mean from counts": combine(add_all, lambda p: operator.truediv(*add_all(p)), lambda n: (n, 1)),
    "rounded sum": combine(sum, lambda vs: round(sum(vs), 1), lambda n: n / 20),
    "deviation": combine(add_all, deviation, lambda n: (0.1 * 0.1, 0.1, 1)),
    "distinct count": combine(
        lambda vs: set().union(*vs), lambda vs: len(set().union(*vs)), lambda n: {n}
    ),
    "least by value_order": combine(min, lambda vs: vs[0], value_order=same),
    "timestamp": combine(sum, lambda vs: (sum(vs), time.perf_counter_ns())),
    "noise": combine(sum, lambda vs: sum(vs) + random.random()),
}

UNSOUND = {
    "count": merge(lambda a, b: a + 1, one),
    "count of ones": merge(lambda a, b: a + 1 if b == 1 else a, one),
    "average": merge(lambda a, b: (a + b) / 2),
    "tiny average": merge(lambda a, b: (a + b) / 2, lambda n: n * 1e-30),
    "average beside a timestamp": merge(
        lambda a, b: (max(a[0], b[0]), (a[1] + b[1]) / 2), lambda n: (1.7e12 + n, n / 40)
    ),
    "difference": merge(operator.sub),
    "quotient": merge(operator.truediv),
    "squares": merge(lambda a, b: a + b * b),
    "decay": merge(lambda a, b: 0.9 * a + b, tenth),
    "nesting": merge(lambda a, b: [a, b]),
    "brackets": merge(lambda a, b: f"({a} {b})", str),
    "count in a dict": merge(lambda a, b: {"n": a["n"] + 1}, lambda n: {"n": 1}),
    "count in a list": merge(lambda a, b: [a[0] + 1], lambda n: [1]),
    "count beside a sum": merge(lambda a, b: (a[0] + b[0], a[1] + 1), lambda n: (n, 1)),
    "first of the right": merge(lambda a, b: appended(a, b[0]), listed),
    "reversal": merge(lambda a, b: (a + b)[::-1], listed),
    "counter of keys": merge(lambda a, b: updated(a, list(b)), lambda n: Counter([n % 2])),
    "set difference": merge(operator.sub, lambda n: {0, n}),
    "NumPy count": merge(lambda a, b: a + 1, lambda n: np.int64(1)),
    "float32 average": merge(lambda a, b: (a + b) / 2, np.float32),
    "array average": merge(lambda a, b: (a + b) / 2, lambda n: np.array([n, 1.0])),
    "decimal average": merge(lambda a, b: (a + b) / 2, Decimal),
    "dataclass": merge(lambda a, b: Stats(a.total + b.total, a.count + 1), lambda n: Stats(n, 1)),
    "instance": merge(lambda a, b: Tally(a.total + 1), lambda n: Tally(1)),
    "series": merge(lambda a, b: (a + b) / 2, lambda n: pd.Series({"x": n})),
    "frame": merge(lambda a, b: a + 1, lambda n: pd.DataFrame({"n": [1]})),
    "zero of 1000": aggregate(1000, operator.add, operator.add),
    "zero with a header": aggregate(["header"], appended, operator.add),
    "append as merge": aggregate([], appended, appended),
    "count as merge": aggregate(0, lambda n, _: n + 1, lambda n, _: n + 1),
    "max of sums": aggregate(0, operator.add, max),
    "parts in reverse": aggregate([], appended, lambda a, b: b + a),
    "overwritten counts": aggregate({}, lambda d, v: {v: d.get(v, 0) + 1}, updated, one),
    "sum then len": combine(sum, len, one),
    "sum then a task class": combine(sum, Length, one),
    "len then len": combine(len, value=one),
    "mean of means": combine(mean),
    "median of medians": combine(statistics.median),
    "sum then mean": combine(sum, mean),
    "sum then max": combine(sum, max),
    "sum plus one": combine(lambda vs: sum(vs) + 1, sum),
    "sum of squares": combine(lambda vs: sum(v * v for v in vs)),
    "range of ranges": combine(lambda vs: max(vs) - min(vs)),
    "distinct counts": combine(lambda vs: len(set(vs)), sum),
    "array mean": combine(lambda vs: np.mean(vs, axis=0), value=lambda n: np.array([n, 1.0])),
}

# Numbers of values and of map tasks: many values in each task, two, and one.
LAYOUTS = [(48, 1), (8, 4), (5, 5)]


def run(case, count, tasks):
    value, job = case
    return job(mr.from_items([("k", value(n)) for n in NUMBERS[:count]], tasks)).collect()


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_function_is_not_refused(inline, name):
    for layout in LAYOUTS:
        assert len(run(SOUND[name], *layout)) == 1


@pytest.mark.parametrize("name", UNSOUND)
def test_an_unsound_function_is_refused(inline, name):
    # These two look sound on equal values, and leave partial results that look sound too.
    for layout in LAYOUTS[: 2 if name in ("parts in reverse", "range of ranges") else 3]:
        with pytest.raises(mr.JobError, match=REFUSED):
            run(UNSOUND[name], *layout)


@pytest.mark.parametrize("name", ["parts in reverse", "range of ranges"])
def test_other_keys_numbers_stand_in_where_each_task_has_one_value_per_key(inline, name):
    days = [(sensor, NUMBERS[day * 6 + sensor]) for day in range(5) for sensor in range(6)]
    with pytest.raises(mr.JobError, match=REFUSED):
        UNSOUND[name][1](mr.from_items(days, 5)).collect()


def test_what_is_the_same_throughout_a_key_may_come_from_any_of_its_values(inline):
    visits = mr.from_items([(n % 6, (f"user {n % 6}", 1)) for n in range(30)], 5)
    totals = visits.aggregate_by_key(
        ("", 0), lambda t, v: (v[0], t[1] + v[1]), lambda a, b: (a[0], a[1] + b[1])
    )
    assert sorted(totals.collect()) == [(n, (f"user {n}", 5)) for n in range(6)]


def test_the_trial_leaves_a_merges_memo_as_it_was(inline):
    memo = {}

    def larger(a, b):
        if not memo:
            mr.increment("loads")
            memo["rank"] = abs
        return max(a, b, key=memo["rank"])

    assert mr.from_items(range(-9, 5), 1).reduce(larger) == -9
    assert mr.last_job().counters == {"loads": 1}


def test_the_refusal_shows_the_values_both_answers_and_a_way_out(inline):
    with pytest.raises(mr.JobError) as refusal:
        run(UNSOUND["sum then len"], 48, 1)
    for part in (
        "of the key 'k'",
        "[1, 1, 1, 1]",
        "In one go: [('k', 4)]",
        "In the parts [[1], [1, 1, 1]]: [('k', 2)]",
        "sum(values)",
        "check_merges=False",
    ):
        assert part in str(refusal.value)


@pytest.mark.parametrize("least", [5, 100, 2500])
def test_a_threshold_belongs_in_the_reducer_alone(inline, least):
    def total(key, counts):
        yield key, sum(counts)

    def frequent(key, counts):
        if sum(counts) >= least:
            yield key, sum(counts)

    def sized(key, counts):
        yield key, len(counts) >= min(least, 100)

    ones = mr.from_items([(n % 2, 1) for n in range(2 * least)], 4)
    for reducer, combiner in (frequent, frequent), (sized, total):
        with pytest.raises(mr.JobError, match=REFUSED):
            ones.map_reduce(None, reducer, combiner=combiner).collect()
    assert dict(ones.map_reduce(None, frequent, combiner=total).collect()) == {0: least, 1: least}


def test_a_merge_that_overwrites_counts_is_refused_though_no_task_has_a_repeat(inline):
    def count(counts, word):
        counts[word] = counts.get(word, 0) + 1
        return counts

    words = mr.from_items([f"w{n % 100}" for n in range(200)], 2)
    with pytest.raises(mr.JobError, match=REFUSED):
        words.aggregate({}, count, lambda a, b: a | b)
    assert len(words.aggregate({}, lambda seen, w: seen | {w: 1}, lambda a, b: a | b)) == 100


def test_the_trial_can_be_turned_off(inline):
    with mr.options(check_merges=False):
        assert run(UNSOUND["sum then len"], 48, 4) == [("k", 4)]
        assert run(UNSOUND["count"], 48, 4) == [("k", 15)]


def test_the_trial_leaves_no_prints_counts_or_edits(inline, capsys):
    def extend(a, b):
        print("merging")
        mr.increment("merges")
        a.extend(b)
        b.clear()
        return a

    assert mr.from_items(map(listed, range(20)), 2).reduce(extend) == list(range(20))
    assert mr.last_job().counters == {"merges": 19}
    assert capsys.readouterr().out.count("merging") == 19


def test_the_trial_draws_none_of_the_tasks_random_numbers(inline):
    def draw(a, b):
        return a + b + [random.random()] * 0

    def drawn(check):
        random.seed(1)
        with mr.options(check_merges=check):
            merged = mr.from_items([("k", [n]) for n in range(9)], 1).reduce_by_key(draw)
            return merged.map(lambda _: random.random()).collect()

    assert drawn(True) == drawn(False)


@pytest.mark.parametrize(
    "job",
    [
        lambda data, f: data.map(f),
        lambda data, f: data.map_reduce(None, lambda k, vs: [f(v) for v in vs]),
        lambda data, f: data.group_by_key().flat_map_values(lambda vs: map(f, vs)),
        lambda data, f: data.map_values(f).reduce_by_key(lambda a, b: max(a, b, 0)),
    ],
)
def test_functions_that_take_no_part_in_a_merge_are_called_once_per_record(inline, tmp_path, job):
    log = tmp_path / "calls"

    def logged(record):
        with open(log, "a") as file:
            file.write(".")
        return record

    job(mr.from_items([(n % 3, n) for n in range(60)], 3), logged).collect()
    assert log.read_text() == "." * 60


def test_a_reducer_on_trial_writes_nothing(inline, tmp_path):
    def save(values):
        with open(tmp_path / "totals", "a") as file:
            print(sum(values), file=file)

    run(combine(sum, save, one), 48, 4)
    assert (tmp_path / "totals").read_text() == "48\n"


def test_a_merge_that_never_runs_is_not_tried(inline):
    pairs = [(n, n) for n in range(9)]
    assert sorted(mr.from_items(pairs, 3).reduce_by_key(operator.sub).collect()) == pairs


def test_large_values_are_tried_by_the_first_task(inline):
    arrays = mr.from_items([np.full(50_000, float(n)) for n in range(6)], 2)
    with pytest.raises(mr.JobError, match=REFUSED):
        arrays.reduce(lambda a, b: (a + b) / 2)


def test_values_too_large_to_try_are_still_merged(inline):
    arrays = [np.full(600_000, float(n)) for n in range(3)]
    assert np.array_equal(mr.from_items(arrays, 1).reduce(np.add), reduce(np.add, arrays))
