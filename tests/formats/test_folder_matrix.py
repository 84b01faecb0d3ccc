"""Each format, by each program, given `folder` and `folder/*`: the table in docs/files.md.

Wherever a program does not read our folder rightly, it does no better on one that Spark wrote,
once the parts have the same suffix.
"""

import csv
import glob
import json
import subprocess

import duckdb
import pandas as pd
import polars as pl
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")
# All text, in which a header can pass for a row. Only the last part has a cell that needs quotes.
TEXTS = ["plain", "é😀", "back\\slash", 'say "hi", go']
ROWS = [{"k": f"k{number % 2}", "s": text} for number, text in enumerate(TEXTS)]
SPARK_CSV = {"header": True, "escape": '"', "multiLine": True}
DUCKDB_LINES = "columns={'s': 'text'}, delim='', quote='', header=false, auto_detect=false"

RIGHT, ERROR, NO_KEY = "right", "an error", "no column k"
MATRIX = {  # for `folder`, and for `folder/*`
    #                 pandas          Polars          DuckDB          Spark
    "text":          [None,           (RIGHT, RIGHT), (ERROR, RIGHT), (RIGHT, RIGHT)],
    "csv":           [(ERROR, ERROR), (RIGHT, RIGHT), (RIGHT, RIGHT), (RIGHT, RIGHT)],
    "csv gzip":      [(ERROR, ERROR), (RIGHT, RIGHT), (ERROR, RIGHT), (RIGHT, RIGHT)],
    "jsonl":         [(ERROR, ERROR), (RIGHT, RIGHT), (ERROR, RIGHT), (RIGHT, RIGHT)],
    "jsonl gzip":    [(ERROR, ERROR), (RIGHT, RIGHT), (ERROR, RIGHT), (RIGHT, RIGHT)],
    "parquet":       [(RIGHT, ERROR), (RIGHT, RIGHT), (RIGHT, ERROR), (RIGHT, RIGHT)],
    "csv by k":      [(ERROR, ERROR), (NO_KEY, ERROR), (RIGHT, ERROR), (RIGHT, NO_KEY)],
    "jsonl by k":    [(ERROR, ERROR), (NO_KEY, ERROR), (ERROR, ERROR), (RIGHT, NO_KEY)],
    "parquet by k":  [(RIGHT, ERROR), (RIGHT, ERROR), (RIGHT, ERROR), (RIGHT, NO_KEY)],
}  # fmt: skip


def in_pandas(kind, path):
    options = {"lines": True} if kind == "jsonl" else {}
    return getattr(pd, f"read_{kind.removesuffix('l')}")(path, **options).to_dict("records")


def in_polars(kind, path):
    if kind == "text":
        return pl.scan_lines(path, name="s").collect().to_dicts()
    return getattr(pl, f"scan_{kind.replace('jsonl', 'ndjson')}")(path).collect().to_dicts()


def in_duckdb(kind, path):
    call = f"read_{kind.removesuffix('l')}('{path}')"
    call = f"read_csv('{path}', {DUCKDB_LINES})" if kind == "text" else call
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        return connection.sql(f"from {call}").pl().to_dicts()


def outcome(read, kind, path):
    try:
        rows = read(kind, path)
    except (OSError, ValueError, duckdb.Error, pl.exceptions.PolarsError):
        return ERROR
    rows = sorted(rows, key=lambda row: TEXTS.index(row["s"]) if row.get("s") in TEXTS else -1)
    if rows == [{"s": text} for text in TEXTS]:
        return RIGHT if kind == "text" else NO_KEY
    return RIGHT if rows == ROWS else rows


def ours(folder, case):
    """Of the three partitions, the first is empty."""
    kind, _, variant = case.partition(" ")
    records = TEXTS if kind == "text" else ROWS
    options = {"": {}, "gzip": {"compression": "gzip"}, "by k": {"partition_by": "k"}}[variant]
    dataset = mr.from_items([[], records[:2], records[2:]], 3).flat_map(lambda some: some)
    getattr(dataset, f"write_{kind}")(folder, **options)
    return kind, str(folder)


