"""Zip and tar archives as folders. Members are streamed: no name in one becomes a path on disk."""

import dataclasses
import io
import os
import posixpath
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from operator import attrgetter
from typing import Any

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.core.urls import is_url
from nbmapreduce.formats.files.paths import InputFile, Member, Paths, is_wanted
from nbmapreduce.formats.files.raw_streams import RawStream
from nbmapreduce.formats.files.remote import is_web
from nbmapreduce.formats.files.stored import check_local, damaged, decompressed, open_file

IDLE_SECONDS = 1  # for which an archive stays open, in case its next member is asked for
_SUFFIX = r"\.(zip|tgz|tbz2|txz|tar(\.(gz|bz2|xz|zstd?|lz4))?)"
ARCHIVE_NAME = re.compile(_SUFFIX + "$", re.IGNORECASE)
_INSIDE = re.compile(_SUFFIX + "(?=/)", re.IGNORECASE)
# By an archive's location: each pattern that leads into it, and its glob for the members.
InnerGlobs = dict[str, dict[str, str]]


def input_files(paths: Paths, only_named: bool = False) -> list[InputFile]:
    """The files, with each archive's members in its place and in its order.

    With `only_named`, an archive that a folder or a wildcard matches stays one file.
    """
    inner: InnerGlobs = {}
    patterns = [_outer_pattern(paths, pattern, inner) for pattern in paths.patterns]
    listed = dataclasses.replace(paths, patterns=tuple(patterns)).files()
    names = "\0".join(map(attrgetter("path"), listed)).lower()  # one search, for a million files
    if not any(suffix in names for suffix in (".zip", ".tgz", ".tbz2", ".txz", ".tar")):
        return listed
    unmatched = {pattern for globs in inner.values() for pattern in globs}
    plain = tuple(pattern for pattern in paths.patterns if pattern not in unmatched)
    also_whole = dataclasses.replace(paths, patterns=plain).files() if inner else []
    in_part = inner.keys() - {file.location for file in also_whole}
    files: list[InputFile] = []
    for file in listed:
        if not ARCHIVE_NAME.search(name := file.path):
            files.append(file)
            continue
        globs = inner.get(file.location, {})
        wanted = list(globs.values())
        if file.location not in in_part:
            if only_named and name not in plain and file.location not in plain:
                files.append(file)
            else:
                wanted.append("")
        members = _members(file, wanted) if wanted else {}
        unmatched -= {p for p, glob in globs.items() if any(_chooses(glob, m) for m in members)}
        files += members.values()
    if unmatched or not files:
        named = dataclasses.replace(paths, patterns=tuple(sorted(unmatched)) or paths.patterns)
        raise InputError(f"No file in the archive matches {named}. Check the name.")
    return files


def _outer_pattern(paths: Paths, pattern: str, inner: InnerGlobs) -> str:
    """Of "logs.zip/*.txt", "logs.zip". The rest is added to `inner`."""
    found = _INSIDE.search(pattern.replace(os.sep, "/"))
    if not found or "::" in pattern:
        return pattern
    # A server may have a file at "a.zip/b.csv", but none at "a.zip/*.csv".
    if is_web(pattern) and ("?" in pattern or "*" not in pattern[found.end() :]):
        return pattern
    outer, rest = pattern[: found.end()], pattern[found.end() + 1 :].replace(os.sep, "/")
    if not is_url(outer) and os.path.isdir(os.path.join(paths.folder, outer)):
        return pattern
    files = dataclasses.replace(paths, patterns=(outer,)).files()
    if not all(ARCHIVE_NAME.search(file.path) for file in files):  # a folder with such a name
        return pattern
    for file in files:
        inner.setdefault(file.location, {})[pattern] = rest
    return outer


def _members(archive: InputFile, globs: list[str]) -> dict[str, InputFile]:
    """Those that a glob chooses, by their names in the archive."""
    with _Open(archive) as opened:
        entries = opened.entries()
    files = {}
    for name, (place, size) in sorted(entries.items(), key=lambda entry: entry[1]):
        if not any(_chooses(glob, name) for glob in globs):
            continue
        path = f"{archive.path}/{name}"
        if place < 0:
            raise InputError(
                f"{path} is a link to a folder or out of the archive, or a sparse file. "
                f'Choose other members with a glob, as in "{archive.path}/*.txt".'
            )
        folders, member = (*archive.folders, *name.split("/")[:-1]), Member(archive, name, place)
        version = f"{archive.version}/{archive.size}" if archive.version else ""
        location = f"{archive.location}/{name}"
        files[name] = InputFile(path, location, size, version, folders, {}, member)
    return files


def _chooses(glob: str, member: str) -> bool:
    names = member.split("/")
    return _matches(names, glob) and is_wanted(names, glob)


def _matches(names: list[str], glob: str) -> bool:
    """Whether the glob matches the member, or a folder that it is in."""
    first, _, rest = glob.partition("/")
    if not glob or not names:
        return not glob
    if first == "**":
        return _matches(names, rest) or _matches(names[1:], glob)
    return (names[0] == first or fnmatchcase(names[0], first)) and _matches(names[1:], rest)


