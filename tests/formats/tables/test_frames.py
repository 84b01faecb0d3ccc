"""A DataFrame's index and cells, in and out."""

import dataclasses
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")


@dataclasses.dataclass
class Point:
    x: int


COLUMNS = [
    [{"a": 1}, {"b": 2}],
    [{"a": 1}, {"a": None}],
    [[{"a": 1}], [{"b": 2}]],
    [101, "A-7"],
    ["sqrt", 0.5],
    [True, 2],
    [(1, 2), (3, 4)],
    [Point(1), Point(2)],
    [2**53 + 1, None],
    [2**53 + 1, 0.5],
    [1j, 2j],
    [date(2020, 1, 1), datetime(2020, 1, 1, 5)],
    [date(2020, 1, 1), None],
    [Decimal("1.5"), Decimal("2.5")],
]


@pytest.mark.parametrize("cells", [*COLUMNS, [1, 2.5], [{1}, {2}], [[1], [2.5]]])
def test_cells_come_in_as_they_are(cells):
    frame = pd.DataFrame({"n": [1, 2], "x": pd.Series(cells, dtype=object)})
    rows = [{"n": n, "x": cell} for n, cell in enumerate(cells, 1)]
    assert repr(mr.from_arrow(frame).collect()) == repr(rows)


def test_other_dtypes_and_missing_cells():
    months = pd.period_range("2024-01", periods=2, freq="M")
    frame = pd.DataFrame({"m": months, "c": [1j, 2j], "x": [1.5, np.nan], "o": [np.nan, {}]})
    assert mr.from_arrow(frame).collect() == [
        {"m": months[0], "c": 1j, "x": 1.5, "o": None},
        {"m": months[1], "c": 2j, "x": None, "o": {}},
    ]
    assert mr.from_arrow(frame[[]]).collect() == [{}, {}]


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("cells", COLUMNS)
def test_cells_go_out_as_they_are(cells, partitions):
    frame = mr.from_items([{"x": cell, "n": 1} for cell in cells], partitions).to_pandas()
    assert repr(frame["x"].tolist()) == repr(cells)
    assert frame.dtypes.to_dict() == {"x": object, "n": "int64"} and list(frame) == ["x", "n"]


@pytest.mark.parametrize("partitions", [1, 2])
def test_times_of_several_zones_keep_their_hours(partitions):
    def frame(*offsets):
        times = [datetime.fromisoformat(f"2026-01-01T09:00{offset}") for offset in offsets]
        return mr.from_items(times, partitions).to_pandas()["value"]

    assert [time.hour for time in frame("+01:00", "-05:00")] == [9, 9]
    assert frame("+01:00", "+01:00").dt.hour.tolist() == [9, 9]


def test_a_sorted_table_gets_no_ids_from_before_its_sort():
    frame = pd.DataFrame({"v": [3, 1, 2]}, pd.RangeIndex(10, 40, 10, name="id"))
    assert mr.from_arrow(pa.table(frame).sort_by("v")).collect() == [{"v": 1}, {"v": 2}, {"v": 3}]
    whole = pa.Table.from_pandas(frame, preserve_index=True).sort_by("v")
    assert [row["id"] for row in mr.from_arrow(whole)] == [20, 30, 10]


@pytest.mark.filterwarnings("ignore:A Parquet file has only the first and last")
@pytest.mark.parametrize("through", ["frame", "table", "file"])
def test_a_named_index_is_a_column_and_an_unnamed_one_is_not(tmp_path, through):
    def rows(frame):
        if through == "file":
            frame.to_parquet(tmp_path / "a.parquet")
            return mr.read_parquet(tmp_path / "a.parquet", split_size=100).collect()
        table = pa.Table.from_pandas(frame, preserve_index=True)
        return mr.from_arrow(frame if through == "frame" else table).collect()

    frame = pd.DataFrame({"id": [10, 20, 30], "k": list("abc"), "v": [1, 5, 2]})
    for indexed in [
        frame.set_index("id"),
        frame.drop(columns="id").set_index(pd.RangeIndex(10, 40, 10, name="id")),
        frame.set_index(["k", "v"]),
        frame.set_index("v", drop=False),
        frame.set_index(pd.Index(list("xyz"))),
    ]:
        assert rows(indexed) == frame.to_dict("records")


def test_ids_that_a_file_only_implies_are_never_given_silently(tmp_path):
    frame = pd.DataFrame({"v": [3, 1, 2]}, pd.RangeIndex(10, 40, 10, name="id"))
    stale, true = tmp_path / "stale.parquet", tmp_path / "true.parquet"
    pq.write_table(pa.table(frame).sort_by("v"), stale)
    frame.assign(v=[1, 2, 3]).to_parquet(true)
    assert stale.read_bytes() == true.read_bytes()  # so no reader can tell which ids are right
    with pytest.warns(mr.MapReduceWarning, match="'id'.*wrong if the rows were sorted"):
        mr.read_parquet(stale).collect()
    pq.write_table(pa.table(frame).slice(1), stale)
    with pytest.warns(mr.MapReduceWarning, match="another number of rows"):
        assert mr.read_parquet(stale).collect() == [{"v": 1}, {"v": 2}]
    pq.write_table(pa.table(frame.reset_index()).sort_by("v"), stale)  # as the warning advises
    assert [row["id"] for row in mr.read_parquet(stale)] == [20, 30, 10]
