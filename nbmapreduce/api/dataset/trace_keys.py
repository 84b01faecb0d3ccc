"""Which keys each traced record has, leads to or came from, so that a key can be followed."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from nbmapreduce.core.brief import brief
from nbmapreduce.records import pickling
from nbmapreduce.records.batch import is_pair
from nbmapreduce.records.copies.copying import copied
from nbmapreduce.records.hashing import all_hashable, equality_of
from nbmapreduce.views.trace import TraceRecord

Keys = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Seen:
    text: str
    record: Any
    source: int | None = None  # which record of the task's head it came from

    @classmethod
    def of(cls, record: Any, source: int | None = None) -> "Seen":
        """As it is now, whatever a later function does to it."""
        return cls(brief(record), copied(record), source)


class KeyTracker:
    """Give it the stages in order."""

    def __init__(self) -> None:
        self._names: dict[Any, str] = {}
        self._uses: Counter[str] = Counter()
        self._stored: dict[object, Keys] = {}  # of the records that earlier stages gave

    def name(self, key: Any) -> str:
        """The same text for equal keys, and for no others."""
        if (identity := _identity(key)) not in self._names:
            text = brief(key)
            self._uses[text] += 1
            self._names[identity] = (
                text if self._uses[text] == 1 else f"{text} ({self._uses[text]})"
            )
        return self._names[identity]

    def own(self, record: Any) -> Keys:
        return (self.name(record[0]),) if is_pair(record) else ()

    def moved(self, record: Any) -> Keys:
        """Of a record that an earlier stage gave, such as one that is being sorted."""
        return self._stored.get(_identity(record), ())

    def linked(
        self, head: Sequence[Seen], output: Sequence[Seen], grouped: bool, by_key: bool
    ) -> tuple[list[TraceRecord], list[TraceRecord]]:
        """A task's first and last records. `by_key` says that a shuffle by key comes next."""
        arrived = [self.own(s.record) if grouped else self.moved(s.record) for s in head]
        in_task = _distinct(key for keys in arrived for key in keys)
        leads_to: list[list[str]] = [[] for _ in head]
        last = []
        for each in output:
            if each.source is None:
                inherited = () if by_key else self._among(each.record, in_task)
            else:
                inherited = arrived[each.source]
            own = self.own(each.record) if by_key or not inherited else ()
            if each.source is not None and not grouped:
                leads_to[each.source] += own
            last.append(TraceRecord(each.text, _distinct([*own, *inherited])))
        first = [
            TraceRecord(each.text, _distinct([*keys, *later]) or self.own(each.record))
            for each, keys, later in zip(head, arrived, leads_to, strict=True)
        ]
        return first, last

    def store(self, output: Iterable[tuple[Any, Keys]]) -> None:
        """Note the keys of records that a later stage reads as they are."""
        stored: dict[object, Keys] = {}
        for record, keys in output:
            identity = _identity(record)
            stored[identity] = _distinct([*stored.get(identity, ()), *keys])
        self._stored |= stored

    def _among(self, record: Any, in_task: Keys) -> Keys:
        """A record from `close` belongs to the key that it holds, or else to all of its task's."""
        for part in record if isinstance(record, tuple | list) else (record,):
            if (name := self._names.get(_identity(part))) in in_task:
                return (name,)
        return in_task


def _distinct(keys: Iterable[str]) -> Keys:
    return tuple(dict.fromkeys(keys))


def _identity(record: Any) -> object:
    """What stays the same while a record is stored and read again."""
    if isinstance(record, tuple | list):
        return tuple(map(_identity, record))
    if isinstance(record, dict):
        return frozenset(map(_identity, record.items()))
    compares = equality_of(record) is not object.__eq__ and all_hashable([record])
    if not compares:
        return pickling.dumps(record)
    return record if record == record else math.nan  # one object for every NaN
