import csv
import json
import os
import shutil
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import Mock

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import nbmapreduce as mr
from nbmapreduce.formats.write.cells import printed
from nbmapreduce.formats.write.printing import to_json
from nbmapreduce.formats.write.sinks import FileSink
from nbmapreduce.formats.write.table_writers import CsvWriter, ParquetWriter
from nbmapreduce.formats.write.targets import Target
from nbmapreduce.formats.write.writers import JsonWriter, TextWriter
from nbmapreduce.records.batch import Column, Rows

pytestmark = pytest.mark.usefixtures("inline")
TEXTS = ["plain", 'a "quote"', "a,b", "p\nq", "p\r\nq", " pad ", "=1+1", "\xe9\U0001f600", "\\"]
ROWS = [{"n": n - 4, "s": s, "x": n / 3, "whole": 2.0, "ok": n > 3} for n, s in enumerate(TEXTS)]


driver = Mock(**{"executor.shares_folder.return_value": False})


def file_sink(kind, path):
    writer = {"text": TextWriter, "csv": CsvWriter, "parquet": ParquetWriter}[kind]()
    return FileSink(f"write_{kind}", Target.of(kind, path).place(False, None), writer)


def contents(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.glob("part-*")))


@pytest.mark.parametrize(
    "source", [mr.from_items, lambda r, n: mr.from_arrow(pa.Table.from_pylist(r), n)]
)
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_what_is_written_reads_back_equal(tmp_path, kind, source):
    out = tmp_path / "out"
    rows = source([{**ROWS[0], "n": 99}] * 4 + ROWS, 3).filter(lambda row: row["n"] < 99)
    parts = getattr(rows, f"write_{kind}")(out)
    assert parts == sorted(map(str, out.glob(f"part-*.{kind}")))
    assert repr(getattr(mr, f"read_{kind}")(out).collect()) == repr(ROWS)
    in_pandas, in_polars = {
        "csv": (lambda p: pd.read_csv(p, float_precision="round_trip"), pl.read_csv),
        "jsonl": (lambda p: pd.read_json(p, lines=True, precise_float=True), pl.read_ndjson),
        "parquet": (pd.read_parquet, pl.read_parquet),
    }[kind]
    assert [row for part in parts for row in in_pandas(part).to_dict("records")] == ROWS
    filled = [part for part in parts if os.path.getsize(part)]
    assert [row for part in filled for row in in_polars(part).to_dicts()] == ROWS
    assert duckdb.sql(f"from '{out}/*.{kind}'").fetchall() == [tuple(r.values()) for r in ROWS]


@pytest.mark.parametrize("compression", ["gzip", "bz2", "xz", "zstd"])
def test_compression(tmp_path, compression):
    rows = [{"a": 1}, {"a": 2, "b": 3}]
    for kind in ("text", "jsonl", "csv"):
        getattr(mr.from_items(rows, 2), f"write_{kind}")(tmp_path / kind, compression=compression)
    assert mr.read_text(tmp_path / "text").collect() == list(map(str, rows))
    assert mr.read_jsonl(tmp_path / "jsonl").collect() == rows
    assert mr.read_csv(tmp_path / "csv").collect() == [{"a": 1, "b": None}, rows[1]]
    assert b"a" not in contents(tmp_path / "csv")[:4]


def test_text_lines(tmp_path):
    records = ["a", ("k", 1), ("k", [1], None), 2.0, b"\xff", None]
    mr.from_items(records, 1).write_text(tmp_path / "rows")
    assert contents(tmp_path / "rows") == b"a\nk\t1\nk\t[1]\tNone\n2.0\n\xff\nNone\n"
    table = pa.table({"k": ["a", None] * 500, "v": [1.0, 1e-7] * 500})
    mr.from_arrow(table, 1).map(lambda r: (r["k"], r["v"])).write_text(tmp_path / "columns")
    assert contents(tmp_path / "columns") == b"a\t1.0\nNone\t1e-07\n" * 500


