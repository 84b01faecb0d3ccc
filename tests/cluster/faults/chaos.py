"""python -m tests.cluster.faults.chaos [--jobs N] [--seed S]"""

import faulthandler
import gc
import operator
import random
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import click
import psutil

import nbmapreduce as mr
from nbmapreduce.api.current import using
from nbmapreduce.executors.cluster import start_cluster
from tests.cluster.faults.helpers import connections_of, files_under, is_gone, living, until

WORKERS = 3
HEARTBEAT_TIMEOUT = 2.0
HANG_SECONDS = 170
RECORDS = 2000


def unhurried(x):
    """Makes a job last long enough to be hit."""
    mr.increment("records")
    if x % 10 == 0:
        time.sleep(0.003)
    return x


def numbers():
    return mr.from_items(range(RECORDS), partitions=8).map(unhurried)


def sums(context):
    found = numbers().map(lambda x: (x % 17, x)).reduce_by_key(operator.add).collect()
    assert sorted(found) == [(key, sum(range(key, RECORDS, 17))) for key in range(17)]
    assert mr.last_job().counters == {"records": RECORDS}


def sort(context):
    assert numbers().sort(key=lambda x: -x, partitions=4).collect() == [*range(RECORDS)][::-1]


def join(context):
    found = numbers().map(lambda x: (x, -x)).join(context["cached"], partitions=4).collect()
    assert sorted(found) == [(x, (-x, x * x)) for x in range(RECORDS)]


def random_keys(context):
    groups = (
        numbers().key_by(lambda x: random.SystemRandom().randrange(50)).group_by_key(partitions=8)
    )
    found = groups.flat_map(lambda group: list(group[1])).map(unhurried).collect()
    assert sorted(found) == [*range(RECORDS)]


def write(context):
    folder = context["folder"] / "out"
    numbers().repartition(3).map(str).write_text(folder, overwrite=True)
    lines = [line for path in folder.glob("part-*") for line in path.read_text().split()]
    assert sorted(map(int, lines)) == [*range(RECORDS)]


def stream(context):
    assert list(numbers()) == [*range(RECORDS)]


JOBS = [sums, sort, join, random_keys, write, stream]


class Vandal(threading.Thread):
    """Harms only the descendants of this cluster's launcher."""

    def __init__(self, cluster, seed, pause):
        super().__init__(daemon=True)
        self.cluster, self.random, self.pause = cluster, random.Random(seed), pause
        self.stopping, self.faults, self.seen = threading.Event(), Counter(), set()

    def run(self):
        harms = [self.kill_task, self.kill_worker, self.kill_master, self.pause_worker]
        harms += [self.pause_master, self.retire_worker]
        while not self.stopping.wait(self.random.uniform(0, 2 * self.pause)):
            harm = self.random.choice(harms)
            with suppress(psutil.NoSuchProcess, IndexError):  # it has just died of another
                harm()
                self.faults[harm.__name__] += 1

    def pick(self, role):
        family = psutil.Process(self.cluster.embedded.launcher_pid).children(recursive=True)
        self.seen.update(family)
        return self.random.choice([each for each in family if self.role_of(each) == role])

    def role_of(self, process):
        if process.ppid() != self.cluster.embedded.launcher_pid:
            return "task"
        ports = {each.laddr.port for each in connections_of(process)}
        return "master" if urlsplit(self.cluster.url).port in ports else "worker"

    def freeze(self, processes, seconds):
        try:
            for process in processes:
                process.suspend()
            time.sleep(seconds)
        finally:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def kill_task(self):
        self.pick("task").kill()

    def kill_worker(self):
        self.pick("worker").kill()

    def kill_master(self):
        self.pick("master").kill()

    def pause_worker(self):
        worker = self.pick("worker")
        seconds = self.random.uniform(0, 1.5 * HEARTBEAT_TIMEOUT)
        self.freeze([worker, *worker.children()], seconds)

    def pause_master(self):
        self.freeze([self.pick("master")], self.random.uniform(0, 1.2 * HEARTBEAT_TIMEOUT))

    def retire_worker(self):
        self.random.choice(living(self.cluster)).kill()
        self.cluster.add_worker()


def run_chaos(jobs, seed, pause, folder, report=lambda line: None):
    """Returns the number of faults of each kind. Any wrong answer or leftover is an assertion."""
    scratch, choose = folder / "scratch", random.Random(seed).choice
    cluster = start_cluster(
        WORKERS, 1, store=folder / "store", scratch=scratch, heartbeat_timeout=HEARTBEAT_TIMEOUT
    )
    vandal = Vandal(cluster, seed, pause)
    with cluster, using(cluster), mr.options(progress=False, timeout=HANG_SECONDS):
        cached = mr.from_items(range(RECORDS), partitions=4).map(lambda x: (x, x * x)).cache()
        context = {"folder": folder / "results", "cached": cached}
        assert cached.count() == RECORDS
        vandal.start()
        try:
            for number in range(jobs):
                job, began = choose(JOBS), time.monotonic()
                job(context)
                report(f"{number + 1:>4} {job.__name__:<12} {time.monotonic() - began:5.1f} s")
        finally:
            vandal.stopping.set()
            vandal.join()
        cached.uncache()
        gc.collect()
        until(lambda: not files_under(scratch))
        assert cluster.embedded.log() == ""
    assert all(map(is_gone, vandal.seen))
    assert not (left := [*scratch.rglob("*")]), left
    strays = [
        path
        for path in files_under(context["folder"])
        if not path.name.startswith(("part-", "_S", ".nbmapreduce-parts-"))
    ]
    assert not strays and {path.name for path in context["folder"].glob("*")} <= {"out"}
    return vandal.faults


@click.command()
@click.option("--jobs", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--pause", default=0.7, show_default=True, help="Mean seconds between faults.")
def main(jobs, seed, pause):
    """Kill and pause a cluster's processes at random while it runs jobs with known answers."""
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as folder:
        faults = run_chaos(jobs, seed, pause, Path(folder), click.echo)
    click.echo(f"{jobs} right answers, no hang and nothing left behind, through {dict(faults)}.")


if __name__ == "__main__":
    main()
