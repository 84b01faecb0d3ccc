"""One pass over CSV files for their layouts, their spellings and where their records begin.

A large file is scanned in pieces at once. Each piece guesses that its first line begins a record,
and is scanned again if the piece before it shows that a quoted field ran past that line.
"""

import bisect
import dataclasses
import functools
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.csv.dialect import Quoting
from nbmapreduce.formats.csv.layout import CsvLayout, find_layout
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.parsing import TEXT, parse_block
from nbmapreduce.formats.csv.spellings import (
    Spelling,
    date_spellings,
    number_spellings,
    short_number_spellings,
)
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import (
    OPEN_COST,
    Cutter,
    Piece,
    default_split_size,
    pack,
    whole,
)
from nbmapreduce.formats.files.streams import is_seekable
from nbmapreduce.formats.read.blocks import BlockPosition, read_blocks
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records.ports import JobServices

SCAN_HERE = 256 * KB  # so little is quicker to scan in the notebook, each time, than as a stage
SMALLEST_PIECE = 1 * MB
REMEMBERED_FILES = 100_000
_NEEDS_A_LINE = (
    Spelling.COMMA_OR_THOUSANDS,
    Spelling.DAY_OR_MONTH_FIRST,
    Spelling.YEAR_FIRST_OR_LAST,
)


class Example(NamedTuple):
    cell: str
    position: BlockPosition | None = None  # known for the spellings that can be ambiguous
    line: int = 0

    @property
    def where(self) -> str:
        return self.position.where(self.line) if self.position else "The input"


Spellings = dict[Spelling, Example]


@dataclasses.dataclass
class Scan:
    """What a piece of a file holds, or a whole file."""

    layout: CsvLayout
    starts: list[int] = dataclasses.field(default_factory=list)  # of a record in each block
    end: int = 0
    columns: dict[str, Spellings] = dataclasses.field(default_factory=dict)
    error: InputError | None = None  # it counts only if the piece began at a record

    def anchor(self, offset: int) -> int:
        """Where a record is known to begin, at or not far before `offset`."""
        position = bisect.bisect(self.starts, offset)
        return self.starts[position - 1] if position else self.layout.body

    def extend(self, later: "Scan") -> None:
        self.starts += later.starts
        self.end = later.end
        for name, spellings in later.columns.items():
            self.columns[name] = spellings | self.columns.get(name, {})


_remembered: OrderedDict[Any, Scan] = OrderedDict()
_lock = threading.Lock()


def scan_files(files: Sequence[InputFile], options: CsvOptions, driver: JobServices) -> list[Scan]:
    with _lock:
        scans = {file.location: _remembered.get((file.identity, options)) for file in files}
    new = [file for file in files if scans[file.location] is None]
    work = sum(whole(file).size + OPEN_COST for file in new)
    here = work <= SCAN_HERE and all(file.is_local for file in new)
    scans.update(_scan(new, options, None if here else driver))
    found = [scan for scan in map(scans.get, (file.location for file in files)) if scan]
    with _lock:
        for file, scan in zip(files, found, strict=True):
            if file.version and not (here and (file.identity, options) not in _remembered):
                _remembered[file.identity, options] = scan
                _remembered.move_to_end((file.identity, options))
        while len(_remembered) > max(REMEMBERED_FILES, len(files)):
            _remembered.popitem(last=False)
    return found


def _scan(
    files: Sequence[InputFile], options: CsvOptions, driver: JobServices | None
) -> dict[str, Scan]:
    def run(pieces: list[Piece]) -> list[Any]:
        function = functools.partial(scan_pieces, options)
        if driver is None or not pieces:
            return function(pieces)
        groups = driver.parallel("scan CSV types", function, pack(pieces, None))
        return [scan for group in groups for scan in group]

    total = sum(file.size for file in files)
    cutter = Cutter(total, None if default_split_size(total) > SMALLEST_PIECE else SMALLEST_PIECE)
    pieces = cutter.cut(files, lambda file: is_seekable(file, options.encoding))
    scans = run(pieces)
    while True:
        merged, again = _merge(pieces, scans)
        if not again:
            return merged
        for position, scan in zip(again, run(list(again.values())), strict=True):
            pieces[position], scans[position] = again[position], scan


