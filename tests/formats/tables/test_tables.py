"""Parquet files, and the tables of pyarrow, pandas, Polars and DuckDB."""

import csv
import dataclasses
from collections import namedtuple
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from nbmapreduce.records import codec

pytestmark = pytest.mark.usefixtures("inline")
ROWS = [{"n": n, "s": f"s{n % 3}", "x": n / 2} for n in range(50)]


def test_parquet_testing_files(shared_data):
    paths = sorted((shared_data / "parquet" / "files").glob("*.parquet"))
    assert paths
    for path in paths:
        if path.stem != "int96_from_spark":
            rows = pq.read_table(path).to_pylist(maps_as_pydicts="strict")
            assert mr.read_parquet(path).collect() == rows, path.name


@pytest.mark.parametrize("name", ["delta_byte_array", "delta_encoding_optional_column"])
def test_parquet_testing_answers(shared_data, name):
    with open(shared_data / "parquet" / "expected" / f"{name}_expect.csv", newline="") as file:
        _, *answer = csv.reader(file)
    rows = mr.read_parquet(shared_data / "parquet" / "files" / f"{name}.parquet").collect()
    assert [["" if v is None else str(v) for v in row.values()] for row in rows] == answer


def test_spark_times_never_wrap_around(shared_data):
    rows = mr.read_parquet(shared_data / "parquet" / "files" / "int96_from_spark.parquet")
    with pytest.raises(mr.MapReduceError, match="row 6: .*'a'"):
        rows.collect()
    assert [row["a"] for row in rows.skip_bad_records(1).collect()] == [
        datetime(2024, 1, 1, 20, 34, 56, 123456),
        datetime(2024, 1, 1, 1),
        datetime(9999, 12, 31, 3),
        datetime(2024, 12, 30, 23),
        None,
    ]


def test_hive_folders_give_columns(tmp_path):
    table = pa.table({"n": [1, 2, 3], "year": [2020, 2021, None], "city": ["a/b", "007", "x"]})
    root = tmp_path / "run=1"
    pq.write_to_dataset(table, root, partition_cols=["year", "city"])
    for path in (root, root / "*/*/*.parquet"):
        assert mr.read_parquet(path).collect() == table.to_pylist()
    assert mr.read_parquet(root, columns=["city"]).first() == {"city": "a/b"}
    assert mr.read_parquet(root).filter(lambda row: row["year"] == 2021).count() == 1


def test_columns_and_errors(tmp_path, write):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"a": [{"b": 1}] * 2, "a.b": [2, 0], "c": [3, 4]}), path)
    assert list(mr.read_parquet(path, columns=["c", "a.b"]).first().items()) == [
        ("c", 3),
        ("a.b", 2),
    ]
    assert mr.read_parquet(path).count() == 2
    with pytest.raises(mr.MapReduceError, match="a.parquet has no column 'd'"):
        mr.read_parquet(path, columns=["d"]).count()
    with pytest.raises(mr.JobError, match="a.parquet, row 2"):
        mr.read_parquet(path).map(lambda row: 1 / row["a.b"]).collect()
    for data in (b"", b"text", path.read_bytes()[:-20]):
        with pytest.raises(mr.MapReduceError, match="b.parquet is damaged or is not Parquet"):
            mr.read_parquet(write("b.parquet", data)).count()


def test_small_row_groups_and_files_are_read_together(tmp_path):
    words = pa.array([f"w{n}" for n in range(40)]).dictionary_encode()
    lists = pa.ListArray.from_arrays(list(range(41)), words)
    for name, column in {"flat": words, "nested": lists}.items():
        table = pa.table({"n": range(40), "w": column})
        (tmp_path / name).mkdir()
        for part in range(2):
            pq.write_table(
                table.slice(20 * part, 20), tmp_path / name / str(part), row_group_size=3
            )
        rows = mr.read_parquet(tmp_path / name, split_size="1MB")
        assert rows.collect() == table.to_pylist()
        with pytest.raises(mr.JobError, match="1, row 8"):
            rows.map(lambda row: 1 / (row["n"] - 27)).sum()


