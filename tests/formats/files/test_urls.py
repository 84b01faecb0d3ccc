"""Secrets, statuses and listings, on a server that these tests start on loopback."""

import collections
import gzip
import http.server
import io
import threading
import traceback
import uuid
import zipfile

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import nbmapreduce as mr
from nbmapreduce.core.redaction import redacted, without_secrets
from nbmapreduce.formats.files import remote
from nbmapreduce.spark import SparkContext

pytestmark = pytest.mark.usefixtures("inline")
SECRET = "s3" + "cr3t"  # in two, since tracebacks quote this file


class Handler(http.server.BaseHTTPRequestHandler):
    """/STATUS/METHOD/TIMES/... fails that often, and any other path gives a small file."""

    failures = collections.Counter()

    def do_GET(self):
        status, body, headers = 200, self.path.partition("id=")[2].encode() or b"a\nb\n", {}
        parts = self.path.split("/")
        if parts[1].isdigit() and parts[2] in (self.command, "ANY"):
            self.failures[self.path] += 1
            if self.failures[self.path] <= int(parts[3]):
                status, headers = int(parts[1]), {"Retry-After": "0"}
        if "encoded" in self.path:
            body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
        if self.path.endswith(".zip"):
            with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
                archive.writestr(zipfile.ZipInfo("a.txt"), body)
            body = data.getvalue()
        self.send_response(status)
        if "unsized" not in self.path:
            headers["Content-Length"] = len(body)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def host():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://TOKEN@host/a", "http://host/a"),
        ("ftp://user:p/s#?@s@host:21/a", "ftp://host:21/a"),
        ("simplecache::https://host/a?sig=S", "simplecache::https://host/a"),
        ("zip://*.txt::https://u:p@host/a.zip?S#T", "zip://*.txt::https://host/a.zip"),
        ("abfs://box/a?sv=1&sig=S", "abfs://box/a"),
        ("http://[::1]:80/me@home", "http://[::1]:80/me@home"),
        ("s3://bucket/day=?/a?.csv", "s3://bucket/day=?/a?.csv"),
        ("a@b/c?d=e", "a@b/c?d=e"),
    ],
)
def test_secrets_are_found_by_their_place(url, shown):
    assert without_secrets(url) == shown
    assert redacted(f"Cannot open '{url}'.", url) == f"Cannot open '{shown}'."


@pytest.mark.parametrize("read", [mr.read_text, mr.read_files, mr.read_json, mr.read_csv])
@pytest.mark.parametrize(
    "form",
    [
        "http://{secret}@{host}/a",
        "simplecache::http://{host}/a?sig={secret}",
        "http://{host}/403/GET/99/a?sig={secret}",
        "http://me:{secret}@{host}/401/ANY/99/a",
    ],
)
def test_no_secret_is_shown(host, read, form, shown):
    records = read(form.format(secret=SECRET, host=host)).map(lambda record: 1 / 0)
    with pytest.raises(mr.MapReduceError) as error:
        records.collect()
    text = "".join(traceback.format_exception(error.value))
    assert host in text and SECRET not in text + repr(records) + shown()


def test_urls_that_differ_in_their_query_are_different_files(host):
    urls = [f"http://{host}/doc?id={n}" for n in (1, 2, 3)]
    assert mr.read_files(urls).collect() == list(zip(urls, "123", strict=True))
    assert mr.read_text(urls).map(lambda line: mr.task().path).collect() == urls


@pytest.mark.parametrize("status", [401, 403, 429, 503])
@pytest.mark.parametrize("method", ["GET", "ANY"])
def test_a_status_is_named(host, status, method):
    with pytest.raises(mr.MapReduceError, match=f"HTTP {status}"):
        mr.read_text(f"http://{host}/{status}/{method}/999/a").count()


@pytest.mark.parametrize(
    "path", ["429/ANY/4/a", "503/GET/4/a", "encoded.gz", "encoded", "a.zip", "a.zip/*.txt"]
)
def test_busy_servers_encodings_and_archives_are_read(host, path):
    assert mr.read_text(f"http://{host}/{path}").collect() == ["a", "b"]


def test_only_silence_ends_a_download(host):
    system, _ = remote.file_system(f"http://{host}/a", {})
    timeout = fsspec.asyn.sync(system.loop, system.set_session).timeout
    assert (timeout.total, timeout.sock_read) == (None, 300)


@pytest.mark.parametrize(
    ("url", "path", "name", "expected"),
    [
        ("ftp://data:pw@data/data", "/data", "/data/a", "ftp://data:pw@data/data/a"),
        ("ftp://host/", "/", "/a", "ftp://host/a"),
        ("simplecache::s3://s/s*", "s/s*", "s/s1", "simplecache::s3://s/s1"),
        ("zip://*::s3://b/*.zip", "*", "a", "zip://a::s3://b/*.zip"),
    ],
)
def test_only_the_path_of_a_listed_url_changes(url, path, name, expected):
    assert remote.url_of(None, name, url, path) == expected


@pytest.mark.parametrize("pattern", ["", "/*", "/*/*/*.txt", "/**/*.txt"])
@pytest.mark.parametrize("error", [OSError, FileNotFoundError, PermissionError])
def test_a_subfolder_that_cannot_be_listed_fails_the_job(monkeypatch, pattern, error):
    root, ls = f"memory://{uuid.uuid4().hex}", MemoryFileSystem.ls
    files = {"d/good/a.txt": b"a", "d/bad/b.txt": b"b", "d/bad_$folder$": b"x"}
    MemoryFileSystem().pipe({f"{root}/{name}": data for name, data in files.items()})
    assert mr.read_text(root + pattern).collect() == ["b", "a"]

    def failing(self, path, *arguments, **options):
        if path.endswith("bad"):
            raise error("no")
        return ls(self, path, *arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "ls", failing)
    with pytest.raises(mr.MapReduceError, match="Cannot list"):
        mr.read_text(root + pattern).collect()


def test_an_answer_that_states_no_length_is_not_taken_for_an_empty_file(host):
    url = f"http://{host}/unsized.txt"
    with SparkContext("local[2]") as sc:
        assert sc.textFile(url).collect() == mr.read_text(url).collect() == ["a", "b"]
