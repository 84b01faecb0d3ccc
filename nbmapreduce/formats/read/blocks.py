"""A piece of a text file as blocks of whole records, and their line numbers when errors ask."""

import bisect
import codecs
import dataclasses
import functools
import io
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import InputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.raw_streams import RawStream, stream_of
from nbmapreduce.formats.files.signatures import refuse_binary, wide_encoding
from nbmapreduce.formats.files.splits import SMALL_FILE, Piece
from nbmapreduce.formats.files.streams import (
    is_cuttable,
    is_seekable,
    open_stored,
    open_text,
    read_if_small,
    to_utf8,
)
from nbmapreduce.formats.tables.arrays import count_lines
from nbmapreduce.records.batch import Origin
from nbmapreduce.records.coalescing import runs

BLOCK = 1 * MB
RECORD_LIMIT = 256 * MB
FIRST_LINE = 1 * MB  # a file with a CR but no LF in this much has lines that end with CR
_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_BOM = tuple(_BOMS)


class TooLong(Exception):
    """The record that ends a block is over the limit. It begins `offset` bytes into the block."""

    def __init__(self, data: bytes, offset: int) -> None:
        self.lines = data.count(b"\n", 0, offset)


class BlockPosition(NamedTuple):
    """Where a block begins."""

    file: InputFile
    offset: int
    lines_before: int | None = None  # counted on the way only where the file cannot be sought

    @property
    def path(self) -> str:
        return self.file.written_path

    def where(self, line: int) -> str:
        """Such as "a.txt, line 7", for the block's line `line`, counted from 0."""
        before = self.lines_before
        if before is None:
            before = _lines_before(self.file, self.offset)
        return f"{self.file.path}, line {before + line + 1}"


class JoinedPosition(NamedTuple):
    """Where the blocks that were joined into one begin."""

    positions: Sequence[BlockPosition]
    first_lines: Sequence[int]

    @property
    def path(self) -> str:
        return self.positions[0].path

    def where(self, line: int) -> str:
        block = bisect.bisect(self.first_lines, line) - 1
        return self.positions[block].where(line - self.first_lines[block])


BlockStart: TypeAlias = BlockPosition | JoinedPosition


def joined_blocks(
    blocks: Iterable[tuple[bytes, BlockPosition]], may_join: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[bytes, BlockStart]]:
    """The blocks, with those of small files end to end. They end with LF if they may be joined."""

    def size(block: tuple[bytes, BlockPosition]) -> float:
        data = block[0]
        is_small = len(data) < SMALL_FILE and (may_join is None or may_join(data))
        return len(data) if is_small else math.inf

    return map(joined, runs(blocks, size, BLOCK, lambda a, b: a[1].file is not b[1].file))


def joined(blocks: Sequence[tuple[bytes, BlockPosition]]) -> tuple[bytes, BlockStart]:
    if len(blocks) == 1:
        return blocks[0]
    texts, positions = zip(*blocks, strict=True)
    first_lines = [0, *itertools.accumulate([text.count(b"\n") for text in texts[:-1]])]
    return b"".join(texts), JoinedPosition(positions, first_lines)


@dataclasses.dataclass(frozen=True)
class LineOrigin(Origin):
    position: BlockStart
    lines: Sequence[int] | None = None  # each row's line in the block, if some were left out

    def locate(self, row: int) -> str:
        return self.position.where(row if self.lines is None else self.lines[row])


def _lines_before(file: InputFile, offset: int) -> int:
    marks = _line_marks(file.identity)
    position, lines = marks[bisect.bisect(marks, (offset, sys.maxsize)) - 1]
    if position < offset:
        with open_stored(file) as stream:
            stream.seek(position)
            while data := stream.read(min(8 * BLOCK, offset - position)):
                position, lines = position + len(data), lines + count_lines(data)
                bisect.insort(marks, (position, lines))
    return lines


@functools.lru_cache(maxsize=16)
def _line_marks(identity: object) -> list[tuple[int, int]]:
    """Offsets with the lines before them, so that many bad records cost one pass of the file."""
    return [(0, 0)]


def finish_line(data: bytes, stream: io.BufferedReader, limit: int | None = None) -> bytes:
    """`data` with the rest of its last line."""
    if data.endswith(b"\n"):
        return data
    start = data.rfind(b"\n") + 1
    limit = limit or RECORD_LIMIT
    rest = stream.readline(max(limit, len(data)) + 2 - (len(data) - start))
    ending = 2 if rest.endswith(b"\r\n") else rest.endswith(b"\n")
    if len(data) - start + len(rest) - ending > limit:
        raise TooLong(data, start)
    return data + rest


