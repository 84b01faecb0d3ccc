"""Output in an object store, which has no rename: it is staged, and then copied into place."""

import contextlib
import dataclasses
import json
import posixpath
from collections.abc import Iterator, Mapping
from typing import IO, Any

from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.formats.files.paths import BACKUP, JOURNAL
from nbmapreduce.formats.files.remote import file_system
from nbmapreduce.formats.write.overwriting import (
    SUCCESS,
    Sizes,
    earlier_output,
    file_exists,
    is_ours,
    markers,
    not_a_file,
    not_a_folder,
)


@dataclasses.dataclass
class RemotePlace:
    shown: str
    url: str = dataclasses.field(repr=False)
    overwrite: bool
    storage_options: Mapping[str, Any] = dataclasses.field(repr=False)
    job: str = dataclasses.field(default_factory=new_id)

    def _system(self) -> tuple[Any, str]:
        system, path = file_system(self.url, self.storage_options)
        return system, path.rstrip("/")

    def _staging(self, path: str) -> str:
        return f"{path}/_temporary/{self.job}"

    def begin(self) -> None:
        system, path = self._system()
        system.pipe_file(f"{self._staging(path)}/open", b"")

    @contextlib.contextmanager
    def open(self, name: str, mode: str) -> Iterator[IO[bytes]]:
        system, path = self._system()
        staged = f"{self._staging(path)}/{name}"
        try:
            with system.open(staged, mode) as stream:
                yield stream
        finally:
            system.invalidate_cache()
            if not system.exists(f"{self._staging(path)}/open"):  # the job ended meanwhile
                _remove(system, staged)

    def abort(self) -> None:
        with contextlib.suppress(Exception):  # what a store that is down keeps is never read
            system, path = self._system()
            _remove(system, f"{self._staging(path)}/open")
            _empty(system, self._staging(path))


class RemoteFile(RemotePlace):
    """One copy publishes it, and a store shows an object whole or not at all."""

    def _staging(self, path: str) -> str:
        return super()._staging(posixpath.dirname(path))

    def _check(self) -> None:
        system, path = self._system()
        if system.isdir(path):
            raise not_a_file(self.shown)
        if not self.overwrite and system.exists(path):
            raise file_exists(self.shown)

    def begin(self) -> None:
        self._check()
        super().begin()

    def commit(self, staged: str) -> None:
        self._check()
        system, path = self._system()
        system.cp_file(f"{self._staging(path)}/{staged}", path)
        self.abort()


class RemoteFolder(RemotePlace):
    """It changes a part at a time.

    The commit copies the earlier output aside, and keeps a journal in the folder for as long as
    the parts may be a mixture. Readers refuse a folder that has one, and the next writer undoes it.
    """

    def _replaced(self) -> list[str]:
        system, path = self._system()
        if system.isfile(path):
            raise not_a_folder(self.shown)
        entries = _sizes(system, path) if system.exists(path) else {}
        return earlier_output(
            self.shown, entries, self.overwrite, lambda: system.cat_file(f"{path}/{SUCCESS}")
        )

    def begin(self) -> None:
        self._undo()  # the backup stays for now, since it may be this job's input
        self._replaced()
        super().begin()

    def commit(self, parts: Mapping[str, str]) -> None:
        """Publish staged files, given by their final names."""
        old = self._replaced()
        system, path = self._system()
        sizes = _sizes(system, self._staging(path))
        marks = markers({final: sizes[staged] for final, staged in parts.items()})
        parts = {**parts, **dict.fromkeys(marks, "open")}  # which is an empty file
        _empty(system, f"{path}/{BACKUP}")
        try:
            for name in old:
                system.cp_file(f"{path}/{name}", f"{path}/{BACKUP}/{name}")
            system.pipe_file(f"{path}/{JOURNAL}", json.dumps([old, list(parts)]).encode())
            _remove(system, f"{path}/{SUCCESS}")  # which is what other programs go by
            for final, staged in parts.items():
                system.cp_file(f"{self._staging(path)}/{staged}", f"{path}/{final}")
            for name in set(old) - {*parts, SUCCESS}:
                _remove(system, f"{path}/{name}")
            system.pipe_file(f"{path}/{SUCCESS}", b"")
            system.rm_file(f"{path}/{JOURNAL}")
        except Exception:  # not an interrupt, after which a copy may still be under way
            with contextlib.suppress(Exception):  # the journal then stays
                if self._undo():
                    _empty(system, f"{path}/{BACKUP}")
            raise
        with contextlib.suppress(Exception):  # the output is published all the same
            _empty(system, f"{path}/{BACKUP}")
        self.abort()

    def _undo(self) -> bool:
        """Put back what an unfinished commit replaced, if there is one. It can be repeated."""
        system, path = self._system()
        if not system.exists(f"{path}/{JOURNAL}"):
            return False
        old, new = json.loads(system.cat_file(f"{path}/{JOURNAL}"))
        for name in [SUCCESS, *(set(new) - set(old))]:
            _remove(system, f"{path}/{name}")
        for name in old:  # _SUCCESS is the last
            system.cp_file(f"{path}/{BACKUP}/{name}", f"{path}/{name}")
        system.rm_file(f"{path}/{JOURNAL}")
        return True


def _sizes(system: Any, folder: str, prefix: str = "") -> Sizes:
    sizes: dict[str, int | None] = {}
    for entry in system.ls(folder, detail=True):
        name = entry["name"].removeprefix(folder).strip("/")
        if entry["type"] != "file" and is_ours(name):
            sizes |= _sizes(system, f"{folder}/{name}", f"{prefix}{name}/")
        elif name:
            sizes[prefix + name] = entry["size"] if entry["type"] == "file" else None
    return sizes


def _remove(system: Any, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        system.rm_file(path)


def _empty(system: Any, folder: str) -> None:
    system.invalidate_cache()
    for path in system.find(folder):
        _remove(system, path)
