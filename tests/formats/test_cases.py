"""Faults that users of other tools have reported with files, on two real workers."""

import gzip
import json
import math
import os

import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("cluster")


def test_lines_at_every_split_size(write):
    path = write("a.txt", "a\r\n\r\nb\nc")
    for size in range(1, 10):
        assert mr.read_text(path, split_size=size).collect() == ["a", "", "b", "c"]


def test_only_lf_ends_a_line(write):
    line = "a\u2028b\x0bc\x0cd\x85e\rf"
    assert mr.read_text(write("a.txt", line + "\n"), split_size=1).collect() == [line]


@pytest.mark.parametrize("field", ["p\n7,q", "p\r\n7,q"])
def test_a_quoted_newline_at_every_split_size(write, field):
    path = write("a.csv", f'n,s\n1,"{field}"\n2,r\n')
    for size in range(1, path.stat().st_size + 1):
        rows = mr.read_csv(path, split_size=size).collect()
        assert rows == [{"n": 1, "s": field}, {"n": 2, "s": "r"}]


def test_a_bom_is_not_part_of_the_header(write):
    assert mr.read_csv(write("a.csv", "\ufeffid\n1\n")).collect() == [{"id": 1}]


def test_utf16_with_tiny_splits(write):
    lines = ["\u0a0a\u010a", "zw\xf6lf", "\U0001f600"]
    path = write("a.txt", "\r\n".join(lines).encode("utf-16"))
    assert mr.read_text(path, encoding="utf-16", split_size=3).collect() == lines


def test_gzip_members_and_a_file_cut_short(write):
    data = b"".join(gzip.compress(f"{n}a\n{n}b\n".encode()) for n in range(3))
    assert mr.read_text(write("whole.gz", data)).collect() == ["0a", "0b", "1a", "1b", "2a", "2b"]
    with pytest.raises(mr.MapReduceError, match="short.gz is cut short"):
        mr.read_text(write("short.gz", data[:-5])).count()


def test_a_glob_with_an_empty_file_and_one_that_matches_nothing(write, tmp_path, monkeypatch):
    write("a.txt", "1\n2\n"), write("b.txt", ""), write("c.txt", "3\n4\n5\n")
    monkeypatch.chdir(tmp_path)
    assert mr.read_text("*.txt").collect() == list("12345")
    with pytest.raises(mr.MapReduceError) as error:
        mr.read_text("*.log").count()
    assert "*.log" in str(error.value) and str(tmp_path) in str(error.value)


def test_leading_zeros_and_long_ids_are_kept(write):
    long = "1234567890123456789012345"
    rows = mr.read_csv(write("a.csv", f"code,id\n007,{long}\n07,1\n7,2\n"))
    assert sorted(rows.map(lambda row: row["code"]).distinct().collect()) == ["007", "07", "7"]
    assert rows.first()["id"] == long


def test_a_type_is_decided_on_every_row(write):
    path = write("a.csv", "late_text,late_number\n" + "5,\n" * 1_000_000 + "x5,7\n")
    rows = mr.read_csv(path).map(lambda row: (row["late_text"], row["late_number"]))
    assert dict(rows.frequencies().collect()) == {("5", None): 1_000_000, ("x5", 7): 1}


def test_columns_in_another_order(write, tmp_path):
    write("in/1.csv", "a,b\n1,20\n"), write("in/2.csv", "b,a\n30,2\n")
    rows = mr.read_csv(tmp_path / "in")
    assert rows.map(lambda row: row["a"]).sum() == 3
    assert [list(row) for row in rows.collect()] == [["a", "b"]] * 2


def test_json_lines_are_what_json_loads_gives(write):
    lines = ['"2020-05-06"', "[null, 4]", "NaN", "1" * 30, json.dumps({"big": "x" * 5_000_000})]
    records = mr.read_jsonl(write("a.jsonl", "\n".join(lines))).collect()
    assert math.isnan(records.pop(2))
    assert records == ["2020-05-06", [None, 4], int("1" * 30), {"big": "x" * 5_000_000}]


def test_an_existing_folder_is_refused_and_then_overwritten(tmp_path):
    out = tmp_path / "out"
    mr.from_items(range(8), 4).write_text(out)
    with pytest.raises(mr.MapReduceError, match="overwrite=True"):
        mr.from_items(["new"], 1).write_text(out)
    assert mr.read_text(out).count() == 8
    mr.from_items(["new"], 1).write_text(out, overwrite=True)
    assert sorted(path.name for path in out.glob("[!.]*")) == ["_SUCCESS", "part-00000"]
    assert mr.read_text(out).collect() == ["new"]


def test_a_job_overwrites_its_own_input(tmp_path):
    out = tmp_path / "out"
    mr.from_items(range(100), 4).write_text(out)
    mr.read_text(out).map(lambda line: int(line) * 2).write_text(out, overwrite=True)
    assert mr.read_text(out).map(int).collect() == list(range(0, 200, 2))


def test_a_failed_job_leaves_the_old_files(tmp_path):
    out = tmp_path / "parent" / "out"
    mr.from_items(range(10), 2).write_text(out)
    before = {path: path.is_dir() or path.read_bytes() for path in out.rglob("*")}
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        mr.from_items(range(10), 5).map(lambda x: 1 // (x - 7)).write_text(out, overwrite=True)
    assert {path: path.is_dir() or path.read_bytes() for path in out.rglob("*")} == before
    assert os.listdir(out.parent) == ["out"]
