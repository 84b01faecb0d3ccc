"""What we write, read by cat, Polars, DuckDB and Spark; and what Spark writes, read here."""

import subprocess
from datetime import date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")
TEXTS = ["plain", "a,b", "é😀", "=1+1", "back\\slash"]
ROWS = [{"n": n, "s": text, "x": n / 3} for n, text in enumerate(TEXTS)]
QUOTED = [{"n": 5, "s": 'say "hi", go', "x": 0.5}]
SPARK_NAMES = {"jsonl": "json"}


def written(folder, kind, rows, **options):
    """Of the three partitions, the first is empty."""
    dataset = mr.from_items([[], rows[:2], rows[2:]], 3).flat_map(lambda some: some)
    getattr(dataset, f"write_{kind}")(folder, **options)
    return str(folder)


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


def test_cat(tmp_path):
    written(tmp_path / "out", "text", TEXTS)
    output = subprocess.check_output("cat out/*", shell=True, cwd=tmp_path)
    assert output.decode().splitlines() == TEXTS


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_pandas_polars_and_duckdb(tmp_path, kind):
    out = written(tmp_path / "out", kind, rows := ROWS + QUOTED)
    scan = {"csv": pl.scan_csv, "jsonl": pl.scan_ndjson, "parquet": pl.scan_parquet}[kind]
    assert scan(out).collect().to_dicts() == scan(f"{out}/*").collect().to_dicts() == rows
    # Under out/*, DuckDB stops at any empty _SUCCESS, except for JSON.
    path = f"{out}/*" if kind == "jsonl" else out
    found = duckdb.sql(f"from read_{kind.replace('jsonl', 'json')}('{path}')")
    assert found.pl().to_dicts() == rows
    if kind == "parquet":
        assert pd.read_parquet(out).to_dict("records") == rows


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("csv", {}),
        ("jsonl", {"compression": "gzip"}),
        ("parquet", {"compression": "lz4"}),
        ("parquet", {"partition_by": "s"}),
    ],
)
def test_spark_reads_what_we_write(tmp_path, real_spark, kind, options):
    out = written(tmp_path / "out", kind, rows := ROWS + QUOTED, **options)
    # Spark's own escape is a backslash, where the standard doubles a quote.
    reader = real_spark.read.options(header=True, inferSchema=True, escape='"')
    for path in [out] if "partition_by" in options else [out, f"{out}/*"]:
        found = reader.format(SPARK_NAMES.get(kind, kind)).load(path).collect()
        assert by_n(row.asDict() for row in found) == rows


@pytest.fixture(scope="module")
def frame(real_spark):
    values = ", ".join(f"({r['n']}L, :s{r['n']}, {r['x']}D)" for r in ROWS + QUOTED)
    texts = {f"s{row['n']}": row["s"] for row in ROWS + QUOTED}
    return real_spark.sql(f"select * from values {values} as t(n, s, x)", args=texts)


@pytest.mark.parametrize(
    ("kind", "codec"),
    [("parquet", codec) for codec in ["none", "snappy", "gzip", "lz4", "lz4_raw", "zstd"]]
    + [
        (k, codec)
        for k in ["csv", "jsonl", "text"]
        for codec in ["none", "gzip", "bzip2", "deflate", "lz4", "snappy"]
    ],
)
def test_we_read_what_spark_writes(tmp_path, frame, kind, codec):
    out = str(tmp_path / "out")
    frame = frame.select("s") if kind == "text" else frame
    frame.write.format(SPARK_NAMES.get(kind, kind)).save(out, compression=codec)
    if kind == "text":
        assert sorted(mr.read_text(out).collect()) == sorted(r["s"] for r in ROWS + QUOTED)
        return
    found = getattr(mr, f"read_{kind}")(out, **({"header": list("nsx")} if kind == "csv" else {}))
    assert by_n(found.collect()) == ROWS + QUOTED


def test_sparks_types_and_partitions(tmp_path, real_spark):
    real_spark.sql(
        "select map('a', 1) m, array(1, null) l, struct(timestamp_ntz'2024-02-01 03:04:05' t) s, "
        "date'1999-12-31' d, 1.50 money, 'a/b é' city"
    ).write.partitionBy("city").parquet(str(tmp_path / "out"))
    assert mr.read_parquet(tmp_path / "out").collect() == [
        {
            "m": {"a": 1},
            "l": [1, None],
            "s": {"t": datetime(2024, 2, 1, 3, 4, 5)},
            "d": date(1999, 12, 31),
            "money": Decimal("1.50"),
            "city": "a/b é",
        }
    ]


def test_what_spark_writes_and_we_refuse(tmp_path, frame):
    frame.write.orc(str(tmp_path / "orc"))
    with pytest.raises(mr.MapReduceError, match="is an ORC file, not Parquet"):
        mr.read_parquet(tmp_path / "orc").count()
    frame.write.csv(str(tmp_path / "csv"))
    with pytest.raises(mr.MapReduceError, match="no header.*header=False"):
        mr.read_csv(tmp_path / "csv").count()
    assert mr.read_csv(tmp_path / "csv", header=False).count() == len(ROWS + QUOTED)
