"""What compiles, what must not, and what stays the same when it does."""

import collections
import json
import operator
import pickle
import subprocess
import sys
import textwrap
import unicodedata
import urllib.parse
from pathlib import Path

import pytest

import nbmapreduce as mr
from nbmapreduce import compiler
from nbmapreduce.closures import capture
from nbmapreduce.records.batch import BATCH_BYTES, MAX_ROWS, Pairs
from tests.compiler.harness import compare, define, run

LINES = ["the cat", "", "Ünï cödé  x", "a,b 3", " 12 "] * 4


@pytest.mark.parametrize(
    ("kind", "function", "records"),
    [
        ("flat_map", str.split, LINES),
        ("map", int, ["1", "-2", "x", " 3"]),
        ("map", len, LINES),
        ("map", define("lambda s: s.translate(str.maketrans('a', 'b', ', '))"), LINES),
        ("filter", str.strip, LINES),
        ("map", urllib.parse.unquote, ["a%20b", "%"]),
        ("map", define("lambda s: u.normalize('NFKD', s).split()", u=unicodedata), LINES),
        ("map", json.loads, ['{"a": 1}', "NaN", "{"]),
        ("map", operator.itemgetter("b", "a"), [{"a": 1, "b": "x"}]),
        ("map", {"the cat": 1}.get, LINES),
        ("map_values", sorted, [("a", [3, 1, 2]), ("b", [])]),
        ("map_values", sum, [("a", [2**62, 2**62]), ("b", [])]),
        ("flat_map_values", str.split, [(1, "a b"), (2, "")]),
        ("keys", None, [("a", 1), "no"]),
        ("pair_mapper", define("def f(k, v):\n    yield k, sum(v) / len(v)"), [("a", [1, 2])]),
        ("path_mapper", define("lambda path, line: [(w, path) for w in line.split()]"), LINES),
        ("map", define("lambda x, k=3: x * k"), [1, 2**62]),
        ("map", define("lambda x: x * cfg.k", cfg=collections.namedtuple("C", "k")(2)), [1]),
        (
            "map",
            define("def f(s):\n    if m := re.search(r'(\\d+)', s):\n        return m[1]"),
            LINES,
        ),
        (
            "flat_map",
            define(
                "def f(line):\n    out = []\n    for w in line.split():\n"
                "        if w != 'cat':\n            out.append((w, 1))\n    return out"
            ),
            LINES,
        ),
    ],
)
def test_everyday_functions_run_on_the_kernels(kind, function, records):
    assert compare([(kind, function)], records)["kernels"] > 0


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("lambda x: seen.append(x)", "calls the method `append`"),
        ("lambda x: counts[x]", "captured defaultdict"),
        ("lambda x: (y for y in x)", "uses `(y for y in x)`"),
        ("lambda x: id(x)", "calls `id`"),
        ("def f(x):\n    print(x)\n    return x", "always calls `print`"),
        ("def f(x):\n    return f(x - 1) if x else 0", "recursively"),
        (
            "def f(x):\n    try:\n        return int(x)\n    except:\n        seen.append(x)",
            "append",
        ),
        (
            "def f(x):\n    a = b = []\n    a.append(x)\n    return b",
            "changes `a`, which something else may hold",
        ),
    ],
)
def test_the_reason_for_not_compiling_is_a_sentence(source, reason):
    function = define(source, seen=[], counts=collections.defaultdict(int))
    analysis = compiler.analyse("map", function)
    assert analysis.tier != "kernels" and not analysis.pure
    assert reason in analysis.reason


def test_a_function_without_source_runs_between_compiled_steps():
    chain = [("flat_map", str.split), ("map", eval("lambda w: w[::-1]")), ("map", len)]
    assert "no source" in compiler.analyse(*chain[1]).reason
    found = run("kernels", chain, ["ab c"])
    assert (found.records, found.tiers) == ([2, 1], {"kernels": 3, "fused": 2})


