"""A volume holds immutable files. It is the only thing that the rest of the store touches."""

import contextlib
import errno
import mmap
import os
import re
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

import xxhash
from msgspec import Struct

from nbmapreduce.core.sizes import MAP_FROM
from nbmapreduce.storage.volumes.layout import VolumeInfo

if TYPE_CHECKING:
    from typing_extensions import Buffer

CHUNKS, TAGS, LEASES, FORMAT, UNFINISHED = "chunks", "tags", "leases", "format", "tmp"
# A volume may be a folder that holds other things too. Files with other names are left alone.
_NAME = re.compile(
    rf"{CHUNKS}(/[0-9a-f]{{16}}\.arrow)?|{LEASES}(/[0-9a-f]{{16}}\.json)?|{FORMAT}(/[0-9]{{1,9}})?"
    rf"|{UNFINISHED}(/[0-9a-f]{{16}}\.draft)?|{TAGS}(/[a-z0-9_]+-[0-9a-f]{{16}}(/[0-9][a-z0-9.]*)?)?"
)


class Entry(Struct, frozen=True, array_like=True):
    name: str  # from the top of the volume, such as "chunks/0123456789abcdef.arrow"
    size: int
    modified: float


def is_name(name: str) -> bool:
    """Whether the store could have made this name. Such a name never leads out of a volume."""
    return _NAME.fullmatch(name) is not None


def checksum(data: "Buffer") -> str:
    return xxhash.xxh3_64_hexdigest(data)


class Volume(ABC):
    """Every method raises OSError if the volume cannot be reached."""

    def __init__(self, info: VolumeInfo) -> None:
        self.info = info
        self.name = info.name

    @abstractmethod
    def entries(self, folder: str) -> list[Entry]:
        """The files at any depth under `folder`, which need not exist, or the file of that name."""

    def names(self, folder: str) -> list[str]:
        """The last part of each name in `folder`, perhaps with some that are not the store's."""
        return [entry.name.rpartition("/")[2] for entry in self.entries(folder)]

    @abstractmethod
    def read(self, name: str) -> "Buffer": ...

    @abstractmethod
    def create(self, name: str, data: "Buffer") -> None:
        """Write a whole file durably, or raise FileExistsError and change nothing."""

    @abstractmethod
    def replace(self, name: str, data: "Buffer") -> None:
        """Write a whole file durably. Readers see the old bytes or the new."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    def local_path(self, name: str) -> str | None:
        """Where this process can open the file itself, if it can."""
        return None

    def checksum(self, name: str) -> str:
        return checksum(self.read(name))

    def copy_from(self, source: "Volume", name: str, expected: str) -> None:
        """Copy a file, unless the source's bytes are damaged."""
        data = source.read(name)
        if checksum(data) != expected:
            raise OSError(f"{name} is damaged on volume {source.name}")
        self.replace(name, data)

    def __repr__(self) -> str:
        return f"<volume {self.name}>"


class FolderVolume(Volume):
    """A local folder, made at the first write."""

    def path(self, name: str) -> str:
        return os.path.join(self.info.folder, *name.split("/"))

    def entries(self, folder: str) -> list[Entry]:
        if folder.endswith(".arrow"):
            return self._entry(folder)
        found: list[Entry] = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path(folder)) as items:
            for item in items:
                name = f"{folder}/{item.name}"
                if is_name(name):
                    found += self.entries(name) if item.is_dir() else self._entry(name, item)
        return found

    def _entry(self, name: str, item: "os.DirEntry[str] | None" = None) -> list[Entry]:
        try:
            status = item.stat() if item else os.stat(self.path(name))
        except FileNotFoundError:
            return []
        return [Entry(name, status.st_size, status.st_mtime)]

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self.path(folder))
        except FileNotFoundError:
            return []

    def local_path(self, name: str) -> str:
        return self.path(name)

    def read(self, name: str) -> "Buffer":
        with open(self.path(name), "rb") as file:
            if os.fstat(file.fileno()).st_size < MAP_FROM:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def create(self, name: str, data: "Buffer") -> None:
        with self._synced_draft(name, data) as draft:
            try:
                os.link(draft, self.path(name))
            except FileExistsError:
                raise
            except OSError:  # FAT, exFAT and most mounts of cloud drives have no hard links
                _rename_if_absent(draft, self.path(name))

    def replace(self, name: str, data: "Buffer") -> None:
        with self._synced_draft(name, data) as draft:
            os.replace(draft, self.path(name))

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.remove(self.path(name))

    @contextlib.contextmanager
    def _synced_draft(self, name: str, data: "Buffer") -> Iterator[str]:
        draft = f"{UNFINISHED}/{secrets.token_hex(8)}.draft"
        folder = os.path.dirname(self.path(name))
        durable = not name.startswith(LEASES)  # a lease would not outlast a power cut anyway
        _make_folder(self.path(UNFINISHED))
        _make_folder(folder)
        try:
            with open(self.path(draft), "xb") as file:
                file.write(data)
                file.flush()
                if durable:
                    os.fsync(file.fileno())
            yield self.path(draft)
            if durable:
                _sync_folder(folder)
        finally:
            self.delete(draft)


def _rename_if_absent(draft: str, path: str) -> None:
    if sys.platform == "win32":
        os.rename(draft, path)  # which never overwrites there
    else:
        import fcntl

        with _opened(os.path.dirname(path)) as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)  # it ends with the process, so a crash leaves none
            if os.path.exists(path):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
            os.rename(draft, path)


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        parent = os.path.dirname(folder)
        if parent != folder:
            _make_folder(parent)
        try:
            os.mkdir(folder)
        except FileExistsError:
            if not os.path.isdir(folder):
                raise NotADirectoryError(f"{folder} is a file, not a folder") from None
        _sync_folder(parent)


def _sync_folder(folder: str) -> None:
    if os.name == "posix":  # Windows cannot open a folder
        with _opened(folder) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a mount that syncs no folder
                    raise
