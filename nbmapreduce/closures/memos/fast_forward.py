"""Bringing a counter to where a long job would bring it, to see whether answers then change.

With `n += 1; return n <= 1000`, no task of 750 records ever sees the limit.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from numbers import Real
from types import CellType
from typing import Any

from nbmapreduce.closures.changes import Holder, surroundings

FAR = 6_300_000  # a multiple of most round numbers, so that "every 1,000th record" comes up too
LONG = 100_000  # the length to which a growing list is brought
MOST_ITEMS = 10_000  # a larger container is left as it is


def wound_forward(holders: list[Holder], run: Callable[[], list[Any]]) -> list[list[Any]]:
    """What `run` answers with all that it moves far along. The state is of no use afterwards."""
    places = [(place, _contents(place)) for place in surroundings(holders, anew=True)]
    classes = [(holder.owner, dict(holder.read())) for holder in holders]
    usual = run()
    for owner, before in classes:  # a class is told of its assignments, or it would not see them
        for name, far in _moved(before, dict(vars(owner))) if isinstance(owner, type) else ():
            type.__setattr__(owner, name, far)
    for place, contents in places:
        with suppress(Exception):  # such as an array of text
            _wind(place, contents)
    # An error says that no job gets that far, as with a position in a list.
    return [[u if isinstance(a, type) else a for u, a in zip(usual, run(), strict=True)]]


def _contents(place: Any) -> Any:
    with suppress(Exception):
        if type(place) is CellType:
            return {0: place.cell_contents}
        if isinstance(place, dict | list):
            small = len(place) <= MOST_ITEMS
            return dict(place if isinstance(place, dict) else enumerate(place)) if small else None
        return place.copy() if place.size <= MOST_ITEMS else None  # an array, Series or DataFrame
    return None


def _moved(before: dict[Any, Any], after: dict[Any, Any]) -> Iterator[tuple[Any, int]]:
    """Each number that has changed, one step short of `FAR` in its direction."""
    for key, old in before.items():
        new: Any = after.get(key)
        numbers = all(type(each) is not bool and isinstance(each, Real) for each in (old, new))
        if numbers and old != new and abs(new) < FAR - 1:
            yield key, (FAR - 1) * (-1 if new < old else 1)


def _wind(place: Any, before: Any) -> None:
    after = _contents(place)
    if before is None or after is None:
        return
    if not isinstance(before, dict):
        place[after > before], place[after < before] = FAR - 1, 1 - FAR
    elif isinstance(place, list) and len(after) > len(before):
        place += place[-1:] * (LONG - 1 - len(place))
    else:
        for key, far in _moved(before, after):
            if type(place) is CellType:
                place.cell_contents = far
            else:
                place[key] = far
