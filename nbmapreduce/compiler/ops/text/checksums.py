"""CRC-32 of short texts, eight bytes at a time.

The checksum is linear: what each pair of bytes adds to it can be looked up, and the parts combined
by exclusive or. Zeros in front add nothing, so a text is moved to the end of its first word.
"""

import functools
import zlib

import numpy as np

from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Numbers, where

LONGEST = 64  # bytes. zlib is the quicker for more
_WORD = 8


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """What each pair of a word's bytes adds, and the checksum of each number of zeros."""
    zeros = np.array([zlib.crc32(bytes(size)) for size in range(LONGEST + 1)], np.uint32)
    words = (bytes(at) + bytes([byte]) + bytes(7 - at) for at in range(8) for byte in range(256))
    parts = np.fromiter(map(zlib.crc32, words), np.uint32).reshape(_WORD, 256) ^ zeros[_WORD]
    return (parts[1::2, :, None] ^ parts[::2, None, :]).reshape(4, -1), zeros


def _added_by(words: np.ndarray) -> np.ndarray:
    pairs, tables = words.astype("<u8", copy=False).view("<u2"), _tables()[0]
    total = tables[0].take(pairs[::4])
    for position in 1, 2, 3:
        total ^= tables[position].take(pairs[position::4])
    return np.asarray(total)


@op("zlib.crc32({}.encode())", "spans")
@op("binascii.crc32({}.encode())", "spans")
def crc32(a: Spans) -> Outcome:
    doubtful = (a.lengths > LONGEST) | (a.lengths == 0)
    first = (a.lengths - 1 & _WORD - 1) + 1  # so that the rest is whole words
    sums = _added_by(a.source.words[a.starts] << (8 * (_WORD - first)).view(np.uint64))
    rows = where((a.lengths > _WORD) & ~doubtful)
    places = a.starts.take(rows) + first.take(rows)
    while len(rows):
        sums[rows] = _added_by(a.source.words[places] ^ sums.take(rows))
        going = where(places + _WORD < a.ends.take(rows))
        rows, places = rows.take(going), places.take(going) + _WORD
    sums ^= _tables()[1].take(a.lengths, mode="clip")
    return Numbers(sums.astype(np.int64), 1 << 32), doubtful
