"""Lines of text, and whole files."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, cast

import pyarrow as pa

from nbmapreduce.core.errors import InputError
from nbmapreduce.core.redaction import without_secrets
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.signatures import any_binary
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader, wholes
from nbmapreduce.formats.files.stored import decompressed
from nbmapreduce.formats.files.streams import (
    is_cuttable,
    is_seekable,
    open_stored,
    read_small,
    to_utf8,
)
from nbmapreduce.formats.read import blocks
from nbmapreduce.formats.read.blocks import (
    BlockPosition,
    BlockStart,
    LineOrigin,
    joined_blocks,
    read_blocks,
    undecodable,
)
from nbmapreduce.formats.tables.arrays import CR, LF, is_utf8, line_array, with_bare_lf
from nbmapreduce.records.batch import Batch, Column, Origin, Rows
from nbmapreduce.records.coalescing import runs
from nbmapreduce.records.ports import JobServices, Reading

WORTH_AN_ARRAY = 2000  # bytes; fewer are quicker to split in Python


def line_blocks(
    pieces: Iterable[Piece], encoding: str, reading: Reading, any_cr: bool = False
) -> Iterator[tuple[bytes, BlockStart]]:
    """Blocks in which every line ends with a bare LF. With `any_cr`, every lone CR ends one."""
    for run in runs(pieces, attrgetter("size"), blocks.BLOCK):
        texts = _small_files(run, encoding, any_cr) if is_cuttable(encoding) else []
        reading.advance(sum(piece.size for piece in run[: len(texts)]))
        if found := [(t, BlockPosition(p.file, 0)) for t, p in zip(texts, run, strict=False) if t]:
            yield blocks.joined(found)
        yield from joined_blocks(
            (ended_lines(data, any_cr), position)
            for piece in run[len(texts) :]
            for data, position, _ in read_blocks(piece, encoding, reading.advance, cr_lines=True)
        )


def _small_files(pieces: Sequence[Piece], encoding: str, any_cr: bool) -> list[bytes]:
    """What `read_blocks` gives for the first pieces, as far as they are small, with lines ended.

    One look at all their bytes mostly shows that no file needs a look of its own.
    """
    texts = []
    for text in read_small(pieces):
        if text is None:
            break
        texts.append(text)
    every = b"".join(texts)
    if CR not in every and 0 not in every and every.isascii() and not any_binary(texts):
        return [text if not text or text[-1] == LF else text + b"\n" for text in texts]
    for number, (text, piece) in enumerate(zip(texts, pieces, strict=False)):
        text = blocks.with_some_lf(blocks.without_bom(text, piece.file, encoding))
        texts[number] = text and ended_lines(to_utf8(text, encoding), any_cr)
    return texts


def ended_lines(data: bytes, any_cr: bool = False) -> bytes:
    if CR in data:
        data = with_bare_lf(data)
        if any_cr:
            data = data.replace(b"\r", b"\n")
    return data if data[-1] == LF else data + b"\n"


@dataclasses.dataclass(frozen=True)
class Text(Reader):
    encoding: str

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        return self, cutter.cut(files, lambda file: is_seekable(file, self.encoding))

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for data, position in line_blocks(pieces, self.encoding, reading):
            if reading.columnar and len(data) > WORTH_AN_ARRAY and is_utf8(data):
                yield Column(line_array(data)).at(LineOrigin(position.path, position))
                continue
            lines, numbers = decoded_lines(data, position, self.encoding, reading)
            if lines:
                yield Rows(lines).at(LineOrigin(position.path, position, numbers))


@dataclasses.dataclass(frozen=True)
class RawLines(Text):
    """Lines as bytes, ended by LF or CRLF. Files smaller than `split_size` are not cut."""

    split_size: int
    any_cr: bool = True  # a lone CR ends a line too, as in Hadoop

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        return super().plan(files, Cutter(cutter.total, self.split_size), driver)

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for data, position in line_blocks(pieces, self.encoding, reading, self.any_cr):
            yield raw_lines(data).at(LineOrigin(position.path, position))


def raw_lines(data: bytes) -> Column:
    return Column(line_array(data).view(pa.binary()))


def decoded_lines(
    data: bytes, position: BlockStart, encoding: str, reading: Reading
) -> tuple[list[str], Sequence[int]]:
    """The block's lines that decode, and the number of each within the block."""
    try:
        lines = data.decode().split("\n")
    except UnicodeDecodeError:
        pass
    else:
        lines.pop()
        return lines, range(len(lines))
    lines, numbers = [], []
    for number, line in enumerate(data.split(b"\n")[:-1]):
        try:
            lines.append(line.decode())
            numbers.append(number)
        except UnicodeDecodeError:
            where = position.where(number)
            reading.bad_record(undecodable(where, encoding), line, where)
    return lines, numbers


