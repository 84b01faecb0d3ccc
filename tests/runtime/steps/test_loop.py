"""The generated loop against the reference, where one loop spans several steps."""

import itertools
import random

import pytest

import nbmapreduce as mr
from nbmapreduce.closures import CallRecorder
from tests.compiler.harness import compare, define

STEPS = [
    ("map", "lambda x: (x[0], x[1] + 1)"),
    ("map", "lambda x: [x[1] % 3, 12 // (x[1] % 7)]"),
    ("map", "lambda x: x if x[1] % 9 else 'no pair'"),
    ("map", "lambda x: (x[1], 1 if x[1] < 90 else 2)"),
    ("filter", "lambda x: 6 % (x[1] % 5)"),
    ("map_values", "lambda v: 20 // (v % 11)"),
    ("flat_map", "lambda x: [x] * (x[1] % 3)"),
    ("flat_map", "def f(x):\n yield x[0], 1\n yield x[0], 8 // (x[1] % 4)"),
    ("flat_map_values", "lambda v: range(v % 3)"),
    ("pair_mapper", "def f(k, v):\n yield k, v\n if v % 2: yield v, 9 // (v % 5)"),
    ("mapper", "lambda x: [x] if x[1] % 2 else None"),
]


@pytest.mark.parametrize("seed", range(30))
def test_records_errors_and_places_are_those_of_the_reference(seed):
    choose = random.Random(seed)
    chain = [(kind, define(source)) for kind, source in choose.choices(STEPS, k=1 + seed % 9)]
    compare(chain, [(n % 4, n) for n in range(150)], tiers=["fused"])


def test_take_ends_an_endless_step_whose_records_are_then_dropped(inline):
    endless = mr.from_items([0], partitions=1).flat_map(itertools.count)
    with mr.options(compile=False):
        assert endless.filter(lambda n: n in (1, 2, 5000)).take(3) == [1, 2, 5000]


def test_many_nested_steps(inline):
    dataset = mr.from_items([("k", 1)]).skip_bad_records(1)
    for _ in range(25):
        dataset = dataset.flat_map_values(lambda v: [v + 1])
    with mr.options(compile=False):
        assert dataset.collect() == [("k", 26)]


def test_take_calls_a_function_little_more_than_it_needs(inline, tmp_path):
    calls = str(tmp_path / "calls")

    def noisy(n):
        with open(calls, "a") as file:
            file.write(".")
        return n

    numbers = mr.from_items(range(2000), partitions=1).flat_map(lambda n: iter(range(500)))
    assert numbers.map(noisy).take(100) == list(range(100))
    assert 100 <= len((tmp_path / "calls").read_text()) <= 300


def test_a_tuple_that_nothing_else_holds_is_not_copied(inline):
    names = ["a"]

    def tagged(n):
        tags = [names[0]]
        return (n, tags, id(tags))

    records = mr.from_items(range(2000), partitions=1).map(tagged)
    with mr.options(compile=False):
        assert records.filter(lambda record: id(record[1]) == record[2]).count() == 2000


def test_pickling_an_instance_starts_no_search_for_a_changed_class(inline, monkeypatch):
    class Tally:
        def __init__(self, n):
            self.n = n

    names = ["a"]
    recorded, record = [], CallRecorder._record
    monkeypatch.setattr(CallRecorder, "_record", lambda *a: recorded.append(0) or record(*a))
    numbers = mr.from_items(range(20_000), partitions=1)
    with mr.options(compile=False):
        tallies = numbers.map(lambda n: Tally(names[0] * 500 + str(n))).collect()
    assert len(tallies) == 20_000 and len(recorded) < 1000