def test_lambdas_that_share_a_line_are_told_apart():
    first, second, inner = define("(lambda x: x + 1, lambda x: x + 2, (lambda k: lambda x: k)(7))")
    assert [run("kernels", [("map", f)], [0]).records for f in (first, second, inner)] == [
        [1], [2], [7]
    ]  # fmt: skip
    assert {compiler.analyse("map", f).tier for f in (first, second, inner)} == {"kernels"}


def test_a_shadowed_builtin_is_not_the_builtin():
    function = define("lambda x: sum(x)", sum=max)
    assert run("kernels", [("map", function)], [[1, 2]]).records == [2]
    assert compiler.reducer_uses(define("lambda k, v: sum(v)", sum=sorted)) is None
    assert compiler.reducer_uses(define("lambda sum, v: sum(v)")) is None


def test_source_that_has_changed_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("f = lambda x: x + 2\n")
    exec(compile("f = lambda x: x + 1\n", str(path), "exec"), namespace := {})
    assert "no source" in compiler.analyse("map", namespace["f"]).reason


def test_an_analysis_does_not_hold_captured_tables():
    function = define("lambda x: x in table", table=set(range(100_000)))
    assert len(pickle.dumps(compiler.analyse("filter", function))) < 2000


def test_sorting_by_a_text_too_long_to_repeat_for_every_item():
    function = define("lambda xs: sorted(xs, key=lambda x: (text, x))", text="x" * 2**20)
    assert compare([("map", function)], [[2, 1]] * 20, tiers=["kernels"])["kernels"] > 0


def test_one_odd_record_costs_only_itself():
    found = run("kernels", [("map", define("lambda s: int(s) * 2"))], ["1"] * 99 + ["x", "٣"])
    assert found.records == [2] * 99 + [6]
    assert found.tiers == {"kernels": 100, "fused": 1}


@pytest.mark.parametrize(("tier", "bad"), [("kernels", [""]), ("fused", [])])
def test_side_effects_happen_once_for_each_record(tier, bad, capsys):
    source = """def f(s):
        mr.increment("seen")
        try:
            yield s, int(s)
        except ValueError:
            print("bad", s)
            yield s, 1 // len(s)"""
    found = run(tier, [("mapper", define(source))], ["1", "x", *bad, "2"], skipping=bool(bad))
    assert found.records == [("1", 1), ("x", 1), ("2", 2)]
    assert found.counters == {"seen": 3 + len(bad)}
    assert capsys.readouterr().out == "bad x\n" + "bad \n" * len(bad)
    assert found.tiers[tier] > 0 and [error[-1] for error in found.errors] == ["row 2"] * len(bad)


def test_objects_with_their_own_operators_are_called_once():
    class Tally(int):
        calls = 0

        def __add__(self, other):
            Tally.calls += 1
            return 0

    run("kernels", [("map", define("lambda x: 1 // (x + 1)"))], [Tally()] * 3, form="objects")
    assert Tally.calls == 3


@pytest.mark.parametrize("source", ["sum", "lambda v: sum(x for x in v)"])
def test_objects_that_add_in_place_are_summed_once(source):
    class Total:
        n = 1

        def __radd__(self, other):
            self.n += getattr(other, "n", 0)
            return self

        __add__ = __radd__

    groups = [[Total(), Total()] for _ in range(10)]
    found = run("kernels", [("map", define(source))], groups, form="objects")
    assert [total.n for total in found.records] == [2] * 10


def test_rows_do_not_share_a_list_that_python_would_make_afresh():
    source = "def f(s):\n    for w in s.split():\n        yield list(s), [0] * 2"
    (a, b), (c, d) = run("kernels", [("mapper", define(source))], ["x y"]).records
    assert a is not c and b is not d


