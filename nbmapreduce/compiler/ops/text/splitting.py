"""Splitting text into words and fields."""

from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.containers import list_item
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.ops.text.characters import Characters
from nbmapreduce.compiler.vectors.lazy import Stored
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.spans import Spans
from nbmapreduce.compiler.vectors.vector import Constant, Indexes, Mask, Texts

_NOT_SPACE = Characters(lambda character: not character.isspace())
_WINDOW = 56  # bits that any eight bytes hold, from any bit of the first on
_ONE = np.uint64(1)


def run_bounds(texts: Texts, mask: Mask) -> tuple[Indexes, Indexes]:
    """Where each run of set bytes starts and ends. No run crosses from one row to the next."""
    offsets = texts.bytes[0].astype(np.intp)
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    starts, ends = padded[1:] > padded[:-1], padded[1:] < padded[:-1]
    starts[offsets], ends[offsets] = padded[1:].take(offsets), padded.take(offsets)
    return np.flatnonzero(starts), np.flatnonzero(ends)


def _first_in_rows(texts: Texts, places: Indexes) -> Indexes:
    """How many of these bytes, which are in order, come before each row. And how many there are."""
    offsets = texts.bytes[0]
    each, left = divmod(len(places), max(texts.size, 1))
    # For the rows of a table, a check is quicker than a search.
    is_even = each and not left and (places[::each] >= offsets[:-1]).all()
    if is_even and (places[each - 1 :: each] < offsets[1:]).all():
        return np.arange(0, len(places) + 1, each)
    return np.searchsorted(places, offsets)


def runs(texts: Texts, mask: Mask) -> Lists:
    starts, ends = run_bounds(texts, mask)
    return Lists.between(_first_in_rows(texts, starts), Spans(texts, starts, ends))


def between(texts: Texts, starts: Indexes, ends: Indexes) -> Lists:
    """The pieces that separators at these bytes leave, empty ones included."""
    offsets, firsts = texts.bytes[0], _first_in_rows(texts, starts) + np.arange(texts.size + 1)
    piece_starts, piece_ends = np.empty((2, firsts[-1]), np.int64)
    pieces = Lists.between(firsts, Spans(texts, piece_starts, piece_ends))
    piece_starts[firsts[:-1]], piece_ends[firsts[1:] - 1] = offsets[:-1], offsets[1:]
    before = np.repeat(np.arange(texts.size), pieces.lengths - 1) + np.arange(len(starts))
    piece_starts[1:][before], piece_ends[before] = ends, starts
    return pieces


@op("{}.split()", "str")
def split_words(texts: Texts) -> Outcome:
    return runs(texts, _NOT_SPACE.mask(texts))


@op("{}.split()[{}]", "str, =int")
def word_at(texts: Texts, index: int) -> Outcome:
    mask = _NOT_SPACE.mask(texts)
    if 0 <= index < _WINDOW // 8 and len(mask) > 8 * (index + 1) * texts.size:
        words, unfinished = _early_run(texts, mask, index)
        if np.count_nonzero(unfinished) <= texts.size // 16:
            return words, unfinished
    return list_item(runs(texts, mask), Constant(index, texts.size))


def _early_run(texts: Texts, mask: Mask, index: int) -> tuple[Spans, Mask]:
    """Each row's run of that number, and the rows in whose first bytes it does not end.

    Those bytes are the bits of one number, so the rest of a long row costs nothing.
    """
    offsets = texts.bytes[0].astype(np.intp)
    firsts, lengths = offsets[:-1], np.diff(offsets)
    packed = np.append(np.packbits(mask, bitorder="little"), np.zeros(8, np.uint8))
    bits = np.ndarray((len(packed) - 7,), "<u8", packed, strides=(1,))[firsts >> 3]
    bits >>= (firsts & 7).astype(np.uint64)
    bits &= (_ONE << np.minimum(lengths, _WINDOW).astype(np.uint64)) - _ONE
    edges = bits ^ (bits << _ONE)  # where runs start and end, by turns
    for _ in range(2 * index):
        edges &= edges - _ONE  # drops the lowest
    starts, ends = _lowest_bit(edges), _lowest_bit(edges & (edges - _ONE))
    unfinished = ends >= _WINDOW
    starts[unfinished] = ends[unfinished] = 0
    return Spans(texts, firsts + starts, firsts + ends), unfinished


def _lowest_bit(numbers: np.ndarray) -> np.ndarray:
    """Its position, or 64 if none is set."""
    return np.asarray(np.bitwise_count(~numbers & (numbers - _ONE)))


@op("{}.split({})", "str, =str")
def split_at(texts: Texts, separator: str) -> Outcome:
    if len(separator.encode()) != 1:
        return split_some(texts, separator, -1)
    found = np.flatnonzero(texts.bytes[1] == ord(separator))
    return between(texts, found, found + 1)


@op("{}.split({}, {})", "str, =str, =int")
def split_some(texts: Texts, separator: str, most: int, reverse: bool = False) -> Outcome:
    if not separator or most > 1000:  # Arrow reserves room for `most` pieces
        return None
    limit = most if most >= 0 else None
    return Stored(pc.split_pattern(texts.array, separator, max_splits=limit, reverse=reverse))


@op("{}.partition({})", "str, =str")
def partition(texts: Texts, separator: str) -> Outcome:
    if len(separator.encode()) != 1:
        return None
    offsets, data = texts.bytes
    found = np.append(np.flatnonzero(data == ord(separator)), len(data))
    start = np.minimum(found[np.searchsorted(found, offsets[:-1])], offsets[1:])
    bounds = offsets[:-1], start, np.minimum(start + 1, offsets[1:]), offsets[1:]
    return Records([Spans(texts, *ends) for ends in pairwise(bounds)], None, texts.size)


@op("{}.rsplit({}, {})", "str, =str, =int")
def split_from_end(texts: Texts, separator: str, most: int) -> Outcome:
    return split_some(texts, separator, most, reverse=True)
