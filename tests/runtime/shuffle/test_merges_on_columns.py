"""Merges on columns give what the function gives from left to right, and really do run there."""

import copy
import heapq
import random
from collections import Counter, defaultdict
from functools import reduce

import numpy as np
import pyarrow as pa
import pytest

import nbmapreduce as mr
from nbmapreduce.compiler.merges import known_merge, known_step
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, Rows
from nbmapreduce.records.grouping import group_keys
from nbmapreduce.runtime.shuffle.aggregates import accumulate, aggregate
from nbmapreduce.runtime.shuffle.fold import Aggregator
from tests.compiler.harness import define


def function(source):
    if "return" in source:
        source = "def f(a, b):\n    " + source.replace("\n", "\n    ")
    return define(source, Counter=Counter, np=np, heapq=heapq, TWO=2)


def exact(value):
    """Types, signs of zero and the order of dicts count. A set has no order."""
    if isinstance(value, set | frozenset):
        return type(value), sorted(map(repr, value))
    if isinstance(value, list | tuple):
        return type(value), list(map(exact, value))
    if isinstance(value, dict):
        return type(value), getattr(value, "default_factory", None), exact(list(value.items()))
    return type(value), repr(value.tolist() if isinstance(value, np.ndarray) else value)


def some(rng, make):
    return [make(rng) for _ in range(rng.randrange(4))]


def word(rng):
    return "".join(rng.choices("abé", k=rng.randrange(3)))


def counts(rng, least=1):
    return {key: rng.randint(least, 3) for key in some(rng, word)}


VALUES = {
    "int": lambda r: r.randint(-5, 5),
    "positive": lambda r: r.randint(1, 5),
    "huge": lambda r: r.choice([2**62, -(2**63), 1]),
    "bool": lambda r: r.random() < 0.3,
    "float": lambda r: r.choice([0.0, -0.0, 0.1, 1e16, r.random()]),
    "nan": lambda r: r.choice([float("nan"), 1.0]),
    "text": word,
    "maybe": lambda r: r.choice([None, 1]),
    "list": lambda r: some(r, word),
    "set": lambda r: set(some(r, lambda r: (word(r), r.randrange(2)))),
    "frozenset": lambda r: frozenset(some(r, word)),
    "dict": counts,
    "floats": lambda r: {r.randrange(4): r.choice([-0.0, 0.1, 0.7])},
    "counter": lambda r: Counter(counts(r)),
    "debts": lambda r: Counter(counts(r, -2)),
    "defaultdict": lambda r: defaultdict(int, counts(r, -2)),
    "postings": lambda r: defaultdict(list, {word(r): some(r, word)}),
    "nested": lambda r: {key: Counter(counts(r)) for key in some(r, word)},
    "pair": lambda r: (r.random(), r.randrange(9)),
    "triple": lambda r: (r.randrange(3), r.randrange(3), word(r)),
    "tagged": lambda r: ({word(r)}, 1),
    "two": lambda r: [r.randrange(9), r.randrange(9)],
    "matrix": lambda r: [[r.random(), 1.0], [r.random(), -0.0]],
    "centroid": lambda r: ([r.random(), r.random()], 1),
    "scores": lambda r: some(r, lambda r: (word(r), r.choice([0.0, -0.0, 1.5]))),
    "digits": lambda r: set(r.sample(range(9), 8)),
    "row": lambda r: {"n": r.randrange(9), "top": r.randrange(9), "id": r.randrange(99)},
    "vector": lambda r: np.array([r.random(), -0.0]),
    "located": lambda r: (np.array([r.randrange(9), 1]), 1),
}
EACH_ENTRY = "for k, v in b.items():\n    "

