"""Keeps a reducer on trial from writing made-up results to a file, a database or a service."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# Python's audit events for what reaches outside the process, besides opening a file to write.
_OUTWARD = frozenset(
    [
        "os.mkdir",
        "os.remove",
        "os.rename",
        "os.rmdir",
        "os.truncate",
        "os.system",
        "os.posix_spawn",
        "subprocess.Popen",
        "socket.connect",
        "socket.sendto",
        "socket.getaddrinfo",
        "sqlite3.connect",
    ]
)
_confined = ContextVar("confined", default=False)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _confined.get() and (
        event in _OUTWARD or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    ):
        raise PermissionError(f"{event} is not allowed while a combiner is on trial.")


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)  # it cannot be removed, so only processes that need it have it


@contextmanager
def confined() -> Iterator[None]:
    """A call that reaches outside raises, and so takes no part in the comparison."""
    _install()
    token = _confined.set(True)
    try:
        yield
    finally:
        _confined.reset(token)
