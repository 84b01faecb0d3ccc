"""Dates, or datetimes in one time zone, as NumPy holds them."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from nbmapreduce.compiler.vectors.vector import Indexes, Vector
from nbmapreduce.records.codec import to_numpy

_TYPES = {"D": pa.date32(), **{unit: pa.timestamp(unit) for unit in ("s", "ms", "us")}}
_UNITS = {kind: unit for unit, kind in _TYPES.items()}
_FIRST, _BEYOND = np.datetime64("0001-01-01"), np.datetime64("10000-01-01")


class Times(Vector):
    stays_apart = True

    def __init__(self, values: np.ndarray, zone: datetime.tzinfo | None = None) -> None:
        self.values, self.zone, self.size = values, zone, len(values)  # as on the zone's clocks
        self._unit = np.datetime_data(values.dtype)[0]

    @classmethod
    def of(cls, array: pa.Array) -> "Times | None":
        """None unless it holds dates or naive datetimes that Python can."""
        if (unit := _UNITS.get(array.type)) is None:
            return None
        numbers = to_numpy(array.view(pa.int32() if unit == "D" else pa.int64()))
        values = numbers.astype(f"M8[{unit}]")
        return cls(values) if ((values >= _FIRST) & (values < _BEYOND)).all() else None

    @property
    def kind(self) -> type:
        return datetime.date if self._unit == "D" else datetime.datetime

    def objects(self) -> list[Any]:
        naive: list[Any] = self.values.tolist()
        if self.zone is None:
            return naive
        return [datetime.datetime.combine(each, each.time(), self.zone) for each in naive]

    def naive(self) -> pa.Array:
        numbers = self.values.astype(np.int32 if self._unit == "D" else np.int64)
        return pa.array(numbers).view(_TYPES[self._unit])

    def arrow(self) -> pa.Array | None:
        return self.naive() if self.zone is None else None

    def gather(self, rows: Indexes) -> Vector:
        return Times(self.values[rows], self.zone)
