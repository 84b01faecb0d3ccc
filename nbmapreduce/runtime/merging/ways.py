"""The answer for a key's values, in one go and in parts, as plain Python would compute it."""

import copy
from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import Any, Protocol

from nbmapreduce.closures import Closure
from nbmapreduce.plan.operators import CombinedReduce, Fold
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.order import order_key
from nbmapreduce.runtime.steps import contracts

MOST_RECORDS = 10_000  # that are taken from one call of a combiner or reducer

Load = Callable[[Closure | None], Any]


class EncodedReduce(CombinedReduce, frozen=True):
    """Its groups are shuffled encoded, and tried decoded: text would hide what is only rounding."""

    decoder: Step  # from a key and its values to those that the combiner and the reducer take


class Ways(Protocol):
    fault: str
    advice: str

    def in_one_go(self, key: Any, values: list[Any]) -> Any: ...

    def in_parts(self, key: Any, parts: list[list[Any]]) -> Any: ...


class Merging:
    fault = "The function is not associative"
    advice = (
        "Partial results are merged with each other, so either argument may stand for many "
        "values. To count, map each value to 1 and add. To average, add (sum, count) pairs and "
        "divide at the end. Or use aggregate_by_key(zero, step, merge), or group_by_key()."
    )

    def __init__(self, fold: Fold, load: Load) -> None:
        self._merge = load(fold.merge)

    def in_one_go(self, key: Any, values: list[Any]) -> Any:
        return reduce(self._merge, values)

    def in_parts(self, key: Any, parts: list[list[Any]]) -> Any:
        return reduce(self._merge, [self.in_one_go(key, part) for part in parts])


class Aggregating(Merging):
    fault = "The zero, step and merge do not fit together"
    advice = (
        "Every part starts from its own copy of zero, so zero must add nothing, like 0 or []: add "
        "a starting amount afterwards, with map_values. And merge(total, total) joins two totals, "
        "where step(total, value) takes one value: if step appends, merge must concatenate."
    )

    def __init__(self, fold: Fold, load: Load) -> None:
        super().__init__(fold, load)
        self._zero, self._step = load(fold.zero), load(fold.step)

    def in_one_go(self, key: Any, values: list[Any]) -> Any:
        return reduce(self._step, values, copy.deepcopy(self._zero))


class Combining:
    fault = "The combiner changes the reducer's answer"
    advice = (
        "A combiner may run any number of times, on any share of a key's values, its own output "
        "included. So it must yield values of the mapper's kind, and lose nothing that the reducer "
        "needs: to count, yield 1 and use sum(values), not len(values); for a mean, pass on "
        "(sum, count) and divide in the reducer. Or leave the combiner out."
    )

    def __init__(self, job: CombinedReduce, load: Load) -> None:
        self._combiner, self._reducer = load(job.combiner.function), load(job.reducer.function)
        self._rank = load(job.value_order.function) if job.value_order else None
        self._task_class = job.reducer.task_class

    def in_one_go(self, key: Any, values: list[Any]) -> Any:
        if rank := self._rank:
            values.sort(key=lambda value: order_key(rank(value)))
        reducer = self._reducer() if self._task_class else self._reducer
        records = _records(reducer(key, values))
        if self._task_class and hasattr(reducer, "close"):
            records += _records(reducer.close())
        return records

    def combined(self, key: Any, values: list[Any]) -> list[Any]:
        return [value for _, value in _records(self._combiner(key, values))]

    def in_parts(self, key: Any, parts: list[list[Any]]) -> Any:
        combined = [value for part in parts for value in self.combined(key, part)]
        return self.in_one_go(key, combined) if combined else []


def _records(result: Any) -> list[Any]:
    # Each is fixed as it is given, since the function may go on to change it.
    return list(map(copied, islice(contracts.yielded(result), MOST_RECORDS)))
