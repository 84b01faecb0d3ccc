"""In a task: a job's methods, called on lines as mrjob calls them.

A line crosses a shuffle as its key fields and the rest, which starts with the separator.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Any

from nbmapreduce.closures.scope import current_scope
from nbmapreduce.core.brief import brief
from nbmapreduce.core.context import task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.mrjob.protocol import JSONProtocol, Pair
from nbmapreduce.mrjob.shared_state import leave_nothing_shared
from nbmapreduce.records.batch import FEW, Batch, Pairs, Rows
from nbmapreduce.runtime.commands.job_files import JobFiles
from nbmapreduce.runtime.commands.streaming import KeySplit

Group = tuple[bytes, Iterable[bytes]]
_DECODER = json.JSONDecoder()


@dataclasses.dataclass(frozen=True)
class Setup:
    """All that a task needs to make its own instance of the job."""

    job_class: Any
    args: tuple[str, ...]
    files: JobFiles
    file_options: Mapping[str, Any]  # as they are named in the working folder
    step: int = 0
    env: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)

    def enter(self) -> None:
        """Give the process the job's variables and working folder, until the task ends."""
        scope = current_scope.get()
        assert scope is not None
        if scope.is_trial:
            return
        scope.take_turn()
        os.environ.update({"mapreduce_task_partition": str(task().partition), **self.env})
        if folder := self.files.folder():
            scope.cleanup.callback(os.chdir, os.getcwd())
            os.chdir(folder)

    def job(self) -> Any:
        job = self.job_class.__new__(self.job_class)
        job._task_options = {**self.file_options, "step_num": self.step}  # `__init__` may read them
        job.__init__(list(self.args))
        return job


class _Role:
    """A new instance of the job, as the mapper, the combiner or the reducer of one step."""

    def __init__(self, setup: Setup, role: str) -> None:
        job = setup.job()
        self._job, self.step, self._role = job, job.steps()[setup.step], role
        self.function = self.step[role] or (_same_pair if role == "mapper" else _each_value)
        self.read, self._write = job.pick_protocols(setup.step, role)
        self._reads_json = type(getattr(self.read, "__self__", None)) is JSONProtocol

    def lines(self, pairs: Iterable[Pair] | None) -> Iterator[bytes]:
        write = self._write
        for key, value in pairs or ():
            line = write(key, value)
            if 10 in line:  # a text protocol wrote a line end, and the next reader splits there
                yield from line.split(b"\n")
            else:
                yield line

    def lines_of(self, part: str) -> Iterator[bytes]:
        """What the `_init` or the `_final` method gives."""
        if method := self.step[self._role + part]:
            yield from self.lines(method())

    def final_lines(self) -> Iterator[bytes]:
        yield from self.lines_of("_final")
        leave_nothing_shared(self._job, self._role)

    def pairs(self, lines: Iterator[bytes]) -> Iterator[Pair]:
        if not self._reads_json:
            return (self.read(line.rstrip(b"\r")) for line in lines)
        halves = _all_parsed(line.replace(b"\t", b",") for line in lines)
        return zip(halves, halves, strict=True)

    def reduced(self, key: bytes, rests: Sequence[bytes]) -> Iterator[bytes]:
        if self._reads_json and len(rests) <= FEW:
            values = iter(_parsed((key, *rests)))
        elif self._reads_json:
            values = _all_parsed(chain([key], rests))
        else:
            pairs = self.pairs(key + rest for rest in rests)
            values = chain(next(pairs), map(itemgetter(1), pairs))
        return self.lines(self.function(next(values), values))


def _parsed(texts: Iterable[bytes]) -> list[Any]:
    """To JSON a tab is white space, so one call parses a key and many of its values."""
    return _DECODER.raw_decode(f"[{b','.join(texts).decode()}]")[0]  # type: ignore[no-any-return]


def _all_parsed(texts: Iterator[bytes]) -> Iterator[Any]:
    return chain.from_iterable(iter(lambda: _parsed(islice(texts, FEW)), []))


def _same_pair(key: Any, value: Any) -> Iterator[Pair]:
    yield key, value


def _each_value(key: Any, values: Iterable[Any]) -> Iterator[Pair]:
    return ((key, value) for value in values)


