"""The launcher as its parent sees it."""

import json
import os
import secrets
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import msgspec

from nbmapreduce.cluster import processes
from nbmapreduce.cluster.transport.settings import MasterSettings, WorkerSettings
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.settings import environment

_running: list["LauncherHandle"] = []


class LauncherHandle:
    def __init__(
        self,
        folders: list[str],
        members: Sequence[MasterSettings | WorkerSettings],
        listener: socket.socket | None = None,
        log: IO[bytes] | None = None,
    ) -> None:
        """`folders` are removed when the launcher ends, however its parent does."""
        settings = json.dumps([folders, [*map(_member, members)]]).encode()
        environment.changes()  # so that a variable that the workers inherit can be taken back
        self.process = processes.spawn(
            "nbmapreduce.cluster.launch.launcher", settings, listener, _environment(), log
        )
        self._folders = folders
        _running.append(self)

    def add(self, worker: WorkerSettings) -> None:
        processes.send_line(self.process, json.dumps({"start": _member(worker)}).encode())

    def retire(self, name: str) -> None:
        """Kill a worker, and leave its place empty."""
        processes.send_line(self.process, json.dumps({"retire": name}).encode())

    def stop(self) -> None:
        if self in _running:
            _running.remove(self)
            processes.hang_up(self.process)
            self.process.wait()
            processes.remove_folders(*self._folders)  # in case it died before it could


def _member(settings: MasterSettings | WorkerSettings) -> dict[str, object]:
    """The fields of a `launcher.Member`."""
    encoded = msgspec.json.encode(settings).decode()
    if isinstance(settings, MasterSettings):
        return {
            "name": "master",
            "module": "nbmapreduce.cluster.master.server",
            "settings": encoded,
            "folders": [],
            "listens": True,
            "essential": True,
        }
    return {
        "name": settings.name,
        "module": "nbmapreduce.cluster.worker.server",
        "settings": encoded,
        "folders": [settings.folder, settings.scratch],
        "essential": not settings.embedded,
    }


def _disown_after_fork() -> None:
    # A forked child that kept the pipes would keep the clusters alive after their kernel.
    while _running:
        processes.hang_up(_running.pop().process)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_after_fork)


def _environment() -> dict[str, str]:
    """The children must run this copy of the package, even if it is only a checkout."""
    root = Path(__file__).parents[3]
    if root.name in ("site-packages", "dist-packages"):
        return dict(os.environ)
    search = [*filter(None, [os.environ.get("PYTHONPATH")]), str(root)]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search)}


def private_folder(parent: str | os.PathLike[str], prefix: str = "nbmapreduce-") -> str:
    folder = Path(parent, prefix + secrets.token_hex(6)).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise ClusterError(
            f"No scratch folder can be made in {os.fspath(parent)}: {error.strerror}. "
            "Give another as scratch."
        ) from None
    return str(folder)
