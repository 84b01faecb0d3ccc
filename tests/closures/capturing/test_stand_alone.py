"""A function that is declared again is not captured or analysed again, unless it may differ."""

import pytest

from nbmapreduce.api.dataset import declare
from nbmapreduce.closures import capture


def loaded(function):
    closure = capture(function, "map")
    return closure.load({blob.id: blob.data for blob in closure.blobs}.__getitem__)


def test_the_same_lambda_is_captured_and_analysed_once():
    first, second = (lambda x: x + 1 for _ in range(2))
    assert capture(first, "map") is capture(second, "map")
    assert declare.step("map", first).analysis is declare.step("map", second).analysis
    assert declare.step("filter", first).analysis is not declare.step("map", first).analysis


def test_the_same_code_with_another_helper_is_analysed_anew():
    def calling(helper):
        return declare.step("map", lambda x: helper(x)).analysis

    assert calling(abs).pure
    assert not calling([].append).pure


@pytest.mark.parametrize("make", [lambda n: lambda x: x + n, lambda n: lambda x, n=n: x + n])
def test_the_same_code_with_another_value_is_captured_anew(make):
    assert [loaded(make(n))(10) for n in (1, 2)] == [11, 12]


def test_a_built_in_that_is_shadowed_later_is_noticed():
    variables = {"__name__": "__main__"}
    function = eval("lambda x: abs(x)", variables)
    assert loaded(function)(-2) == 2
    variables["abs"] = str
    assert loaded(function)(-2) == "-2"
