"""From the paths, folders, globs and URLs that a user names to a sorted list of files."""

import dataclasses
import functools
import glob
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.core.redaction import without_credentials, without_secrets
from nbmapreduce.core.urls import is_url, without_file_scheme
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.formats.files import remote
from nbmapreduce.formats.files.remote import WILDCARD, file_system, is_web

PathName: TypeAlias = str | os.PathLike[str]
_COMPRESSIONS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".xz": "xz",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".tgz": "gzip",
    ".tbz2": "bz2",
    ".txz": "xz",
    ".deflate": "deflate",
    ".snappy": "snappy",
    ".lz4": "lz4",
}

# Hidden files, and what Hadoop, Spark, Office and the desktops leave beside the data. Other names
# that begin with an underscore are data.
_NOT_DATA = re.compile(
    r"\.|~\$|_(committed|started)_|.*+(?<=_\$folder\$)"
    r"|(_SUCCESS|_metadata|_common_metadata|_temporary|_logs|_spark_metadata|__MACOSX"
    r"|Thumbs\.db|desktop\.ini)$"
)
# In an output folder of an object store: see write/remote.py.
JOURNAL, BACKUP = "_temporary/journal", "_temporary/previous"
_PART = re.compile(r"/part-\d{5,}(\.\w+)*$")
_COMPRESSED = re.compile(f"\\.(?:{'|'.join(suffix[1:] for suffix in _COMPRESSIONS)})\0")
_location, _path = attrgetter("location"), attrgetter("path")


class Member(NamedTuple):
    """Where a file is in a zip or tar archive."""

    archive: "InputFile"
    name: str
    place: int  # its number in a zip, or the offset of its data in a tar


class InputFile(NamedTuple):
    """A file as it was when the job began."""

    path: str  # as messages show it, so without a URL's secrets
    location: str  # an absolute path or a URL
    size: int
    version: int | str  # a local file's time in nanoseconds, or an object's ETag
    folders: tuple[str, ...] = ()  # those between the folder that the user named and the file
    storage_options: Mapping[str, Any] | None = None  # None for a local file
    member: Member | None = None

    def __repr__(self) -> str:  # leaves out the credentials
        return f"InputFile({self.path!r})"

    @property
    def is_local(self) -> bool:
        return self.storage_options is None

    @property
    def is_streamed(self) -> bool:
        """Whether it can be read only from start to end."""
        return self.member is not None or is_web(self.location)

    @property
    def written_path(self) -> str:
        """As a job's functions see it. A URL keeps its query, which may be all that names it."""
        if self.member:
            return f"{self.member.archive.written_path}/{self.member.name}"
        return self.path if self.storage_options is None else without_credentials(self.location)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path[self.path.rfind(".") :].lower())

    @property
    def format_suffix(self) -> str:
        """Such as ".csv" for "SALES.CSV.GZ"."""
        stem = self.path.rpartition(".")[0] if self.compression else self.path
        return os.path.splitext(stem)[1].lower()

    @property
    def identity(self) -> tuple[str, int, int | str]:
        return self.location, self.size, self.version


# From all of its fields, in a third of the constructor's time: there may be a million files.
new_input_file: Callable[[tuple[Any, ...]], InputFile] = functools.partial(tuple.__new__, InputFile)


def any_compressed(files: Iterable[InputFile]) -> bool:
    """In one search, for a million files."""
    return bool(_COMPRESSED.search("\0".join([*map(_path, files), ""]).lower()))


def is_data(name: str) -> bool:
    return not _NOT_DATA.match(name)


def path_text(name: object) -> str:
    """A local path with `~` expanded and no `file://`, or a URL."""
    text = os.fspath(name) if isinstance(name, str | os.PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"A path is a non-empty str or a Path, not {name!r}.")
    return without_file_scheme(os.path.expanduser(text))


