"""Going back to an earlier state of the captured values, without loading the function again."""

from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

from nbmapreduce.closures.changes import Namespace
from nbmapreduce.closures.digests import is_users_cache
from nbmapreduce.closures.memos.tripwires import Variable, replaced
from nbmapreduce.closures.rebuild import cached_function

MOST_ITEMS = 10_000  # a container that is larger at the checkpoint is left as it is


class Checkpoint:
    """The variables' values, and the contents of the containers near them.

    It misses what lies deeper or in an array, so what a replay finds with it is only a suspicion.
    """

    def __init__(self, namespaces: Collection[Namespace], anew: bool = False) -> None:
        self.values = {
            (namespace, name): value
            for namespace in namespaces
            for name, value in namespace.read().items()
        }
        self._contents = [
            (container, _contents(container))
            for namespace in namespaces
            for container in namespace.containers(anew)
            if isinstance(container, dict | list | set | deque) and len(container) <= MOST_ITEMS
        ]
        self._empty_caches = [
            value
            for value in self.values.values()
            if is_users_cache(value) and not value.cache_info().currsize
        ]

    @contextmanager
    def restored(self, variables: Collection[Variable]) -> Iterator[Callable[[Any], Any]]:
        """For the length of the block. It gives what to call in place of a function."""
        # A cache cannot be refilled, so an empty twin stands in for it.
        twins = {
            id(cache): cached_function(cache.__wrapped__, **cache.cache_parameters())
            for cache in self._empty_caches
        }

        def twin(value: Any) -> Any:
            return twins.get(id(value), value)

        earlier = {
            (namespace, name): twin(self.values[namespace, name])
            for namespace, name in variables
            if (namespace, name) in self.values and namespace.assignable
            if name in namespace.read()
        }
        later = [(container, _contents(container)) for container, _ in self._contents]
        try:
            for container, contents in self._contents:
                _refill(container, contents)
            with replaced(earlier):
                yield twin
        finally:
            for container, contents in later:
                _refill(container, contents)


def _contents(container: Any) -> Any:
    if isinstance(container, OrderedDict):
        return dict(OrderedDict.items(container))
    return dict.copy(container) if isinstance(container, dict) else tuple(container)


def _refill(container: Any, contents: Any) -> None:
    """With the built-in class's methods, since a subclass's may count or evict."""
    if len(container) == len(contents) and are_identical(_contents(container), contents):
        return  # another thread may be reading it
    kind: Any = next(k for k in (OrderedDict, dict, list, set, deque) if isinstance(container, k))
    kind.clear(container)
    if kind is OrderedDict:
        for key, value in contents.items():
            kind.__setitem__(container, key, value)
    else:
        (kind.update if kind in (dict, set) else kind.extend)(container, contents)


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def are_identical(first: Any, second: Any) -> bool:
    """Whether two containers hold the very same objects, in the same order."""
    ones, others = items_of(first), items_of(second)
    return len(ones) == len(others) and all(map(is_, ones, others))
