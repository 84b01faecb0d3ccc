"""Whether two answers are the same, apart from rounding and from orders that mean nothing."""

import cmath
import dataclasses
import numbers
import sys
from collections import deque
from collections.abc import Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.records.hashing import compared_fields

ROUNDING = 1e-9  # relative to the answer, for 64-bit floats
CANCELLING = 1e-12  # relative to the input: a sum near 0 keeps the errors of its terms
VISIBLE = 1e-3  # a timestamp in one field must not excuse this much of a small number in another
_INEXACT = (float, complex, Decimal, np.inexact)
_NUMBERS = (numbers.Number, np.bool_)
_SEQUENCES = (list, tuple, deque)


def equal(left: Any, right: Any) -> bool:
    """Whether `==` says so. Arrays and tables give it another meaning."""
    try:
        same = left is right or left == right
    except Exception:
        return False
    return same is True or same is np.True_


@dataclasses.dataclass(frozen=True)
class Agreement:
    small: float  # among the numbers that went in
    largest: float

    def __call__(self, whole: Any, parts: Any, doubled: Any = None) -> bool:
        """`doubled` is the answer for all values given twice, which shows what an order means."""
        if equal(whole, parts):
            return True
        if isinstance(whole, _NUMBERS) and isinstance(parts, _NUMBERS):
            return self._numbers(whole, parts)
        if isinstance(whole, Mapping) and isinstance(parts, Mapping):
            return self._mappings(whole, parts, doubled if isinstance(doubled, Mapping) else {})
        if isinstance(whole, Set) and isinstance(parts, Set):
            return self._in_any_order(whole, parts)
        if isinstance(whole, _SEQUENCES) and isinstance(parts, _SEQUENCES):
            return self._sequences(whole, parts, doubled)
        if type(whole).__qualname__ != type(parts).__qualname__:
            return False
        if isinstance(whole, str):  # perhaps joined from a set
            repeats_vanish = isinstance(doubled, str) and len(doubled) == len(whole)
            return repeats_vanish and sorted(whole) == sorted(parts)
        if isinstance(whole, np.ndarray):
            return self._arrays(whole, parts, doubled)
        contents = _contents(whole)
        if contents is not None:
            return self(contents, _contents(parts), _contents(doubled))
        # With nothing to look into, only a plain "no" from an `==` of its own is a difference.
        return _inherits(whole, "__eq__") or (whole == parts) is not False

    def _numbers(self, left: Any, right: Any) -> bool:
        if not (isinstance(left, _INEXACT) or isinstance(right, _INEXACT)):
            return False
        relative, absolute = self._tolerances(left, right)
        left, right = complex(left), complex(right)
        if cmath.isinf(left) != cmath.isinf(right):  # an overflow is rounding too
            return True
        absolute = min(absolute, VISIBLE * max(abs(left), self.small))
        both_nan = cmath.isnan(left) and cmath.isnan(right)
        return both_nan or cmath.isclose(left, right, rel_tol=relative, abs_tol=absolute)

    def _tolerances(self, *values: Any) -> tuple[float, float]:
        kinds: list[Any] = [
            each.dtype for each in values if isinstance(each, np.ndarray | np.generic)
        ]
        step = max((float(np.finfo(kind).eps) for kind in kinds if kind.kind in "fc"), default=0)
        return max(ROUNDING, 32 * step), self.largest * max(CANCELLING, 32 * step)

    def _arrays(self, whole: np.ndarray, parts: np.ndarray, doubled: Any) -> bool:
        if whole.shape != parts.shape:
            return False
        kinds = {whole.dtype.kind, parts.dtype.kind}
        if kinds & set("OV"):
            doubled = doubled.tolist() if isinstance(doubled, np.ndarray) else None
            return self(whole.tolist(), parts.tolist(), doubled)
        if kinds & set("fc"):
            return np.allclose(whole, parts, *self._tolerances(whole, parts), equal_nan=True)
        return np.array_equal(whole, parts, equal_nan=kinds <= set("mM"))

    def _mappings(self, whole: Any, parts: Any, doubled: Any) -> bool:
        if whole.keys() != parts.keys():  # the keys may be floats, or compare by identity
            return self._in_any_order(whole.items(), parts.items())
        return all(self(value, parts[key], doubled.get(key)) for key, value in whole.items())

    def _sequences(self, whole: Any, parts: Any, doubled: Any) -> bool:
        if len(whole) != len(parts):
            return False
        if not isinstance(doubled, _SEQUENCES):
            return all(map(self, whole, parts))
        repeats_vanish = len(doubled) == len(whole)
        if all(map(self, whole, parts, doubled if repeats_vanish else [None] * len(whole))):
            return True
        # A sequence that keeps each value as it arrives has an order. A set's or a heap's has none.
        in_arrival_order = self([*whole, *whole], doubled)
        unordered = repeats_vanish or (_is_heap(whole) and not in_arrival_order)
        return unordered and self._in_any_order(whole, parts)

    def _in_any_order(self, left: Any, right: Any) -> bool:
        left, right = sorted(left, key=_rank), sorted(right, key=_rank)
        return len(left) == len(right) and all(map(self, left, right))


def _inherits(value: Any, method: str) -> bool:
    return getattr(type(value), method) is getattr(object, method)


def _is_heap(items: Any) -> bool:
    try:
        return not any(items[child] < items[(child - 1) // 2] for child in range(1, len(items)))
    except (TypeError, ValueError):
        return False


def _contents(value: Any) -> Any:
    """What a table or an instance holds, as plainer values. None if that cannot be seen."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(value, pandas.DataFrame):
        return dict(value.items())
    if pandas and isinstance(value, pandas.Series):
        value = value.sort_index() if value.index.is_unique else value  # as with a dict's keys
        return {"index": value.index.to_numpy(), "values": value.to_numpy()}
    if hasattr(value, "__array__"):
        return np.asarray(value)
    if dataclasses.is_dataclass(value) and (fields := compared_fields(value)) is not None:
        return dict(enumerate(fields))
    if isinstance(value, type) or not isinstance(value == value, bool):
        return None
    return object.__getstate__(value)


def _revealed(value: Any) -> Any:
    """With the attributes of an instance in place of its address."""
    if type(value) in (list, tuple):
        return type(value)(map(_revealed, value))
    return _contents(value) or value if _inherits(value, "__repr__") else value


def _rank(value: Any) -> str:
    return repr(_revealed(value))


def shown(value: Any) -> str:
    return " ".join(brief(_revealed(value)).split("\n"))
