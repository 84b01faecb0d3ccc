"""Options that several commands share."""

import click

connect_option = click.option(
    "--connect", metavar="FILE", help="Use the master of this connection file."
)
