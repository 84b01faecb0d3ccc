"""`columns=` and `partition_by=`."""

import uuid
from collections import namedtuple
from datetime import date

import duckdb
import pandas as pd
import polars as pl
import pytest

import nbmapreduce as mr
from nbmapreduce.formats.write import layout

pytestmark = pytest.mark.usefixtures("inline")
CITIES = ["Köln", "a/b", "..", "50% = half", "a+b c", "x_$folder$", None]
ROWS = [{"n": n, "year": 2020 + n % 2, "city": CITIES[n % 7]} for n in range(28)]


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


@pytest.mark.parametrize(
    "records",
    [
        [("x", 1), ("y", None)],
        [["x", 1], ["y", None]],
        [{"b": 1, "other": 0, "a": "x"}, {"b": None, "other": 0, "a": "y"}],
        [namedtuple("Row", "b a")(1, "x"), {"a": "y"}],
    ],
)
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_columns_names_items_and_chooses_keys(tmp_path, records, name):
    kind = name[2:].replace("xlsx", "excel")
    getattr(mr.from_items(records, 1), f"write_{kind}")(tmp_path / name, columns=["a", "b"])
    rows = getattr(mr, f"read_{kind}")(tmp_path / name).collect()
    assert repr(rows) == repr([{"a": "x", "b": 1}, {"a": "y", "b": None}])


def test_columns_of_single_values_and_of_no_records(tmp_path):
    mr.from_items([[1], [2, 3]]).write_csv(tmp_path / "a.csv", columns="ids")
    assert (tmp_path / "a.csv").read_text() == 'ids\n[1]\n"[2,3]"\n'
    mr.from_items([]).write_csv(tmp_path / "b.csv", columns=["a", "b"])
    assert (tmp_path / "b.csv").read_text() == "a,b\n"
    mr.from_items([]).write_parquet(tmp_path / "c", columns=["a", "b"], partition_by="a")
    assert pl.read_parquet(tmp_path / "c").columns == ["b"]


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        (("a", (1, 2)), {"columns": ["a", "b", "c"]}, "3 names.* 2 items"),
        ({"a": 1}, {"columns": ["a", "typo"]}, "No record has the column 'typo'"),
        ({"a": 1}, {"columns": ["a", "a"]}, "twice"),
        ({"a": 1}, {"columns": {"a", "b"}}, "list of names"),
        ({"a": 1}, {"partition_by": "typo"}, "No record has the column 'typo'"),
        ({"a": 1}, {"partition_by": "a"}, "every column"),
        ({"a": 1}, {"partition_by": "b", "columns": ["a"]}, "Add it to columns"),
        ({"a": 1, "b": 1}, {"partition_by": "c", "columns": ["a", "c"]}, "column 'c'"),
        ({"a": [1], "b": 1}, {"partition_by": "a"}, "cannot name a folder"),
        ({"a": "x" * 300, "b": 1}, {"partition_by": "a"}, "Cannot write"),
    ],
)
def test_what_is_refused_leaves_nothing(tmp_path, record, options, message):
    with pytest.raises(mr.MapReduceError, match=message):
        mr.from_items([record]).write_csv(tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_partitions_read_back_here_and_elsewhere(tmp_path, kind, executor):
    out = tmp_path / "out"
    parts = getattr(mr.from_items(ROWS, 2), f"write_{kind}")(out, partition_by=["year", "city"])
    assert sorted(parts) == sorted(map(str, out.glob("year=*/city=*/part-*"))) and len(parts) == 28
    assert by_n(getattr(mr, f"read_{kind}")(out).collect()) == ROWS
    table = duckdb.sql(f"from '{out}/*/*/*.{kind}'").pl()
    assert by_n(table.to_dicts()) == ROWS
    if kind == "parquet":
        assert by_n(pl.read_parquet(out).to_dicts()) == ROWS


def test_pairs_and_more_than_a_task_sorts_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SORTED_BYTES", 1)
    pairs = mr.from_items([3000], 1).flat_map(lambda count: ((n % 3, n) for n in range(count)))
    pairs.write_parquet(tmp_path / "out", columns=["k", "n"], partition_by="k")
    frame = pd.read_parquet(tmp_path / "out")
    assert frame["n"].tolist() == sorted(range(3000), key=lambda n: n % 3)
    assert frame["k"].tolist() == [0] * 1000 + [1] * 1000 + [2] * 1000


@pytest.mark.parametrize("value", ["10115", True, date(2024, 2, 1)])
def test_a_type_that_a_folder_loses_is_pointed_out(tmp_path, shown, value):
    rows = mr.from_items([{"k": value, "n": 1}])
    rows.write_parquet(tmp_path / "lost", partition_by="k")
    assert f"the {type(value).__name__} values of 'k' will be read back as" in shown()
    rows.map(lambda row: row | {"copy": row["k"]}).write_parquet(
        tmp_path / "kept", partition_by="copy"
    )
    assert mr.read_parquet(tmp_path / "kept").first()["k"] == value


@pytest.mark.parametrize("remote", [False, True])
def test_overwriting_partitions(tmp_path, write, remote):
    out = f"memory://{uuid.uuid4().hex}/out" if remote else tmp_path / "out"
    mr.from_items(ROWS, 2).write_jsonl(out, partition_by=["year", "city"])
    hidden = write("out/year=2020/.notes", "mine")
    odd = mr.read_jsonl(out).filter(lambda row: row["n"] % 2)
    odd.write_jsonl(out, overwrite=True, partition_by="year")
    assert by_n(mr.read_jsonl(out).collect()) == ROWS[1::2] and hidden.read_text() == "mine"
    if not remote:
        write("out/year=2021/mine.jsonl", "1")
        with pytest.raises(mr.MapReduceError, match="no job wrote.*year=2021/mine.jsonl"):
            mr.from_items(ROWS).write_jsonl(out, overwrite=True)
