"""S3 and HTTP, on servers that these tests start on loopback."""

import functools
import gzip
import http.server
import io
import itertools
import threading
import uuid
from unittest.mock import Mock

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import nbmapreduce as mr
from nbmapreduce.formats.files.paths import Paths
from nbmapreduce.formats.files.remote import file_system
from nbmapreduce.formats.files.streams import open_stored
from nbmapreduce.formats.write.sinks import FileSink
from nbmapreduce.formats.write.targets import Target
from nbmapreduce.formats.write.writers import TextWriter
from nbmapreduce.records.batch import Rows

ROWS = [{"n": n, "s": f"a\n{n}"} for n in range(40)]


@pytest.fixture(scope="module")
def options():
    from moto.server import ThreadedMotoServer

    patch = pytest.MonkeyPatch()
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield {"endpoint_url": endpoint, "key": "test", "secret": "test-secret"}
    server.stop()
    patch.undo()


@pytest.fixture
def s3(options):
    return fsspec.filesystem("s3", **options, use_listings_cache=False)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.mkdir(name)
    return name


def visible(s3, bucket):
    return [name for name in s3.find(bucket) if "/.nbmapreduce-parts-" not in name]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_s3_round_trip_on_workers(cluster, options, s3, bucket, kind):
    url = f"s3://{bucket}/out"
    getattr(mr.from_items(ROWS, 2), f"write_{kind}")(url, storage_options=options)
    names = ["_SUCCESS", f"part-00000.{kind}", f"part-00001.{kind}"]
    assert visible(s3, bucket) == [f"{bucket}/out/{name}" for name in names]
    rows = getattr(mr, f"read_{kind}")(url, storage_options=options)
    assert rows.collect() == ROWS
    assert "test-secret" not in repr(rows)


def test_s3_globs_folders_and_errors(inline, options, s3, bucket):
    s3.pipe(
        {
            f"{bucket}/d/k=1/a.csv.gz": gzip.compress(b"v\n1\n"),
            f"{bucket}/d/k=2/b[1].csv": b"v\n2\n",
        }
    )
    read = functools.partial(mr.read_csv, storage_options=options)
    assert read(f"s3://{bucket}/d/**/*.csv*").collect() == [{"v": 1, "k": 1}, {"v": 2, "k": 2}]
    literal = f"s3://{bucket}/d/k=2/b[1].csv"
    assert mr.read_files(literal, storage_options=options).collect() == [(literal, "v\n2\n")]
    with pytest.raises(mr.MapReduceError, match="No file matches"):
        read(f"s3://{bucket}/absent").count()
    (file,) = Paths.declare(literal, options).files()
    s3.pipe_file(literal, b"v\n3\n")
    with pytest.raises(mr.MapReduceError, match="changed"), open_stored(file):
        pass


def test_s3_one_file(cluster, options, s3, bucket):
    url = f"s3://{bucket}/a.csv.gz"
    mr.from_items(ROWS, 2).write_csv(url, storage_options=options)
    rows = mr.read_csv(url, storage_options=options)
    with pytest.raises(mr.MapReduceError, match="overwrite=True"):
        rows.write_csv(url, storage_options=options)
    rows.filter(lambda row: row["n"]).write_csv(url, overwrite=True, storage_options=options)
    assert visible(s3, bucket) == [f"{bucket}/a.csv.gz"] and rows.collect() == ROWS[1:]


def test_s3_overwriting(inline, options, s3, bucket):
    url = f"s3://{bucket}/out"
    mr.from_items("abc", 3).write_text(url, storage_options=options)
    lines = mr.read_text(url, storage_options=options)
    with pytest.raises(mr.MapReduceError, match="overwrite=True"):
        lines.write_text(url, storage_options=options)
    with pytest.raises(mr.JobError):
        lines.map(int).write_text(url, overwrite=True, storage_options=options)
    lines.map(str.upper).repartition(1).write_text(url, overwrite=True, storage_options=options)
    assert visible(s3, bucket) == [f"{bucket}/out/_SUCCESS", f"{bucket}/out/part-00000"]
    assert lines.collect() == ["A", "B", "C"]
    s3.pipe_file(f"{bucket}/out/part-00001", b"mine")
    with pytest.raises(mr.MapReduceError, match="no job wrote.*part-00001"):
        lines.write_text(url, overwrite=True, storage_options=options)
    assert s3.cat_file(f"{bucket}/out/part-00001") == b"mine"


