"""Reading what Hadoop and Spark write as .deflate, .snappy and .lz4."""

import io
import zlib
from collections.abc import Iterator

import pyarrow as pa

from nbmapreduce.core.sizes import KB, MB

CODECS = ("deflate", "snappy", "lz4")
LARGEST_BLOCK = 256 * MB
_LZ4_FRAME = b"\x04\x22\x4d\x18"


def unpacked_chunks(stream: io.BufferedReader, codec: str) -> Iterator[bytes]:
    """Raises EOFError, OSError or zlib.error for damaged data."""
    if codec == "deflate":
        return _inflated(stream)
    if codec == "lz4" and stream.peek(4).startswith(_LZ4_FRAME):  # from the lz4 command
        frames = pa.CompressedInputStream(stream, "lz4")
        return iter(lambda: frames.read(MB), b"")
    return _blocks(stream, codec)


def _inflated(stream: io.BufferedReader) -> Iterator[bytes]:
    """zlib streams, end to end."""
    data = b""
    while data := data or stream.read(64 * KB):
        inflater = zlib.decompressobj()
        while not inflater.eof:
            data = data or stream.read(64 * KB)
            chunk = inflater.decompress(data, MB)
            if not (data or chunk or inflater.eof):
                raise EOFError("the data ends too soon")
            yield chunk
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail


def _blocks(stream: io.BufferedReader, codec: str) -> Iterator[bytes]:
    """A block is its unpacked size, then compressed chunks, each after its own size."""
    import cramjam

    library = getattr(cramjam, codec)
    while stream.peek(1):
        left = _size(stream)
        while left:
            packed, output = _exactly(stream, _size(stream)), bytearray(left)
            try:
                if codec == "snappy":
                    count = library.decompress_raw_into(packed, output)
                else:
                    count = library.decompress_block_into(packed, output, output_len=left)
            except cramjam.DecompressionError as error:
                raise OSError(str(error)) from None
            left -= count
            yield bytes(memoryview(output)[:count])


def _size(stream: io.BufferedReader) -> int:
    size = int.from_bytes(_exactly(stream, 4), "big")
    if size > LARGEST_BLOCK:
        raise OSError("it is not in Hadoop's blocks")
    return size


def _exactly(stream: io.BufferedReader, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError("the data ends too soon")
    return data
