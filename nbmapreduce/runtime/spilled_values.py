"""A group's values on disk, which act as the list that they stand for.

They lie in pages, of which a few are open as Python lists. A page whose values can change is
written back when it closes. A value that the user's function still holds then stays in memory, so
that a later edit to it is seen too.
"""

import dataclasses
import heapq
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from functools import partial
from gc import get_referents
from itertools import accumulate, chain
from operator import eq, itemgetter
from typing import Any

from nbmapreduce.core.errors import UsageError
from nbmapreduce.records.batch import FEW, Batch, Rows, batched
from nbmapreduce.records.copies.copying import IMMUTABLE, KEPT, all_immutable
from nbmapreduce.records.long_lists import LongList, as_list
from nbmapreduce.runtime.spool import SpillingTask, Spool, unkeyed

OPEN_PAGES = 3  # so that `values[i - 1], values[i]` and `values[0], values[i]` stay quick
_USE_A_LIST = "Start with `values = list(values)` if they fit in memory."


@dataclasses.dataclass(eq=False)
class _Page:
    size: int
    read: Callable[[], Batch]  # new objects each time
    rows: list[Any] | None = None  # while it is open
    may_differ: bool = False  # `rows`, from what `read` gives
    readers: int = 0  # the loops that are within it
    held: dict[int, Any] = dataclasses.field(default_factory=dict)  # by position, while closed

    def current(self) -> Batch:
        if self.rows is not None:
            return Rows(self.rows)
        if not self.held:
            return self.read()
        return Rows([self.held.get(i, row) for i, row in enumerate(self.read().rows())])


