"""The files and folders that strings name, which a compiled library may read unheard."""

import glob
import io
import os
import pickle
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from nbmapreduce.core.outside import LONGEST_PATH, MOST_FILES, Watch, stamp
from nbmapreduce.core.sizes import MB

MOST_SEARCHED = MB  # of the files that a function read, in all
_WORD = re.compile(r"""[^\s'"(),;=]+""")  # as a path in an SQL query is
_BLANK = re.compile(r"[*?]|\{[^{}]*\}|%[-\d.]*[a-z]|[/\\]")  # of a pattern or a template
_PICKLED_PATH = re.compile(rb"[\w./*=+@~-]{3,%d}" % LONGEST_PATH)
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,9}")


def with_words(texts: set[str]) -> set[str]:
    """What the other functions here take: the strings, and the paths inside longer ones."""
    words = {word for text in texts for word in _WORD.findall(text)}
    return {*texts, *(word for word in words if os.sep in word or "." in word)}


def in_pickle(data: bytes) -> set[str]:
    """The files that a library's object may stand for, as a lazy frame does."""
    if len(data) > MOST_SEARCHED:  # so it holds its data
        return set()
    runs = {run.decode() for run in _PICKLED_PATH.findall(data) if b"." in run}
    words = runs | {run[1:] for run in runs}  # the first byte may be its length
    data_files = (word for word in words if extension_of(word) not in ("", ".py"))
    return {word for word in data_files if os.path.isfile(word)} | patterns_in(words)


def in_object(value: object) -> set[str]:
    with suppress(Exception):  # it is large, or cannot be pickled
        pickle.dump(value, file := _SmallFile(), pickle.HIGHEST_PROTOCOL)
        return in_pickle(file.getvalue())
    return set()


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_SEARCHED:
            raise OverflowError
        return super().write(data)


class Mentions:
    """Finds the paths inside the files that a function read, such as a query or a manifest."""

    def __init__(self) -> None:
        self._left = MOST_SEARCHED

    def in_files(self, files: Iterable[str]) -> set[str]:
        paths: set[str] = set()
        for path in filter(os.path.isfile, files):
            with suppress(OSError, UnicodeDecodeError):
                if 0 < (size := os.path.getsize(path)) <= self._left:
                    with open(path, encoding="utf-8-sig") as file:
                        found = _WORD.findall(file.read())
                    words = {word for word in found if os.sep in word or extension_of(word)}
                    self._left -= size
                    beside = {os.path.join(os.path.dirname(path), word) for word in words}
                    paths.update(filter(os.path.exists, words | beside))
                    paths.update(word for word in words if "*" in word and extension_of(word))
        return paths


def follow(leads: set[str], texts: set[str]) -> tuple[set[str], set[tuple[str, str]]]:
    """The files and patterns among `leads`, and the families that `texts` spell in its folders.

    A configuration names many folders, so the other files in them do not count.
    """
    folders = set(filter(os.path.isdir, leads))
    ends = {text.lstrip(os.sep) for text in texts if not os.path.isfile(text)}
    extensions = {extension_of("any" + end) for end in ends} - {""}
    below = {os.path.dirname(end) or end for end in ends if end.strip(".")}
    inner = {os.path.join(top, end) for top in filter(_is_narrow, folders) for end in ["", *below]}
    families = {
        (folder, extension)
        for folder in filter(os.path.isdir, inner)
        for extension in extensions.intersection(map(extension_of, files_under(folder, (), 1)))
    }
    return {lead for lead in leads if "*" in lead or os.path.isfile(lead)}, families


def patterns_in(texts: set[str]) -> set[str]:
    """Those that say exactly which files they mean, as "data/*.csv" does."""
    anchored = (text for text in texts if "*" in text and _is_narrow(_folder_in(text)))
    return {text for text in anchored if any(glob.iglob(text, recursive=True))}


def matches(pattern: str, ignored: Collection[str]) -> list[str]:
    found = map(os.path.abspath, islice(glob.iglob(pattern, recursive=True), MOST_FILES))
    return sorted(path for path in found if path not in ignored)


def named_by(texts: set[str]) -> tuple[set[str], set[str]]:
    """Files, and folders for whose files there is no name, as the functions would spell them."""
    files = set(filter(os.path.isfile, texts))
    folders = set()
    for folder in filter(_is_narrow, set(map(_folder_in, texts - files))):
        inside = {path for text in texts if os.path.isfile(path := os.path.join(folder, text))}
        files |= inside
        if inside <= texts:
            folders.add(folder)
    return files, folders


def families_of(texts: set[str], ignored: Collection[str]) -> set[tuple[str, str]]:
    """Each folder and extension of the files whose names a function may put together.

    A name such as f"{n}.h5" is in no string, but its fixed part is.
    """
    texts = {text for text in texts if not os.path.isfile(text)}
    pieces = {piece for text in texts for piece in _BLANK.split(text) if piece}
    spelt = tuple(pieces)

    def is_spelt(name: str) -> bool:
        if extension := extension_of(name):
            ends = (name[start:] for start in range(len(name) - len(extension) + 2))
            return not pieces.isdisjoint(ends)
        return name.isdigit() or name.startswith(spelt) or name.endswith(spelt)

    families = set()
    for folder in filter(os.path.isdir, {os.curdir, *map(_folder_in, texts)}):
        names = map(os.path.basename, islice(_near(folder, ignored), MOST_FILES))
        extensions = {extension_of(name) for name in names if is_spelt(name)}
        extensions.update(filter(_EXTENSION.fullmatch, pieces))  # such a file may yet appear
        families |= {(folder, extension) for extension in extensions}
    return families


