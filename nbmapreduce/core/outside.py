"""Notes what a task's functions take from outside the job: files, variables, sockets, processes.

Work is reused only while all of that is unchanged. Python's audit hook hears of most of it, and
the stack says whether a user's function asked, or nbmapreduce's own readers and writers.
"""

import functools
import inspect
import linecache
import multiprocessing.process
import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any

import xxhash

from nbmapreduce.core.seams.tasks import Outside, Report
from nbmapreduce.core.wrappers import Wrappers

ABSENT = "absent"
MOST_FILES = 50_000  # of one task's report
LONGEST_PATH = 4096
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OWN_IO = tuple(
    _PACKAGE + part
    for part in ("formats", "storage", "cluster", "executors", "views", "notebook", "settings")
)
# These call users' functions, and use no file of their own outside the scratch folder.
_CALLERS = tuple(_PACKAGE + part for part in ("runtime", "api", os.path.join("closures", "memos")))
_DEVICES = ("/dev/", "/proc/", "/sys/")
_PATH_ARITHMETIC = (os.path.__name__, "genericpath", "pathlib")  # modules that take pieces of paths
_GIVE_TIMES = frozenset(["stat", "lstat", "getmtime", "getatime", "getctime"])  # of their functions
_STARTS_EMPTY = os.O_TRUNC | os.O_EXCL
_FILE_EVENTS = frozenset(["open", "os.listdir", "os.scandir", "sqlite3.connect"])
_PROCESS_EVENTS = frozenset(["subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"])
_SOCKET_EVENTS = frozenset(
    ["socket.connect", "socket.sendto", "socket.getaddrinfo", "http.client.send"]
)
_EVENTS = _FILE_EVENTS | _PROCESS_EVENTS | _SOCKET_EVENTS


class InputPath(str):
    """A path that a reader opens, which needs no look at the stack. There may be thousands."""

    __slots__ = ()


def stamp(path: str) -> str:
    """Text that changes when a file does, or a folder's list of names.

    With a separator at the end of the path, it tells only which folder is there, if any.
    """
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            if path.endswith(os.sep):
                return "folder " + xxhash.xxh3_64_hexdigest(os.fsencode(os.path.realpath(path)))
            names = "\0".join(sorted(os.listdir(path)))
            return "folder " + xxhash.xxh3_64_hexdigest(os.fsencode(names))
    except (OSError, ValueError):
        return ABSENT
    return f"{status.st_size} {status.st_mtime_ns}"


