"""How one partition becomes a file of text or of JSON Lines, and what all writers share."""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import OutputError
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.files.compression import (
    COMPRESSION_SUFFIXES,
    check_compression,
    compressing,
)
from nbmapreduce.formats.tables.arrays import text_bytes, texts
from nbmapreduce.formats.write.cells import fill, holds_any, joined, lines_of, printed
from nbmapreduce.formats.write.printing import text_lines, to_json
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Batch, Column, Pairs, Rows
from nbmapreduce.records.codec import text_scalar

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
Written = Sequence[tuple[Opener, Any]]  # segments to read, each with its shape


@dataclasses.dataclass
class Notes:
    """What a task tells the commit about the records that it wrote."""

    records: int = 0
    empty_rows: int = 0  # of CSV, in which every cell is None
    guarded: Counter[str] = dataclasses.field(default_factory=Counter)  # cells, by column
    fields: dict[str, None] = dataclasses.field(default_factory=dict)  # seen, where names are given
    # For each column that names folders, its values: the name of the type, and the text.
    folder_values: dict[str, set[tuple[str, str]]] = dataclasses.field(default_factory=dict)
    # Only for the task itself: the Parquet columns that it has found to be worth a dictionary.
    repetitive: dict[object, list[str] | bool] = dataclasses.field(default_factory=dict)

    def add(self, other: "Notes") -> None:
        self.records += other.records
        self.empty_rows += other.empty_rows
        self.guarded += other.guarded
        self.fields |= other.fields
        for name, values in other.folder_values.items():
            self.folder_values.setdefault(name, set()).update(values)


class Writer(Protocol):
    """A format and its options.

    A table's columns are known only once every record has been seen. So a task writes a segment
    for each run of records that fit one shape, and a part that is not a single segment in the
    shape of the whole output is written again before the commit. An output of one file is one
    such part, made of every task's segments. Those already in its shape are only copied.
    """

    @property
    def suffix(self) -> str: ...

    def write(self, batches: Iterable[Batch], new_segment: Opener, notes: Notes) -> list[Any]:
        """Write the segments, and return the shape of each."""

    def common_shape(self, shapes: Sequence[Any]) -> Any: ...

    def merge(self, segments: Written, shape: Any, output: IO[bytes]) -> None: ...


def copy_segment(opener: Opener, output: IO[bytes]) -> None:
    """Each codec here reads its streams end to end as one, so none is decompressed."""
    with opener() as stream:
        shutil.copyfileobj(stream, output, MB)


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        around = text[max(error.start - 40, 0) : error.end + 40]
        raise OutputError(
            f"The text {brief(around)} has a lone surrogate, which UTF-8 cannot hold. "
            "Replace it, or use write_jsonl or save, which keep it."
        ) from None


@dataclasses.dataclass(frozen=True)
class TextWriter:
    """A line per record: its `str`, with tabs between the fields of a tuple."""

    compression: str | None = None

    def __post_init__(self) -> None:
        check_compression(self.compression, COMPRESSION_SUFFIXES)

    @property
    def suffix(self) -> str:
        return COMPRESSION_SUFFIXES[self.compression]

    def write(self, batches: Iterable[Batch], new_segment: Opener, notes: Notes) -> list[Any]:
        with new_segment() as stream, compressing(stream, self.compression) as output:
            for batch in filter(len, batches):
                output.write(self.lines(batch))
        return [None]

    def common_shape(self, shapes: Sequence[Any]) -> None:
        return None

    def merge(self, segments: Written, shape: Any, output: IO[bytes]) -> None:
        if not segments:  # an empty file is not valid in every codec
            with compressing(output, self.compression):
                pass
        for opener, _ in segments:
            copy_segment(opener, output)

    def lines(self, batch: Batch) -> Any:
        cells = _text_cells(batch)
        if cells is not None:
            return lines_of(cells, "\t")
        rows = batch.rows()
        kinds = set(map(type, rows))
        if kinds == {bytes}:
            return b"\n".join(rows) + b"\n"
        if any(issubclass(kind, bytes) for kind in kinds):
            lines = (row if isinstance(row, bytes) else encoded(text_lines([row])) for row in rows)
            return b"\n".join(lines) + b"\n"
        return encoded(("\n".join(rows) if kinds == {str} else text_lines(rows)) + "\n")


def _text_cells(batch: Batch) -> list[pa.Array] | None:
    array = None if isinstance(batch, Rows) else batch.native()
    if array is None:
        return None
    if array.type == pa.binary():  # joining checks no encoding, so bytes can pass as text
        array = array.view(pa.string())
    fields = array.flatten() if codec.is_tuple(array.type) and not array.null_count else [array]
    cells = list(map(printed, fields))
    return None if any(cell is None for cell in cells) else [fill(cell, "None") for cell in cells]


class JsonWriter(TextWriter):
    """A line of compact JSON per record."""

    @property
    def suffix(self) -> str:
        return ".jsonl" + super().suffix

    def lines(self, batch: Batch) -> Any:
        array = batch.native() if isinstance(batch, Column | Pairs) or len(batch) > 50 else None
        cells = None if array is None else _json_cells(array)
        if cells is not None:
            return lines_of([cells], "")
        # A lone surrogate becomes \udXXX, which is its escape in JSON too.
        return ("\n".join(map(to_json, batch.rows())) + "\n").encode(errors="backslashreplace")


def _json_cells(array: pa.Array) -> pa.Array | None:
    """What `to_json` gives for each value, or None if that takes Python."""
    kind = array.type
    if codec.is_opaque(kind):
        return None
    if pa.types.is_struct(kind) and kind.num_fields:
        cells = _json_fields(array)
    elif codec.is_list(kind):
        items = _json_cells(array.flatten())
        if items is None or array.null_count:
            return None
        offsets = pc.subtract(array.offsets, array.offsets[0])
        lists = type(array).from_arrays(offsets, items)
        cells = joined(["[", pc.binary_join(lists, text_scalar(",")), "]"])
    elif kind == pa.bool_():
        cells = array.cast(pa.string())
    elif (cells := printed(array)) is None:
        return None
    elif pa.types.is_floating(kind):
        if holds_any(cells, "n"):
            cells = pc.replace_substring(
                pc.replace_substring(cells, "nan", "NaN"), "inf", "Infinity"
            )
    elif pa.types.is_timestamp(kind):
        cells = _json_strings(pc.replace_substring(cells, " ", "T"))
    elif not pa.types.is_integer(kind):
        cells = _json_strings(cells)
    return None if cells is None else fill(cells, "null")


def _json_fields(array: pa.Array) -> pa.Array | None:
    is_tuple = codec.is_tuple(array.type)
    parts: list[pa.Array | str] = []
    for name, field in zip(array.type.names, array.flatten(), strict=True):
        cells = _json_cells(field)
        if cells is None:
            return None
        opening = "," if parts else "[" if is_tuple else "{"
        parts += [opening if is_tuple else f"{opening}{to_json(name)}:", cells]
    cells = joined([*parts, "]" if is_tuple else "}"])
    return pc.if_else(array.is_valid(), cells, text_scalar("null")) if array.null_count else cells


def _json_strings(array: pa.Array) -> pa.Array:
    cells = joined(['"', array, '"'])
    data = np.frombuffer(text_bytes(array), np.uint8)
    if not (len(data) and data.min() < 0x20) and not holds_any(array, '"\\'):
        return cells
    special = pc.match_substring_regex(array, r'["\\\x00-\x1f]')
    escaped = list(map(to_json, codec.decode(array.filter(special))))
    return pc.replace_with_mask(cells, special, texts(escaped))
