"""Python values as text for a file, with nothing left out as it would be on a screen."""

import datetime
import decimal
import enum
import json
import os
import sys
import uuid
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import OutputError
from nbmapreduce.formats.tables.inference import missing_types, named_fields
from nbmapreduce.records.codec import types_of

_PLAIN = frozenset([str, int, float, bool, type(None)])
# The protocols by which an object says that it is an array or a table.
_ARRAY_PROTOCOLS = ("__array__", "__array_priority__", "__arrow_c_stream__")


def in_full() -> AbstractContextManager[Any]:
    """Makes NumPy print every digit of every item, however deep in a record an array is."""
    return np.printoptions(threshold=sys.maxsize, linewidth=sys.maxsize, floatmode="unique")


def text_lines(records: Sequence[Any]) -> str:
    """Each record's `str`, with tabs between the fields of a tuple, and LFs between records."""
    with in_full():
        # Nearly always `str` is all that is needed, which the text of the whole batch then shows.
        if not _has_arrays(records[:1]):
            text = "\n".join(
                ["\t".join(map(str, r)) if isinstance(r, tuple) else str(r) for r in records]
            )
            if not _may_be_preview(text, len(records)) and not (
                "[" in text and _has_arrays(records)
            ):
                return text
        return "\n".join(
            "\t".join(map(_printed, r)) if isinstance(r, tuple) else _printed(r) for r in records
        )


def _has_arrays(records: Sequence[Any]) -> bool:
    kinds = types_of(records)
    if any(issubclass(kind, tuple) for kind in kinds):
        tuples = records if len(kinds) == 1 else [r for r in records if isinstance(r, tuple)]
        kinds |= set(map(type, chain.from_iterable(tuples)))
    return np.ndarray in kinds


def _may_be_preview(text: str, lines: int = 1) -> bool:
    return text.count("\n") >= lines or "..." in text or "\u2026" in text


def cell_text(value: Any, holder: str) -> str:
    """For one cell of a table, in which containers become JSON. Call it `in_full`."""
    if type(value) in _PLAIN:
        return str(value)
    if isinstance(value, bytes | bytearray):
        raise OutputError(f"{holder} holds text, not bytes. Decode them, or use write_parquet.")
    if isinstance(value, list | tuple | dict | set) or type(value) is np.ndarray:
        return to_json(value)
    return _printed(value)


def _printed(value: Any) -> str:
    if type(value) is str:
        return value
    text = str(_listed(value) if type(value) is np.ndarray else value)
    if _may_be_preview(text):
        _refuse_previews(value, set())
    return text


def _refuse_previews(value: Any, seen: set[int]) -> None:
    """A DataFrame and its like print a preview, in which rows are left out and numbers rounded."""
    kind = type(value)
    if kind in _PLAIN or id(value) in seen or isinstance(value, np.ndarray | np.generic):
        return
    seen.add(id(value))
    if any(hasattr(kind, name) for name in _ARRAY_PROTOCOLS):
        raise OutputError(
            f"A record holds a {kind.__name__}, whose text is only a preview. Turn it into lists "
            'first, or into rows, as flat_map(lambda frame: frame.to_dict("records")) does for '
            "pandas."
        )
    fields = named_fields(value)
    if fields is not None or isinstance(value, list | tuple):
        for item in value if fields is None else fields.values():
            _refuse_previews(item, seen)


def _listed(array: np.ndarray | np.generic) -> Any:
    # `tolist` gives times in nanoseconds as bare ints.
    is_nanoseconds = array.dtype.kind in "mM" and array.dtype.name.endswith("[ns]")
    return (array.astype(str) if is_nanoseconds else array).tolist()


def _jsonable(value: Any) -> Any:
    # NaT, which is a datetime, differs from itself.
    if isinstance(value, datetime.date | datetime.time) and value == value:
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID | os.PathLike):
        return str(value)
    if isinstance(value, np.generic | np.ndarray):
        return _listed(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if (fields := named_fields(value)) is not None:
        return dict(fields)
    if type(value) in missing_types():
        return None
    raise TypeError(f"JSON has no {type(value).__name__}")


_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_jsonable)


def to_json(record: Any) -> str:
    try:
        return _encoder.encode(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise OutputError(
            f"Cannot write {brief(record)} as JSON: {error}. Convert it first, or use save."
        ) from None