class Watch:
    """What one task has used so far."""

    def __init__(self, scratch: str, task: Any = None) -> None:
        self.task = task  # its `TaskContext`, while it runs
        self.files: dict[str, str] = {}  # each with its stamp when it was first read
        self.looked: dict[str, str] = {}  # the same for those that were only asked about
        self.timed: set[str] = set()  # those whose status it had, with their times
        self.given: set[str] = set()  # the folders that a library was given
        self.leads: set[str] = set()  # see `Outside.leads`
        self.has_library = False  # whether its functions have compiled code that may open files
        self.written: set[str] = set()
        self.variables: dict[str, bool] = {}  # see `Outside.variables`
        self.uses: set[str] = set()  # see `Outside.uses`
        self.lines_asked: set[str] = set()  # the files that it has had from `linecache`
        self.older_threads = {thread.ident for thread in threading.enumerate()}
        self._made: set[str] = set()
        self.scratch = scratch

    def opened(self, name: Any, flags: int = os.O_RDONLY) -> None:
        if isinstance(name, int):
            return
        path = os.path.abspath(os.fsdecode("." if name is None else name))
        if path.startswith(self.scratch) or path in self.files:
            return
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.written.add(path)
        if flags & _STARTS_EMPTY:
            self._made.add(path)  # so it holds nothing but what the task puts there
        if flags & os.O_WRONLY or path in self._made:
            return
        self._note_folder(name)
        if path.startswith(_DEVICES) and not os.path.getsize(path):
            self.uses.add("device")
        else:
            self.files[path] = ABSENT  # first, since listing a folder is an event too
            self.files[path] = stamp(path)

    def looked_at(self, name: Any) -> None:
        """Whether a file exists, or its size, can decide an answer too."""
        path = os.path.abspath(os.fsdecode(name))
        if path in self.looked or path.startswith((self.scratch, *_DEVICES)):
            return
        if os.path.isdir(path):
            path = os.path.join(path, "")
        self.looked[path] = self.looked.get(path) or stamp(path)
        self._note_folder(name)

    def got_status(self, name: Any) -> None:
        self.looked_at(name)
        self.timed.add(os.path.abspath(os.fsdecode(name)))

    def gave(self, name: Any) -> None:
        """A library has a path, which it may open unheard, or search if it is a folder's."""
        path = os.path.abspath(os.fsdecode(name))
        if len(path) < LONGEST_PATH and not is_library(path):
            self.looked_at(name)
            if os.path.isdir(path):
                self.given.add(path)
            elif "*" in path:
                self.leads.add(path)

    def unopened_folders(self) -> set[str]:
        """A library that opens a folder's files through Python is taken to open them all so."""
        opened: set[str] = set()
        for path in self.files.copy():
            while (path := os.path.dirname(path)) not in opened:
                opened.add(path)
        return self.given - opened

    def got_entries(self, folder: Any) -> None:
        """Each entry from `scandir` can tell its file's size, unheard."""
        for name in os.listdir(folder)[:MOST_FILES]:
            self.got_status(os.path.join(folder, name))

    def _note_folder(self, name: Any) -> None:
        if name is None or not os.path.isabs(name):
            self.uses.add("working folder")

    def started(self, arguments: tuple[Any, ...]) -> None:
        """Another process cannot be watched, but may read the files that its command names."""
        self.uses.add("process")
        for argument in arguments[:2]:
            for part in argument if isinstance(argument, list | tuple) else [argument]:
                text = os.fsdecode(part) if isinstance(part, str | bytes | os.PathLike) else ""
                for word in {text, *(word.strip("'\"<;") for word in text.split())}:
                    if os.path.isfile(word) and f">{word}" not in text.replace(" ", ""):
                        self.opened(word)

    def absorb(self, other: "Watch") -> None:
        self.files |= other.files.copy() | self.files
        self.looked |= other.looked.copy() | self.looked
        self.variables |= {n: by for n, by in other.variables.copy().items() if by}
        self.variables |= other.variables.copy() | self.variables
        self.timed |= other.timed.copy()
        self.given |= other.given.copy()
        self.leads |= other.leads.copy()
        self.uses |= other.uses.copy()

    def holds(self) -> bool:
        """Whether the files that it read are as they were."""
        read = (self.looked | self.files).items()
        return all(stamp(path) == then for path, then in read if path not in self.written)

    def result(self) -> Outside | None:
        folders = [*map(os.fsencode, self.unopened_folders())] if self.given else []
        # One that has changed since is the task's own work.
        looked = self.looked.copy().items()
        own = {p: then for p, then in looked if p not in self.written and stamp(p) == then}
        self.files |= own | self.files
        if not (self.files or self.written or self.variables or self.uses):
            return None
        if len(self.files) > MOST_FILES:
            return Outside(uses=sorted({*self.uses, "countless files"}))
        files = [
            (os.fsencode(path), then)
            for path, then in self.files.copy().items()
            if then == ABSENT or os.path.exists(path)  # a temporary file is no input
        ]
        written = [*map(os.fsencode, sorted(self.written)[:MOST_FILES])]
        variables = [each for each in self.variables.copy().items() if each[0].isprintable()]
        timed = [*map(os.fsencode, own.keys() & self.timed)]
        leads = [*map(os.fsencode, self.leads.copy())]
        return Outside(files, written, variables, sorted(self.uses), timed, folders, leads)


_current: ContextVar[Watch | None] = ContextVar("watch", default=None)
_active: list[Watch] = []
# The threads that users' functions have started, each with the task that did.
_starters: weakref.WeakKeyDictionary[object, Watch] = weakref.WeakKeyDictionary()


def note(use: str) -> None:
    """For what no audit event tells, such as a random draw."""
    if watch := _current.get():
        watch.uses.add(use)


def so_far() -> Watch:
    """What the running task has used."""
    return _current.get() or Watch(os.sep * 2)


@contextmanager
def part_of_task() -> Iterator[Watch]:
    """What a block uses, to keep beside a memo that outlasts its job, for `inherit`."""
    whole = so_far()
    token = _current.set(part := Watch(whole.scratch, whole.task))
    part.has_library = whole.has_library
    _active.append(part)
    try:
        yield part
    finally:
        _active.remove(part)
        _current.reset(token)
        part.task = None
        part.looked = {p: then for p, then in part.looked.items() if stamp(p) == then}
        whole.absorb(part)
        whole.written |= part.written


