"""Archives as folders, Hadoop's codecs, and files that are not text."""

import gzip
import io
import os
import pickle
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from nbmapreduce.api.dataset.readers import reader_for
from nbmapreduce.formats.files import archives

pytestmark = pytest.mark.usefixtures("inline")
KINDS = ["zip", "tar", "tar.gz", "TGZ", "tar.xz", "tbz2"]
# Three lines, as Spark 4 writes them.
FROM_SPARK = {
    "deflate": "789ccbc9cc4b5530e0ca01518610ca880b004816060a",
    "snappy": "000000150000001715506c696e6520300a6c696e6520310a6c696e6520320a",
    "lz4": "0000001500000014716c696e6520300a070090310a6c696e6520320a",
}


def packed(kind, members):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, contents in members.items():
                archive.writestr(name, contents)
        return data.getvalue()
    mode = {"tar": "w", "tar.xz": "w:xz", "tbz2": "w:bz2"}.get(kind, "w:gz")
    with tarfile.open(fileobj=data, mode=mode) as archive:
        for name, contents in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(contents, str):
                info.type, info.linkname, contents = tarfile.SYMTYPE, contents, b""
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return data.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_an_archive_is_a_folder(write, tmp_path, kind):
    members = {"./b.txt": b"1\n2", "d/a.txt.gz": gzip.compress(b"3\n"), "../../up.txt": b"4"}
    junk = {"__MACOSX/b.txt": b"x", "d/._a.txt": b"x", "d_$folder$": b"x"}
    path = write(f"in/logs.{kind}", packed(kind, members | junk))
    assert mr.read_text(path).collect() == mr.read_text(path.parent).collect() == list("1234")
    assert mr.read_text(f"{path}/*.txt").collect() == list("124")
    assert mr.read_text(f"{path}/d").collect() == mr.read_text(f"{path}/**/a*").collect() == ["3"]
    assert mr.read_files(path, binary=True).first() == (f"{path}/b.txt", b"1\n2")
    assert mr.read_files(path.parent, binary=True).collect() == [(str(path), path.read_bytes())]
    assert os.listdir(tmp_path / "in") == [path.name] and not (tmp_path / "up.txt").exists()
    with pytest.raises(mr.JobError, match="b.txt, line 2"):
        mr.read_text(path).map(lambda line: 1 / (int(line) - 2)).collect()


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "json", "parquet"])
def test_any_reader_reads_an_archive(write, kind, suffix):
    pq.write_table(pa.table({"v": [1]}), parquet := io.BytesIO())
    data = {"csv": b"v\n1\n", "parquet": parquet.getvalue()}.get(suffix, b'{"v": 1}')
    path = write(f"a.{kind}", packed(kind, {f"k={k}/a.{suffix}": data for k in (1, 2)}))
    assert reader_for(path).collect() == [{"v": 1, "k": 1}, {"v": 1, "k": 2}]


def test_each_of_several_paths_counts_when_one_leads_into_an_archive(write):
    path = write("in/a.zip", packed("zip", {"x.txt": b"x", "y.txt": b"y"}))
    other, x = write("in/b.zip", packed("zip", {"z.txt": b"z"})), f"{path}/x.txt"
    for beside in (write("plain.txt", "p"), x, path, other):
        with pytest.raises(mr.MapReduceError, match="matches '[^']*a.zip/typo.txt'"):
            mr.read_text([beside, f"{path}/typo.txt"]).collect()
    assert mr.read_text([path.parent, x]).collect() == ["x", "y", "z"]
    assert mr.read_text([path, x]).collect() == ["x", "y"]
    assert mr.read_text(f"{path.parent}/*.zip/x.txt").collect() == ["x"]
    stored = mr.read_files([path.parent, x], binary=True).keys()
    assert stored.collect() == [str(path), x, str(other)]


def test_an_archive_under_a_checkpoint(write, tmp_path):
    path = write("a.zip", packed("zip", {"a.txt": b"a", "b.md": b"b"}))
    for number, (name, lines) in enumerate([(path, ["A", "B"]), (f"{path}/*.txt", ["A"])]):
        shouted = mr.read_text(name).map(str.upper).checkpoint(f"lines{number}")
        assert shouted.collect() == lines


