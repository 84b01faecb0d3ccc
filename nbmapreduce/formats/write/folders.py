"""An output folder, whose parts and `_SUCCESS` appear together or not at all."""

import contextlib
import dataclasses
import json
import os
import re
import shutil
import socket
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

from nbmapreduce.core.errors import OutputError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.formats.files.paths import is_data

SUCCESS = "_SUCCESS"
WRITER = "nbmapreduce"
Sizes = Mapping[str, int | None]  # of a folder's entries, with None for all but plain files


def manifest(parts: Sizes) -> bytes:
    """The contents of `_SUCCESS`, which tell a later job what it may delete."""
    return json.dumps({"writer": WRITER, "parts": parts}).encode() + b"\n"


def _written_parts(success: bytes) -> Sizes | None:
    """None for another tool's `_SUCCESS`."""
    with contextlib.suppress(ValueError):
        match json.loads(success):
            case {"writer": writer, "parts": dict(parts)} if writer == WRITER:
                return parts
    return None


def earlier_output(
    shown: str, entries: Sizes, overwrite: bool, read_success: Callable[[], bytes]
) -> list[str]:
    """Which of a folder's entries the new output replaces. Refuses if there is other data."""
    data = [name for name in sorted(entries) if is_data(name)]
    if not data and SUCCESS not in entries:
        return []
    if not overwrite:
        raise OutputError(
            f"{shown} already exists. Pass overwrite=True to replace an earlier job's output, "
            "or choose another folder."
        )
    written = _written_parts(read_success()) if entries.get(SUCCESS) else None
    others = [name for name in data if written is None or written.get(name, -1) != entries[name]]
    if others or written is None:
        listed = ", ".join(others[:3] or [SUCCESS]) + ", ..." * (len(others) > 3)
        raise OutputError(
            f"{shown} holds files that no job wrote there, or that were changed since ({listed}). "
            "overwrite=True never deletes those, and they would be read with the new records. "
            "Move them, or choose another folder."
        )
    return [*data, SUCCESS]


def _local_sizes(folder: str) -> Sizes:
    with os.scandir(folder) as entries:
        return {
            entry.name: entry.stat().st_size if entry.is_file(follow_symlinks=False) else None
            for entry in entries
        }


@dataclasses.dataclass
class LocalFolder:
    """Written in a hidden folder beside it, which the commit renames."""

    shown: str
    path: str
    overwrite: bool
    staging: str = ""

    def begin(self) -> None:
        self._replaced()
        if os.path.ismount(self.path) or self.path == os.path.realpath(os.curdir):
            raise OutputError(
                f"{self.shown} is the working folder or a mount point, which cannot be replaced "
                "in one step. Write to a folder inside it."
            )
        parent = os.path.dirname(self.path)
        while not os.path.lexists(parent):
            parent = os.path.dirname(parent)
        prefix = f".nbmapreduce-writing-{zlib.crc32(socket.gethostname().encode()):08x}-"
        _sweep(parent, prefix)
        self.staging = os.path.join(parent, f"{prefix}{os.getpid()}-{new_id()}")
        os.makedirs(os.path.join(self.staging, "attempts"))

    def _replaced(self) -> list[str]:
        if not os.path.lexists(self.path):
            return []
        if not os.path.isdir(self.path):
            raise not_a_folder(self.shown)
        success = Path(self.path, SUCCESS).read_bytes
        return earlier_output(self.shown, _local_sizes(self.path), self.overwrite, success)

    def open(self, name: str, mode: str) -> IO[bytes]:
        # No folder is made here, so an attempt that outlives its job fails and leaves nothing.
        return open(os.path.join(self.staging, "attempts", name), mode)

    def commit(self, parts: Mapping[str, str]) -> None:
        """Publish staged files, given by their final names."""
        new, old = os.path.join(self.staging, "new"), os.path.join(self.staging, "old")
        os.mkdir(new)
        for final, staged in parts.items():
            os.rename(os.path.join(self.staging, "attempts", staged), os.path.join(new, final))
        Path(new, SUCCESS).write_bytes(manifest(dict(sorted(_local_sizes(new).items()))))
        replaced = self._replaced()
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        if os.path.lexists(self.path):
            shutil.copymode(self.path, new)
            try:
                os.rename(self.path, old)
            except PermissionError as error:  # Windows moves no folder that has an open file
                raise OutputError(
                    f"{self.shown} cannot be replaced, and is unchanged: {error.strerror}. Close "
                    "any program that has one of its files open, and write it again."
                ) from None
        try:
            os.rename(new, self.path)
        except BaseException:
            if os.path.lexists(old) and not os.path.lexists(self.path):
                os.rename(old, self.path)
            raise
        if os.path.lexists(old):
            for name in set(os.listdir(old)) - set(replaced):  # such as .ipynb_checkpoints
                os.rename(os.path.join(old, name), os.path.join(self.path, name))
            for name in replaced:
                os.remove(os.path.join(old, name))
            os.rmdir(old)
        self.abort()

    def abort(self) -> None:
        if self.staging:
            _discard(self.staging)


def not_a_folder(shown: str) -> OutputError:
    return OutputError(f"{shown} is a file. Output goes to a folder of part files.")


def _discard(staging: str) -> None:
    if os.path.lexists(os.path.join(staging, "old")):  # a commit was cut short: the user's files
        return
    with contextlib.suppress(OSError):  # renamed first, so that no late attempt adds a file
        os.rename(os.path.join(staging, "attempts"), os.path.join(staging, "ended"))
    shutil.rmtree(staging, ignore_errors=True)


def _sweep(parent: str, prefix: str) -> None:
    """Remove what killed notebooks on this machine had begun to write."""
    for name in os.listdir(parent):
        if match := re.fullmatch(re.escape(prefix) + r"(\d+)-[0-9a-f]{16}", name):
            import psutil

            if not psutil.pid_exists(int(match[1])):
                _discard(os.path.join(parent, name))
