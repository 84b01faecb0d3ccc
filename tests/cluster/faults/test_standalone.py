"""`nbmapreduce master` and `nbmapreduce worker`, on this host."""

import os
import stat
import sys

import psutil
import pytest
from click.testing import CliRunner
from msgspec.structs import replace

import nbmapreduce as mr
from nbmapreduce.cli.main import main
from nbmapreduce.cluster.client import connection
from nbmapreduce.cluster.launch.standalone import make_identity
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.listening import listen
from tests.cluster.faults.helpers import is_gone, running, until


@pytest.fixture(scope="module")
def secure_file(tmp_path_factory):
    """A master with TLS. It keeps the certificate of a file that is already there."""
    file = tmp_path_factory.mktemp("master") / "cluster.json"
    Access("secure-test", "https://127.0.0.1:0", "a token", *make_identity()).write(file)
    with running("master", file) as master:
        assert "https://127.0.0.1:" in master.stdout.readline()
        yield file


def test_a_master_that_is_killed_and_run_again_takes_up_its_job(tmp_path, gated, background):
    hold, gate = gated
    file = tmp_path / "cluster.json"
    with running("master", file) as master:
        greeting = master.stdout.readline()
        assert Access.read(file).url in greeting and Access.read(file).token not in greeting
        assert sys.platform == "win32" or stat.S_IMODE(file.stat().st_mode) == 0o600
        options = (
            "--slots",
            1,
            "--rack",
            "east",
            "--name",
            "ada",
            "--scratch",
            tmp_path / "scratch",
        )
        with running("worker", file, *options) as worker, mr.connect(file) as cluster:
            numbers = mr.from_items(range(4), partitions=4).map(lambda x: (x == 2 and hold(x)) or x)
            job = background(numbers.sum)
            gate.waiting()
            until(lambda: sum(a.outcome == "accepted" for a in mr.last_job().attempts) == 2)
            master.kill()
            master.wait()
            with running("master", file):
                gate.open()
                assert job.result() == 6
                assert [attempt.reason for attempt in mr.last_job().attempts] == ["first"] * 4
                assert cluster.relation("task_tracker")[0]["rack"] == "east"
                assert cluster.shares_folder(str(tmp_path / "not" / "there" / "yet"))
                assert "ada" in CliRunner().invoke(main, ["status"]).output
                until(lambda: "succeeded" in CliRunner().invoke(main, ["jobs", str(file)]).output)
                with pytest.raises(mr.MapReduceError, match="Only the notebook that started"):
                    cluster.workers[0].kill()
            family = psutil.Process(worker.pid).children(recursive=True)
            worker.kill()
            until(lambda: all(map(is_gone, family)))
    assert os.listdir(tmp_path / "scratch") == []


def test_status_passes_over_a_master_that_was_killed(tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with (
        running("master", tmp_path / "dead.json", env=env) as dead,
        running("master", tmp_path / "live.json", env=env) as live,
    ):
        assert dead.stdout.readline() and live.stdout.readline()
        dead.kill()
        dead.wait()
        with running("status", env=env) as status:
            assert "0 jobs running" in status.stdout.read()


def test_tls_carries_jobs_and_trusts_only_the_pinned_certificate(secure_file, tmp_path):
    with running("worker", secure_file, "--slots", 1), mr.connect(secure_file) as cluster:
        table = bytes(1_000_000)
        assert mr.from_items(range(10)).map(lambda x: x + table[x]).sum() == 45
        assert cluster.workers[0]._row()["url"].startswith("https://")
    for change in ({"certificate": make_identity()[0]}, {"token": "another"}):
        replace(Access.read(secure_file), **change).write(tmp_path / "other.json")
        with pytest.raises(mr.MapReduceError, match="token or certificate differs"):
            mr.connect(tmp_path / "other.json")
    with running("worker", tmp_path / "other.json", "--slots", 1) as worker:
        assert "token or certificate differs" in worker.stdout.read() and worker.wait() == 1


@pytest.mark.parametrize("name", ["Python", "pyarrow"])
def test_a_different_version_is_named_at_connection(secure_file, monkeypatch, name):
    own = connection.own_versions(with_packages=True)
    monkeypatch.setattr(connection, "own_versions", lambda with_packages: own | {name: "2.7"})
    with pytest.raises(mr.MapReduceError, match=f"{name} 2.7 where the master has {own[name]}"):
        mr.connect(secure_file)


def test_a_missing_file_an_absent_master_and_a_busy_port_are_explained(tmp_path):
    file = tmp_path / "cluster.json"
    with pytest.raises(mr.MapReduceError, match="nbmapreduce master"):
        mr.connect(file)
    with listen("127.0.0.1", 0, secure=False) as taken:
        port = taken.getsockname()[1]
        with running("master", file, "--port", port) as master:
            assert f"Cannot listen on 127.0.0.1, port {port}" in master.stdout.read()
    Access("gone", f"http://127.0.0.1:{port}", "token").write(file)
    with pytest.raises(mr.MapReduceError, match="does not answer"):
        mr.connect(file)
