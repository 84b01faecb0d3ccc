"""The one hook through which a job, or an object, reaches the user's screen.

The front ends live in layers above this one, so they are loaded by name, on first use.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any, Protocol, cast

from nbmapreduce.core.seams.events import Event


class FrontEnd(Protocol):
    def watch(self, summary: Any, cancel: Callable[[], object]) -> Callable[[Event], None]: ...

    def show(self, subject: object) -> None: ...

    def show_job(self, summary: Any, cancel: Callable[[], object]) -> None: ...

    def live(self, render: Callable[[bool], str], seconds: float) -> None: ...


def in_kernel() -> bool:
    if sys.modules.get("IPython") is None:
        return False
    # `import_module` waits for a module that another thread has only half imported.
    return hasattr(importlib.import_module("IPython").get_ipython(), "kernel")


def _front_end() -> FrontEnd:
    name = "nbmapreduce.notebook.display" if in_kernel() else "nbmapreduce.views.terminal"
    return cast(FrontEnd, importlib.import_module(name))


def after_cell(action: Callable[[], object]) -> None:
    """In a notebook, call `action` once, when the running cell ends."""
    if in_kernel():
        importlib.import_module("nbmapreduce.notebook.cell_end").after_cell(action)


def watch(summary: Any, cancel: Callable[[], object]) -> Callable[[Event], None]:
    """Show a job: its progress, unless the options say no, and always what it prints or skips.

    Call this in the thread that starts the job, with its `JobSummary`. Then pass each event to
    the summary and to the returned function, from any thread, ending with a `JobEnded`.
    """
    return _front_end().watch(summary, cancel)


def show(subject: object) -> None:
    """Show an object now, as richly as this front end can."""
    _front_end().show(subject)


def show_job(summary: Any, cancel: Callable[[], object]) -> None:
    """Show a job that has started. In a notebook, the view stays current until the job ends."""
    _front_end().show_job(summary, cancel)


def live(render: Callable[[bool], str], seconds: float) -> None:
    """In a notebook, show the HTML that `render` gives and keep it fresh. Returns at once.

    Its argument says whether this is the last time.
    """
    _front_end().live(render, seconds)
