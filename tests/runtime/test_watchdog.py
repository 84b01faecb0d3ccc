import contextlib
import time

import pytest

from nbmapreduce.runtime.watchdog import SAMPLE_SECONDS, Overran, calls_limited_to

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