def inherit(earlier: Watch) -> bool:
    """A task that takes over a memo depends on what filled it. False if a file has changed."""
    if not earlier.holds():
        return False
    if watch := _current.get():
        watch.absorb(earlier)
    return True


def _listening() -> list[Watch]:
    """A thread that a function starts has no context, and in a pool may work for any task."""
    if watch := _current.get():
        return [watch]
    thread = threading.current_thread()
    return [w for w in _active if thread in _starters or thread.ident not in w.older_threads]


def tasks_of_thread() -> list[Any]:
    """The running tasks that a thread which a function started may work for, its starter first."""
    starter = _starters.get(threading.current_thread())
    watches = sorted(_active, key=lambda watch: watch is not starter) if starter else []
    return [task for watch in watches if (task := watch.task)]


def is_library(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, _PACKAGE, "<frozen")) or (
        "site-packages" in file
    )


def is_importing_library() -> bool:
    """What a library does as it is imported, such as a random draw, is no part of a task."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_library(file := frame.f_code.co_filename):
        if file.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _is_for_user(frame: FrameType | None) -> bool:
    """Going outwards, whether a user's code comes before an import or nbmapreduce's own I/O."""
    while frame:
        file = frame.f_code.co_filename
        if file.startswith(("<frozen importlib", *_OWN_IO)) or file.endswith("linecache.py"):
            return False
        if not is_library(file) or file.startswith(_CALLERS):
            return True  # `map(requests.get)` has no code of the user's
        if file.startswith(_PACKAGE):
            return False
        frame = frame.f_back
    return _current.get() is None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or not _active or (arguments and type(arguments[0]) is InputPath):
        return
    if not (watches := _listening()) or not _is_for_user(sys._getframe().f_back):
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
    for watch in _listening():
        if not watch.variables.get(name):
            frame, by_name = sys._getframe(2), True
            while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
                by_name &= frame.f_code.co_name not in ("__iter__", "copy", "__or__", "__ror__")
                frame = frame.f_back
            by_name &= not frame.f_code.co_filename.startswith(_PACKAGE)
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
        if _active and _is_for_user(sys._getframe().f_back) and options.get("dir_fd") is None:
            # Where a link leads shows in the time, if the two files have the same contents.
            is_timed = asked == "readlink" or _outermost(asked, sys._getframe(1)) in _GIVE_TIMES
            for watch in _listening():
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
        for watch in _listening() if _active else ():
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
        for watch in _listening():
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
        watch = _current.get()
        if watch and "working folder" not in watch.uses and _is_for_user(sys._getframe().f_back):
            watch.uses.add("working folder")
        return getcwd()

    return noting


def _noting_variable(encode: Any) -> Any:
    """Every look-up in `os.environ` encodes the name."""

    def encode_and_note(name: str) -> Any:
        encoded = encode(name)
        if _active:
            _variable_read(name, vars(os.environ)["_data"].get(encoded))
        return encoded

    return encode_and_note


def _noting_starter(start: Any) -> Any:
    def note_and_start(thread: threading.Thread) -> None:
        starter = _current.get() or _starters.get(threading.current_thread())
        if starter and _is_for_user(sys._getframe().f_back):
            _starters[thread] = starter
        start(thread)

    return note_and_start


def _note_process(caller: FrameType) -> None:
    for watch in _listening():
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
    (os, "fspath", _noting_path),
    (os.path, "expanduser", _noting_path),
    (os, "getcwd", _noting_folder),
    (linecache, "getlines", _noting_lines),
    (os.environ, "encodekey", _noting_variable),
    (threading.Thread, "start", _noting_starter),
    (multiprocessing.process.BaseProcess, "start", _noting_spawn),
)


@functools.cache
def _add_hook() -> None:
    sys.addaudithook(_audit)  # it cannot be removed, so only processes that run tasks have it


@contextmanager
def watched(scratch: str, report: Report, task: Any, owns_process: bool) -> Iterator[None]:
    """Surrounds one task, whose spill files are under `scratch`. It fills in `report.outside`."""
    _add_hook()
    token = _current.set(watch := Watch(scratch, task))
    _active.append(watch)
    pipes = sys.modules.get("multiprocessing.connection")
    try:
        with (
            _wrapped.in_place(for_good=owns_process),
            _wrapped_pipes(pipes).in_place() if hasattr(pipes, "wait") else nullcontext(),
        ):
            yield
    finally:
        _active.remove(watch)
        _current.reset(token)
        watch.task, report.outside = None, watch.result()
