"""`nbmapreduce demo`: a word count on a real master and workers."""

import operator
import os
import re
import sysconfig
import time
from pathlib import Path

import click

LEFT_OUT = {
    *("site-packages", "dist-packages", "__pycache__"),
    *("test", "tests", "idle_test"),  # some of their files are in broken encodings on purpose
    *("encodings", "pydoc_data"),  # their escapes would make "x" and "n" the commonest words
}
WORD = re.compile(r"[^\W\d_]+")
BAR_WIDTH = 40


def standard_library() -> list[Path]:
    files = []
    for folder, subfolders, names in os.walk(sysconfig.get_path("stdlib")):
        subfolders[:] = set(subfolders) - LEFT_OUT
        files += [Path(folder, name) for name in names if name.endswith(".py")]
    return files


def chart(top: list[tuple[str, int]]) -> str:
    width, most = max(len(word) for word, _ in top), top[0][1]
    return "\n".join(
        f"  {word:<{width}}  {count:>{len(f'{most:,}')},}  {'#' * (BAR_WIDTH * count // most)}"
        for word, count in top
    )


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--top", default=10, type=click.IntRange(1), help="How many words to show.")
@click.option("--encoding", default="utf-8", help="The encoding of the files.")
def demo(paths: tuple[str, ...], top: int, encoding: str) -> None:
    """Count the words in files, folders or globs. By default, in Python's standard library."""
    import nbmapreduce as mr
    from nbmapreduce.api.current import current

    click.echo(f"Counting words in {', '.join(paths) or 'the source of the standard library'}")
    started = time.perf_counter()
    current()  # the cluster starts while this process loads Arrow
    counts = (
        mr.read_text(list(paths) or standard_library(), encoding=encoding)
        .flat_map(lambda line: WORD.findall(line.lower()))
        .map(lambda word: (word, 1))
        .reduce_by_key(operator.add)
    )
    with mr.options(job_name="demo"):
        commonest = counts.top(top, key=lambda pair: pair[1])
    seconds = time.perf_counter() - started
    click.echo(f"\n{chart(commonest)}\n" if commonest else "There are no words in it.")
    click.echo(f"Done in {seconds:.1f} s, cluster start included.")
