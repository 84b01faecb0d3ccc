"""How two collections of records differ, in any order and with a tolerance for floats."""

import dataclasses
import math
import numbers
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from nbmapreduce.core.brief import brief
from nbmapreduce.records.hashing import compared_fields
from nbmapreduce.records.order import order_key
from nbmapreduce.views.text import plural

SHOWN = 5
NEAR_ZERO = 1e-3  # of the tolerance: rounding leaves a sum near 0, where no ratio is small
# A record with no match is compared with all its neighbours. After this many, only with a few.
THOROUGH_MISSES = 20
_NUMBER, _NAN = object(), object()


@dataclasses.dataclass(frozen=True, eq=False)
class _Unhashable:
    value: Any

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Unhashable) and bool(self.value == other.value)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _shape(value: Any, found: list[Any]) -> Hashable:
    """The value without its finite numbers, which are appended to `found`."""
    value = _plain(value)
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Real | Decimal):
        if value != value or value in (math.inf, -math.inf):
            return _NAN if value != value else float(value)
        found.append(value)
        return _NUMBER
    if isinstance(value, tuple | list):
        return isinstance(value, tuple), *(_shape(item, found) for item in value)
    if isinstance(value, Mapping):
        return dict, _shape(sorted(value.items(), key=lambda item: order_key(item[0])), found)
    if isinstance(value, set | frozenset):
        return set, _shape(sorted(value, key=order_key), found)
    if dataclasses.is_dataclass(value) and (fields := compared_fields(value)) is not None:
        return type(value).__qualname__, _shape(fields, found)
    return value if isinstance(value, Hashable) else _Unhashable(value)


class _Entry(NamedTuple):
    numbers: list[Any]
    position: int


def _by_shape(records: Sequence[Any]) -> dict[Hashable, list[_Entry]]:
    shapes = defaultdict(list)
    for position, record in enumerate(records):
        found: list[Any] = []
        shapes[_shape(record, found)].append(_Entry(found, position))
    return shapes


