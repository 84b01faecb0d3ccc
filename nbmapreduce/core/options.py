"""Settings that a `with mr.options(...)` block changes."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from nbmapreduce.core.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Options:
    compile: bool = True
    progress: bool = True
    backups: bool = True
    check_merges: bool = True
    reuse: bool = True
    timeout: float | None = None
    combiner_passes: int | None = None  # forced by `mr.check`; None leaves it to the task
    call_seconds: float | None = None  # `mr.check`'s limit on one call of a user's function
    job_name: str | None = None  # set by a magic or a command; None names a job after its action


_SWITCHES = ("compile", "progress", "backups", "check_merges", "reuse")
_current = ContextVar("options", default=Options())  # noqa: B039 - frozen


def current_options() -> Options:
    return _current.get()


@contextmanager
def options(**changes: Any) -> Iterator[Options]:
    """Change `compile`, `progress`, `backups`, `check_merges`, `reuse` or `timeout` for a block.

    `timeout` is in seconds per job.
    """
    for name, value in changes.items():
        if name not in vars(_current.get()):
            raise UsageError(
                f"There is no option {name!r}. The options are {', '.join(_SWITCHES)}, timeout."
            )
        if name in _SWITCHES and not isinstance(value, bool):
            raise UsageError(f"The option {name} is True or False, not {value!r}.")
    timeout = changes.get("timeout")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise UsageError(f"timeout is a positive number of seconds or None, not {timeout!r}.")
    token = _current.set(dataclasses.replace(_current.get(), **changes))
    try:
        yield _current.get()
    finally:
        _current.reset(token)
