"""Arrow text arrays straight from bytes, and back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

CR, LF = b"\r\n"

# `replace` pays for each line, so many short lines lose their ends quicker through a filter.
_SHORT_LINE, _MANY_LINES = 24, 20_000


def texts(values: Sequence[str | None]) -> pa.Array:
    return single(pa.array(values, codec.SCALAR_TYPES[str]))


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        codec.text_array(np.array([0, len(data)], np.int32), data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def line_ends(data: bytes) -> np.ndarray:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == LF)


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == LF))


def has_lone_cr(data: bytes) -> bool:
    if CR not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    return data[-1] == CR or bool(((codes[:-1] == CR) & (codes[1:] != LF)).any())


def with_bare_lf(data: bytes) -> bytes:
    """Each CRLF as LF. Deleting one byte is several times quicker than replacing two."""
    if len(data) > 20_000 and not has_lone_cr(data):
        return data.replace(b"\r", b"")
    return data.replace(b"\r\n", b"\n")


def line_array(data: bytes) -> pa.Array:
    """The lines of valid UTF-8 that ends with LF."""
    ends = line_ends(data)
    offsets = np.zeros(len(ends) + 1, np.int32)
    offsets[1:] = ends - np.arange(len(ends))
    if len(ends) < max(len(data) // _SHORT_LINE, _MANY_LINES):
        return codec.text_array(offsets, data.replace(b"\n", b""))
    codes = np.frombuffer(data, np.uint8)
    return codec.text_array(offsets, codec.kept_bytes(codes, codes != LF))


def text_bytes(array: pa.Array) -> pa.Buffer:
    """The values of a string array, end to end."""
    if not len(array) or array.buffers()[2] is None:
        return pa.py_buffer(b"")
    offsets = codec.text_offsets(array)
    return array.buffers()[2][int(offsets[0]) : int(offsets[-1])]


def single(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    if array.num_chunks == 0:
        return pa.nulls(0, array.type)
    return array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks)
