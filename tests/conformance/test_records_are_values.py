"""A record is fixed when a function gives it, and belongs to the function that receives it."""

import calendar
import email.charset
import textwrap
import weakref
from collections import namedtuple

import numpy as np

import nbmapreduce as mr
from nbmapreduce.runtime.steps.task_usage import is_stateless

N = 6000


def counts(dataset):
    return dict(dataset.map(lambda key: (key, 1)).reduce_by_key(lambda a, b: a + b).collect())


def test_a_record_edited_between_two_yields(executor):
    def both_teams(game):
        game["team"] = game["home"]
        yield game
        game["team"] = game["away"]
        yield game

    games = mr.from_items([{"home": "H", "away": "A"} for _ in range(N)], partitions=2)
    assert counts(games.flat_map(both_teams).map(lambda game: game["team"])) == {"H": N, "A": N}


def test_a_row_given_once_for_each_tag(executor):
    def tagged(pair):
        tag, row = pair
        row["tag"] = tag
        return row

    posts = mr.from_items([{"id": n, "tags": ["a", "b", "c"]} for n in range(N)], partitions=2)
    rows = posts.flat_map(lambda r: [(t, r) for t in r["tags"]]).map(tagged).collect()
    assert [row["tag"] for row in rows] == ["a", "b", "c"] * N


def test_a_captured_constant_that_a_later_step_edits(executor):
    table = {0: {"seen": []}, 1: {"seen": []}}

    def note(row):
        row["seen"].append(1)
        return len(row["seen"])

    assert counts(mr.from_items(range(N), partitions=2).map(lambda n: table[n % 2]).map(note)) == {
        1: N
    }


def test_a_task_class_that_reuses_a_buffer(executor):
    class Fill:
        def __init__(self):
            self.buffer = np.zeros(2, int)

        def __call__(self, n):
            self.buffer[:] = n
            return {"head": self.buffer[:1]}

    rows = mr.from_items(range(N), partitions=2).map(Fill).collect()
    assert [int(row["head"][0]) for row in rows] == list(range(N))


def test_an_edit_leaves_a_cache_and_the_notebooks_list_alone(executor):
    def grown(row):
        row["items"].append(0)
        return len(row["items"])

    items = [{"items": []}] * N
    cached = mr.from_items(items, partitions=2).cache()
    assert counts(cached.map(grown)) == counts(cached.map(grown)) == {1: N}
    assert items[0] == {"items": []}


def test_a_part_that_one_record_holds_twice_stays_one(executor):
    spare = []

    def compiled(n):
        items = [{"q": n}, {"q": 1}]
        return {"items": items, "best": items[0]}

    def generated(n):
        record = compiled(n)
        yield record

    def with_state(n):
        record = compiled(n)
        return record["items"], record["best"] or spare

    def discounted(record):
        items, best = record.values() if isinstance(record, dict) else record
        best["q"] = 0
        return sum(item["q"] for item in items)

    numbers = mr.from_items(range(N), partitions=2)
    for records in numbers.map(compiled), numbers.flat_map(generated), numbers.map(with_state):
        assert records.map(discounted).sum() == N
        assert records.map_partitions(lambda all_: map(discounted, all_)).sum() == N


def test_a_list_that_a_class_or_the_standard_library_holds_is_not_edited(executor):
    class Row:
        defaults = [0]

    def grown(items):
        items.append(0)
        return len(items)

    rows = mr.from_items([Row() for _ in range(10)], partitions=2)
    assert counts(rows.map(lambda row: row.defaults).map(grown)) == {2: 10}
    numbers = mr.from_items(range(10), partitions=2)
    assert counts(numbers.map(lambda _: Row.defaults).map(grown)) == {2: 10}
    assert counts(numbers.map(lambda _: calendar.mdays).map(grown)) == {14: 10}


def _grown(record):
    while type(record) is not list:
        record = record[-1]
    record.append(0)
    return len(record)


def test_records_of_one_returned_list_that_have_a_part_in_common(inline):
    Tagged = namedtuple("Tagged", "n tags")

    def in_pairs(n):
        tags = []
        return [((n, i), (i, tags)) for i in range(3)]

    def in_named_tuples(n):
        return [Tagged(n, [])] * 3

    def one_by_one(n):
        tags = []
        for i in range(3):
            yield frozenset([i]), (i, (i, tags))

    numbers = mr.from_items(range(500), partitions=1)
    with mr.options(compile=False):
        for function in in_pairs, in_named_tuples, one_by_one:
            assert counts(numbers.flat_map(function).map(_grown)) == {1: 1500}


def test_a_record_that_its_function_keeps_in_a_class_or_an_outer_variable(inline):
    class Memo:
        kept = ()

        @classmethod
        def by_class_method(cls, _):
            cls.kept = cls.kept or ([],)
            return cls.kept[0]

    def by_adding(_):
        if not Memo.kept:
            Memo.kept += ([],)
        return Memo.kept[0]

    def by_setattr(_):
        setattr(Memo, "kept", Memo.kept or ([],))  # noqa: B010
        return Memo.kept[0]

    kept = ()

    def by_inner_function(_):
        def load():
            nonlocal kept
            kept = kept or ([],)

        load()
        return kept[0]

    numbers = mr.from_items(range(500), partitions=1)
    with mr.options(compile=False):
        for function in Memo.by_class_method, by_adding, by_setattr, by_inner_function:
            assert counts(numbers.map(function).map(_grown)) == {1: 500}


def test_a_container_deep_in_the_standard_library_or_in_a_default_is_not_edited(inline):
    Row = namedtuple("Row", "field", defaults=[{}])
    wrapper = textwrap.TextWrapper

    def added(table):
        table[len(table), "new"] = 1
        return len(table)

    def in_own_dict(_):
        return in_own_dict.__dict__.setdefault("table", {})

    numbers = mr.from_items(range(100), partitions=1)
    for function in (
        lambda _: email.charset.CODEC_MAP,
        lambda _: wrapper().unicode_whitespace_trans,
        lambda _: Row().field,
    ):
        expected = len(function(0)) + 1
        assert counts(numbers.map(function).map(added)) == {expected: 100}
    assert not is_stateless(in_own_dict)


def test_a_record_that_a_memo_holds_weakly(inline):
    class Node:
        def __init__(self):
            self.items = []

    interned = weakref.WeakValueDictionary()

    def grown(node):
        node.items.append(0)
        return len(node.items), node

    nodes = mr.from_items(range(100), partitions=1).map(lambda _: interned.setdefault(0, Node()))
    assert [length for length, _ in nodes.map(grown).collect()] == [1] * 100
