"""Running a command over a stream of lines, as Hadoop Streaming does."""

import collections
import dataclasses
import functools
import os
import queue
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from nbmapreduce.closures import at_task_end
from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import increment, task
from nbmapreduce.core.errors import JobError, UsageError
from nbmapreduce.core.sizes import KB
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.formats.tables.arrays import is_utf8, line_array
from nbmapreduce.formats.write.writers import TextWriter
from nbmapreduce.records.batch import Batch, Column

BLOCK = 256 * KB  # of output. A fixed size, so that two attempts give the same batches
BLOCKS_AHEAD = 4  # that a child may write before the task has taken them
POLL_SECONDS = 0.1  # how soon a task that waits for a silent child notices a cancel
LOG_LINES = 20  # of a failed child's stderr, for the error
SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "<", "2>", "2>&1"}
_COUNTER = re.compile(r"reporter:counter:([^,]*),([^,]*),\s*([+-]?\d+)\s*")


@dataclasses.dataclass(frozen=True)
class Command:
    """A program, its arguments and its surroundings."""

    words: tuple[str, ...]
    folder: str
    env: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    role: str = "command"
    must_succeed: bool = True

    @classmethod
    def parse(
        cls, command: str | Sequence[str], env: Mapping[str, str] | None, role: str = "command"
    ) -> "Command":
        env = dict(env or {})
        if not all(isinstance(text, str) for pair in env.items() for text in pair):
            raise UsageError("The names and values of environment variables must be text.")
        return cls(_words(command, role), working_folder(), env, role)

    def __str__(self) -> str:
        return f"The {self.role} `{shlex.join(self.words)}`"

    def run(self, blocks: Iterable[Any], env: Mapping[str, str] | None = None) -> Iterator[bytes]:
        """Feed it bytes, and yield its output in blocks of whole lines that end with a bare LF."""
        blocks, log = iter(blocks), _Log()
        child = _Child(self._start(env or {}))
        at_task_end(child.stop)
        try:
            for source, data in child.exchange(blocks):
                if source == "stderr":
                    log.add(data)
                    continue
                data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
                yield data if data.endswith(b"\n") else data + b"\n"
            log.finish()
            status = child.wait()
        finally:
            child.stop()
        if status and self.must_succeed:
            raise JobError(self._failure(status, log, env or {}))
        # Finish the input that the child left unread, so that whether an earlier step's error
        # is raised does not depend on when the child stopped.
        collections.deque(blocks, maxlen=0)

    def _start(self, task_env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        context = task()
        env = {
            "PYTHONIOENCODING": "utf-8:surrogateescape",  # not the locale's, as on Windows
            **os.environ,
            "mapreduce_task_id": f"task_{context.id.rpartition('-')[0] or context.id}",
            "mapreduce_task_partition": str(context.partition),
            "mapreduce_task_attempt_id": f"attempt_{context.id}",
            **task_env,
            **self.env,
        }
        # Another host need not have the notebook's folder.
        folder = self.folder if os.path.isdir(self.folder) else os.getcwd()
        name, *arguments = self.words
        on_path = not os.path.dirname(name) and shutil.which(name, path=env.get("PATH"))
        program = on_path or os.path.join(folder, name)
        if not os.path.isfile(program):
            raise JobError(
                f"{self} cannot start: there is no program {name!r} on the PATH or in {folder}."
            )
        pipe, words = subprocess.PIPE, [*_starter(program, env.get("PATH")), *arguments]
        try:
            return subprocess.Popen(
                words, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=env
            )
        except OSError as error:
            raise JobError(
                f"{self} cannot start: {error.strerror}. A script must be executable (chmod +x), "
                "and begin with a line such as #!/usr/bin/env python3 that does not end in CRLF. "
                f'Or name its interpreter, as in "python3 {name}".'
            ) from None

    def _failure(self, status: int, log: "_Log", task_env: Mapping[str, str]) -> str:
        ending = f"exited with status {status}"
        if status < 0:
            ending = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        place = task_env.get("mapreduce_map_input_file") or f"partition {task().partition}"
        if log.last:
            return "\n  ".join([f"{self} {ending} on {place}. Its stderr ends with:", *log.last])
        message = f"{self} {ending} on {place}, and wrote nothing to stderr."
        if status == 1 and os.path.basename(self.words[0]).endswith("grep"):
            message += " grep does that when no line matches: use sh -c 'grep ... || [ $? = 1 ]'."
        return message


def _starter(program: str, path: str | None) -> list[str]:
    """A Python script that the system cannot start, as one saved on Windows, gets our Python."""
    first = b""
    with suppress(OSError), open(program, "rb") as file:  # a program need not be readable
        first = file.readline(KB)
    named = os.fsdecode(first[2:].rstrip(b"\n")).split(" ") if first.startswith(b"#!") else []
    interpreters = [word for word in named if "python" in word]
    if interpreters or (program.endswith(".py") and not named):
        starts = interpreters and shutil.which(interpreters[0], path=path) and b"\r" not in first
        if not (starts and os.name == "posix" and os.access(program, os.X_OK)):
            return [sys.executable, program]
    elif named and b"\r" in first:
        raise JobError(f"{program} cannot start: its lines end with CRLF. Save it with LF.")
    return [program]


def _words(command: object, role: str) -> tuple[str, ...]:
    words: Any = command
    if isinstance(command, str):
        try:
            # On Windows a backslash is part of a path.
            words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise UsageError(f"Cannot read the {role} {command!r}: {error}.") from None
        unquoted = re.sub(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", "_", command).split()
        if operators := SHELL_OPERATORS.intersection(unquoted):
            raise UsageError(
                f"The {role} {command!r} uses `{min(operators)}`, but it runs without a shell. "
                f"Write: sh -c {shlex.quote(command)}"
            )
    elif isinstance(command, os.PathLike):
        words = [command]
    if not isinstance(words, list | tuple) or not words:
        raise UsageError(f"A {role} is text or a list of words, not {brief(command)}.")
    return tuple(map(str, words))


class _Log:
    """A child's stderr: counters, status, and lines for the user."""

    def __init__(self) -> None:
        self.last: collections.deque[str] = collections.deque(maxlen=LOG_LINES)
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[:BLOCK]
        for line in lines:
            self._take(line.decode(errors="replace").rstrip("\r"))

    def finish(self) -> None:
        if self._unfinished:
            self.add(b"\n")

    def _take(self, line: str) -> None:
        if counter := _COUNTER.fullmatch(line):
            increment(f"{counter[1]}.{counter[2]}", int(counter[3]))
        elif line.startswith("reporter:status:"):
            sys.stderr.write(f"status: {line.removeprefix('reporter:status:')}\n")
        else:
            self.last.append(line[:KB])
            sys.stderr.write(line + "\n")


class _Child:
    """A thread serves each pipe, so none can fill up and block the others.

    The threads only move bytes. Everything else happens in the task's own thread.
    """

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self._process = process
        self._events: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._input: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._room = threading.Semaphore(BLOCKS_AHEAD)
        self._stopped = False
        for serve in (
            functools.partial(self._feed, process.stdin),
            functools.partial(self._drain, "stdout", process.stdout),
            functools.partial(self._drain, "stderr", process.stderr),
        ):
            threading.Thread(target=serve, daemon=True).start()

    def _feed(self, pipe: Any) -> None:
        with suppress(OSError), pipe:  # it may stop reading, as `head` does
            self._events.put(("wants input", b""))
            while (block := self._input.get()) is not None:
                self._events.put(("wants input", b""))
                pipe.write(block)
        self._events.put(("closed", b""))

    def _drain(self, source: str, pipe: Any) -> None:
        with pipe:
            while not self._stopped and (data := _read(pipe, whole_lines=source == "stdout")):
                self._room.acquire()
                self._events.put((source, data))
        self._events.put(("closed", b""))

    def exchange(self, blocks: Iterator[Any]) -> Iterator[tuple[str, bytes]]:
        """Feed it `blocks`, and yield ("stdout" or "stderr", data) until its pipes close."""
        open_pipes, tick = 3, task().tick
        while open_pipes:
            tick()
            try:
                event, data = self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if event == "wants input":
                self._input.put(next(blocks, None))
            elif event == "closed":
                open_pipes -= 1
            else:
                self._room.release()
                yield event, data

    def wait(self) -> int:
        while True:
            with suppress(subprocess.TimeoutExpired):
                return self._process.wait(POLL_SECONDS)
            task().tick()

    def stop(self) -> None:
        self._stopped = True
        self._input.put(None)
        self._room.release(2)  # both draining threads may be waiting for room
        if self._process.poll() is None:
            import psutil

            with suppress(psutil.Error):
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        descendant.kill()
            self._process.kill()
            self._process.wait()


def _read(pipe: IO[bytes], whole_lines: bool) -> bytes:
    return pipe.read(BLOCK) + pipe.readline() if whole_lines else os.read(pipe.fileno(), BLOCK)


def as_lines(batches: Iterable[Batch]) -> Iterator[Any]:
    """The bytes that `write_text` would write."""
    return map(TextWriter().lines, filter(len, batches))


class Pipe:
    """`Dataset.pipe`: one child process per partition."""

    def __init__(self, command: str | Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self._command = Command.parse(command, env)

    def __call__(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for block in self._command.run(as_lines(batches)):
            if not is_utf8(block):
                line = next(line for line in block.split(b"\n") if not is_utf8(line))
                raise JobError(
                    f"{self._command} printed {brief(line)}, which is not UTF-8. "
                    "Convert its output with iconv, or have it print base64."
                )
            yield Column(line_array(block))
