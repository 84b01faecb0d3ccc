"""Looking at values that no float, or no type of Python's own, can stand for."""

import math
from collections import Counter
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")
HUGE = [10**400, Fraction(10**400, 3), Decimal("1e400")]


@pytest.mark.parametrize("huge", HUGE, ids=lambda huge: type(huge).__name__)
def test_a_number_too_large_for_a_float(huge):
    data = mr.from_items([1, huge, -huge], 1)
    with pytest.raises(mr.MapReduceError, match="too large for one. Give the edges"):
        data.histogram()
    assert (data.histogram([0, 2]).counts, data.histogram([0, 2]).left_out) == ([1], 2)
    assert data.histogram([0, 2, math.inf]).counts == [1, 1]
    found = data.describe()["value"]
    assert (found.min, found.max, found.mean, found.median) == (-huge, huge, None, None)
    with pytest.raises(mr.MapReduceError, match="edges that floats can hold"):
        data.histogram([0, huge])


@pytest.mark.parametrize(
    "values",
    [
        [np.timedelta64(n, "ns") for n in (1, 2, 2)],
        [np.timedelta64(n, "M") for n in (1, 2, 2)],
        [np.timedelta64(n, "D") for n in (1, 2, 2)],
        [np.timedelta64(n * 10**12, "D") for n in (1, 2, 2)],
        [np.datetime64(n, "ns") for n in (1, 2, 2)],
        [np.datetime64(f"{n}0000-01-01") for n in (1, 2, 2)],
    ],
    ids=lambda values: str(values[0]),
)
def test_numpys_times_keep_their_values(values):
    data = mr.from_items(values, 2)
    found = data.describe()["value"]
    assert (found.min, found.max, found.distinct, found.mean) == (values[0], values[1], 2, None)
    assert data.most_common() == Counter(values).most_common()
    assert data.head() == values and repr(data.head())
    advice = "Choose a unit" if isinstance(values[0], np.timedelta64) else "takes numbers"
    with pytest.raises(mr.MapReduceError, match=advice):
        data.histogram()


def test_every_kind_of_gap_is_missing():
    gaps = [None, math.nan, Decimal("sNaN"), pd.NA, pd.NaT, np.timedelta64("NaT", "ns")]
    data = mr.from_items([*gaps, np.longdouble(2)], 1)
    found = data.describe()["value"]
    assert (found.count, found.missing, found.mean) == (1, len(gaps), 2)
    assert data.histogram().left_out == len(gaps)


def test_a_mean_whose_total_is_too_large():
    assert mr.from_items([1.5e308] * 4, 2).describe()["value"].mean == 1.5e308


def test_no_estimate_is_made_from_hashes_that_coincide():
    moments = [np.timedelta64(n, "ns") for n in range(5000)]
    assert mr.from_items(moments, 1).describe()["value"].distinct is None


def test_a_refusal_names_the_line(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n" + "9" * 400 + "\n")
    with pytest.raises(mr.MapReduceError, match=r"a\.csv, line 3"):
        mr.read_csv(tmp_path / "a.csv", types=int).histogram(key="n")


@pytest.mark.parametrize("value", [Decimal("sNaN"), np.void(b"a")], ids=repr)
def test_most_common_refuses_what_counter_refuses(value):
    with pytest.raises(mr.MapReduceError, match=r"most_common cannot count .* with key="):
        mr.from_items([1, value], 1).most_common()


@pytest.mark.parametrize("moment", [17 * 10**17, 17 * 10**17 + 1, 10**30])
def test_large_ints_fall_on_their_own_side_of_an_edge(inline, moment):
    found = mr.from_items([moment - 1, moment, moment + 1, 2 * moment, 2 * moment + 1, None])
    assert found.histogram([0, moment, 2 * moment]).counts == [1, 3]


@pytest.mark.parametrize("values", [[3, 1, 2] * 2, [*range(20, 0, -1)], ["b", 2, (1,), "a"]])
def test_the_common_values_of_describe_do_not_depend_on_the_partitions(inline, values):
    rows = [{"x": value} for value in values]
    one, *others = (mr.from_items(rows, n).describe()["x"].common for n in (1, 2, 4, 6))
    assert len(one) == min(len(set(values)), 10) and others == [one] * 3