def parsed_limit() -> int:
    """For a record of JSON or XML, whose objects take many times the memory of its text."""
    context = running_task.get()
    return min(max(context.host.memory // 16, 16 * MB), RECORD_LIMIT) if context else RECORD_LIMIT


def too_long(where: str, remedy: str, limit: int | None = None) -> InputError:
    size = (limit or RECORD_LIMIT) // MB
    return InputError(f"{where}: the record is over the limit of {size} MB. {remedy}")


def undecodable(where: str, encoding: str, can_skip: bool = True) -> InputError:
    guess = "cp1252" if encoding == "utf-8" else "utf-8"
    return InputError(
        f"{where}: the bytes are not {encoding} text. "
        f'If the whole file has another encoding, give it, as in encoding="{guess}". '
        "If it is only damaged in places, that would garble the rest: "
        + ("use skip_bad_records." if can_skip else "correct the file.")
    )


def without_bom(data: bytes, file: InputFile, encoding: str) -> bytes:
    """The start of a file, which must not show that it is binary or in another encoding."""
    if not data.startswith(_ANY_BOM):
        refuse_binary(data, file.path)
        if is_cuttable(encoding) and (wide := wide_encoding(data)):
            raise InputError(
                f"{file.path}, line 1: the file is {wide.upper()} with no BOM, not "
                f'{encoding.upper()}. Pass encoding="{wide}".'
            )
        return data
    name = next(name for bom, name in _BOMS.items() if data.startswith(bom))
    if name != encoding and is_cuttable(encoding):
        raise InputError(
            f"{file.path}, line 1: the file is {name.upper()}, not {encoding.upper()}. "
            f'Pass encoding="{name}".'
        )
    return data.removeprefix(codecs.BOM_UTF8)


def with_some_lf(whole_file: bytes) -> bytes:
    """A file with no LF has lines that end with CR."""
    return whole_file if b"\n" in whole_file else whole_file.replace(b"\r", b"\n")


def read_blocks(
    piece: Piece,
    encoding: str,
    advance: Callable[[int], None],
    finish: Callable[[bytes, io.BufferedReader], bytes] = finish_line,
    anchor: int | None = None,
    cr_lines: bool = False,
    refusal: Callable[[str], InputError] | None = None,
    at_once: int = 1,
) -> Iterator[tuple[bytes, BlockPosition, int]]:
    """The records that begin in the piece: blocks in UTF-8, where each begins, and where it ends.

    `finish` completes a block's last record. `anchor` is an offset at which a record is known to
    begin, from which to find the piece's first one; without it, any line begins a record. With
    `cr_lines`, a file whose lines end with CR gets LFs for them, and its first piece reads it all.
    `refusal` words the error for a record that `finish` finds too long. After the first, which may
    be all that `head` needs, blocks are `at_once` times the usual size.
    """
    file = piece.file
    small = read_if_small(piece) if piece.is_whole and is_cuttable(encoding) else None
    if small is not None:
        advance(piece.size)
        data = small[anchor:] if anchor else without_bom(small, file, encoding)
        if data := to_utf8(with_some_lf(data) if cr_lines else data, encoding):
            yield data, BlockPosition(file, anchor or 0), len(small)
        return
    stop = sys.maxsize if piece.stop is None else piece.stop
    lines = None if is_seekable(file, encoding) else 0
    offset = counted = 0
    with open_text(file, encoding) as (stream, stored):
        if not piece.start and is_cuttable(encoding):  # before a long search for the first LF
            without_bom(stream.peek(1), file, encoding)
        if cr_lines:
            stream, has_cr_lines = _with_lf_lines(stream, can_seek=lines is None)
            if has_cr_lines:
                if piece.start:
                    advance(piece.size)
                    return
                stop, lines = sys.maxsize, 0
        try:
            if anchor is not None:
                offset = anchor
                if lines is None:
                    stream.seek(anchor)
                else:
                    lines = count_lines(stream.read(anchor))
                if anchor < piece.start:
                    offset += len(finish(stream.read(piece.start - anchor), stream))
            elif piece.start:
                offset = _next_line(stream, piece.start, stop)
            # Asking for much more than a small file holds costs a large allocation.
            size = BLOCK if lines is not None else min(BLOCK, file.size + 1)
            while offset < stop and (data := stream.read(min(size, stop - offset))):
                data, size = finish(data, stream), min(at_once * BLOCK, max(size, file.size))
                position, end = BlockPosition(file, offset, lines), offset + len(data)
                if lines is None:
                    done = min(end - piece.start, piece.size)
                else:
                    lines += count_lines(data)
                    done = min(piece.size * stored.tell() // max(file.size, 1), piece.size)
                advance(done - counted)
                if not offset:
                    data = without_bom(data, file, encoding)
                offset, counted = end, done
                if data:
                    yield to_utf8(data, encoding), position, end
        except TooLong as error:
            remedy = "Check that the file is text, that its lines end, and that its quotes close."
            where = BlockPosition(file, offset, lines).where(error.lines)
            raise (refusal(where) if refusal else too_long(where, remedy)) from None
    if counted < piece.size:
        advance(piece.size - counted)


def _with_lf_lines(stream: io.BufferedReader, can_seek: bool) -> tuple[io.BufferedReader, bool]:
    """The stream with LF for each line end if its lines end with CR, and whether they do."""
    if b"\n" in stream.peek(1):
        return stream, False
    first = stream.readline(FIRST_LINE)
    if can_seek:
        stream.seek(0)
    else:
        rest = iter(functools.partial(stream.read, BLOCK), b"")
        stream = stream_of(itertools.chain([first], rest))
    if first.endswith(b"\n") or b"\r" not in first[: FIRST_LINE - 1]:
        return stream, False
    text = io.TextIOWrapper(io.BufferedReader(RawStream(stream.read)), "latin-1", newline=None)
    return stream_of(iter(lambda: text.read(BLOCK).encode("latin-1"), b"")), True


def _next_line(stream: io.BufferedReader, start: int, stop: int) -> int:
    """Move to the first line that begins at or after `start`, looking no further than `stop`."""
    offset = stream.seek(start - 1)
    while offset < stop and (skipped := stream.readline(min(BLOCK, stop - offset))):
        offset += len(skipped)
        if skipped.endswith(b"\n"):
            break
    return offset
