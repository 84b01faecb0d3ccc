"""Splitting text into words and fields."""

from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from nbmapreduce.compiler.ops.characters import spans
from nbmapreduce.compiler.ops.table import Outcome, op
from nbmapreduce.compiler.vectors.lazy import Stored
from nbmapreduce.compiler.vectors.nested import Lists, Records
from nbmapreduce.compiler.vectors.vector import Indexes, Mask, Texts
from nbmapreduce.records.codec import to_numpy


def run_bounds(texts: Texts, mask: Mask) -> tuple[Indexes, Indexes]:
    """Where each run of set bytes starts and ends. No run crosses from one row to the next."""
    offsets = texts.bytes[0]
    padded = np.zeros(len(mask) + 2, bool)
    padded[1:-1] = mask
    starts, ends = padded[1:] > padded[:-1], padded[1:] < padded[:-1]
    starts[offsets], ends[offsets] = padded[offsets + 1], padded[offsets]
    return np.flatnonzero(starts), np.flatnonzero(ends)


def runs(texts: Texts, mask: Mask) -> Lists:
    offsets, data = texts.bytes
    starts, ends = run_bounds(texts, mask)
    return Lists.of(np.diff(np.searchsorted(starts, offsets)), spans(data, starts, ends))


def between(texts: Texts, starts: Indexes, ends: Indexes) -> Lists:
    """The pieces that separators at these bytes leave, empty ones included."""
    offsets, data = texts.bytes
    before = np.searchsorted(starts, offsets)
    firsts = before + np.arange(len(offsets))
    inner = np.ones(firsts[-1] + 1, bool)
    inner[firsts] = False
    piece_starts, piece_ends = np.empty((2, firsts[-1]), np.int32)
    piece_starts[firsts[:-1]], piece_starts[inner[:-1]] = offsets[:-1], ends
    piece_ends[firsts[1:] - 1], piece_ends[inner[1:]] = offsets[1:], starts
    return Lists.of(np.diff(firsts), spans(data, piece_starts, piece_ends))


@op("{}.split()", "str")
def split_words(texts: Texts) -> Outcome:
    # The quicker ASCII splitter does not know that the separators 0x1c to 0x1f are spaces.
    simple = texts.is_ascii and not (texts.bytes[1] - np.uint8(0x1C) < 4).any()
    lists = (pc.ascii_split_whitespace if simple else pc.utf8_split_whitespace)(texts.array)
    bounds, words = to_numpy(lists.offsets).astype(np.int64), Texts(lists.values)
    # Arrow gives an empty word for an empty line, and for a space at either end.
    filled = np.diff(words.bytes[0]) > 0
    if filled.all():
        return Lists.of(np.diff(bounds), words)
    kept = np.flatnonzero(filled)
    return Lists.of(np.diff(np.searchsorted(kept, bounds)), words.take(kept))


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
    return Records([spans(data, *ends) for ends in pairwise(bounds)], None, texts.size)


@op("{}.rsplit({}, {})", "str, =str, =int")
def split_from_end(texts: Texts, separator: str, most: int) -> Outcome:
    return split_some(texts, separator, most, reverse=True)
