"""Hears what a task's functions take from outside the job, and tells its `Watch`.

Python's audit hook hears of most of it, and wrappers of the rest. The stack says whether a user's
function asked, or nbmapreduce's own readers and writers.
"""

import functools
import inspect
import linecache
import multiprocessing.process
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any

from nbmapreduce.core.outside import (
    PACKAGE,
    InputPath,
    Watch,
    active,
    current,
    is_library,
    listening,
    starters,
)
from nbmapreduce.core.seams.tasks import Report
from nbmapreduce.core.wrappers import Wrappers

_OWN_IO = tuple(
    PACKAGE + part
    for part in ("formats", "storage", "cluster", "executors", "views", "notebook", "settings")
)
# These call users' functions, and use no file of their own outside the scratch folder.
_CALLERS = tuple(PACKAGE + part for part in ("runtime", "api", os.path.join("closures", "memos")))
_PATH_ARITHMETIC = (os.path.__name__, "genericpath", "pathlib")  # modules that take pieces of paths
_GIVE_TIMES = frozenset(["stat", "lstat", "getmtime", "getatime", "getctime"])  # of their functions
_FILE_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "sqlite3.connect"])
_PROCESS_EVENTS = frozenset(["subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"])
_SOCKET_EVENTS = frozenset(
    ["socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send"]
)
_EVENTS = _FILE_EVENTS | _PROCESS_EVENTS | _SOCKET_EVENTS
_ENVIRONMENT = vars(os.environ)["_data"]  # encoded, and read without a hook


def _is_for_user(frame: FrameType | None) -> bool:
    """Going outwards, whether a user's code comes before an import or nbmapreduce's own I/O."""
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(("<frozen importlib", *_OWN_IO)) or file.endswith("linecache.py"):
            return False
        if not is_library(file) or file.startswith(_CALLERS):
            return True  # `map(requests.get)` has no code of the user's
        if file.startswith(PACKAGE):
            return False
        frame = frame.f_back
    return current.get() is None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not active or (arguments and type(arguments[0]) is InputPath):
        return
    if not (watches := listening()) or not _is_for_user(sys._getframe().f_back):
        return
    for watch in watches:
        with suppress(OSError, TypeError, ValueError):  # the call itself will say what is wrong
            if event in _SOCKET_EVENTS:
                watch.uses.add("network")
            elif event in _PROCESS_EVENTS:
                if not _is_own_errand(sys._getframe(1)):
                    watch.started(arguments)
            elif event == "open":
                watch.opened(arguments[0], arguments[2])
            elif event == "sqlite3.connect":
                path = os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]
                watch.opened(path)
                watch.opened(path + "-wal")
            else:
                watch.opened(arguments[0])
                if event == "os.scandir" and not is_library(sys._getframe(1).f_code.co_filename):
                    watch.got_entries(arguments[0] or os.curdir)


def _is_own_errand(frame: FrameType) -> bool:
    """Whether a library's function that was told nothing starts the process, as to count cores."""
    while frame.f_back and _package_of(frame) in ("subprocess", "os"):
        frame = frame.f_back
    code = frame.f_code
    is_told = code.co_freevars or any(inspect.getargs(code))
    return is_library(code.co_filename) and not is_told


def _variable_read(name: str, value: bytes | None) -> None:
    for watch in listening():
        if not watch.variables.get(name):
            frame, by_name = sys._getframe(2), True
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                by_name &= frame.f_code.co_name not in ("__iter__", "copy", "__or__", "__ror__")
                frame = frame.f_back
            by_name &= not frame.f_code.co_filename.startswith(PACKAGE)
            if (by_name or name not in watch.variables) and _is_for_user(frame):
                watch.variables[name] = by_name
                if by_name and value and not is_library(frame.f_code.co_filename):
                    watch.leads.update(filter(_is_path, [os.fsdecode(value)]))


def _is_path(text: str) -> bool:
    """Or a pattern. Any other value may be a secret, which no report should hold."""
    return os.path.exists(os.path.dirname(text.partition("*")[0]) if "*" in text else text)


def _noting_status(asked: str, status_of: Any) -> Any:
    """`os.stat` and its kin are behind `exists`, `isdir`, `getsize` and the like."""

    def noting(path: Any, *arguments: Any, **options: Any) -> Any:
        if active and _is_for_user(sys._getframe().f_back) and options.get("dir_fd") is None:
            # Where a link leads shows in the time, if the two files have the same contents.
            is_timed = asked == "readlink" or _outermost(asked, sys._getframe(1)) in _GIVE_TIMES
            for watch in listening():
                with suppress(OSError, TypeError, ValueError):  # such as a descriptor
                    (watch.got_status if is_timed else watch.looked_at)(path)
        return status_of(path, *arguments, **options)

    return noting


