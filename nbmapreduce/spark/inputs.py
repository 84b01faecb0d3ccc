"""Text files as Hadoop reads them, since a program can see its partitions."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence

from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.paths import InputFile, PathName, Paths
from nbmapreduce.formats.files.splits import FileSplit, Piece, Reader, whole
from nbmapreduce.formats.files.streams import is_seekable
from nbmapreduce.formats.read.blocks import LineOrigin
from nbmapreduce.formats.read.text import WORTH_AN_ARRAY, line_blocks, raw_lines
from nbmapreduce.formats.tables.arrays import is_utf8, line_array
from nbmapreduce.records.batch import Batch, Column, Rows
from nbmapreduce.records.ports import JobServices, Reading, Split

BLOCK_BYTES = 32 * MB  # Hadoop's, on a local disk
SLOP = 1.1  # a file's last split may be this much larger than the others
_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


def patterns_of(name: PathName) -> list[str]:
    """Hadoop takes several paths between commas, and `{a,b}` within one."""
    paths = re.split(r",(?![^{]*\})", os.fspath(name))
    return [each for path in paths for each in _expanded(without_short_scheme(path))]


def without_short_scheme(path: str) -> str:
    """Hadoop writes a local path as `file:/data/a.txt`."""
    return re.sub(r"^file:/(?!/)", "/", path)


def _expanded(path: str) -> list[str]:
    if (found := _ALTERNATIVES.search(path)) is None:
        return [path]
    before, after = path[: found.start()], path[found.end() :]
    return [each for part in found[1].split(",") for each in _expanded(before + part + after)]


@dataclasses.dataclass(frozen=True)
class Lines(Reader):
    """LF, CRLF or a lone CR ends a line, and bytes that are not UTF-8 become U+FFFD."""

    decoded: bool

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for data, position in line_blocks(pieces, "utf-8", reading, any_cr=True):
            lines: Batch
            if not self.decoded:
                lines = raw_lines(data)
            elif reading.columnar and len(data) > WORTH_AN_ARRAY and is_utf8(data):
                lines = Column(line_array(data))
            else:
                lines = Rows(data.decode(errors="replace").split("\n")[:-1])
            yield lines.at(LineOrigin(position.path, position))


@dataclasses.dataclass(frozen=True)
class TextFile:
    paths: tuple[Paths, ...]  # apart, since Hadoop reads a file as often as it is named
    fewest: int
    reader: Lines
    keyed_by_path = True

    @property
    def label(self) -> str:
        return f"textFile({', '.join(map(str, self.paths))})"

    def splits(self, driver: JobServices | None = None) -> Sequence[Split]:
        named = [file for paths in self.paths for file in paths.files()]
        files = [file for file in named if file.size or file.is_streamed]  # its size may be unknown
        size = max(min(sum(file.size for file in files) // self.fewest, BLOCK_BYTES), 1)
        return [FileSplit.of(self.reader, (piece,)) for file in files for piece in _cut(file, size)]


def _cut(file: InputFile, size: int) -> list[Piece]:
    ends: list[int] = []
    while (file.size - size * len(ends)) / size > SLOP and is_seekable(file, "utf-8"):
        ends.append(size * (len(ends) + 1))
    if not ends:
        return [whole(file)]
    # A line that starts exactly at a split's end is still that split's.
    starts = [0, *(end + 1 for end in ends)]
    stops = [*starts[1:], file.size]
    return [Piece(file, b - a, a, b) for a, b in zip(starts, stops, strict=True)]
