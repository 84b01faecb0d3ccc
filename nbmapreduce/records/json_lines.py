"""Decoding many JSON texts at once, with exactly the values and errors of `json.loads`.

msgspec does the work. It refuses a few things that `json.loads` accepts (NaN, lone surrogates,
1e999), so a line that it refuses goes to `json.loads`, which also words every error.
"""

import functools
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from nbmapreduce.records import codec

MISSING: Any = msgspec.UNSET  # in a column: the line has no such key

Errors = dict[int, Exception]  # by position among the lines

_REFUSALS = msgspec.MsgspecError, ValueError, RecursionError
_decode = msgspec.json.Decoder().decode


def decode_lines(lines: Sequence[str]) -> tuple[list[Any], Errors]:
    """`json.loads` of each line, with None in the place of each line that has an error."""
    values, refused = _each(_decode, lines, None)
    errors: Errors = {}
    for row in refused:
        try:
            values[row] = json.loads(lines[row])
        except (ValueError, RecursionError) as error:
            errors[row] = error
    return values, errors


def decode_fields(
    lines: Sequence[str], fields: Sequence[str]
) -> tuple[dict[str, list[Any]], list[int]]:
    """A column per field, and the positions of the odd lines, which the columns leave MISSING.

    Every other line is an object that `json.loads` accepts. Give the odd ones to `decode_lines`.
    """
    try:
        projection = projection_of(tuple(fields))
    except ValueError:
        return {name: [MISSING] * len(lines) for name in fields}, list(range(len(lines)))
    objects, odd = projection.decode(lines)
    return {name: projection.column(objects, name) for name in fields}, odd


class Projection:
    """Decodes only some fields of JSON objects, and likewise of the objects in the `nested` ones.

    Raises ValueError for a name with a quote or a control character, which msgspec cannot take.
    """

    def __init__(self, fields: tuple[str, ...], nested: frozenset[str]) -> None:
        self.slots = {name: f"field{position}" for position, name in enumerate(fields)}
        self.inner = {name: projection_of(fields, nested - {name}) for name in nested}
        types = {name: inner.shape | None for name, inner in self.inner.items()}
        self.shape: Any = msgspec.defstruct(
            "Fields",
            [(slot, types.get(name, Any), MISSING) for name, slot in self.slots.items()],
            rename={slot: name for name, slot in self.slots.items()},
            gc=False,
        )

    @functools.cached_property
    def _decoder(self) -> Any:
        return msgspec.json.Decoder(self.shape)

    def decode(self, lines: Sequence[str]) -> tuple[list[Any], list[int]]:
        """An object for each line, and the positions of the odd lines, whose objects are blank."""
        objects, odd = _each(self._decoder.decode, lines, self.shape())
        for row in _with_huge_integers(lines):
            objects[row] = self.shape()
            odd.append(row)
        return objects, sorted(set(odd))

    def decode_regular(self, lines: pa.Array) -> list[Any] | None:
        """The same from Arrow, and quicker, but None if any line may be odd."""
        offsets = codec.text_offsets(lines)
        lengths, data = np.diff(offsets), np.frombuffer(lines.buffers()[2] or b"", np.uint8)
        if not lengths.all() or lengths.max() > (sys.get_int_max_str_digits() or sys.maxsize):
            return None
        # No JSON value holds `}{` outside a string, or a line break inside one. So no object runs
        # on into the next line, and if there are as many as lines, each line has one.
        if (data[offsets[:-1]] != ord("{")).any() or (data[offsets[1:] - 1] != ord("}")).any():
            return None
        import pyarrow.compute as pc  # slow to import, and a small job never needs it

        together = codec.list_array(np.array([0, len(lines)]), lines)
        text = pc.binary_join(together, codec.text_scalar("\n"))[0].as_buffer()
        try:
            objects: list[Any] = self._decoder.decode_lines(text)
        except _REFUSALS:
            return None
        return objects if len(objects) == len(lines) else None

    def column(self, objects: list[Any], name: str) -> list[Any]:
        return _reader(self.slots[name])(objects)


@functools.cache
def _reader(slot: str) -> Callable[[list[Any]], list[Any]]:
    """Twice as quick as `attrgetter`. The slot is a name of our own."""
    return eval(f"lambda objects: [each.{slot} for each in objects]")  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=64)
def projection_of(fields: tuple[str, ...], nested: frozenset[str] = frozenset()) -> Projection:
    return Projection(fields, nested)


def _each(
    decode: Callable[[str], Any], lines: Sequence[str], filler: Any
) -> tuple[list[Any], list[int]]:
    values: list[Any] = []
    refused = []
    remaining = map(decode, lines)
    while len(values) < len(lines):
        try:
            values.extend(remaining)
        except _REFUSALS:
            refused.append(len(values))
            values.append(filler)
    return values, refused


def _with_huge_integers(lines: Sequence[str]) -> list[int]:
    """Lines that may hold more digits than Python will parse, which skipping a field would hide."""
    limit = sys.get_int_max_str_digits()
    if not limit or max(map(len, lines), default=0) <= limit:
        return []
    zeroed, run = bytes.maketrans(b"123456789", b"0" * 9), b"0" * (limit + 1)
    return [
        row
        for row, line in enumerate(lines)
        if len(line) > limit and run in line.encode(errors="replace").translate(zeroed)
    ]
