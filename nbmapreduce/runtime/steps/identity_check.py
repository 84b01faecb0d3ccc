"""Refuses a record that a function would compare by identity with something that it captured.

Records and captured values travel as separate copies, so `node in vip` and `x is np.nan` would
always be false. `api/dataset/identity.py` finds such comparisons, and only their functions
are checked.
"""

from collections.abc import Callable, Iterator
from gc import get_referents
from itertools import islice
from typing import Any, NamedTuple

from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.copies.copying import KEPT
from nbmapreduce.records.long_lists import LongList
from nbmapreduce.runtime.reporting.failures import StepFailed

# Of an argument before the last. That is a key, or a merge's total, which may grow with each call.
LEADING_PARTS = 64


class Compared(NamedTuple):
    """A captured value that a function compares by identity."""

    name: str
    kind: type
    value: Any  # None if every instance of `kind` might be a copy of it

    def is_mistaken_for(self, part: Any) -> bool:
        if type(part) is not self.kind or part is self.value:
            return False
        if self.value is None:
            return True
        try:
            return bool(part == self.value or (part != part and self.value != self.value))
        except (TypeError, ValueError):  # as for arrays
            return False

    def refusal(self) -> UsageError:
        if self.value is None:
            advice = (
                f"Instances of {self.kind.__name__} have no __eq__. Compare a field such as an id, "
                "or make the class a @dataclass(frozen=True). For a marker, use object() or an Enum"
            )
        elif isinstance(self.value, float) and self.value != self.value:
            advice = "Test for NaN with math.isnan(x) or pd.isna(x)"
        else:
            advice = "Compare with ==. For a marker, use object() or an Enum"
        return UsageError(
            f"The function compares with `{self.name}` by identity, which would never match, since "
            f"a record holds a copy. {advice}."
        )


def checked_call(
    function: Callable[..., Any], compared: list[Compared], role: str, *arguments: Any
) -> Any:
    def checked(record: Any, limit: int | None = None) -> Any:
        for part in islice(_parts(record), limit):
            for each in compared:
                if each.is_mistaken_for(part):  # no fault of the record's, so never skipped
                    raise StepFailed(each.refusal(), role, record)
        return record

    *leading, last = arguments
    last = map(checked, last) if isinstance(last, Iterator) else checked(last)
    return function(*(checked(argument, LEADING_PARTS) for argument in leading), last)


def _parts(record: Any) -> Iterator[Any]:
    pending, seen = [record], set()
    for part in pending:
        yield part
        if isinstance(part, LongList):
            for item in part:
                yield from _parts(item)
        elif id(part) not in seen and not isinstance(part, KEPT):
            seen.add(id(part))
            pending += get_referents(part)
