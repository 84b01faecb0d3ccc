"""Telling that a large value of built-in containers is unchanged, without pickling it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, compress
from operator import is_
from typing import Any

from nbmapreduce.records.copies.copying import IMMUTABLE

DEEPEST = 16  # a deeper value may be cyclic
_DICTS = frozenset([dict, Counter, defaultdict])
_OTHERS = frozenset([list, set])
_FROZEN = frozenset([tuple, frozenset])
_FACTORIES = (None, int, float, str, list, set, dict, Counter)


class Inventory:
    """The very objects in each of a value's mutable containers.

    It keeps them alive, so that no other object can pass for one of them.
    """

    def __init__(self) -> None:
        self._dicts: list[Any] = []
        self._others: list[Any] = []
        self._lengths: list[int] = []
        self._parts: tuple[Any, ...] = ()

    @classmethod
    def of(cls, value: object, most_parts: int) -> "Inventory | None":
        """None if it holds anything that could change unseen, such as an instance or an array."""
        self, level = cls(), [value]
        for _ in range(DEEPEST):
            kinds = set(map(type, level)) - IMMUTABLE
            if not kinds:
                self._lengths, self._parts = self._measured(), tuple(self._held())
                known = all(any(f is each for each in _FACTORIES) for f in self._factories())
                return self if known else None
            if kinds - _DICTS - _OTHERS - _FROZEN:
                return None
            dicts, others, frozen = (
                _of(level, kinds & each) for each in (_DICTS, _OTHERS, _FROZEN)
            )
            most_parts -= sum(map(len, chain(dicts, others, frozen)))
            if most_parts < 0:  # a part is counted each time that it is held
                return None
            self._dicts += dicts
            self._others += others
            level = list(_parts_of(dicts, chain(others, frozen)))
        return None

    def is_intact(self) -> bool:
        return self._measured() == self._lengths and all(map(is_, self._held(), self._parts))

    def references_to(self, value: object) -> int:
        """How many it has to the value that it was made of."""
        return sum(each is value for each in (*self._dicts[:1], *self._others[:1]))

    def _measured(self) -> list[int]:
        return list(map(len, chain(self._dicts, self._others)))

    def _factories(self) -> Iterator[Any]:
        return (each.default_factory for each in _of(self._dicts, {defaultdict}))

    def _held(self) -> Iterator[Any]:
        return chain(_parts_of(self._dicts, self._others), self._factories())


def _of(values: list[Any], kinds: set[Any]) -> list[Any]:
    return list(compress(values, map(kinds.__contains__, map(type, values)))) if kinds else []


def _parts_of(dicts: list[Any], others: Iterable[Any]) -> Iterator[Any]:
    return chain.from_iterable(chain(dicts, map(dict.values, dicts), others))