# Each is tried on every kind of value, and must take the columns for the kinds named.
MERGES = {
    "lambda a, b: a + b": "int float text list counter vector",
    "a += b\nreturn a": "int list counter vector",
    "np.add": "vector",
    "operator.or_": "bool set frozenset dict counter defaultdict",
    "a |= b\nreturn a": "set dict counter",
    "set.union": "set",
    "lambda a, b: a.union(b)": "set frozenset",
    "lambda a, b: {**a, **b}": "dict row nested",
    "a.update(b)\nreturn a": "set dict counter debts defaultdict",
    "c = a.copy()\nc.update(b)\nreturn c": "set counter",
    "c = dict(a)\nc.update(b)\nreturn c": "dict",
    "a.extend(b)\nreturn a": "list",
    "for x in b:\n    a.append(x)\nreturn a": "list",
    "for x in b:\n    a.add(x)\nreturn a": "set",
    "lambda a, b: a & b": "set frozenset digits",
    "lambda a, b: a.intersection(b)": "set digits",
    "lambda a, b: [x + y for x, y in zip(a, b)]": "two matrix",
    "lambda a, b: tuple(max(x, y) for x, y in zip(a, b))": "pair triple",
    "lambda a, b: tuple(map(operator.add, a, b))": "pair triple",
    "lambda a, b: [a[i] + b[i] for i in range(len(a))]": "two",
    "lambda a, b: [[x + y for x, y in zip(p, q)] for p, q in zip(a, b)]": "matrix",
    "lambda a, b: ([x + y for x, y in zip(a[0], b[0])], a[1] + b[1])": "centroid",
    "for i in range(len(a)):\n    a[i] += b[i]\nreturn a": "two",
    "for i, x in enumerate(b):\n    a[i] = min(a[i], x)\nreturn a": "two",
    "lambda a, b: sorted(a + b)": "list two scores",
    "lambda a, b: sorted(a + b, reverse=True)[:TWO]": "list two scores",
    "c = a + b\nreturn sorted(c, key=lambda s: s[1], reverse=True)[:3]": "scores",
    "lambda a, b: heapq.nlargest(1, a + b, key=lambda s: s[1])": "scores",
    "lambda a, b: heapq.nsmallest(2, a + b)": "list scores",
    "max": "int float text triple pair",
    "lambda a, b: min(a, b)": "int float text triple",
    "if b > a:\n    a = b\nreturn a": "int text",
    "lambda a, b: a": "int nested maybe",
    "lambda a, b: b": "int set",
    "lambda a, b: (a[0] + b[0], max(a[1], b[1]))": "pair located",
    "x, n = a\ny, m = b\nreturn x + y, n + m": "pair located",
    "x, n, _ = a\ny, m, _ = b\nreturn x + y, n + m": "",
    "lambda a, b: (a[0] | b[0], a[1] + b[1])": "tagged",
    "a[0].update(b[0])\nreturn a[0], a[1] + b[1]": "tagged",
    "lambda a, b: [a[0] + b[0], a[1] + b[1]]": "two",
    "a[0] += b[0]\na[1] += b[1]\nreturn a": "two",
    "a['n'] += b['n']\na['top'] = max(a['top'], b['top'])\nreturn a": "row",
    "lambda a, b: {'n': a['n'] + b['n'], 'top': b['top'], 'id': a['id']}": "row",
    "lambda a, b: {'top': b['top'], 'n': a['n'] + b['n'], 'id': a['id']}": "",
    "x = a[2]\nreturn a[0] + b[0], a[1] + b[1]": "",
    EACH_ENTRY + "a[k] = a.get(k, 0) + v\nreturn a": "dict counter debts row",
    EACH_ENTRY + "a[k] = a.get(k, 1) + v\nreturn a": "",
    EACH_ENTRY + "a[k] = max(a.get(k, 0), v)\nreturn a": "dict",
    EACH_ENTRY + "a[k] += v\nreturn a": "counter defaultdict postings",
    EACH_ENTRY + "a[k] = v\nreturn a": "dict counter",
    EACH_ENTRY + "a[k].extend(v)\nreturn a": "postings",
    EACH_ENTRY + "a.setdefault(k, Counter()).update(v)\nreturn a": "nested",
    EACH_ENTRY + "a.setdefault(k, {}).update(v)\nreturn a": "",
    EACH_ENTRY + "if k in a:\n        a[k] += v\n    else:\n        a[k] = v\nreturn a": "floats",
    "for k in b:\n    a[k] = a.get(k, 0) + b[k]\nreturn a": "dict",
}
STEPS = [
    ("operator.add", 0, "int bool float"),
    ("operator.add", 0.0, "int float"),
    ("operator.add", 1, ""),
    ("operator.add", [], "list"),
    ("operator.add", np.zeros(2), "vector"),
    ("max", 0, "int positive"),
    ("min", float("inf"), "int float"),
    ("lambda a, b: a + 1", 0, "text nested"),
    ("lambda a, b: (a[0] + b, a[1] + 1)", (0.0, 0), "int float"),
    ("x, y = b\nreturn a[0] + x, max(a[1], y)", (0, 0), "pair two"),
    ("a[0] += b\na[1] += 1\nreturn a", [0, 0], "int"),
    ("a[0] += b\na[1] += 1\nreturn a", (0, 0), ""),
    ("a['n'] += 1\na['sum'] += b\nreturn a", {"sum": 0, "n": 0}, "int float"),
    ("lambda a, b: [x + y for x, y in zip(a, b)]", [0, 0], "two"),
    ("lambda a, b: [x + y for x, y in zip(a, b)]", [0], ""),
    ("lambda a, b: sorted(a + [b])[:2]", [], ""),
    ("lambda a, b: a & b", set(), ""),
    ("lambda a, b: a + [b]", [], "int set"),
    ("a.append(b)\nreturn a", [], "text pair"),
    ("a.append(b)\nreturn a", [1], ""),
    ("a.add(b)\nreturn a", set(), "text triple float"),
    ("lambda a, b: a | {b}", set(), "text"),
    ("a.update(b)\nreturn a", set(), "list set"),
    ("a.update(b)\nreturn a", Counter(), "list dict counter"),
    ("a.update(b)\nreturn a", {}, "dict counter"),
    ("a[b] += 1\nreturn a", Counter(), "text int"),
    ("a[b] += 1\nreturn a", {}, ""),
    ("a[b] = a.get(b, 0) + 1\nreturn a", {}, "text triple"),
    ("a[b[1]] = a.get(b[1], 0) + b[0]\nreturn a", {}, "pair"),
    ("a[b[0]].append(b[2])\nreturn a", defaultdict(list), "triple"),
    (EACH_ENTRY + "a[k] = a.get(k, 0) + v\nreturn a", {}, "dict"),
    (EACH_ENTRY + "a[k] += v\nreturn a", defaultdict(float), ""),
]