@pytest.mark.parametrize("fault", ["one error", "outage", "interrupt"])
@pytest.mark.parametrize(("old", "new"), [("abc", "XY"), ("a", "XYZ"), ("", "XY")])
def test_a_commit_that_stops_at_any_step_keeps_the_old_records(
    inline, monkeypatch, fault, old, new
):
    def write(records, url):
        mr.from_items(records, len(records)).write_text(url, overwrite=True)

    def read(url):
        try:
            return "".join(mr.read_text(url).collect())
        except mr.MapReduceError as error:
            if "No file matches" in str(error):
                return ""
            assert "may be a mixture" in str(error) and fault != "one error"
            return read(str(error).split()[-1].rstrip("."))

    def failing(method):
        def call(*arguments, **options):
            calls.append(method)
            if len(calls) == step or (len(calls) > step and fault != "one error"):
                raise KeyboardInterrupt if fault == "interrupt" else ConnectionError
            return method(*arguments, **options)

        return call

    for step in itertools.count(1):
        url, calls, expected = f"memory://{uuid.uuid4().hex}/out", [], new
        if old:
            write(old, url)
        with monkeypatch.context() as patch:
            for name in ("cp_file", "pipe_file", "rm_file"):
                patch.setattr(MemoryFileSystem, name, failing(getattr(MemoryFileSystem, name)))
            try:
                write(new, url)
            except (mr.MapReduceError, KeyboardInterrupt):
                expected = old
        # An interrupt may come while a commit that has succeeded is tidying up.
        allowed = {expected, new} if fault == "interrupt" else {expected}
        assert {read(url), read(f"{url}/part-*")} <= allowed, step
        write("z", url)
        assert read(url) == "z"
        if step > len(calls):
            break
    assert step > 5


def test_s3_output_that_was_cut_short_is_refused_and_restored(
    inline, options, s3, bucket, monkeypatch
):
    url = f"s3://{bucket}/out"
    mr.from_items("ab", 2).write_text(url, storage_options=options)
    system, _ = file_system(url, options)
    copy = system.cp_file

    def interrupted(source, target):
        if target.endswith("out/part-00001"):
            raise KeyboardInterrupt
        copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(system, "cp_file", interrupted)
        mr.from_items("XY", 2).write_text(url, overwrite=True, storage_options=options)
    assert not s3.exists(f"{url}/_SUCCESS")
    with pytest.raises(mr.MapReduceError, match=f"mixture.*{url}/_temporary/previous"):
        mr.read_text(url, storage_options=options).count()
    backup = mr.read_text(f"{url}/_temporary/previous", storage_options=options)
    backup.write_text(url, overwrite=True, storage_options=options)
    assert mr.read_text(url, storage_options=options).collect() == ["a", "b"]
    assert not s3.find(f"{url}/_temporary")


def test_a_late_attempt_leaves_no_object(options, s3, bucket):
    place = Target.of("text", f"s3://{bucket}/out").place(False, options)
    sink = FileSink("write_text", place, TextWriter())
    sink.begin(Mock(), ())
    sink.commit(None, [sink.write(0, "accepted", [Rows(["won"])])])
    sink.write(0, "late", [Rows(["late"])])
    assert visible(s3, bucket) == [f"{bucket}/out/_SUCCESS", f"{bucket}/out/part-00000"]


def test_http_without_ranges(inline, write, tmp_path):
    lines = [f"line {n}" for n in range(500)]
    write("a.txt", "\n".join(lines)), write("a.csv.gz", gzip.compress(b"v\n1\n"))
    data = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ROWS), data)
    write("a.parquet", data.getvalue())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            assert mr.read_text(f"{root}/a.txt", split_size=100).collect() == lines
            assert mr.read_parquet(f"{root}/a.parquet").collect() == ROWS
            signed = mr.read_csv(f"{root}/a.csv.gz?signature=secret")
            assert signed.collect() == [{"v": 1}] and "secret" not in repr(signed)
            with pytest.raises(mr.MapReduceError, match="absent") as error:
                mr.read_text(f"{root}/absent?signature=secret").count()
            assert "secret" not in str(error.value)
        finally:
            server.shutdown()
