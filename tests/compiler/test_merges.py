"""Merges that go through a fixed range of positions, or some names."""

import pytest

from nbmapreduce.compiler.merges import known_merge
from nbmapreduce.runtime.shuffle.aggregates import aggregate
from tests.runtime.shuffle.test_merges_on_columns import check, function

MERGES = {
    "for i in range(2):\n    a[i] += b[i]\nreturn a": "two",
    "for i in range(1):\n    a[i] = max(a[i], b[i])\nreturn a": "two",
    "for i in range(3):\n    a[i] += b[i]\nreturn a": "",
    "for i in range(TWO):\n    for j in (1, 0):\n        a[i][j] += b[i][j]\nreturn a": "matrix",
    "for k in ('n', 'top'):\n    x = b[k]\n    a[k] += x\nreturn a": "row",
    "lambda a, b: [a[i] + b[i] for i in range(TWO)]": "two",
    "lambda a, b: [a[i] + b[i] for i in range(1)]": "",
}


@pytest.mark.parametrize(("source", "kinds"), MERGES.items())
def test_a_loop_over_fixed_keys_gives_pythons_totals(source, kinds):
    known = known_merge(f := function(source))
    check(f, lambda groups, array: aggregate(known, groups, array), [], kinds)


@pytest.mark.parametrize(
    "source",
    [
        "for i in (0, 0):\n    a[i] += b[i]\nreturn a",
        "for i in range(2):\n    a[i] += b[0]\nreturn a",
        "for i in range(2):\n    a[i] += i\nreturn a",
        "for i in range(10**9):\n    a[i] += b[i]\nreturn a",
        "lambda a, b: [a[i] + b[i] for i in (1, 0)]",
    ],
)
def test_look_alikes_are_not_known(source):
    assert known_merge(function(source)) is None
