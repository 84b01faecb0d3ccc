import contextlib
import threading
import time

import pytest

from nbmapreduce.runtime.watchdog import (
    SAMPLE_SECONDS,
    Overran,
    calls_limited_to,
    interrupted_after,
)

LIBRARY = """
def spin_then_tidy(tidied):
    try:
        while True:
            pass
    finally:
        for _ in range(10):
            sleep(SAMPLE_SECONDS)
        tidied.append(True)
"""


def test_a_library_that_is_handling_the_error_is_left_to_finish():
    library, tidied = {"sleep": time.sleep, "SAMPLE_SECONDS": SAMPLE_SECONDS}, []
    exec(compile(LIBRARY, "/site-packages/library.py", "exec"), library)
    with pytest.raises(Overran), calls_limited_to(0.1):
        library["spin_then_tidy"](tidied)
    assert tidied


def test_a_loop_that_catches_the_error_is_stopped_again():
    caught = 0
    with pytest.raises(Overran), calls_limited_to(0.1):
        with contextlib.suppress(Overran):
            while True:
                pass
        caught += 1
        while True:
            pass
    assert caught == 1


def test_an_interrupt_that_is_dropped_comes_again():
    dropped = False
    with pytest.raises(KeyboardInterrupt), interrupted_after(0.1):
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                pass
        dropped = True
        while True:
            pass
    assert dropped


@pytest.mark.parametrize("limited", [calls_limited_to, interrupted_after])
def test_a_limit_ends_with_its_caller_though_an_interrupt_skipped_the_clean_up(limited):
    def interrupted():
        before, limit = set(threading.enumerate()), limited(3600)
        limit.__enter__()
        (watchdog,) = [t for t in set(threading.enumerate()) - before if "watchdog" in t.name]
        return limit, watchdog  # the limit is kept, as a traceback would keep it

    limit, watchdog = interrupted()
    try:
        watchdog.join(30)
        assert not watchdog.is_alive()
    finally:
        limit.__exit__(None, None, None)
