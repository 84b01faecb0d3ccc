"""Pausing the garbage collector for work that makes many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[bool]:
    """Gives whether it was on."""
    collecting = gc.isenabled()
    if collecting:  # or it might undo what another thread has just restored
        gc.disable()
    try:
        yield collecting
    finally:
        if collecting:
            gc.enable()
