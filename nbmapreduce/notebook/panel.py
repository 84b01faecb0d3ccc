"""One place in a cell's output for its jobs: a widget while one runs, static HTML afterwards."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle

from nbmapreduce.views.job import JobView
from nbmapreduce.views.summary import JobSummary, State
from nbmapreduce.views.text import format_seconds
from nbmapreduce.views.watcher import PATIENCE, ticker, work_seconds

if TYPE_CHECKING:
    from nbmapreduce.notebook.widget import JobWidget

MANY_JOBS = 20  # a loop this long gets a view even if each job is quick
DRAWING_SHARE = 0.015  # of a core; a job with very many attempts is redrawn less often
LONGEST_PAUSE = 2.0
MISHAPS: tuple[State, ...] = ("failed", "cancelled")

Cancel = Callable[[], object]


def _notability(summary: JobSummary) -> tuple[object, ...]:
    return *(summary.state == state for state in MISHAPS), summary.seconds


class Panel:
    """For jobs that block their cell.

    `add` and `finish` are on a job's path, so they only take notes; the ticker draws.
    """

    def __init__(self, remark: str = "") -> None:
        self.wanted = False  # show it however quick the jobs are
        self._remark = remark
        self._running: dict[JobSummary, Cancel] = {}
        self._notable: JobSummary | None = None
        self._finished: Counter[State] = Counter()
        self._seconds = self._work_seconds = 0.0
        self._last_finish = 0.0
        self._drawn = 0  # how many jobs had finished at the last static drawing
        self._next_drawing = 0.0
        self._handle: DisplayHandle | None = None
        self._widget: JobWidget | None = None
        self._left = False
        # Re-entrant, since collecting an abandoned iterator ends its job at any moment.
        self._notes = threading.RLock()
        self._drawing = threading.RLock()

    def add(self, summary: JobSummary, cancel: Cancel) -> None:
        with self._notes:
            self._running[summary] = cancel
            self._left = False
            ticker.add(self._tick)

    def finish(self, summary: JobSummary) -> None:
        with self._notes:
            if self._running.pop(summary, None) is None:
                return
            self._finished[summary.state] += 1
            self._seconds += summary.seconds
            self._work_seconds += work_seconds(summary)
            self._last_finish = time.monotonic()
            self._notable = max(summary, self._notable or summary, key=_notability)
        if self._left and self._handle:
            self.settle()

    def leave(self) -> None:
        """The cell is over."""
        with self._drawing:
            self._left = True
            if running := self._oldest_running():
                self._outlive_cell(running)
            self.settle()

    def _outlive_cell(self, running: JobSummary) -> None:
        """A half-read iterator may never end, so it gets a snapshot."""
        ticker.remove(self._tick)
        if self._handle:
            self._replace(JobView(running, "as it stood when the cell ended"))

    def settle(self) -> None:
        """Leave the static view, unless a job still runs on another thread."""
        with self._drawing:
            with self._notes:
                if self._running:
                    return
                ticker.remove(self._tick)
            self._draw_finished()

    def _oldest_running(self) -> JobSummary | None:
        return next(iter(self._running.copy()), None)

    def _tick(self) -> None:
        with self._drawing:
            now, running = time.monotonic(), self._oldest_running()
            if self._tick not in ticker:  # it was removed while this tick waited to draw
                return
            if not running and now - self._last_finish > PATIENCE:
                self.settle()
            elif now >= self._next_drawing:
                started, was_shown = time.thread_time(), self._handle is not None
                if running and (self._widget or work_seconds(running) >= PATIENCE):
                    self._draw_running(running)
                elif not self._widget:
                    self._draw_finished()
                cost = time.thread_time() - started if was_shown else 0  # not the imports
                self._next_drawing = now + min(cost / DRAWING_SHARE, LONGEST_PAUSE)

    def _draw_running(self, summary: JobSummary) -> None:
        finished = self._finished.total()
        note = f"job {finished + 1} of this cell" if finished else self._remark
        self._show_widget(JobView(summary, note), blocks=True)

    def _show_widget(self, view: JobView, blocks: bool) -> None:
        if self._widget:
            self._widget.draw(view.html(), blocks)
        else:
            from nbmapreduce.notebook.widget import JobWidget

            self._widget = JobWidget(view.html(), view.page, self._cancel_all, blocks)
            self._publish(self._widget.bundle(f"{view.title} was running when this was saved."))

    def _cancel_all(self) -> None:
        for cancel in self._running.copy().values():
            cancel()

    def _draw_finished(self) -> None:
        jobs = self._finished.total()
        took_long = self._work_seconds >= PATIENCE or jobs >= MANY_JOBS
        if self._notable and jobs > self._drawn and (self._handle or self.wanted or took_long):
            self._drawn = jobs
            note = self._among(jobs) + self._mishaps() if jobs > 1 else self._remark
            self._replace(JobView(self._notable, note))

    def _among(self, jobs: int) -> str:
        return f"one of {jobs:,} jobs in this cell, which took {format_seconds(self._seconds)}"

    def _mishaps(self) -> str:
        return "".join(f"; {n:,} {state}" for state in MISHAPS if (n := self._finished[state]))

    def _replace(self, view: JobView) -> None:
        bundle = view._repr_mimebundle_()
        self._publish(bundle)
        if self._widget:
            self._widget.finish(bundle["text/html"])
            self._widget = None

    def _publish(self, bundle: dict[str, Any]) -> None:
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)


class BackgroundPanel(Panel):
    """For the jobs that a cell submits or displays. It stays current while other cells run."""

    def __init__(self, widgets: bool) -> None:
        super().__init__()
        self._widgets = widgets

    def add(self, summary: JobSummary, cancel: Cancel) -> None:
        super().add(summary, cancel)
        if not self._handle:  # claim the place now, while the cell is still running
            with self._drawing:
                self._draw_running(summary)

    def shows(self, summary: JobSummary) -> bool:
        alone = self._notable is summary and self._finished.total() == 1 and not self._running
        return alone or summary in self._running

    def _tick(self) -> None:
        for summary in self._running.copy():
            if summary.state != "running":  # only the cell that submitted it is told
                self.finish(summary)
        super()._tick()

    def _outlive_cell(self, running: JobSummary) -> None:
        self._draw_running(running)

    def _draw_running(self, summary: JobSummary) -> None:
        running = len(self._running)
        jobs = running + self._finished.total()
        note = f"{self._among(jobs)}; {running:,} unfinished{self._mishaps()}" if jobs > 1 else ""
        if self._widgets:
            self._show_widget(JobView(summary, note), any(s.awaited for s in self._running.copy()))
        else:
            self._replace(JobView(summary, note))

    def _among(self, jobs: int) -> str:
        return f"one of {jobs:,} jobs that this cell submitted"