def check(f, on_columns, start, expected_kinds):
    taken = set()
    for kind, make in VALUES.items():
        rng = random.Random(kind)
        keys = [rng.randrange(5) for _ in range(40)] + list(range(5, 12)) * (kind != "bool")
        values, groups = [make(rng) for _ in keys], group_keys(Rows(keys))
        array = codec.encode_native([values[0], *values], transient=True)[1:]
        if (totals := on_columns(groups, array)) is not None:
            taken.add(kind)
            for key, total in zip(groups.keys.rows(), codec.decode(totals), strict=True):
                members = [value for k, value in zip(keys, values, strict=True) if k == key]
                expected = reduce(f, map(copy.deepcopy, start + members))
                assert exact(total) == exact(expected), kind
    assert taken >= set(expected_kinds.split())


@pytest.mark.parametrize(("source", "kinds"), MERGES.items())
def test_a_known_merge_gives_pythons_totals(source, kinds):
    known = known_merge(f := function(source))
    check(f, lambda groups, array: aggregate(known, groups, array), [], kinds)


@pytest.mark.parametrize(("source", "zero", "kinds"), STEPS)
def test_a_known_step_gives_pythons_totals(source, zero, kinds):
    known = known_step(f := function(source))
    check(f, lambda groups, array: accumulate(known, zero, groups, array), [zero], kinds)


@pytest.mark.parametrize(
    "source",
    [
        "lambda a, b: b + a",
        "lambda a, b: a + 1",
        "lambda a, b: a + b + b",
        "lambda a, b: (a[1] + b[1], a[0] + b[0])",
        "lambda a, b: (a + b,)",
        "lambda a, b: a.update(b)",
        "c = a\nc.update(b)\nreturn a",
        "a.update(b)\na.update(b)\nreturn a",
        "c = dict(a)\nreturn a",
        "b.update(a)\nreturn b",
        "a.append(b)\nreturn a",
        "lambda a, b: [y + x for x, y in zip(a, b)]",
        "lambda a, b: [x + y for x, y in zip(a, b) if x]",
        "lambda a, b: ([x + y for x, y in zip(a[0], b[1])], a[1])",
        "lambda a, b: ([a[0][i] + b[0][i] for i in range(len(a[1]))], a[1])",
        "for i in range(len(a)):\n    a[0] += b[0]\nreturn a",
        "for i, x in enumerate(b):\n    a.append(x)\nreturn a",
        "for i, x in enumerate(a):\n    a[i] += x\nreturn a",
        "lambda a, b: sorted(a + b)[:-1]",
        "lambda a, b: sorted(a + b)[1:]",
        "lambda a, b: sorted(a + b, key=lambda s: a[0])",
        "lambda a, b: (a + b)[:2] + b",
        "max = min\nreturn max(a, b)",
        EACH_ENTRY + "a[v] = k\nreturn a",
        EACH_ENTRY + "a[k] += 1\nreturn a",
        EACH_ENTRY + "a['n'] += v\nreturn a",
        EACH_ENTRY + "a[k] += v\n    print(k)\nreturn a",
    ],
)
def test_look_alikes_are_not_known(source):
    assert known_merge(function(source)) is None