def sparks(spark, folder, case):
    kind, _, variant = case.partition(" ")
    values = ", ".join(f"('{row['k']}', :s{number})" for number, row in enumerate(ROWS))
    texts = {f"s{number}": text for number, text in enumerate(TEXTS)}
    frame = spark.sql(f"select * from values {values} as t(k, s)", args=texts)
    writer = (frame.select("s") if kind == "text" else frame).write.options(**SPARK_CSV)
    options = {"": {}, "gzip": {"compression": "gzip"}, "by k": {"partitionBy": "k"}}[variant]
    writer.format(kind.removesuffix("l")).save(str(folder), **options)
    for part in list(folder.rglob("part-*.json")):  # DuckDB finds only .json in a folder
        part.rename(part.with_suffix(".jsonl"))
    for checksum in folder.rglob(".*.crc"):  # as on HDFS or S3. Polars and DuckDB stumble on them
        checksum.unlink()
    return str(folder)


@pytest.mark.parametrize("case", MATRIX)
def test_pandas_polars_and_duckdb(tmp_path, case):
    kind, out = ours(tmp_path / "out", case)
    for read, expected in zip([in_pandas, in_polars, in_duckdb], MATRIX[case], strict=False):
        if expected:  # pandas has no reader of lines
            assert (outcome(read, kind, out), outcome(read, kind, f"{out}/*")) == expected, read


@pytest.mark.parametrize("case", MATRIX)
def test_spark_and_its_own_folders(tmp_path, real_spark, case):
    def in_spark(kind, path):
        options = SPARK_CSV if kind == "csv" else {}
        frame = real_spark.read.options(**options).format(kind.removesuffix("l")).load(path)
        return [row.asDict() for row in frame.withColumnRenamed("value", "s").collect()]

    kind, out = ours(tmp_path / "out", case)
    assert (outcome(in_spark, kind, out), outcome(in_spark, kind, f"{out}/*")) == MATRIX[case][3]
    theirs = sparks(real_spark, tmp_path / "spark", case)
    for read, cells in zip([in_pandas, in_polars, in_duckdb, in_spark], MATRIX[case], strict=True):
        for path, cell in zip([theirs, f"{theirs}/*"], cells or (), strict=False):
            if cell != RIGHT:  # where ours is an error, DuckDB may find no rows in Spark's
                assert outcome(read, kind, path) in (cell, []), (read, path)


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_the_calls_for_where_neither_spelling_works(tmp_path, kind):
    _, out = ours(tmp_path / "out", kind)
    parts = sorted(glob.glob(f"{out}/part-*"))
    assert [row for part in parts for row in in_pandas(kind, part)] == ROWS
    _, out = ours(tmp_path / "by", f"{kind} by k")
    assert outcome(in_duckdb, kind, f"{out}/**/part-*") == RIGHT


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_duckdb_looks_past_the_record_of_many_parts(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("nbmapreduce.formats.write.overwriting.PARTS_PER_MARKER", 1)
    getattr(mr.from_items(ROWS * 10, 40), f"write_{kind}")(tmp_path / "out")
    assert in_duckdb(kind, f"{tmp_path}/out/*") == ROWS * 10


def test_cat(tmp_path):
    def cat(case):
        _, out = ours(tmp_path / case, case)
        return subprocess.check_output("cat *", shell=True, cwd=out).decode().splitlines()

    assert cat("text") == TEXTS
    assert list(map(json.loads, cat("jsonl"))) == ROWS
    header, rows = ["k", "s"], [list(row.values()) for row in ROWS]
    assert list(csv.reader(cat("csv"))) == [header, *rows[:2], header, *rows[2:]]


def test_spark_needs_its_escape_option_for_any_standard_csv(tmp_path, real_spark):
    with open(tmp_path / "standard.csv", "w", newline="") as file:
        csv.writer(file).writerows([["k", "s"], ROWS[3].values()])
    mr.from_items(ROWS[3:]).write_csv(tmp_path / "out")
    theirs, mine = (
        real_spark.read.csv(str(tmp_path / name), header=True).collect()
        for name in ("standard.csv", "out")
    )
    assert mine == theirs != [tuple(ROWS[3].values())]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_row_of_all_none(tmp_path, real_spark, shown, names):
    rows, path = [dict.fromkeys(names, value) for value in (1, None, 3)], f"{tmp_path}/a.csv"
    mr.from_items(rows).write_csv(path)
    assert "1 row is all None" in (notice := shown()) and 'null_values=""' in notice
    assert mr.read_csv(path).collect() == in_duckdb("csv", path) == rows
    assert pl.read_csv(path, null_values="").to_dicts() == rows
    assert mr.from_arrow(pd.read_csv(path)).collect() == rows
    frame = real_spark.read.csv(path, inferSchema=True, **SPARK_CSV)
    assert [row.asDict() for row in frame.collect()] == rows
