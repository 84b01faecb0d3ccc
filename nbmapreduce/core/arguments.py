"""Checks of the arguments that users give."""

import operator
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError


def whole_number(value: Any, name: str, least: int) -> int:
    """`value` as an int. `name` is the parameter, for the error."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{name} is a whole number from {least} up, not {brief(value)}.")
    return operator.index(value)


def is_table(value: object) -> bool:
    """Iterating over one gives its columns, not its rows."""
    return hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns")
