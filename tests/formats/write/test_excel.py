import os
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import nbmapreduce as mr
from nbmapreduce.formats.write import excel

pytestmark = pytest.mark.usefixtures("inline")


def test_one_workbook_with_the_union_of_the_columns(tmp_path, executor):
    rows = [{"a": 1}, {"b": "é", "a": 2.5}, {"b": "x"}]
    mr.from_items(rows, 4).write_excel(tmp_path / "a.xlsx", sheet="Sales")
    full = [{"a": None, "b": None} | row for row in rows]
    assert mr.read_excel(tmp_path / "a.xlsx", sheet="Sales").collect() == full
    assert pd.read_excel(tmp_path / "a.xlsx")["b"].tolist()[1:] == ["é", "x"]
    assert os.listdir(tmp_path) == ["a.xlsx"]


def test_text_stays_text_and_no_value_changes(tmp_path):
    texts = ["=1+1", "#N/A", "007", " a\nb ", "<b>&", "Order_x0020_Date", "=_x0041_", "1e3"]
    kept = [True, -3, 0.1 + 0.2, 1e300, datetime(2024, 2, 1, 3, 4, 5), time(1, 2)]
    changed = [
        (10**15 + 1, "1000000000000001"),
        (Decimal("1.10"), 1.1),
        (Decimal("0.12345678901234567"), "0.12345678901234567"),
        (date(2024, 2, 1), datetime(2024, 2, 1)),
        (date(1850, 1, 1), "1850-01-01"),
        (datetime(2024, 2, 1, tzinfo=UTC), "2024-02-01 00:00:00+00:00"),
        (datetime.max, "9999-12-31 23:59:59.999999"),
        (datetime(9999, 12, 31, 23, 59, 59), datetime(9999, 12, 31, 23, 59, 59)),
        (float("inf"), "inf"),
        (np.int32(4), 4),
        ([1, "a"], '[1,"a"]'),
    ]
    values = [*texts, *kept, *(value for value, _ in changed)]
    mr.from_items([{"=h": value} for value in values], 1).write_excel(tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [c.value for c in cells] == ["=h", *texts, *kept, *(value for _, value in changed)]
    assert {cell.data_type for cell in cells[: len(texts) + 1]} == {"s"}


@pytest.mark.parametrize(
    ("records", "name", "options", "message"),
    [
        (["x" * 40_000], "a.xlsx", {}, "32,767 characters"),
        (["\x00"], "a.xlsx", {}, "control characters"),
        ([b"x"], "a.xlsx", {}, "not bytes"),
        (range(4), "a.xlsx", {}, "3 rows"),
        ([1], "out", {}, r"in \.xlsx"),
        ([1], "a.xlsx", {"sheet": "a/b"}, "sheet is a name"),
    ],
)
def test_what_a_workbook_cannot_hold(tmp_path, monkeypatch, records, name, options, message):
    monkeypatch.setattr(excel, "MOST_ROWS", 3)
    with pytest.raises(mr.MapReduceError, match=message):
        mr.from_items(records, 2).write_excel(tmp_path / name, **options)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("names", ["a", "ab"])
@pytest.mark.parametrize("values", [[None, 1, None, None, 2, None], [None], [None, "x", "y"]])
def test_rows_of_all_none_come_back(tmp_path, names, values):
    rows = [dict.fromkeys(names, value) for value in values]
    mr.from_items(rows, 2).write_excel(tmp_path / "a.xlsx", sheet="Bob's sheet")
    assert mr.read_excel(tmp_path / "a.xlsx").collect() == rows