@dataclasses.dataclass(frozen=True)
class Comparer:
    tolerance: float

    def _close(self, a: Any, b: Any) -> bool:
        if a == b or not (isinstance(a, float) or isinstance(b, float)):
            return bool(a == b)
        try:
            return math.isclose(a, b, rel_tol=self.tolerance, abs_tol=self.tolerance * NEAR_ZERO)
        except OverflowError:  # an int beyond every float
            return False

    def same(self, a: Any, b: Any) -> bool:
        left: list[Any] = []
        right: list[Any] = []
        return _shape(a, left) == _shape(b, right) and all(map(self._close, left, right))

    def unmatched(self, got: Sequence[Any], expected: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The records of each that have no partner in the other."""
        wanted = {shape: sorted(entries) for shape, entries in _by_shape(expected).items()}
        extra: list[int] = []
        for shape, entries in _by_shape(got).items():
            candidates = wanted.get(shape, [])
            for entry in sorted(entries, reverse=True):  # so that partners leave from the end
                partner = self._partner(entry, candidates, len(extra) < THOROUGH_MISSES)
                if partner is None:
                    extra.append(entry.position)
                else:
                    del candidates[partner]
        missing = sorted(entry.position for entries in wanted.values() for entry in entries)
        return [got[i] for i in sorted(extra)], [expected[i] for i in missing]

    def _partner(self, entry: _Entry, candidates: list[_Entry], thorough: bool) -> int | None:
        if not entry.numbers:
            return len(candidates) - 1 if candidates else None
        if candidates and all(map(self._close, entry.numbers, candidates[-1].numbers)):
            return len(candidates) - 1
        start = bisect_left(candidates, entry.numbers, key=attrgetter("numbers"))
        for side in (range(start, len(candidates)), range(start - 1, -1, -1)):
            for index in side if thorough else side[:SHOWN]:
                other = candidates[index].numbers
                if not self._close(entry.numbers[0], other[0]):
                    break
                if all(map(self._close, entry.numbers, other)):
                    return index
        return None

    def explain(self, got: Sequence[Any], expected: Sequence[Any], ordered: bool) -> list[str]:
        """Lines that say how they differ, if they do."""
        extra, missing = self.unmatched(got, expected)
        if extra or missing:
            sizes = f"Expected {plural(len(expected), 'record')} and got {len(got):,}."
            lines = [sizes] * (len(got) != len(expected)) + _listing(extra, missing, got)
            return lines + self._hidden_difference(extra, missing)
        for position, (a, b) in enumerate(zip(got, expected, strict=True) if ordered else ()):
            if not self.same(a, b):
                return [
                    "The records are right, but not their order: "
                    f"at position {position}, expected {brief(b)} and got {brief(a)}."
                ]
        return []

    def _hidden_difference(self, extra: list[Any], missing: list[Any]) -> list[str]:
        """Where two records differ that look alike once they are shortened."""
        shortened = {brief(record): record for record in extra}
        for wanted in missing[:SHOWN]:
            if (text := brief(wanted)) in shortened:
                return [self._first_difference(shortened[text], wanted)]
        return []

    def _first_difference(self, got: Any, wanted: Any, path: str = "record") -> str:
        got, wanted = _plain(got), _plain(wanted)
        if isinstance(got, Mapping) and isinstance(wanted, Mapping):
            if got.keys() != wanted.keys():
                return self._first_difference(set(got), set(wanted), f"{path}.keys()")
            for key in wanted:
                if not self.same(got[key], wanted[key]):
                    return self._first_difference(got[key], wanted[key], f"{path}[{brief(key)}]")
        if isinstance(got, Set) and isinstance(wanted, Set):
            extra, missing = self.unmatched(list(got), list(wanted))
            return f"In {path}, missing: {brief(missing)}; not expected: {brief(extra)}."
        if type(got) is type(wanted) and isinstance(got, tuple | list | str | bytes):
            common = min(len(got), len(wanted))
            at = next((i for i in range(common) if not self.same(got[i], wanted[i])), common)
            if at < common and isinstance(got, tuple | list):
                return self._first_difference(got[at], wanted[at], f"{path}[{at}]")
            if at:
                got, wanted, path = got[at:], wanted[at:], f"{path}[{at}:]"
        return f"At {path}, expected {brief(wanted)} and got {brief(got)}."


def _key(record: Any) -> Hashable | None:
    if not isinstance(record, tuple) or len(record) != 2:
        return None
    found: list[Any] = []
    return _shape(record[0], found), *found


def _listing(extra: list[Any], missing: list[Any], got: Sequence[Any]) -> list[str]:
    times, wanted = Counter(map(_key, got)), Counter(map(_key, missing))
    wrong = {key: record[1] for record in extra if (key := _key(record)) and times[key] == 1}
    wrong = {key: value for key, value in wrong.items() if wanted[key] == 1}
    values = [
        f"{brief(record[0])}: expected {brief(record[1])}, got {brief(wrong[key])}"
        for record in missing
        if (key := _key(record)) in wrong
    ]
    lines = section("Wrong values", values)
    for title, records in (("Missing", missing), ("Not expected", extra)):
        lines += section(title, [brief(r) for r in records if _key(r) not in wrong])
    repeated = next((r for r in extra if (key := _key(r)) and times[key] > 1 == wanted[key]), None)
    if repeated:
        lines.append(
            f"The key {brief(repeated[0])} is in {times[_key(repeated)]} records. "
            "Are its values brought together into one?"
        )
    elif extra and missing and not isinstance(extra[0], type(missing[0])):
        kinds = type(extra[0]).__name__, type(missing[0]).__name__
        lines.append(f"The records are of type {kinds[0]}, where {kinds[1]} is expected.")
    return lines


def section(title: str, items: list[str], shown: int = SHOWN) -> list[str]:
    more = [f"... and {len(items) - shown:,} more"] * (len(items) > shown)
    return [f"{title}:", *(f"  {item}" for item in items[:shown] + more)] if items else []
