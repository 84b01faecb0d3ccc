"""What every front end does with a job: relay its prints, and redraw it from a timer.

A job that ends before the first tick costs a few objects: no thread, import or drawing.
"""

import contextvars
import sys
import threading
import time
import traceback
from collections.abc import Callable

from nbmapreduce.core.seams.events import Event, JobEnded, MasterRestarted, Notice, Output
from nbmapreduce.views.summary import JobSummary

TICK = 0.2  # seconds between redraws; a view may send two messages a tick and stay under ten
PATIENCE = 0.4  # seconds of work before a view appears, so that quick actions do not flicker
START_UP = 1.5  # seconds before a job's first task that are no work yet: a cluster is starting
SHOWN_SKIPS = 3


def work_seconds(summary: JobSummary) -> float:
    """What counts against `PATIENCE`. Loading a view would only slow the start of a cluster."""
    waited = summary.began_work - summary.started if summary.began_work else summary.seconds
    return max(summary.seconds - min(waited, START_UP), 0.0)


class _Ticker:
    """One thread for all views, which lives only while some view wants ticks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # the collector may end a job while it is held
        self._callbacks: dict[Callable[[], None], contextvars.Context] = {}
        self._thread: threading.Thread | None = None

    def add(self, callback: Callable[[], None]) -> None:
        with self._lock:
            # The context tells a kernel which cell the output belongs to.
            self._callbacks[callback] = contextvars.copy_context()
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(
                    target=self._run, name="nbmapreduce-views", daemon=True
                )
                self._thread.start()

    def remove(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.pop(callback, None)

    def __contains__(self, callback: Callable[[], None]) -> bool:
        return callback in self._callbacks

    def _run(self) -> None:
        while True:
            time.sleep(TICK)
            with self._lock:
                due = list(self._callbacks.items())
                if not due:
                    self._thread = None
                    return
            for callback, context in due:
                try:
                    context.run(callback)
                except Exception:  # a broken view must not stop the others
                    self.remove(callback)
                    context.run(traceback.print_exc)


ticker = _Ticker()


class Watcher:
    """Writes what a job prints, notices and skips to the streams of the code that started it."""

    def __init__(self, summary: JobSummary) -> None:
        self.summary = summary
        self._context = contextvars.copy_context()
        # Taken now, since an inline task redirects them while it runs.
        self._streams = {"stdout": sys.stdout, "stderr": sys.stderr}

    def __call__(self, event: Event) -> None:
        if isinstance(event, Output | Notice | MasterRestarted | JobEnded):
            self._context.copy().run(self._relay, event)

    def _relay(self, event: Output | Notice | MasterRestarted | JobEnded) -> None:
        if isinstance(event, Output):
            self.write(event.printed.stream, event.printed.text)
        elif isinstance(event, Notice):
            self.write("stderr", event.text + "\n")
        elif isinstance(event, MasterRestarted):
            self.write("stderr", "The master was lost, and a new one has taken up the job.\n")
        else:
            self.ended()
            self.write("stderr", closing_remarks(self.summary))

    def write(self, stream: str, text: str) -> None:
        if text:
            self._streams[stream].write(text)

    def ended(self) -> None:
        """The job has ended, and its summary is final."""


def closing_remarks(summary: JobSummary) -> str:
    """What the user must know about a result, whether or not progress is shown."""
    lines = []
    if summary.withheld_lines:
        lines.append(
            f"{summary.withheld_lines} more printed lines were withheld. "
            "To count things, use mr.increment(name)."
        )
    if skipped := summary.skipped:
        records = "record" if len(skipped) == 1 else "records"
        lines.append(f"Skipped {len(skipped)} bad {records}; see mr.last_job().skipped.")
        lines += [f"  {each.record}: {each.error} ({each.where})" for each in skipped[:SHOWN_SKIPS]]
    return "".join(line + "\n" for line in lines)
