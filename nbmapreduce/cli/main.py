"""The `nbmapreduce` command. Each subcommand imports what it needs only when it runs."""

import sys
from typing import Any

import click

from nbmapreduce.cli.cluster import jobs, master, status, worker
from nbmapreduce.cli.demo import demo
from nbmapreduce.cli.lab import lab
from nbmapreduce.cli.store import cat, fsck, info, link, ls, put, rm
from nbmapreduce.cli.streaming import streaming
from nbmapreduce.core.errors import MapReduceError


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """A shell gets an error as one message. `%mr`, not being standalone, gets the exception."""
        try:
            return super().main(*arguments, **options)
        except MapReduceError as error:
            if not options.get("standalone_mode", True):
                raise
            click.echo(f"Error: {error}", err=True)
            sys.exit(1)


@click.group("nbmapreduce", cls=_Commands)
@click.version_option(package_name="nbmapreduce", message="%(package)s %(version)s")
def main() -> None:
    """MapReduce for Jupyter. Start with `nbmapreduce demo` or `nbmapreduce lab`."""


_STORE_COMMANDS = (ls, info, put, cat, link, rm, fsck)
for _command in (demo, lab, master, worker, status, jobs, *_STORE_COMMANDS, streaming):
    main.add_command(_command)
