"""Bringing a counter to where a long job would bring it, to see whether answers then change.

With `n += 1; return n <= 1000`, no task of 750 records ever sees the limit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Real
from types import CellType
from typing import Any

from nbmapreduce.closures.changes import Namespace, nearby_containers

# Multiples of most round numbers, so that "every 1,000th record" comes up too. A float holds both.
FAR = (6_300_000, 6_300_000 * 10**9)
LONG = 100_000  # the length to which a growing list is brought
MOST_ITEMS = 10_000  # a larger container is left as it is


def fast_forwarded(namespaces: list[Namespace], run: Callable[[], list[Any]]) -> list[list[Any]]:
    """What `run` answers with all that it moves far along. The state is of no use afterwards."""
    before = [(each, _contents(each)) for each in nearby_containers(namespaces, anew=True)]
    classes = [
        (each.owner, dict(each.read())) for each in namespaces if isinstance(each.owner, type)
    ]
    usual, later = run(), []
    for far in FAR:
        for owner, attributes in classes:  # a class misses a change that is made to its dict
            for name, value in _moved(attributes, dict(vars(owner)), far):
                type.__setattr__(owner, name, value)
        for container, contents in before:
            with suppress(Exception):  # such as an array of text
                _advance(container, contents, far)
        # An error says that no job gets that far, as with a position in a list.
        later.append([u if isinstance(a, type) else a for u, a in zip(usual, run(), strict=True)])
    return later


def _contents(container: Any) -> Any:
    with suppress(Exception):
        if type(container) is CellType:
            return {0: container.cell_contents}
        if isinstance(container, dict | list):
            small = len(container) <= MOST_ITEMS
            return (
                dict(container if isinstance(container, dict) else enumerate(container))
                if small
                else None
            )
        return (
            container.copy() if container.size <= MOST_ITEMS else None
        )  # an array, Series or DataFrame
    return None


def _moved(before: dict[Any, Any], after: dict[Any, Any], far: int) -> Iterator[tuple[Any, int]]:
    """Each number that has changed, one step short of `far` in its direction."""
    for key, old in before.items():
        new: Any = after.get(key)
        numbers = all(type(each) is not bool and isinstance(each, Real) for each in (old, new))
        if numbers and old != new and abs(new) < far - 1:
            yield key, (far - 1) * (-1 if new < old else 1)


def _advance(container: Any, before: Any, far: int) -> None:
    after = _contents(container)
    if before is None or after is None:
        return
    if not isinstance(before, dict):
        container[after > before], container[after < before] = far - 1, 1 - far
    elif isinstance(container, list) and len(after) > len(before):
        container += container[-1:] * (LONG - 1 - len(container))
    else:
        for key, value in _moved(before, after, far):
            if type(container) is CellType:
                container.cell_contents = value
            else:
                container[key] = value
