"""Columns as text, by Arrow's kernels, and exactly as Python would print them."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.formats.tables.arrays import text_bytes, texts
from nbmapreduce.records import codec
from nbmapreduce.records.codec import text_scalar


def joined(parts: Sequence[pa.Array | str]) -> pa.Array:
    """The parts end to end, row by row. A null in any part gives a null."""
    arguments = [text_scalar(part) if isinstance(part, str) else part for part in parts]
    return pc.binary_join_element_wise(*arguments, text_scalar(""))


def lines_of(cells: Sequence[pa.Array], separator: str) -> pa.Buffer:
    """A line per row, from columns without nulls."""
    parts: list[pa.Array | str] = [part for cell in cells for part in (cell, separator)]
    return text_bytes(joined([*parts[:-1], "\n"]))


def fill(cells: pa.Array, text: str) -> pa.Array:
    return pc.coalesce(cells, text_scalar(text)) if cells.null_count else cells


def holds_any(cells: pa.Array, characters: str) -> bool:
    """Whether some cell may hold one of these characters, at the speed of memory."""
    data = text_bytes(cells).to_pybytes()
    return any(character.encode() in data for character in characters)


def starts_with_any(cells: pa.Array, characters: str) -> bool:
    """Whether some cell may start with one of these ASCII characters."""
    data, offsets = np.frombuffer(text_bytes(cells), np.uint8), codec.text_offsets(cells)
    if not len(data):
        return False
    firsts = data.take(offsets[:-1] - offsets[0], mode="clip").tobytes()
    return any(character.encode() in firsts for character in characters)


def printed(array: pa.Array) -> pa.Array | None:
    """`str` of each value, leaving nulls as they are, or None if that takes Python."""
    kind = array.type
    if kind == pa.string():
        return array
    if pa.types.is_integer(kind) or kind in (pa.large_string(), pa.null(), pa.date32()):
        return array.cast(pa.string())
    if kind == pa.bool_():
        return pc.if_else(array, text_scalar("True"), text_scalar("False"))
    if kind in (pa.float64(), pa.float32()):
        return _floats(array.cast(pa.float64()))
    if kind in (pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("us")):  # without a zone
        return pc.replace_substring(array.cast(pa.timestamp("us")).cast(pa.string()), ".000000", "")
    return None


def _floats(array: pa.Array) -> pa.Array:
    # Both print the shortest digits, but Arrow drops ".0", and turns to exponents at other sizes.
    cells = array.cast(pa.string())
    pointed = pc.match_substring(cells, ".")
    if pointed.false_count:
        cells = pc.if_else(pointed, cells, joined([cells, ".0"]))
    tests = [pc.match_substring(cells, mark) for mark in "en" if holds_any(cells, mark)]
    tests += [pc.starts_with(cells, "0.0000"), pc.starts_with(cells, "-0.0000")]
    unlike = functools.reduce(pc.or_, tests)
    if not unlike.true_count:
        return cells
    reprs = list(map(repr, codec.decode(array.filter(unlike))))
    return pc.replace_with_mask(cells, unlike, texts(reprs))