@pytest.mark.parametrize(
    ("source", "records"),
    [
        ("lambda s: [json.loads(s)['t'] for _ in s]", ['{"t": []}']),
        ("lambda p: [list(p[0] or p[1]) for _ in range(p[2])]", [("ab", (), 3), ("", (1,), 3)]),
        (
            "def f(p):\n    x = p[0] or p[1]\n    return [list(x) for _ in p]",
            [("a", ()), ("", (1,))],
        ),
    ],
)
def test_turns_of_a_loop_do_not_share_a_list_that_each_one_makes(source, records):
    for form in "arrow", "objects":
        found = run("kernels", [("flat_map", define(source))], records, form)
        assert found.tiers["kernels"] == len(records)
        assert len(set(map(id, found.records))) == len(found.records) > len(records)


@pytest.mark.parametrize("item", ["float(s)", "float('nan')", "(float('nan'), s)"])
def test_each_nan_that_a_loop_makes_is_its_own(item):
    function = define(f"lambda s: len({{{item} for _ in s}})")
    assert run("kernels", [("map", function)], ["nan"]).records == [3]


def test_a_private_name_means_what_its_class_makes_of_it():
    source = "class C:\n    def m(self):\n        return lambda x: x + __k\nf = C().m()"
    function = define(source, __k=1, _C__k=2)
    assert run("kernels", [("map", function)], [0]).records == [2]


@pytest.mark.parametrize("edited", ["s.lower() * 3", "s.lower() * 2.0", "s.upper() * 2"])
def test_a_helper_that_differs_in_the_task_is_not_compiled_from_the_old_source(edited):
    function = define("lambda s: helper(s)", helper=define("lambda s: s.lower() * 2"))
    analysis = compiler.analyse("map", function)
    analysis.translation("map", function)
    function.__globals__["helper"] = define(f"lambda s: {edited}")
    assert "lower" not in repr(analysis.translation("map", function).body)


def test_a_shipped_function_still_matches_its_analysis():
    function = define("def f(s):\n    'Doc.'\n    return [w in {'a', 'b', 1.0} for w in s if w]")
    closure = capture(function, "map")
    blobs = {blob.id: blob.data for blob in closure.blobs}
    analysis = pickle.loads(pickle.dumps(compiler.analyse("map", function)))
    assert analysis.translation("map", closure.load(blobs.__getitem__)).body


@pytest.mark.parametrize("method", ["search", "match", "fullmatch"])
@pytest.mark.parametrize(
    "pattern",
    ["a.b", "(a)[b ]a$", "(?i)k1", r"b+(a\b) 1", "(?s)ab.?", "^abab|1", "ab aB", "a(?i:b)"],
)
def test_rare_matches_are_found_among_many_lines(pattern, method):
    odd = [
        "aéb",
        "\u212a1",
        "K1",
        "aba\n",
        "ab\n",
        "ba 1",
        "ab aB",
        "aB",
        "a b",
        "ab",
        "a",
        "",
        "b",
    ]
    function = define(f"lambda s: re.{method}({pattern!r}, s)")
    assert compare([("filter", function)], ["zzz"] * 100 + odd)["kernels"] > 0
    assert compare([("filter", function)], ["", "z"])["kernels"] > 0


def test_what_an_if_keeps_records_from_is_not_worked_out_for_them():
    source = "def f(n):\n    if n < 9:\n        for i in range(n):\n            yield 2**n"
    assert run("kernels", [("mapper", define(source))], [3, 10**15]).records == [8] * 3


def test_a_step_leaves_the_kernels_when_its_data_makes_them_a_loss():
    source = "lambda d: 'c' in d and d['b'] > 3"
    rows = [{"b": n % 7, "c": 1} for n in range(2 * MAX_ROWS)]
    found = run(None, [("filter", define(source))], rows, form="objects", keep=False)
    assert found.tiers["fused"] >= len(rows) // 2


