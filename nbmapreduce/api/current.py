"""Where jobs run: the newest executor that has not stopped."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import parse_size
from nbmapreduce.executors.base import BaseExecutor

if TYPE_CHECKING:
    from nbmapreduce.executors.cluster import Cluster
    from nbmapreduce.executors.inline import Inline

StrPath = str | os.PathLike[str]
E = TypeVar("E", bound=BaseExecutor)
BLOCK_SECONDS = 0.25  # ample for `with` to enter the block of a cluster that was just started

_executors: list[BaseExecutor] = []
# What each executor serves: a store, or a Dask client with a store. Outside `with` blocks, a new
# executor stops an earlier one for the same target.
_targets: dict[BaseExecutor, object] = {}
_lock = threading.RLock()


def peek() -> BaseExecutor | None:
    """The current executor, without starting one."""
    with _lock:
        _executors[:] = [executor for executor in _executors if not executor.stopped]
        return _executors[-1] if _executors else None


def current() -> BaseExecutor:
    """The current executor. If there is none, an embedded cluster starts."""
    if running_task.get() is not None:
        raise UsageError(
            "A job cannot be run from inside a task. To combine two datasets, use join or "
            "cogroup; to use a small result, collect() it first and refer to the list."
        )
    with _lock:
        _stop_replaced()
        return peek() or start()


def _made_current(executor: E) -> E:
    with _lock:
        _executors.append(executor)
    return executor


@contextmanager
def using(executor: E) -> Iterator[E]:
    """Make an executor the current one for a block, without stopping it afterwards."""
    _made_current(executor)
    try:
        yield executor
    finally:
        with _lock:
            if executor in _executors:
                del _executors[len(_executors) - 1 - _executors[::-1].index(executor)]


def start(
    workers: int | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    replicas: int = 2,
    store: StrPath | None = None,
    scratch: StrPath | None = None,
) -> "Cluster":
    """Start a master and workers on this machine, and run jobs there.

    `slots` is per worker, and `memory` is each slot's budget. Outside a `with` block, the new
    cluster replaces an earlier one on the same store, so a cell that starts one can be run again.
    """
    from nbmapreduce.executors.cluster import start_cluster

    with _lock:
        _stop_replaced()
        cluster = start_cluster(workers, slots, memory, replicas, store, scratch)
        return _replacing(cluster, cluster.store_path)


def _replacing(executor: E, target: object) -> E:
    with _lock:
        if target in _targets.values():
            timer = threading.Timer(BLOCK_SECONDS, _stop_replaced)
            timer.daemon = True
            timer.start()
        _targets[executor] = target
        return _made_current(executor)


def _stop_replaced() -> None:
    with _lock:
        newest = {target: each for each, target in _targets.items() if not each.in_block}
        for executor, target in list(_targets.items()):
            if not executor.in_block and not newest[target].stopped and executor != newest[target]:
                executor.stop()
            if executor.stopped:
                del _targets[executor]


def connect(target: Any, store: StrPath | None = None) -> BaseExecutor:
    """Run jobs on a master, given its connection file, or on a `distributed.Client`."""
    if isinstance(target, str | os.PathLike):
        from nbmapreduce.executors.cluster import connect_cluster

        return _made_current(connect_cluster(target, store))
    if not any(kind.__module__.startswith("distributed.") for kind in type(target).__mro__):
        raise UsageError(
            f"mr.connect takes a master's connection file or a distributed.Client, not {target!r}."
        )
    from nbmapreduce.executors.dask import connect_dask
    from nbmapreduce.settings import environment

    environment.changes()  # so that a variable that a LocalCluster inherited can be taken back
    return _replacing(connect_dask(target, store), (id(target), store))


def inline(store: StrPath | None = None, memory: int | str | None = None) -> "Inline":
    """Run jobs in this process, so that `breakpoint()`, `%debug` and profilers work."""
    from nbmapreduce.executors.inline import Inline

    if store is None:
        store = getattr(peek(), "store_path", None)
    return _made_current(Inline(store, None if memory is None else parse_size(memory, "memory")))
