import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PATIENCE = 60
COMMAND = [sys.executable, "-c", "from nbmapreduce.cli.main import main; main()"]


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def make_gate(folder):
    """A function that holds up a task, and the test's controls for it."""
    folder = str(folder)
    os.makedirs(folder)

    def hold(name):
        Path(folder, f"{name}-{os.getpid()}.waiting").touch()
        while not os.path.exists(os.path.join(folder, "open")):
            time.sleep(0.01)

    return hold, Gate(Path(folder))


class Gate:
    def __init__(self, folder):
        self._folder = folder

    def waiting(self, count=1):
        """The ids of the processes that have come to the gate, once there are so many."""
        until(lambda: len([*self._folder.glob("*.waiting")]) >= count)
        return [int(path.stem.rpartition("-")[2]) for path in self._folder.glob("*.waiting")]

    def open(self):
        (self._folder / "open").touch()


def living(cluster):
    alive = {row["name"] for row in cluster.relation("task_tracker") if row["state"] != "dead"}
    return [worker for worker in cluster.workers if worker.name in alive]


def worker_of(cluster, task_pid):
    parent = psutil.Process(task_pid).ppid()
    return next(worker for worker in living(cluster) if worker.pid == parent)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(process) if isinstance(process, int) else process
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def files_under(folder):
    return {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}


@contextmanager
def running(*arguments, prefix=(), **options):
    """One of the package's commands, in a process of its own."""
    process = subprocess.Popen(
        [*prefix, *COMMAND, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    with process:
        try:
            yield process
        finally:
            process.terminate()


def connections_of(process):
    return process.net_connections() if psutil.version_info >= (6,) else process.connections()
