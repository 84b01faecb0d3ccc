"""Records that end with bytes of the user's choice: Hadoop's `textinputformat.record.delimiter`."""

import dataclasses
from collections.abc import Iterator, Sequence

from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader, whole
from nbmapreduce.formats.read.blocks import RECORD_LIMIT, read_blocks, too_long
from nbmapreduce.records.batch import Batch, Origin, Rows
from nbmapreduce.records.ports import JobServices, Reading


@dataclasses.dataclass(frozen=True)
class DelimitedRecords(Reader):
    """Files are not cut: where a delimiter can overlap itself, only a read from the start knows."""

    delimiter: bytes

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        return self, list(map(whole, files))

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for piece in pieces:
            origin, rest = Origin(piece.file.written_path), b""
            for data, _, _ in read_blocks(piece, "utf-8", reading.advance, lambda data, _: data):
                *records, rest = (rest + data).split(self.delimiter)
                if len(rest) > RECORD_LIMIT:
                    raise too_long(piece.file.path, "Check textinputformat.record.delimiter.")
                yield Rows(records).at(origin)
            if rest:
                yield Rows([rest]).at(origin)
