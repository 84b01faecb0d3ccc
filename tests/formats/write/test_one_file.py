import gzip
import os

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")
ROWS = [{"n": n - 2, "s": f'line\n"{n}",'} for n in range(7)]


def ragged():
    """Three partitions: an empty one, and two with other columns."""
    partitions = [[], [{"a": 1}], [{"b": "x,\n", "a": 2}]]
    return mr.from_items(partitions, 3).flat_map(lambda rows: rows)


def test_one_file_on_every_executor(tmp_path, executor):
    for name in ["a.csv", "a.jsonl", "a.parquet"]:
        write = getattr(ragged(), f"write_{name[2:]}")
        assert write(tmp_path / name) == [str(tmp_path / name)]
    mr.from_items("abc", 3).write_text(tmp_path / "a.txt")
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "a.jsonl", "a.parquet", "a.txt"]
    assert (tmp_path / "a.txt").read_text() == "a\nb\nc\n"
    assert (tmp_path / "a.csv").read_text() == 'a,b\n1,\n2,"x,\n"\n'
    assert (tmp_path / "a.jsonl").read_text() == '{"a":1}\n{"b":"x,\\n","a":2}\n'
    assert pl.read_parquet(tmp_path / "a.parquet").rows() == [(1, None), (2, "x,\n")]


@pytest.mark.parametrize("codec", ["", ".gz", ".bz2", ".xz", ".zst"])
@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_the_suffix_gives_the_compression(tmp_path, kind, codec):
    path = tmp_path / f"a.{kind}{codec}"
    getattr(mr.from_items(ROWS, 3), f"write_{kind}")(path)
    assert getattr(mr, f"read_{kind}")(path).collect() == ROWS
    if codec != ".zst":  # for which pandas needs another package
        frame = pd.read_csv(path) if kind == "csv" else pd.read_json(path, lines=True)
        assert frame.to_dict("records") == ROWS
    if codec not in (".bz2", ".xz"):
        assert (pl.read_csv if kind == "csv" else pl.read_ndjson)(path).to_dicts() == ROWS
        assert duckdb.sql(f"from '{path}'").fetchall() == [tuple(row.values()) for row in ROWS]


def test_other_suffixes(tmp_path):
    ragged().write_csv(tmp_path / "A.TSV.GZ", compression="gzip")
    assert gzip.decompress((tmp_path / "A.TSV.GZ").read_bytes()) == b'a\tb\n1\t\n2\t"x,\n"\n'
    for name in ["v1.2", "parts.csv/"]:
        ragged().write_csv(f"{tmp_path}/{name}")
        assert (tmp_path / name / "_SUCCESS").exists()
    with pytest.raises(mr.MapReduceError, match=r"does not end in \.gz"):
        ragged().write_csv(tmp_path / "a.csv", compression="gzip")
    with pytest.raises(mr.UsageError, match="named as an archive"):
        mr.from_items([{"a": 1}]).write_csv(tmp_path / "a.tar.gz")
    with pytest.raises(mr.MapReduceError, match="Use write_parquet"):
        ragged().write_csv(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.csv.gz", "a.jsonl", "a.parquet"])
def test_no_records(tmp_path, name):
    kind = name.split(".")[1].replace("txt", "text")
    getattr(mr.from_items([]), f"write_{kind}")(tmp_path / name)
    assert getattr(mr, f"read_{kind}")(tmp_path / name).collect() == []


def test_all_or_nothing(tmp_path, write):
    path = write("a.txt", "1\n0\n")
    path.chmod(0o600)
    with pytest.raises(mr.MapReduceError, match="overwrite=True"):
        mr.from_items("a").write_text(path)
    with pytest.raises(mr.MapReduceError, match="ZeroDivisionError"):
        mr.from_items([1, 0], 2).map(lambda n: 1 / n).write_text(path, overwrite=True)
    assert path.read_text() == "1\n0\n" and os.listdir(tmp_path) == ["a.txt"]
    mr.read_text(path).map(lambda line: line * 2).write_text(path, overwrite=True)
    assert path.read_text() == "11\n00\n" and path.stat().st_mode & 0o777 == 0o600


def test_a_file_replaces_a_folder_only_if_a_job_wrote_all_of_it(tmp_path, write):
    path = tmp_path / "a.csv"
    ragged().write_csv(f"{path}/")
    mine = write("a.csv/.notes", "mine")
    with pytest.raises(mr.MapReduceError, match="is a folder"):
        ragged().write_csv(path, overwrite=True)
    mine.unlink()
    ragged().write_csv(path, overwrite=True)
    assert path.is_file() and os.listdir(tmp_path) == ["a.csv"]


@pytest.mark.parametrize("extra", [[], [{"=h": -2.5}]])
def test_one_csv_file_runs_no_formula(tmp_path, shown, extra):
    harmless = ["-5", "+1.5e-3", "-", "a=b"]
    rows = [{"=h": cell} for cell in ["=1+1", "-2+3", "@a", *harmless]] + extra
    cells = [str(row["=h"]) for row in rows]
    mr.from_items(rows, 1).write_csv(tmp_path / "a.csv")
    safe = ["'=h", "'=1+1", "'-2+3", "'@a", *cells[3:]]
    assert (tmp_path / "a.csv").read_text().splitlines() == safe
    assert "4 cells (in '=h')" in (notice := shown()) and "spreadsheet=False" in notice
    mr.from_items(rows, 1).write_csv(tmp_path / "a.csv", overwrite=True, spreadsheet=False)
    assert (tmp_path / "a.csv").read_text().splitlines() == ["=h", *cells]
    assert "formula" not in shown()


def test_text_parts_whatever_the_suffix(tmp_path):
    ragged()._write_text_parts(tmp_path / "all.txt")
    ragged()._write_text_parts(tmp_path / "lazy.txt", empty_parts=False)
    assert [len(list((tmp_path / n).glob("part-*"))) for n in ("all.txt", "lazy.txt")] == [3, 2]


def test_a_parquet_file_of_distinct_and_of_repeated_values(tmp_path):
    table = pa.table({"id": range(10_000), "kind": ["a", "b"] * 5000})
    mr.from_arrow(table, 2).write_parquet(tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet") == table
    group = pq.read_metadata(tmp_path / "a.parquet").row_group(0)
    assert [group.column(leaf).has_dictionary_page for leaf in (0, 1)] == [False, True]
    assert group.column(0).compression == "SNAPPY"


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: {1: v}])
def test_what_is_nested_too_deep_to_read_back_is_not_written(tmp_path, wrap):
    value = 1
    for _ in range(30):
        value = wrap(value)
    mr.from_items([{"c": value}]).write_parquet(tmp_path / "a.parquet")
    assert mr.read_parquet(tmp_path / "a.parquet").collect() == [{"c": value}]
    with pytest.raises(mr.JobError, match="more than 30 levels"):
        mr.from_items([{"c": wrap(value)}]).write_parquet(tmp_path / "b.parquet")