def _outermost(name: str, frame: FrameType | None) -> str:
    """The function of `os`, `os.path` or `pathlib` that was called from outside those."""
    while frame and _package_of(frame) in _PATH_ARITHMETIC:
        name, frame = frame.f_code.co_name, frame.f_back
    return name


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _noting_path(convert: Any) -> Any:
    """A library that takes a `Path` converts it with one of these, before its own code opens it."""

    def noting(path: Any) -> Any:
        converted = convert(path)
        for watch in listening() if active else ():
            if not watch.has_library:
                continue
            caller = sys._getframe(1)
            if _package_of(caller) not in _PATH_ARITHMETIC and _is_for_user(caller):
                with suppress(OSError, ValueError):
                    watch.gave(converted)
        return converted

    return noting


def _noting_lines(getlines: Any) -> Any:
    """`linecache` opens a file once in a process's life, so later tasks would get old lines."""

    def noting(name: Any, *arguments: Any, **options: Any) -> Any:
        for watch in listening():
            if name not in watch.lines_asked and _asks_for_data(name, sys._getframe().f_back):
                watch.lines_asked.add(name)
                with suppress(OSError, TypeError, ValueError):
                    watch.opened(name)
                linecache.checkcache(name)
        return getlines(name, *arguments, **options)

    return noting


def _asks_for_data(name: Any, frame: FrameType | None) -> bool:
    """Libraries ask for source, to show in tracebacks and warnings. Code has its fingerprint."""
    while frame and frame.f_globals is vars(linecache):
        frame = frame.f_back
    by_library = frame is not None and is_library(frame.f_code.co_filename)
    return not (by_library and str(name).endswith((".py", ">"))) and _is_for_user(frame)


def _noting_folder(getcwd: Any) -> Any:
    """It is behind `abspath` and `Path.cwd` too."""

    def noting() -> Any:
        watch = current.get()
        if watch and "working folder" not in watch.uses and _is_for_user(sys._getframe().f_back):
            watch.uses.add("working folder")
        return getcwd()

    return noting


def _noting_variable(encode: Any) -> Any:
    """Every look-up in `os.environ` encodes the name."""

    def encode_and_note(name: str) -> Any:
        encoded = encode(name)
        if active:
            _variable_read(name, _ENVIRONMENT.get(encoded))
        return encoded

    return encode_and_note


def _noting_starter(start: Any) -> Any:
    def note_and_start(thread: threading.Thread) -> None:
        starter = current.get() or starters.get(threading.current_thread())
        if starter and _is_for_user(sys._getframe().f_back):
            starters[thread] = starter
        start(thread)

    return note_and_start


def _note_process(caller: FrameType) -> None:
    for watch in listening():
        if _is_for_user(caller):
            watch.uses.add("process")


def _noting_spawn(start: Any) -> Any:
    """`multiprocessing` is heard only if it forks."""

    def noting(process: Any) -> None:
        _note_process(sys._getframe(1))
        start(process)

    return noting


def _noting_work_sent(send: Any) -> Any:
    """A process pool such as joblib's outlasts its task, and is woken through a pipe."""

    def noting(*arguments: Any, **options: Any) -> None:
        if _package_of(caller := sys._getframe(1)) != "multiprocessing":  # as a `ThreadPool` does
            _note_process(caller)
        send(*arguments, **options)

    return noting


@functools.cache
def _wrapped_pipes(connection: Any) -> Wrappers:
    """The module is slow to import, and without it there is no earlier pool."""
    return Wrappers((connection._ConnectionBase, "send_bytes", _noting_work_sent))


# These calls raise no audit event.
_wrapped = Wrappers(
    *(
        (os, name, functools.partial(_noting_status, name))
        for name in ("stat", "lstat", "access", "readlink")
    ),
    (os, "getcwd", _noting_folder),
    (linecache, "getlines", _noting_lines),
    (os.environ, "encodekey", _noting_variable),
    (threading.Thread, "start", _noting_starter),
    (multiprocessing.process.BaseProcess, "start", _noting_spawn),
)


_wrapped_paths = Wrappers((os, "fspath", _noting_path), (os.path, "expanduser", _noting_path))


def follow_paths(watch: Watch, cleanup: ExitStack) -> None:
    """Only for a task with a compiled library, since it slows all of `os.path` a little."""
    watch.has_library = True
    cleanup.enter_context(_wrapped_paths.in_place())


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_audit)  # it cannot be removed, so only processes that run tasks have it


@contextmanager
def watched(scratch: str, report: Report, task: Any, owns_process: bool) -> Iterator[None]:
    """Surrounds one task, whose spill files are under `scratch`. It fills in `report.outside`."""
    _add_hook()
    token = current.set(watch := Watch(scratch, task))
    active.append(watch)
    pipes = sys.modules.get("multiprocessing.connection")
    try:
        with (
            _wrapped.in_place(for_good=owns_process),
            _wrapped_pipes(pipes).in_place() if hasattr(pipes, "wait") else nullcontext(),
        ):
            yield
    finally:
        active.remove(watch)
        current.reset(token)
        watch.task, report.outside = None, watch.result()
