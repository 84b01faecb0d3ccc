"""Compiled is never worse: the work and the memory of functions that suit Python best."""

import tracemalloc
from random import Random

import pytest

import nbmapreduce as mr
from nbmapreduce import compiler
from nbmapreduce.compiler.execute import columnar
from nbmapreduce.compiler.execute.dispatch import Dispatcher
from nbmapreduce.compiler.vectors.vector import Texts
from nbmapreduce.formats.read import blocks
from tests.compiler.harness import compare, define, run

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


@pytest.mark.parametrize(
    ("body", "compiles"),
    [
        ("for n in sizes:\n        if depth(n) > 4: return n", True),
        ("return any(depth(n) > 4 for n in sizes)", True),
        ("return sum(map(depth, sizes[:5]))", True),
        ("for n in map(depth, sizes):\n        if n > 4: return n", False),
        ("return any(map(depth, sizes))", False),
        ("return next(map(depth, sizes))", False),
        ("return list(zip('ab', (depth(n) for n in sizes)))", False),
        ("return list(itertools.islice(map(depth, sizes), 2))", False),
    ],
)
def test_a_helper_is_not_called_for_items_that_python_never_reaches(body, compiles):
    function = define(f"def f(sizes):\n    {body}\ndef depth(n): return n and 1 + depth(n - 1)")
    assert (compiler.analyse("map", function).tier == "kernels") == compiles
    # A call for the last item would fail, and so leave its record to the function.
    counted = compare([("map", function)], [[1, 2, 3, 4, 5, -1]])
    assert counted["kernels"] == 2 * compiles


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
        "        if w not in seen:\n            seen.append(w[:3])\n    return len(seen)"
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


def walks_a_word(line):
    word, i, vowels = line.split()[1], 0, 0
    while i < len(word):
        vowels += word[i] in "ae"
        i += 1
    return line[:6], vowels


@pytest.fixture
def small_blocks(inline, monkeypatch):
    """The number of records in each batch that is evaluated, with files read 500 kB at a time."""
    sizes, evaluate = [], columnar.evaluate

    def counted(body, records, *rest):
        sizes.append(records.size)
        return evaluate(body, records, *rest)

    monkeypatch.setattr(blocks, "BLOCK", 500_000)
    monkeypatch.setattr(columnar, "evaluate", counted)
    return sizes


def long_words(count):
    return lines(count, 2, [word * 5 for word in WORDS])


def test_only_a_loop_of_many_rounds_gets_several_blocks_at_once(small_blocks, tmp_path):
    records = long_words(50_000)
    (path := tmp_path / "words.txt").write_text("\n".join(records))
    text = mr.read_text(path, split_size=1 << 30)
    assert text.map(len).collect() == list(map(len, records))
    block = max(small_blocks)
    assert block < 10_000
    assert text.map(walks_a_word).collect() == list(map(walks_a_word, records))
    assert max(small_blocks) > 2 * block


def test_an_error_in_joined_blocks_names_its_line(small_blocks, tmp_path):
    records = long_words(50_000)
    records[30_000] = "alone"
    (path := tmp_path / "words.txt").write_text("\n".join(records))
    with pytest.raises(mr.JobError, match=r"words\.txt, line 30001"):
        mr.read_text(path, split_size=1 << 30).map(walks_a_word).collect()
    assert max(small_blocks) > 20_000


@pytest.mark.parametrize("index", [0, 1, 2, 6, 7, -1, True])
def test_a_word_of_a_long_line_is_found_wherever_it_lies(index):
    random, function = Random(0), define(f"lambda line: line.split()[{index}]")
    spaces = [" ", " ", "\t", "  ", "\x1c", "\xa0", "\u2003"]
    usual = [
        "".join(random.choice(spaces) + random.choice(["a", "bc", "é", "€"]) for _ in range(30))
        for _ in range(3000)
    ]
    edges = [start + "x" * size for start in ("", " ", "a ", "a b ") for size in range(48, 67)]
    records = [line[random.randrange(2) :] for line in usual] + edges + ["", " " * 70 + "a b", ""]
    random.shuffle(records)
    assert compare([("map", function)], records)["kernels"] >= 2 * len(usual)


def test_words_and_constants_keep_their_places_in_one_column():
    function = define(
        "def f(line):\n    yield ''\n    for word in line.split():\n"
        "        yield word if len(word) > 1 else '€'\n    yield 'end'"
    )
    chain = [("flat_map", function), ("map", define("lambda w: (w, len(w), w[1:], w.find('n'))"))]
    for records in ["ab c", "", "one two x"] * 9, ["né a", "ünï"] * 9:
        assert compare(chain, records)["kernels"] > 2 * len(records)
