"""Hadoop's properties, as `-D` and mrjob's `jobconf` give them."""

import os
import re
from collections.abc import Mapping, Sequence

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import UsageError
from nbmapreduce.runtime.commands.key_fields import KeyFields
from nbmapreduce.runtime.commands.streaming import KeySplit

OLD_NAMES = {
    "map.input.file": "mapreduce.map.input.file",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.partitioner.class": "mapreduce.job.partitioner.class",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.max.split.size": "mapreduce.input.fileinputformat.split.maxsize",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "key.value.separator.in.input.line": (
        "mapreduce.input.keyvaluelinerecordreader.key.value.separator"
    ),
}
CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bz2", "ZStandardCodec": "zstd"}
_ESCAPES = {"\\t": "\t", "\\n": "\n", "\\r": "\r"}


class Properties:
    def __init__(self, given: Mapping[str, str]) -> None:
        self._given = given
        self._values = {OLD_NAMES.get(name, name): value for name, value in given.items()}
        self._unread = set(self._values) - {"stream.tmpdir"}  # where Hadoop builds a job's jar

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def variables(self) -> dict[str, str]:
        """For a task's environment, under the names as given and as Hadoop now spells them."""
        named = {**self._given, **self._values}
        return {variable_name(name): value for name, value in named.items()}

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

    def separator(self, name: str, default: str = "\t") -> bytes:
        text = re.sub(r"\\[tnr]", lambda escape: _ESCAPES[escape[0]], self.text(name))
        return os.fsencode(text or default)

    def key_split(self, side: str) -> KeySplit:
        fields = self.number(f"stream.num.{side}.output.key.fields", 1, least=1)
        return KeySplit(self.separator(f"stream.{side}.output.field.separator"), fields)

    def comparator(self) -> KeyFields | None:
        """The order of keys, if it is not that of their bytes."""
        name = self.text("mapreduce.job.output.key.comparator.class")
        java_class(name, "comparator", ["KeyFieldBasedComparator"])
        return self._key_fields("mapreduce.partition.keycomparator.options")

    def routing(self, partitioner: str) -> KeyFields | None:
        """The part of a key that chooses its reducer, if it is not the whole."""
        name = partitioner or self.text("mapreduce.job.partitioner.class")
        kind = java_class(name, "partitioner", ["KeyFieldBasedPartitioner", "HashPartitioner"])
        leading = self.number("num.key.fields.for.partition", 0, least=0)
        default = f"-k1,{leading}" if leading else ""
        fields = self._key_fields("mapreduce.partition.keypartitioner.options", default)
        return None if kind == "HashPartitioner" else fields

    def compression(self) -> str | None:
        if not self.flag("mapreduce.output.fileoutputformat.compress", False):
            return None
        codec = self.text("mapreduce.output.fileoutputformat.compress.codec") or "GzipCodec"
        return CODECS[java_class(codec, "codec", list(CODECS))]

    def refuse_unread(self) -> None:
        """Other properties tune Hadoop, or are for the scripts. These would change the result."""
        for name in sorted(self._unread):
            if name.startswith("stream."):
                raise UsageError(f"The property {name} is not supported. Check its spelling.")

    def _key_fields(self, name: str, default: str = "") -> KeyFields | None:
        separator = self.separator("mapreduce.map.output.key.field.separator")
        options = self.text(name, default)
        return KeyFields.parse(options, separator) if options else None


def variable_name(name: str) -> str:
    return re.sub(r"\W", "_", name)


def java_class(name: str, what: str, supported: Sequence[str]) -> str:
    """The last part of a Hadoop class's name. Java cannot run here, so only these will do."""
    short = name.rpartition(".")[2]
    if name and short not in supported:
        raise UsageError(f"The {what} {name} is not supported. Use {' or '.join(supported)}.")
    return short
