"""Wraps some of Python's functions while any task runs, and leaves the process as found after."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Wrap = Callable[[Any], Any]
# Libraries look a function up in these to learn which options it takes.
_ABILITIES = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks


class Wrappers:
    def __init__(self, *targets: tuple[object, str, Wrap]) -> None:
        """Each is an owner, the name of its function, and what makes a wrapper of that."""
        self._targets = targets
        self._placed: dict[tuple[int, str], tuple[Any, Any]] = {}  # each original and its wrapper
        self._users: set[object] = set()
        self._lock = threading.Lock()

    @contextmanager
    def in_place(self, for_good: bool = False) -> Iterator[None]:
        """`for_good` suits a process that only runs tasks: the next one needs them too."""
        user = object()
        try:
            with self._lock:
                if self._placed and not self._users and not self._are_intact():
                    self._remove()
                self._users.add(user)
                if len(self._placed) < len(self._targets):
                    self._place()
            yield
        finally:
            with self._lock:
                self._users.discard(user)
                if not self._users and not for_good:
                    self._remove()

    def _are_intact(self) -> bool:
        """An earlier task may have put a function of its own in one's place."""
        return all(
            getattr(owner, name) is self._placed[id(owner), name][1]
            for owner, name, _ in self._targets
        )

    def _place(self) -> None:
        for owner, name, wrap in self._targets:
            if (id(owner), name) not in self._placed:
                wrapper = _wrapper(original := getattr(owner, name), wrap, owner is os)
                self._placed[id(owner), name] = original, wrapper
                for able in _ABILITIES:
                    if original in able:
                        able.add(wrapper)
                setattr(owner, name, wrapper)

    def _remove(self) -> None:
        for owner, name, _ in self._targets:
            original, wrapper = self._placed.pop((id(owner), name), (None, None))
            if getattr(owner, name) is wrapper:  # or somebody has wrapped it in turn
                setattr(owner, name, original)
            for able in _ABILITIES:
                able.discard(wrapper)


@functools.lru_cache(maxsize=32)
def _wrapper(original: Any, wrap: Wrap, of_os: bool) -> Any:
    wrapper = functools.wraps(original)(wrap(original))
    if of_os:
        wrapper.__module__ = "os"  # where pickles must find it
    return wrapper
