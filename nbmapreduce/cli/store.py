"""`ls`, `info`, `put`, `cat`, `link`, `rm` and `fsck`."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click

import nbmapreduce as mr
from nbmapreduce.cli.options import connect_option
from nbmapreduce.core.errors import StoreError, UsageError

if TYPE_CHECKING:
    from nbmapreduce.api.store.admin import Store
    from nbmapreduce.executors.base import BaseExecutor

_store_option = click.option(
    "--store", "location", metavar="PATH", help="A folder or URL; by default ./.nbmapreduce."
)


@contextlib.contextmanager
def _cluster(connect: str | None, location: str | None) -> Iterator["BaseExecutor | None"]:
    """The named master, else the current cluster unless a store is named."""
    from nbmapreduce.api.current import peek

    if connect:
        with mr.connect(connect, store=location) as cluster:
            yield cluster
    else:
        yield peek() if location is None else None


@contextlib.contextmanager
def _running_jobs(connect: str | None, location: str | None) -> Iterator[None]:
    """With no cluster, jobs run in this process."""
    with (
        _cluster(connect, location) as cluster,
        contextlib.nullcontext() if cluster else mr.inline(location),
    ):
        yield


@contextlib.contextmanager
def _opened(connect: str | None, location: str | None) -> Iterator["Store"]:
    """For commands that run no job, and so need not load Arrow or an executor."""
    from nbmapreduce.api.store.admin import Store
    from nbmapreduce.storage.local import open_storage

    _require_folder(location)
    with _cluster(connect, location) as cluster:
        yield Store(cluster.storage() if cluster else open_storage(location))


def _require_folder(location: str | None) -> None:
    """Otherwise a mistyped path would pass for an empty, healthy store."""
    from nbmapreduce.core.urls import is_url
    from nbmapreduce.storage.volumes.location import resolve_location

    if location is None or is_url(folder := resolve_location(location)):
        return
    if not os.path.exists(folder):
        raise StoreError(f"There is no store at {folder}. Check the path after --store.")


def _store_command(function: Callable[..., None]) -> click.Command:
    return click.command()(connect_option(_store_option(function)))


@_store_command
@click.argument("prefix", default="")
@click.option("-l", "--long", is_flag=True, help="Show version, records, size and links too.")
def ls(prefix: str, long: bool, connect: str | None, location: str | None) -> None:
    """List the saved tags that start with PREFIX."""
    from nbmapreduce.core.sizes import format_size
    from nbmapreduce.views.text import text_table

    with _opened(connect, location) as store:
        infos = store.infos(prefix)
    if long:
        rows = [
            (i.tag, i.version, i.kind, f"{i.records:,}", format_size(i.size), " ".join(i.links))
            for i in infos
        ]
        click.echo(text_table(("tag", "version", "kind", "records", "size", "links"), rows))
    else:
        for found in infos:
            click.echo(found.tag)


@_store_command
@click.argument("tag")
@click.option("--version", type=int, help="By default the latest.")
def info(tag: str, version: int | None, connect: str | None, location: str | None) -> None:
    """Describe a version of TAG. The counts leave out the tags that it links to."""
    from nbmapreduce.core.sizes import format_size

    with _opened(connect, location) as store:
        found, versions = store.info(tag, version), store.versions(tag)
    facts = {
        "tag": found.tag,
        "version": f"{found.version} (kept: {versions[0]} to {versions[-1]})",
        "kind": found.kind,
        "keys" if found.kind == "index" else "records": f"{found.records:,}",
        "size": format_size(found.size),
        "chunks": f"{len(found.chunks):,}",
        "links": " ".join(found.links) or "-",
        "attrs": json.dumps(found.attrs),
        "saved": f"{found.saved.astimezone():%Y-%m-%d %H:%M:%S %Z}",
    }
    for name, fact in facts.items():
        click.echo(f"{name:<9}{fact}")


@_store_command
@click.argument("parent")
@click.argument("children", metavar="CHILD...", nargs=-1, required=True)
@click.option("--remove", is_flag=True, help="Remove these links instead.")
def link(
    parent: str, children: tuple[str, ...], remove: bool, connect: str | None, location: str | None
) -> None:
    """Have PARENT give each CHILD's records too. If one does not exist, none is linked."""
    with _opened(connect, location) as store:
        for child in () if remove else children:
            store.versions(child)
        for child in dict.fromkeys(children):
            (store.unlink if remove else store.link)(parent, child)
        click.echo(f"{parent} links to {', '.join(store.info(parent).links) or 'nothing'}.")


@_store_command
@click.argument("tag")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--append", is_flag=True, help="Add to the tag's records.")
@click.option("--encoding", help="The files' encoding, if it is not UTF-8.")
def put(
    tag: str,
    paths: tuple[str, ...],
    append: bool,
    encoding: str | None,
    connect: str | None,
    location: str | None,
) -> None:
    """Save files, folders or globs as TAG. The suffix chooses the reader; the default is text."""
    from nbmapreduce.api.dataset.readers import read_paths
    from nbmapreduce.views.text import plural

    records = read_paths(paths, encoding)
    with _running_jobs(connect, location), mr.options(job_name=f"put {tag}"):
        saved = records.save(tag, append=append)
    click.echo(f"{tag} has {plural(saved.records, 'record')} in version {saved.version}.")


@_store_command
@click.argument("tag")
@click.option("--version", type=int, help="An earlier version.")
@click.option("-n", "--limit", type=click.IntRange(0), help="Stop after this many records.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")
def cat(
    tag: str,
    version: int | None,
    limit: int | None,
    as_json: bool,
    connect: str | None,
    location: str | None,
) -> None:
    """Print a tag's records. Each is a line: text as it is, anything else as its repr."""
    _require_folder(location)
    dataset = mr.load(tag, version)
    with _running_jobs(connect, location), mr.options(progress=False, job_name=f"cat {tag}"):
        records = iter(dataset if limit is None else dataset.take(limit))
        while lines := [_line(record, as_json) for record in islice(records, 1000)]:
            # color=True stops click from taking escape sequences out of the data.
            click.echo("\n".join(lines).encode(errors="backslashreplace").decode(), color=True)


def _line(record: object, as_json: bool) -> str:
    if not as_json:
        return record if isinstance(record, str) else repr(record)
    try:
        return json.dumps(record, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"A record cannot be written as JSON ({error}). Leave out --json."
        ) from None


@_store_command
@click.argument("tags", metavar="TAG...", nargs=-1, required=True)
def rm(tags: tuple[str, ...], connect: str | None, location: str | None) -> None:
    """Delete tags, with all their versions. If one does not exist, none is deleted."""
    with _opened(connect, location) as store:
        for tag in tags:
            store.versions(tag)
        for tag in dict.fromkeys(tags):
            store.delete(tag)


@_store_command
@click.option("--repair/--no-repair", default=True, help="Whether to mend what can be mended.")
def fsck(repair: bool, connect: str | None, location: str | None) -> None:
    """Check every copy of every chunk. The exit status is 1 if a problem remains."""
    with _opened(connect, location) as store:
        report = store.fsck(repair)
        click.echo(report.text())
        if report.healthy:
            return
        remaining = (store.fsck(repair=False) if repair else report).problems
    if remaining:
        raise StoreError(f"The store is not healthy. {remaining[0]}")
    click.echo("The store is healthy now.")
