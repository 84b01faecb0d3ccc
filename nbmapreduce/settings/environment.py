"""The environment variables that the notebook has set or deleted.

They may be secrets, so nothing that is shown or written to a file may hold them.
"""

import functools
import os
from collections.abc import Mapping
from typing import Any

# By name: the value that the notebook started with, and the one that it has now.
Changes = dict[str, tuple[str | None, str | None]]

# A Jupyter kernel sets this for itself, to a backend that works in no other process.
_KERNELS_OWN = "MPLBACKEND"
_ever_changed: set[str] = set()


def stamp() -> dict[Any, Any]:
    """Equal while the environment is. `dict(os.environ)` takes a hundred times as long."""
    return dict(os.environ._data)  # type: ignore[attr-defined]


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


_latest: list[tuple[dict[Any, Any], Changes]] = []


def changes() -> Changes:
    """Call it also before starting workers, which inherit values that may be taken back later."""
    now = stamp()
    if not _latest or _latest[0][0] != now:
        first, current = _at_start(), dict(os.environ)
        _ever_changed.update(name for name, _ in first.items() ^ current.items())
        names = sorted(_ever_changed - {_KERNELS_OWN})
        _latest[:] = [(now, {name: (first.get(name), current.get(name)) for name in names})]
    return _latest[0][1]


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
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())
