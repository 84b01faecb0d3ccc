"""Bringing a counter to where a long job would bring it, to see whether answers then change.

With `n += 1; return n <= 1000`, no task of 750 records ever sees the limit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Real
from types import CellType
from typing import Any

from nbmapreduce.closures.changes import Namespace, nearby_containers

FAR = 6_300_000  # a multiple of most round numbers, so that "every 1,000th record" comes up too
LONG = 100_000  # the length to which a growing list is brought
MOST_ITEMS = 10_000  # a larger container is left as it is


def fast_forwarded(namespaces: list[Namespace], run: Callable[[], list[Any]]) -> list[list[Any]]:
    """What `run` answers with all that it moves far along. The state is of no use afterwards."""
    containers = [
        (container, _contents(container)) for container in nearby_containers(namespaces, anew=True)
    ]
    classes = [(namespace.owner, dict(namespace.read())) for namespace in namespaces]
    usual = run()
    for owner, before in classes:  # a class is told of its assignments, or it would not see them
        for name, far in _moved(before, dict(vars(owner))) if isinstance(owner, type) else ():
            type.__setattr__(owner, name, far)
    for container, contents in containers:
        with suppress(Exception):  # such as an array of text
            _advance(container, contents)
    # An error says that no job gets that far, as with a position in a list.
    return [[u if isinstance(a, type) else a for u, a in zip(usual, run(), strict=True)]]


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


def _moved(before: dict[Any, Any], after: dict[Any, Any]) -> Iterator[tuple[Any, int]]:
    """Each number that has changed, one step short of `FAR` in its direction."""
    for key, old in before.items():
        new: Any = after.get(key)
        numbers = all(type(each) is not bool and isinstance(each, Real) for each in (old, new))
        if numbers and old != new and abs(new) < FAR - 1:
            yield key, (FAR - 1) * (-1 if new < old else 1)


def _advance(container: Any, before: Any) -> None:
    after = _contents(container)
    if before is None or after is None:
        return
    if not isinstance(before, dict):
        container[after > before], container[after < before] = FAR - 1, 1 - FAR
    elif isinstance(container, list) and len(after) > len(before):
        container += container[-1:] * (LONG - 1 - len(container))
    else:
        for key, far in _moved(before, after):
            if type(container) is CellType:
                container.cell_contents = far
            else:
                container[key] = far
