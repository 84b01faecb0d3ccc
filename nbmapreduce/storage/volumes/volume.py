"""A volume holds immutable files. It is the only thing that the rest of the store touches."""

import contextlib
import mmap
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

import xxhash
from msgspec import Struct

from nbmapreduce.core.seams.frames import MAP_FROM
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
        """The files at any depth under `folder`, which need not exist."""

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
        found: list[Entry] = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path(folder)) as items:
            for item in items:
                name = f"{folder}/{item.name}"
                if not is_name(name):
                    continue
                if item.is_dir():
                    found += self.entries(name)
                    continue
                with contextlib.suppress(FileNotFoundError):
                    status = item.stat()
                    found.append(Entry(name, status.st_size, status.st_mtime))
        return found

    def read(self, name: str) -> "Buffer":
        with open(self.path(name), "rb") as file:
            if os.fstat(file.fileno()).st_size < MAP_FROM:
                return file.read()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def create(self, name: str, data: "Buffer") -> None:
        with self._synced_draft(name, data) as draft:
            os.link(draft, self.path(name))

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
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
