"""Process settings that suit our tasks, in force only while one of them runs in the worker."""

import ctypes
import gc
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from nbmapreduce.core.sizes import KB, MB

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_DEFAULT_MMAP = 128 * KB
_GROWN_MMAP = 32 * MB  # what glibc grows to when left alone; it then trims at twice that

# A child process takes about this long to start, so a longer wait for a turn gains nothing.
TURN_SECONDS = 0.5

_turn = threading.Condition()
_running: dict[object, str] = {}  # the job of each task that runs in the worker itself
_waiting: dict[object, str] = {}  # in order of arrival
_undo = ExitStack()


@contextmanager
def tuned(gc_allocations: int, job: str, folder: str | None) -> Iterator[bool]:
    """False if the task needs a process of its own, since another job's tasks have the worker.

    A process has one folder and one environment, so jobs take turns in it.
    """
    task = object()

    def has_turn() -> bool:
        return set(_running.values()) <= {job} and next(iter(_waiting.values())) == job

    try:
        with _turn:
            _waiting[task] = job
            fits = _turn.wait_for(has_turn, TURN_SECONDS) or set(_running.values()) <= {job}
            del _waiting[task]
            _turn.notify_all()
            if fits and not _running:
                _undo.callback(gc.set_threshold, *gc.get_threshold())
                gc.set_threshold(gc_allocations)
                _reuse_freed_memory()
            if fits:
                _running[task] = job
                if folder:
                    _move_to(folder)
        yield fits
    finally:
        with _turn:
            _running.pop(task, None)
            if not _running:
                _undo.close()
                _turn.notify_all()


def _move_to(folder: str) -> None:
    with suppress(FileNotFoundError):  # the worker's own folder has been deleted
        if (own := os.getcwd()) == folder:
            return
        _undo.callback(_change_folder, own)
    _change_folder(folder)


def _change_folder(folder: str) -> None:
    with suppress(OSError):  # it has been deleted, or is not ours to enter
        os.chdir(folder)


def _reuse_freed_memory() -> None:
    """Dask's nanny has glibc return freed memory at once, so each temporary array faults anew.

    That adds half to the time of a columnar task.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if trim.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ and _has_glibc():
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, _GROWN_MMAP)
        mallopt(_TRIM_THRESHOLD, 2 * _GROWN_MMAP)
        _undo.callback(mallopt, _MMAP_THRESHOLD, _DEFAULT_MMAP)
        _undo.callback(mallopt, _TRIM_THRESHOLD, int(trim))


@cache
def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"
