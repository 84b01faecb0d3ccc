"""`%%mapreduce`, `%%map`, `%%reduce` and `%mr`: thin calls of the API and the command line."""

import contextlib
import inspect
from typing import TYPE_CHECKING, Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, line_magic, magics_class

import nbmapreduce as mr
from nbmapreduce.api.current import current
from nbmapreduce.core import display
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.redaction import redacted
from nbmapreduce.notebook import overlog
from nbmapreduce.notebook.arguments import job_parser, read_inputs, split_line
from nbmapreduce.notebook.cells import find_roles, run_cell
from nbmapreduce.notebook.display import summarised

if TYPE_CHECKING:
    from nbmapreduce.api.dataset.dataset import Dataset

EXAMPLES = {
    "mapper": "def mapper(line):\n    for word in line.split():\n        yield word, 1",
    "reducer": "def reducer(word, ones):\n    yield word, sum(ones)",
}
NEEDS = {"mapreduce": "mapper", "map": "mapper", "reduce": "reducer"}
REFUSES = {"map": "reducer", "reduce": "mapper"}
MAP_ONLY = "map only: this cell defines no reducer"


@magics_class
class MapReduceMagics(Magics):
    shell: InteractiveShell

    @cell_magic
    def mapreduce(self, line: str, cell: str) -> "Dataset | None":
        """Run the cell, then a MapReduce job with the functions that it defines.

            %%mapreduce books/*.txt -o counts
            def mapper(line):
                for word in line.split():
                    yield word, 1

            def reducer(word, ones):
                yield word, sum(ones)

        The cell defines `mapper` (or a class `Mapper`), and may define `reducer` (or `Reducer`),
        `combiner`, `partitioner`, `key_order` and `value_order`. Functions from other cells take
        no part unless this cell names them, as in `reducer = earlier`.
        """
        __tracebackhide__ = True
        return self._run("mapreduce", line, cell)

    @cell_magic
    def map(self, line: str, cell: str) -> "Dataset | None":
        """Run the map half of a job, and show the pairs that it makes.

            %%map books/*.txt -o pairs
            def mapper(line):
                for word in line.split():
                    yield word, 1

        `%%reduce pairs` goes on from there.
        """
        __tracebackhide__ = True
        return self._run("map", line, cell)

    @cell_magic
    def reduce(self, line: str, cell: str) -> "Dataset | None":
        """Shuffle pairs and reduce them, and show the groups and the result.

            %%reduce pairs -o counts
            def reducer(word, ones):
                yield word, sum(ones)

        The cell may also define `combiner`, `partitioner`, `key_order` and `value_order`.
        """
        __tracebackhide__ = True
        return self._run("reduce", line, cell)

    @line_magic
    def mr(self, line: str) -> None:
        """Run a command of the `nbmapreduce` command line on the current cluster.

            %mr status
            %mr jobs
            %mr ls

        `%mr` alone lists the commands, and `%mr COMMAND --help` explains one.
        """
        import click

        from nbmapreduce.cli.main import main

        try:
            main.main(split_line(line) or ["--help"], prog_name="%mr", standalone_mode=False)
        except click.ClickException as error:
            raise UsageError(f"{error.format_message()} See %mr --help.") from None
        except click.Abort:
            raise KeyboardInterrupt from None

    def _run(self, magic: str, line: str, cell: str) -> "Dataset | None":
        __tracebackhide__ = True  # IPython then shows an error with the cell's own frames only
        parser = job_parser(magic)
        flags = parser.parse_intermixed_args(split_line(line))
        if flags.help:
            print(getattr(self, magic).__doc__)
            return None
        if not flags.inputs:
            parser.error(f"%%{magic} needs an input: a variable, a path or glob, or tag:NAME")
        if flags.lazy and flags.inline:
            parser.error("--lazy runs nothing, so --inline has no effect; use mr.inline() later")
        if flags.lazy and not flags.check_merges:
            parser.error(
                "--lazy runs nothing, so --no-check-merges has no effect; "
                "use mr.options(check_merges=False) later"
            )
        title = redacted(f"%%{magic} {line}".strip())
        roles = find_roles(run_cell(self.shell, title, cell))
        _check_roles(magic, roles)
        if not (flags.lazy or flags.inline):
            current()  # a first cluster then starts while this process loads Arrow
        job = read_inputs(flags.inputs, self.shell.user_ns, flags.encoding)
        job = job.map_reduce(**roles, partitions=flags.partitions)
        if flags.skip_bad_records is not None:
            job = job.skip_bad_records(flags.skip_bad_records)
        if flags.checkpoint is not None:
            job = job.checkpoint(flags.checkpoint, flags.on_change or "redo")
        elif flags.on_change:
            raise UsageError("--on-change is an option of a checkpoint. Add --checkpoint NAME.")
        with (
            mr.inline() if flags.inline else contextlib.nullcontext() as inline,
            contextlib.nullcontext() if flags.check_merges else mr.options(check_merges=False),
        ):
            if flags.trace:
                display.show(job.trace())
            if not flags.lazy:
                job = job.cache()
                map_only = magic == "mapreduce" and "reducer" not in roles
                with mr.options(job_name=title), summarised(MAP_ONLY if map_only else ""):
                    job.count()
                if inline and flags.output:
                    from nbmapreduce.notebook.keeping import kept_in_kernel

                    job = kept_in_kernel(job, inline)
        if flags.output:
            self.shell.user_ns[flags.output] = job
        return job if flags.lazy else None


def _check_roles(magic: str, roles: dict[str, Any]) -> None:
    needed = NEEDS[magic]
    if needed not in roles:
        raise UsageError(
            f"This %%{magic} cell defines no {needed}. Add a function of that name, such as:\n\n"
            f"{EXAMPLES[needed]}\n\n"
            f"To use one from another cell, name it here: {needed} = my_function"
        )
    if REFUSES.get(magic) in roles:
        raise UsageError(
            f"%%{magic} would not run this cell's {REFUSES[magic]}. %%mapreduce runs both."
        )


for _magic in NEEDS:
    _method = getattr(MapReduceMagics, _magic)
    _method.__doc__ = f"{inspect.getdoc(_method)}\n\n{job_parser(_magic).format_help()}"


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.register_magics(MapReduceMagics)
    overlog.register(shell)
