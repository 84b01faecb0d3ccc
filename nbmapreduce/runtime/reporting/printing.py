"""Catches what a task prints, logs and warns, without touching other threads' output."""

import io
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from typing import Any, Literal, TextIO

from nbmapreduce.core.seams.tasks import Printed

TASK_LINES = 500
LINE_CHARACTERS = 10_000
Stream = Literal["stdout", "stderr"]


class Prints:
    """One task's output, in whole lines."""

    def __init__(self, on_line: Callable[[], None]) -> None:
        self.muted = False
        self.on_line = on_line
        self._unfinished: dict[tuple[Stream, int], str] = {}  # each thread's last line
        self._lock = threading.RLock()
        self._lines: dict[Stream, list[str]] = {"stdout": [], "stderr": []}
        self._lines_left = TASK_LINES
        self._withheld = 0

    def write(self, stream: Stream, text: str) -> None:
        if self.muted:
            return
        writer = stream, threading.get_ident()
        *lines, rest = (self._unfinished.get(writer, "") + text).split("\n")
        self._unfinished[writer] = rest[: LINE_CHARACTERS + 1]
        if lines:
            self._add(stream, lines)
            self.on_line()

    def _add(self, stream: Stream, lines: list[str]) -> None:
        with self._lock:
            kept = lines[: self._lines_left]
            self._lines_left -= len(kept)
            self._withheld += len(lines) - len(kept)
            self._lines[stream] += [
                line[:LINE_CHARACTERS] + "..." * (len(line) > LINE_CHARACTERS) + "\n"
                for line in kept
            ]

    def drain(self, final: bool = False) -> list[Printed]:
        """The lines since the last call. If `final`, a line without an ending counts too."""
        printed = []
        for stream, thread in list(self._unfinished) if final else ():
            if rest := self._unfinished.pop((stream, thread)):
                self._add(stream, [rest])
        for stream in self._lines:
            with self._lock:
                lines, self._lines[stream] = self._lines[stream], []
            if lines:
                text = "".join(lines).encode(errors="backslashreplace").decode()
                printed.append(Printed(stream, text))
        if self._withheld:
            printed.append(Printed("stdout", "", self._withheld))
            self._withheld = 0
        return printed


_of_thread: ContextVar[Prints | None] = ContextVar("prints", default=None)
_of_process: list[Prints] = []  # also catches the threads that a task starts


def _current() -> Prints | None:
    return _of_thread.get() or next(iter(_of_process), None)


class _Router(io.TextIOBase):
    """Stands in for a standard stream: a task's text goes to its `Prints`, the rest passes."""

    encoding = "utf-8"

    def __init__(self, stream: Stream, fallback: TextIO) -> None:
        self._stream, self._fallback = stream, fallback

    def write(self, text: str) -> int:
        prints = _current()
        if prints is None:
            return self._fallback.write(text)
        prints.write(self._stream, text)
        return len(text)

    def flush(self) -> None:
        if _current() is None and not self._fallback.closed:
            self._fallback.flush()

    def fileno(self) -> int:
        return self._fallback.fileno()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._fallback, name)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if prints := _current():
            prints.write("stderr", self.format(record) + "\n")


_log_handler = _LogHandler()
_log_handler.setFormatter(logging.Formatter(logging.BASIC_FORMAT))


@contextmanager
def silenced() -> Iterator[None]:
    """Drops this thread's output, also in a task that left the streams to the debugger."""
    prints = _current()
    if prints and prints.muted:
        yield
        return
    with ExitStack() as undo:
        if prints is None:
            undo.enter_context(redirect_stdout(_Router("stdout", sys.stdout)))
            undo.enter_context(redirect_stderr(_Router("stderr", sys.stderr)))
            undo.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
            sys.breakpointhook = lambda *args, **named: None  # its prompt would not be seen
        dropped = Prints(lambda: None)
        dropped.muted = True
        undo.callback(_of_thread.reset, _of_thread.set(dropped))
        yield


class _Hooks:
    """The routers and the log handler, which the tasks in one process share.

    A Dask worker is not our process, so the last task to leave puts back what the first found.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: set[threading.Thread] = set()
        self._undo = ExitStack()

    def install(self, owns_process: bool, log_level: int) -> None:
        root = logging.getLogger()
        with self._lock:
            self._tasks.add(threading.current_thread())
            streams: tuple[Stream, ...] = ("stdout", "stderr")
            for stream in streams:
                if not isinstance(found := getattr(sys, stream), _Router):
                    self._undo.callback(_put_back, stream, router := _Router(stream, found), found)
                    setattr(sys, stream, router)
            if _log_handler not in root.handlers:
                self._undo.callback(root.removeHandler, _log_handler)
                root.addHandler(_log_handler)
            if root.level != log_level and (owns_process or log_level < root.level):
                self._undo.callback(root.setLevel, root.level)
                root.setLevel(log_level)

    def leave(self, task: threading.Thread, owns_process: bool) -> None:
        with self._lock:
            self._tasks.discard(task)
            if owns_process:
                self._undo.pop_all()  # the next task needs the same hooks
            elif not self._tasks:
                self._undo.close()


def _put_back(stream: Stream, router: _Router, found: TextIO) -> None:
    if getattr(sys, stream) is router:  # otherwise somebody has redirected it since
        setattr(sys, stream, found)


_hooks = _Hooks()


@contextmanager
def captured(prints: Prints, owns_process: bool, log_level: int) -> Iterator[None]:
    """Sends this task's prints, warnings and log records to `prints`."""
    token = _of_thread.set(prints)
    try:
        _hooks.install(owns_process, log_level)
        if owns_process:
            _of_process[:] = [prints]
        yield
    finally:
        _of_process.clear()
        _of_thread.reset(token)
        _hooks.leave(threading.current_thread(), owns_process)


def abandon(task: threading.Thread) -> None:
    """Stop capturing for a cancelled task whose thread is stuck, and may never leave by itself."""
    _hooks.leave(task, owns_process=False)
