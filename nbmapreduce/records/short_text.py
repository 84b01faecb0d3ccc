"""Numbers short strings about three times as fast as Arrow's hash table does.

A string of up to 15 bytes fits in two 64-bit words. Those are looked up in a table a block at a
time, so the cache misses overlap and no bytes are compared. There is no probing: a slot stays with
the first string that takes it, which is mostly a common one, and the others are left to Arrow.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

LONGEST = 15
BLOCK = 1 << 15  # its temporary arrays stay in the CPU's cache
FIRST_BLOCK = 1 << 12  # a claim costs more than a look-up, and these claim the common strings
MOST_SLOT_BITS = 20
_WIDTH = LONGEST + 1
# By a string's size, what hides the bytes after its end. UTF-8 never uses 0xFF.
_PADDING = np.triu(np.full((_WIDTH, _WIDTH), 0xFF, np.uint8)).view("<u8")
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def number_short(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For these spans of UTF-8: each one's number, a span with each number, and those left out.

    A span that is left out equals none that has a number.
    """
    table = _Table(len(starts))
    codes, left_out = np.empty(len(starts), np.int32), []
    for first, last in pairwise(sorted({0, *range(FIRST_BLOCK, len(starts), BLOCK), len(starts)})):
        block = slice(first, last)
        words = _words(data, starts[block], sizes[block])
        numbers, missed = table.number(words, sizes[block] > LONGEST, first)
        np.subtract(numbers, 1, out=codes[block])
        left_out.append(missed + first)
    return codes, table.rows[1 : table.count], np.concatenate(left_out)


def tiny_codes(array: pa.Array) -> tuple[np.ndarray, int] | None:
    """For strings of one or two bytes each, such as letters: their numbers, and how many exist."""
    if array.type != pa.string() or array.null_count or not len(array):
        return None
    offsets = codec.text_offsets(array)
    if not 0 < offsets[-1] - offsets[0] <= 2 * len(array):
        return None
    data, sizes = np.frombuffer(array.buffers()[2], np.uint8), np.diff(offsets)
    if sizes.min() < 1 or (longest := sizes.max()) > 2:
        return None
    if longest == 1:
        return data[offsets[0] : offsets[-1]], 1 << 8
    # 0xFF, which UTF-8 never uses, stands for the second byte of a string that has none.
    lasts = data.take(offsets[1:] - 1) | (sizes == 1) * np.uint8(0xFF)
    codes = np.left_shift(data.take(offsets[:-1]), 8, dtype=np.intp)
    codes |= lasts
    numbers = np.zeros(1 << 16, np.int32)
    numbers[codes] = 1
    return (numbers := np.cumsum(numbers, dtype=np.int32) - 1).take(codes), int(numbers[-1]) + 1


def prefixes(array: pa.Array) -> np.ndarray:
    """The first eight bytes of each string, padded with zeros, as numbers in the same order."""
    offsets = codec.text_offsets(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    words = _at_every_byte(np.concatenate([data, np.zeros(8, np.uint8)]), "<u8")
    low = words[np.subtract(offsets[:-1], offsets[0], dtype=np.intp)]
    low &= (~_PADDING[:, 0]).take(np.diff(offsets), mode="clip")
    return np.asarray(low.byteswap(inplace=True))


def _at_every_byte(data: np.ndarray, dtype: str) -> np.ndarray:
    """A view. Indexing reads it in place, where `take` would copy it."""
    return np.ndarray((len(data) + 1 - np.dtype(dtype).itemsize,), dtype, data, strides=(1,))


def _words(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A row of two words for each span."""
    places = starts.astype(np.intp, copy=False)
    if places.max() + _WIDTH > len(data):
        begin = places.min()
        data, places = np.concatenate([data[begin:], np.zeros(_WIDTH, np.uint8)]), places - begin
    words = _at_every_byte(data, f"V{_WIDTH}")[places].view("<u8").reshape(-1, 2)
    words |= _PADDING.take(sizes, axis=0, mode="clip")
    return np.asarray(words)


class _Table:
    """Slots hold numbers from 1. The keys lie by number, so the common ones lie close together."""

    def __init__(self, strings: int) -> None:
        self._bits = min(strings.bit_length() + 1, MOST_SLOT_BITS)
        self._slots = np.zeros(1 << self._bits, np.int32)
        self.count, most = 1, min(strings, len(self._slots))
        self.rows = np.empty(most + 1, np.intp)
        self._keys = np.empty((most + 1, 2), np.uint64)
        self._keys[0] = 0  # for an empty slot. Every string has some padding

    def number(
        self, words: np.ndarray, too_long: np.ndarray, first_row: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each string's number, and the positions of those that get none."""
        places = self._places(words)
        numbers = self._slots.take(places)
        missed = np.flatnonzero(self._differ(numbers, words) | too_long)
        is_new = (numbers.take(missed) == 0) & ~too_long.take(missed)
        if is_new.any():
            new = missed[is_new]
            numbers[new] = found = self._claim(places.take(new), new, words, first_row)
            is_new[is_new] = ~self._differ(found, words.take(new, axis=0))
        return numbers, missed[~is_new]

    def _places(self, words: np.ndarray) -> np.ndarray:
        mixed = words[:, 0] * _OTHER_ODD
        mixed ^= words[:, 1]
        mixed ^= mixed >> np.uint64(32)
        mixed *= _ODD
        mixed >>= np.uint64(64 - self._bits)
        return np.asarray(mixed.view(np.int64))

    def _differ(self, numbers: np.ndarray, words: np.ndarray) -> np.ndarray:
        in_each_word = self._keys.take(numbers, axis=0) != words
        return np.asarray(in_each_word.view(np.uint16).ravel() != 0)

    def _claim(
        self, places: np.ndarray, claimants: np.ndarray, words: np.ndarray, first_row: int
    ) -> np.ndarray:
        """Give each of these free slots to one of its claimants. Returns the slots' numbers."""
        self._slots[places] = claimants
        won = np.flatnonzero(self._slots.take(places) == claimants)
        new, winners = slice(self.count, self.count + len(won)), claimants.take(won)
        self._slots[places.take(won)] = np.arange(new.start, new.stop)
        self._keys[new], self.rows[new] = words.take(winners, axis=0), winners + first_row
        self.count = new.stop
        return self._slots.take(places)
