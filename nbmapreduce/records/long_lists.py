"""Records that hold a list too long for memory, such as the values of one huge key.

In a task's output, the list's items go in frames of their own, just before the record's frame,
which refers to the list by number. So neither the writer nor the reader need hold it whole.
"""

import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

from nbmapreduce.records.batch import Batch
from nbmapreduce.records.wire import from_frame, to_frame

if TYPE_CHECKING:
    from typing_extensions import Buffer

Gather = Callable[[Iterator[Batch]], Sequence[Any]]  # makes a list's stand-in from its items

_MARK = b"longlist"  # no other frame starts so
_PREFIX = struct.Struct("<8sQ")  # the mark, and the list's number
_apart: ContextVar[list[Any]] = ContextVar("apart")  # the lists of the frame being made or read


class LongList(Sequence[Any]):
    """Anywhere but in `pack`, it pickles as the list that it stands for."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    @abstractmethod
    def __deepcopy__(self, memo: object) -> "LongList":
        """A private copy, made without loading the items."""

    def __reduce__(self) -> tuple[Any, ...]:
        lists = _apart.get(None)
        if lists is None or not self:
            return list, (), None, iter(self)
        lists.append(self)
        return _numbered, (len(lists) - 1,)


def _numbered(number: int) -> Any:
    return _apart.get()[number]


def pack(batch: Batch) -> tuple[bytes, list[LongList]]:
    """A frame, and the lists that it leaves out."""
    token = _apart.set([])
    try:
        return to_frame(batch), _apart.get()
    finally:
        _apart.reset(token)


def unpack(frame: "Buffer", lists: list[Any]) -> Batch:
    token = _apart.set(lists)
    try:
        return from_frame(frame)
    finally:
        _apart.reset(token)


def to_frames(batch: Batch) -> Iterator[bytes]:
    frame, lists = pack(batch)
    for number, items in enumerate(lists):
        yield from (_PREFIX.pack(_MARK, number) + to_frame(piece) for piece in items.batches())
    yield frame


def as_list(batches: Iterable[Batch]) -> list[Any]:
    return list(chain.from_iterable(batch.rows() for batch in batches))


def from_frames(frames: Iterable["Buffer"], gather: Gather = as_list) -> Iterator[Batch]:
    lists: list[Any] = []
    for number, run in groupby((memoryview(frame).cast("B") for frame in frames), _list_number):
        if number is not None:
            lists.append(gather(from_frame(frame[_PREFIX.size :]) for frame in run))
            continue
        for frame in run:
            yield unpack(frame, lists)
            lists = []


def _list_number(frame: memoryview) -> int | None:
    mark, number = _PREFIX.unpack_from(frame)
    return number if mark == _MARK else None