@dataclasses.dataclass(frozen=True)
class Paths:
    """What the user named, and the working folder at that time."""

    patterns: tuple[str, ...]
    folder: str
    storage_options: Mapping[str, Any] = dataclasses.field(repr=False)

    @classmethod
    def declare(
        cls, paths: PathName | Iterable[PathName], storage_options: Mapping[str, Any] | None = None
    ) -> "Paths":
        several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        if hasattr(paths, "read"):
            raise UsageError("Workers open the files themselves: give a path, not an open file.")
        names: Any = paths if several else [paths]
        patterns = tuple(map(path_text, names))
        if not patterns:
            raise UsageError("The list of paths is empty, so there is nothing to read.")
        return cls(patterns, working_folder(), dict(storage_options or {}))

    def __str__(self) -> str:
        first = repr(without_secrets(self.patterns[0]))
        return first if len(self.patterns) == 1 else f"[{first}, {len(self.patterns) - 1} more]"

    def files(self) -> list[InputFile]:
        """Each file once, however many patterns match it, in sorted order."""
        files: list[InputFile] = []
        for pattern in self.patterns:
            files += self._remote(pattern) if is_url(pattern) else self._local(pattern)
        files.reverse()  # so that the first pattern to match a file gives its path
        found = dict(zip(map(_location, files), files, strict=True))
        return list(map(found.__getitem__, sorted(found)))

    def _local(self, pattern: str) -> list[InputFile]:
        if os.path.lexists(os.path.join(self.folder, pattern)):
            root, matches = pattern, [pattern]
        else:
            root = _fixed_folder(pattern)
            matches = glob.glob(pattern, root_dir=self.folder, recursive=True)
        try:
            if matches != [pattern]:
                self._open_searched_folders(pattern)
            files = list(self._matched(matches, len(_components(root)), pattern))
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        if files:
            return files
        if matches == [pattern]:
            raise InputError(f"The folder {pattern!r} has no data files.")
        what = "No file matches" if WILDCARD.search(pattern) else "There is no file or folder"
        where = root or pattern if os.path.isabs(pattern) else self.folder
        raise InputError(f"{what} {pattern!r} (looked in {where}). Check the name and the folder.")

    def _open_searched_folders(self, pattern: str) -> None:
        """Raises for a folder that cannot be listed, which `glob` takes to be empty."""
        while WILDCARD.search(pattern):
            pattern, last = os.path.split(pattern)
            if WILDCARD.search(last):
                searched = os.path.join(pattern, "**" if last == "**" else "", "")
                for folder in glob.glob(searched, root_dir=self.folder, recursive=True):
                    if is_wanted(_components(folder), pattern):
                        os.scandir(os.path.join(self.folder, folder)).close()

    def _matched(self, matches: list[str], depth: int, pattern: str) -> Iterator[InputFile]:
        """The files at or below the matches, whose first `depth` names the user spelled out."""
        above, place = None, ""
        folders: tuple[str, ...] = ()
        for match in matches:
            parent, separator, name = match.replace(os.sep, "/").rpartition("/")
            if parent != above:  # once for each folder, which may have thousands of matches
                above, folders = parent, _components(parent)[depth:]
                place = os.path.join(_absolute(self.folder, parent + separator), "")
            location = place + name if name.strip(".") else _absolute(self.folder, match)
            names = (*folders, name) if name and match != pattern else folders
            if is_wanted(names, pattern):
                yield from _walk(match, location, names, ())

    def _remote(self, url: str) -> list[InputFile]:
        shown = without_secrets(url)
        try:
            system, path = file_system(url, self.storage_options)
            root, listed = _list_remote(system, path, literal=is_web(url))
            unfinished = None if is_web(url) else _unfinished_output(system, path, listed)
        except Exception as error:  # each file system has errors of its own
            if not remote.is_absent(error, url):
                raise InputError(
                    f"Cannot list {shown}: {remote.reason(error, url)}. "
                    "Check the address and storage_options=, or try again later."
                ) from None
            listed, unfinished = {}, None

        def url_of(name: str) -> str:
            return remote.url_of(system, name, url, path)

        if unfinished:
            raise InputError(
                f"{without_secrets(url_of(unfinished))} is being written, or its writer was cut "
                "short, so its parts may be a mixture. Wait, or write it again. Until then, any "
                f"earlier output is whole in {without_secrets(url_of(f'{unfinished}/{BACKUP}'))}."
            )
        files = []
        for name, info in sorted(listed.items()):
            whole = url_of(name)
            folders = _components(name)[len(_components(root)) : -1]
            size, version = info.get("size") or 0, remote.remote_version(info)
            shown = without_secrets(whole)
            files.append(InputFile(shown, whole, size, version, folders, self.storage_options))
        if not files:
            raise InputError(f"No file matches {shown!r}. Check the address.")
        return files


