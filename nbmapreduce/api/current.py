"""Where jobs run: the newest executor that has neither stopped nor been replaced."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from nbmapreduce.core import display, site
from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import MapReduceWarning, UsageError
from nbmapreduce.core.sizes import parse_size
from nbmapreduce.executors.base import BaseExecutor

if TYPE_CHECKING:
    from nbmapreduce.executors.cluster import Cluster
    from nbmapreduce.executors.inline import Inline

StrPath = str | os.PathLike[str]
E = TypeVar("E", bound=BaseExecutor)


class Replacement(NamedTuple):
    """`mr.start()` returns before a `with` can enter, so it cannot tell if it is to replace.

    That is known when its thread next comes here, or ends its cell.
    """

    new: BaseExecutor
    earlier: list[BaseExecutor]
    thread: threading.Thread


_executors: list[BaseExecutor] = []
_undecided: list[Replacement] = []
_lock = threading.RLock()


def peek() -> BaseExecutor | None:
    """The current executor, without starting one."""
    with _lock:
        _decide_replacements()
        _executors[:] = [each for each in _executors if not (each.stopped or each.retired)]
        return _executors[-1] if _executors else None


def current() -> BaseExecutor:
    """The current executor. If there is none, an embedded cluster starts."""
    if running_task.get() is not None:
        raise UsageError(
            "A job cannot be run from inside a task. To combine two datasets, use join or "
            "cogroup; to use a small result, collect() it first and refer to the list."
        )
    with _lock:
        return peek() or start()


def begin_job(name: str) -> BaseExecutor:
    """The current executor, which no replacement stops before its `end_job(name)`."""
    with _lock:
        executor = current()
        executor.running_jobs.append(name)
        return executor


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
    cluster replaces an earlier one, so a cell that starts one can be run again. Jobs that still
    run there finish first.
    """
    from nbmapreduce.executors.cluster import start_cluster

    workers = site.workers() if workers is None else workers
    slots = site.slots() if slots is None else slots
    memory = site.memory() if memory is None else memory
    site.idle_seconds()  # the workers read it, but a mistake is better reported here
    with _lock:
        _decide_replacements()
        started = start_cluster(workers, slots, memory, replicas, store, scratch)
        return _replacing(started, "embedded")


def _replacing(executor: E, role: object) -> E:
    with _lock:
        executor.role = role
        if earlier := [each for each in _executors if each.role == role and not each.stopped]:
            _undecided.append(Replacement(executor, earlier, threading.current_thread()))
            display.after_cell(peek)
        return _made_current(executor)


def _decide_replacements() -> None:
    for replacement in list(_undecided):
        new, earlier, thread = replacement
        if thread is threading.current_thread() or not thread.is_alive():
            _undecided.remove(replacement)
            if not new.in_block:
                _retire([each for each in earlier if not (each.in_block or each.retired)])


def _retire(executors: list[BaseExecutor]) -> None:
    for executor in executors:
        executor.retire()
    if names := [name for each in executors if not each.stopped for name in each.running_jobs]:
        warnings.warn(
            f"The earlier cluster is still running {', '.join(names)}. It stops when that ends, "
            "and its caches go with it; job.cancel() ends a job now. To keep a cluster when you "
            "run its cell again, call mr.cluster() in place of mr.start().",
            MapReduceWarning,
            stacklevel=1,
        )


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
