"""The code that runs is the function's own, whatever else stands on its line or in its file."""

import nbmapreduce as mr
from tests.introspect.test_source import NUMBERS, run_cell


def test_lambdas_of_one_statement_are_told_apart(executor):
    double, negate, shift = lambda x: x * 2, lambda x: -x, (lambda k: lambda x: x + k)(5)
    numbers = mr.from_items(NUMBERS, 2).map(negate).map(shift).map(double)
    assert numbers.collect() == [(5 - x) * 2 for x in NUMBERS]


def test_lambdas_of_statements_on_one_line_are_told_apart(executor):
    cell = run_cell(
        """
        import math
        d = mr.from_items(NUMBERS, 2)
        a = d.filter(lambda x: x % 2 == 0); b = d.filter(lambda x: x > 19000)
        half = lambda x: x // 2; root = lambda x: math.isqrt(x); c = d.map(lambda x: root(x))
        low = lambda a, b: min(a, b); high = lambda a, b: max(a, b); add = lambda a, b: a + b
        count = lambda k, vs: [(k, len(vs))]; total = lambda k, vs: [(k, sum(vs))]
        same = lambda x: [(0, x)]; parity = lambda x: [(x % 2, x)]
        """,
        "<statements on one line>",
    )
    assert (cell["a"].count(), cell["b"].count()) == (10_000, 999)
    assert cell["c"].collect() == [int(x**0.5) for x in NUMBERS]
    pairs = cell["d"].flat_map(cell["parity"])
    assert dict(pairs.reduce_by_key(cell["high"]).collect()) == {0: 19_998, 1: 19_999}
    sums = {0: sum(NUMBERS[::2]), 1: sum(NUMBERS[1::2])}
    assert dict(pairs.reduce_by_key(cell["add"]).collect()) == sums
    assert dict(cell["d"].map_reduce(cell["parity"], cell["total"]).collect()) == sums
