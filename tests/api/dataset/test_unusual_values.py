"""Values that Arrow, NumPy or a heap would change or misplace, if left to themselves."""

import datetime
import math
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nbmapreduce as mr

NOON = datetime.datetime(2020, 1, 1, 12)
EAST = datetime.timezone(datetime.timedelta(hours=5))
COLUMNS = [
    [NOON.date(), NOON],
    [NOON, NOON.replace(tzinfo=EAST)],
    [NOON, 5],
    [pd.Timestamp("2020-01-01 00:00:00.000000001"), None],
    [datetime.time(1, tzinfo=EAST), None],
    [Counter("ab"), Counter("c")],
    [{"a": 1}, {"b": 2}],
    [(1, "a"), (2, "b")],
    [2**70, 1],
    [Decimal("1.5"), 2],
    ["a", b"b"],
    ["\ud800", "a\0b"],
]


@pytest.mark.parametrize("form", [list, lambda cells: np.fromiter(cells, object)])
def test_a_dict_of_columns_keeps_its_values(inline, form):
    def as_columns(_):
        for cells in COLUMNS:
            yield {"x": form(cells), "n": np.arange(2)}

    found = mr.from_items([0]).map_batches(as_columns).collect()
    assert repr(found) == repr([{"x": x, "n": n} for xs in COLUMNS for n, x in enumerate(xs)])


def test_a_dict_of_columns_takes_every_kind_of_column(inline):
    def as_columns(_):
        return {
            "arrow": pa.chunked_array([[1], [2]]),
            "series": pd.Series([{"a": 1}, math.nan]),
            "index": pd.Index(["a", None]),
            "arrays": [np.arange(1), np.arange(2)],
            "scalars": [np.float32(0.5), pa.scalar(None)],
            "text": np.array(["a\0b", ""]),
            0: pd.Index([0, 1]),
        }

    found = [list(row.values()) for row in mr.from_items([0]).map_batches(as_columns).collect()]
    expected = [[1, {"a": 1}, "a", [0], 0.5, "a\0b", 0], [2, None, None, [0, 1], None, "", 1]]
    assert repr(found) == repr(expected)
    with pytest.raises(mr.JobError, match="different lengths"):
        mr.from_items([0]).map_batches(lambda _: {"a": [1], "b": [1, 2]}).collect()


@pytest.mark.parametrize("size", [6, 3000])
def test_totals_of_numpy_numbers_do_not_wrap_around(inline, size):
    for number in (np.uint8(200), np.int64(2**62), np.float16(2047)):
        assert mr.from_items([number] * size, 2).mean() == number.item()
    assert mr.from_items([np.full(2, 200, np.uint8)] * size, 2).mean().tolist() == [200, 200]


@pytest.mark.parametrize("size", [5, 3000])
def test_nan_within_a_tuple_ranks_last(inline, size):
    scores = [(math.nan, -1), (math.nan, -2), *((float(n), n) for n in range(size))]
    data, best = mr.from_items(scores, 2), scores[:-3:-1]
    assert (data.top(2), data.bottom(2)) == (best, scores[2:4])
    assert data.key_by(len).top_by_key(2).collect() == [(2, best)]
    assert [n for _, n in data.top(size + 2)[-2:]] == [-1, -2]
    rows = data.map(lambda score: {"score": score})
    assert [row["score"] for row in rows.sort("score", reverse=True).take(2)] == best
