"""Numbers short strings about twice as fast as Arrow's hash table does.

A string of up to 15 bytes, with its length, fits in two 64-bit words. Those are looked up in an
open-addressing table a block at a time, so the cache misses overlap and no bytes are compared.
"""

import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

LONGEST = 15
BLOCK = 1 << 15  # its temporary arrays stay in the CPU's cache
SLOTS_PER_KEY = 8  # so that few lookups need a second probe
_MASKS = np.array(
    [(1 << 8 * min(max(size, 0), 8)) - 1 for size in range(-8, LONGEST + 1)], np.uint64
)
_LOW_MASKS, _HIGH_MASKS = _MASKS[8:], _MASKS[:-8]
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


def number_short(
    array: pa.Array, starts: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For these spans of a string array's data: each one's number, and a span with each number."""
    data = np.frombuffer(array.buffers()[2], np.uint8)
    table = _Table(len(starts))
    codes = np.empty(len(starts), np.int32)
    for first in range(0, len(starts), BLOCK):
        block = slice(first, first + BLOCK)
        codes[block] = table.number(*_words(data, starts[block], sizes[block]), first)
    codes -= 1
    return codes, table.rows[1 : table.count]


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
    words = _word_at_every_byte(np.concatenate([data, np.zeros(8, np.uint8)]))
    low = words[np.subtract(offsets[:-1], offsets[0], dtype=np.intp)]
    low &= _LOW_MASKS.take(np.minimum(np.diff(offsets), 8))
    return np.asarray(low.byteswap(inplace=True))


def _word_at_every_byte(data: np.ndarray) -> np.ndarray:
    """A view. Indexing reads it in place, where `take` would copy it."""
    return np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))


def _words(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    begin, end = int(starts[0]), int(starts[-1]) + 16
    window = data[begin:end]
    if len(window) < end - begin:
        window = np.concatenate([window, np.zeros(16, np.uint8)])
    words = _word_at_every_byte(window)
    places, lengths = np.subtract(starts, begin, dtype=np.intp), sizes.astype(np.intp)
    low = words[places]
    low &= _LOW_MASKS[lengths]
    high = (lengths + 1).view(np.uint64) << np.uint64(56)  # never 0, which marks an empty slot
    longer = np.flatnonzero(lengths > 8)
    high[longer] |= words[places[longer] + 8] & _HIGH_MASKS[lengths[longer]]
    return low, high


class _Table:
    """Slots hold numbers from 1. The keys lie by number, so the common ones lie close together."""

    def __init__(self, most: int) -> None:
        self.count = 1
        self.rows = np.empty(most + 1, np.intp)
        self._low, self._high = np.zeros(most + 1, np.uint64), np.zeros(most + 1, np.uint64)
        self._slots = np.zeros(4 * BLOCK, np.int32)

    def number(self, low: np.ndarray, high: np.ndarray, first_row: int) -> np.ndarray:
        if self.count * SLOTS_PER_KEY > 2 * len(self._slots):
            self._grow()
        places = self._places(low, high)
        numbers: np.ndarray = self._slots.take(places)
        pending = np.flatnonzero(self._differ(numbers, low, high))
        places = places[pending]
        while len(pending):
            free = self._slots.take(places) == 0
            winners = self._claim(places[free], pending[free])
            new = slice(self.count, self.count + len(winners[0]))
            self._slots[winners[0]] = np.arange(new.start, new.stop)
            self._low[new], self._high[new] = low[winners[1]], high[winners[1]]
            self.rows[new], self.count = winners[1] + first_row, new.stop
            numbers[pending] = found = self._slots.take(places)
            missed = self._differ(found, low[pending], high[pending])
            pending, places = pending[missed], (places[missed] + 1) & (len(self._slots) - 1)
        return numbers

    def _places(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        mixed = low * _OTHER_ODD
        mixed ^= high
        mixed ^= mixed >> np.uint64(32)
        mixed *= _ODD
        mixed >>= np.uint64(65 - len(self._slots).bit_length())
        return np.asarray(mixed.view(np.int64))

    def _differ(self, numbers: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        numbers = numbers.astype(np.intp)
        return np.asarray((self._low.take(numbers) != low) | (self._high.take(numbers) != high))

    def _claim(self, places: np.ndarray, claimants: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Write each claimant to its free slot. Returns the slots, and the one that each kept."""
        self._slots[places] = claimants
        won = self._slots.take(places) == claimants
        return places[won], claimants[won]

    def _grow(self) -> None:
        self._slots = np.zeros(1 << (self.count * SLOTS_PER_KEY).bit_length(), np.int32)
        numbers = np.arange(1, self.count)
        places = self._places(self._low[1 : self.count], self._high[1 : self.count])
        while len(numbers):
            free = self._slots.take(places) == 0
            self._claim(places[free], numbers[free])
            waiting = self._slots.take(places) != numbers
            numbers, places = numbers[waiting], (places[waiting] + 1) & (len(self._slots) - 1)
