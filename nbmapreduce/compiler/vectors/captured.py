"""Keeping what is made of a captured value, which a loop would else make again in each turn."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Made = TypeVar("Made")

_kept: ContextVar[dict[tuple[object, ...], tuple[Any, object]]] = ContextVar("kept")


@contextmanager
def conversions() -> Iterator[None]:
    """For one step and one batch, during which no captured value changes."""
    token = _kept.set({})
    try:
        yield
    finally:
        _kept.reset(token)


def made_once(name: str, sources: list[Any], make: Callable[[], Made]) -> Made:
    kept, key = _kept.get({}), (name, *map(id, sources))
    if key not in kept:
        kept[key] = make(), sources  # which are kept so that their ids stay theirs
    return kept[key][0]  # type: ignore[no-any-return]
