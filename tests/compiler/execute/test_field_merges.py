"""Random merges of instances, tuples and dicts, against merging from left to right."""

from collections import namedtuple
from dataclasses import dataclass
from random import Random

import pytest

import nbmapreduce as mr
from tests.compiler.harness import define, exact
from tests.compiler.test_imperative import SEEDS
from tests.runtime.shuffle.test_merges_on_columns import (
    in_plain_python,
    merged_in_python,  # noqa: F401
)

# A and B are a field of the two arguments, and C is the first field of the second.
BY_FIELD = ["A + B", "A", "B", "max(A, B)", "min(A, B)", "B if B < A else A", "A if A >= B else B"]
OTHERS = ["B + A", "A if A < B else B", "max(B, A)", "A + C", "A + B + B", "A if A == B else B"]
OTHERS += ["A if C else B", "A + B if A < B else A", "max(A + B, A)", "A if C > 1 else B"]
FIELDS = ["v % 7", "v % 5 * 0.1 * (v % 3 - 1)", "'ab'[v % 2]", "v % 3 == 0"]
FORMS = {
    "lambda a, b: a.merge(b)": """class T:
    def __init__(self, x, y): self.x, self.y = x, y
    def merge(self, other):
        a, b = self, other
        return T({x}, {y})""",
    "T.absorb": """class T:
    def __init__(self, x, y): self.x, self.y = x, y
    def absorb(a, b):
        a.x = {x}
        a.y = {y}
        return a""",
    "lambda p, q: p.absorb(q)": """class T:
    def __init__(self, x, y): self.x, self.y = x, y
    def absorb(a, b):
        a.x, a.y = {x}, {y}
        return a""",
    "operator.add": """@dataclass(frozen=True)
class T:
    x: object
    y: object
    def __add__(a, b): return T({x}, {y})""",
    "lambda a, b: T({x}, {y})": "class T(namedtuple('T', 'x y')): pass",
    "lambda a, b: T({i}, {j})": "def T(x, y): return x, y",
}


@pytest.mark.parametrize("seed", range(SEEDS // 3))
@pytest.mark.parametrize("form", FORMS)
def test_a_merge_gives_the_totals_of_plain_python(inline, merged_in_python, form, seed):  # noqa: F811
    random = Random(f"{form}{seed}")
    for choices in BY_FIELD, OTHERS:
        first, second = random.choice(BY_FIELD), random.choice(choices)
        parts = {
            name: rule.replace("A", "a" + field).replace("B", "b" + field).replace("C", "b" + other)
            for name, rule, field, other in [
                ("x", first, ".x", ".x"),
                ("y", second, ".y", ".x"),
                ("i", first, "[0]", "[0]"),
                ("j", second, "[1]", "[0]"),
            ]
        }
        field = random.choice(FIELDS if choices is BY_FIELD else FIELDS[:2])
        made = f"lambda v: (v % 11, T(v % 4, {field}))"
        source = f"{FORMS[form]}\nmake = {made}\nmerge = {form}\nf = make, merge".format(**parts)
        make, merge = define(source, namedtuple=namedtuple, dataclass=dataclass)
        values = random.choices(range(1000), k=1100)
        merged_in_python.clear()
        with mr.options(check_merges=False):  # one partition is merged from left to right
            found = mr.from_items(values, partitions=1).map(make).reduce_by_key(merge, 1).collect()
        expected = in_plain_python(merge, list(map(make, values)))
        assert exact(sorted(found, key=lambda pair: pair[0])) == exact(expected), source
        assert choices is OTHERS or sum(merged_in_python) < 100, source


class Tally:
    def __init__(self, word):
        self.count, self.words, self.least = 1, [word], word

    def merge(self, other):
        self.count += other.count
        self.words = self.words + other.words
        if other.least < self.least:
            self.least = other.least
        return self


def test_instances_reach_a_merge_a_group_and_a_store_whole(executor):
    words = [str(n * n % 1009) for n in range(5000)]
    tallies = mr.from_items(words, partitions=2).map(lambda word: (len(word), Tally(word)))
    pairs = [(len(word), Tally(word)) for word in words]
    merged = sorted(tallies.reduce_by_key(Tally.merge).collect())
    assert exact(merged) == exact(in_plain_python(Tally.merge, pairs))
    counts = tallies.group_by_key().map_values(lambda group: sum(t.count for t in group))
    assert sorted(counts.collect()) == [(key, total.count) for key, total in merged]
    assert exact(tallies.cache().collect()) == exact(pairs)


def test_a_result_that_the_merge_drops_may_still_raise():
    def merge(a, b):
        try:
            _ = a[0] | b[0]
            kept = a[0]
        except TypeError:
            kept = b[0]
        return kept, a[1] + b[1]

    pairs = mr.from_items(range(3000), partitions=1).map(lambda v: (v % 2, (v / 2, 1)))
    assert sorted(pairs.reduce_by_key(merge).collect()) == [(0, (1499, 1500)), (1, (1499.5, 1500))]