def _normal(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


class _Open(ExitStack):
    """An open archive. A compressed tar can only be read onwards, from `position`."""

    def __init__(self, archive: InputFile) -> None:
        super().__init__()
        self.archive, self.position, self.last_read = archive, 0, b""
        self.zip: Any = None
        try:
            self.stored = self.enter_context(open_file(archive))
            if archive.path.lower().endswith(".zip"):
                self._open_zip()
            self.stream = decompressed(archive, self.stored)
        except BaseException:
            self.close()
            raise
        self.can_seek = bool(self.zip) or not (archive.compression or archive.is_streamed)

    def _open_zip(self) -> None:
        import tempfile
        import zipfile

        source: Any = self.stored
        if self.archive.is_streamed:  # the table of contents is at the end
            source = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self.stored, source)
        with _unpacking(self.archive):
            self.zip = self.enter_context(zipfile.ZipFile(source))

    def entries(self) -> dict[str, tuple[int, int]]:
        """Each file's place and size. Of two with one name the later counts, as on unpacking."""
        if not self.zip:
            return self._tar_entries()
        return {
            _normal(info.filename.replace("\\", "/")): (number, info.file_size)
            for number, info in enumerate(self.zip.infolist())
            if not info.filename.endswith(("/", "\\"))
        }

    def _tar_entries(self) -> dict[str, tuple[int, int]]:
        import tarfile

        entries, links = {}, {}
        reader: Any = self  # tarfile needs only `read`, `seek` and `tell`
        with _unpacking(self.archive), tarfile.open(fileobj=reader, mode="r:") as tar:
            for info in tar:
                name = _normal(info.name)
                if info.islnk() or info.issym():
                    folder = posixpath.dirname(name) if info.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
                elif info.isreg():
                    entries[name] = -1 if info.issparse() else info.offset_data, info.size
        # tarfile takes a damaged header for the end, which is in fact marked by zeros alone.
        end = self.last_read
        if not end:
            raise damaged(self.archive, "tar", "it has no end")
        while end:
            if end.strip(b"\0"):
                raise damaged(self.archive, "tar", "a header is unreadable")
            end = self.read(MB)
        return entries | {name: entries.get(target, (-1, 0)) for name, target in links.items()}

    def read(self, size: int) -> bytes:
        self.last_read = self.stream.read(size)
        self.position += len(self.last_read)
        return self.last_read

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if self.can_seek:
            self.position = self.stream.seek(position)
        while self.position < position and self.read(min(position - self.position, MB)):
            pass

    def member(self, file: InputFile, place: int) -> RawStream:
        if self.zip:
            with _unpacking(file):
                source = self.zip.open(self.zip.infolist()[place])

            def unzip(size: int) -> bytes:
                with _unpacking(file):
                    return bytes(source.read(size))

            return RawStream(unzip)
        self.seek(place)
        return RawStream(lambda size: self.read(min(size, place + file.size - self.position)))


@contextmanager
def _unpacking(file: InputFile) -> Iterator[None]:
    import lzma
    import tarfile
    import zipfile
    import zlib

    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError) as error:
        raise damaged(file, "zip or tar", error) from None
    except RuntimeError:  # and NotImplementedError, which is one
        raise InputError(
            f"{file.path} has a password, or is packed by a method such as Deflate64, which "
            "Python lacks. Unpack the archive first."
        ) from None


class _Shelf:
    """Keeps an archive open between members, so that reading them all is one pass over it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: _Open | None = None
        self._since = 0.0
        self._is_watched = False

    def take(self, member: Member) -> _Open:
        with self._lock:
            kept, self._kept = self._kept, None
        is_same = kept and kept.archive == member.archive
        if kept and is_same and (kept.can_seek or kept.position <= member.place):
            return kept
        _discard(kept)
        return _Open(member.archive)

    def put(self, opened: _Open) -> None:
        with self._lock:
            other, self._kept, self._since = self._kept, opened, time.monotonic()
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._close_when_idle, daemon=True).start()
        _discard(other)

    def _close_when_idle(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            with self._lock:
                if time.monotonic() - self._since >= IDLE_SECONDS:
                    kept, self._kept, self._is_watched = self._kept, None, False
                    break
        _discard(kept)


def _discard(opened: _Open | None) -> None:
    """Closes it as after an error, which spares the check that the file is unchanged."""
    if opened:
        opened.__exit__(GeneratorExit, GeneratorExit(), None)


_shelf = _Shelf()


@contextmanager
def open_member(file: InputFile, member: Member) -> Iterator[io.BufferedReader]:
    opened = _shelf.take(member)
    try:
        yield io.BufferedReader(opened.member(file, member.place), min(file.size + 1, 64 * KB))
        if member.archive.is_local:
            check_local(member.archive, opened.stored.fileno())
    except BaseException:
        _discard(opened)
        raise
    _shelf.put(opened)