class SpilledValues(LongList, MutableSequence[Any]):
    def __init__(self, task: SpillingTask, spool: Spool | None = None) -> None:
        self._task = task
        self._pages: list[_Page] = []
        self._open: dict[_Page, None] = {}  # the one used last comes last
        self._firsts: list[int] | None = None  # each page's first position, and the length
        self._shifts = 0  # how often values have changed their positions
        self._writes = self._loads = 0  # by position; loads count from the first write
        self._held, self._release_at = 0, FEW
        for number in range(len(spool.firsts) - 1) if spool else ():
            assert spool
            size = spool.firsts[number + 1] - spool.firsts[number]
            self._pages.append(_Page(size, partial(_values_in, spool, number)))

    @classmethod
    def of(cls, task: SpillingTask, batches: Iterable[Batch]) -> "SpilledValues":
        return cls(task, _spooled(task, batches))

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance(values, list)` holds on any budget
        return list

    def batches(self) -> Iterator[Batch]:
        return (page.current() for page in self._pages)

    def __deepcopy__(self, memo: object) -> "SpilledValues":
        """Nothing is read, apart from the pages that may have changed."""
        twin = SpilledValues(self._task)
        for page in self._pages:
            changed = page.may_differ or page.held
            twin._pages.append(_Page(page.size, self._write(page) if changed else page.read))
        return twin

    def _write(self, page: _Page) -> Callable[[], Batch]:
        spool = _spooled(self._task, [page.current()])
        return lambda: Rows(as_list(pairs.values for pairs in spool))

    def _opened(self, page: _Page) -> list[Any]:
        if page.rows is None:
            idle = [other for other in self._open if not other.readers]
            for oldest in idle[: 1 - OPEN_PAGES]:
                self._close(oldest)
            if self._held > self._release_at:
                self._release()
            self._load(page)
        self._open[page] = self._open.pop(page, None)
        assert page.rows is not None
        return page.rows

    def _load(self, page: _Page) -> None:
        page.rows = page.current().rows()
        self._held -= len(page.held)
        page.may_differ, page.held = not all_immutable(page.rows), {}

    def _close(self, page: _Page) -> None:
        assert page.rows is not None
        if page.may_differ:
            page.read = self._write(page)
            page.held = {i: page.rows[i] for i in _held_elsewhere(page.rows)}
            self._held += len(page.held)
        page.rows, page.may_differ = None, False
        self._open.pop(page, None)

    def _release(self) -> None:
        """Write back the values that the function has let go of since their pages closed."""
        for page in self._pages:
            if page.held:
                self._load(page)
                self._close(page)
        self._release_at = max(2 * self._held, FEW)

    def _starts(self) -> list[int]:
        if self._firsts is None:
            self._firsts = [0, *accumulate(page.size for page in self._pages)]
        return self._firsts

    def _find(self, index: int) -> tuple[_Page, int]:
        try:
            position = range(len(self))[index]
        except IndexError:
            raise IndexError("list index out of range") from None
        number = bisect_right(self._starts(), position) - 1
        return self._pages[number], position - self._starts()[number]

    def _for_writing(self, page: _Page, growth: int = 0) -> list[Any]:
        self._writes += 1
        self._loads += page.rows is None
        if self._loads > 4 * len(self._pages) + self._writes // 16 + 32:
            raise UsageError(
                f"These {len(self):,} values lie on disk, where assigning to scattered positions, "
                f"as random.shuffle does, would take very long. {_USE_A_LIST}"
            )
        rows = self._opened(page)
        page.may_differ = True
        if growth:
            page.size, self._firsts = page.size + growth, None
        return rows

    def __len__(self) -> int:
        return self._starts()[-1]

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._lists())

    def _lists(self) -> Iterator[list[Any]]:
        shifts = self._shifts
        for page in self._pages:
            yield from self._reading(page)
            if shifts != self._shifts:
                raise UsageError(
                    "These values lie on disk, so none can be inserted, removed or moved during a "
                    f"loop over them. Build a new list instead. {_USE_A_LIST}"
                )

    def _reading(self, page: _Page) -> Iterator[list[Any]]:
        """Yields once. The page stays open meanwhile, or a loop's edits to it would be lost."""
        page.readers += 1
        try:
            yield self._opened(page)
        finally:
            page.readers -= 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        page, offset = self._find(index)
        self._loads += page.rows is None and self._writes > 0
        return self._opened(page)[offset]

    def __setitem__(self, index: Any, value: Any) -> None:
        if not isinstance(index, slice):
            page, offset = self._find(index)
            self._for_writing(page)[offset] = value
        elif range(len(self))[index] == range(len(self)):
            self._replace(value)
        else:
            values = list(self)
            values[index] = value
            self._replace(values)

    def __delitem__(self, index: Any) -> None:
        if isinstance(index, slice):
            unwanted = range(len(self))[index]
            self._replace(value for i, value in enumerate(self) if i not in unwanted)
            return
        page, offset = self._find(index)
        del self._for_writing(page, -1)[offset]
        self._shifts += 1

    def insert(self, index: int, value: Any) -> None:
        position = len(range(len(self))[:index])
        if position == len(self):
            self.append(value)
            return
        page, offset = self._find(position)
        self._for_writing(page, 1).insert(offset, value)
        self._shifts += 1

    def append(self, value: Any) -> None:
        if not self._pages or self._pages[-1].size >= FEW:
            self._pages.append(_Page(0, lambda: Rows([])))
        self._for_writing(self._pages[-1], 1).append(value)

    def clear(self) -> None:
        self._replace(())

    def reverse(self) -> None:
        self._replace(reversed(self))

    def __reversed__(self) -> Iterator[Any]:
        lists = chain.from_iterable(map(self._reading, self._pages[::-1]))
        return chain.from_iterable(map(reversed, lists))

    def sort(self, *, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        """A merge sort of runs that fit in memory. Held values keep their identity."""
        for page in list(self._open):
            self._close(page)
        firsts = zip(self._starts(), self._pages, strict=False)
        held = {first + i: row for first, page in firsts for i, row in page.held.items()}
        rank = itemgetter(1) if key is None else lambda numbered: key(numbered[1])
        runs: list[Spool] = []
        run: list[tuple[int, Any]] = []
        size = count = 0
        for number, batch in enumerate(self.batches(), 1):
            rows = batch.rows()
            run += enumerate(rows, count)
            count, size = count + len(rows), size + Rows(rows).memory() + 96 * len(rows)
            if size > self._task.hold_bytes or number == len(self._pages):
                run.sort(key=rank, reverse=reverse)
                piece = max(len(run) // 64, 1)  # the merge holds one piece of each run
                runs.append(_spooled(self._task, Rows(run).pieces(piece)))
                run, size = [], 0
        streams = (chain.from_iterable(pairs.values.rows() for pairs in spool) for spool in runs)
        merged = heapq.merge(*streams, key=rank, reverse=reverse)
        self._replace(held.get(position, value) for position, value in merged)

    def _replace(self, values: Iterable[Any]) -> None:
        new = SpilledValues(self._task)
        for batch in batched(values):
            new._pages.append(page := _Page(len(batch), partial(Rows, batch.rows())))
            del batch
            new._opened(page)
            page.may_differ = True
        self._pages, self._open, self._held = new._pages, new._open, new._held
        self._firsts = None
        self._shifts += 1

    def copy(self) -> list[Any]:
        return list(self)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list):
            return NotImplemented
        return len(self) == len(other) and all(map(eq, self, other))

    def __lt__(self, other: Any) -> Any:
        return list(self) < other

    def __le__(self, other: Any) -> Any:
        return list(self) <= other

    def __gt__(self, other: Any) -> Any:
        return list(self) > other

    def __ge__(self, other: Any) -> Any:
        return list(self) >= other

    def __add__(self, other: Any) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, *self]

    def __mul__(self, times: int) -> list[Any]:
        return list(self) * times

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return repr(list(self))


def _spooled(task: SpillingTask, batches: Iterable[Batch]) -> Spool:
    spool = Spool(task)
    for batch in batches:
        spool.append(unkeyed(batch))
    return spool


def _values_in(spool: Spool, frame: int) -> Batch:
    return spool.frame(frame).values


def _held_elsewhere(rows: list[Any]) -> set[int]:
    """The rows with a changeable part that has more references than the rows account for."""
    flat = set(map(type, rows)) <= {dict, list} and all_immutable(get_referents(*rows))
    if flat:  # `rows` and the call hold one reference each
        return {i for i, count in enumerate(map(sys.getrefcount, rows)) if count > 2}
    parts: dict[int, Any] = {}
    owners: dict[int, int] = {}
    references: Counter[int] = Counter()
    for position in range(len(rows)):
        _walk([rows[position]], position, parts, owners, references)
    # `parts` and the call hold one reference each.
    held = [key for key in parts if sys.getrefcount(parts[key]) - 2 > references[key]]
    return {owners[key] for key in held if not all_immutable([parts[key]])}


def _walk(
    pending: list[Any],
    position: int,
    parts: dict[int, Any],
    owners: dict[int, int],
    references: Counter[int],
) -> None:
    for part in pending:
        if type(part) in IMMUTABLE or not _may_change(part):
            continue
        references[key := id(part)] += 1
        if key not in parts:
            parts[key], owners[key] = part, position
            if not isinstance(part, LongList):
                pending += get_referents(part)


def _may_change(part: Any) -> bool:
    """Not so for classes, functions, Enum members and what is hashed by value, tuples aside."""
    hashing: Any = type(part).__hash__
    if hashing is None or isinstance(part, tuple):
        return True
    has_fields = hasattr(part, "__dict__") or hasattr(part, "__slots__")
    return hashing is object.__hash__ and has_fields and not isinstance(part, KEPT)