class Mapper:
    """Small files share a task, but each has its own mapper, which is told the file's name."""

    def __init__(self, setup: Setup) -> None:
        setup.enter()
        self._setup, self._path = setup, ""
        self._role: _Role | None = None

    def __call__(self, path: str, line: bytes | str) -> Iterator[bytes]:
        role = self._role
        if role is None or path != self._path:
            return self._from_next_file(path, line)
        if type(line) is not bytes:
            line = _encoded(line)
        return role.lines(role.function(*role.read(line.rstrip(b"\r"))))

    def close(self) -> Iterator[bytes]:
        if self._role is None and not self._path:  # it had no input
            yield from self._start("")
        yield from self._finish()
        leave_nothing_shared(self._setup.job(), "mapper")

    def _from_next_file(self, path: str, line: Any) -> Iterator[bytes]:
        yield from self._finish()
        raw = self._setup.job().steps()[self._setup.step]["mapper_raw"] is not None
        yield from self._start(os.fspath(line) if raw else path)
        assert self._role is not None
        if raw:
            local = task().host.local_path(os.path.abspath(line))
            yield from self._role.lines(self._role.step["mapper_raw"](local, _uri(line)))
            yield from self._finish()
        else:
            yield from self(path, line)

    def _start(self, path: str) -> Iterator[bytes]:
        if path:
            os.environ.update(
                dict.fromkeys(["mapreduce_map_input_file", "map_input_file"], _uri(path))
            )
        self._role, self._path = _Role(self._setup, "mapper"), path
        return self._role.lines_of("_init")

    def _finish(self) -> Iterator[bytes]:
        role, self._role = self._role, None
        return role.lines_of("_final") if role else iter(())


def _uri(path: str) -> str:
    return path if "://" in path else f"file://{path}"


def _encoded(line: object) -> bytes:
    if not isinstance(line, str):
        raise UsageError(f"An MRJob reads lines of text or bytes, not {brief(line)}. Map to them.")
    return line.encode()


def split_lines(split: KeySplit, batches: Iterator[Batch]) -> Iterator[Batch]:
    separator, fields = split.separator, split.fields
    for batch in batches:
        lines = batch.rows()
        if fields == 1:
            keys = [line.partition(separator)[0] for line in lines]
        else:
            keys = [separator.join(line.split(separator)[:fields]) for line in lines]
        yield Pairs(Rows(keys), Rows(list(map(bytes.removeprefix, lines, keys)))).at(batch.origin)


class Combiner:
    """Runs in the map task, whose surroundings its mapper has set."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    @cached_property
    def _role(self) -> _Role:
        return _Role(self._setup, "combiner")

    def combine(self, key: bytes, rests: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for line in self._role.reduced(key, rests):
            written, tab, value = line.partition(b"\t")
            yield key if written == key else written, tab + value  # the same object is not checked

    def combine_decoded(self, key: Any, values: Sequence[Any]) -> Iterator[Pair]:
        """For the merge trial."""
        role = self._role
        return role.pairs(role.lines(role.function(key, iter(values))))


def decoded(key: bytes, rests: Sequence[bytes]) -> tuple[Any, list[Any]]:
    parsed, *values = _parsed((key, *rests))
    return parsed, values


class TriedReducer:
    """For the merge trial: from a decoded group to the pairs themselves."""

    def __init__(self, setup: Setup) -> None:
        self._role = _Role(setup, "reducer")

    def __call__(self, key: Any, values: Sequence[Any]) -> Iterator[Pair]:
        step = self._role.step
        yield from (step["reducer_init"] or tuple)() or ()
        yield from self._role.function(key, iter(values)) or ()
        yield from (step["reducer_final"] or tuple)() or ()


class Reducer:
    """For a shuffle whose groups are the job's keys."""

    def __init__(self, setup: Setup, role: str) -> None:
        setup.enter()
        self._role = _Role(setup, role)
        self._first = self._role.lines_of("_init")  # empty once it has run

    def __call__(self, key: bytes, rests: Sequence[bytes]) -> Iterator[bytes]:
        yield from self._first
        yield from self._role.reduced(key, rests)

    def close(self) -> Iterator[bytes]:
        return chain(self._first, self._role.final_lines())


def reduce_lines(setup: Setup, name: str, groups: Iterator[Group]) -> Iterator[bytes]:
    """For any other: a key is a run of sorted lines that the protocol reads with equal keys."""
    setup.enter()
    role = _Role(setup, name)
    lines = (key + rest for key, rests in groups for rest in rests)
    yield from role.lines_of("_init")
    for key, run in groupby(role.pairs(lines), itemgetter(0)):
        yield from role.lines(role.function(key, map(itemgetter(1), run)))
    yield from role.final_lines()


def output_parser(setup: Setup) -> Callable[[bytes], Pair]:
    setup.enter()
    read: Callable[[bytes], Pair] = setup.job().output_protocol().read
    return read
