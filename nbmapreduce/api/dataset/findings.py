"""What the compiler has found out about a function, kept for the next step that captures the same.

Loops and cells that are run again declare equal functions over and over. Two captures with the
same bytes give a task the same function, so what holds for one holds for the other.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from nbmapreduce.settings.step import Declared

MOST_KEPT = 256
_UNKNOWN: Any = object()

T = TypeVar("T")

_findings: OrderedDict[Hashable, Any] = OrderedDict()  # the latest last


def found(closure: Declared, question: Hashable, find: Callable[[], T]) -> T:
    """`find()`, unless that question has been answered for an equal capture."""
    setup = tuple(blob.id for blob in closure.setup)
    key = question, closure.id, setup, tuple(closure.settings.module_values.items())
    answer: T = _findings.pop(key, _UNKNOWN)
    if answer is _UNKNOWN:
        answer = find()
    if not getattr(answer, "classes", ()):  # which would be kept alive, with all that they hold
        _findings[key] = answer
    if len(_findings) > MOST_KEPT:
        _findings.popitem(last=False)
    return answer
