"""The parent of a master and workers: it starts them again when they die, and cleans up after them.

It holds the master's port, so peers that dial while the master restarts wait in the backlog.
Its own parent sends lines of JSON: the folders and the first members, then one per order.
Everything ends when that pipe closes.
"""

import json
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.launch import forking

MAX_FAILED_STARTS = 3
STARTUP_SECONDS = 10.0  # an error exit sooner than this counts as a failed start


@dataclass
class Supervised:
    """A master or a worker, which the launcher starts again if it dies."""

    name: str
    module: str
    settings: str
    folders: list[str]  # removed after each of its lives; the first lists its own children
    listens: bool = False
    essential: bool = False  # the launcher ends if this cannot be kept running
    process: processes.Child | None = None
    started: float = 0.0
    failed_starts: int = 0
    retired: bool = False


class Launcher:
    def __init__(self, folders: list[str], listener: socket.socket | None) -> None:
        self.steps: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._folders = folders
        self._listener = listener
        self._members: list[Supervised] = []

    def start_first(self, members: list[dict[str, Any]], pipe: IO[bytes]) -> None:
        """Before any thread starts, they can be copies of this process, which is quicker."""
        self._members = [Supervised(**member) for member in members]
        if not forking.is_safe():
            for member in self._members:
                self._start(member)
            return
        pipes = [pipe]
        for member in self._members:
            unused = [self._listener] if self._listener and not member.listens else []
            member.process = forking.fork(*self._orders_for(member), [*pipes, *unused])
            assert member.process.stdin
            pipes.append(member.process.stdin)
        for member in self._members:
            self._watch(member)

    def obey(self, order: dict[str, Any]) -> None:
        if "start" in order:
            self._members.append(Supervised(**order["start"]))
            self._start(self._members[-1])
        else:
            for member in self._members:
                if member.name == order["retire"] and member.process:
                    member.retired = True
                    member.process.kill()

    def _start(self, member: Supervised) -> None:
        member.process = processes.spawn(*self._orders_for(member))
        self._watch(member)

    def _orders_for(self, member: Supervised) -> tuple[str, bytes, socket.socket | None]:
        return member.module, member.settings.encode(), self._listener if member.listens else None

    def _watch(self, member: Supervised) -> None:
        assert member.process
        member.started = time.monotonic()
        processes.when_ended(
            member.process, lambda code: self.steps.put(partial(self._ended, member, code))
        )

    def _ended(self, member: Supervised, code: int) -> None:
        self._clear(member)
        early = code > 0 and time.monotonic() - member.started < STARTUP_SECONDS
        member.failed_starts = member.failed_starts + 1 if early else 0
        hopeless = code == processes.EXIT_FOR_GOOD or member.failed_starts >= MAX_FAILED_STARTS
        if hopeless and member.essential:
            sys.exit(1)
        if hopeless or member.retired:
            self._members.remove(member)
        else:
            self._start(member)

    def _clear(self, member: Supervised) -> None:
        if member.process:
            member.process.kill()
            member.process.wait()
            processes.hang_up(member.process)
            member.process = None
        if member.folders:
            processes.kill_noted_children(member.folders[0])
        processes.remove_folders(*member.folders)

    def shut_down(self) -> None:
        for member in self._members:
            if member.process:
                member.process.kill()
        for member in self._members:
            self._clear(member)
        processes.remove_folders(*self._folders)


def main() -> None:
    pipe = processes.parent_pipe()
    listener = processes.shared_socket() if sys.argv[1:] else None
    folders, members = json.loads(pipe.readline() or "[[], []]")
    launcher = Launcher(folders, listener)

    def read_orders() -> None:
        for line in pipe:
            if line.endswith(b"\n"):
                launcher.steps.put(partial(launcher.obey, json.loads(line)))
        launcher.steps.put(sys.exit)

    code = 1
    try:
        launcher.start_first(members, pipe)
        threading.Thread(target=read_orders, daemon=True).start()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: launcher.steps.put(sys.exit))
        while True:
            launcher.steps.get()()
    except SystemExit as leaving:
        code = 1 if leaving.code else 0
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        launcher.shut_down()
        os._exit(code)  # the reading thread holds the pipe's lock
