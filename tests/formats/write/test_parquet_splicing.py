"""One Parquet file is the tasks' pages under a new footer."""

import uuid

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from nbmapreduce.formats.write import table_writers, thrift

pytestmark = pytest.mark.usefixtures("inline")
# `x` is None and then an int in early partitions, which must so be encoded again.
ROWS = [
    {"n": -n, "s": f"é{n % 3}", "x": None if n < 3 else n / 2 if n > 9 else n, "l": [n] * (n % 3)}
    for n in range(60)
]


def test_every_program_reads_it_and_prunes_by_its_statistics(tmp_path, real_spark):
    mr.from_items(ROWS, 20).write_parquet(path := str(tmp_path / "a.parquet"))
    assert pq.read_metadata(path).num_row_groups == 20
    assert pq.read_table(path, page_checksum_verification=True).to_pylist() == ROWS
    assert mr.read_parquet(path, split_size=500).collect() == ROWS
    assert pl.scan_parquet(path).filter(pl.col("n") < -40).collect().to_dicts() == ROWS[41:]
    assert duckdb.sql(f"from '{path}' where n < -40").pl().to_dicts() == ROWS[41:]
    real_spark.conf.set("spark.sql.files.maxPartitionBytes", 4000)  # it assigns groups by offset
    try:
        found = real_spark.read.parquet(path).collect()
    finally:
        real_spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert sorted((row.asDict() for row in found), key=lambda row: -row["n"]) == ROWS


def test_segments_of_several_row_groups_in_a_store(monkeypatch):
    monkeypatch.setattr(table_writers, "ROW_GROUP_BYTES", 1)
    url = f"memory://{uuid.uuid4().hex}/a.parquet"
    rows = mr.from_items([0, 3000], 2).flat_map(lambda first: range(first, first + 3000))
    rows.write_parquet(url)
    assert mr.read_parquet(url).collect() == [{"value": n} for n in range(6000)]


def test_a_footer_is_encoded_as_it_was(tmp_path):
    table = pa.table({f"c{n}": [n * 0.5, None] for n in range(20)} | {"l": [["a"], []]})
    pq.write_table(table, tmp_path / "a", sorting_columns=[pq.SortingColumn(0, True)])
    data = (tmp_path / "a").read_bytes()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(footer)) == footer