@pytest.fixture
def merged_in_python(monkeypatch):
    """How many values each call gave to the function itself."""
    sizes, original = [], Aggregator._in_python

    def counted(self, groups, values, fold):
        sizes.append(len(values))
        return original(self, groups, values, fold)

    monkeypatch.setattr(Aggregator, "_in_python", counted)
    return sizes


def pairs_of(kind, count=6000):
    rng = random.Random(0)
    return [(int(rng.paretovariate(0.3)) % 900, VALUES[kind](rng)) for _ in range(count)]


def in_plain_python(f, pairs, start=()):
    groups = defaultdict(lambda: copy.deepcopy(list(start)))
    for key, value in copy.deepcopy(pairs):
        groups[key].append(value)
    return sorted((key, reduce(f, values)) for key, values in groups.items())


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("a.update(b)\nreturn a", "counter"),
        ("lambda a, b: (a[0] | b[0], a[1] + b[1])", "tagged"),
        ("lambda a, b: a if a[1] >= b[1] else b", "pair"),
        ("lambda a, b: max(a, b, key=lambda row: row['top'])", "row"),
        (
            "if a[0] == b[0]:\n    return a[0], a[1] + b[1], a[2]\nreturn b if b[0] > a[0] else a",
            "triple",
        ),
        ("lambda a, b: b + a", "text"),
    ],
)
def test_a_job_merges_on_columns(inline, merged_in_python, source, kind):
    f, pairs = function(source), pairs_of(kind)
    found = mr.from_items(pairs, partitions=1).reduce_by_key(f).collect()
    assert exact(sorted(found)) == exact(in_plain_python(f, pairs))
    assert sum(merged_in_python) < len(pairs) // 8


def test_floats_are_added_in_order_even_by_an_unknown_merge(inline):
    f, pairs = function("lambda a, b: (b[0] + a[0], b[1])"), pairs_of("pair")
    found = mr.from_items(pairs, partitions=1).reduce_by_key(f).collect()
    assert sorted(found) == in_plain_python(f, pairs)


def test_an_error_in_a_merge_is_the_functions_own(inline):
    f = function("lambda a, b: a if 1 / (a - 7777) >= 1 / (b - 7777) else b")
    pairs = [(n % 3, n) for n in range(9000)]
    with pytest.raises(mr.JobError, match="(?s)ZeroDivisionError.*7777"):
        mr.from_items(pairs, partitions=1).reduce_by_key(f).collect()


def test_totals_that_begin_as_columns_can_be_shuffled_saved_and_written(
    executor, merged_in_python, tmp_path
):
    step, merge = function("a[b] += 1\nreturn a"), function("a.update(b)\nreturn a")
    pairs = pairs_of("text", 12_000)
    expected = in_plain_python(step, pairs, [Counter()])
    totals = mr.from_items(pairs, partitions=3).aggregate_by_key(Counter(), step, merge, 1)
    assert exact(totals.collect()) == exact(expected)
    assert not merged_in_python
    totals.save("totals")
    assert exact(mr.load("totals").collect()) == exact(expected)
    totals.values().write_jsonl(tmp_path / "out")
    assert mr.read_jsonl(tmp_path / "out").collect() == [dict(total) for _, total in expected]


def test_sets_are_stored_as_pickles():
    column = Column(codec.encode_native([(1, {2})], transient=True))
    assert column.array_to_store(set()).type == codec.encode([(1, {2})]).type != column.array().type
    assert column.array().type.field(0).type == pa.int64()


@pytest.mark.parametrize(
    ("verb", "source"),
    [
        ("map_values", "def f(v):\n    t = 0\n    for x in v:\n        t += x\n    return t"),
        ("map", "lambda kv: (kv[0], max(kv[1]))"),
    ],
)
def test_groups_that_are_only_added_up_are_combined(inline, monkeypatch, verb, source):
    monkeypatch.setattr("nbmapreduce.plan.strategies.by_key.SUMMARISE_BYTES", 0)
    pairs = pairs_of("int")
    groups = mr.from_items(pairs, partitions=2).group_by_key()
    totals = getattr(groups, verb)(define(source))
    assert "combine" in str(totals.explain())
    found = totals.collect()
    assert sum(len(values) for _, values in groups.collect()) == len(pairs)
    with mr.options(compile=False):
        assert found == getattr(groups, verb)(define(source)).collect()
