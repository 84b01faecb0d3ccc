"""Runs a job on the files that its arguments name, and keeps its output and counters."""

import argparse
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import nbmapreduce as mr
from nbmapreduce.core.errors import UsageError
from nbmapreduce.mrjob.protocol import Pair

if TYPE_CHECKING:
    from nbmapreduce.mrjob.chain import Chain

Counters = dict[str, dict[str, int]]  # by group, then by name


def add_runner_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("args", nargs="*", metavar="input", help="files, folders or globs; by default stdin")
    add("-r", "--runner", choices=["inline", "local"], help="either runs on nbmapreduce")
    add("-o", "--output-dir", help="write parts to this folder, and do not print them")
    add("--cat-output", action=argparse.BooleanOptionalAction, help="print the output")
    add("--no-output", dest="cat_output", action="store_false", default=None, help="do not")
    add("-q", "--quiet", action="store_true", help="do not print the counters")
    add("-v", "--verbose", action="store_true", help="has no effect")
    add("--no-conf", action="store_true", help="has no effect: mrjob.conf is never read")
    add("--num-cores", type=int, help="has no effect")
    add("--bootstrap-mrjob", action=argparse.BooleanOptionalAction, help="has no effect")
    for *flags, name, purpose in [
        ("-D", "--jobconf", "jobconf", "a Hadoop property, as NAME=VALUE"),
        ("--cmdenv", "cmdenv", "an environment variable, as NAME=VALUE"),
        ("--files", "--file", "upload_files", "files for each task's working folder"),
        ("--dirs", "--dir", "upload_dirs", "folders for it"),
        ("--archives", "--archive", "upload_archives", "archives to unpack there"),
    ]:
        add(*flags, dest=name, action="append", default=[], help=purpose)


class Runner:
    def __init__(self, job: Any) -> None:
        self._job, self._cleanup = job, ExitStack()
        self._folder: str | None = job.options.output_dir
        self._parts: list[str] | None = None
        self._counters: list[Counters] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cleanup()

    def cleanup(self) -> None:
        """Delete the output, unless `--output-dir` named its place."""
        self._cleanup.close()

    def run(self) -> None:
        with mr.options(job_name=type(self._job).__name__):
            chain = self._chain()
            paths = [self._stdin() if p == "-" else p for p in self._job.options.args or ["-"]]
            self._folder = self._folder or self._temporary("output")
            lines = chain.output(chain.input(paths))
            self._parts = lines._write_text_parts(self._folder, overwrite=True)
        self._counters = [{} for _ in self._job.steps()]
        for name, total in sorted(mr.last_job().counters.items()):
            match name.split(", ", 2):
                case [step, group, counter] if step.removeprefix("step ").isdecimal():
                    groups = self._counters[int(step.removeprefix("step ")) - 1]
                    groups.setdefault(group, {})[counter] = int(total)

    def pairs(self, lines: "mr.Dataset[Any]") -> "mr.Dataset[Pair]":
        chain = self._chain()
        return chain.pairs(chain.output(lines))

    def cat_output(self) -> Iterator[bytes]:
        if self._parts is None:
            raise UsageError("The job has no output yet. Call runner.run() first.")
        for part in self._parts:
            with open(part, "rb") as lines:
                yield from lines

    def get_output_dir(self) -> str | None:
        return self._folder

    def counters(self) -> list[Counters]:
        """One entry for each step."""
        return self._counters

    def counters_as_text(self) -> str:
        lines = []
        for groups in filter(None, self._counters):
            lines.append(f"Counters: {sum(map(len, groups.values()))}\n")
            for group, totals in groups.items():
                lines += [f"\t{group}\n", *(f"\t\t{name}={n}\n" for name, n in totals.items())]
        return "".join(lines)

    def _chain(self) -> "Chain":
        from nbmapreduce.mrjob.chain import Chain  # a task needs the job's class, but not this

        return Chain(self._job)

    def _temporary(self, name: str) -> str:
        return os.path.join(self._cleanup.enter_context(tempfile.TemporaryDirectory()), name)

    def _stdin(self) -> str:
        """Tasks cannot read it, so it is copied to a file."""
        with open(path := self._temporary("STDIN"), "wb") as file:
            shutil.copyfileobj(self._job.stdin, file)
        return path
