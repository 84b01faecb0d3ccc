"""An attempt in a child process, so that a record that crashes costs Dask one worker at most.

The child asks its parent for everything over a pair of pipes. It notes its current record on a
shared page, since a message per record would make a careful attempt crawl.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import psutil

from nbmapreduce.cluster.processes import describe_exit
from nbmapreduce.cluster.worker.ipc import SharedPage
from nbmapreduce.core.seams.tasks import Failure, Progress, Report, Suspect, TaskHost, TaskSpec
from nbmapreduce.executors.dask.messages import hash_seed
from nbmapreduce.settings.process import own_environment

if TYPE_CHECKING:
    from typing_extensions import Buffer

CANCEL_CHECK = 0.1  # seconds


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def run_isolated(spec: TaskSpec, host: TaskHost, cancelled: threading.Event) -> tuple[Report, int]:
    """The report, and the hash seed that the task ran under."""
    with tempfile.TemporaryDirectory(dir=host.scratch, ignore_cleanup_errors=True) as scratch:
        marks = os.path.join(scratch, "mark")
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=own_environment() | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        threading.Thread(target=_kill_if_cancelled, args=(child, cancelled), daemon=True).start()
        assert child.stdin and child.stdout
        try:
            _send(child.stdin, (spec, host.memory, scratch, marks))
            return _answer(child.stdout, child.stdin, host)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            message = f"A task's process died with {describe_exit(child.wait())}."
            failure = Failure("crash", message, suspect=SharedPage(marks).suspect())
            return Report(failure), hash_seed()
        finally:
            child.kill()
            child.communicate()


def _kill_if_cancelled(child: "subprocess.Popen[bytes]", cancelled: threading.Event) -> None:
    while child.poll() is None:
        if cancelled.wait(CANCEL_CHECK):
            child.kill()
            child.wait()


def _answer(questions: IO[bytes], answers: IO[bytes], host: TaskHost) -> tuple[Report, int]:
    readers: list[Iterator[Buffer]] = []
    while True:
        name, *arguments = pickle.load(questions)
        answer: Any
        try:
            if name == "done":
                return arguments[0], arguments[1]
            if name == "read":
                answer = len(readers)
                readers.append(host.read(*arguments))
            elif name == "next":
                frame = next(readers[arguments[0]], None)
                answer = None if frame is None else bytes(frame)
            else:
                answer = getattr(host, name)(*arguments)
        except Exception as error:
            answer = error
        _send(answers, answer)


class _ChildHost:
    """The `TaskHost` in the child process. It passes each call on to the parent's."""

    owns_process = True

    def __init__(self, answers: IO[bytes], questions: IO[bytes]) -> None:
        self._answers, self._questions = answers, questions
        self._lock = threading.Lock()
        self.spec, self.memory, self.scratch, marks = pickle.load(answers)
        self._page = SharedPage(marks)

    def ask(self, *question: object) -> Any:
        with self._lock:
            _send(self._questions, question)
            answer = pickle.load(self._answers)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def blob(self, blob_id: str) -> bytes:
        return bytes(self.ask("blob", blob_id))

    def read(self, link: int, part: int) -> Iterator["Buffer"]:
        reader = self.ask("read", link, part)
        while (frame := self.ask("next", reader)) is not None:
            yield frame

    def write(self, part: int, frame: "Buffer") -> None:
        self.ask("write", part, bytes(frame))

    def progress(self, progress: Progress) -> None:
        self.ask("progress", progress)

    def mark(self, suspect: Suspect | None) -> None:
        self._page.mark(suspect)

    def stand_aside(self) -> None:
        """No other task can share this process."""

    def local_path(self, path: str) -> str:
        return path

    def chunks(self) -> Any:
        return self.ask("chunks")


def _end_with(parent: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    os._exit(1)


def _main(parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    from nbmapreduce.runtime.task import run_task, warm_up

    warm_up()
    with open(os.dup(0), "rb") as answers, open(os.dup(1), "wb") as questions:
        # What the user's code reads or writes on the standard streams must not reach the pipes.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        host = _ChildHost(answers, questions)
        _send(questions, ("done", run_task(host.spec, host), hash_seed()))


if __name__ == "__main__":
    _main(int(sys.argv[1]))
