"""The record of what a task's functions take from outside: files, variables, sockets, processes.

Work is reused only while all of that is unchanged. `hooks.py` fills the record in.
"""

import os
import stat
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

import xxhash

from nbmapreduce.core.seams.tasks import Outside

ABSENT = "absent"
MOST_FILES = 50_000  # of one task's report
LONGEST_PATH = 4096
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DEVICES = ("/dev/", "/proc/", "/sys/")
_STARTS_EMPTY = os.O_TRUNC | os.O_EXCL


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


current: ContextVar[Watch | None] = ContextVar("watch", default=None)
active: list[Watch] = []
# The threads that users' functions have started, each with the task that did.
starters: weakref.WeakKeyDictionary[object, Watch] = weakref.WeakKeyDictionary()


def note(use: str) -> None:
    """For what no audit event tells, such as a random draw."""
    if watch := current.get():
        watch.uses.add(use)


def so_far() -> Watch:
    """What the running task has used."""
    return current.get() or Watch(os.sep * 2)


@contextmanager
def part_of_task() -> Iterator[Watch]:
    """What a block uses, to keep beside a memo that outlasts its job, for `inherit`."""
    whole = so_far()
    token = current.set(part := Watch(whole.scratch, whole.task))
    part.has_library = whole.has_library
    active.append(part)
    try:
        yield part
    finally:
        active.remove(part)
        current.reset(token)
        part.task = None
        part.looked = {p: then for p, then in part.looked.items() if stamp(p) == then}
        whole.absorb(part)
        whole.written |= part.written


def inherit(earlier: Watch) -> bool:
    """A task that takes over a memo depends on what filled it. False if a file has changed."""
    if not earlier.holds():
        return False
    if watch := current.get():
        watch.absorb(earlier)
    return True


def listening() -> list[Watch]:
    """A thread that a function starts has no context, and in a pool may work for any task."""
    if watch := current.get():
        return [watch]
    thread = threading.current_thread()
    return [w for w in active if thread in starters or thread.ident not in w.older_threads]


def tasks_of_thread() -> list[Any]:
    """The running tasks that a thread which a function started may work for, its starter first."""
    starter = starters.get(threading.current_thread())
    watches = sorted(active, key=lambda watch: watch is not starter) if starter else []
    return [task for watch in watches if (task := watch.task)]


def is_library(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, PACKAGE, "<frozen")) or (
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
