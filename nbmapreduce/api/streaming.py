"""A Hadoop Streaming job, from its flags to a Dataset of output lines."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from nbmapreduce.api.dataset import declare
from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.paths import Paths
from nbmapreduce.formats.files.splits import FileSource
from nbmapreduce.formats.read.text import RawLines
from nbmapreduce.plan import nodes
from nbmapreduce.runtime.commands.key_fields import KeyFields
from nbmapreduce.runtime.commands.pipe import Command
from nbmapreduce.runtime.commands.streaming import KeySplit, Streaming

SPLIT_SIZE = 16 * MB  # scripts written for Hadoop may count on seeing a small file whole
OLD_NAMES = {
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.partitioner.class": "mapreduce.job.partitioner.class",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
}
CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bz2", "ZStandardCodec": "zstd"}


class _Properties:
    """The -D options."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._values = {OLD_NAMES.get(name, name): value for name, value in given.items()}
        self._unread = set(self._values)

    def text(self, name: str, default: str = "") -> str:
        self._unread.discard(name)
        return self._values.get(name, default)

    def number(self, name: str, default: int, least: int) -> int:
        text = self.text(name, str(default)).strip()
        return whole_number(int(text) if text.isdecimal() else text, name, least)

    def flag(self, name: str, default: bool) -> bool:
        text = self.text(name, str(default)).strip().lower()
        if text not in ("true", "false"):
            raise UsageError(f"{name} is true or false, not {text!r}.")
        return text == "true"

    def separator(self, name: str) -> bytes:
        return os.fsencode(self.text(name).replace("\\t", "\t") or "\t")

    def key_split(self, side: str) -> KeySplit:
        fields = self.number(f"stream.num.{side}.output.key.fields", 1, least=1)
        return KeySplit(self.separator(f"stream.{side}.output.field.separator"), fields)

    def key_fields(self, name: str, default: str = "") -> KeyFields | None:
        separator = self.separator("mapreduce.map.output.key.field.separator")
        options = self.text(name, default)
        return KeyFields.parse(options, separator) if options else None

    def refuse_unread(self) -> None:
        """Other properties tune Hadoop, or are for the scripts. These would change the result."""
        for name in sorted(self._unread):
            if name.startswith("stream."):
                raise UsageError(f"The property {name} is not supported. Check its spelling.")


def java_class(name: str, what: str, supported: Sequence[str]) -> str:
    """The last part of a Hadoop class's name. Java cannot run here, so only these will do."""
    short = name.rpartition(".")[2]
    if name and short not in supported:
        raise UsageError(f"The {what} {name} is not supported. Use {' or '.join(supported)}.")
    return short


def stream(
    inputs: Sequence[str],
    output: str,
    *,
    mapper: str | None = None,
    combiner: str | None = None,
    reducer: str | None = None,
    reduce_tasks: int | None = None,
    partitioner: str = "",
    files: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    properties: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Run the job, and return the paths of the parts that it wrote."""
    given = _Properties(properties or {})
    if reduce_tasks is None:
        reduce_tasks = given.number("mapreduce.job.reduces", 1, least=0)
    reduce_tasks = 0 if reducer == "NONE" else reduce_tasks
    variables = {re.sub(r"\W", "_", name): value for name, value in (properties or {}).items()}
    variables |= {"mapreduce_job_reduces": str(reduce_tasks), **(env or {})}
    shipped = _shipped(files)
    must_succeed = given.flag("stream.non.zero.exit.is.failure", True)

    def command(text: str | None, role: str) -> Command | None:
        if text is None or text == "NONE" or text.endswith(".IdentityReducer"):
            return None
        parsed = Command.parse(text, variables, role)
        words = (_program(parsed.words[0], shipped), *parsed.words[1:])
        return dataclasses.replace(parsed, words=words, must_succeed=must_succeed)

    comparator = given.text("mapreduce.job.output.key.comparator.class")
    java_class(comparator, "comparator", ["KeyFieldBasedComparator"])
    job = Streaming(
        command(mapper, "mapper"),
        command(combiner, "combiner"),
        command(reducer, "reducer"),
        tuple(shipped.items()),
        map_split=given.key_split("map"),
        output_split=given.key_split("reduce"),
        reduce_separator=given.separator("stream.reduce.input.field.separator"),
        output_separator=given.separator("mapreduce.output.textoutputformat.separator"),
        comparator=given.key_fields("mapreduce.partition.keycomparator.options"),
    )
    size = given.number("mapreduce.input.fileinputformat.split.maxsize", SPLIT_SIZE, least=1)
    source = FileSource("streaming", Paths.declare(inputs), RawLines("utf-8", size))
    routing, compression = _routing(given, partitioner), _compression(given)
    given.refuse_unread()
    lines = Dataset._from_source(source)
    if reduce_tasks == 0:
        result = lines._map_stream("mapper", job.map_only)
    else:
        groups = _shuffled(lines._map_stream("mapper", job.map), reduce_tasks, routing, job)
        result = groups._map_stream("reducer", job.reduce)
    return result._write_text_parts(output, overwrite, compression=compression)


def _shuffled(pairs: Dataset, count: int, routing: KeyFields | None, job: Streaming) -> Dataset:
    order = job.comparator
    partitioner = declare.step("map", routing.partition, label="partitioner") if routing else None
    key_order = declare.step("map", order.rank, label="comparator") if order else None
    return pairs._derive(nodes.Group((pairs._node,), count, "sort", None, partitioner, key_order))


def _routing(given: _Properties, partitioner: str) -> KeyFields | None:
    name = partitioner or given.text("mapreduce.job.partitioner.class")
    kind = java_class(name, "partitioner", ["KeyFieldBasedPartitioner", "HashPartitioner"])
    leading = given.number("num.key.fields.for.partition", 0, least=0)
    default = f"-k1,{leading}" if leading else ""
    fields = given.key_fields("mapreduce.partition.keypartitioner.options", default)
    return None if kind == "HashPartitioner" else fields


def _compression(given: _Properties) -> str | None:
    if not given.flag("mapreduce.output.fileoutputformat.compress", False):
        return None
    codec = given.text("mapreduce.output.fileoutputformat.compress.codec") or "GzipCodec"
    return CODECS[java_class(codec, "codec", list(CODECS))]


def _shipped(files: Sequence[str]) -> dict[str, str]:
    """Each file's path, by its name in the working folder. `path#name` chooses the name."""
    shipped: dict[str, str] = {}
    for entry in files:
        location, _, alias = entry.removeprefix("file://").partition("#")
        path = Path(os.path.abspath(location))
        if not location or not path.exists():
            raise InputError(f"-files names {location!r}, which does not exist.")
        if alias and (PurePath(alias).name != alias or alias == ".."):
            raise UsageError(f"The name after # in {entry!r} cannot be a path.")
        members = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
        for member in members:
            name = str(Path(alias or path.name, member.relative_to(path)))
            if shipped.setdefault(name, str(member)) != str(member):
                raise UsageError(f"-files has two files named {name}. Rename one with path#name.")
    return shipped


def _program(name: str, shipped: Mapping[str, str]) -> str:
    """A shipped program runs from its copy. Another is found from the present folder."""
    if not shipped:
        return name
    path = os.path.abspath(name)
    for copy, original in shipped.items():
        if os.path.normpath(name) == copy or path == original:
            return os.path.join(os.curdir, copy)
    return path if os.path.isfile(path) else name
