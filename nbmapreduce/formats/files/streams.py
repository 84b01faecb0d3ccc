"""Opening an input file: unchanged since the job began, decompressed, and in UTF-8."""

import codecs
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import InputError, UsageError
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.files.compression import open_compressed
from nbmapreduce.formats.files.paths import InputFile, file_system, is_web, remote_version
from nbmapreduce.formats.files.splits import SMALL_FILE, Piece

REMOTE_BLOCK = 8 * MB
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
CLOCK_TOLERANCE = 10_000  # nanoseconds: a copy's time may have passed through a float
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
    return not file.compression and not is_web(file.location) and is_cuttable(encoding)


def to_utf8(data: bytes, encoding: str) -> bytes:
    """Whole lines from `open_text` as UTF-8, which is invalid wherever they did not decode."""
    if encoding == "utf-8" or not is_cuttable(encoding) or data.isascii():
        return data
    return data.decode(encoding, _MARK_UNDECODABLE).encode(errors="surrogatepass")


def local_path(file: InputFile) -> str:
    context = running_task.get()
    return context.host.local_path(file.location) if context else file.location


@contextmanager
def open_stored(file: InputFile) -> Iterator[io.BufferedReader]:
    """The bytes as they are stored. Fails if the file is not the one that the job listed."""
    with _open_local(file) if file.is_local else _open_remote(file) as stream:
        yield stream


@contextmanager
def _open_local(file: InputFile) -> Iterator[io.BufferedReader]:
    with open(_descriptor(file), "rb") as stream:
        _check_local(file, stream.fileno())
        yield stream
        _check_local(file, stream.fileno())


def read_if_small(piece: Piece) -> bytes | None:
    """A small, plain local file in the fewest calls, which matters when there are thousands."""
    file, size, _, _, _ = piece
    # A piece has another size than its file if it is a part of it, or is compressed.
    if size >= SMALL_FILE or size != file.size or file.storage_options is not None:
        return None
    descriptor = _descriptor(file)
    try:
        data = os.read(descriptor, size + 1)
        _check_local(file, descriptor)
    finally:
        os.close(descriptor)
    return data if len(data) == size else None


def _descriptor(file: InputFile) -> int:
    try:
        return os.open(local_path(file), _READ_BYTES)
    except FileNotFoundError:
        raise _changed(file, "was removed") from None
    except PermissionError as error:
        raise InputError(f"Cannot read {file.path}: {error.strerror}.") from None


def _check_local(file: InputFile, descriptor: int) -> None:
    status = os.fstat(descriptor)
    size, time = status.st_size, status.st_mtime_ns
    if size != file.size or (
        time != file.version and abs(time - int(file.version)) > CLOCK_TOLERANCE
    ):
        raise _changed(file)


@contextmanager
def _open_remote(file: InputFile) -> Iterator[io.BufferedReader]:
    def check() -> None:
        system.invalidate_cache()
        info = system.info(path)
        if (info.get("size") or 0, remote_version(info)) != (file.size, file.version):
            raise _changed(file)

    system, path = file_system(file.location, file.storage_options or {})
    try:
        check()
        block_size = 0 if is_web(file.location) else REMOTE_BLOCK  # 0 asks for one plain GET
        with system.open(path, "rb", block_size=block_size) as remote:
            yield io.BufferedReader(_Adapter(remote.read, remote.seek), 64 * KB)
        check()
    except FileNotFoundError:
        raise _changed(file, "was removed") from None


def _changed(file: InputFile, how: str = "changed") -> InputError:
    return InputError(
        f"{file.path} {how} after the job listed it, and old data must not mix with new. "
        "Run the action again (after uncache(), if the dataset is cached), or read a copy."
    )


@contextmanager
def open_text(file: InputFile, encoding: str) -> Iterator[tuple[io.BufferedReader, Any]]:
    """A stream that can be cut at LF bytes and given to `to_utf8`, and the stored one under it."""
    with open_stored(file) as stored:
        stream = decompressed(file, stored)
        if not is_cuttable(encoding):
            stream = _transcoded(file, stream, encoding)
        yield stream, stored


def decompressed(file: InputFile, stored: io.BufferedReader) -> io.BufferedReader:
    if not file.compression or not stored.peek(1):
        return stored
    import lzma

    unpacked = open_compressed(_Adapter(stored.read), file.compression, "rb")

    def read(size: int) -> bytes:
        try:
            return bytes(unpacked.read(size))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # the disk or the network, which is worth a retry
                raise
            raise InputError(
                f"{file.path} is cut short, damaged or not {file.compression} data: {error}. "
                "Get the file again, or correct its suffix."
            ) from None

    return io.BufferedReader(_Adapter(read), 64 * KB)


def _transcoded(file: InputFile, stream: io.BufferedReader, encoding: str) -> io.BufferedReader:
    text = io.TextIOWrapper(
        io.BufferedReader(_Adapter(stream.read)), encoding, _MARK_UNDECODABLE, ""
    )

    def read(size: int) -> bytes:
        try:
            return text.read(size).encode(errors="surrogatepass")
        except UnicodeError as error:  # "utf-16" needs a BOM
            raise InputError(
                f"{file.path} is not {encoding} text: {error}. Correct encoding=, "
                f'giving the byte order (as in "utf-16-le") where there is no BOM.'
            ) from None

    return io.BufferedReader(_Adapter(read), 64 * KB)


class _Adapter(io.RawIOBase):
    """Makes a `read` that may return too much into a raw stream, which closes nothing."""

    def __init__(
        self, read: Callable[[int], bytes], seek: Callable[[int, int], Any] | None = None
    ) -> None:
        self._read, self._seek = read, seek
        self._left = memoryview(b"")
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seek is not None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self._seek is None:
            raise io.UnsupportedOperation("seek")
        if (offset, whence) != (0, os.SEEK_CUR):
            self._position, self._left = self._seek(offset, whence), memoryview(b"")
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._left or memoryview(self._read(len(buffer)))
        count = min(len(buffer), len(data))
        buffer[:count], self._left = data[:count], data[count:]
        self._position += count
        return count
