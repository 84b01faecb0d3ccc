"""`master`, `worker`, `status` and `jobs`."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from nbmapreduce.cli.options import connect_option
from nbmapreduce.core.errors import ClusterError, UsageError

if TYPE_CHECKING:
    from nbmapreduce.executors.cluster import Cluster

DEFAULT_FILE = "cluster.json"
PROBE_SECONDS = 3.0


def _refuse_in_a_kernel(command: str) -> None:
    if "ipykernel" in sys.modules:
        raise UsageError(
            f"`nbmapreduce {command}` runs until it is stopped, so start it in a terminal. "
            "In a notebook, mr.start() makes a cluster and cluster.add_worker() enlarges it."
        )


@click.command(short_help="Run a master, and write its connection file.")
@click.argument("file", default=DEFAULT_FILE, type=click.Path(dir_okay=False))
@click.option("--host", help="Where to listen. By default loopback; any other address uses TLS.")
@click.option("--port", type=click.IntRange(0, 65535), help="By default, any free one.")
@click.option(
    "--advertise", metavar="NAME", help="How other hosts reach this one, if not by --host."
)
@click.option("--replicas", type=click.IntRange(1), default=2, help="Copies of each saved chunk.")
@click.option("--store", metavar="PATH", help="Where workers without a --volume keep saved data.")
@click.option(
    "--heartbeat-timeout",
    type=click.FloatRange(0.5),
    metavar="SECONDS",
    help="Silence after which a worker counts as dead.",
)
def master(
    file: str,
    host: str | None,
    port: int | None,
    advertise: str | None,
    replicas: int,
    store: str | None,
    heartbeat_timeout: float | None,
) -> None:
    """Run a master, and write its connection file (by default cluster.json).

    Started again with the same FILE, it keeps its address and token, and takes up its jobs.
    """
    _refuse_in_a_kernel("master")
    from nbmapreduce.cluster.launch.standalone import open_master_port, run_master
    from nbmapreduce.cluster.transport.settings import HEARTBEAT_TIMEOUT, MasterSettings

    access, listener = open_master_port(file, host, port, advertise)
    folder = f"{os.path.abspath(file)}.state"
    settings = MasterSettings(
        access,
        folder,
        replicas,
        store,
        heartbeat_timeout or HEARTBEAT_TIMEOUT,
        os.path.basename(file),
    )
    greeting = (
        f"The master listens at {access.url}. Whoever has {file} can run code on its workers.\n"
        f"  On each host:   nbmapreduce worker {file}\n"
        f"  In a notebook:  mr.connect({file!r})"
    )
    run_master(file, listener, settings, lambda: click.echo(greeting))


@click.command(short_help="Run a worker for a master.")
@click.argument("file")
@click.option("--slots", type=click.IntRange(1), help="Tasks at once; by default one per core.")
@click.option("--rack", default="default", help="Workers in one rack count as near each other.")
@click.option("--memory", metavar="SIZE", help="Each slot's budget, such as 512MB.")
@click.option("--volume", "volumes", metavar="DIR", multiple=True, help="A folder for saved data.")
@click.option("--scratch", metavar="DIR", help="Where shuffles, caches and spills go.")
@click.option("--host", help="The address to serve on; by default the one that reaches the master.")
@click.option("--name", help="By default, the host's name and a random suffix.")
def worker(
    file: str,
    slots: int | None,
    rack: str,
    memory: str | None,
    volumes: tuple[str, ...],
    scratch: str | None,
    host: str | None,
    name: str | None,
) -> None:
    """Run a worker for the master that wrote the connection file FILE."""
    _refuse_in_a_kernel("worker")
    from nbmapreduce.cluster.launch.standalone import run_worker
    from nbmapreduce.cluster.transport.access import Access
    from nbmapreduce.core.sizes import parse_size

    budget = None if memory is None else parse_size(memory, "--memory")
    sys.exit(run_worker(Access.read(file), name, slots, budget, rack, host, volumes, scratch))


def _listens(file: os.PathLike[str]) -> bool:
    """A master or a connected notebook that was killed leaves its entry behind."""
    import socket
    from urllib.parse import urlsplit

    from nbmapreduce.cluster.transport.access import Access

    try:
        address = urlsplit(Access.read(file).url)
        socket.create_connection((address.hostname, address.port or 0), PROBE_SECONDS).close()
    except (OSError, ClusterError):
        return False
    return True


@contextlib.contextmanager
def _cluster(file: str | None) -> Iterator["Cluster"]:
    """The named master, else the current cluster, else the only one that runs on this machine."""
    from nbmapreduce.api.current import peek
    from nbmapreduce.cluster.transport.registry import running_clusters
    from nbmapreduce.executors.cluster import Cluster, connect_cluster

    if file is None and (current := peek()) is not None:
        if not isinstance(current, Cluster):
            raise UsageError(f"Jobs now run on {current!r}, which has no master to ask.")
        yield current
        return
    if file is None:
        files = sorted(str(each) for each in running_clusters().values() if _listens(each))
        if not files:
            raise ClusterError("No cluster runs here. Name a master's file with --connect FILE.")
        if len(files) > 1:
            choices = "".join(f"\n  --connect {each}" for each in files)
            raise UsageError(f"Several clusters run here. Choose one:{choices}")
        file = files[0]
    with connect_cluster(file) as cluster:
        yield cluster


@click.command()
@click.argument("file", required=False)
@connect_option
def status(file: str | None, connect: str | None) -> None:
    """Show a cluster's workers."""
    from nbmapreduce.core import display
    from nbmapreduce.views.cluster import StatusLink, status_address
    from nbmapreduce.views.text import plural

    with _cluster(file or connect) as cluster:
        running = sum(job["finish"] is None for job in cluster.relation("job"))
        click.echo(f"{cluster!r}\n{plural(running, 'job')} running")
        if display.in_kernel() and (page := status_address(cluster.id)):
            display.show(StatusLink(page))


@click.command()
@click.argument("file", required=False)
@connect_option
def jobs(file: str | None, connect: str | None) -> None:
    """List a cluster's running and recent jobs, oldest first."""
    from collections import Counter

    from nbmapreduce.cluster.transport.protocol import FAILED_ATTEMPT
    from nbmapreduce.views.text import format_clock, format_seconds, shorten, text_table

    with _cluster(file or connect) as cluster:
        found, attempts = cluster.relation("job"), cluster.relation("task_attempt")
    counts = Counter((attempt["job"], attempt["state"]) for attempt in attempts)
    rows = [
        (
            job["id"],
            shorten(job["name"], 40),
            job["state"],
            format_clock(job["start"]),
            format_seconds((job["finish"] or time.time()) - job["start"]),
            *(counts[job["id"], state] for state in ("accepted", "running")),
            sum(counts[job["id"], state] for state in FAILED_ATTEMPT),
        )
        for job in sorted(found, key=lambda job: job["start"])
    ]
    columns = ("job", "name", "state", "started", "took", "done", "running", "failed")
    click.echo(text_table(columns, rows) if rows else "No job has run on this cluster yet.")