class Listing:
    """The stamps of the files that some strings may lead to, by folder and by family."""

    def __init__(self, texts: set[str]) -> None:
        self._groups: list[tuple[Callable[[], Iterable[str]], list[tuple[str, str]]]] = []
        self._texts = with_words({text for text in texts if len(text) < LONGEST_PATH})
        self._add(self._texts, set())

    def _add(self, texts: set[str], families: set[tuple[str, str]]) -> None:
        texts = texts - (patterns := patterns_in(texts))
        files, folders = named_by(texts)
        families = families | (families_of(texts, ()) if texts else set())
        groups: list[Callable[[], Iterable[str]]] = [
            *(partial(list, [os.path.abspath(path)]) for path in files),
            *(partial(files_under, folder, ()) for folder in folders),
            *(partial(family, *each, ()) for each in families),
            *(partial(matches, pattern, ()) for pattern in patterns),
        ]
        self._groups += [(group, stamps(group())) for group in groups]

    def add_leads(self, used: Watch) -> None:
        """Paths that no string holds: those in files and variables, and given folders."""
        self.add_paths(Mentions().in_files(used.files) | used.leads, used.unopened_folders())

    def add_paths(self, leads: set[str], given: set[str]) -> None:
        paths, families = follow(leads, self._texts)
        self._add(paths | given, families)

    def files(self) -> set[str]:
        return {path for _, then in self._groups for path, _ in then}

    def drop_outputs(self, written: Collection[str]) -> None:
        self._groups = [
            (group, then)
            for group, then in self._groups
            if stamps(group()) == then and not any(path in written for path, _ in then)
        ]

    def holds(self) -> bool:
        return all(stamps(group()) == then for group, then in self._groups)


def note_named(texts: Iterable[str], watch: Watch) -> None:
    """Take the files that these name for read, and all those in a named folder."""
    for text in filter(is_named, texts):
        for path in islice(files_under(text, ()), MOST_FILES) if is_folder(text) else [text]:
            watch.looked_at(path)


def is_named(text: str) -> bool:
    """Whether it is the path of a file or of a narrow folder."""
    return bool(text) and os.path.exists(text) and (os.path.isfile(text) or _is_narrow(text))


def is_folder(path: str) -> bool:
    """Asked from here, it counts as no function's question."""
    return os.path.isdir(path)


def printable(path: str | bytes) -> str:
    """JSON can hold this, whatever bytes the path has."""
    return os.fsencode(path).decode("latin-1")


def from_printable(text: str) -> str:
    return os.fsdecode(text.encode("latin-1"))


def stamps(files: Iterable[str]) -> list[tuple[str, str]]:
    return [(path, stamp(path)) for path in islice(files, MOST_FILES)]


def family(folder: str, extension: str, ignored: Collection[str]) -> Iterator[str]:
    return (path for path in _near(folder, ignored) if extension_of(path) == extension)


def extension_of(path: str) -> str:
    extension = os.path.splitext(path)[1]
    return extension if _EXTENSION.fullmatch(extension) else ""


def _near(folder: str, ignored: Collection[str]) -> Iterator[str]:
    """A busy folder may hold a whole disk, so only its top is searched."""
    is_working = os.path.abspath(folder) == os.getcwd()
    levels = None if _is_narrow(folder) else 2 if is_working else 1
    return files_under(folder, ignored, levels)


def _folder_in(text: str) -> str:
    """The text may be the start of a path, a pattern or a template."""
    return text if os.path.isdir(text) else os.path.dirname(re.split(r"[*?{%]", text)[0])


def _is_narrow(folder: str) -> bool:
    """Strings such as "." and "/" name places where files come and go all the time."""
    whole = os.path.join(os.path.abspath(folder), "")
    busy = (os.path.join(path, "") for path in (os.getcwd(), tempfile.gettempdir()))
    return os.path.isdir(folder) and not any(path.startswith(whole) for path in busy)


def files_under(folder: str, ignored: Collection[str], levels: int | None = None) -> Iterator[str]:
    """In a fixed order, without hidden ones."""

    def wanted(parent: str, names: Iterable[str]) -> list[str]:
        shown = (name for name in names if not name.startswith((".", "__pycache__")))
        return sorted(name for name in shown if os.path.join(parent, name) not in ignored)

    top = os.path.abspath(folder)
    for parent, folders, files in os.walk(top):
        is_last = parent.removeprefix(top).count(os.sep) + 1 == levels
        folders[:] = [] if is_last else wanted(parent, folders)
        yield from (os.path.join(parent, name) for name in wanted(parent, files))
