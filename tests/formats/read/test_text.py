"""Finding files, cutting them up, and reading them as text and as JSON Lines."""

import bz2
import gzip
import json
import lzma
import os
import sys
import time
import tracemalloc
from unittest.mock import Mock

import pyarrow as pa
import pytest

import nbmapreduce as mr
from nbmapreduce.api.dataset.readers import reader_for
from nbmapreduce.core.sizes import GB, MB
from nbmapreduce.formats.files.paths import InputFile, Paths
from nbmapreduce.formats.files.splits import Cutter, FileSource, pack
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.read.text import Text

pytestmark = pytest.mark.usefixtures("inline")
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def test_a_folder_is_read_deeply_in_order_without_its_bookkeeping(write, tmp_path):
    for name in ["b", "a/z", "_notes", "_SUCCESS", ".hidden", ".ipynb_checkpoints/b", "~$b"]:
        write(f"in/{name}", name)
    for pattern in ["in", "in/*", "in/**", "in/**/*"]:
        assert mr.read_text(tmp_path / pattern).collect() == ["_notes", "a/z", "b"]
    assert mr.read_text(tmp_path / "in/.hidden").collect() == [".hidden"]
    assert mr.read_text(tmp_path / "in/.h*").collect() == [".hidden"]


def test_a_literal_name_wins_over_a_glob(write):
    write("a1.txt", "glob")
    assert mr.read_text(write("a[1].txt", "literal")).collect() == ["literal"]


def test_a_list_is_sorted_and_each_file_read_once(write, tmp_path):
    b, a = write("b.txt", "b"), write("a.txt", "a")
    assert mr.read_text([b, str(a), tmp_path / "*.txt", a.as_uri()]).collect() == ["a", "b"]


def test_a_link_that_loops_is_followed_once(write, tmp_path):
    write("in/a", "a")
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert mr.read_text(tmp_path / "in").collect() == ["a"]


def test_the_folder_is_fixed_when_declared_and_paths_are_as_written(write, tmp_path, monkeypatch):
    write("one/books/a.txt", "first"), write("two/books/a.txt", "second")
    monkeypatch.chdir(tmp_path / "one")
    lines, files = mr.read_text("books/*.txt"), mr.read_files("books")
    monkeypatch.chdir(tmp_path / "two")
    name = os.path.join("books", "a.txt")
    assert files.collect() == [(name, "first")]
    assert lines.map(lambda line: (mr.task().path, line)).collect() == [(name, "first")]
    assert lines.map_reduce(lambda path, line: [(path, line)]).collect() == [(name, "first")]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mr.read_text([]), "empty"),
        (lambda: mr.read_text(7), "str or a Path"),
        (lambda: mr.read_text("a", encoding="klingon"), "no encoding"),
        (lambda: mr.read_text("a", encoding="zip"), "no encoding"),
        (lambda: mr.read_text("a", split_size=0), "split_size"),
        (lambda: mr.read_text("absent.txt").count(), "no file or folder 'absent.txt'"),
        (lambda: mr.read_text("klingon://a").count(), "Cannot list"),
        (lambda: mr.read_parquet("a", columns="x"), "list of names"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(mr.MapReduceError, match=message):
        call()


@pytest.mark.parametrize(
    ("sizes", "splits"),
    [
        ([20], 1),
        ([600], 8),
        ([150 * MB], 8),
        ([19 * MB + n for n in range(8)], 8),
        ([500] * 10_000, 8),
        ([10 * GB], 160),
    ],
)
def test_default_splits(sizes, splits):
    files = [InputFile(str(n), str(n), size, 0) for n, size in enumerate(sizes)]
    assert len(pack(Cutter(sum(sizes)).cut(files, lambda file: True), None)) == splits


def test_a_file_that_changes_after_the_listing_is_named(write):
    path = write("log.txt", "old\n")
    (split,) = FileSource("read_text", Paths.declare(path), Text("utf-8")).splits(None)
    path.write_text("new\n")
    os.utime(path, (time.time() + 5,) * 2)
    reading = Mock(by_file=True, columnar=False)
    with pytest.raises(mr.MapReduceError, match="log.txt changed"):
        list(split.read(reading))


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_streams(write, suffix):
    lines = [f"line {n}" for n in range(3000)]
    data = COMPRESSORS[suffix]("\n".join(lines).encode() + b"\n")
    assert mr.read_text(write(f"a.{suffix.upper()}", data * 2), split_size=9).collect() == lines * 2
    assert mr.read_text(write(f"empty.{suffix}", b"")).collect() == []
    for damaged in (data[:-9], b"plain text, under the wrong suffix"):
        with pytest.raises(mr.MapReduceError, match=f"bad.{suffix} is cut short"):
            mr.read_text(write(f"bad.{suffix}", damaged)).skip_bad_records(9).count()


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("utf-8", b"a\nb\n\xff\nd\n"),
        ("cp1252", b"a\nb\n\x81\nd\n"),
        ("utf-16", "a\nb\n\ud800\nd\n".encode("utf-16", "surrogatepass")),
    ],
)
def test_bytes_that_do_not_decode_spoil_one_line(write, encoding, data):
    lines = mr.read_text(write("a.txt", data), encoding=encoding, split_size=3)
    with pytest.raises(mr.MapReduceError, match="a.txt, line 3: .*encoding="):
        lines.count()
    assert lines.skip_bad_records(1).collect() == ["a", "b", "d"]


