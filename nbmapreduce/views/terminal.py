"""The front end for scripts and the command line: bars on standard error, if it is a terminal."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from nbmapreduce.core.options import current_options
from nbmapreduce.views.summary import JobSummary
from nbmapreduce.views.watcher import PATIENCE, Watcher, ticker, work_seconds

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

# Jobs on several threads would draw over each other, so only the holder shows bars.
_screen = threading.Lock()


def watch(summary: JobSummary, cancel: Callable[[], object]) -> Watcher:
    if current_options().progress and sys.stderr is not None and sys.stderr.isatty():
        return _Bars(summary)
    return Watcher(summary)


def show(subject: object) -> None:
    print(subject)


def show_job(summary: JobSummary, cancel: Callable[[], object]) -> None:
    from nbmapreduce.views.job import JobView

    print(JobView(summary))


def live(render: Callable[[bool], str], seconds: float) -> None:
    """A terminal cannot show HTML."""


class _Bars(Watcher):
    """Bars that make way for prints, and leave one line behind."""

    def __init__(self, summary: JobSummary) -> None:
        super().__init__(summary)
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._was_shown = False
        ticker.add(self._tick)

    def write(self, stream: str, text: str) -> None:
        if text:
            with self._lock:
                self._clear()
                super().write(stream, text)
                self._streams[stream].flush()

    def ended(self) -> None:
        ticker.remove(self._tick)
        with self._lock:
            self._clear()
            if self._was_shown:
                from nbmapreduce.views.job import JobView

                self.write("stderr", JobView(self.summary).headline + "\n")

    def _tick(self) -> None:
        summary = self.summary
        with self._lock:
            if summary.background or summary.ended or work_seconds(summary) < PATIENCE:
                return
            if self._in_debugger():
                self._clear()
            elif self._live:
                self._live.update(_table(summary), refresh=True)
            elif _screen.acquire(blocking=False):
                self._start()

    def _start(self) -> None:
        from rich.console import Console
        from rich.live import Live

        self._live = Live(
            _table(self.summary),
            console=Console(file=self._streams["stderr"]),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)
        self._was_shown = True

    def _clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None
            _screen.release()

    def _in_debugger(self) -> bool:
        """An inline job may be waiting at a `breakpoint()`, whose prompt the bars would erase."""
        frames = traceback.walk_stack(sys._current_frames().get(self._thread))
        return any(frame.f_globals.get("__name__") == "bdb" for frame, _ in frames)


def _table(summary: JobSummary) -> "RenderableType":
    from rich.progress_bar import ProgressBar
    from rich.table import Column, Table
    from rich.text import Text

    from nbmapreduce.views.job import JobView

    figures = (Column(justify="right", no_wrap=True) for _ in range(4))
    table = Table.grid(Column(no_wrap=True, max_width=24), Column(), *figures, padding=(0, 1))
    for row in JobView(summary).rows():
        table.add_row(
            Text(row.stage.name),  # a plain string would be read as markup
            ProgressBar(total=1, completed=row.fraction, width=16, complete_style="blue"),
            f"{row.stage.done}/{row.stage.tasks}",
            f"{row.records:,} in",
            row.rate,
            row.time,
        )
    return table
