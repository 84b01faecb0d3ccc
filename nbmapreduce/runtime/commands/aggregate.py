"""Hadoop's `-reducer aggregate`: a key such as `LongValueSum:word` names its own reduction."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal

from nbmapreduce.core.errors import UsageError


def _double(number: float) -> str:
    """As Java prints it."""
    if number != number or abs(number) == float("inf"):
        return str(Decimal(number))
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    digits, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{digits if '.' in digits else digits + '.0'}E{int(exponent)}"


def _histogram(values: Iterable[bytes]) -> str:
    """How many values differ, then the least, median, most, mean and deviation of their counts."""
    totals: Counter[bytes] = Counter()
    for value in values:
        item, tab, count = value.rpartition(b"\t")
        totals[item if tab else value] += int(count) if tab else 1
    counts = sorted(totals.values())
    ranks = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    spread = statistics.fmean(counts), statistics.pstdev(counts)
    return "\t".join([*map(str, ranks), *map(_double, spread)])


AGGREGATORS: dict[str, Callable[[Iterable[bytes]], object]] = {
    "LongValueSum": lambda values: sum(map(int, values)),
    "LongValueMax": lambda values: max(map(int, values)),
    "LongValueMin": lambda values: min(map(int, values)),
    "DoubleValueSum": lambda values: _double(sum(map(float, values))),
    "StringValueMax": max,
    "StringValueMin": min,
    "UniqValueCount": lambda values: len(set(values)),
    "ValueHistogram": _histogram,
}
_IN_ANY_CASE = {name.lower().encode(): function for name, function in AGGREGATORS.items()}


def aggregate(group: tuple[bytes, Iterable[bytes]]) -> tuple[bytes, list[bytes]]:
    """The group under its key's own name, with the result as its one value."""
    key, values = group
    kind, colon, name = key.partition(b":")
    if not colon or kind.lower() not in _IN_ANY_CASE:
        raise UsageError(
            "With -reducer aggregate, the mapper prints lines such as LongValueSum:KEY<TAB>1. "
            f"Before the colon comes one of {', '.join(AGGREGATORS)}."
        )
    result = _IN_ANY_CASE[kind.lower()](values)
    return name, [result if isinstance(result, bytes) else str(result).encode()]
