"""The environment variables that the notebook has set or deleted.

They may be secrets, so nothing that is shown or written to a file may hold them.
"""

import functools
import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from nbmapreduce.core.context import running_task

# By name: the value that the notebook started with, and the one that it has now.
Changes = dict[str, tuple[str | None, str | None]]

# A Jupyter kernel sets this for itself, to a backend that works in no other process.
_KERNELS_OWN = "MPLBACKEND"
_ever_changed: set[str] = set()
_decoded: tuple[dict[Any, Any], dict[str, str]] = {}, {}


def current() -> dict[str, str]:
    """`dict(os.environ)`, which is too slow to build for every task. Do not change it."""
    global _decoded
    raw = vars(os.environ)["_data"]
    if _decoded[0] != raw:
        _decoded = dict(raw), dict(os.environ)
    return _decoded[1]


@functools.cache
def _at_start() -> dict[str, str]:
    """What the process was started with, so that cells before our import count too."""
    if os.path.exists(proc := "/proc/self/environ"):  # Linux, where psutil need not be imported
        with open(proc, "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
        return dict(entry.split("=", 1) for entry in entries if "=" in entry)
    if os.name == "nt":
        import nt

        # Windows keeps no first environment, but Python's start-up took a copy.
        return {name.upper(): value for name, value in vars(nt)["environ"].items()}
    import psutil

    return dict(psutil.Process().environ())


def changes(own: Mapping[str, str] | None = None) -> Changes:
    """Of `own`, or else of `os.environ`.

    Call it also before starting workers, which inherit values that may be taken back later.
    """
    first, now = _at_start(), current() if own is None else own
    _ever_changed.update(name for name, _ in first.items() ^ now.items())
    return {
        name: (first.get(name), now.get(name)) for name in sorted(_ever_changed - {_KERNELS_OWN})
    }


def changed(own: Mapping[str, str], changes: Changes) -> dict[str, str]:
    """A worker's `own` environment, with the notebook's changes."""
    result = dict(own)
    for name, (old, new) in changes.items():
        if new is None:
            result.pop(name, None)
        else:
            result[name] = _extended(own.get(name), old, new)
    return result


def _extended(own: str | None, old: str | None, new: str) -> str:
    """`PATH += ":/tools"` adds to another host's own list of folders, and does not replace it."""
    if not own or not old or not os.path.isabs(old) or old in own:
        return new
    whole, part = (f"{os.pathsep}{value}{os.pathsep}" for value in (new, old))
    return whole.replace(part, f"{os.pathsep}{own}{os.pathsep}", 1)[1:-1] if old != new else own


def replace(wanted: Mapping[str, str]) -> None:
    if (now := current()) != wanted:
        for name in now.keys() - wanted.keys():
            os.environ.pop(name, None)
        os.environ.update(wanted.items() - now.items())
    if hasattr(time, "tzset"):  # the time zone is the variable TZ, as of the last such call
        time.tzset()


def time_zone(variables: Mapping[str, str]) -> str | None:
    """As a value for TZ, where the host names it."""
    return variables.get("TZ", _hosts_zone())


@functools.cache
def _hosts_zone() -> str | None:
    return os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2] or None


def note_cells(own: dict[str, str] | None) -> None:
    """Keep `own` in step with what the main thread assigns, until this is called with None.

    A cell may run beside a background job's task, and what it sets must outlast the task.
    """
    _Noting.own = own
    os.environ.__class__ = os._Environ if own is None else _Noting


class _Noting(os._Environ):  # type: ignore[type-arg]
    own: dict[str, str] | None = None

    def _cells(self) -> dict[str, str]:
        in_cell = threading.current_thread() is threading.main_thread() and not running_task.get()
        return self.own if in_cell and self.own is not None else {}

    def __setitem__(self, name: str, value: str) -> None:
        super().__setitem__(name, value)
        self._cells()[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._cells().pop(name, None)
