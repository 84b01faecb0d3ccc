"""Cutting large files and packing small ones into splits, by the input alone."""

import dataclasses
import functools
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Protocol

from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.files.archives import input_files
from nbmapreduce.formats.files.paths import InputFile, Paths, any_compressed, new_input_file
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import JobServices, Reading, Split

FEWEST_SPLITS = 8  # so that a slow function over a small input still runs in parallel
SMALLEST_SPLIT = 32
STEADY_SPLITS = 64  # under a checkpoint, files share a split only to make about this many
MOST_STEADY_SPLITS = 2048
LARGEST_SPLIT = 64 * MB
# Past 192 MB the size of splits grows as the square root of the input, and so does their number:
# large splits combine well, and many of them keep many slots busy.
GROWTH = 3 * MB
OPEN_COST = 16 * KB  # opening a file takes about as long as reading this much
SMALL_FILE = 32 * KB
EXPANSION = 4  # assumed for compressed data, whose real size is unknown until it is read
_size = attrgetter("size")


class Piece(NamedTuple):
    """The records of a file that begin in a range of bytes, or for Parquet a range of rows."""

    file: InputFile
    size: int  # estimated bytes once decompressed
    start: int = 0
    stop: int | None = None  # None is the end of the file
    detail: Any = None  # what its reader needs to know about this file

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.stop is None


_new_piece: Callable[[tuple[Any, ...]], Piece] = functools.partial(tuple.__new__, Piece)


class Reader(Protocol):
    """A format and its options, as a task needs them."""

    unit: ClassVar[str] = "bytes"  # of a piece's start and stop

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        """Small pieces should share a batch, since each batch costs every later step a little."""


