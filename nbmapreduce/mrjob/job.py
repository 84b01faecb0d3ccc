"""The class that a job extends. Its methods and options are mrjob's."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NoReturn, Self

from nbmapreduce.core.context import increment, running_task
from nbmapreduce.core.errors import MapReduceError, UsageError
from nbmapreduce.mrjob.protocol import JSONProtocol, Pair, RawValueProtocol
from nbmapreduce.mrjob.runner import Runner, add_runner_arguments
from nbmapreduce.mrjob.step import COMMANDS, METHODS, MRStep, needs_java

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Arguments that a program gave are no reason to end its process."""
        raise ValueError(message)


class MRJob:
    """Define `mapper`, `combiner` and `reducer`, each with `_init` and `_final`, or `steps`."""

    INPUT_PROTOCOL: Any = RawValueProtocol
    INTERNAL_PROTOCOL: Any = JSONProtocol
    OUTPUT_PROTOCOL: Any = JSONProtocol
    FILES: Sequence[str] = ()
    DIRS: Sequence[str] = ()
    ARCHIVES: Sequence[str] = ()
    JOBCONF: Mapping[str, Any] = {}
    PARTITIONER: str | None = None
    HADOOP_INPUT_FORMAT: str | None = None
    HADOOP_OUTPUT_FORMAT: str | None = None
    SORT_VALUES: bool | None = None
    _task_options: Mapping[str, Any] = {}  # in a task: its step, and the names of its files

    def __init__(self, args: Sequence[str] | None = None) -> None:
        self._cl_args = sys.argv[1:] if args is None else list(map(os.fspath, args))
        self._file_arg_dests: list[str] = []
        self._streams: dict[str, BinaryIO] = {}
        parser = argparse.ArgumentParser if args is None else _Parser
        self.arg_parser = parser(usage="%(prog)s [options] [input files]")
        self.configure_args()
        self.load_args(self._cl_args)

    # Options

    def configure_args(self) -> None:
        add_runner_arguments(self.arg_parser)

    def load_args(self, args: Sequence[str]) -> None:
        self.options = self.arg_parser.parse_intermixed_args(args)
        vars(self.options).update({"step_num": 0, **self._task_options})

    def add_passthru_arg(self, *names: str, **options: Any) -> None:
        self.arg_parser.add_argument(*names, **options)

    def add_file_arg(self, *names: str, **options: Any) -> None:
        """An option that names a file, which each task then finds in its working folder."""
        self._file_arg_dests.append(self.arg_parser.add_argument(*names, **options).dest)

    def pass_arg_through(self, name: str) -> None:
        """Tasks see every option as it is."""

    # What the job is

    def steps(self) -> list[MRStep]:
        if hasattr(self, "spark"):
            needs_java()
        methods = {name: getattr(self, name) for name in METHODS + COMMANDS if hasattr(self, name)}
        return [MRStep(**methods)] if methods else []

    def input_protocol(self) -> Any:
        return self.INPUT_PROTOCOL()

    def internal_protocol(self) -> Any:
        return self.INTERNAL_PROTOCOL()

    def output_protocol(self) -> Any:
        return self.OUTPUT_PROTOCOL()

    def pick_protocols(
        self, step_num: int, step_type: str
    ) -> tuple[Callable[[bytes], Pair], Callable[[Any, Any], bytes]]:
        """How a mapper, combiner or reducer reads its lines, and how it writes them."""
        order = [
            (number, role)
            for number, step in enumerate(self.steps())
            for role in step.roles(number == 0)
            if role != "combiner"
        ]
        combines = step_type == "combiner"  # it reads and writes what its mapper writes
        part = step_num, "mapper" if combines else step_type
        read = self.input_protocol() if part == order[0] else self.internal_protocol()
        write = self.output_protocol() if part == order[-1] else self.internal_protocol()
        return (write if combines else read).read, write.write

    def jobconf(self) -> dict[str, Any]:
        return dict(self.JOBCONF)

    def sort_values(self) -> bool | None:
        return self.SORT_VALUES

    def partitioner(self) -> str | None:
        return self.PARTITIONER

    def hadoop_input_format(self) -> str | None:
        return self.HADOOP_INPUT_FORMAT

    def hadoop_output_format(self) -> str | None:
        return self.HADOOP_OUTPUT_FORMAT

    def files(self) -> list[str]:
        return self._beside_script("FILES")

    def dirs(self) -> list[str]:
        return self._beside_script("DIRS")

    def archives(self) -> list[str]:
        return self._beside_script("ARCHIVES")

    @classmethod
    def mr_job_script(cls) -> str | None:
        """None for a notebook's class."""
        return getattr(sys.modules.get(cls.__module__), "__file__", None)

    def _beside_script(self, attribute: str) -> list[str]:
        paths, folder = getattr(self, attribute), os.path.dirname(self.mr_job_script() or "")
        if isinstance(paths, str):
            raise TypeError(f"{attribute} must be a list or other sequence.")
        return [os.path.join(folder, os.path.expanduser(os.path.expandvars(p))) for p in paths]

    # In a task

    def is_task(self) -> bool:
        return running_task.get() is not None

    def increment_counter(self, group: object, counter: object, amount: int = 1) -> None:
        if not isinstance(amount, int):
            raise TypeError(f"amount must be an integer, not {amount!r}")
        names = [str(name).replace(",", ";") for name in (group, counter)]
        if self.is_task():  # a test may call a mapper by itself
            increment(f"step {self.options.step_num + 1}, {names[0]}, {names[1]}", amount)

    def set_status(self, msg: object) -> None:
        print(f"status: {msg}", file=sys.stderr)

    # Running

    @classmethod
    def run(cls) -> None:
        """Run the job as the command line says."""
        if cls.mr_job_script() is None:
            raise UsageError(
                f'A notebook has no command line. Use {cls.__name__}(["input.txt"]).run_job(), or '
                f'mr.read_text("input.txt").mrjob({cls.__name__}) for a Dataset of the output.'
            )
        cls().execute()

    def execute(self) -> None:
        self.run_job()

    def run_job(self) -> None:
        """Print the output, unless it goes to a folder."""
        try:
            with self.make_runner() as runner:
                runner.run()
                if not self.options.quiet:
                    self.stderr.write(runner.counters_as_text().encode())
                wanted = self.options.cat_output
                if not self.options.output_dir if wanted is None else wanted:
                    self.stdout.writelines(runner.cat_output())
                    self.stdout.flush()
        except MapReduceError as error:
            sys.exit(str(error))

    def make_runner(self) -> Runner:
        return Runner(self)

    def parse_output(self, chunks: Iterable[bytes]) -> Iterator[Pair]:
        """The pairs in `runner.cat_output()`. As in mrjob, raw text keeps its line end."""
        read, rest = self.output_protocol().read, b""
        for chunk in chunks:
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (read(line + b"\n") for line in lines)
        if rest:
            yield read(rest)

    def _applied_to(self, lines: "Dataset[Any]") -> "Dataset[Pair]":
        if self.options.args or self.options.output_dir:
            raise UsageError(
                "With dataset.mrjob, `args` are options: they name no input or output."
            )
        return self.make_runner().pairs(lines)

    # Streams

    def sandbox(self, stdin: Any = None, stdout: Any = None, stderr: Any = None) -> Self:
        """Use these binary files, or empty ones, in place of the process's streams."""
        given = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        self._streams = {name: file or io.BytesIO() for name, file in given.items()}
        return self

    @property
    def stdin(self) -> BinaryIO:
        return self._streams.get("stdin") or sys.stdin.buffer

    @property
    def stdout(self) -> Any:
        return self._streams.get("stdout") or _binary(sys.stdout)

    @property
    def stderr(self) -> Any:
        return self._streams.get("stderr") or _binary(sys.stderr)


def _binary(stream: Any) -> Any:
    return getattr(stream, "buffer", None) or _Decoding(stream)


class _Decoding(io.RawIOBase):
    """Takes bytes for a stream that takes only text, as a notebook's and a task's do."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        self._stream.write(str(data, "utf-8", "replace"))
        return len(data)
