"""A job's input as Hadoop reads it: its lists and braces of paths, its splits and its records."""

import re
from collections.abc import Iterator, Sequence

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.streaming.properties import Properties
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.paths import Paths
from nbmapreduce.formats.files.splits import FileSource
from nbmapreduce.formats.read.delimited import DelimitedRecords
from nbmapreduce.formats.read.text import RawLines

SPLIT_SIZE = 16 * MB  # scripts written for Hadoop may count on seeing a small file whole

_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def input_paths(inputs: Sequence[str]) -> list[str]:
    """`a,{b,c}.txt` is three paths."""
    expanded = (path for text in inputs for path in _without_braces(text))
    return list(dict.fromkeys(p for path in expanded for p in path.split(",")))


def _without_braces(text: str) -> Iterator[str]:
    if not (braces := _INNERMOST_BRACES.search(text)):
        yield text
        return
    for choice in braces[1].split(","):
        yield from _without_braces(text[: braces.start()] + choice + text[braces.end() :])


def read_records(
    label: str, paths: Sequence[str], given: Properties, any_cr: bool = True
) -> Dataset[bytes]:
    largest = given.number("mapreduce.input.fileinputformat.split.maxsize", SPLIT_SIZE, least=1)
    smallest = given.number("mapreduce.input.fileinputformat.split.minsize", 0, least=0)
    delimiter = given.separator("textinputformat.record.delimiter", default="")
    lines = RawLines("utf-8", max(smallest, largest), any_cr)
    reader = DelimitedRecords(delimiter) if delimiter else lines
    return Dataset._from_source(FileSource(label, Paths.declare(paths), reader))
