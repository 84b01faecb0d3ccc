"""Parquet as other tools leave it."""

import uuid
from datetime import datetime

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from nbmapreduce.formats.read import parquet, parquet_joints
from nbmapreduce.formats.read.parquet_file import MOST_DECODED_BYTES, ParquetFile, batches

pytestmark = pytest.mark.usefixtures("inline")
MAP = pa.map_(pa.string(), pa.int64())


def test_a_map_is_a_dict(tmp_path):
    maps = [{"a": 1}, {"b": 2, "c": None}, {}, None] * 500
    table = pa.table({"m": pa.array(maps, MAP), "in": pa.array([[m] for m in maps], pa.list_(MAP))})
    pq.write_table(table, tmp_path / "a.parquet")
    rows = mr.read_parquet(tmp_path / "a.parquet", split_size="1MB")
    expected = [{"m": m, "in": [m]} for m in maps]
    assert rows.collect() == expected == mr.from_arrow(table).collect()
    assert rows.filter(lambda row: row["m"] is not None and "a" in row["m"]).count() == 500
    assert rows.distinct().count() == 4
    assert rows.to_pandas()["m"].tolist() == maps
    for kind in ("parquet", "jsonl"):
        getattr(rows, f"write_{kind}")(tmp_path / kind)
        assert getattr(mr, f"read_{kind}")(tmp_path / kind).collect() == expected


def test_a_map_whose_keys_no_dict_can_have_stays_pairs():
    pairs = [([1], 2)]
    column = pa.array([pairs], pa.map_(pa.list_(pa.int64()), pa.int64()))
    assert mr.from_arrow(pa.table({"m": column})).collect() == [{"m": pairs}]


@pytest.mark.parametrize("few", [64, 0])
def test_a_column_that_only_some_files_have(tmp_path, shown, monkeypatch, few):
    monkeypatch.setattr(parquet, "FEW_FOOTERS", few)
    pq.write_table(pa.table({"a": [1]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"b": ["x"], "a": [2]}), tmp_path / "2.parquet")
    assert mr.read_parquet(tmp_path).collect() == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]
    assert "1.parquet lacks the columns ['b']" in shown()
    assert mr.read_parquet(tmp_path).map(lambda row: row["b"]).collect() == [None, "x"]
    assert mr.read_parquet(tmp_path, columns=["b"]).collect() == [{"b": None}, {"b": "x"}]
    with pytest.raises(mr.MapReduceError, match="no column 'c'"):
        mr.read_parquet(tmp_path, columns=["c"]).count()


@pytest.mark.parametrize(
    "nest",
    [
        lambda times: pa.StructArray.from_arrays([pa.array([1, 2, 3]), times], ["n", "at"]),
        lambda times: pa.ListArray.from_arrays([0, 0, 2, 3], times),
        lambda times: pa.MapArray.from_arrays([0, 1, 2, 3], list("abc"), times),
    ],
)
def test_a_time_past_9999_at_any_depth_is_a_bad_record(tmp_path, nest):
    times = pa.array([0, 2**62, 0], pa.timestamp("us"))
    table = pa.table({"id": [1, 2, 3], "deep": nest(times)})
    pq.write_table(table, tmp_path / "a.parquet")
    for rows in (mr.read_parquet(tmp_path / "a.parquet"), mr.from_arrow(table, 2)):
        with pytest.raises(mr.MapReduceError, match="'deep' has a date outside"):
            rows.collect()
        kept = rows.skip_bad_records(1).collect()
        assert [row["id"] for row in kept] == [1, 3] and repr(datetime(1970, 1, 1)) in repr(kept)


@pytest.mark.parametrize("inner", ["", "/*/*.parquet", "/day=1", "/day=1/a.parquet"])
@pytest.mark.parametrize("remote", [False, True])
def test_a_delta_table_is_refused_by_name(tmp_path, inner, remote):
    root = f"memory://{uuid.uuid4().hex}/t" if remote else f"{tmp_path}/t"
    with fsspec.open(f"{root}/day=1/a.parquet", "wb") as file:
        pq.write_table(pa.table({"a": [1]}), file)
    with fsspec.open(f"{root}/_delta_log/0.json", "wb") as file:
        file.write(b"{}")
    with pytest.raises(mr.MapReduceError, match="Delta Lake table") as error:
        mr.read_parquet(root + inner).count()
    assert "glob" not in str(error.value)


