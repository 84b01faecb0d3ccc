"""`Accumulator`: a total that functions add to, and that only the notebook reads."""

import itertools
import threading
from typing import Any, Generic, Self, TypeVar

from nbmapreduce.core.accumulation import Ledger, accumulate
from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import pickling

T = TypeVar("T")

_numbers = itertools.count()
_merging = threading.Lock()


class AccumulatorParam(Generic[T]):
    """Subclass it to accumulate values of any type."""

    def zero(self, value: T) -> T:
        """What a task starts from, of the same shape as `value`."""
        raise NotImplementedError

    def addInPlace(self, value1: T, value2: T) -> T:
        """The two together. It may change `value1`."""
        raise NotImplementedError


class AddingAccumulatorParam(AccumulatorParam[Any]):
    def __init__(self, zero_value: Any) -> None:
        self.zero_value = zero_value

    def zero(self, value: Any) -> Any:
        return self.zero_value

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        value1 += value2
        return value1


class Accumulator(Generic[T]):
    def __init__(self, value: T, accum_param: AccumulatorParam[T] | None = None) -> None:
        if accum_param is None:
            kind = next((each for each in (int, float, complex) if isinstance(value, each)), None)
            if kind is None:
                raise TypeError(
                    f"No default accumulator param for type {type(value)}. "
                    "Give an AccumulatorParam, with zero and addInPlace."
                )
            accum_param = AddingAccumulatorParam(kind())
        self.aid, self.accum_param = next(_numbers), accum_param
        self._name, self._zero = str(self.aid), accum_param.zero(value)
        self._ledger: Ledger | None = Ledger(self._name, value, accum_param)

    def add(self, term: T) -> None:
        accumulate(self._name, self.accum_param, self._zero, term)

    def __iadd__(self, term: T) -> Self:
        self.add(term)
        return self

    @property
    def value(self) -> T:
        """The total so far. Each task counts once, however often it ran."""
        total: T = self._merged().total
        return total

    @value.setter
    def value(self, value: T) -> None:
        self._merged().total = value

    def _merged(self) -> Ledger:
        if (ledger := self._ledger) is None or running_task.get():
            raise UsageError(
                "An accumulator's value cannot be used inside a task, which sees only its own "
                "share. Read it after the action, or into a variable before it."
            )
        with _merging:
            for totals in list(ledger.unmerged.values()):
                for task in sorted(totals):  # so that the order of finishing does not matter
                    part = pickling.loads(totals.pop(task))
                    ledger.total = self.accum_param.addInPlace(ledger.total, part)
        return ledger

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ledger": None}

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"Accumulator<id={self.aid}, value={self._ledger and self.value}>"
