"""What the readers of JSON documents, XML and workbooks share. One task reads a whole file."""

import dataclasses
from collections.abc import Iterator, Sequence

from nbmapreduce.core.sizes import KB
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import Piece
from nbmapreduce.formats.files.streams import open_text
from nbmapreduce.records.batch import Origin
from nbmapreduce.records.ports import Reading

CHUNK = 512 * KB  # each batch costs every later step a little, but its objects must fit in memory


@dataclasses.dataclass(frozen=True)
class NumberedOrigin(Origin):
    label: str  # such as "a.json, item"
    numbers: Sequence[int]

    @classmethod
    def of(cls, file: InputFile, unit: str, numbers: Sequence[int]) -> "NumberedOrigin":
        return cls(file.written_path, f"{file.path}, {unit}", numbers)

    def locate(self, row: int) -> str:
        return f"{self.label} {self.numbers[row]}"


def chunks_of(piece: Piece, encoding: str, reading: Reading) -> Iterator[bytes]:
    """What `open_text` gives, counted as read on the way."""
    counted = 0
    with open_text(piece.file, encoding) as (stream, stored):
        while chunk := stream.read(CHUNK):
            done = min(piece.size * stored.tell() // max(piece.file.size, 1), piece.size)
            reading.advance(done - counted)
            counted = done
            yield chunk
    reading.advance(piece.size - counted)
