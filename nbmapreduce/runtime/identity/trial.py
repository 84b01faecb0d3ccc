"""Calls a function with an object and with its copy, and refuses it if the answers differ."""

import io
import pickle
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

from nbmapreduce import closures
from nbmapreduce.closures.scope import in_notebook
from nbmapreduce.core.effects import Blocked, confined
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.event_loop import settled
from nbmapreduce.records import pickling
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.long_lists import LongList
from nbmapreduce.runtime.agreement import Agreement, equal, shown
from nbmapreduce.runtime.reporting.failures import USER_ERRORS, StepFailed
from nbmapreduce.settings.reach import is_individual, reach_of

CALLS = 16  # once a task has made this many for a function, it starts no further trial
MOST_ORIGINALS, MOST_ITEMS = 48, 256
_agree = Agreement(0, 0)


class Suspicion(NamedTuple):
    parts: list[Any]  # of the arguments
    # With these classes' methods, the function holds the originals. None: the parts were one.
    classes: frozenset[type] | None


def may_be(part: Any, original: Any) -> bool:
    """Whether it may be a copy. An instance may have been changed since, so any of its class is."""
    if type(part) is not type(original):
        return False
    if type(part) is float and part != part:
        return bool(original != original)
    return is_individual(part) or equal(part, original)


def head_of(argument: Any) -> Any:
    """With a long group cut short."""
    if type(argument) is tuple:
        return tuple(map(head_of, argument))
    is_long = isinstance(argument, LongList) or (
        type(argument) is list and len(argument) > MOST_ITEMS
    )
    return list(islice(argument, MOST_ITEMS)) if is_long else argument


class Trial:
    """It calls a fresh copy of the function, unobserved and unable to reach outside."""

    def __init__(
        self,
        load: Callable[[], Any],
        job: str,
        role: str,
        unobserved: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._load, self._job, self._role, self._unobserved = load, job, role, unobserved
        self._calls = 0
        self.is_over = False

    def run(self, arguments: list[Any], streamed: bool, suspicion: Suspicion) -> None:
        self._calls += 1
        with self._unobserved(), closures.task_scope(self._job, in_notebook()):
            function = self._load()
            for original, parts in _pairings(function, suspicion):
                if answers := self._difference(function, arguments, streamed, original, parts):
                    raise StepFailed(_refusal(original, *answers), self._role, arguments[-1])
        self.is_over = self._calls >= CALLS

    def _difference(
        self, function: Any, arguments: list[Any], streamed: bool, original: Any, parts: list[Any]
    ) -> tuple[Any, Any] | None:
        alive: list[Any] = []  # or a later copy might get an earlier one's address

        def answer(copying: bool) -> Any:
            self._calls += 1
            with _twins_of(original) as twin, self._unobserved(), confined():
                given = _replaced(
                    arguments, {id(p): twin() if copying else original for p in parts}
                )
                alive.append(given)
                call = function() if closures.is_task_class(function) else function
                result = call(*map(iter, given)) if streamed else call(*given)
                result = settled(result, copied)
                if isinstance(result, Iterator):
                    return list(map(copied, islice(result, MOST_ITEMS)))
                return copied(result)
            raise Blocked

        with suppress(*USER_ERRORS, Blocked):  # the job's own call will show any error
            itself = answer(copying=False)
            try:
                of_copy = answer(copying=True)
            except USER_ERRORS as error:  # as `ranks[node]` does, which a task might skip
                return itself, error
            # Answers that differ from themselves, as timestamps do, show nothing.
            if not _agree(itself, of_copy) and _agree(of_copy, answer(copying=True)):
                return (itself, of_copy) if _agree(itself, answer(copying=False)) else None
        return None


def _pairings(function: Any, suspicion: Suspicion) -> Iterator[tuple[Any, list[Any]]]:
    """Each object to try, and the parts whose place it takes."""
    if suspicion.classes is None:
        yield copied(suspicion.parts[0]), suspicion.parts
        return
    pairings = (
        (original, parts)
        for original in reach_of([function, *suspicion.classes]).originals()
        if (parts := [part for part in suspicion.parts if may_be(part, original)])
    )
    yield from islice(pairings, MOST_ORIGINALS)


@contextmanager
def _twins_of(original: Any) -> Iterator[Callable[[], Any]]:
    """Twins share their attributes with it, so that an edit shows alike and only identity differs.

    Those attributes are copies, which leaves the original as it was.
    """
    data = pickling.dumps(original)
    if not hasattr(original, "__dict__"):
        yield lambda: pickling.loads(data)
        return
    own, scratch = vars(original), vars(pickling.loads(data))

    def sharing(instance: Any, attributes: dict[str, Any]) -> Any:
        object.__setattr__(instance, "__dict__", attributes)
        return instance

    sharing(original, scratch)
    try:
        yield lambda: sharing(pickling.loads(data), scratch)
    finally:
        sharing(original, own)


def _replaced(arguments: list[Any], replacements: dict[int, Any]) -> list[Any]:
    """A copy, with other objects in place of some parts, which are given by their ids."""

    class Writer(pickling.RecordPickler):
        def persistent_id(self, part: Any) -> int | None:
            return id(part) if id(part) in replacements else None

    class Reader(pickle.Unpickler):
        def persistent_load(self, key: int) -> Any:
            return replacements[key]

    Writer(file := io.BytesIO(), set()).dump(arguments)
    return list(Reader(io.BytesIO(file.getvalue())).load())


def _refusal(original: Any, itself: Any, of_copy: Any) -> UsageError:
    if is_individual(original):
        advice = (
            f"Instances of {type(original).__name__} have no __eq__. Compare a field such as an "
            "id, or make the class a @dataclass(frozen=True). For a marker, use object() or an Enum"
        )
    elif type(original) is float and original != original:
        advice = "Test for NaN with math.isnan(x) or pd.isna(x)"
    else:
        advice = "Compare with ==. For a marker, use object() or an Enum"
    return UsageError(
        "The function compares by identity, which is lost, since records hold copies.\n"
        f"  With the object itself in the record: {shown(itself)}\n"
        f"  With a copy of it: {shown(of_copy)}\n{advice}."
    )