@given(st.lists(st.floats() | st.none() | st.integers(-25, 25).map(lambda e: 1.5 * 10.0**e)))
@example([1e-4, 1e-5, 1e15, 1e16, 123456789012345680.0, -0.0])
def test_kernels_print_floats_as_python_does(values):
    cells = printed(pa.array(values, pa.float64())).to_pylist()
    assert cells == [None if value is None else repr(value) for value in values]


@given(
    st.lists(
        st.none()
        | st.fixed_dictionaries(
            {
                "s": st.text() | st.none(),
                "x": st.floats(),
                'q"': st.lists(st.tuples(st.booleans(), st.integers(-9, 9) | st.none())),
            }
        ),
        min_size=2,
        max_size=5,
    )
)
def test_kernels_write_json_as_python_does(records):
    written = JsonWriter().lines(Column(Rows(records).array()[1:]))
    assert bytes(written).decode() == "".join(to_json(record) + "\n" for record in records[1:])


@given(st.lists(st.datetimes() | st.none(), min_size=1), st.sampled_from(["s", "ms", "us"]))
def test_kernels_write_times_as_python_does(values, unit):
    array = pa.array(values, pa.timestamp(unit))
    values = array.to_pylist()
    assert printed(array).to_pylist() == [value and str(value) for value in values]
    written = bytes(JsonWriter().lines(Column(array))).decode()
    assert written == "".join(to_json(value) + "\n" for value in values)


def test_json_beyond_its_own_types(tmp_path):
    record = [date(2020, 1, 2), datetime(2020, 1, 2, 3), Decimal("1.10"), {1}, "\ud800", 10**30]
    mr.from_items([record]).write_jsonl(tmp_path / "out")
    written = ["2020-01-02", "2020-01-02T03:00:00", "1.10", [1], "\ud800", 10**30]
    assert json.loads(contents(tmp_path / "out")) == written


@pytest.mark.parametrize(
    ("kind", "record"),
    [
        ("text", "\ud800"),
        ("csv", {"a": "\ud800"}),
        ("csv", {"a": b"x"}),
        ("csv", {}),
        ("jsonl", 1j),
        ("parquet", {}),
        ("parquet", {"a": {}}),
    ],
)
def test_what_a_format_cannot_hold_leaves_nothing(tmp_path, kind, record):
    with pytest.raises(mr.MapReduceError) as error:
        getattr(mr.from_items([record]), f"write_{kind}")(tmp_path / "new" / "out")
    assert "File " not in str(error.value)
    assert os.listdir(tmp_path) == []


def test_csv_is_exact_and_a_spreadsheet_runs_nothing(tmp_path):
    rows = [{"=h": cell, "n": -1} for cell in ["=1+1", "+1", "-x", "@a", "007", "", None]]
    mr.from_items(rows, 1).write_csv(tmp_path / "exact")
    exact = b'"=h","n"\n=1+1,-1\n+1,-1\n-x,-1\n@a,-1\n007,-1\n"",-1\n,-1\n'
    assert contents(tmp_path / "exact") == exact
    for name, extra in [("columns", []), ("mixed", [{"=h": -2.5, "n": -1}])]:
        mr.from_items(rows + extra, 1).write_csv(tmp_path / name, spreadsheet=True)
        safe = '\ufeff"\'=h","n"\n\'=1+1,-1\n\'+1,-1\n\'-x,-1\n\'@a,-1\n007,-1\n"",-1\n,-1\n'
        assert contents(tmp_path / name).decode() == safe + "-2.5,-1\n" * len(extra)


