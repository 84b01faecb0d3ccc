"""A task's share of the scan: what its pieces hold."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import NamedTuple

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.csv import asides, revisions
from nbmapreduce.formats.csv.dialect import Quoting
from nbmapreduce.formats.csv.findings import MOST_FRACTIONS, Example, Fractions, Scan
from nbmapreduce.formats.csv.layout import CsvLayout, find_layout
from nbmapreduce.formats.csv.options import DELIMITERS, CsvOptions
from nbmapreduce.formats.csv.parsing import TEXT, parse_block, stray_quote
from nbmapreduce.formats.csv.routine import Routine
from nbmapreduce.formats.csv.spellings import (
    Spelling,
    date_spellings,
    number_spellings,
    short_number_spellings,
)
from nbmapreduce.formats.csv.standard import finish_record, quoting
from nbmapreduce.formats.files.splits import Piece
from nbmapreduce.formats.files.streams import is_cuttable, read_if_small, to_utf8
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.read.blocks import BlockPosition, BlockStart
from nbmapreduce.formats.tables.arrays import count_lines, has_lone_cr
from nbmapreduce.formats.tables.convert import Values
from nbmapreduce.records import codec

_NEEDS_A_LINE = (
    Spelling.COMMA_OR_THOUSANDS,
    Spelling.DAY_OR_MONTH_FIRST,
    Spelling.YEAR_FIRST_OR_LAST,
)
_CLOSELY_WATCHED = 5  # columns of fractions; later ones only if their first cells repeat
_FRACTIONS = {Spelling.POINT, Spelling.POINT_OR_THOUSANDS, Spelling.COMMA}


class Known(NamedTuple):
    """The detail of a piece that is scanned again."""

    layout: CsvLayout
    anchor: int | None


def scan_pieces(options: CsvOptions, pieces: Sequence[Piece]) -> list[Scan | InputError]:
    """Errors are returned, so that the notebook raises them as what they are."""
    scans: list[Scan | InputError] = []
    position = alone_until = 0
    while position < len(pieces):
        piece, scan = pieces[position], None
        try:
            layout, anchor = piece.detail or (find_layout(piece.file, options), None)
            if position >= alone_until and not piece.detail:
                following = map(pieces.__getitem__, range(position, len(pieces)))
                bodies = list(_alike(following, layout, options))
                alone_until = position + len(bodies)
                scan = _scan_together(bodies, layout, options) if len(bodies) > 1 else None
            scan = scan or _scan_piece(piece, layout, anchor, options)
            scans.append(scan)
        except InputError as error:
            scans.append(error)
        position += scan.files if scan else 1
    return scans


def _alike(
    pieces: Iterator[Piece], layout: CsvLayout, options: CsvOptions
) -> Iterator[tuple[bytes, BlockPosition]]:
    """The rows of small files, for as long as they begin alike and need no look of their own."""
    marks = sum(mark in layout.header_line.decode() for mark in DELIMITERS)
    is_plain = options.delimiter or (marks == 1 if options.header is True else layout.names[1:])
    if not is_plain or layout.titles or layout.comments or layout.row_names:
        return
    if not layout.names or options.skip_rows or not is_cuttable(options.encoding):
        return
    dialect, head, size = layout.dialect, b"", 0
    for piece in pieces:
        data = read_if_small(piece) if piece.is_whole and size < blocks.BLOCK else None
        if data is None or not data.startswith(head := head or data[: layout.body]):
            return
        body = to_utf8(data[layout.body :], options.encoding)
        body += b"\n" * (not body.endswith(b"\n"))
        if head[-1:] not in b"\n" or body.startswith((b"\n", b"\r", b"#", codecs.BOM_UTF8)):
            return
        if quoting(body, dialect) is not Quoting.SOUND or asides.total_line(body, layout):
            return
        size += len(body)
        yield body, BlockPosition(piece.file, layout.body)


def _scan_together(
    bodies: Sequence[tuple[bytes, BlockPosition]], layout: CsvLayout, options: CsvOptions
) -> Scan | None:
    """One scan of many small files, which is many times quicker. None if any has an oddity."""
    survey = _Survey(layout, options)
    for data, position in blocks.joined_blocks(bodies):
        survey.add(data, position)
    scan = survey.scan
    scan.files = len(bodies)
    return None if survey.flawed or scan.asides or scan.stray_quote or scan.revised else scan


def _scan_piece(piece: Piece, layout: CsvLayout, anchor: int | None, options: CsvOptions) -> Scan:
    if anchor is None and piece.start <= layout.body:
        anchor = layout.body
    survey = _Survey(layout, options)
    scan, doubted = survey.scan, False
    scan.end = piece.stop or 0
    if not layout.names:
        return scan
    found = blocks.read_blocks(piece, options.encoding, _ignore, survey.finish, anchor)
    try:
        for data, position, end in found:
            scan.end = end
            if anchor is None and not scan.starts:
                doubted = quoting(data, layout.dialect) is not Quoting.SOUND
            scan.starts.append(position.offset)
            if doubted:  # it is slow to parse, and likely to have begun inside a quoted field
                continue
            survey.add(data, position)
            if scan.revised:
                break
    except InputError as error:
        scan.error = error
    if doubted:
        scan.starts.clear()  # so that it is scanned again, from where the piece before it ends
    return scan


class _Survey:
    """Fills in a scan, block by block."""

    def __init__(self, layout: CsvLayout, options: CsvOptions) -> None:
        self.layout, self.options = layout, options
        self.scan = Scan(layout, columns={name: {} for name in layout.names})
        self.flawed = False
        self.declared = {name: options.declared(name) for name in layout.names}
        self.undecided = {
            name: TEXT
            for name, kind in self.declared.items()
            if kind not in (str, bool) or name in layout.unnamed
        }
        self.routine = Routine(self.scan, options.missing)

    def finish(self, data: bytes, stream: io.BufferedReader) -> bytes:
        """`finish_record`, less its pass over the quotes where the routine has checked them."""
        dialect, data = self.layout.dialect, blocks.finish_line(data, stream)
        is_as_parsed = dialect == dialect.standard and self.options.encoding == "utf-8"
        is_whole = is_as_parsed and self.routine.fits(data)
        return data if is_whole else finish_record(dialect, data, stream)

    def add(self, written: bytes, position: BlockStart) -> None:
        scan, layout = self.scan, self.layout
        data = self._without_asides(written, position)
        if self.routine.fits(data):
            self._add_routine(written, data, position)
            return
        wanted = dict.fromkeys(layout.names, TEXT) if layout.total else self.undecided
        is_left_open = layout.dialect.is_left_open(data)
        is_quoted = layout.dialect.quote and layout.dialect.quote.encode() in written
        # Files that are scanned together have no starts, and must be shown to be regular.
        if is_left_open or (not wanted and scan.starts):
            scan.record_per_line &= data is written and not is_quoted
            self._check_quotes(written, data, position, flawed=None)
            if is_left_open and not scan.revised:
                line = data.count(b"\n", 0, layout.dialect.last_opening(data))
                raise stray_quote(position.where(line))
            return
        count, columns, flaws = parse_block(data, layout, self.options, wanted)
        self.flawed |= bool(flaws)
        scan.record_per_line &= data is written
        if is_quoted:
            lines = count_lines(data)
            # With as many records as lines, and no other way to end one, no record has two lines.
            scan.record_per_line &= (
                count == lines + (not data.endswith(b"\n"))
                and not has_lone_cr(data)
                and layout.dialect.quoting(data) is Quoting.SOUND
            )
            if flaws or lines > count or b"\\" in written:
                self._check_quotes(written, data, position, bool(flaws))
        if layout.total:
            scan.add_sums(asides.column_sums(columns), count)
        self._add_spellings({name: columns[name] for name in self.undecided}, data, position)
        if not layout.total:
            undated = (n for n in self.undecided if self.declared[n] not in (date, datetime))
            self.routine.learn(data, count, {name: columns[name] for name in undated})

    def _add_routine(self, written: bytes, data: bytes, position: BlockStart) -> None:
        self.scan.record_per_line &= data is written
        if b"\\" in written:
            self._check_quotes(written, data, position, flawed=False)
        if wanted := {name: TEXT for name in self.undecided if name not in self.routine.covered}:
            parsed = parse_block(data, self.layout, self.options, wanted, known_sound=True)
            self._add_spellings(parsed.columns, data, position)

    def _without_asides(self, written: bytes, position: BlockStart) -> bytes:
        data, left_out, before = asides.cleaned(written, self.layout)
        firsts = {kind: line for line, kind in reversed(left_out.items())}
        for kind, count in Counter(left_out.values()).items():
            start, end = firsts[kind]
            self.scan.note_asides(
                kind, self._line(before[start:end], before, start, position), count
            )
        if not (self.options.keep_rows or self.layout.total or data.isspace()):
            total = asides.total_line(data, self.layout)
            self.scan.total = (
                self._line(total, data, data.rfind(total), position) if total else None
            )
        return data

    def _line(self, text: bytes, data: bytes, offset: int, position: BlockStart) -> Example:
        line = data.count(b"\r" if self.layout.uncounted_lines else b"\n", 0, offset)
        return Example(text.decode(errors="replace"), position, line + self.layout.uncounted_lines)

    def _check_quotes(
        self, written: bytes, data: bytes, position: BlockStart, flawed: bool | None
    ) -> None:
        """`flawed` is None for a block that was not parsed."""
        scan, layout, options = self.scan, self.layout, self.options
        dialect = layout.dialect
        if not dialect.quote or dialect.quote.encode() not in written:
            return
        if revised := revisions.with_escapes(written, layout, options):
            scan.revised = revised
            return
        if b"\\" in written and b"\\" + dialect.quote.encode() in written:
            scan.refutes_escapes |= quoting(written, dialect.escaped) is not Quoting.SOUND
        merged = revisions.merged_rows(data, layout)
        if merged or flawed or (flawed is None and dialect.quoting(data) is not Quoting.SOUND):
            scan.revised = revisions.with_stray_quotes(written, layout, options, bool(merged))
        if merged and not scan.stray_quote:
            line, text = merged
            scan.stray_quote = Example(text.partition("\n")[0].rstrip(), position, line)
        elif scan.revised and not merged:
            line, text = revisions.first_stray(written, layout, scan.revised)
            scan.stray_quote = Example(text, position, line)

    def _add_spellings(
        self, columns: Mapping[str, Values], data: bytes, position: BlockStart
    ) -> None:
        declared = self.declared
        undated = {n: c for n, c in columns.items() if declared[n] not in (date, datetime)}
        short = short_number_spellings(undated, self.options.missing)
        for name, cells in columns.items():
            seen = self.scan.columns[name]
            found = (
                short[name].items()
                if name in short
                else spellings_of(cells, declared[name], self.options)
            )
            for spelling, cell in found:
                if spelling not in seen:
                    seen[spelling] = _example(spelling, cell, data, position)
            if Spelling.TEXT in seen and declared[name] in (None, str):
                del self.undecided[name]
            elif not declared[name] and not _FRACTIONS.isdisjoint(seen):
                self._add_fractions(name, cells)

    def _add_fractions(self, name: str, cells: Values) -> None:
        if name not in self.scan.fractions:
            # Thousands of columns of measurements would cost more than the rest of the scan.
            is_wide = len(self.scan.fractions) >= _CLOSELY_WATCHED
            is_varied = is_wide and not isinstance(cells, list) and len(cells[:40].unique()) > 30
            self.scan.fractions[name] = Fractions(None if is_varied else set())
        fractions = self.scan.fractions[name]
        if fractions.cells is not None:
            if not isinstance(cells, list):
                cells = codec.decode(cells.unique()[: MOST_FRACTIONS + 1])
            fractions.add(cells)


def spellings_of(
    cells: Values, declared: type | None, options: CsvOptions
) -> Iterator[tuple[Spelling, str]]:
    if declared in (date, datetime):
        return date_spellings(cells)
    return number_spellings(cells, options.missing, past_text=bool(declared))


def _ignore(size: int) -> None:
    pass


def _example(spelling: Spelling, cell: str, data: bytes, position: BlockStart) -> Example:
    if spelling not in _NEEDS_A_LINE:
        return Example(cell[:40])
    match = re.search(rb"(?<![\w.])%b(?![\w.])" % re.escape(cell.encode()), data)
    return Example(cell, position, data.count(b"\n", 0, match.start() if match else 0))
