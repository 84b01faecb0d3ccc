"""Publishes a checkpoint's partitions as they finish, so that they outlast a killed kernel."""

import threading
import time
from collections.abc import Callable

PAUSE = 4  # times as long as the last commit took, so that the tasks keep the disk and the CPU
LONGEST_PAUSE = 2.0


class Committer:
    """Calls `commit` in a thread of its own after each `wake`, or once for several."""

    def __init__(self, commit: Callable[[], None]) -> None:
        self._commit = commit
        self._due, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="checkpoint", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._due.set()

    def _run(self) -> None:
        while self._due.wait() and not self._closing.is_set():
            self._due.clear()
            started = time.monotonic()
            try:
                self._commit()
            except Exception:  # `close` tries again, and raises
                return
            if self._closing.wait(min(PAUSE * (time.monotonic() - started), LONGEST_PAUSE)):
                return

    def close(self) -> None:
        """Commit the rest in the caller's thread."""
        self._closing.set()
        self._due.set()
        self._thread.join()
        self._commit()
