"""No reader's records depend on the split size, or on where its blocks happen to end."""

import csv
import io
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbmapreduce as mr
from nbmapreduce.formats.csv import parsing, scan
from nbmapreduce.formats.csv.dialect import Dialect, Quoting
from nbmapreduce.formats.read import blocks

pytestmark = pytest.mark.usefixtures("inline")
sizes = st.integers(1, 40)
awkward = st.text('ab1 ,;"\r\n\xe9\u2028\ufeff\U0001f600', max_size=6)
quick = settings(max_examples=30)


@contextmanager
def stored(data, block=blocks.BLOCK):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(blocks, "BLOCK", block),
        mock.patch.object(scan, "SMALLEST_PIECE", block),
        mock.patch.object(parsing, "SMALL_BLOCK", 12),
    ):
        path = Path(folder, "data")
        path.write_bytes(data)
        yield path


@quick
@given(st.lists(awkward, max_size=8), st.sampled_from(["utf-8", "utf-16", "cp1252"]), sizes, sizes)
def test_text(chunks, encoding, size, block):
    data = ("x" + "\n".join(chunks)).encode(encoding, "ignore")
    lines = data.decode(encoding).replace("\r\n", "\n").removesuffix("\n").split("\n")
    with stored(data, block) as path:
        text = mr.read_text(path, encoding=encoding, split_size=size)
        assert text.collect() == lines
        assert text.filter(lambda line: "a" in line).collect() == [s for s in lines if "a" in s]


@quick
@given(
    st.lists(st.tuples(st.integers(-99, 99), awkward, st.floats(-9, 9) | st.none()), min_size=1),
    st.sampled_from(",;\t|"),
    sizes,
    sizes,
)
def test_csv(rows, delimiter, size, block):
    text = io.StringIO()
    rows = [(0, "text", 0.5), *rows[:8]]
    csv.writer(text, delimiter=delimiter).writerows([("n", "s", "x"), *rows])
    with stored(text.getvalue().encode(), block) as path:
        records = mr.read_csv(path, split_size=size).collect()
    assert records == [dict(zip("nsx", row, strict=True)) for row in rows]


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from([*'",,\n\n a1', "\r\n", '""', ',"', '"\n']), max_size=40), sizes, sizes
)
def test_damaged_csv_gives_the_same_records_and_the_same_skipped_lines(tokens, size, block):
    def outcome(size, block):
        with stored(("p,q\n" + "".join(tokens)).encode(), block) as path:
            rows = mr.read_csv(path, delimiter=",", skip_rows=0, split_size=size)
            records = rows.skip_bad_records(100).collect()
            return records, sorted(str(s.where).partition(", ")[2] for s in mr.last_job().skipped)

    assert outcome(size, block) == outcome(10_000, 10_000)


@settings(max_examples=300)
@given(st.text('"",,\n a', max_size=14), st.booleans(), st.booleans())
def test_records_end_where_the_csv_module_ends_them(text, spaced, long):
    dialect = Dialect(",", '"', spaced)
    data = ('"a","b"\n' * 300 * long + text + "\n").encode()
    *_, (_, last, _) = dialect.rows(data + b"end\n")
    state = dialect.quoting(data)
    assert (state is Quoting.OPEN) == (last != ["end"])
    if state is not Quoting.OPEN:
        assert (state is Quoting.SOUND) == all(
            cells is not None for _, cells, _ in dialect.rows(data)
        )


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | awkward,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
    max_leaves=4,
)


@quick
@given(st.lists(values, max_size=6), st.sampled_from(["\n", "\r\n", "\n \n"]), sizes, sizes)
def test_json_lines(records, ending, size, block):
    text = "".join(json.dumps(record, ensure_ascii=False) + ending for record in records)
    with stored(text.encode(), block) as path:
        assert repr(mr.read_jsonl(path, split_size=size).collect()) == repr(records)


@quick
@given(st.lists(awkward | st.none(), max_size=30), st.integers(1, 30), st.integers(1, 2000))
def test_parquet(cells, group, size):
    table = pa.table(
        {"n": pa.array(range(len(cells)), pa.int64()), "s": pa.array(cells, pa.string())}
    )
    data = io.BytesIO()
    pq.write_table(table, data, row_group_size=group)
    with stored(data.getvalue()) as path:
        assert mr.read_parquet(path, split_size=size).collect() == table.to_pylist()


@quick
@given(st.lists(st.binary(max_size=20), min_size=1, max_size=6), sizes)
def test_whole_files(contents, size):
    with tempfile.TemporaryDirectory() as folder:
        files = [(str(Path(folder, str(n))), data) for n, data in enumerate(contents)]
        for name, data in files:
            Path(name).write_bytes(data)
        assert mr.read_files(folder, binary=True, split_size=size).collect() == files
