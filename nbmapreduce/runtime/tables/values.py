"""Which single values `describe` and `histogram` take as missing, and which as numbers."""

import datetime
import math
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from nbmapreduce.formats.tables.inference import missing_as_none
from nbmapreduce.records.hashing import plain_scalar

_PYTHON_UNITS = {"W", "D", "h", "m", "s", "ms", "us"}


def with_gaps_as_none(values: list[Any]) -> list[Any]:
    """With None for NaN of any kind of number, for NaT, and for pandas' NA."""
    return [None if _is_nan(value) else value for value in missing_as_none(values)]


def _is_nan(value: Any) -> bool:
    if isinstance(value, Decimal):
        return value.is_nan()  # a signalling one raises when it is compared
    return isinstance(value, float | complex | np.generic) and bool(value != value)


def is_number(kind: type) -> bool:
    """NumPy counts a timedelta64 among the integers, though 1 may be a day or a nanosecond."""
    return issubclass(kind, Real | Decimal | np.bool_) and not issubclass(kind, np.timedelta64)


def as_float(number: Any) -> float | None:
    """None for a finite number that is too large for a float."""
    try:
        rounded = float(number)
    except OverflowError:
        return None
    return None if math.isinf(rounded) and rounded != number else rounded


def built_in(value: np.generic) -> Any:
    """The same value as one of Python's, or else as it is: a `timedelta` has no nanoseconds."""
    if not isinstance(value, np.datetime64 | np.timedelta64):
        return value.item()
    unit, _ = np.datetime_data(value.dtype)
    if unit not in _PYTHON_UNITS and not (unit in "YM" and isinstance(value, np.datetime64)):
        return value
    plain = plain_scalar(value)
    fits = isinstance(plain, datetime.datetime | datetime.timedelta)
    return plain if fits and type(value)(plain).astype(value.dtype) == value else value
