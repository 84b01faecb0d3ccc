"""Stops an endless loop in a user's function from within, so that its error names the line."""

import ctypes
import inspect
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from types import FrameType

from nbmapreduce.introspect.libraries import PACKAGE_FOLDER, is_library_file

SAMPLE_SECONDS = 0.02


class Overran(Exception):
    """Raised inside a function that was called too long ago."""

    def __str__(self) -> str:
        return "This call was still running when its time was up."


@contextmanager
def calls_limited_to(seconds: float) -> Iterator[None]:
    """Raise `Overran` in any call of a user's function that has this thread for so long."""
    done = threading.Event()
    watch = (threading.get_ident(), seconds, done)
    threading.Thread(target=_watch, args=watch, name="nbmapreduce-watchdog", daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(thread: int, seconds: float, done: threading.Event) -> None:
    """Samples are counted, not the clock read, so that a stalled machine is no endless loop."""
    first_seen: dict[FrameType, int] = {}
    times_seen: Counter[FrameType] = Counter()
    stopped: set[FrameType] = set()
    for sample in count():
        if done.wait(SAMPLE_SECONDS):
            return
        running = sys._current_frames().get(thread)
        if running and (call := _users_call(running)):
            times_seen[call] += 1
            since = sample - first_seen.setdefault(call, sample)
            # An endless generator spends most of its time waiting for its records to be used.
            samples = since if call.f_code.co_flags & inspect.CO_GENERATOR else times_seen[call]
            # The loop may catch it, so it comes again, but not in a library that is handling it.
            if call in stopped and is_library_file(running.f_code.co_filename):
                continue
            if samples * SAMPLE_SECONDS >= seconds and not done.is_set():
                stopped.add(call)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread), ctypes.py_object(Overran)
                )


def _users_call(frame: FrameType | None) -> FrameType | None:
    """The user's function that nbmapreduce has called. None while nbmapreduce itself is running."""
    call = None
    while frame and not frame.f_code.co_filename.startswith((PACKAGE_FOLDER, "<nbmapreduce")):
        if not is_library_file(frame.f_code.co_filename):
            call = frame
        frame = frame.f_back
    return call
