"""A file's bytes, from a disk or a URL: unchanged since the job began, and decompressed."""

import errno
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import InputError
from nbmapreduce.core.outside import InputPath
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.formats.files import hadoop_codecs, remote
from nbmapreduce.formats.files.compression import open_compressed
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.raw_streams import RawStream, stream_of

REMOTE_BLOCK = 8 * MB
READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
CLOCK_TOLERANCE = 10_000  # nanoseconds: a copy's time may have passed through a float


def local_paths() -> Callable[[str], str]:
    """From a file's location to where this process can open it."""
    context = running_task.get()
    return context.host.local_path if context else str


def local_path(file: InputFile) -> str:
    return local_paths()(file.location)


def open_file(file: InputFile) -> AbstractContextManager[io.BufferedReader]:
    return _open_local(file) if file.is_local else _open_remote(file)


@contextmanager
def _open_local(file: InputFile) -> Iterator[io.BufferedReader]:
    with open(open_descriptor(file), "rb") as stream:
        check_local(file, stream.fileno())
        yield stream
        check_local(file, stream.fileno())


def open_descriptor(file: InputFile) -> int:
    try:
        return os.open(InputPath(local_path(file)), READ_BYTES)
    except FileNotFoundError:
        raise _changed(file, "was removed") from None
    except PermissionError as error:
        raise InputError(f"Cannot read {file.path}: {error.strerror}.") from None


def check_local(file: InputFile, descriptor: int) -> None:
    status = os.fstat(descriptor)
    size, time = status.st_size, status.st_mtime_ns
    if size != file.size or (
        time != file.version and abs(time - int(file.version)) > CLOCK_TOLERANCE
    ):
        raise _changed(file)


@contextmanager
def _open_remote(file: InputFile) -> Iterator[io.BufferedReader]:
    def check() -> None:
        with _reaching(file):
            system.invalidate_cache()
            info = system.info(path)
        if (info.get("size") or 0, remote.remote_version(info)) != (file.size, file.version):
            raise _changed(file)

    def read(size: int) -> bytes:
        with _reaching(file):
            return bytes(opened.read(size))

    with _reaching(file):
        system, path = remote.file_system(file.location, file.storage_options or {})
    check()
    with _reaching(file):
        # A block size of 0 asks for one plain GET.
        opened = system.open(path, "rb", block_size=0 if file.is_streamed else REMOTE_BLOCK)
    with opened:
        yield io.BufferedReader(RawStream(read, opened.seek), 64 * KB)
    check()


@contextmanager
def _reaching(file: InputFile) -> Iterator[None]:
    """Words each file system's own errors, which may quote the whole URL."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if remote.is_absent(error, file.location):
            raise _changed(file, "was removed") from None
        problem = f"Cannot read {file.path}: {remote.reason(error, file.location)}"
        raise ConnectionError(errno.EIO, problem) from None  # which is worth a retry


def _changed(file: InputFile, how: str = "changed") -> InputError:
    return InputError(
        f"{file.path} {how} after the job listed it, and old data must not mix with new. "
        "Run the action again (after uncache(), if the dataset is cached), or read a copy."
    )


def decompressed(file: InputFile, stored: io.BufferedReader) -> io.BufferedReader:
    codec = file.compression
    if not codec or not stored.peek(1):
        return stored
    import lzma

    if codec in hadoop_codecs.CODECS:
        packed: io.BufferedReader = io.BufferedReader(RawStream(stored.read))
        unpacked = stream_of(hadoop_codecs.unpacked_chunks(packed, codec))
    else:
        unpacked = open_compressed(RawStream(stored.read), codec, "rb")

    def read(size: int) -> bytes:
        try:
            return bytes(unpacked.read(size))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None):  # the disk or the network, which is worth a retry
                raise
            raise damaged(file, codec, error) from None

    return io.BufferedReader(RawStream(read), 64 * KB)


def damaged(file: InputFile, kind: str, why: object) -> InputError:
    return InputError(
        f"{file.path} is cut short, damaged or not {kind} data: {why}. "
        "Get the file again, or correct its suffix."
    )
