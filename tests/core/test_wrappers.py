import os
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

import nbmapreduce as mr
from nbmapreduce.core.wrappers import Wrappers


@pytest.mark.parametrize("divisor", [1, 0])
def test_a_job_leaves_the_process_as_found(inline, divisor):
    with suppress(mr.JobError):
        mr.from_items(range(4)).map(lambda n: n / divisor).collect()
    for function in os.stat, os.lstat, os.access, os.environ.encodekey, threading.Thread.start:
        assert not hasattr(function, "__wrapped__")
    assert not any(hasattr(each, "__wrapped__") for each in os.supports_dir_fd)


def test_wrappers_stay_until_the_last_task_ends():
    owner = SimpleNamespace(size=len)
    wrappers = Wrappers((owner, "size", lambda size: lambda items: -size(items)))
    first, second = wrappers.in_place(), wrappers.in_place()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert owner.size("ab") == -2
    assert owner.size is len


def test_wrappers_left_for_the_next_task_return_if_a_task_replaces_one():
    owner = SimpleNamespace(size=len)
    wrappers = Wrappers((owner, "size", lambda size: lambda items: -size(items)))
    with wrappers.in_place(for_good=True):
        pass
    assert owner.size("ab") == -2
    owner.size = sum
    with wrappers.in_place(for_good=True):
        assert owner.size([3, 4]) == -7