def test_utf16_without_its_encoding_is_never_skipped_into_nonsense(write):
    with pytest.raises(mr.MapReduceError, match='encoding="utf-16"'):
        mr.read_text(write("a.txt", "a\nb\n".encode("utf-16"))).skip_bad_records(9).collect()


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_a_users_error_gives_the_file_and_line(write, name, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 100)
    data = b"1\n" * 700 + b"x\n" + b"1\n" * 50
    path = write(name, gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(mr.JobError, match=f"{name}, line 701"):
        mr.read_text(path).map(int).sum()


@pytest.mark.parametrize("read", [mr.read_text, mr.read_jsonl, mr.read_csv, mr.read_files])
def test_a_record_over_the_limit_is_refused(write, monkeypatch, read):
    monkeypatch.setattr(blocks, "RECORD_LIMIT", 2 * MB)
    with pytest.raises(mr.MapReduceError, match="limit of 2 MB"):
        read(write("a.gz", gzip.compress(b"1\n" + b"1" * (2 * MB + 1) + b"\n"))).count()


def test_a_line_at_the_limit_is_read(write, monkeypatch):
    monkeypatch.setattr(blocks, "RECORD_LIMIT", 2 * MB)
    path = write("a.txt", b"a\n" + b"1" * (2 * MB) + b"\r\nb")
    assert mr.read_text(path).map(len).collect() == [1, 2 * MB, 1]


@pytest.mark.parametrize(
    ("read", "header"), [(mr.read_text, ""), (mr.read_jsonl, ""), (mr.read_csv, "v\n")]
)
def test_many_small_files_keep_their_order_paths_and_lines(write, tmp_path, read, header):
    for n in range(100):
        write(f"in/{n:03}", f"{header}{n + 100}\n{n - 57}\n")
    number = {mr.read_csv: lambda row: row["v"]}.get(read, int)
    numbers = read(tmp_path / "in").map(number)
    assert numbers.collect() == [x for n in range(100) for x in (n + 100, n - 57)]
    assert numbers.map(lambda x: mr.task().path).distinct().count() == 100
    with pytest.raises(mr.JobError, match=f"057, line {2 + bool(header)}"):
        numbers.map(lambda x: 1 / x).sum()


def _by_helper(record):
    return _by_module(record)


def _by_module(record, modules=(mr,)):
    return modules[0].task().path


def _by_import(record):
    from nbmapreduce import task

    return task().path


@pytest.mark.parametrize(
    "path_of",
    [_by_helper, _by_import, lambda _: sys.modules["nbmapreduce"].task().path],
)
def test_however_a_function_asks_for_a_small_files_path_it_is_right(write, tmp_path, path_of):
    paths = [str(write(f"in/{n:02}", "a\n")) for n in range(40)]
    assert mr.read_files(tmp_path / "in").map(path_of).collect() == paths


def test_small_files_share_a_batch_where_the_job_cannot_ask_for_their_paths(write, tmp_path):
    paths = [write(f"in/{n}", f"a{n}\nb{n}\n") for n in range(3)]
    source = FileSource("read_text", Paths.declare(tmp_path / "in"), Text("utf-8"), MB)
    (split,) = source.splits(None)
    reading = Mock(by_file=False, columnar=True, fields=None)
    (batch,) = split.read(reading)
    assert batch.rows() == ["a0", "b0", "a1", "b1", "a2", "b2"]
    places = [f"{path}, line {line}" for path in paths for line in (1, 2)]
    assert list(map(batch.origin.locate, range(6))) == places


@pytest.mark.parametrize("last", ["z", "z\r", "y\rz"])
def test_only_a_cr_before_lf_is_dropped_from_a_large_block(write, last):
    path = write("a.txt", "abc\r\n" * 10_000 + last)
    assert mr.read_text(path, split_size=MB).collect() == ["abc"] * 10_000 + [last]


def test_whole_files(write):
    packed = gzip.compress("\ufeffa\r\nb".encode())
    path = write("a.gz", packed)
    assert mr.read_files(path).collect() == [(str(path), "a\r\nb")]
    assert mr.read_files(path, binary=True).collect() == [(str(path), packed)]
    with pytest.raises(mr.MapReduceError, match="b.bin, line 2: .*binary=True"):
        mr.read_files(write("b.bin", b"a\n\xff")).count()


def test_a_bad_json_line(write):
    records = mr.read_jsonl(write("a.jsonl", '{"a": 1}\n\n{"a": }\n{"b": 3}\n'))
    with pytest.raises(mr.MapReduceError, match="a.jsonl, line 3: .*skip_bad_records"):
        records.count()
    assert records.skip_bad_records(1).collect() == [{"a": 1}, {"b": 3}]
    with pytest.raises(mr.JobError, match="a.jsonl, line 4"):
        records.skip_bad_records(1).map(lambda record: record["a"]).collect()


def test_json_is_nested_up_to_the_limit(write):
    deep = "[" * 200 + json.dumps("[" * 300) + "]" * 200
    assert mr.read_jsonl(write("a.jsonl", deep)).collect() == [json.loads(deep)]
    for line in (f"[{deep}]", "[" * 1_000_000):
        with pytest.raises(mr.MapReduceError, match="line 1: .*limit of 200"):
            mr.read_jsonl(write("b.jsonl", line)).count()


@pytest.mark.parametrize("last", ['{"a": 1.5}', '{"a": NaN}', '{"b": 1}', "[1]", "{", ""])
def test_decoding_only_some_json_fields_changes_nothing(write, last):
    path = write("a.jsonl", '{"a": 1, "b": "x"}\n' * 5000 + last + "\n")

    def outcome(compile):
        with mr.options(compile=compile):
            try:
                return repr(mr.read_jsonl(path).map(lambda record: record["a"]).collect()[-2:])
            except mr.JobError as error:
                return str(error).splitlines()[0]

    assert outcome(True) == outcome(False)


def test_the_reader_is_chosen_by_suffix(write, tmp_path):
    assert reader_for(write("x/A.CSV.GZ", gzip.compress(b"a\n1\n"))).collect() == [{"a": 1}]
    assert reader_for(tmp_path / "x").collect() == [{"a": 1}]
    assert reader_for(write("y/a.ndjson", "[1]")).collect() == [[1]]
    assert reader_for(write("y/a.log", "[1]")).collect() == ["[1]"]
    with pytest.raises(mr.MapReduceError, match="several formats"):
        reader_for(tmp_path / "y")


def test_a_block_that_has_been_read_is_not_kept(inline, tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"line {n:95}\n" for n in range(80_000)))
    lengths = mr.read_text(tmp_path / "a.txt").map(lambda line: len(line))
    mr.from_items(["a"] * 2000, 1).map(lambda line: len(line)).sum()  # for its imports
    tracemalloc.start()
    try:
        assert lengths.sum() == 8_000_000
        assert tracemalloc.get_traced_memory()[0] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "odd",
    [b"", b"x", b"x\r\ny\r\n", b"x\ry", b"\xef\xbb\xbfx\n", b"\xef\xbb\xbf", b"x\n" * 20_000],
    ids=["empty", "unended", "CRLF", "CR", "BOM", "BOM alone", "large"],
)
def test_small_files_read_together_give_what_each_gives_alone(tmp_path, write, odd):
    paths = [write(f"in/{n}.txt", text) for n, text in enumerate([b"a\nb", odd, b"\n", b"c\n"])]
    alone = [line for path in paths for line in mr.read_text(path).collect()]
    assert mr.read_text(tmp_path / "in", split_size=10**6).collect() == alone


@pytest.mark.parametrize(
    ("odd", "problem"),
    [
        (b"%PDF-1.4\n", "is a PDF document"),
        ("x,y\n1,2\n".encode("utf-16-le"), "line 1: the file is UTF-16-LE"),
        (b"x\n\xff\n", "line 2: the bytes are not"),
    ],
)
def test_the_odd_one_among_small_files_is_named(tmp_path, write, odd, problem):
    for number, text in enumerate([b"a\nb", b"", odd, b"c\n"]):
        write(f"in/{number}.txt", text)
    with pytest.raises(mr.MapReduceError, match=rf"2\.txt,? {problem}"):
        mr.read_text(tmp_path / "in", split_size=10**6).collect()