def _merge(
    pieces: Sequence[Piece], scans: Sequence[Scan | InputError]
) -> tuple[dict[str, Scan], dict[int, Piece]]:
    """A scan per file, which holds only if there are no pieces to scan again."""
    merged: dict[str, Scan] = {}
    again: dict[int, Piece] = {}
    for position, (piece, scan) in enumerate(zip(pieces, scans, strict=True)):
        if isinstance(scan, InputError):
            raise scan
        file = merged.setdefault(piece.file.location, Scan(scan.layout, end=scan.layout.body))
        if piece.stop is not None and file.end >= piece.stop:
            continue
        began = scan.starts[0] if scan.starts else piece.detail
        if began != file.end and not piece.is_whole:
            again[position] = piece._replace(start=file.end, detail=file.end)
        elif scan.error and not again:
            raise scan.error
        file.extend(scan)
    return merged, again


def scan_pieces(options: CsvOptions, pieces: Sequence[Piece]) -> list[Scan | InputError]:
    """Errors are returned, so that the notebook raises them as what they are."""
    scans: list[Scan | InputError] = []
    for piece in pieces:
        try:
            scans.append(_scan_piece(piece, find_layout(piece.file, options), options))
        except InputError as error:
            scans.append(error)
    return scans


def _scan_piece(piece: Piece, layout: CsvLayout, options: CsvOptions) -> Scan:
    anchor = layout.body if piece.start <= layout.body and piece.detail is None else piece.detail
    scan = Scan(layout, end=piece.stop or 0, columns={name: {} for name in layout.names})
    declared = {name: options.declared(name) for name in layout.names}
    undecided = {
        name: TEXT
        for name, kind in declared.items()
        if kind not in (str, bool) or name in layout.unnamed
    }
    if not layout.names or (not undecided and piece.stop is None and piece.file.compression):
        return scan
    finish, doubted = layout.dialect.finish_record, False
    try:
        for data, position, end in read_blocks(piece, options.encoding, _ignore, finish, anchor):
            if anchor is None and not scan.starts:
                doubted = layout.dialect.quoting(data) is not Quoting.SOUND
            scan.starts.append(position.offset)
            scan.end = end
            if doubted:  # it is slow to parse, and likely to have begun inside a quoted field
                continue
            columns = parse_block(data, layout, options, undecided).columns if undecided else {}
            undated = {n: c for n, c in columns.items() if declared[n] not in (date, datetime)}
            short = short_number_spellings(undated, options.missing)
            for name, cells in columns.items():
                seen = scan.columns[name]
                found = (
                    short[name].items()
                    if name in short
                    else spellings_of(cells, declared[name], options)
                )
                for spelling, cell in found:
                    if spelling not in seen:
                        seen[spelling] = _example(spelling, cell, data, position)
                if Spelling.TEXT in seen and declared[name] in (None, str):
                    del undecided[name]
    except InputError as error:
        scan.error = error
    if doubted:
        scan.starts.clear()  # so that it is scanned again, from where the piece before it ends
    return scan


def spellings_of(
    cells: Values, declared: type | None, options: CsvOptions
) -> Iterator[tuple[Spelling, str]]:
    if declared in (date, datetime):
        return date_spellings(cells)
    return number_spellings(cells, options.missing, past_text=bool(declared))


def _ignore(size: int) -> None:
    pass


def _example(spelling: Spelling, cell: str, data: bytes, position: BlockPosition) -> Example:
    if spelling not in _NEEDS_A_LINE:
        return Example(cell[:40])
    match = re.search(rb"(?<![\w.])%b(?![\w.])" % re.escape(cell.encode()), data)
    return Example(cell, position, data.count(b"\n", 0, match.start() if match else 0))
