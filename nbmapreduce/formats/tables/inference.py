"""Arrow arrays for other programs to read, from Python values. Never a silent change of value."""

import dataclasses
import datetime
import decimal
import enum
import os
import sys
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.formats.tables.arrays import single
from nbmapreduce.records import codec

MAX_DEPTH = 30  # Arrow allows 64 levels, and a map takes two; this also ends a cyclic walk
_FAMILIES: list[tuple[Any, str]] = [
    (bool, "bool"),
    (int | float, "number"),
    (str, "text"),
    (bytes | bytearray, "bytes"),
    (datetime.datetime, "datetime"),
    (datetime.date, "date"),
    (datetime.timedelta, "duration"),
    (decimal.Decimal, "decimal"),
    (Mapping, "dict"),
    (tuple, "tuple"),
    (Sequence | set | frozenset | np.ndarray, "list"),
]


def position_names(count: int) -> list[str]:
    return [f"column_{position + 1}" for position in range(count)]


def distinct_names(header: Sequence[str]) -> list[str]:
    """A header's names, in which a missing one is `column_3` and a repeated one `name_2`."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    taken = set(header)
    for cell, default in zip(header, position_names(len(header)), strict=True):
        name = stem = cell or default
        while name in names or (name != cell and name in taken):
            repeats[stem] = repeats.get(stem, 1) + 1
            name = f"{stem}_{repeats[stem]}"
        names[name] = None
    return list(names)


def named_fields(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, named tuple or dataclass."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def union_of_fields(rows: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def to_array(values: Sequence[Any], column: str, depth: int = 0) -> pa.Array:
    """Tuples of one length keep the codec's field names, until `schemas.exported` replaces them."""
    if depth > MAX_DEPTH:
        raise UsageError(f"The column {column!r} is nested more than {MAX_DEPTH} levels deep.")
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) > 1 or not kinds <= codec.SCALAR_TYPES.keys():
        numpy_numbers = len(kinds) == 1 and issubclass(next(iter(kinds)), np.number)
        values = values if numpy_numbers else list(map(plain_value, missing_as_none(values)))
        kinds = set(map(type, values)) - {type(None)}
    families = set(map(_family, kinds))
    if families == {"tuple", "list"}:
        families = {"list"}
    if families == {"number", "decimal"} and not any(issubclass(kind, float) for kind in kinds):
        families = {"decimal"}  # Arrow would leave no room for the digits of the ints
        values = [decimal.Decimal(value) if isinstance(value, int) else value for value in values]
    if len(families) > 1:
        raise mixed(column, " and ".join(sorted(kind.__name__ for kind in kinds)))
    family = families.pop() if families else None
    if family == "datetime" and len({v.tzinfo is None for v in values if v is not None}) > 1:
        raise mixed(column, "times with and without a zone")
    if family == "time" and any(getattr(value, "tzinfo", None) for value in values):
        raise UsageError(
            f"The column {column!r} has a time of day with a zone, which a table cannot hold. "
            "Convert it first, for example with str."
        )
    try:
        if family in ("dict", "tuple", "list"):
            return _nested(family, values, column, depth + 1)
        if kinds == {int}:
            return _integers(values)
        if family in ("datetime", "duration") and kinds - {datetime.datetime, datetime.timedelta}:
            return _pandas_times(values)
        return single(pa.array(values))
    except (pa.ArrowException, OverflowError, UnicodeEncodeError) as error:
        raise UsageError(
            f"The column {column!r} has a value that a table cannot hold exactly: "
            f"{brief(str(error))}. Convert it first, for example with str."
        ) from None


def missing_types() -> set[type]:
    """Those of pandas' NaT and NA. No record holds one unless pandas has been imported."""
    pandas = sys.modules.get("pandas")
    return {type(getattr(pandas, name)) for name in ("NaT", "NA") if hasattr(pandas, name)}


def missing_as_none(values: Sequence[Any]) -> Sequence[Any]:
    missing = missing_types()
    if not missing or missing.isdisjoint(codec.types_of(values)):
        return values
    return [None if type(value) in missing else value for value in values]


def plain_value(value: Any) -> Any:
    if type(value) in codec.SCALAR_TYPES or value is None:
        return value
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    fields = named_fields(value)
    return value if fields is None else fields


def _family(kind: type) -> str:
    return next((name for base, name in _FAMILIES if issubclass(kind, base)), kind.__name__)


def _integers(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.int64())
    except OverflowError:
        return pa.array([None if value is None else decimal.Decimal(value) for value in values])


def _pandas_times(values: Sequence[Any]) -> pa.Array:
    """In nanoseconds if any has them, since Arrow by itself would cut them to microseconds."""
    array = single(pa.array(values))
    if not any(getattr(v, "nanosecond", 0) or getattr(v, "nanoseconds", 0) for v in values):
        return array
    is_moment = pa.types.is_timestamp(array.type)
    return pa.array(values, pa.timestamp("ns", array.type.tz) if is_moment else pa.duration("ns"))


def _nested(family: str, values: Sequence[Any], column: str, depth: int) -> pa.Array:
    missing = pa.array([value is None for value in values], pa.bool_())
    mask = missing if missing.true_count else None
    widths = {len(value) for value in values if value is not None} if family == "tuple" else ()
    if len(widths) == 1 and (width := max(widths)):
        places = zip(
            *((None,) * width if value is None else value for value in values), strict=True
        )
        names = (f"{column}.{name}" for name in position_names(width))
        return codec.tuple_array(list(map(to_array, places, names, [depth] * width)), mask)
    present: list[Any] = [
        ({} if family == "dict" else ()) if value is None else value for value in values
    ]
    items = list(chain.from_iterable(present))
    if family == "dict" and set(map(type, items)) <= {str}:
        fields = union_of_fields(present)
        if not fields:
            return pa.array(values, pa.struct([]))
        arrays = [to_array(field, f"{column}.{name}", depth) for name, field in fields.items()]
        return pa.StructArray.from_arrays(arrays, names=list(fields), mask=mask)
    offsets = pa.array(np.cumsum([0, *map(len, present)]), pa.int32())
    if family != "dict":
        return pa.ListArray.from_arrays(offsets, to_array(items, column, depth), mask=mask)
    entries = [entry for value in values if value is not None for entry in value.values()]
    keys = to_array(items, column, depth)
    if keys.null_count:
        raise UsageError(f"The column {column!r} has a dict with None as a key.")
    return pa.MapArray.from_arrays(offsets, keys, to_array(entries, column, depth), mask=mask)


def mixed(column: str, kinds: str) -> UsageError:
    return UsageError(
        f"The column {column!r} mixes {kinds}, but a table's column has one type. "
        "Convert its values first, for example with str."
    )
