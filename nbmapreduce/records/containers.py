"""The types of set and dict that can lie in a column as a list of their members or entries."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import Any


@dataclasses.dataclass(frozen=True)
class ContainerType:
    maker: type
    factory: type | None = None  # a defaultdict's

    @property
    def name(self) -> str:
        return self.maker.__name__ + (f"({self.factory.__name__})" if self.factory else "")

    def filled(self, items: Iterable[Any], lengths: Iterable[int]) -> list[Any]:
        """A container for each length, with that many of the members or (key, value) entries."""
        remaining = iter(items)
        shares: Iterator[Any] = (islice(remaining, length) for length in lengths)
        if self.maker is defaultdict:
            return [defaultdict(self.factory, share) for share in shares]
        if self.maker is not Counter:
            return list(map(self.maker, shares))
        counters: list[Any] = []
        for share in shares:
            counters.append(counter := Counter.__new__(Counter))  # `__init__` is slow
            dict.update(counter, share)
        return counters


SET, DICT, COUNTER = ContainerType(set), ContainerType(dict), ContainerType(Counter)
_FACTORIES = (int, float, list, set, dict, Counter)
BY_NAME = {
    each.name: each
    for each in (
        *(SET, DICT, COUNTER, ContainerType(frozenset)),
        *(ContainerType(defaultdict, factory) for factory in _FACTORIES),
    )
}


def container_type(maker: type, factory: Any = None) -> ContainerType | None:
    return next((t for t in BY_NAME.values() if t.maker is maker and t.factory is factory), None)


def common_type(values: Sequence[Any]) -> ContainerType | None:
    """Of values that all have one class."""
    if type(values[0]) is not defaultdict:
        return container_type(type(values[0]))
    factory, *others = map(attrgetter("default_factory"), values)
    return container_type(defaultdict, factory) if all(f is factory for f in others) else None
