"""Compiled is never worse: the work and the memory of functions that suit Python best."""

import tracemalloc
from random import Random

import pytest

from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.vectors.vector import Texts
from tests.compiler.harness import define, run

WORDS = ["".join(Random(seed).choices("abcdefgh", k=6)) for seed in range(5000)]


@pytest.fixture
def work(monkeypatch):
    """The number of rows of each operation on columns."""
    sizes, apply = [], Dispatcher.apply

    def counted(self, operation, arguments):
        sizes.append(arguments[0].size)
        return apply(self, operation, arguments)

    monkeypatch.setattr(Dispatcher, "apply", counted)
    return sizes


def lines(count, width, words=WORDS):
    random = Random(0)
    return [" ".join(random.choices(words, k=width)) for _ in range(count)]


@pytest.mark.parametrize(
    ("source", "records"),
    [
        ("lambda n: any(n % d == 0 for d in range(2, 3000))", list(range(0, 40_000, 2))),
        ("lambda line: any(k in line for k in KEYWORDS)", lines(5000, 8)),
    ],
    ids=["divisors", "keywords"],
)
def test_a_search_that_ends_early_does_not_take_its_other_turns(work, source, records):
    function = define(source, KEYWORDS=["a", "b", *WORDS[:500]])
    result = run(None, [("map", function)], records)
    assert result.records == [True] * len(records)
    assert result.tiers["kernels"] > 0.99 * len(records)
    assert sum(work) < 10 * len(records)


def test_a_long_text_is_not_copied_for_each_of_its_words(monkeypatch):
    sizes, initialise = [], Texts.__init__

    def measured(self, array):  # tracemalloc does not see Arrow's memory
        sizes.append(array.nbytes)
        initialise(self, array)

    monkeypatch.setattr(Texts, "__init__", measured)
    function, (text,) = define("lambda s: [(w, s.find(w)) for w in s.split()]"), lines(1, 12_000)
    assert run("kernels", [("flat_map", function)], ["a b"]).tiers["kernels"] == 1
    tracemalloc.start()
    try:
        result = run("kernels", [("flat_map", function)], [text], keep=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [pair for batch in result.batches for pair in batch.rows()] == function(text)
    assert len(text) <= sum(sizes) and peak + sum(sizes) < 100 * len(text)


def test_long_pieces_of_text_are_joined_by_python(work):
    function = define(
        "def f(n):\n    text = ''\n    for _ in range(50):\n        text += str(n) * 100\n"
        "    return text.count('7')"
    )
    result = run(None, [("map", function)], list(range(2000)))
    assert result.records == list(map(function, range(2000)))
    assert work and not result.tiers["kernels"]


def test_a_loop_over_a_word_runs_once_for_each_distinct_word(work):
    function = define("lambda line: [sum(ord(c) % 5 for c in w) for w in line.split()]")
    records = lines(2000, 20, WORDS[:700])
    result = run(None, [("map", function)], records)
    assert result.records == list(map(function, records))
    assert result.tiers["kernels"] == len(records)
    assert max(work) <= 2000 * 20 and sum(work) < 2000 * 20 * 4


def test_a_container_that_each_turn_would_copy_is_soon_left_to_python(work):
    function = define(
        "def f(line):\n    seen = []\n    for w in line.split():\n"
        "        if w not in seen:\n            seen.append(w)\n    return len(seen)"
    )
    records = lines(5000, 40)
    result = run(None, [("map", function)], records)
    assert result.records == list(map(function, records))
    assert not result.tiers["kernels"]
    assert sum(work) < 40 * len(records)  # less than one operation for each word


def test_rows_that_a_handler_catches_stay_on_columns():
    function = define(
        "def f(s):\n    try:\n        return 12 // int(s)\n    except ValueError:\n"
        "        return -1\n    except ZeroDivisionError:\n        return -2"
    )
    result = run("kernels", [("map", function)], ["3", "x", "0", None])
    assert result.records == [4, -1, -2]
    assert [error[1] for error in result.errors] == [TypeError]
    assert result.tiers["kernels"] == 3
