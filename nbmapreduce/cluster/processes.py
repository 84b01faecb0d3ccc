"""Starting and ending processes so that none outlives its parent.

A child reads one line of settings from its standard input, and ends when that pipe closes.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, BinaryIO, Protocol

EXIT_FOR_GOOD = 3  # the child has said why, and starting it again would not help
_PID_SUFFIX = ".pid"


class Child(Protocol):
    pid: int
    stdin: IO[bytes] | None

    def kill(self) -> None: ...

    def wait(self) -> int:
        """Its exit status, or minus the signal that ended it."""


def spawn(
    module: str,
    settings: bytes,
    shared: socket.socket | None = None,
    env: Mapping[str, str] | None = None,
    log: IO[bytes] | None = None,
) -> subprocess.Popen[bytes]:
    """Run a module's `main` outside our process group, so that an interrupt does not reach it."""
    handles = [shared.fileno()] if shared else []
    command = [sys.executable, "-P", "-m", "nbmapreduce.cluster.boot", module, *map(str, handles)]
    if sys.platform == "win32":
        for handle in handles:
            os.set_handle_inheritable(handle, True)
        apart = {
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
        }
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, **apart
        )
    else:
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=env,
            pass_fds=handles,
            start_new_session=True,
        )
    send_line(child, settings)
    return child


def wait_for_turn_on_waking() -> None:
    """Linux would give a woken worker the master's core, before the master has told the others.

    Its share of the processor stays the same. Its threads and children inherit this.
    """
    if sys.platform == "linux":
        with suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def send_line(child: Child, line: bytes) -> None:
    """Whoever watches the child reports its death, so a broken pipe is no news."""
    assert child.stdin
    with suppress(OSError, ValueError):
        child.stdin.write(line + b"\n")
        child.stdin.flush()


def hang_up(child: Child) -> None:
    assert child.stdin
    with suppress(OSError):
        child.stdin.close()


def parent_pipe() -> BinaryIO:
    """Take standard input for ourselves, so that code which reads it finds it empty."""
    pipe = open(os.dup(0), "rb")  # noqa: SIM115 - open for the life of the process
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return pipe


def shared_socket() -> socket.socket:
    shared = socket.socket(fileno=int(sys.argv[1]))
    shared.set_inheritable(False)
    return shared


def when_closed(pipe: BinaryIO, action: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(pipe.fileno(), 1):
            pass
        action()

    threading.Thread(target=watch, daemon=True, name="parent-watch").start()


def when_ended(child: Child, action: Callable[[int], object]) -> None:
    threading.Thread(target=lambda: action(child.wait()), daemon=True, name="child-watch").start()


def kill_family(pid: int, reaped: bool = False) -> None:
    """End a process that `spawn` started, and all that it started in turn."""
    import psutil

    family = []
    if not reaped:
        with suppress(psutil.Error):
            head = psutil.Process(pid)
            family = [*head.children(recursive=True), head]
    for process in family:
        if process.pid != os.getpid():
            with suppress(psutil.Error):
                process.kill()
    if sys.platform != "win32":  # the group still knows those whose parent has died
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def note_child(folder: str, pid: int) -> Path:
    """Leave word of a child for whoever cleans up if this process is killed."""
    note = Path(folder, f"{pid}{_PID_SUFFIX}")
    with suppress(OSError):  # on a full disk, the child still watches its pipe
        note.touch()
    return note


def kill_noted_children(folder: str) -> None:
    import psutil

    for note in Path(folder).glob(f"*{_PID_SUFFIX}"):
        pid = int(note.stem)
        try:
            command = " ".join(psutil.Process(pid).cmdline())  # empty in the middle of an exec
            if not command or "nbmapreduce.cluster" in command:
                kill_family(pid)
        except psutil.Error:
            kill_family(pid, reaped=True)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit status {code}"
    name = (
        signal.Signals(-code).name if -code in signal.Signals.__members__.values() else "a signal"
    )
    return f"exit status {code} ({name})"


def make_private(folder: str) -> None:
    """Unlike `os.makedirs`, this closes the missing parents to others too."""
    for each in (*reversed(Path(folder).parents), Path(folder)):
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)


def remove_folders(*folders: str) -> None:
    """A process that was just killed may still hold a file, or finish creating one."""
    import shutil

    for folder in folders:
        for _ in range(20):
            shutil.rmtree(folder, ignore_errors=True)
            if not os.path.exists(folder):
                break
            time.sleep(0.05)
