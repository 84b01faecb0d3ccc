"""Columns from Hive-style `key=value` folders."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from nbmapreduce.formats.files.paths import InputFile
from nbmapreduce.records import codec

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

# For each column, its type and this file's value.
FolderColumns = Mapping[str, tuple[type, Any]]
FolderValues = tuple[type, Sequence[Any]]


def inferred_values(name: str, cells: list[str]) -> FolderValues:
    """Ints, if no value loses anything by that."""
    return (int, list(map(int, cells))) if all(map(_INTEGER.fullmatch, cells)) else (str, cells)


def folder_columns(
    files: Sequence[InputFile], convert: Callable[[str, list[str]], FolderValues] = inferred_values
) -> dict[str, FolderColumns]:
    """By each file's location. `convert` is given a column's name and its distinct values."""
    found = {folders: _pairs(folders) for folders in dict.fromkeys(f.folders for f in files)}
    typed: dict[tuple[str, ...], dict[str, tuple[type, Any]]] = {folders: {} for folders in found}
    for name in dict.fromkeys(name for pairs in found.values() for name in pairs):
        cells = [pairs.get(name) for pairs in found.values()]
        distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
        kind, values = convert(name, distinct)
        value_of: dict[str | None, Any] = dict(zip(distinct, values, strict=True))
        for columns, cell in zip(typed.values(), cells, strict=True):
            columns[name] = kind, value_of.get(cell)
    return {file.location: typed[file.folders] for file in files}


def _pairs(folders: Sequence[str]) -> dict[str, str | None]:
    parts = (folder.partition("=") for folder in folders)
    return {
        unquote(name): None if value == NULL_FOLDER else unquote(value)
        for name, equals, value in parts
        if name and equals
    }


def repeated(kind: type, value: Any, count: int) -> pa.Array | list[Any]:
    if kind not in codec.SCALAR_TYPES:
        return [value] * count
    return pa.repeat(pa.scalar(value, codec.SCALAR_TYPES[kind]), count)
