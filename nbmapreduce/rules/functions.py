"""Arithmetic and aggregates, which SQLite calls back.

Its own operators would give wrong answers quietly: there, "a" + 1 is 1, 7 / 2 is 3, and an
integer that overflows becomes a float.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.rules.limits import MAX_TEXT
from nbmapreduce.rules.syntax import Value

OPERATORS = {"+": "plus", "-": "minus", "*": "times", "/": "divide", "%": "remainder"}


class BadValue(Exception):
    """A value that cannot be computed or stored. The catcher knows the rule."""


def storable(value: Value) -> Value:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise BadValue("An integer is too large: integers have 64 bits.")
    if isinstance(value, float) and not math.isfinite(value):
        raise BadValue("A number is too large: floats end near 1e308.")
    return value


def order(value: Value) -> tuple[int, Any]:
    """SQLite's order: null, then numbers, then text."""
    return (0, 0) if value is None else (2 if isinstance(value, str) else 1, value)


def check_numbers(name: str, values: tuple[Value, ...]) -> None:
    for value in values:
        if isinstance(value, str):
            raise BadValue(
                f"{name} needs numbers, and got the text {brief(value)}. "
                "Variables start with a capital letter, and text(X) turns a number into text."
            )


def _numeric(name: str, function: Callable[..., Value]) -> Callable[..., Value]:
    def call(*values: Value) -> Value:
        if None in values:
            return None
        check_numbers(name, values)
        try:
            return storable(function(*values))
        except ZeroDivisionError:
            # Not an error: SQLite may divide before it tests the rule's own `X != 0`.
            return None

    return call


_add_numbers = _numeric("+", operator.add)


def _plus(left: Value, right: Value) -> Value:
    if not (isinstance(left, str) and isinstance(right, str)):
        return _add_numbers(left, right)
    if len(left) + len(right) > MAX_TEXT:
        raise BadValue(f"+ made a text of more than {MAX_TEXT:,} characters, which is the limit.")
    return left + right


# The number of arguments, and the function.
FUNCTIONS: dict[str, tuple[int, Callable[..., Value]]] = {
    "plus": (2, _plus),
    "minus": (2, _numeric("-", operator.sub)),
    "times": (2, _numeric("*", operator.mul)),
    "divide": (2, _numeric("/", operator.truediv)),
    "remainder": (2, _numeric("%", operator.mod)),
    "abs": (1, _numeric("abs", abs)),
    "floor": (1, _numeric("floor", math.floor)),
    "ceil": (1, _numeric("ceil", math.ceil)),
    "least": (2, _numeric("least", min)),
    "greatest": (2, _numeric("greatest", max)),
    "text": (1, lambda value: None if value is None else str(value)),
}
TAKE_TEXT = ("plus", "text")


def _percentile(values: list[Any], percent: float) -> Any:
    """The nearest rank: the least value that `percent` of the values do not exceed."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def fold(name: str, values: list[Any], percent: float) -> Value:
    """One of `FOLDS` over a group's values, which are numbers."""
    if name == "sum":
        return storable(sum(values))
    if not values:
        return None
    return storable(sum(values) / len(values) if name == "avg" else _percentile(values, percent))


FOLDS = ("sum", "avg", "percentile")
AGGREGATES = ("count", "min", "max", *FOLDS)
