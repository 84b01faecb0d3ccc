"""The front end under a Jupyter kernel, which `core.display` loads by name."""

import contextvars
import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from nbmapreduce.core.display import in_kernel
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.events import Event, JobStarted
from nbmapreduce.notebook.panel import BackgroundPanel, Panel
from nbmapreduce.views.job import JobView
from nbmapreduce.views.summary import JobSummary
from nbmapreduce.views.watcher import Watcher

LIVE_INTERVAL = 0.5

_magic_panel: contextvars.ContextVar[Panel | None] = contextvars.ContextVar("panel", default=None)


def watch(summary: JobSummary, cancel: Callable[[], object]) -> Watcher:
    if current_options().progress:
        return _PanelWatcher(summary, cancel)
    return Watcher(summary)


def show(subject: object) -> None:
    display(subject)


def show_job(summary: JobSummary, cancel: Callable[[], object]) -> None:
    panel = _current_cell().submitted
    if panel.shows(summary):
        return
    if summary.state == "running":
        panel.add(summary, cancel)
    else:
        display(JobView(summary))


def live(render: Callable[[bool], str], seconds: float) -> None:
    shown = render(False)
    handle = display({"text/html": shown}, raw=True, display_id=True)
    deadline = time.monotonic() + seconds

    def refresh(shown: str) -> None:
        while time.monotonic() < deadline:
            time.sleep(LIVE_INTERVAL)
            if (fresh := render(False)) != shown:
                handle.update({"text/html": (shown := fresh)}, raw=True)
        handle.update({"text/html": render(True)}, raw=True)

    # A thread of its own, since `render` may wait for the network.
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(refresh, shown), daemon=True).start()


@contextmanager
def summarised(remark: str) -> Iterator[None]:
    """Leave a view of the block's job, however quick it is."""
    if not in_kernel():  # plain IPython has the terminal's bars, which leave no samples
        from nbmapreduce.api.job.job import last_job

        yield
        if current_options().progress:
            display(JobView(last_job().summary, remark))
        return
    _prepare_view()
    panel = Panel(remark)
    token = _magic_panel.set(panel)
    try:
        yield
        panel.wanted = True
    finally:
        _magic_panel.reset(token)
        panel.settle()


@functools.cache
def _prepare_view() -> None:
    """While the job runs, rather than after it."""
    threading.Thread(target=JobView.prepare, name="nbmapreduce-templates", daemon=True).start()


class _PanelWatcher(Watcher):
    def __init__(self, summary: JobSummary, cancel: Callable[[], object]) -> None:
        super().__init__(summary)
        self._cancel = cancel
        self._panel: Panel | None = None

    def __call__(self, event: Event) -> None:
        if isinstance(event, JobStarted):
            self._context.copy().run(self._start, event.background)
        super().__call__(event)

    def _start(self, background: bool) -> None:
        cell = _current_cell()
        self._panel = cell.submitted if background else _magic_panel.get() or cell.actions
        self._panel.add(self.summary, self._cancel)

    def ended(self) -> None:
        if self._panel:
            self._panel.finish(self.summary)


def _shell() -> Any:
    return get_ipython()


def _request() -> dict[str, Any]:
    request: dict[str, Any] = _shell().kernel.get_parent()
    return request


def _has_audience() -> bool:
    """Front ends with a person behind them accept `input()`; nbclient and nbconvert do not."""
    return bool(_request().get("content", {}).get("allow_stdin", True))


class _Cell:
    """One run of a cell. However many jobs it starts, they share these two places."""

    latest: "_Cell | None" = None

    def __init__(self, request: str) -> None:
        self.request = request
        self.actions = Panel()
        # Headless, the notebook may be saved before a job ends: a widget would be left.
        self.submitted = BackgroundPanel(widgets=_has_audience())


def _current_cell() -> _Cell:
    _leave_after_each_cell()
    request = _request().get("header", {}).get("msg_id", "")
    if _Cell.latest is None or _Cell.latest.request != request:
        _Cell.latest = _Cell(request)
    return _Cell.latest


@functools.cache
def _leave_after_each_cell() -> None:
    def leave(result: object) -> None:
        if cell := _Cell.latest:
            cell.actions.leave()
            cell.submitted.leave()

    _shell().events.register("post_run_cell", leave)
