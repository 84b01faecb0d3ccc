"""Tests of single characters over UTF-8. Python answers once for each character that occurs."""

import operator
from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.compiler.vectors.vector import Indexes, Mask, Texts
from nbmapreduce.records.codec import kept_bytes, to_numpy

_UNKNOWN, _NO, _YES = 0, 1, 2
NEVER_IN_UTF8 = 255
# How many bytes a character has, by its first byte.
WIDTHS = np.repeat(np.array([1, 2, 3, 4], np.uint8), [0xC0, 0x20, 0x10, 0x10])
_CACHED = 1 << 18  # bytes, whose temporary arrays stay in the CPU's cache
_SPARSE = 32  # with under one wide character in this many bytes, each is looked up on its own


class Characters:
    """The set of characters that pass a test."""

    def __init__(self, test: Callable[[str], object]) -> None:
        self._test = test

    @cached_property
    def ascii_table(self) -> Mask:
        """For each value of a byte, whether it is an ASCII member."""
        return np.array([code < 128 and bool(self._test(chr(code))) for code in range(256)])

    @cached_property
    def _ascii(self) -> list[tuple[int, int]]:
        return _ranges(self.ascii_table)

    @cached_property
    def _ascii_others(self) -> list[tuple[int, int]]:
        return _ranges(~self.ascii_table[:128])

    @cached_property
    def _pairs(self) -> "PairTable":
        return PairTable(lambda character: bytes([bool(self._test(character))]) * 2)

    @cached_property
    def _known(self) -> np.ndarray:
        return np.zeros(0x110000, np.uint8)

    @property
    def only_ascii(self) -> int | None:
        """The code of its ASCII member, if it has just one."""
        codes = np.flatnonzero(self.ascii_table)
        return int(codes[0]) if len(codes) == 1 else None

    def re2(self) -> str:
        """A class that agrees with it on ASCII text."""
        members = "".join(rf"\x{start:02x}-\x{stop - 1:02x}" for start, stop in self._ascii)
        return f"[{members}]" if members else r"[^\x00-\xff]"

    def at(self, texts: Texts, places: Indexes) -> Mask:
        """Whether the characters that begin at these bytes are members."""
        data = texts.bytes[1]
        firsts = data.take(places, mode="clip")
        found = self.ascii_table.take(firsts)
        if not texts.is_ascii and len(wide := np.flatnonzero(firsts >= 0xC0)):
            found[wide] = self._has(code_points(data, places[wide]))
        return np.asarray(found)

    def _has(self, codes: Indexes) -> Mask:
        answers = self._known.take(codes)
        if not answers.all():
            for code in np.unique(codes[answers == _UNKNOWN]).tolist():
                self._known[code] = _YES if self._test(chr(code)) else _NO
            answers = self._known.take(codes)
        return np.asarray(answers == _YES)

    def mask(self, texts: Texts) -> Mask:
        """For each byte, whether its character is a member."""
        data = texts.bytes[1]
        if texts.is_ascii:
            if len(self._ascii_others) < len(self._ascii):
                return ~_within(data, self._ascii_others)
            return _within(data, self._ascii)
        rest = data >= 0xC0
        if np.count_nonzero(rest) * _SPARSE < len(data):
            mask = _within(data, self._ascii)
        else:
            mask, rest = self._pairs.look_up(data).view(bool), data >= 0xE0
        firsts = np.flatnonzero(rest)
        firsts = firsts[self._has(code_points(data, firsts))]
        widths = WIDTHS.take(data[firsts])
        mask[firsts] = mask[firsts + 1] = mask[firsts + widths - 1] = True
        mask[firsts[widths == 4] + 2] = True
        return mask

    def in_rows(self, texts: Texts) -> Mask:
        """For each row, whether it holds a member."""
        return rows_with(texts, self.mask(texts))