@dataclasses.dataclass(frozen=True)
class WholeFiles(Reader):
    encoding: str | None  # None gives the bytes as they are stored

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        largest = max(files, key=attrgetter("size"))
        _check_size(largest, largest.size)
        return self, wholes(files)

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for run in runs(pieces, attrgetter("size"), MB):
            small = read_small(run)
            if None not in small and (texts := self._plain(cast(list[bytes], small))):
                reading.advance(sum(map(len, texts)))
                yield _files_batch(list(zip([p.file.path for p in run], texts, strict=True)))
            else:
                yield from self._one_by_one(run, small, reading)

    def _plain(self, small: list[bytes]) -> list[bytes] | list[str] | None:
        """The contents, if one look at all the bytes shows that no file needs its own."""
        if not self.encoding:
            return small
        every = b"".join(small)
        is_plain = is_cuttable(self.encoding) and 0 not in every and every.isascii()
        return list(map(bytes.decode, small)) if is_plain else None

    def _one_by_one(
        self, pieces: Sequence[Piece], small: Sequence[bytes | None], reading: Reading
    ) -> Iterator[Batch]:
        records: list[tuple[str, bytes | str]] = []
        encoding, size, done = self.encoding, 0, 0
        for piece, data in zip(pieces, small, strict=True):
            file = piece.file
            if data is None:
                data = self._contents(file)
            try:
                contents: bytes | str = data
                if encoding:
                    if 0 in data or not data.isascii():  # else it is plainly text
                        blocks.without_bom(data, file, encoding)
                    contents = data.decode(encoding).removeprefix("\ufeff")
                records.append((file.written_path, contents))
            except UnicodeDecodeError as error:
                _reject(file, error, encoding or "", reading)
            except InputError as error:
                reading.bad_record(error, file.path, file.path)
            size += len(data)
            done += piece.size
            if size >= MB or piece is pieces[-1]:
                reading.advance(done)
                if records:
                    yield _files_batch(records)
                records, size, done = [], 0, 0

    def _contents(self, file: InputFile) -> bytes:
        chunks, size = [], 0
        with open_stored(file) as stored:
            stream = decompressed(file, stored) if self.encoding else stored
            step = file.size + 1 if stream is stored and file.size else blocks.BLOCK
            while chunk := stream.read(step):
                chunks.append(chunk)
                size += len(chunk)
                _check_size(file, size)
        return b"".join(chunks)


@dataclasses.dataclass(frozen=True)
class _FilesOrigin(Origin):
    paths: Sequence[str]

    def locate(self, row: int) -> str:
        return without_secrets(self.paths[row])


def _files_batch(records: list[Any]) -> Batch:
    paths = [path for path, _ in records]
    return Rows(records).at(_FilesOrigin(paths[0], paths))


def _reject(file: InputFile, error: UnicodeDecodeError, encoding: str, reading: Reading) -> None:
    line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
    where = f"{file.path}, line {line}"
    problem = f"{undecodable(where, encoding)} For bytes, pass binary=True."
    reading.bad_record(InputError(problem), file.path, where)


def _check_size(file: InputFile, size: int) -> None:
    if size > blocks.RECORD_LIMIT:
        raise blocks.too_long(file.path, "Read it line by line, with read_text.")
