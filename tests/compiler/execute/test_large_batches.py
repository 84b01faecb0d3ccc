"""The ways of working that only batches of many rows take, against the interpreter."""

import math
import string
from random import Random

import pytest

import nbmapreduce as mr
from nbmapreduce.compiler.execute import columnar, loops
from nbmapreduce.compiler.tree import TooLarge
from tests.compiler.harness import compare, define, run

FLOATS = [0.0, -0.0, 1.5, -1.5, 2.0, math.inf, -math.inf, 1e300]


def texts(alphabet, shortest=0):
    random = Random(0)
    return ["".join(random.choices(alphabet, k=random.randint(shortest, 90))) for _ in range(300)]


@pytest.mark.parametrize("alphabet", ["ab 0?@\x7f\0", "aé日 "])
@pytest.mark.parametrize("run_length", [50, 1 << 18])
@pytest.mark.parametrize(
    ("start", "turn"),
    [
        ("{}", "a[c] = a.get(c, 5) + 3"),
        ("{}", "if c in a: a[c] += 2\n  else: a[c] = -7"),
        ("{}", "a[c] += 1"),
        ("{'a': 1}", "a[c] = a.get(c, 0) + 1"),
        ("{}", "a[c] = a.get(c, 0) + 2**61"),
        ("{}", "a[c] = a.get(c, 0.5) + 1.0"),
        ("collections.Counter()", "a[c] -= 1"),
        ("collections.defaultdict(int)", "a[c, c == 'a'] += 1"),
        ("collections.defaultdict(float)", "a[c] += 1"),
        ("collections.Counter()", "a['low' if c < 'a' else 'a' if c == 'a' else c] += 1"),
        ("[]", "if c != ' ': a.append('vowel' if c in 'aé' else 'other')"),
        ("'start'", "a = {('start', 'a'): 'é', ('é', 'a'): ''}.get((a, c), 'start')"),
        ("''", "a = max(a, 'xyé'[len(a) - ord(c) % 4])"),
        ("0", "a += len(set(x[:ord(c) % 9]))"),
    ],
)
def test_a_loop_over_many_letters(start, turn, run_length, alphabet, monkeypatch):
    monkeypatch.setattr(loops, "RUN", run_length)
    function = define(f"def f(x):\n a = {start}\n for c in x:\n  {turn}\n return a")
    assert compare([("map", function)], texts(alphabet), tiers=["kernels"])["kernels"]


@pytest.mark.parametrize(
    "source",
    [
        "sorted(x)",
        "sorted(x, reverse=True)",
        "sorted(x, key=lambda item: item[0], reverse=True)",
        "sorted(x, key=lambda item: (item[1], item[0]))",
        "min(x), max(x)",
        "max(x, key=lambda item: (item[1], item[0]))",
        "x[0] < x[1], x[0] >= x[1], x[0] == x[1], x[0] != x[1]",
    ],
)
def test_tuples_with_floats_are_ordered_field_by_field_and_ties_stay_in_place(source):
    random = Random(1)
    records = [
        [(random.choice(FLOATS), random.choice("ab"), random.choice([0, 2**62])) for _ in range(n)]
        for n in random.choices([0, 4, 5, 6], k=400)
    ]
    assert compare([("map", define(f"lambda x: ({source})"))], records)["kernels"] > 250


def test_a_batch_is_cut_before_its_lists_become_too_large(monkeypatch):
    evaluate, refused = columnar.evaluate, []

    def noting(body, records, *rest):
        try:
            return evaluate(body, records, *rest)
        except TooLarge:
            refused.append(records.size)
            raise

    monkeypatch.setattr(columnar, "evaluate", noting)
    function = define("lambda x: sum([i for i, c in enumerate(x) if c == 'a'])")
    result = run(None, [("map", function)], ["ab" * 100 + str(n) for n in range(60_000)])
    assert result.records == [9900] * 60_000 and result.tiers["kernels"] == 60_000
    assert len(refused) <= 2


def test_each_task_compiles_with_what_its_earlier_steps_have_set(inline, monkeypatch):
    monkeypatch.setattr(string, "first_seen", 0, raising=False)

    def set_up(numbers):
        numbers = list(numbers)
        string.first_seen = numbers[0]
        return numbers

    shifted = mr.from_items(range(24_000), 4).map_partitions(set_up)
    assert shifted.map(lambda n: n - string.first_seen).collect() == [*range(6000)] * 4