def test_a_mapper_must_give_pairs_in_every_tier():
    function = define("def f(s):\n    yield s, 1\n    if not s:\n        yield s")
    compare([("mapper", function)], LINES, emits_pairs=True)


def test_the_fused_loop_feeds_two_columns_and_bounds_an_endless_generator(inline):
    function = define("def f(x):\n    while True:\n        yield x, 1")
    with compiler.forcing("fused"):
        assert mr.from_items([7]).flat_map(function).take(2) == [(7, 1)] * 2
    found = run("fused", [("map", define("lambda x: (id(x), x)"))], [1, 2])
    assert isinstance(found.batches[0], Pairs) and found.tiers == {"fused": 2}


@pytest.mark.parametrize(
    ("kind", "source", "total"),
    [("flat_map", "lambda n: range(n)", 2_000_000), ("map", "lambda n: 'x' * (n * 20)", 1000)],
)
def test_a_step_that_multiplies_its_input_gives_bounded_batches(kind, source, total):
    batches = run("kernels", [(kind, define(source))], [2000] * 1000, keep=False).batches
    assert sum(map(len, batches)) == total
    assert all(len(b) <= 2 * MAX_ROWS and b.memory() <= 8 * BATCH_BYTES for b in batches)


@pytest.mark.parametrize("tier", ["kernels", "fused"])
@pytest.mark.parametrize(
    ("verb", "source"),
    [("map", "lambda s: (int(s), 1)"), ("flat_map", "def f(s): yield int(s), 1")],
)
def test_take_need_not_meet_a_later_bad_record(inline, tier, verb, source):
    texts = mr.from_items(["", "", "1", "1", "1", "x"], partitions=1).filter(len)
    numbers = getattr(texts, verb)(define(source))
    with compiler.forcing(tier):
        assert numbers.take(3) == [(1, 1)] * 3
        with pytest.raises(mr.JobError, match="(?s)invalid literal.*'x'"):
            numbers.collect()


@pytest.mark.parametrize(
    ("body", "uses"),
    [
        ("yield k, sum(v) / len(v)", {"sum", "len"}),
        ("yield k", set()),
        ("yield k, sum(v, 1)", None),
        ("yield k, max(v), v", None),
        ("sum = max; yield sum(v)", None),
        ("yield locals()", None),
        ("yield k, len(list(v))", {"len"}),
        ("t = 0\n    for x in v: t = t + x\n    yield k, t", {"sum"}),
        ("t = 0.1\n    for x in v: t += x\n    yield k, t", None),
        ("t = 0\n    for x in v: t += x\n    yield x, t", None),
        ("t = 0\n    for x in v: t += 1\n    yield k, t", None),
    ],
)
def test_known_reducers(body, uses):
    assert compiler.reducer_uses(define(f"def f(k, v):\n    {body}")) == uses


@pytest.mark.parametrize(
    ("source", "fields"),
    [
        ("lambda r: (r['a'], r.get('b', 0))", {"a", "b"}),
        ("lambda r: (r['a'], r)", None),
        ("lambda r: len(r)", None),
        ("lambda r: r[key]", None),
    ],
)
def test_the_fields_that_a_step_reads(source, fields):
    assert compiler.analyse("map", define(source, key="a")).fields == fields


def test_workers_run_the_kernels(cluster):
    def double(x):
        return 2 * x

    assert (
        mr.from_items(range(20_000), partitions=2).map(lambda x: double(x) + 1).sum() == 4 * 10**8
    )
    assert "kernels" in str(mr.from_items([1]).map(lambda x: double(x)).explain())


def test_the_kernels_leave_pandas_unimported():
    script = """
        import sys
        from nbmapreduce.records.lazy_pandas import defer_pandas
        defer_pandas()
        from tests.compiler import test_differential
        for seed in range(2):
            test_differential.test_all_tiers_give_the_same_values_types_errors_and_counters(seed)
        assert "pandas" not in sys.modules
    """
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, cwd=root)
