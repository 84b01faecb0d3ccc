"""Starting a process as a copy of the launcher, so that what they share is imported once.

The child is started, and ended, like one from `processes.spawn`.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from nbmapreduce.cluster.boot import load_main
from nbmapreduce.cluster.processes import send_line


def is_safe() -> bool:
    """A copy has no threads but the caller's, and macOS's own libraries start some."""
    return sys.platform not in ("win32", "darwin") and threading.active_count() == 1


class Forked:
    """What the launcher uses of a `subprocess.Popen`."""

    def __init__(self, pid: int, stdin: IO[bytes]) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = stdin
        self.returncode: int | None = None
        self._waiting = threading.Lock()

    def kill(self) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):  # another thread's `wait` is just returning
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> int:
        with self._waiting:
            if self.returncode is None:
                self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
            return self.returncode


def fork(
    module: str,
    settings: bytes,
    shared: socket.socket | None,
    private: Iterable[IO[bytes] | socket.socket],
) -> Forked:
    """Run a module's `main` in a child, which closes its copies of `private` first."""
    main = load_main(module)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our parent ignored it, `wait` would fail
    reading, writing = os.pipe()
    pid = os.fork()
    if pid == 0:
        code = 1
        try:
            os.setsid()
            os.dup2(reading, 0)
            for handle in (reading, writing):
                os.close(handle)
            for each in private:
                each.close()
            sys.argv[1:] = [str(shared.detach())] if shared else []
            main()
            code = 0
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(code)  # unwinding would run the launcher's own clean-up
    os.close(reading)
    child = Forked(pid, open(writing, "wb"))  # noqa: SIM115 - closed by `hang_up`
    send_line(child, settings)
    return child