def _list_remote(system: Any, path: str, literal: bool) -> tuple[str, dict[str, Any]]:
    """The folder that was named, and the details of each file by its name."""
    if literal or system.isfile(path):
        return path, {path: system.info(path)}
    if WILDCARD.search(path) and not system.isdir(path):
        root = _fixed_folder(path)
        listed = remote.files_matching(system, root, _components(path)[len(_components(root)) :])
    else:
        root, listed = path, remote.files_below(system, path)
    return root, {
        name: info
        for name, info in listed
        if info["type"] == "file" and not name.endswith("/") and is_wanted(_components(name), path)
    }


def _unfinished_output(system: Any, path: str, listed: Mapping[str, Any]) -> str | None:
    """A folder of the listed parts that a commit was changing while they were listed."""
    parts = set(filter(_PART.search, listed))
    folders = set(map(posixpath.dirname, parts))
    for folder in list(folders):  # an output's journal is above its `key=value` folders
        while "=" in posixpath.basename(folder):
            folders.add(folder := posixpath.dirname(folder))
    for folder in sorted(folders):
        if system.exists(f"{folder}/{JOURNAL}"):
            return folder
    if parts:  # a commit may have ended just now. Parts that it replaced fail when they are opened.
        system.invalidate_cache()
        parts ^= set(filter(_PART.search, _list_remote(system, path, literal=False)[1]))
    return posixpath.dirname(min(parts)) if parts else None


def _absolute(folder: str, path: str) -> str:
    joined = os.path.join(folder, path)
    # Dropping "link/.." from the text would name another folder than the system does.
    return os.path.realpath(joined) if ".." in path else os.path.normpath(joined)


def _components(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.replace(os.sep, "/").split("/")))


def _fixed_folder(pattern: str) -> str:
    return os.path.dirname(WILDCARD.split(pattern, maxsplit=1)[0])


def is_wanted(names: Iterable[str], pattern: str) -> bool:
    """Whether a match's names are data, or the pattern asks for their kind, as ".*" does."""
    for name in filter(_NOT_DATA.match, names):
        parts = _components(pattern)
        if name not in parts and not any(p[0] == name[0] and fnmatchcase(name, p) for p in parts):
            return False
    return True


def _walk(
    path: str, location: str, names: tuple[str, ...], ancestors: tuple[tuple[int, int], ...]
) -> Iterator[InputFile]:
    status = os.stat(location)
    if stat.S_ISREG(status.st_mode):
        yield new_input_file(
            (path, location, status.st_size, status.st_mtime_ns, names[:-1], None, None)
        )
    elif not stat.S_ISDIR(status.st_mode):
        raise InputError(f"{path} is a pipe or a device, which cannot be read again after a fault.")
    elif (identity := (status.st_dev, status.st_ino)) not in ancestors:  # a link may loop
        prefix = os.path.join(path, "")
        ancestors = (*ancestors, identity)
        with os.scandir(location) as entries:
            for entry in entries:
                if _NOT_DATA.match(name := entry.name):
                    continue
                place = entry.path
                shown = place if path == location else prefix + name  # one object travels once
                if entry.is_file():  # the usual case, kept short for folders of thousands
                    facts = entry.stat()
                    yield new_input_file(
                        (shown, place, facts.st_size, facts.st_mtime_ns, names, None, None)
                    )
                else:
                    yield from _walk(shown, place, (*names, name), ancestors)