def test_an_iceberg_table_is_refused_and_another_metadata_folder_is_not(tmp_path, write):
    write("metadata/schema.json", "{}")
    (tmp_path / "data").mkdir()
    pq.write_table(pa.table({"a": [1]}), tmp_path / "data" / "a.parquet")
    assert mr.read_parquet(tmp_path / "data").collect() == [{"a": 1}]
    write("metadata/00001-5e1f.metadata.json", "{}")
    with pytest.raises(mr.MapReduceError, match="Iceberg table"):
        mr.read_parquet(tmp_path / "data").count()


def test_folder_markers_are_left_out(tmp_path, write):
    write("day=3_$folder$", "")
    (tmp_path / "day=3").mkdir()
    pq.write_table(pa.table({"a": [1]}), tmp_path / "day=3" / "a.parquet")
    assert mr.read_parquet(tmp_path).collect() == [{"a": 1, "day": 3}]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("short", [500, 8000])  # the footer bounds only the smaller row group
def test_a_dictionary_expands_a_little_at_a_time(tmp_path, nested, store_schema, short):
    codes = np.repeat([0, 1], [short, 1000])  # the long value comes late
    column = pa.DictionaryArray.from_arrays(codes, ["a", "x" * 100_000])
    column = pa.ListArray.from_arrays(range(0, len(codes) + 1, 3), column) if nested else column
    path = tmp_path / "a.parquet"
    options = {"compression": "zstd", "write_statistics": False, "store_schema": store_schema}
    pq.write_table(pa.table({"s": column}), path, **options)
    assert path.stat().st_size < 2000
    each, rows = 3 if nested else 1, 0
    for first, batch in batches(ParquetFile(str(path)), ["s"], 0, len(column)):
        assert first == rows
        rows += len(batch)
        assert codes[first * each : rows * each].sum() * 100_000 <= MOST_DECODED_BYTES
    assert rows == len(column)


def test_small_row_groups_are_read_together_without_a_look_at_dictionaries(tmp_path, monkeypatch):
    table = pa.table({"s": [f"{n:020}" for n in range(10_000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=2000)
    monkeypatch.delattr(ParquetFile, "with_dictionaries")
    [(_, batch)] = batches(ParquetFile(str(tmp_path / "a.parquet")), ["s"], 0, len(table))
    assert pa.table(batch) == table


def test_delta_encoded_text_beside_a_dictionary(tmp_path):
    table = pa.table({"a": [f"{n * 7919:09}" for n in range(9000)], "b": ["x" * 50] * 9000})
    encodings = {"use_dictionary": ["b"], "column_encoding": {"a": "DELTA_BYTE_ARRAY"}}
    pq.write_table(table, tmp_path / "a.parquet", **encodings)
    assert mr.read_parquet(tmp_path / "a.parquet").to_arrow() == table


def test_a_slice_past_2_gb_of_large_text():
    data = np.zeros(2**31 + 2, np.uint8)  # untouched, so it takes no memory
    data[-2:] = list(b"ab")
    offsets = np.array([0, 2**31, 2**31 + 1, 2**31 + 2])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    column = pa.Array.from_buffers(pa.large_string(), 3, buffers)[1:]
    assert mr.from_arrow(pa.table({"s": column})).collect() == [{"s": "a"}, {"s": "b"}]


@pytest.mark.parametrize("searched", [7, 1 << 20])
@pytest.mark.parametrize("counts", [(3, 3), (3, 5000), (5000, 3), (3, 0), (0, 3, 3)], ids=str)
def test_files_joined_with_cat_are_refused(tmp_path, write, monkeypatch, counts, searched):
    monkeypatch.setattr(parquet_joints, "SEARCHED", searched)
    (parts := tmp_path / "parts").mkdir()
    for number, count in enumerate(counts):
        table = pa.table({"n": np.arange(count) + number, "s": pa.repeat("PAR1PAR1", count)})
        pq.write_table(table, parts / f"{number}.parquet", compression=None, write_page_index=True)
    data = b"".join(path.read_bytes() for path in sorted(parts.iterdir()))
    fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}.parquet", data)
    for path in write("cat.parquet", data), url:
        with pytest.raises(mr.MapReduceError, match="several Parquet files joined end to end"):
            mr.read_parquet(path, split_size="1MB").count()
    mr.read_parquet(parts).write_parquet(tmp_path / "all.parquet")
    assert mr.read_parquet(tmp_path / "all.parquet").count() == sum(counts)
    pq.write_table(pa.table({"file": [data]}), tmp_path / "holder.parquet", compression=None)
    assert mr.read_parquet(tmp_path / "holder.parquet").collect() == [{"file": data}]