def test_every_part_has_the_union_of_the_columns(tmp_path, executor):
    rows = [{"a": None}] * 300 + [{"b\n": 'x,"\n', "a": 1}, {"a": 2.5, "c": ""}]
    dataset = mr.from_items([rows, [], [{"c": "z"}]], 3).flat_map(lambda some: some)
    full = [dict.fromkeys(["a", "b\n", "c"]) | row for row in [*rows, {"c": "z"}]]
    parts = dataset.write_parquet(tmp_path / "parquet")
    assert len(parts) == 3 and len({str(pq.read_schema(part)) for part in parts}) == 1
    assert pq.read_table(tmp_path / "parquet").to_pylist() == full
    cells = []
    for part in dataset.write_csv(tmp_path / "csv", delimiter=";", spreadsheet=True):
        with open(part, newline="", encoding="utf-8-sig") as file:
            cells += csv.DictReader(file, delimiter=";")
    assert cells == [{k: "" if v is None else str(v) for k, v in row.items()} for row in full]


def test_columns_that_appear_late_in_a_partition(tmp_path):
    for kind in ("csv", "parquet"):
        sink = file_sink(kind, tmp_path / kind)
        sink.begin(driver, ())
        batches = [Rows([{"a": 1}]), Rows([{"b": "x", "a": 2}]), Rows([{"b": "y"}])]
        sink.commit(driver, [sink.write(0, "attempt", batches)])
        rows = getattr(mr, f"read_{kind}")(tmp_path / kind).collect()
        assert [(row["a"], row["b"] or None) for row in rows] == [(1, None), (2, "x"), (None, "y")]


@pytest.mark.parametrize("kind", ["text", "csv", "jsonl", "parquet"])
def test_no_records(tmp_path, kind):
    getattr(mr.from_items([]), f"write_{kind}")(tmp_path / "out")
    assert (tmp_path / "out" / "_SUCCESS").exists()
    assert getattr(mr, f"read_{kind}")(tmp_path / "out").collect() == []


@pytest.mark.parametrize(
    "name",
    ["notes.txt", "part-00001", "part-00002", "part-00007", "part-00002.csv", "sub/part-00000"],
)
def test_overwrite_never_deletes_what_it_did_not_write(tmp_path, write, name):
    mr.from_items("ab", 2).write_text(tmp_path / "out")
    mine = write(f"out/{name}", "mine")
    with pytest.raises(mr.MapReduceError, match=name.partition("/")[0]):
        mr.from_items("c").write_text(tmp_path / "out", overwrite=True)
    assert mine.read_text() == "mine" and (tmp_path / "out" / "part-00000").read_text() == "a\n"


@pytest.mark.parametrize("success", ["", "done", "[]", '{"committer": "magic", "parts": {}}'])
@pytest.mark.parametrize("parts", [["part-00000"], []])
def test_overwrite_refuses_another_tools_output(tmp_path, write, success, parts):
    theirs = {write("out/_SUCCESS", success): success} | {
        write(f"out/{p}", "x"): "x" for p in parts
    }
    with pytest.raises(mr.MapReduceError, match="no job wrote"):
        mr.from_items("c").write_text(tmp_path / "out", overwrite=True)
    assert {path: path.read_text() for path in (tmp_path / "out").iterdir()} == theirs


def test_output_that_was_copied_or_thinned_can_be_overwritten(tmp_path):
    mr.from_items("abc", 3).write_text(tmp_path / "first")
    out = shutil.copytree(tmp_path / "first", tmp_path / "out", copy_function=shutil.copy)
    (out / "part-00001").unlink()
    mr.from_items("d").write_text(out, overwrite=True)
    assert contents(out) == b"d\n"
    assert [path.stat().st_size for path in sorted(out.rglob("*")) if path.is_file()] == [0, 0, 2]


def test_output_of_the_first_release_can_be_overwritten(tmp_path, write):
    write("out/_SUCCESS", '{"writer": "nbmapreduce", "parts": {"part-00001": 2}}\n')
    write("out/part-00001", "edited\n")
    with pytest.raises(mr.MapReduceError, match="changed since"):
        mr.from_items("d").write_text(tmp_path / "out", overwrite=True)
    write("out/part-00001", "a\n")
    mr.from_items("d").write_text(tmp_path / "out", overwrite=True)
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert b"".join(path.read_bytes() for path in files) == b"d\n"


