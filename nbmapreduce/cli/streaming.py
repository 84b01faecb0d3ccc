"""`nbmapreduce streaming`: Hadoop Streaming's command line."""

import contextlib
import functools
from typing import Any

import click

from nbmapreduce.cli.options import connect_option


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> Any:
    for text in given:
        if not text.partition("=")[0] or "=" not in text:
            raise click.BadParameter(f"{text!r} is not NAME=VALUE.")
    return dict(text.split("=", 1) for text in given)


def _listed(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name for names in given for name in names.split(",")]


_many = functools.partial(click.option, multiple=True)


@click.command(context_settings={"help_option_names": ["--help", "-help"]})
@_many("-input", "inputs", required=True, metavar="PATH", help="Files or globs.")
@click.option("-output", required=True, metavar="FOLDER", help="For part-00000... and _SUCCESS.")
@click.option("-mapper", metavar="COMMAND", help="By default lines pass unchanged.")
@click.option("-combiner", metavar="COMMAND", help="Runs on each map task's sorted output.")
@click.option("-reducer", metavar="COMMAND", help="Or aggregate; NONE makes a map-only job.")
@click.option("-numReduceTasks", "reduce_tasks", type=click.IntRange(0), help="By default 1.")
@_many(
    "-archives",
    "-cacheArchive",
    "archives",
    callback=_listed,
    metavar="A,B",
    help="Unpack beside them.",
)
@_many(
    "-files", "-file", "-cacheFile", "files", callback=_listed, metavar="A,B", help="For each task."
)
@_many("-cmdenv", "env", callback=_pairs, metavar="NAME=VALUE", help="An environment variable.")
@_many("-D", "-jobconf", "properties", callback=_pairs, metavar="NAME=VALUE", help="A property.")
@click.option("-partitioner", default="", help="KeyFieldBasedPartitioner, or a command.")
@click.option("-lazyOutput", "lazy_output", is_flag=True, help="Write no empty parts.")
@click.option("-inputformat", "input_format", default="", hidden=True)
@click.option("-outputformat", default="", hidden=True)
@click.option("-verbose", is_flag=True, hidden=True, expose_value=False)
@click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
@connect_option
def streaming(connect: str | None, outputformat: str, **flags: Any) -> None:
    """Run Hadoop Streaming scripts, in any language."""
    import nbmapreduce as mr
    from nbmapreduce.api.current import current
    from nbmapreduce.views.text import plural

    with mr.connect(connect) if connect else contextlib.nullcontext(current()):
        # Imported only now, so that a new cluster starts while Arrow loads.
        from nbmapreduce.api.streaming.job import stream
        from nbmapreduce.api.streaming.properties import java_class

        java_class(outputformat, "output format", ["TextOutputFormat"])
        with mr.options(job_name="streaming"):
            parts = stream(**flags)
    for name, total in sorted(mr.last_job().counters.items()):
        click.echo(f"{name}={total}")
    click.echo(f"Wrote {plural(len(parts), 'part')} to {flags['output']}")
