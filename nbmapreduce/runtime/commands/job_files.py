"""The files and archives that a job puts in each task's working folder."""

import dataclasses
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePath

from nbmapreduce.closures import at_task_end
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import InputError, UsageError


@dataclasses.dataclass(frozen=True)
class JobFiles:
    """Each has its name in the working folder, and its path in the notebook."""

    files: tuple[tuple[str, str], ...] = ()
    archives: tuple[tuple[str, str], ...] = ()  # each is unpacked into a folder of that name

    @classmethod
    def declare(cls, files: Sequence[str], archives: Sequence[str] = ()) -> "JobFiles":
        """A file may be a folder, and `path#name` chooses the name."""
        shipped: dict[str, str] = {}
        for name, path in map(named_path, files):
            members = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
            for member in members:
                copy = str(Path(name, member.relative_to(path)))
                if shipped.setdefault(copy, str(member)) != str(member):
                    raise UsageError(f"Two files are named {copy}. Rename one with path#name.")
        packed = [(name, str(path)) for name, path in map(named_path, archives)]
        for _, archive in packed:
            if os.path.isdir(archive) or not (
                zipfile.is_zipfile(archive) or tarfile.is_tarfile(archive)
            ):
                raise InputError(f"{archive} is not a zip, jar or tar archive. Send it as a file.")
        return cls(tuple(shipped.items()), tuple(packed))

    def __bool__(self) -> bool:
        return bool(self.files or self.archives)

    def program(self, name: str) -> str:
        """A shipped program runs from its copy. Another is found from the present folder."""
        if not self or any(PurePath(name).parts[:1] == (folder,) for folder, _ in self.archives):
            return name
        path = os.path.abspath(name)
        for copy, original in self.files:
            if os.path.normpath(name) == copy or path == original:
                return os.path.join(os.curdir, copy)
        return path if os.path.isfile(path) else name

    def folder(self) -> str | None:
        """In a task: a new folder that holds them, or None if there are none."""
        if not self:
            return None
        host = task().host
        folder = tempfile.TemporaryDirectory(dir=host.scratch)
        at_task_end(folder.cleanup)
        for name, path in self.files:
            copy = os.path.join(folder.name, name)
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copyfile(host.local_path(path), copy)
            os.chmod(copy, 0o700)
        for name, path in self.archives:
            _unpack(host.local_path(path), os.path.join(folder.name, name))
        return folder.name


def named_path(entry: str) -> tuple[str, Path]:
    location, _, alias = entry.removeprefix("file://").partition("#")
    path = Path(os.path.abspath(os.path.expanduser(location)))
    if not location or not path.exists():
        raise InputError(f"The job's files include {location!r}, which does not exist.")
    if alias and (PurePath(alias).name != alias or alias == ".."):
        raise UsageError(f"The name after # in {entry!r} cannot be a path.")
    return alias or path.name, path


def _unpack(archive: str, folder: str) -> None:
    """Neither way of unpacking lets a member out of the folder."""
    if not zipfile.is_zipfile(archive):
        with tarfile.open(archive) as tar:
            tar.extractall(folder, filter="data")
        return
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            os.chmod(zipped.extract(member, folder), 0o700)
