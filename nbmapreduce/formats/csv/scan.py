"""One pass over CSV files for their layouts, their spellings and where their records begin.

A large file is scanned in pieces at once. Each piece guesses that its first line begins a record,
and is scanned again if the piece before it shows that a quoted field ran past that line.
A whole file is scanned again if it turns out to have other quotes, or a row of totals.
"""

import dataclasses
import functools
import threading
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.csv.asides import adds_up
from nbmapreduce.formats.csv.findings import Scan
from nbmapreduce.formats.csv.layout import CsvLayout
from nbmapreduce.formats.csv.options import CsvOptions
from nbmapreduce.formats.csv.survey import Known, scan_pieces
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
from nbmapreduce.records.ports import JobServices

SCAN_HERE = 256 * KB  # so little is quicker to scan in the notebook, each time, than as a stage
SMALLEST_PIECE = 1 * MB
REMEMBERED_FILES = 100_000
_remembered: OrderedDict[Any, Scan] = OrderedDict()
_lock = threading.Lock()


def scan_files(files: Sequence[InputFile], options: CsvOptions, driver: JobServices) -> list[Scan]:
    with _lock:
        scans = {file.location: _remembered.get((file.identity, options)) for file in files}
    present = Counter(scans.values())  # a scan of several files holds only for them all
    new = [f for f in files if not (scan := scans[f.location]) or present[scan] < scan.files]
    work = sum(whole(file).size + OPEN_COST for file in new)
    here = work <= SCAN_HERE and all(file.is_local for file in new)
    scans.update(_settled_scans(new, options, None if here else driver))
    found = [scan for scan in map(scans.get, (file.location for file in files)) if scan]
    with _lock:
        for file, scan in zip(files, found, strict=True):
            key = file.identity, options
            if file.version and (not here or key in _remembered):
                _remembered[key] = scan
                _remembered.move_to_end(key)
        while len(_remembered) > max(REMEMBERED_FILES, len(files)):
            _remembered.popitem(last=False)
    return found


def _settled_scans(
    files: Sequence[InputFile], options: CsvOptions, driver: JobServices | None
) -> dict[str, Scan]:
    def again(layouts: Mapping[str, CsvLayout]) -> dict[str, Scan]:
        chosen = [file for file in files if file.location in layouts]
        return _scan(chosen, options, driver, layouts) if chosen else {}

    scans = _scan(files, options, driver, {})
    revised = {location: scan.revised for location, scan in scans.items() if scan.revised}
    for location, scan in again(revised).items():
        scan.stray_quote, scans[location] = scans[location].stray_quote, scan
    totalled = {
        location: dataclasses.replace(scan.layout, total=scan.total.cell.encode())
        for location, scan in scans.items()
        if scan.total
    }
    for location, scan in again(totalled).items():
        _, copies = scan.asides.get("total", (None, 0))
        if copies == 1 and scan.rows > 1 and adds_up(scan.layout, scan.sums):
            scan.stray_quote, scans[location] = scans[location].stray_quote, scan
    return scans


def _scan(
    files: Sequence[InputFile],
    options: CsvOptions,
    driver: JobServices | None,
    layouts: Mapping[str, CsvLayout],
) -> dict[str, Scan]:
    def run(pieces: list[Piece]) -> list[Any]:
        function = functools.partial(scan_pieces, options)
        if driver is None or not pieces:
            groups = [function(pieces)]
        else:
            groups = driver.parallel("scan CSV types", function, pack(pieces, None))
        scans = [scan for group in groups for scan in group]
        return [scan for scan in scans for _ in range(getattr(scan, "files", 1))]  # one per piece

    total = sum(file.size for file in files)
    cutter = Cutter(total, None if default_split_size(total) > SMALLEST_PIECE else SMALLEST_PIECE)
    pieces = cutter.cut(files, lambda file: is_seekable(file, options.encoding))
    if layouts:
        pieces = [p._replace(detail=Known(layouts[p.file.location], None)) for p in pieces]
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
        if piece.is_whole:
            if scan.error:
                raise scan.error
            merged[piece.file.location] = scan
            continue
        file = merged.setdefault(piece.file.location, Scan(scan.layout, end=scan.layout.body))
        if file.revised or (piece.stop is not None and file.end >= piece.stop):
            continue
        began = scan.starts[0] if scan.starts else piece.detail and piece.detail.anchor
        if began != file.end and not (scan.error and piece.start <= file.end == scan.layout.body):
            again[position] = piece._replace(start=file.end, detail=Known(scan.layout, file.end))
        elif scan.error and not again:
            raise scan.error
        file.extend(scan)
        if scan.revised and not again:  # after a piece that began amiss, it may have done so too
            file.revised = scan.revised
    return merged, again
