"""Output on a disk: written in a hidden folder beside its place, then published by a rename."""

import contextlib
import dataclasses
import os
import re
import shutil
import socket
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from nbmapreduce.core.errors import OutputError
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.formats.write.overwriting import (
    MARKERS,
    SUCCESS,
    Sizes,
    earlier_output,
    file_exists,
    is_ours,
    markers,
    not_a_file,
    not_a_folder,
)


def _local_sizes(folder: str, prefix: str = "") -> Sizes:
    sizes: dict[str, int | None] = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and is_ours(entry.name):
                sizes |= _local_sizes(entry.path, f"{prefix}{entry.name}/")
            else:
                is_plain = entry.is_file(follow_symlinks=False)
                sizes[prefix + entry.name] = entry.stat().st_size if is_plain else None
    return sizes


@dataclasses.dataclass
class LocalPlace:
    shown: str
    path: str
    overwrite: bool
    staging: str = ""

    def _replaced(self) -> list[str]:
        """The entries of a folder at the path that the output replaces. Raises if it may not."""
        raise NotImplementedError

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

    def open(self, name: str, mode: str) -> IO[bytes]:
        # No folder is made here, so an attempt that outlives its job fails and leaves nothing.
        return open(self._staged(name), mode)

    def abort(self) -> None:
        if self.staging:
            _discard(self.staging)

    def _staged(self, name: str) -> str:
        return os.path.join(self.staging, "attempts", name)

    def _earlier_parts(self) -> list[str]:
        success = Path(self.path, SUCCESS).read_bytes
        return earlier_output(self.shown, _local_sizes(self.path), self.overwrite, success)

    def _publish(self, new: str) -> None:
        replaced, old = self._replaced(), os.path.join(self.staging, "old")
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        if os.path.lexists(self.path) and os.path.isdir(self.path) == os.path.isdir(new):
            shutil.copymode(self.path, new)
        try:
            if os.path.isdir(self.path):  # no rename replaces a folder
                os.rename(self.path, old)
            os.replace(new, self.path)
        except BaseException as error:
            if os.path.lexists(old) and not os.path.lexists(self.path):
                os.rename(old, self.path)
            if isinstance(error, PermissionError):  # Windows moves nothing that is open
                raise OutputError(
                    f"{self.shown} cannot be replaced, and is unchanged: {error.strerror}. Close "
                    "any program that has it or one of its files open, and write it again."
                ) from None
            raise
        if os.path.lexists(old):
            for name in set(_local_sizes(old)) - set(replaced):  # such as .ipynb_checkpoints
                kept = os.path.join(self.path, name)
                os.makedirs(os.path.dirname(kept), exist_ok=True)
                os.rename(os.path.join(old, name), kept)
            os.rename(old, os.path.join(self.staging, "replaced"))
        self.abort()


class LocalFile(LocalPlace):
    def _replaced(self) -> list[str]:
        if os.path.isdir(self.path):
            with contextlib.suppress(OutputError):
                if set(parts := self._earlier_parts()) == set(_local_sizes(self.path)):
                    return parts
            raise not_a_file(self.shown)
        if os.path.lexists(self.path) and not self.overwrite:
            raise file_exists(self.shown)
        return []

    def commit(self, staged: str) -> None:
        self._publish(self._staged(staged))


class LocalFolder(LocalPlace):
    def _replaced(self) -> list[str]:
        if not os.path.lexists(self.path):
            return []
        if not os.path.isdir(self.path):
            raise not_a_folder(self.shown)
        return self._earlier_parts()

    def commit(self, parts: Mapping[str, str]) -> None:
        """Publish staged files, given by their final names."""
        new = os.path.join(self.staging, "new")
        os.mkdir(new)
        for folder in sorted({above for final in parts for above in _folders_of(final)}):
            try:
                os.mkdir(os.path.join(new, folder))
            except FileExistsError:
                raise OutputError(
                    f"This disk takes {folder} for the folder of another value, which differs "
                    "only in case or accents. Partition by a column without such values."
                ) from None
        for final, staged in parts.items():
            os.rename(self._staged(staged), os.path.join(new, final))
        os.mkdir(os.path.join(new, MARKERS))
        for name in [*markers(_local_sizes(new)), SUCCESS]:
            Path(new, name).touch()
        self._publish(new)


def _folders_of(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("/", name)]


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
