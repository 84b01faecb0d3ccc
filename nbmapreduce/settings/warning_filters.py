"""The warning filters that decide whether a warning is raised. Others change only what is shown."""

import functools
from typing import Any, NamedTuple


class Filter(NamedTuple):
    action: str
    message: Any  # a pattern, the exact text, or None for any
    category: str  # by name, since a worker may never import its module
    module: Any
    line: int


def _name(category: type) -> str:
    return f"{category.__module__}.{category.__qualname__}"


class _ByName(type):
    """The type of a stand-in for a category, which matches any class of that name or below it."""

    def __subclasscheck__(cls, other: type) -> bool:
        return _name(cls) in map(_name, other.__mro__)


@functools.cache
def _stand_in(name: str) -> type:
    module, _, last = name.rpartition(".")
    return _ByName(last, (Warning,), {"__module__": module})


def read(warnings: Any) -> list[Filter]:
    return list(_deciding(*warnings.filters))


@functools.lru_cache(maxsize=4)
def _deciding(*filters: tuple[Any, ...]) -> list[Filter]:
    """Those that raise, and the exceptions to them, which come earlier in the list."""
    kept: list[Filter] = []
    raised: list[type] = []
    for action, message, category, module, line in reversed(filters):
        if action == "error":
            raised.append(category)
        related = (issubclass(category, each) or issubclass(each, category) for each in raised)
        if isinstance(category, _ByName) or any(related):
            kept.insert(0, Filter(action, message, _name(category), module, line))
    return kept


def write(warnings: Any, wanted: list[Filter]) -> None:
    own = [
        entry
        for entry in warnings.filters
        if entry[0] != "error" and not isinstance(entry[2], _ByName)
    ]
    warnings.resetwarnings()  # which also forgets the warnings that were shown once
    warnings.filters += [(*each[:2], _stand_in(each.category), *each[3:]) for each in wanted] + own
