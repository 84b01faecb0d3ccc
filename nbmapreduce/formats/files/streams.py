"""Opening an input file or an archive's member, as stored or as text in UTF-8."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.core.outside import InputPath
from nbmapreduce.core.sizes import KB
from nbmapreduce.formats.files.archives import open_member
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.raw_streams import RawStream
from nbmapreduce.formats.files.signatures import HEAD, refuse_binary
from nbmapreduce.formats.files.splits import SMALL_FILE, Piece
from nbmapreduce.formats.files.stored import READ_BYTES, decompressed, local_paths, open_file

# In these, an ASCII byte always stands for itself, so the bytes can be cut before decoding.
_CUTTABLE = ("utf-8", "ascii", "iso8859", "cp125", "cp437", "cp85", "koi8", "mac-roman")

# Bytes that do not decode become a lone surrogate, and so invalid UTF-8, in just their own line.
_MARK_UNDECODABLE = "nbmapreduce.mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: ("\udcff", error.end))


def encoding_name(encoding: str | None) -> str:
    """The codec's canonical name. A BOM is dropped in every encoding, so utf-8-sig is utf-8."""
    try:
        "".encode(encoding or "utf-8")  # refuses codecs that are not for text, such as "zip"
        return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")
    except (LookupError, TypeError):
        raise UsageError(
            f'There is no encoding {encoding!r}. Usual ones are "utf-8", "cp1252" and "utf-16".'
        ) from None


def is_cuttable(encoding: str) -> bool:
    return encoding.startswith(_CUTTABLE)


def is_seekable(file: InputFile, encoding: str) -> bool:
    """Whether `open_text` gives the file's own bytes, from any offset."""
    return not file.compression and not file.is_streamed and is_cuttable(encoding)


def to_utf8(data: bytes, encoding: str) -> bytes:
    """Whole lines from `open_text` as UTF-8, which is invalid wherever they did not decode."""
    if encoding == "utf-8" or not is_cuttable(encoding) or data.isascii():
        return data
    return data.decode(encoding, _MARK_UNDECODABLE).encode(errors="surrogatepass")


@contextmanager
def open_stored(file: InputFile) -> Iterator[io.BufferedReader]:
    """The bytes as they are stored. Fails if the file is not the one that the job listed."""
    with open_member(file, file.member) if file.member else open_file(file) as stream:
        yield stream


def read_small(pieces: Iterable[Piece]) -> list[bytes | None]:
    """Small, plain local files in the fewest calls, which matters when there are thousands.

    None for any other piece, and for a file that has changed: the long way then says how.
    """
    local_path, found = local_paths(), list[bytes | None]()
    for (_, location, stored, version, _, remote, _), size, start, _, _ in pieces:
        data = None
        # A piece has another size than its file if it is a part of it, or is compressed.
        if stored == size < SMALL_FILE and remote is None and not start:
            try:
                descriptor = os.open(InputPath(local_path(location)), READ_BYTES)
                try:
                    data = os.read(descriptor, size + 1)
                    if len(data) != size or os.fstat(descriptor).st_mtime_ns != version:
                        data = None
                finally:
                    os.close(descriptor)
            except OSError:
                data = None
        found.append(data)
    return found


def read_if_small(piece: Piece) -> bytes | None:
    return read_small((piece,))[0]


@contextmanager
def open_text(file: InputFile, encoding: str) -> Iterator[tuple[io.BufferedReader, Any]]:
    """A stream that can be cut at LF bytes and given to `to_utf8`, and the stored one under it."""
    with open_stored(file) as stored:
        stream = decompressed(file, stored)
        if not is_cuttable(encoding):
            stream = _transcoded(file, stream, encoding)
        yield stream, stored


def _transcoded(file: InputFile, stream: io.BufferedReader, encoding: str) -> io.BufferedReader:
    refuse_binary(stream.peek(HEAD), file.path)
    text = io.TextIOWrapper(
        io.BufferedReader(RawStream(stream.read)), encoding, _MARK_UNDECODABLE, ""
    )

    def read(size: int) -> bytes:
        try:
            return text.read(size).encode(errors="surrogatepass")
        except UnicodeError as error:  # "utf-16" needs a BOM
            raise InputError(
                f"{file.path} is not {encoding} text: {error}. Correct encoding=, "
                f'giving the byte order (as in "utf-16-le") where there is no BOM.'
            ) from None

    return io.BufferedReader(RawStream(read), 64 * KB)
