"""Lets a trace watch the records inside a task that runs in its own thread."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Literal, TypeVar

from nbmapreduce.records.batch import Batch

# "head": as read, or as grouped. "mapped": after the operators. "combined": ready to partition.
Point = Literal["head", "mapped", "combined"]
B = TypeVar("B", bound=Batch)

observer: ContextVar[Callable[[Point, Batch], None] | None] = ContextVar("observer", default=None)


def observed(point: Point, batches: Iterable[B]) -> Iterator[B]:
    observe = observer.get()
    if observe is None:
        return iter(batches)

    def passing(batch: B) -> B:
        observe(point, batch)
        return batch

    return map(passing, batches)