class PairTable:
    """Gives each character of one or two bytes as many bytes of its own. Others get zeros."""

    def __init__(self, bytes_for: Callable[[str], bytes]) -> None:
        table = np.zeros((256, 256, 2), np.uint8)  # by the second byte and then the first
        table[:, :128, 0] = [bytes_for(chr(code))[0] for code in range(128)]
        wide = np.frombuffer(b"".join(map(bytes_for, map(chr, range(0x80, 0x800)))), np.uint8)
        table[0x80:0xC0, 0xC2:0xE0] = wide.reshape(-1, 64, 2).swapaxes(0, 1)
        self._table = pa.array(table.view(np.uint16).ravel())

    def look_up(self, data: np.ndarray) -> np.ndarray:
        found = np.zeros(len(data) + 1, np.uint8)
        for start in 0, 1:
            pairs = np.append(data[start:], np.zeros((len(data) - start) % 2, np.uint8))
            # Arrow, unlike NumPy, takes 16-bit indexes without widening them first.
            both = to_numpy(self._table.take(pa.array(pairs.view("<u2")))).view(np.uint8)
            found[start : start + len(both)] |= both
        return found[:-1]


def _ranges(members: Mask) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(members, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _within(data: np.ndarray, ranges: list[tuple[int, int]]) -> Mask:
    if len(data) > _CACHED:
        found = np.empty(len(data), bool)
        for start in range(0, len(data), _CACHED):
            found[start : start + _CACHED] = _within(data[start : start + _CACHED], ranges)
        return found
    masks = (
        data == start if stop == start + 1 else data - np.uint8(start) < stop - start
        for start, stop in ranges
    )
    return reduce(operator.ior, masks) if ranges else np.zeros(len(data), bool)


def code_points(data: np.ndarray, firsts: Indexes) -> Indexes:
    """Of the characters of two or more bytes that begin at these places."""
    widths = WIDTHS.take(data[firsts])
    codes = (data[firsts] & (0x7F >> widths)).astype(np.int32)
    for position in range(1, int(widths.max(initial=0))):
        longer = codes << 6 | data.take(firsts + position, mode="clip") & 0x3F
        codes = np.where(position < widths, longer, codes)
    return np.asarray(codes)


def rows_with(texts: Texts, mask: Mask) -> Mask:
    """For each row, whether the mask is set on one of its bytes."""
    rows = np.zeros(texts.size, bool)
    if np.count_nonzero(mask) < texts.size // 4:
        rows[np.searchsorted(texts.bytes[0], np.flatnonzero(mask), "right") - 1] = True
    elif len(filled := np.flatnonzero(np.diff(texts.bytes[0]))):
        rows[filled] = np.logical_or.reduceat(mask, texts.bytes[0][filled])
    return rows


def non_ascii(texts: Texts) -> Mask | None:
    return None if texts.is_ascii else ~to_numpy(pc.string_is_ascii(texts.array))


def without(texts: Texts, data: np.ndarray, dropped: Mask) -> Texts:
    """The texts, with `data` for their bytes, less those that are dropped."""
    offsets = texts.bytes[0]
    kept = kept_bytes(data, ~dropped)
    return Texts.of(offsets - np.searchsorted(np.flatnonzero(dropped), offsets), kept)


def occurrences(texts: Texts, needle: bytes) -> Indexes:
    """The bytes at which it begins, whether or not it ends in the same row."""
    data = texts.bytes[1]
    # Its first and last bytes rule out nearly every place at the speed of memory.
    count = max(len(data) - len(needle) + 1, 0)
    places = np.flatnonzero((data[:count] == needle[0]) & (data[len(needle) - 1 :] == needle[-1]))
    return places[is_at(texts, needle, places)] if len(needle) > 2 and len(places) else places


def is_at(texts: Texts, needle: bytes, places: Indexes) -> Mask:
    """Whether it begins at these bytes. It may run on into the next row, or into zeros."""
    found = np.ones(len(places), bool)
    for start in range(0, len(needle), 8):
        part = needle[start : start + 8]
        words = texts.words[np.minimum(places + start, len(texts.bytes[1]))]
        words &= np.uint64((1 << 8 * len(part)) - 1)
        found &= words == np.uint64(int.from_bytes(part, "little"))
    return found
