"""Keeps a trial call of a user's function from reaching a file, a database or a service."""

import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NoReturn

# Python's audit events for what reaches outside the process, besides opening a file.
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
        "http.client.send",
        "smtplib.send",
        "sqlite3.connect",
    ]
)


class Blocked(BaseException):
    """Ends a trial call. It is no `Exception`, which the function might catch and try again."""


class Confinement:
    def __init__(self, may_read: bool) -> None:
        self.may_read = may_read
        self.blocked = False  # so the call's answer, if it gave one, means nothing


_current: ContextVar[Confinement | None] = ContextVar("confinement", default=None)


def is_confined() -> bool:
    return _current.get() is not None


def block() -> NoReturn:
    if confinement := _current.get():
        confinement.blocked = True
    raise Blocked


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if (event == "open" or event in _OUTWARD) and (confinement := _current.get()):
        reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if not (reads and confinement.may_read):
            block()


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)  # it cannot be removed, so only processes that need it have it


@contextmanager
def confined(may_read: bool = True) -> Iterator[Confinement]:
    """The body ends where it first reaches outside the process."""
    _install()
    token = _current.set(confinement := Confinement(may_read))
    try:
        with suppress(Blocked):
            yield confinement
    finally:
        _current.reset(token)