def test_bytes_are_written_as_they_are():
    records = [b"cut", b"\xff\x00", b"", b"a"]
    for batch in (Rows(records[1:]), Column(pa.array(records)[1:])):
        assert bytes(TextWriter().lines(batch)) == b"\xff\x00\n\na\n"
    assert bytes(TextWriter().lines(Column(pa.array([b"a", None])))) == b"a\nNone\n"


@pytest.mark.parametrize("mark", ",;|\t")
def test_one_column_of_values_that_hold_a_delimiter_reads_back(tmp_path, mark):
    rows = [{"Tags": f"{first}{mark}z"} for first in "abc"]
    mr.from_items(rows, 1).write_csv(tmp_path / "out")
    assert mr.read_csv(tmp_path / "out").collect() == rows


def test_overwrite_keeps_hidden_files_and_links(tmp_path, write):
    mr.from_items("ab", 2).write_text(tmp_path / "real")
    hidden = write("real/.ipynb_checkpoints/a", "mine")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    mr.from_items("c").write_csv(tmp_path / "link", overwrite=True)
    assert hidden.read_text() == "mine" and (tmp_path / "link").is_symlink()
    assert [path.name for path in (tmp_path / "real").glob("part*")] == ["part-00000.csv"]


def test_places_and_options_that_are_refused(tmp_path, write, monkeypatch):
    dataset, file = mr.from_items("a"), write("file", "mine")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    for folder, options, message in [
        (file, {"overwrite": True}, "is a file"),
        (file / "below", {}, "Cannot write"),
        (".", {}, "working folder"),
        ("out", {"compression": "rar"}, "compression is one of"),
    ]:
        with pytest.raises(mr.MapReduceError, match=message):
            dataset.write_text(folder, **options)
    assert file.read_text() == "mine"


def test_stray_attempts_leave_no_file(tmp_path):
    sink = file_sink("text", tmp_path / "out")
    sink.begin(driver, ())
    sink.write(0, "backup", [Rows(["lost"])])

    def paused():
        yield Rows(["before"])
        assert not (tmp_path / "out").exists()
        sink.commit(driver, [sink.write(0, "accepted", [Rows(["won"])])])
        yield Rows(["after"])

    sink.write(0, "paused", paused())
    with pytest.raises(OSError):
        sink.write(0, "late", [Rows(["late"])])
    left = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("[!.]*"))
    assert left == ["out", "out/_SUCCESS", "out/part-00000"]
    assert contents(tmp_path / "out") == b"won\n"


def test_what_a_killed_notebook_began_is_swept_up(tmp_path):
    begin = (
        "import sys; from nbmapreduce.formats.write.local import LocalFolder\n"
        "LocalFolder(sys.argv[1], sys.argv[1], False).begin()"
    )
    subprocess.run([sys.executable, "-c", begin, tmp_path / "out"], check=True)
    assert len(os.listdir(tmp_path)) == 1
    mr.from_items("a").write_text(tmp_path / "out")
    assert os.listdir(tmp_path) == ["out"]


def test_an_output_that_cannot_be_moved_as_on_windows_is_left_whole(tmp_path, monkeypatch):
    out, rename = tmp_path / "out", os.rename

    def refuse_the_output(source, target):
        if source == os.path.realpath(out):
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    with mr.inline():
        mr.from_items(["old"]).write_text(out)
        monkeypatch.setattr(os, "rename", refuse_the_output)
        with pytest.raises(mr.MapReduceError, match="is unchanged: Access is denied. Close"):
            mr.from_items(["new"]).write_text(out, overwrite=True)
        assert mr.read_text(out).collect() == ["old"]
