"""Compressed streams, for reading and for writing."""

import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from nbmapreduce.core.errors import UsageError

COMPRESSION_SUFFIXES = {None: "", "gzip": ".gz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}


def check_compression(compression: str | None, known: Iterable[str | None]) -> None:
    known = list(known)
    if compression not in known:
        raise UsageError(f"compression is one of {known}, not {compression!r}.")


def open_compressed(stream: Any, compression: str, mode: str) -> Any:
    """`mode` is "rb" or "wb"."""
    import bz2
    import gzip
    import lzma

    if compression == "gzip":  # with no name or time inside, so that runs give the same bytes
        return gzip.GzipFile("", mode, compresslevel=6, fileobj=stream, mtime=0)
    if compression != "zstd":
        return (bz2.open if compression == "bz2" else lzma.open)(stream, mode)
    if mode == "wb":  # Arrow checks a frame's checksum, but cannot write one
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        parameter = zstd.CompressionParameter
        options: dict[int, int] = {parameter.compression_level: 1, parameter.checksum_flag: 1}
        return zstd.ZstdFile(stream, "wb", options=options)
    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


@contextmanager
def compressing(stream: IO[bytes], compression: str | None, mode: str = "wb") -> Iterator[Any]:
    """The stream, compressed as it is written or decompressed as it is read."""
    if compression is None:
        yield stream
        return
    with open_compressed(stream, compression, mode) as packed:
        yield packed
