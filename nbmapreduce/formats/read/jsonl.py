"""JSON Lines: what `json.loads` gives for each line that is not blank."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from nbmapreduce.core.errors import InputError
from nbmapreduce.formats.files.hive import FolderColumns, folder_columns
from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.formats.files.splits import Cutter, Piece, Reader, whole
from nbmapreduce.formats.read.blocks import (
    BlockPosition,
    BlockStart,
    LineOrigin,
    finish_line,
    joined_blocks,
    parsed_limit,
    read_blocks,
    too_long,
)
from nbmapreduce.formats.read.text import Text, decoded_lines, ended_lines
from nbmapreduce.formats.tables.convert import dict_batch
from nbmapreduce.records import codec
from nbmapreduce.records.batch import FEW, Batch, Rows
from nbmapreduce.records.json_lines import MISSING, decode_fields, decode_lines
from nbmapreduce.records.ports import JobServices, Reading

# Well within what pickle can carry between processes, at Python's default recursion limit.
DEPTH_LIMIT = 200
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')
_ARRAY, _ARRAY_OF_OBJECTS = re.compile(rb"\s*\["), re.compile(rb"\s*\[\s*\{")
_OPEN_LINE = re.compile(rb"\s*([\[{]([^\r\n]{0,4000}[\[{])?|\[[^\r\n]{0,4000},)[ \t]*[\r\n]")
TOO_LONG_REMEDY = (
    "It would not fit in a task's memory. If it is or holds an array, stream that with read_json "
    "and its items=; otherwise give the cluster more memory."
)
NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


@dataclasses.dataclass(frozen=True)
class JsonLines(Reader):
    encoding: str

    def plan(
        self, files: Sequence[InputFile], cutter: Cutter, driver: JobServices
    ) -> tuple[Reader, list[Piece]]:
        extras = folder_columns(files)
        _, pieces = Text(self.encoding).plan(files, cutter, driver)
        return self, [piece._replace(detail=extras[piece.file.location]) for piece in pieces]

    def read(self, pieces: Sequence[Piece], reading: Reading) -> Iterator[Batch]:
        for extras, alike in itertools.groupby(pieces, attrgetter("detail")):
            yield from self._read(alike, extras, reading)

    def _read(
        self, pieces: Iterable[Piece], extras: FolderColumns, reading: Reading
    ) -> Iterator[Batch]:
        for data, position in joined_blocks(self._blocks(pieces, reading)):
            lines, numbers = decoded_lines(data, position, self.encoding, reading)
            refused: dict[int, str] = {}
            if max(map(len, lines), default=0) > DEPTH_LIMIT:
                refused = {row: line for row, line in enumerate(lines) if is_too_deep(line)}
            batch = None if refused or extras else _only_fields(lines, reading)
            if batch is None:
                records, numbers = _records(lines, numbers, refused, position, reading)
                add_folder_columns(records, extras)
                batch = Rows(records)
            if len(batch):
                yield batch.at(LineOrigin(position.path, position, numbers))

    def _blocks(
        self, pieces: Iterable[Piece], reading: Reading
    ) -> Iterator[tuple[bytes, BlockPosition]]:
        limit = parsed_limit()
        finish = functools.partial(finish_line, limit=limit)
        refusal = functools.partial(too_long, remedy=TOO_LONG_REMEDY, limit=limit)
        for piece in pieces:
            blocks = read_blocks(piece, self.encoding, reading.advance, finish, None, True, refusal)
            for data, position, _ in blocks:
                if not position.offset:
                    _refuse_document(data, piece.file, self.encoding)
                yield ended_lines(data, any_cr=True), position


def _refuse_document(data: bytes, file: InputFile, encoding: str) -> None:
    """Raises for a file that is one JSON array, or is laid out over many lines."""
    if _OPEN_LINE.match(data) or (_is_array_line(data, file) and _is_one_line(file, encoding)):
        raise InputError(
            f"{file.path} is a JSON document, not JSON Lines. Use read_json, which gives the "
            "items of an array. If it is one record on one ended line, name it .jsonl."
        )


def _is_array_line(data: bytes, file: InputFile) -> bool:
    """A part of JSON Lines may well hold one list, but its writer would have ended the line."""
    if file.format_suffix in (".jsonl", ".ndjson") and data.endswith(b"\n"):
        return False
    return bool((_ARRAY if file.format_suffix == ".json" else _ARRAY_OF_OBJECTS).match(data))


def _is_one_line(file: InputFile, encoding: str) -> bool:
    lines = 0
    for data, _, _ in read_blocks(whole(file), encoding, lambda size: None, cr_lines=True):
        lines += sum(1 for line in data.splitlines() if line.strip())
        if lines > 1:
            return False
    return True


def _only_fields(lines: list[str], reading: Reading) -> Batch | None:
    """The fields that the job uses, if every line is an object that has them all."""
    if reading.fields is None or len(lines) < FEW:
        return None
    columns, odd = decode_fields(lines, sorted(reading.fields))
    if odd:
        return None
    arrays = {}
    for name, values in columns.items():
        array = codec.encode_native(values) if reading.columnar else None
        if array is None and MISSING in values:
            return None
        arrays[name] = values if array is None else array
    return dict_batch(arrays, len(lines))


def _records(
    lines: list[str],
    numbers: Sequence[int],
    too_deep: dict[int, str],
    position: BlockStart,
    reading: Reading,
) -> tuple[list[Any], Sequence[int]]:
    shallow = (
        ["[" if row in too_deep else line for row, line in enumerate(lines)] if too_deep else lines
    )
    records, errors = decode_lines(shallow)
    if not errors:
        return records, numbers
    for row, error in sorted(errors.items()):
        if lines[row].strip():
            where = position.where(numbers[row])
            problem = _TOO_DEEP if row in too_deep else _not_json(error)
            reading.bad_record(InputError(f"{where}: {problem}"), lines[row], where)
    kept = [row for row in range(len(lines)) if row not in errors]
    return [records[row] for row in kept], [numbers[row] for row in kept]


_TOO_DEEP = (
    f"the JSON is nested deeper than the limit of {DEPTH_LIMIT} levels. "
    "Flatten it, or leave such lines out with skip_bad_records."
)


def _not_json(error: Exception) -> str:
    reason = (
        f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
    )
    return (
        f"the line is not JSON ({reason}). Correct it, or leave bad lines out with "
        "skip_bad_records. For a file that is one JSON document, use read_json."
    )


def is_too_deep(line: str) -> bool:
    if len(line) <= DEPTH_LIMIT or line.count("[") + line.count("{") <= DEPTH_LIMIT:
        return False
    brackets = np.frombuffer(
        _STRING.sub(b"", line.encode()).translate(None, NOT_BRACKETS), np.uint8
    )
    depth = 0
    for start in range(0, len(brackets), 1 << 16):
        some = brackets[start : start + (1 << 16)]
        depths = depth + np.cumsum(np.where((some == ord("[")) | (some == ord("{")), 1, -1))
        if depths.max() > DEPTH_LIMIT:
            return True
        depth = depths[-1]
    return False


def add_folder_columns(records: list[Any], extras: FolderColumns) -> None:
    for name, (_, value) in extras.items():
        for record in records:
            if type(record) is dict:
                record.setdefault(name, value)
