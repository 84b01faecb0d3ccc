"""`Broadcast`: a captured value like any other, so `broadcast.value` compiles as a constant."""

from typing import Any, Generic, TypeVar

from nbmapreduce.records.copies.copying import copied

T = TypeVar("T")


class Broadcast(Generic[T]):
    def __init__(self, value: T) -> None:
        self.value = copied(value)  # as it is now, whatever becomes of the original

    def unpersist(self, blocking: bool = False) -> None:
        """Nothing: workers drop a value by themselves when no job or RDD needs it."""

    def destroy(self, blocking: bool = False) -> None:
        """Free the value. A function that refers to it cannot be sent from now on."""
        vars(self).clear()
        self.__class__ = DestroyedBroadcast


class DestroyedBroadcast(Broadcast[Any]):
    _refuse_capture = "It was destroyed. For a value that is needed again, call unpersist()."
