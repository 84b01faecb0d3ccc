"""A merge of no known form, which is compiled as the function of a `map` over pairs of values."""

from typing import Any, NamedTuple


class OnPairs(NamedTuple):
    merge: Any
