"""Record-by-record steps: the part of a plan that the compiler can speed up."""

import dataclasses
from typing import Any, Literal

from nbmapreduce.closures import Closure

Kind = Literal[
    "map",  # f(record) gives a record
    "flat_map",  # f(record) gives an iterable of records
    "filter",  # keep the record if f(record) is true
    "map_values",  # (key, f(value))
    "flat_map_values",  # (key, v) for v in f(value)
    "key_by",  # (f(record), record)
    "keys",  # no function
    "values",  # no function
    "mapper",  # f(record) yields records; returning a list, an iterator or None will do
    "pair_mapper",  # the same with f(key, value); reducers and combiners are such steps too
    "path_mapper",  # the same with f(batch.origin.path, line)
]
TAKES_PAIRS = frozenset(["map_values", "flat_map_values", "keys", "values", "pair_mapper"])
EXPANDS = frozenset(["flat_map", "flat_map_values", "mapper", "pair_mapper", "path_mapper"])


@dataclasses.dataclass(frozen=True)
class Allowance:
    """One `skip_bad_records` call."""

    id: str
    limit: int


@dataclasses.dataclass(frozen=True)
class Step:
    kind: Kind
    label: str  # for people: "map(<lambda>)", "reducer"
    function: Closure | None = None
    analysis: Any = None  # from `compiler.analyse`; picklable, and opaque to the plan
    task_class: bool = False  # the function is a class whose instances are called
    emits_pairs: bool = False  # a record that is not a pair is an error of this step
    reduces: bool = False  # its input is (key, values), and returning [key, total] is a slip
    allowance: Allowance | None = None
    # The one aggregate through which a combiner reads its values, if that is all it does with them.
    aggregate: Literal["add", "min", "max"] | None = None

    @property
    def pure(self) -> bool:
        """Whether it is proven to have no side effects."""
        return self.function is None or bool(self.analysis and self.analysis.pure)
