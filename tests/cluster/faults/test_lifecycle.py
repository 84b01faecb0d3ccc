"""A cluster comes and goes with its kernel."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy
import psutil
import pytest

import nbmapreduce as mr
from nbmapreduce.cluster.client import connection
from nbmapreduce.cluster.launch.embedded import default_shape
from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.settings import WorkerSettings
from nbmapreduce.cluster.worker.host import SlotHost
from nbmapreduce.cluster.worker.ipc import SlotSettings
from nbmapreduce.executors.cluster import start_cluster
from tests.cluster.faults.helpers import PATIENCE, connections_of, files_under, is_gone, until
from tests.kernel import Kernel

SLEEPERS = """
def sleeper(x):
    open(f"{os.getpid()}.asleep", "w").close()
    time.sleep(60)

mr.from_items(range(4), partitions=4).map(sleeper).collect()
"""


def sleeping(folder):
    until(lambda: len([*folder.glob("*.asleep")]) == 2)
    pids = [int(path.stem) for path in folder.glob("*.asleep")]
    for path in folder.glob("*.asleep"):
        path.unlink()
    return pids


def launchers(pid):
    commands = {child: child.as_dict(["cmdline"], []) for child in psutil.Process(pid).children()}
    return [c for c in commands if "nbmapreduce.cluster.launch.launcher" in commands[c]["cmdline"]]


def test_a_kernel_is_interrupted_and_then_killed_in_the_middle_of_jobs(tmp_path):
    with Kernel(tmp_path) as kernel:
        kernel.run("import os, time\nimport nbmapreduce as mr")
        for _ in range(5):
            kernel.run("cluster = mr.start(workers=2, slots=1, scratch='scratch')")
        kernel.run(
            "cached = mr.from_items(range(100), partitions=2).map(abs).cache(); cached.count()"
        )
        (launcher,) = launchers(kernel.pid)

        cell = kernel.start(SLEEPERS)
        pids = sleeping(tmp_path)
        kernel.interrupt()
        assert kernel.wait(cell).error.startswith("KeyboardInterrupt")
        until(lambda: all(map(is_gone, pids)), seconds=10)
        assert kernel.value("mr.from_items(range(10)).sum()") == 45
        assert kernel.value("cached.sum()") == 4950
        assert kernel.value("{a.reason for a in mr.last_job().attempts}") == {"first"}

        url, file = kernel.value("cluster.url, cluster.connection_file")
        if hasattr(os, "fork"):  # as multiprocessing does; its child must not keep the cluster
            forked = kernel.value("os.fork() or (time.sleep(60), os._exit(0))")
        kernel.start(SLEEPERS)
        sleeping(tmp_path)
        family = [launcher, *launcher.children(recursive=True)]
        assert len(family) == 6 and files_under(tmp_path / "scratch")
        psutil.Process(kernel.pid).kill()
        try:
            until(lambda: all(map(is_gone, family)), seconds=20)
        finally:
            if hasattr(os, "fork"):
                psutil.Process(forked).kill()
    assert os.listdir(tmp_path / "scratch") == [] and not os.path.exists(os.path.dirname(file))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", urlsplit(url).port))


def test_a_killed_launcher_leaves_no_process_and_a_clear_error(tmp_path, gated, background):
    hold, gate = gated
    with mr.start(workers=1, slots=1, scratch=tmp_path / "scratch") as cluster:
        job = background(mr.from_items([1]).map(hold).collect)
        gate.waiting()
        launcher = psutil.Process(cluster.embedded.launcher_pid)
        family = launcher.children(recursive=True)
        launcher.kill()
        with pytest.raises(mr.MapReduceError, match=r"has ended\. Call mr\.start"):
            job.result()
        until(lambda: all(map(is_gone, family)))
    assert os.listdir(tmp_path / "scratch") == []


def test_only_the_master_shares_its_port_and_each_process_has_its_own_session():
    with mr.start(workers=2, slots=1) as cluster:
        master, workers = cluster.master.pid, [worker.pid for worker in cluster.workers]
        port = urlsplit(cluster.url).port
        holders = [
            pid
            for pid in (master, *workers)
            if port in {each.laddr.port for each in connections_of(psutil.Process(pid))}
        ]
        assert holders == [master]
        if hasattr(os, "getsid"):
            assert [os.getsid(pid) for pid in (master, *workers)] == [master, *workers]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGCHLD")
def test_a_master_is_restarted_though_the_notebook_ignores_its_children():
    earlier = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        cluster = mr.start(workers=1, slots=1)
    finally:
        signal.signal(signal.SIGCHLD, earlier)
    with cluster, mr.options(timeout=PATIENCE):
        cluster.master.kill()
        assert mr.from_items(range(10)).sum() == 45


def test_a_notebook_connects_though_asyncio_has_lost_track_of_its_tasks(breakable, monkeypatch):
    """As nest_asyncio makes it on Python 3.14."""
    monkeypatch.setattr("asyncio.tasks.current_task", lambda loop=None: None)
    with mr.connect(breakable.connection_file):
        assert mr.from_items(range(10)).sum() == 45


def test_a_job_that_ends_just_before_its_notebook_leaves_has_succeeded(breakable, monkeypatch):
    monkeypatch.setattr(connection, "LINGER", PATIENCE)
    with mr.connect(breakable.connection_file), mr.options(job_name="parting"):
        assert mr.from_items(range(10)).sum() == 45

    def states():
        return {row["state"] for row in breakable.relation("job") if row["name"] == "parting"}

    assert until(lambda: states() - {"running"}) == {"succeeded"}


def test_where_forking_is_unsafe_the_first_processes_are_spawned(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, threading\n"
        "if 'nbmapreduce.cluster.launch.launcher' in sys.orig_argv:\n"
        "    threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with mr.start(workers=1, slots=1) as cluster:
        assert mr.from_items(range(10)).sum() == 45
        family = psutil.Process(cluster.embedded.launcher_pid).children(recursive=True)
        assert "nbmapreduce.cluster.master.server" in psutil.Process(cluster.master.pid).cmdline()
    until(lambda: all(map(is_gone, family)))


def test_a_failure_that_was_only_computed_ahead_lists_no_failed_job(breakable, gated):
    hold, gate = gated

    def rows(name):
        jobs = sorted(breakable.relation("job"), key=lambda job: job["start"])
        return [job["state"] for job in jobs if job["name"] == name]

    def first_is_slow(x):
        return hold(x) or x if x == 0 else 1 // 0

    def open_after_the_failure():
        until(lambda: len(rows("ahead")) == 2)
        gate.open()

    opener = threading.Thread(target=open_after_the_failure)
    opener.start()
    with mr.options(job_name="ahead"):
        assert next(iter(mr.from_items(range(2), partitions=2).map(first_is_slow))) == 0
    opener.join()
    until(lambda: rows("ahead") == ["cancelled", "succeeded"])

    with mr.options(job_name="needed"), pytest.raises(mr.JobError):
        list(mr.from_items(range(2), partitions=2).map(first_is_slow))
    until(lambda: rows("needed")[-1:] == ["failed"])


def test_an_upload_that_nobody_claims_is_removed_and_a_cache_keeps_its_own():
    with mr.start(workers=1, slots=1) as cluster:
        table = os.urandom(2_000_000)
        cached = mr.from_items([0]).map(lambda i: len(table) + i).cache()
        assert cached.collect() == [2_000_000]
        folder = Path(cluster.embedded.folder, "blobs")
        claimed = set(folder.iterdir())
        cluster.client.http.fetch("PUT", "/blobs/abc123", b"left behind")
        for path in folder.iterdir():
            os.utime(path, (0, 0))
        until(lambda: not (folder / "abc123").exists())
        assert claimed and set(folder.iterdir()) == claimed


def test_a_large_value_that_was_dropped_is_sent_again_to_the_same_process():
    with mr.start(workers=1, slots=1) as cluster:
        scratch = Path(cluster.embedded.scratch)
        for _ in range(3):
            table = bytearray(range(200)) * 10_000
            assert mr.from_items([7]).map(lambda i, table=table: table[i]).collect() == [7]
            del table
            until(lambda: gc.collect() is not None and not [*scratch.rglob("*.blob")])


def test_a_task_process_that_outlives_its_worker_brings_no_folder_back(tmp_path):
    gone = str(tmp_path / "gone")
    worker = WorkerSettings(Access("id", "http://127.0.0.1:1", "token"), "w", 1, 1, gone, gone)
    settings = SlotSettings(worker, f"{gone}/board", f"{gone}/log", gone, f"{gone}/spills")
    with pytest.raises(FileNotFoundError):
        SlotHost(settings, print)
    assert os.listdir(tmp_path) == []


def test_stopping_a_cluster_ends_its_jobs(gated, background):
    hold, gate = gated
    with mr.start(workers=numpy.int64(1), slots=1) as cluster:
        job = background(mr.from_items([1]).map(hold).collect)
        (pid,) = gate.waiting()
    assert is_gone(pid) and "stopped" in repr(cluster)
    with pytest.raises(mr.MapReduceError, match="stopped"):
        job.result()
    with pytest.raises(mr.MapReduceError, match="stopped"):
        cluster.relation("job")


def test_a_task_process_that_cannot_start_says_why(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if any(word.endswith('task_process') for word in sys.orig_argv):\n"
        "    print('this environment is broken', flush=True)\n"
        "    os._exit(1)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with mr.start(workers=1, slots=1), pytest.raises(mr.JobError, match="environment is broken"):
        mr.from_items([1]).map(abs).collect()


def test_a_long_chain_is_sent_once_and_forgotten_with_its_dataset(breakable):
    def live_stages():
        return sum(row["live"] for row in breakable.relation("stage"))

    gc.collect()
    before = live_stages()
    numbers = mr.from_items(range(4), partitions=1)
    for _ in range(1050):  # deeper than Python's recursion limit
        numbers = numbers.repartition(1)
    numbers = numbers.cache()
    assert numbers.count() == 4
    assert numbers.sum() == 6 and len(mr.last_job().attempts) <= 2
    assert live_stages() >= 1050
    del numbers
    assert mr.from_items([1]).sum() == 1  # the latest job no longer refers to it
    until(lambda: gc.collect() is not None and live_stages() <= before + 1)


def test_a_large_value_reaches_each_worker_once_and_a_huge_record_arrives_whole(breakable):
    table = os.urandom(3_000_000)
    scratch = breakable.embedded.scratch
    earlier = files_under(scratch)

    def look(x):
        time.sleep(0.005)
        new = files_under(scratch) - earlier
        return table[x], {(path, os.stat(path).st_ino) for path in new if path.suffix == ".blob"}

    found = mr.from_items(range(30), partitions=30).map(look).collect()
    assert bytes(byte for byte, _ in found) == table[:30]
    assert 1 <= len(set().union(*(blobs for _, blobs in found))) <= len(breakable.client.workers)
    record = b"x" * (110 << 20)
    assert mr.from_items([record]).repartition(2).collect() == [record]


@pytest.mark.parametrize("size, jobs, tasks", [(5_000_000, 12, 1), (500_000, 1, 100)])
def test_a_task_process_does_not_keep_the_values_of_earlier_tasks(breakable, size, jobs, tasks):
    namespace = {"__name__": "__main__"}
    exec(
        "import gc\n"
        "def helper(x): return len(table[0])\n"
        "def copies(x):\n"
        "    found = [each for each in gc.get_objects() if type(each) is list and len(each) == 2]\n"
        "    return helper(x) and sum(type(tag) is str and tag == 'a table' for _, tag in found)\n",
        namespace,
    )
    for _ in range(jobs):
        namespace["table"] = [os.urandom(size), "a table"]
        assert 1 <= mr.from_items(range(tasks), tasks).map(namespace["copies"]).max() <= 2


def test_counters_arrive_exactly_whatever_their_name_or_size(breakable):
    def odd(x):
        print("caf\udce9")
        mr.increment("caf\udce9", x)
        mr.increment(numpy.str_("from numpy"), -x)

    mr.from_items([2**70, 1], partitions=2).map(odd).collect()
    assert mr.last_job().counters == {"caf\udce9": 2**70 + 1, "from numpy": -(2**70) - 1}
    assert len(mr.last_job().attempts) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_that_the_cluster_is_not_its_own(breakable):
    def child():
        with pytest.raises(mr.MapReduceError, match="forked"):
            mr.from_items(range(10)).sum()
        with pytest.raises(mr.MapReduceError, match="forked"):
            breakable.master.pid  # noqa: B018

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(PATIENCE)
    assert process.exitcode == 0 and mr.from_items(range(10)).sum() == 45


def test_a_bad_rack_policy_or_connection_target_is_explained(breakable):
    with pytest.raises(mr.MapReduceError, match="rack is named by text"):
        breakable.add_worker(rack=2)
    with pytest.raises(mr.MapReduceError, match="Overlog text"):
        breakable.set_policy(5)
    with pytest.raises(mr.MapReduceError, match="connection_file"):
        mr.connect(breakable.url)


def test_a_task_has_a_fixed_hash_seed_one_thread_no_input_and_its_output_shown(breakable, capsys):
    def look(_):
        import pyarrow

        os.write(1, b"written by C code\n")
        return hash("text"), pyarrow.cpu_count(), sys.stdin.read()

    assert len(found := set(mr.from_items(range(6), partitions=6).map(look).collect())) == 1
    assert found.pop()[1:] == (1, "")
    assert "".join(capsys.readouterr()).count("written by C code") == 6


@pytest.mark.parametrize(
    "cores, asked, shape",
    [
        (1, (None, None), (2, 1)),
        (2, (None, None), (2, 1)),
        (7, (None, None), (7, 1)),
        (16, (None, None), (4, 4)),
        (8, (2, None), (2, 4)),
        (8, (None, 2), (4, 2)),
        (2, (1, 3), (1, 3)),
    ],
)
def test_by_default_there_are_two_workers_or_more_and_a_slot_per_core(cores, asked, shape):
    assert default_shape(cores, *asked) == shape


@pytest.mark.parametrize(
    "arguments",
    [{"workers": 0}, {"slots": 1.5}, {"replicas": None}, {"memory": "lots"}, {"scratch": __file__}],
)
def test_a_bad_setting_is_named_before_anything_starts(arguments):
    before = launchers(os.getpid())
    with pytest.raises(mr.MapReduceError, match=next(iter(arguments))):
        start_cluster(**arguments)
    assert launchers(os.getpid()) == before


def test_an_unknown_relation_lists_the_known_ones(breakable):
    for name in ("nope", "_blob", 'job"; DROP TABLE job; --'):
        with pytest.raises(mr.MapReduceError, match="task_attempt"):
            breakable.relation(name)
