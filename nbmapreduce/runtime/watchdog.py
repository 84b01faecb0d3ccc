"""Stops an endless loop in a user's function from within, so that its error names the line."""

import _thread
import ctypes
import inspect
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import FrameType

from nbmapreduce.introspect.libraries import PACKAGE_FOLDER, is_library_file

SAMPLE_SECONDS = 0.02
REPEAT_SECONDS = 2.0  # between interrupts, for a job to be cancelled in peace
MISSED_SAMPLES = 5  # one can miss the caller, if a generator yields while its stack is read


class Overran(Exception):
    """Raised inside a function that was called too long ago."""

    def __str__(self) -> str:
        return "This call was still running when its time was up."


def calls_limited_to(seconds: float) -> AbstractContextManager[None]:
    """Raise `Overran` in any call of a user's function that has this thread for so long."""
    return _Watchdog(sys._getframe(1)).doing(_stop_long_calls, seconds)


def interrupted_after(seconds: float) -> AbstractContextManager[None]:
    """Ends a loop of many short calls, which no limit on a call or a job can reach."""
    if threading.current_thread() is not threading.main_thread():
        return nullcontext()
    return _Watchdog(sys._getframe(1)).doing(_interrupt, seconds)


class _Watchdog:
    """Samples this thread's stack from another thread, for a `with` block in `caller`."""

    def __init__(self, caller: FrameType) -> None:
        self.thread, self.done, self._caller = threading.get_ident(), threading.Event(), caller

    @contextmanager
    def doing(self, watch: Callable[["_Watchdog", float], None], seconds: float) -> Iterator[None]:
        name = "nbmapreduce-watchdog"
        try:
            threading.Thread(target=watch, args=(self, seconds), name=name, daemon=True).start()
            yield
        finally:
            self.done.set()

    def samples(self) -> Iterator[FrameType]:
        """They are counted, not the clock read, so that a stalled machine is no endless loop.

        They end with the caller too: an interrupt can skip any clean-up, and a stray watchdog
        would stop the user's later cells.
        """
        missed = 0
        while missed < MISSED_SAMPLES and not self.done.wait(SAMPLE_SECONDS):
            missed += 1
            running = sys._current_frames().get(self.thread)
            if running and any(frame is self._caller for frame, _ in traceback.walk_stack(running)):
                missed = 0
                yield running


def _interrupt(watchdog: _Watchdog, seconds: float) -> None:
    """It comes again, since Python drops an interrupt that lands in a finalizer."""
    for sample, _ in enumerate(watchdog.samples(), 1):
        if sample * SAMPLE_SECONDS >= seconds and not watchdog.done.is_set():
            seconds += REPEAT_SECONDS
            _thread.interrupt_main()


def _stop_long_calls(watchdog: _Watchdog, seconds: float) -> None:
    first_seen: dict[FrameType, int] = {}
    times_seen: Counter[FrameType] = Counter()
    stopped: set[FrameType] = set()
    for sample, running in enumerate(watchdog.samples()):
        if call := _users_call(running):
            times_seen[call] += 1
            since = sample - first_seen.setdefault(call, sample)
            # An endless generator spends most of its time waiting for its records to be used.
            samples = since if call.f_code.co_flags & inspect.CO_GENERATOR else times_seen[call]
            # The loop may catch it, so it comes again, but not in a library that is handling it.
            if call in stopped and is_library_file(running.f_code.co_filename):
                continue
            if samples * SAMPLE_SECONDS >= seconds and not watchdog.done.is_set():
                stopped.add(call)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(watchdog.thread), ctypes.py_object(Overran)
                )


def _users_call(frame: FrameType | None) -> FrameType | None:
    """The user's function that nbmapreduce has called. None while nbmapreduce itself is running."""
    call = None
    while frame and not frame.f_code.co_filename.startswith((PACKAGE_FOLDER, "<nbmapreduce")):
        if not is_library_file(frame.f_code.co_filename):
            call = frame
        frame = frame.f_back
    return call