def test_one_row_group_is_still_cut_up(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    tasks = mr.read_parquet(tmp_path / "a.parquet").map(lambda row: mr.task().partition)
    assert len(set(tasks.collect())) == 8


@pytest.mark.parametrize(
    "make",
    [
        pa.Table.from_pylist,
        lambda rows: pd.DataFrame(rows).astype({"s": "category"}),
        lambda rows: pd.DataFrame(rows[::-1]).sort_values("n").sample(frac=1).sort_values("n"),
        pl.DataFrame,
        lambda rows: pl.DataFrame(rows).cast({"s": pl.Categorical}),
        lambda rows: duckdb.from_arrow(pa.Table.from_pylist(rows)),
    ],
)
def test_tables_in(make):
    assert mr.from_arrow(make(ROWS)).collect() == ROWS


def test_tables_pass_through_without_python_objects(monkeypatch):
    rows = [{"n": n, "s": str(n)} for n in range(20_000)]
    table = pa.Table.from_pylist(rows)
    decode = codec.decode
    monkeypatch.setattr(codec, "decode", lambda a: decode(a) if len(a) < 100 else pytest.fail())
    dataset = mr.from_arrow(table)
    assert dataset.to_arrow().equals(table)
    assert dataset.to_pandas().to_dict("records") == rows
    assert pl.DataFrame(dataset).to_dicts() == rows
    assert duckdb.sql("select sum(n) from dataset").fetchall() == [(sum(range(20_000)),)]


def test_a_table_is_fixed_when_declared():
    frame = pd.DataFrame({"n": [1, 2]})
    dataset = mr.from_arrow(frame)
    frame.loc[0, "n"] = 9
    assert dataset.collect() == [{"n": 1}, {"n": 2}]
    assert mr.from_arrow(frame[:0]).collect() == []


def test_what_is_no_table_is_refused():
    for data in (
        [1],
        pd.DataFrame([[1, 2]], columns=["a", "a"]),
        pa.table([[1], [2]], names=["a", "a"]),
    ):
        with pytest.raises(mr.MapReduceError):
            mr.from_arrow(data)


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize(
    ("records", "columns"),
    [
        ([], {}),
        ([{"a": 1}, {"b": "x"}], {"a": [1, None], "b": [None, "x"]}),
        ([{"a": {"p": 1}}, {"a": {"q": 2}}], {"a": [{"p": 1, "q": None}, {"p": None, "q": 2}]}),
        ([{"a": []}, {"a": [1]}], {"a": [[], [1]]}),
        ([1, 2.5], {"value": [1.0, 2.5]}),
        ([1, 2**64], {"value": [1, 2**64]}),
        ([("a", (1, "x"))], {"key": ["a"], "value": [{"column_1": 1, "column_2": "x"}]}),
        ([(1, 2, 3)], {"column_1": [1], "column_2": [2], "column_3": [3]}),
        ([namedtuple("Row", "p q")(1, {2})], {"p": [1], "q": [[2]]}),
        ([Point(1), Point(2)], {"x": [1, 2]}),
        ([Decimal("1.5"), Decimal("10.25")], {"value": [Decimal("1.5"), Decimal("10.25")]}),
    ],
)
def test_tables_out(records, columns, partitions):
    assert mr.from_items(records, partitions).to_arrow().to_pydict() == columns


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize(
    "values",
    [
        [1, "x"],
        ["x", b"x"],
        [True, 2],
        [2**53 + 1, 0.5],
        [Decimal("0.1"), 0.5],
        [[1], ["x"]],
        [date(2020, 1, 1), datetime(2020, 1, 1, 5)],
        [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)],
        [1j],
    ],
)
def test_a_column_that_would_change_its_values_is_refused(values, partitions):
    with pytest.raises(mr.MapReduceError, match="odd"):
        mr.from_items([{"odd": value} for value in values], partitions).to_arrow()