class Format(Protocol):
    """A format and its options, as they were declared."""

    def plan(
        self, files: Sequence[InputFile], cutter: "Cutter", driver: JobServices
    ) -> tuple[Reader, list[Piece]]: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class FileSplit(Split):
    reader: Reader
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, reader: Reader, pieces: tuple[Piece, ...]) -> "FileSplit":
        return cls(
            label=_label(pieces, reader.unit),
            size=sum(map(_size, pieces)),
            paths=_local_paths(pieces[0].file),
            reader=reader,
            pieces=pieces,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Columns pickle several times faster than named tuples, and there may be thousands.
        files, *rest = zip(*self.pieces, strict=True)
        return vars(self) | {"pieces": (list(zip(*files, strict=True)), rest)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        file_columns, rest = state["pieces"]
        files = map(new_input_file, zip(*file_columns, strict=True))
        vars(self).update(state, pieces=tuple(map(_new_piece, zip(files, *rest, strict=True))))

    @property
    def files(self) -> Sequence[InputFile]:
        return [piece.file for piece in self.pieces]

    def identity(self) -> object:
        return self.reader, [(file.path, file.location, *rest) for file, *rest in self.pieces]

    def read(self, reading: Reading) -> Iterator[Batch]:
        apart = len(self.pieces) > 1 and reading.by_file
        for pieces in [(piece,) for piece in self.pieces] if apart else [self.pieces]:
            yield from self.reader.read(pieces, reading)


class Layout(NamedTuple):
    """How to cut and pack files by each one's own size and name, whatever the others are."""

    total: int  # files are cut as if they had this many bytes in all
    files: int  # how many small ones share a split, on average

    def suits(self, fresh: "Layout", files: int) -> bool:
        """False once the input is so different that the tasks would be too many or too few."""
        tasks = max(files / self.files, fresh.total / default_split_size(self.total))
        too_many = tasks > MOST_STEADY_SPLITS and fresh.total > 4 * self.total
        return not too_many and 4 * fresh.total >= self.total

    def pack(self, pieces: Sequence[Piece], limit: int) -> list[tuple[Piece, ...]]:
        groups: list[list[Piece]] = []
        filled = math.inf
        for piece in pieces:
            filled += piece.size if piece.is_whole else math.inf
            if filled > limit or zlib.crc32(os.fsencode(piece.file.path)) % self.files == 0:
                groups.append([])
                filled = piece.size if piece.is_whole else math.inf
            groups[-1].append(piece)
        return list(map(tuple, groups))


@dataclasses.dataclass(frozen=True)
class FileSource:
    name: str
    paths: Paths
    format: Format
    split_size: int | None = None
    keyed_by_path: bool = False
    only_named_archives: bool = False  # the others are read as they are stored

    @property
    def label(self) -> str:
        return f"{self.name}({self.paths})"

    def splits(self, driver: JobServices) -> Sequence[Split]:
        files = input_files(self.paths, self.only_named_archives)
        cutter = Cutter(sum(map(_size, files)), self.split_size)
        reader, pieces = self.format.plan(files, cutter, driver)
        return self._splits(reader, pack(pieces, self.split_size))

    def steady_splits(
        self, driver: JobServices, earlier: Layout | None
    ) -> tuple[Layout, Sequence[Split]]:
        """Splits that stay the same while other files come, go and change."""
        files = input_files(self.paths, self.only_named_archives)
        layout = fresh = Layout(sum(map(_size, files)), max(len(files) // STEADY_SPLITS, 1))
        if earlier and earlier.suits(fresh, len(files)):
            layout = earlier
        reader, pieces = self.format.plan(files, Cutter(layout.total, self.split_size), driver)
        return layout, self._splits(reader, layout.pack(pieces, self.split_size or LARGEST_SPLIT))

    def _splits(self, reader: Reader, groups: list[tuple[Piece, ...]]) -> Sequence[Split]:
        return [FileSplit.of(reader, group) for group in groups]


def _local_paths(file: InputFile) -> tuple[str, ...]:
    stored = file.member.archive if file.member else file
    return (stored.location,) if stored.is_local else ()


def default_split_size(total: int) -> float:
    size = min(total / FEWEST_SPLITS, math.sqrt(total * GROWTH), LARGEST_SPLIT)
    return max(size, SMALLEST_SPLIT)


@dataclasses.dataclass(frozen=True)
class Cutter:
    total: int
    split_size: int | None = None

    @functools.cached_property
    def _aim(self) -> float:
        return default_split_size(self.total)

    def count(self, size: int) -> int:
        """Into how many pieces a file of this size goes."""
        if self.split_size:
            return max(math.ceil(size / self.split_size), 1)
        if size < self._aim:
            return 1
        return max(round(size / self._aim), math.ceil(size / LARGEST_SPLIT), 1)

    def cut(self, files: Sequence[InputFile], seekable: Callable[[InputFile], bool]) -> list[Piece]:
        """Even ranges of bytes, for the files that allow it."""
        pieces, uncut = [], self.split_size or self._aim
        for file, piece in zip(files, wholes(files), strict=True):
            if file.size < uncut or (count := self.count(file.size)) == 1 or not seekable(file):
                pieces.append(piece)
                continue
            bounds = [file.size * i // count for i in range(count + 1)]
            pieces += [Piece(file, b - a, a, b) for a, b in itertools.pairwise(bounds)]
        return pieces


def whole(file: InputFile) -> Piece:
    return _new_piece((file, file.size * (EXPANSION if file.compression else 1), 0, None, None))


def wholes(files: Sequence[InputFile]) -> list[Piece]:
    if any_compressed(files):
        return list(map(whole, files))
    return [_new_piece((file, file.size, 0, None, None)) for file in files]


def pack(pieces: Sequence[Piece], split_size: int | None) -> list[tuple[Piece, ...]]:
    """Neighbouring whole files together, and each piece of a file that was cut alone."""
    cost = 0 if split_size else OPEN_COST
    weights = [size + cost if stop is None else size for _, size, _, stop, _ in pieces]
    target = split_size or default_split_size(sum(weights))
    # A split_size is a limit. The default is an aim, to be met as nearly as can be.
    share = 1 if split_size else 0.5
    starts, filled = [], math.inf
    for position, (_, _, start, stop, _) in enumerate(pieces):
        weight = weights[position] if stop is None and not start else math.inf
        if filled + weight * share > target:
            starts.append(position)
            filled = 0
        filled += weight
    return [tuple(pieces[a:b]) for a, b in itertools.pairwise([*starts, len(pieces)])]


def _label(pieces: Sequence[Piece], unit: str) -> str:
    first = pieces[0]
    if len(pieces) > 1:
        return f"{first.file.path} and {len(pieces) - 1} more file{'s' * (len(pieces) > 2)}"
    if first.is_whole:
        return first.file.path
    return f"{first.file.path}, {unit} {first.start}-{first.stop}"
