"""`Broadcast`: a captured value like any other, so `broadcast.value` compiles as a constant."""

from typing import Any, Generic, TypeVar

from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.copies.copying import copied

T = TypeVar("T")


class Broadcast(Generic[T]):
    def __init__(self, value: T) -> None:
        self.value = copied(value)  # as it is now, whatever becomes of the original

    def unpersist(self, blocking: bool = False) -> None:
        """Nothing: workers keep a value only while a job needs it."""

    def destroy(self, blocking: bool = False) -> None:
        """Free the value. A function that refers to it cannot be sent from now on."""
        vars(self).pop("value", None)

    def __getstate__(self) -> dict[str, Any]:
        if "value" not in vars(self):
            raise UsageError("This broadcast was destroyed. To use it again, call unpersist().")
        return vars(self)
