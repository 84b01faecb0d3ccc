"""What a checkpoint's functions took from outside, each under a name, with a digest of its value.

The names are found by watching the tasks. A later job works out each digest anew, and compares.
"""

import functools
import hashlib
import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import xxhash

from nbmapreduce.core import named_paths, notebook_hash
from nbmapreduce.core.named_paths import printable
from nbmapreduce.core.outside import ABSENT, MOST_FILES, stamp
from nbmapreduce.core.seams.stages import new_id
from nbmapreduce.core.seams.tasks import Outside
from nbmapreduce.core.sizes import MB
from nbmapreduce.settings import process
from nbmapreduce.settings.step import Declared

LARGEST_HASHED = 128 * MB  # a larger file is known by its size and times
SETTLED_NS = 50_000_000  # a file's times may miss a change as soon as this after the last one


def sealed(value: object) -> str:
    """A digest from which a secret cannot be worked out."""
    return hashlib.blake2b(ascii(value).encode(), digest_size=16).hexdigest()


class Contents:
    """Digests of local files, so that writing the same bytes again changes nothing."""

    def __init__(self, earlier: Mapping[str, tuple[str, str]]) -> None:
        self._earlier = earlier
        self.known: dict[str, tuple[str, str]] = {}  # by path, the file's status and its digest

    def of(self, path: str, seen: str | None = None) -> str:
        """`seen` is its stamp when it was read, which stands in if the file has changed since."""
        if (now := stamp(path)) != (seen or now) or not os.path.isfile(path):
            return seen or now
        with suppress(OSError):
            return self._digest(path)
        return now

    def _digest(self, path: str) -> str:
        found, name = os.stat(path), printable(path)
        status = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        if found.st_size > LARGEST_HASHED:
            return status
        then, digest = self.known.get(name) or self._earlier.get(name) or ("", "")
        if then != status:
            settled = time.time_ns() - found.st_ctime_ns > SETTLED_NS
            with open(path, "rb") as file:
                digest = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
            status *= settled
        self.known[name] = status, digest
        return digest


def unheard_texts(functions: Sequence[Declared]) -> set[str] | None:
    """Their strings, if any of them has compiled code."""
    reached = [function.settings.unaudited for function in functions]
    if not any(each.reads_unheard for each in reached):
        return None
    texts = named_paths.with_words({text for each in reached for text in each.paths})
    blobs = {blob for function in functions for blob in function.blobs}
    return texts.union(*(named_paths.in_pickle(blob.data) for blob in blobs))


def _sealed_files(files: Iterable[str]) -> str:
    stamps = named_paths.stamps(files)
    return sealed(stamps) if len(stamps) < MOST_FILES else new_id()