def test_the_members_of_a_compressed_tar_are_read_in_one_pass(write, monkeypatch):
    path = write("a.tgz", packed("tgz", {f"{-n}": b"%d" % n for n in range(300)}))
    opened, open_file = [], archives.open_file
    monkeypatch.setattr(archives, "IDLE_SECONDS", 30)
    monkeypatch.setattr(archives, "open_file", lambda f: opened.append(f) or open_file(f))
    assert mr.read_text(path).map(int).collect() == list(range(300))
    assert len(opened) <= 4


def test_links_are_followed_only_within_the_archive(write):
    inside = write("a.tar", packed("tar", {"d/a": b"1", "b": "d/a"}))
    assert mr.read_text(inside).collect() == ["1", "1"]
    outside = write("b.tar", packed("tar", {"a.txt": b"1", "b": str(write("mine", "2"))}))
    with pytest.raises(mr.MapReduceError, match=r"b.tar/b is a link.*b.tar/\*.txt"):
        mr.read_text(outside).collect()
    assert mr.read_text(f"{outside}/*.txt").collect() == ["1"]


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_a_damaged_archive_is_refused(write, kind):
    data = packed(kind, {"a": b"1" * 512, "b": b"2"})
    flipped = {"zip": 32, "tar": 1030}.get(kind, len(data) - 6)
    cuts = [600, 1024, 1100] if kind == "tar" else [len(data) - 5]
    for damaged in (*(data[:cut] for cut in cuts), data[:flipped] + b"?" + data[flipped + 1 :]):
        with pytest.raises(mr.MapReduceError, match="cut short, damaged"):
            mr.read_text(write(f"a.{kind}", damaged)).collect()


@pytest.mark.parametrize("codec", FROM_SPARK)
def test_hadoops_codecs(write, codec):
    data = bytes.fromhex(FROM_SPARK[codec])
    lines = ["line 0", "line 1", "line 2"]
    assert mr.read_text(write(f"a.txt.{codec}", data * 2)).collect() == lines * 2
    for damaged in (data[:-2], b"plain text"):
        with pytest.raises(mr.MapReduceError, match=f"not {codec} data"):
            mr.read_text(write(f"b.{codec}", damaged)).collect()


def test_lz4_frames(write):
    assert mr.read_text(write("a.lz4", pa.compress(b"a\n", "lz4", True))).collect() == ["a"]


@pytest.mark.parametrize("read", [mr.read_text, mr.read_csv, mr.read_jsonl, mr.read_files])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_a_binary_file_is_named(write, read, encoding):
    for name, data in {
        "zip archive": packed("zip", {"a": b"1"}),
        "tar archive": packed("tar", {"a": b"1"}),
        "workbook": packed("zip", {"[Content_Types].xml": b"1"}),
        "gzip": gzip.compress(b"1"),
        "pickle": pickle.dumps(["a", "b"]),
    }.items():
        with pytest.raises(mr.MapReduceError, match=name):
            read(write("a.txt", data), encoding=encoding).collect()


@pytest.mark.parametrize("text", ["PAR1,PAR2", "ORC", "SEQ", "PK", "ab\0cd\0efg\0", "GIF89a"])
def test_text_that_begins_like_a_binary_file_is_text(write, text):
    assert mr.read_text(write("a", text + "\n")).collect() == [text]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("lines", [["one", "two"], ["один", "два"], ["日本語です", "中文"]])
def test_wide_text_with_no_bom_is_told_its_encoding(write, encoding, lines):
    path = write("a.txt", "\n".join(lines).encode(encoding))
    with pytest.raises(mr.MapReduceError, match=f'encoding="{encoding}"'):
        mr.read_text(path).skip_bad_records(9).collect()
    assert mr.read_text(path, encoding=encoding).collect() == lines


def test_a_local_folder_that_a_glob_cannot_list_fails_the_job(write, tmp_path, monkeypatch):
    write("good/a.txt", "a"), write("bad/b.txt", "b")
    scandir = os.scandir

    def guarded(path):
        if os.path.basename(os.path.normpath(str(path))) == "bad":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    for pattern in ("*/*.txt", "**/*.txt"):
        with pytest.raises(mr.MapReduceError, match="bad.*Permission denied"):
            mr.read_text(tmp_path / pattern).collect()
