"""A volume in an object store, through fsspec."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import fsspec

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.redaction import redacted
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import Entry, Volume, is_name

if TYPE_CHECKING:
    from typing_extensions import Buffer


def _open(url: str) -> tuple[Any, str]:
    try:
        # Other processes write to the store, so a remembered listing would be wrong.
        filesystem, path = fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise StoreError(redacted(f"The store at {url} cannot be opened: {error}", url)) from None
    return filesystem, path


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """Each back end has its own exceptions for a refused connection or missing credentials."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


def folder_names(url: str) -> list[str]:
    filesystem, path = _open(url)
    with _as_os_error():
        return [name.rstrip("/").rpartition("/")[2] for name in filesystem.ls(path, detail=False)]


class UrlVolume(Volume):
    def __init__(self, info: VolumeInfo) -> None:
        super().__init__(info)
        self._filesystem, self._root = _open(info.folder)

    def entries(self, folder: str) -> list[Entry]:
        with _as_os_error():
            found = self._filesystem.find(f"{self._root}/{folder}", detail=True)
        sizes = {path[len(self._root) + 1 :]: info["size"] for path, info in found.items()}
        return [Entry(name, size, 0.0) for name, size in sizes.items() if is_name(name)]

    def read(self, name: str) -> bytes:
        with _as_os_error():
            data: bytes = self._filesystem.cat_file(f"{self._root}/{name}")
        return data

    def create(self, name: str, data: "Buffer") -> None:
        with _as_os_error():
            self._filesystem.pipe_file(f"{self._root}/{name}", bytes(data), mode="create")

    def replace(self, name: str, data: "Buffer") -> None:
        with _as_os_error():
            self._filesystem.pipe_file(f"{self._root}/{name}", bytes(data))

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError), _as_os_error():
            self._filesystem.rm_file(f"{self._root}/{name}")
