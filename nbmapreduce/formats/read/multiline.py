"""Text whose records span lines, as a log's entries with their tracebacks do."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence

from nbmapreduce.formats.files.splits import Piece
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.read.blocks import BlockPosition, LineOrigin, read_blocks, undecodable
from nbmapreduce.formats.read.text import Text, ended_lines
from nbmapreduce.records.batch import Batch, Rows
from nbmapreduce.records.ports import Reading

_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclasses.dataclass(frozen=True)
class MultilineText(Text):
    """A piece has the records that begin in it. Lines before a file's first match are one too."""

    record_start: re.Pattern[str]

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for piece in pieces:
            for records, position, numbers in self._records(piece, reading):
                if not all(map(str.isascii, records)):
                    records, numbers = self._decoded(records, position, numbers, reading)
                if records:
                    yield Rows(records).at(LineOrigin(position.path, position, numbers))

    def _records(
        self, piece: Piece, reading: Reading
    ) -> Iterator[tuple[list[str], BlockPosition, list[int]]]:
        """Each block's records, with their first lines. The last waits for its end."""
        records: list[str] = []
        more: list[str] = []  # of the last record, from later blocks
        origin, numbers, size = BlockPosition(piece.file, 0), [0], 0
        for lines, position, is_own in self._lines(piece, reading):
            if not (is_own or records):
                return
            starts = list(
                itertools.compress(itertools.count(), map(self.record_start.match, lines))
            )
            if not (piece.start or records) and starts[:1] != [0]:
                starts.insert(0, 0)
            if records and (continued := lines[: starts[0] if starts else None]):
                more.append("\n".join(continued))
                size += len(more[-1]) + 1
                if len(records[-1]) + size > blocks.RECORD_LIMIT:
                    remedy = "Check that record_start matches the first line of each record."
                    raise blocks.too_long(origin.where(numbers[-1]), remedy)
            if not starts:
                continue
            if not is_own:
                break
            if records:
                yield [*records[:-1], "\n".join([records[-1], *more])], origin, numbers
            records = ["\n".join(lines[a:b]) for a, b in itertools.pairwise([*starts, len(lines)])]
            origin, numbers, more, size = position, starts, [], 0
        if records:
            yield [*records[:-1], "\n".join([records[-1], *more])], origin, numbers

    def _lines(
        self, piece: Piece, reading: Reading
    ) -> Iterator[tuple[list[str], BlockPosition, bool]]:
        """The piece's own blocks, and then those of the rest of the file."""
        parts = [(piece, reading.advance)]
        if piece.stop is not None:
            parts.append((piece._replace(start=piece.stop, stop=None), lambda size: None))
        for part, advance in parts:
            for data, position, _ in read_blocks(part, self.encoding, advance, cr_lines=True):
                lines = ended_lines(data).decode(errors="surrogateescape").split("\n")[:-1]
                yield lines, position, part is piece

    def _decoded(
        self, records: list[str], position: BlockPosition, numbers: list[int], reading: Reading
    ) -> tuple[list[str], list[int]]:
        kept = []
        for record, number in zip(records, numbers, strict=True):
            if bad := _UNDECODED.search(record):
                where = position.where(number + record.count("\n", 0, bad.start()))
                raw = record.encode(errors="surrogateescape")
                reading.bad_record(undecodable(where, self.encoding), raw, where)
            kept.append(not bad)
        return list(itertools.compress(records, kept)), list(itertools.compress(numbers, kept))