class Dependencies:
    def __init__(
        self, functions: Sequence[Declared], contents: Contents, ignored: Collection[str]
    ) -> None:
        """`ignored` are the plan's inputs and the store, which count as part of no folder."""
        self._functions, self._contents, self._ignored = functions, contents, ignored
        self._folders: set[str] = set()  # named, and with nothing in them that Python has used
        self._families: dict[str, tuple[str, str]] = {}  # likewise, with folder and extension
        self._patterns: set[str] = set()  # these count even if Python opens some of their files
        # Of the folders that records name, those that a later task named too, and may have changed.
        self._named_again: set[str] = set()
        self._outputs: set[str] = set()  # those that it did change
        self._mentions = named_paths.Mentions()
        self._leads: set[str] = set()
        self._seen: set[tuple[bytes, str]] = set()
        self._variables = process.own_environment()
        self._assigned = {
            name: now for name, (first, now) in process.snapshot().variables.items() if first != now
        }
        self.found: dict[str, str] = {}

    @functools.cached_property
    def _texts(self) -> set[str] | None:
        """A job that computes nothing need not search its captured values."""
        return unheard_texts(self._functions)

    def _now(self, name: str) -> str:
        kind, _, which = name.partition(" ")
        match kind:
            case "file" | "named":
                return self._contents.of(named_paths.from_printable(which))
            case "time":
                return stamp(named_paths.from_printable(which))
            case "folder" | "contents":
                folder = named_paths.from_printable(which)
                return _sealed_files(named_paths.files_under(folder, self._ignored))
            case "family":
                extension, _, folder = named_paths.from_printable(which).partition(" ")
                return _sealed_files(named_paths.family(folder, extension, self._ignored))
            case "pattern":
                pattern = named_paths.from_printable(which)
                return _sealed_files(named_paths.matches(pattern, self._ignored))
            case "working":
                return sealed(os.getcwd())
            case "variable":
                return sealed((which, self._variables.get(which)))
            case "assigned":
                return sealed((which, self._assigned.get(which)))
            case "process":
                return sealed(self._assigned)
            case "random" | "numpy.random":
                return sealed([function.settings.seeds[kind] for function in self._functions])
            case "hash":
                return sealed(notebook_hash.secret.of_probe)
            case "countless":
                return new_id()
        return ""

    def first_changed(self, earlier: Mapping[str, str]) -> str | None:
        """A clause that says what is no longer as it was."""
        for name, then in earlier.items():
            now = self._now(name)
            # A file that a string merely names may never have been read.
            if now != then and not (name.startswith("named ") and now == ABSENT):
                return _clause(name)
        return None

    def add_named_files(self) -> None:
        """Compiled libraries open files unheard, so those that a function names count too."""
        if self._texts is not None:
            self._add_named(self._texts, set())

    def _add_named(self, texts: set[str], families: set[tuple[str, str]]) -> None:
        texts = texts - (patterns := named_paths.patterns_in(texts))
        self._patterns |= {f"pattern {printable(pattern)}" for pattern in patterns}
        self._add(self._patterns)
        files, folders = named_paths.named_by(texts)
        if not all(map(os.path.isabs, files | folders)):
            self._add(["working folder"])
        self._add(f"named {printable(os.path.abspath(path))}" for path in files)
        self._folders |= {printable(os.path.abspath(path)) for path in folders}
        self._add(f"folder {folder}" for folder in self._folders)
        for folder, extension in families | named_paths.families_of(texts, self._ignored):
            name = "family " + printable(f"{extension} {folder}")
            self._families[name] = printable(os.path.join(os.path.abspath(folder), "")), extension
        self._add(self._families)
        for pattern in patterns - (self._texts or set()):
            self._explain_extension(pattern)
        for name, then in list(self.found.items()):
            if name.startswith("file "):
                self._heard_of(name.removeprefix("file "), then)

    def _heard_of(self, path: str, then: str) -> None:
        if then != ABSENT and not path.endswith(os.sep):
            self._explain(path)
            self._explain_family(path)
            if f"named {path}" not in self.found:
                self._explain_extension(path)

    def _explain_extension(self, path: str) -> None:
        """A name that was put together has led elsewhere than to the working folder."""
        extension = named_paths.extension_of(path)
        if extension and (name := f"family {extension} {os.curdir}") in self._families:
            del self._families[name], self.found[name]

    def _explain(self, path: str) -> None:
        """A function that opens a folder's files through Python is taken to open them all so."""
        for folder in [each for each in self._folders if path.startswith(each + os.sep)]:
            self._folders.remove(folder)
            del self.found[f"folder {folder}"]

    def _explain_family(self, path: str) -> None:
        """The same for the files with one extension. Those with another may be a library's."""
        for name, (folder, extension) in list(self._families.items()):
            if path.startswith(folder) and named_paths.extension_of(path) == extension:
                del self._families[name], self.found[name]

    def drop_outputs(self) -> None:
        """Named files that change during the job are those that its functions write."""
        for name in list(self._families):
            if self.found[name] != self._now(name):
                del self._families[name], self.found[name]
        for name in [name for name in self._patterns if self.found[name] != self._now(name)]:
            self._patterns.remove(name)
            del self.found[name]
        while self._named_again:
            if self.found[name := self._named_again.pop()] != self._now(name):
                self._outputs.add(name)
                del self.found[name]
        names = {folder: f"folder {folder}" for folder in self._folders}
        changed = [folder for folder, name in names.items() if self.found[name] != self._now(name)]
        for folder in changed:
            self._explain(folder + os.sep)  # which drops the folders around it too

    def add(self, used: Outside) -> None:
        given = filter(named_paths.is_named, map(os.fsdecode, used.folders))
        uses = {*used.uses, *(f"contents {printable(folder)}" for folder in given)}
        self._named_again |= {name for name in uses if name.startswith("contents ")} & {*self.found}
        new = [os.fsdecode(file[0]) for file in used.files if file not in self._seen]
        if self._texts is not None:
            leads = self._mentions.in_files(new).union(map(os.fsdecode, used.leads))
            if leads := leads - self._leads - self._texts:
                self._leads |= leads
                self._add_named(*named_paths.follow(leads, self._texts))
        stamps = dict(used.files)
        for path in filter(stamps.__contains__, used.timed):
            self.found.setdefault(f"time {printable(path)}", stamps[path])
        for path, seen in used.files:
            if (path, seen) not in self._seen:
                self._seen.add((path, seen))
                name, then = f"file {printable(path)}", self._contents.of(os.fsdecode(path), seen)
                if self.found.setdefault(name, then) != then:
                    self.found[name] = new_id()  # its tasks have read two versions of the file
                self._heard_of(printable(path), seen)
        for path in used.written:  # such as a log
            self.found.pop(f"named {printable(path)}", None)
            self._explain(printable(path))
            self._explain_family(printable(path))
        self._add(f"{'variable' if by_name else 'assigned'} {n}" for n, by_name in used.variables)
        self._add(name for name in uses if name not in self._outputs)

    def _add(self, names: Iterable[str]) -> None:
        self.found.update({name: self._now(name) for name in names if name not in self.found})


def _shown(path: str) -> str:
    return path.encode("latin-1").decode(errors="replace")


def _clause(name: str) -> str:
    kind, _, which = name.partition(" ")
    match kind:
        case "file" | "named":
            return f"{_shown(which)} has changed, which a function reads"
        case "time":
            return f"{_shown(which)} has changed, whose size or time a function asks for"
        case "folder" | "contents":
            return f"a file in {_shown(which)} has changed, which a function's library may read"
        case "family":
            extension, _, path = _shown(which).partition(" ")
            files = os.path.join(os.path.abspath(path), f"*{extension}")
            return f"a file like {files} has changed, which a function's library may read"
        case "pattern":
            return f"a file like {_shown(which)} has changed, which a function's library may read"
        case "working":
            return "the working folder has changed, from which a function reads"
        case "variable" | "assigned":
            return f"the environment variable {which} has changed"
        case "process":
            return "the environment of a command has changed"
        case "hash":
            return "a function calls hash(), whose values differ in each kernel"
        case "countless":
            return "its functions read too many files to keep track of"
    return (
        f"a function draws random numbers from a new seed: call {kind}.seed() before declaring it"
    )
